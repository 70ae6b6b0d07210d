"""Balance for the exposure, and the outcome against it. Every figure is a mean over many rows."""

import numpy as np

from rpsm_bridge.design.recipients import ExposureData
from rpsm_bridge.design.types import Design
from rpsm_bridge.estimation.exposure.types import ExposureFit
from rpsm_bridge.results.record import (
    ExposureBalanceRow,
    ExposurePoint,
    ExposureSummary,
    RecipientFlowRow,
)
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.variables.features import iterate_features

MAX_BINS, MIN_BIN_SIZE = 12, 20


def summarize_exposure(
    data: ExposureData, design: Design, outcome_name: str | None, fit: ExposureFit | None
) -> ExposureSummary:
    exposure = data.plan.exposure
    return ExposureSummary(
        kind=exposure.kind,
        path=str(exposure.path),
        exposure=exposure.measure,
        recipient=exposure.path.base,
        unit=exposure.path.terminal,
        detected=data.plan.member_variables is not None,
        flow=[] if exposure.kind == "spillover" else _count_recipients(data, design, outcome_name),
        balance=_compute_balance(fit) if fit else [],
        curve=_compute_curve(fit) if fit else [],
    )


def _count_recipients(
    data: ExposureData, design: Design, name: str | None
) -> list[RecipientFlowRow]:
    outcome = data.get_outcome(name) if name else 0 * data.operator.degrees
    exclusions = data.exclude_recipients(outcome, design)
    retained_count, *counts = np.bincount(exclusions.indices + 1).tolist()
    return [
        RecipientFlowRow(step="all rows", rows=len(exclusions.indices), reason_code=None),
        *(
            RecipientFlowRow(step=str(reason), rows=count, reason_code=reason.code.value)
            for reason, count in zip(exclusions.reasons, counts, strict=True)
        ),
        RecipientFlowRow(step="analysed", rows=retained_count, reason_code=None),
    ]


def _compute_balance(fit: ExposureFit) -> list[ExposureBalanceRow]:
    """Correlate each covariate with the exposure, and with its shock, before any regression."""
    rows, balance = fit.recipients.rows[fit.has_neighbours], []
    series = np.array([fit.exposure, fit.shocks])[:, fit.has_neighbours]
    for name, _, values in iterate_features(fit.recipients.covariates):
        is_defined = ~np.isnan(values := values[rows])
        if is_defined.sum() >= MIN_BIN_SIZE:
            before, after = (
                _compute_correlation(x[is_defined], values[is_defined]) for x in series
            )
            if before is not None and after is not None:
                balance.append(ExposureBalanceRow(covariate=name, before=before, after=after))
    return balance


def _compute_correlation(first: Floats, second: Floats) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def _compute_curve(fit: ExposureFit) -> list[ExposurePoint]:
    """Bin the rows by exposure, and then by shock. The second series has the estimate's slope."""
    is_used = fit.has_neighbours
    exposure, outcome = fit.exposure[is_used], fit.outcome[is_used]
    net_exposure, net_outcome = (
        net[is_used] - net[is_used].mean() + raw.mean()
        for net, raw in ((fit.net_exposure, exposure), (fit.net_outcome, outcome))
    )
    return [
        *_compute_bin_means(False, exposure, exposure, outcome),
        *_compute_bin_means(True, fit.net_shocks[is_used], net_exposure, net_outcome),
    ]


def _compute_bin_means(
    adjusted: bool, keys: Floats, exposure: Floats, outcome: Floats
) -> list[ExposurePoint]:
    """Average over quantile bins of `keys`. Equal keys share a bin, and small bins are omitted."""
    bin_count = max(1, min(MAX_BINS, len(keys) // (2 * MIN_BIN_SIZE)))
    edges = np.unique(np.quantile(keys, np.arange(1, bin_count) / bin_count, method="lower"))
    bins = np.searchsorted(edges, keys)
    counts = np.bincount(bins)
    exposure_sums, outcome_sums = np.bincount(bins, exposure), np.bincount(bins, outcome)
    return [
        ExposurePoint(
            adjusted=adjusted,
            exposure=float(exposure_sums[index] / counts[index]),
            outcome=float(outcome_sums[index] / counts[index]),
            rows=int(counts[index]),
        )
        for index in np.flatnonzero(counts >= MIN_BIN_SIZE)
    ]
