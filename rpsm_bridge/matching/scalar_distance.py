"""Unrestricted full matching when the distance is a difference of scores.

Sorted by score, the units form runs of one group. A pair with a positive saving joins two
adjacent runs, and an optimum uses the m units nearest to a boundary on each side. Every pairing
of those has the same total, so one nested arc from the k-th on the left to the k-th on the right
represents "m is at least k". That is at most one arc per unit, with or without ties.

Once m is known, the units are paired in score order, which minimises the longest pair. A caliper
therefore only bounds m.
"""

import numpy as np

from rpsm_bridge.matching.arcs import Arcs, Nearest, rank_within_runs
from rpsm_bridge.matching.cover import select_pairs
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel


def select_score_pairs(
    score: Floats, treated: Bools, stratum: Ints, caliper: float, nearest: Nearest
) -> tuple[Ints, Ints]:
    """Return the endpoints of the optimal pairs. Units are sorted by stratum and score."""
    left, right = _list_nested_arcs(score, treated, stratum, caliper, nearest.distance)
    arcs = Arcs(*order_by_group(left, right, treated), score[right] - score[left])
    boundary = np.sort((left + right + 1)[select_pairs(arcs, nearest.distance)] // 2)
    right = boundary + rank_within_runs(boundary)
    return order_by_group(right - np.bincount(boundary)[boundary], right, treated)


def order_by_group(left: Ints, right: Ints, treated: Bools) -> tuple[Ints, Ints]:
    """Return the treated endpoints and the control endpoints of these arcs."""
    return np.where(treated[left], left, right), np.where(treated[left], right, left)


@compile_kernel
def find_nearest_scores(
    score: Floats, treated: Bools, stratum: Ints, caliper: float
) -> tuple[Ints, Floats]:
    unit_count = len(score)
    partner, distance = np.full(unit_count, -1), np.full(unit_count, np.inf)
    for start, stop, step in ((0, unit_count, 1), (unit_count - 1, -1, -1)):
        previous_unit = np.full(2, -1)
        for unit in range(start, stop, step):
            group = 1 if treated[unit] else 0
            candidate = previous_unit[1 - group]
            previous_unit[group] = unit
            if candidate >= 0 and stratum[candidate] == stratum[unit]:
                difference = abs(score[unit] - score[candidate])
                if difference <= caliper and difference < distance[unit]:
                    partner[unit], distance[unit] = candidate, difference
    return partner, distance


@compile_kernel
def _list_nested_arcs(
    score: Floats, treated: Bools, stratum: Ints, caliper: float, nearest: Floats
) -> tuple[Ints, Ints]:
    unit_count = len(score)
    left, right = np.empty(unit_count, np.int64), np.empty(unit_count, np.int64)
    arc_count = 0
    for boundary in range(1, unit_count):
        if treated[boundary] == treated[boundary - 1]:
            continue
        max_size = 0
        while max_size < min(boundary, unit_count - boundary):
            low, high = boundary - 1 - max_size, boundary + max_size
            if not (
                stratum[low] == stratum[high]
                and treated[high] == treated[boundary]
                and treated[low] != treated[boundary]
                and score[high] - score[low] < nearest[low] + nearest[high] < np.inf
            ):
                break
            max_size += 1
        valid_size = 0
        while valid_size < max_size:  # Bisect for the largest m whose pairs are within the caliper.
            size = (valid_size + max_size + 1) // 2
            is_valid = True
            for high in range(boundary, boundary + size):
                is_valid &= score[high] - score[high - size] <= caliper
            valid_size, max_size = (size, max_size) if is_valid else (valid_size, size - 1)
        for depth in range(valid_size):
            left[arc_count], right[arc_count] = boundary - 1 - depth, boundary + depth
            arc_count += 1
    return left[:arc_count], right[:arc_count]
