"""Standard errors of an estimate that is linear in the outcome, from a model's residuals."""

from collections.abc import Sequence

import numpy as np

from rpsm_bridge.estimation.clusters import (
    combine_variances,
    count_effective_groups,
    intersect_groupings,
)
from rpsm_bridge.estimation.types import Coefficient
from rpsm_bridge.models.absorbed import AbsorbedSystem, sum_by_group
from rpsm_bridge.models.selection import LinearizedFit
from rpsm_bridge.runtime.arrays import Floats, Ints

# Above this many rows per column, the columns' leverage is negligible and is not computed.
_ROWS_PER_COLUMN_WITHOUT_LEVERAGE = 1_000


def build_coefficient(
    value: float,
    loadings: Floats,
    heterogeneity: Floats,
    fit: LinearizedFit,
    groupings: Sequence[Ints],
    selected_count: int,
    *,
    has_precision_weights: bool = False,
) -> Coefficient:
    """Return `value`, which is `loadings @ outcome`, with its errors.

    `heterogeneity` is each unit's term of the error that comes from averaging unequal effects.
    The first of `groupings` holds the matched sets, and the others are clusters. With
    `has_precision_weights`, the fit's weights are inverse variances and not sampling weights.
    """
    system, residuals = fit.system, fit.residuals
    residual_df = len(residuals) - len(system.group_weight) - len(fit.slopes)
    # Choosing a term's column and cut fits the noise as about two more parameters would.
    selection_factor = residual_df / max(residual_df - 2 * selected_count, residual_df / 2)

    def compute_variance(groups: Ints) -> float:
        factors = selection_factor * _compute_bias_factors(system, loadings, groups)
        totals = np.sqrt(factors) * np.bincount(groups, loadings * residuals)
        return float(np.sum((totals + np.bincount(groups, heterogeneity)) ** 2))

    variance = combine_variances(compute_variance, groupings)
    unit_variances = fit.dispersion * loadings**2
    if has_precision_weights:
        unit_variances = system.weights @ residuals**2 / residual_df * loadings**2 / system.weights
    group_variances = [np.bincount(groups, unit_variances) for groups in groupings]
    # A shock that a cluster shares adds variance as the square of its size, so large ones dominate.
    for variances, clusters in zip(group_variances[1:], groupings[1:], strict=True):
        variances += (
            _estimate_shared_variance(residuals, clusters) * np.bincount(clusters, loadings) ** 2
        )
    classical_variance = selection_factor * unit_variances.sum()
    block_sizes = np.bincount(system.group)[system.group]
    return Coefficient(
        value=value,
        classical_error=float(np.sqrt(classical_variance + heterogeneity @ heterogeneity)),
        clustered_error=float(np.sqrt(variance)),
        residual_df=residual_df,
        set_count=min(int(np.count_nonzero(variances)) for variances in group_variances),
        residuals=residuals,
        influence=loadings * residuals * block_sizes / np.maximum(block_sizes - 1, 1),
        effective_set_count=min(map(count_effective_groups, group_variances)),
    )


def _estimate_shared_variance(residuals: Floats, clusters: Ints) -> float:
    """Return the mean over clusters of the covariance between two of their units, or 0."""
    sizes = np.bincount(clusters)
    if not (has_pairs := sizes > 1).any():
        return 0.0
    products = np.bincount(clusters, residuals) ** 2 - np.bincount(clusters, residuals**2)
    return max(0.0, float(np.mean(products[has_pairs] / (sizes * (sizes - 1))[has_pairs])))


def _compute_bias_factors(system: AbsorbedSystem, loadings: Floats, groups: Ints) -> Floats:
    """Return, per group, the variance of its noise total over that of its residual total.

    This is a scalar form of the Bell-McCaffrey correction. It is exact for independent noise of
    one variance, and for groups of one unit it is HC2. A weighted fit takes the variance of
    the noise to be the inverse weight.
    """
    cells = intersect_groupings(groups, system.group)
    cell_group, cell_block = np.empty((2, cells.max() + 1), np.int64)
    cell_group[cells], cell_block[cells] = groups, system.group
    cell_totals = np.bincount(cells, loadings)
    explained = np.bincount(cell_group, cell_totals**2 / system.group_weight[cell_block])
    if len(loadings) < _ROWS_PER_COLUMN_WITHOUT_LEVERAGE * system.values.shape[1]:
        totals = sum_by_group(groups, loadings, system.values)
        totals -= sum_by_group(cell_group, cell_totals, system.group_means[cell_block])
        explained += (system.whiten_rows(totals) ** 2).sum(axis=1)
    variances = np.bincount(groups, loadings**2 / system.weights)
    return variances / np.maximum(variances - explained, 0.05 * variances + 1e-300)
