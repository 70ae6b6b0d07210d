"""Solving a problem whose distances span more than optmatch's 25 bits.

A solution of the rounded problem determines every arc whose reduced cost exceeds the rounding
error of a longest cycle. Clipping those reduced costs, and shortening the large gaps between the
dual prices, gives a problem with the same optima and a smaller range, so optmatch rounds it less.
"""

from dataclasses import replace

import numpy as np

from rpsm_bridge.bridge import optmatch
from rpsm_bridge.errors import LimitError
from rpsm_bridge.matching.arcs import Arcs
from rpsm_bridge.matching.certificate import find_uncertified_components
from rpsm_bridge.runtime.arrays import Bools, Floats

_MIN_RANGE_REDUCTION = 4
# The coarsest acceptable rounding step, as a fraction of the median matched distance.
MAX_RELATIVE_STEP = 1e-3


def solve_with_refinement(problem: optmatch.Problem) -> Bools:
    """Return the optimal arcs of one connected `problem`, whose distances may exceed 1."""
    arcs = Arcs(problem.rows, problem.shape[0] + problem.columns, problem.distances)
    component = np.zeros(len(problem.rows), np.int64)
    costs = problem.distances
    while True:
        scale = float(costs.max()) or 1.0
        solution = optmatch.solve_problem(replace(problem, distances=costs / scale))
        is_selected, step = solution.is_selected, solution.step * scale
        if not find_uncertified_components(
            arcs, arcs.distance, is_selected, component, problem.limits
        ).size:
            return is_selected
        costs = _compress_costs(arcs, costs, solution.prices, step)
        if not 0 < costs.max() * _MIN_RANGE_REDUCTION <= scale:
            break
    matched_distances = arcs.distance[is_selected & (arcs.distance > 0)]
    if len(matched_distances) and step > MAX_RELATIVE_STEP * np.median(matched_distances):
        raise LimitError(
            f"The distances among {sum(problem.shape):,} connected units range up to "
            f"{arcs.distance.max():.3g}, and optmatch rounds them to steps of {step:.3g}. That is "
            f"too coarse for matched distances of about {np.median(matched_distances):.3g}. Add a "
            "`caliper` or `exact` strata, or remove the outliers."
        )
    return is_selected


def _compress_costs(arcs: Arcs, costs: Floats, prices: Floats, step: float) -> Floats:
    """Return costs with the same optima. `prices` are in multiples of `step`."""
    # Rounding changes an arc's cost by at most 1.5 steps, and a cycle visits each node once.
    max_gap = 2.0 * len(prices)
    levels, level_index = np.unique(prices, return_inverse=True)
    compressed = np.cumsum(np.diff(levels, prepend=levels[0]).clip(max=max_gap))[level_index]
    old_difference = prices[arcs.treated] - prices[arcs.control]
    new_difference = compressed[arcs.treated] - compressed[arcs.control]
    return np.clip(
        costs - (old_difference - new_difference) * step,
        (new_difference - max_gap) * step,
        (new_difference + max_gap) * step,
    ).clip(min=0)
