"""Least squares for one coefficient, from vectors that are already residualised."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.clusters import combine_variances, intersect_groupings
from rpsm_bridge.estimation.types import Coefficient, Measure
from rpsm_bridge.runtime.arrays import Floats, Ints


def get_effect_measure(outcome: Floats) -> Measure:
    return "risk difference" if ((outcome == 0) | (outcome == 1)).all() else "difference"


def fit_coefficient(
    sets: MatchedSets,
    outcome: Floats,
    regressor: Floats,
    absorbed_count: int,
    nested_count: int = 0,
    *,
    is_centred: bool = False,
) -> Coefficient:
    """Regress two vectors from which `absorbed_count` other columns were removed.

    The errors are those of R's `summary.lm` and of `sandwich::vcovCL` with HC1, except that the
    small-sample factor omits `nested_count` columns that are nested in the clusters.
    """
    unit_count, groupings = len(outcome), sets.groupings or [sets.sets]
    group_count = min(int(groups.max()) + 1 for groups in groupings)
    residual_df = unit_count - absorbed_count - 1
    information = float(regressor @ regressor)
    value = float(regressor @ outcome / information)
    residuals = outcome - value * regressor
    influence = regressor * residuals / information

    def compute_variance(groups: Ints) -> float:
        is_crossed = is_centred and groups is not groupings[0]
        scales = _compute_centring_scales(sets, groups) if is_crossed else 1.0
        totals = np.bincount(groups, scales * influence)
        return len(totals) / (len(totals) - 1) * float(totals @ totals)

    if residual_df < 1 or group_count < 2:
        classical_variance, clustered_variance, residual_df = np.nan, np.nan, 0
    else:
        correction = (unit_count - 1) / (residual_df + nested_count)
        classical_variance = float(residuals @ residuals) / residual_df / information
        clustered_variance = correction * combine_variances(compute_variance, groupings)
    return Coefficient(
        value=value,
        classical_error=float(np.sqrt(classical_variance)),
        clustered_error=float(np.sqrt(clustered_variance)),
        residual_df=residual_df,
        set_count=group_count,
        residuals=residuals,
        influence=influence,
    )


def _compute_centring_scales(sets: MatchedSets, clusters: Ints) -> Floats:
    """Centring a set of n units, m of them in one cluster, retains (n - m) / n of its effect."""
    cells, sizes = intersect_groupings(sets.sets, clusters), sets.sizes[sets.sets]
    other_counts = sizes - np.bincount(cells)[cells]
    return np.where(other_counts > 0, sizes / np.maximum(other_counts, 1), 1.0)


def fit_centred_coefficient(
    sets: MatchedSets,
    outcome: Floats,
    regressor: Floats,
    covariate_count: int = 0,
    *,
    counts_sets: bool = True,
) -> Coefficient:
    """Like `fit_coefficient`, after the sets and `covariate_count` columns were removed.

    `counts_sets` puts the set effects in the small-sample factor, as `vcovCL` does. That makes the
    clustered error of pairs too large by the square root of 2.
    """
    is_nested = not counts_sets and (not sets.groupings or sets.groupings[0].max() < sets.set_count)
    coefficient = fit_coefficient(
        sets,
        outcome,
        regressor,
        sets.set_count + covariate_count,
        sets.set_count if is_nested else 0,
        is_centred=True,
    )
    # Centring retains (n - 1) / n of a unit's noise, and so of its covariance with neighbours.
    sizes = sets.sizes[sets.sets]
    return replace(coefficient, influence=coefficient.influence * sizes / (sizes - 1))
