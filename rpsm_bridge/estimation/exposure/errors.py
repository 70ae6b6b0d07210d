"""Errors of a statistic that is a sum of one term per matched unit, each with that unit's shock.

Shocks are independent across matched sets, so no model of the outcomes' dependence is needed.
"""

from collections.abc import Sequence

import numpy as np

from rpsm_bridge.estimation.clusters import combine_variances, count_effective_groups
from rpsm_bridge.estimation.network import TieNetwork
from rpsm_bridge.estimation.types import Coefficient
from rpsm_bridge.models.absorbed import sum_by_group
from rpsm_bridge.runtime.arrays import Floats, Ints


def select_shock_network(network: TieNetwork | None, shocks: Floats) -> TieNetwork | None:
    """Return `network` if tied units have similar shocks. Only then are their terms correlated."""
    return network if network and network.compute_moran(shocks).detected else None


def build_shock_coefficient(
    value: float,
    terms: Floats,
    shocks: Floats,
    groupings: Sequence[Ints],
    network: TieNetwork | None,
    *,
    loading_variance: float | None = None,
    dispersion: float = 0.0,
    residual_df: int,
) -> Coefficient:
    """Return `value` with its errors. `terms` and `shocks` have a row per matched unit.

    The first column of `terms` comes from the residuals. Any others come from simulated standard
    normal outcomes, for which `value` has the variance `loading_variance`. They measure how much
    fitting shrinks the terms, as the Bell-McCaffrey correction does.
    """

    def compute_squares(groups: Ints) -> tuple[Floats, Floats]:
        """Return each group's observed and expected squared total."""
        squares = sum_by_group(groups, np.ones(len(groups)), terms) ** 2
        return squares[:, 0], squares[:, 1:].mean(axis=1) if loading_variance else squares[:, 0]

    def compute_variance(groups: Ints) -> float:
        observed, expected = compute_squares(groups)
        factor = loading_variance / expected.sum() if loading_variance else 1.0
        return float(factor * observed.sum())

    squares = [part for groups in groupings for part in compute_squares(groups)]
    return Coefficient(
        value=value,
        classical_error=float(np.sqrt(dispersion * (loading_variance or 0))),
        clustered_error=float(np.sqrt(combine_variances(compute_variance, groupings))),
        residual_df=residual_df,
        set_count=min(int((part > 1e-20 * part.max()).sum()) for part in squares),
        residuals=shocks,
        influence=terms[:, 0],
        # The squares of G normal variables of one variance have an effective count of G / 3.
        effective_set_count=min(
            factor * count_effective_groups(part / part.max() if part.any() else part + 1)
            for factor, part in zip((3, 1) * len(groupings), squares, strict=True)
        ),
        network=network,
    )
