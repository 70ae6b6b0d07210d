"""Summaries of a design as plain rows: exclusions, set shapes and the score model."""

import numpy as np

from rpsm_bridge.data.dataset import Units
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.plan.types import CovariateRule
from rpsm_bridge.results.record import (
    ConfounderRow,
    DictionaryRow,
    DropReason,
    ScoreModelSummary,
    SetStructureRow,
    UnitFlowRow,
)
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.table import Column

# A covariate that is dropped for one of these reasons is still adjusted for.
_REDUNDANCY_CODES = (ReasonCode.DETERMINED_BY_BLOCK, ReasonCode.COLLINEAR)


def summarize_unit_flow(design: Design, units: Units) -> list[UnitFlowRow]:
    """Count all rows, then those of each reason for exclusion, then the matched.

    The treatment of a row that `where` removed is never read, so it is in neither group.
    """
    exclusions, treatment = design.exclusions, units.treated
    filtered, code = np.full(units.filtered_count, np.nan), ReasonCode.FILTERED
    steps = [
        ("all units", None, np.append(treatment, filtered)),
        *[(code.template, code.value, filtered)] * bool(units.filtered_count),
        *(
            (str(reason), reason.code.value, treatment[exclusions.indices == index])
            for index, reason in enumerate(exclusions.reasons)
        ),
        ("matched", None, treatment[design.matched]),
    ]
    return [
        {
            "step": step,
            "units": len(groups),
            "treated": int((groups == 1).sum()),
            "controls": int((groups == 0).sum()),
            "reason_code": code,
        }
        for step, code, groups in steps
    ]


def summarize_set_structure(sets: MatchedSets) -> list[SetStructureRow]:
    """Count the sets of each shape, in ascending order of controls less treated units."""
    treated, base = sets.treated_counts.astype(np.int64), sets.sizes.max()
    shapes, counts = np.unique((sets.sizes - 2 * treated) * base + treated, return_counts=True)
    excess, treated = np.divmod(shapes, base)
    return [
        {"treated": int(size), "controls": int(size + difference), "sets": int(count)}
        for size, difference, count in zip(treated, excess, counts, strict=True)
    ]


def summarize_score_model(sample: AnalysisSample, scores: Scores) -> ScoreModelSummary:
    matrix, fit = sample.matrix, scores.fit
    return {
        "method": fit.method,
        "n_covariates": len(matrix.names),
        "identifiers": {name: int(block.max()) + 1 for name, block in matrix.blocks.items()},
        "products": [sample.pool.format_term(term) for term in fit.terms],
        "coefficients": fit.coefficients,
        "dropped": {name: str(reason) for name, reason in matrix.dropped.items()},
        "distinct_scores": len(np.unique(fit.logit)),
    }


def build_dictionary(sample: AnalysisSample) -> list[DictionaryRow]:
    """List every covariate that was built or omitted. `dropped` is the reason, or empty."""
    built: list[DictionaryRow] = [
        {
            "covariate": column.public_name,
            "kind": column.kind,
            "hops": column.path.hops,
            "undefined": int(np.isnan(column.values).sum()),
            "path": str(column.path),
            "aggregate": column.aggregate,
            **_describe_reason(_get_drop_reason(column, sample)),
        }
        for column in sample.covariates.columns
    ]
    omitted: list[DictionaryRow] = [
        {
            "covariate": omission.name,
            "kind": "not built",
            "hops": None,
            "undefined": None,
            "path": None,
            "aggregate": None,
            **_describe_reason(omission.reason),
        }
        for omission in sample.covariates.omitted
    ]
    return [*built, *omitted]


def summarize_confounders(rule: CovariateRule, sample: AnalysisSample) -> list[ConfounderRow]:
    """Say of each attribute that the study names whether the models adjust for it."""
    included = (
        variable.attribute for variable in rule.included_variables if not variable.is_identifier
    )
    rows: list[ConfounderRow] = []
    for attribute in dict.fromkeys([*rule.confounders, *included]):
        reasons = [
            _get_drop_reason(column, sample)
            for column in sample.covariates.columns
            if column.source == attribute
        ] + [
            omission.reason
            for omission in sample.covariates.omitted
            if omission.source == attribute
        ]
        is_used = any(reason is None or reason.code in _REDUNDANCY_CODES for reason in reasons)
        reason = None if is_used else next(iter(reasons), None)
        rows.append({"confounder": str(attribute), "used": is_used, **_describe_reason(reason)})
    return rows


def _get_drop_reason(column: Column, sample: AnalysisSample) -> Reason | None:
    """Return None if a model uses the column. A categorical one has a feature per level."""
    dropped = sample.matrix.dropped
    if column.levels is None or column.kind == "identifier":
        return dropped.get(column.public_name)
    reasons = []
    for level in column.masked_levels or column.levels:
        if (reason := dropped.get(f"{column.name} = {level}")) is None:
            return None
        reasons.append(reason)
    redundancies = (reason for reason in reasons if reason.code in _REDUNDANCY_CODES)
    return next(redundancies, reasons[0] if reasons else Reason(ReasonCode.UNDEFINED))


def _describe_reason(reason: Reason | None) -> DropReason:
    return {"dropped": str(reason or ""), "reason_code": reason.code.value if reason else None}
