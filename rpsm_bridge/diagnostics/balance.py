"""How alike the groups are, before and after matching, by MatchIt's definitions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import kolmogi, ndtri

from rpsm_bridge.diagnostics.comparison import GroupComparison, compare_groups
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.partitions import map_in_process
from rpsm_bridge.study.options import Estimand
from rpsm_bridge.variables.features import Feature

_MEASURES = ("treated_mean", "control_mean", "difference", "smd", "variance_ratio", "ks")
COLUMNS = (
    *("estimand", "covariate", "path", "hops", "denominator"),
    *(f"{measure}_{when}" for when in ("before", "after") for measure in _MEASURES),
)


# An imbalance matters if it is at least this large and, at this level, more than chance gives.
MIN_IMBALANCE = 0.1
IMBALANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Imbalance:
    """`measure` is `smd` for the means, or `ks` for the distributions."""

    estimand: Estimand
    covariate: str
    measure: Literal["smd", "ks"]
    value: float


def find_imbalances(
    balance: pd.DataFrame, effective_sizes: Mapping[Estimand, tuple[float, float]]
) -> tuple[Imbalance, ...]:
    """Return the differences that randomisation at these sizes would not leave, worst first."""
    imbalances = []
    for estimand, sizes in effective_sizes.items():
        rows = balance[balance.estimand == estimand]
        level, error = (
            IMBALANCE_LEVEL / max(1, 2 * len(rows)),
            np.sqrt(sum(1 / size for size in sizes)),
        )
        smd_limit = max(MIN_IMBALANCE, -ndtri(level / 2) * error)
        ks_limit = max(MIN_IMBALANCE / 2, kolmogi(level) * error)
        for name, smd, ks in zip(rows.covariate, rows.smd_after.abs(), rows.ks_after, strict=True):
            if smd > smd_limit:
                imbalances.append(Imbalance(estimand, name, "smd", float(smd)))
            elif ks > ks_limit:
                imbalances.append(Imbalance(estimand, name, "ks", float(ks)))
    return tuple(sorted(imbalances, key=lambda imbalance: -imbalance.value))


def compute_balance(
    features: Iterable[Feature],
    treated: Bools,
    base_weights: Floats | Bools,
    weights: Mapping[Estimand, Floats],
) -> list[dict[str, Any]]:
    """A row per feature and estimand, over the units for which the feature is defined.

    `base_weights` give the figures before matching, and are 0 for units that are not compared.
    Beside `COLUMNS`, a row has `min_group_size`: the smaller group's count of weighted units.
    """
    units = np.flatnonzero(base_weights > 0)
    weightings = [1.0 * weight[units] for weight in (base_weights, *weights.values())]
    build_rows = partial(_build_feature_rows, units, treated[units], weightings, list(weights))
    return list(chain.from_iterable(map_in_process(build_rows, features, len(units))))


def _build_feature_rows(
    units: Ints,
    treated: Bools,
    weightings: list[Floats],
    estimands: list[Estimand],
    feature: Feature,
) -> list[dict[str, Any]]:
    """`treated` and each of `weightings`, which start with the base weights, follow `units`."""
    name, path, values = feature
    values = values[units]
    if not (is_defined := ~np.isnan(values)).any():
        return []
    if not is_defined.all():
        values, treated = values[is_defined], treated[is_defined]
        weightings = [weights[is_defined] for weights in weightings]
    is_binary = bool(((values == 0) | (values == 1)).all())
    before, *afters = (
        compare_groups(values, treated, weights, is_binary) for weights in weightings
    )
    rows = []
    for estimand, after in zip(estimands, afters, strict=True):
        denominator = _compute_denominator(estimand, before.variances, values)
        row = [estimand, name, str(path), path.hops, denominator]
        for comparison in (before, after):
            row += _list_measures(comparison, denominator, is_binary)
        rows.append(dict(zip(COLUMNS, row, strict=True), min_group_size=int(after.counts.min())))
    return rows


def _compute_denominator(estimand: Estimand, variances: Floats, values: Floats) -> float:
    """The target group's standard deviation before matching; a pooled one if that is zero."""
    pooled = variances.mean()
    own = {"ATT": variances[1], "ATC": variances[0]}.get(estimand, pooled)
    return float(np.sqrt(own if own > 0 else pooled if pooled > 0 else values.var()))


def _list_measures(
    comparison: GroupComparison, denominator: float, is_binary: bool
) -> Sequence[float]:
    _, means, variances, ks = comparison
    difference = means[1] - means[0]
    smd = difference / denominator if denominator else difference
    ratio = variances[1] / variances[0] if variances[0] > 0 and not is_binary else np.nan
    return [float(value) for value in (means[1], means[0], difference, smd, ratio, ks)]
