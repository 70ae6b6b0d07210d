"""The arcs that can be optimal under limits on set size, for a difference of scores.

Without a caliper, a matching is a flow along the score axis, and only the degrees of the units
determine its total. Where the flow has one direction, the dual price is strictly monotone, so it
changes sign at most once. On either side of that point, one group is at its minimum degree and
the other at its maximum. Pairing the units last-in-first-out then gives two kinds of arc:

- stack arcs: one group pushes its minimum degree on a stack, and the other pops its maximum;
- crossing arcs, which span the sign change and join the two stacks at equal depths.

One scan per group and direction lists them. Bounds on the flow and on the prices then remove
most, which leaves small components for optmatch. Gap g is the interval before unit g.
"""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.matching.arcs import MAX_ARCS
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel


class ScoreAxis(NamedTuple):
    """Units sorted by `segment` and `score`. No arc joins two segments.

    `offset` is an infinitesimal, strictly increasing addition to `score`, which separates ties.
    """

    score: Floats
    offset: Floats
    segment: Ints
    min_degree: Ints
    max_degree: Ints

    def reverse_order(self) -> ScoreAxis:
        degrees = self.min_degree[::-1].copy(), self.max_degree[::-1].copy()
        return ScoreAxis(-self.score[::-1], -self.offset[::-1], -self.segment[::-1], *degrees)


class _Stack(NamedTuple):
    """At each gap: the top unit, its remaining degree, and the total remaining degree.

    Below unit u is the stack of gap u.
    """

    top_unit: Ints
    top_count: Ints
    depth: Ints


class _Scan(NamedTuple):
    """One group's stack in one direction. `load` is the degree that each other unit pops."""

    axis: ScoreAxis
    is_source: Bools
    stack: _Stack
    load: Ints
    left: Ints
    right: Ints


def list_stack_arcs(axis: ScoreAxis, treated: Bools) -> tuple[Ints, Ints] | None:
    """Return the left and right endpoints of arcs that contain an optimum; None if too many."""
    unit_count, reversed_axis = len(treated), axis.reverse_order()
    scans = {
        (group, step): _scan_axis(axis if step == 1 else reversed_axis, (treated == group)[::step])
        for group in (True, False)
        for step in (1, -1)
    }
    load = sum(scan.load[::step] for (_, step), scan in scans.items())
    potential_bounds = _compute_potential_bounds(axis, treated, load < axis.max_degree)
    keys = []
    for (group, step), scan in scans.items():
        bounds = np.ascontiguousarray(potential_bounds[::step])
        arcs = _list_scan_arcs(scan, scans[not group, -step].stack, bounds)
        if arcs is None:
            return None
        left, right = arcs if step == 1 else unit_count - 1 - arcs[::-1]
        keys.append(left * unit_count + right)
    sorted_keys = np.sort(np.concatenate(keys))  # `np.unique` hashes, which is slower here.
    return np.divmod(sorted_keys[np.diff(sorted_keys, prepend=-1) > 0], unit_count)


def _scan_axis(axis: ScoreAxis, is_source: Bools) -> _Scan:
    is_source = np.ascontiguousarray(is_source)
    top_unit, top_count, depth, load, left, right = _build_stack(axis, is_source)
    return _Scan(axis, is_source, _Stack(top_unit, top_count, depth), load, left, right)


def _list_scan_arcs(scan: _Scan, opposite_stack: _Stack, potential_bounds: Floats) -> Ints | None:
    """Return the feasible stack arcs and crossing arcs of `scan`, as two rows of endpoints."""
    axis, left, right = scan.axis, scan.left, scan.right
    min_flow, max_flow = _compute_flow_bounds(axis, scan.is_source)
    blocked_count = np.cumsum((min_flow > scan.stack.depth) | (max_flow < 1))
    is_candidate = (
        (blocked_count[left] == blocked_count[right])
        & (axis.score[right] - axis.score[left] <= potential_bounds[left, 0])
        & (axis.offset[right] - axis.offset[left] <= potential_bounds[left, 1])
    )
    arguments = (
        axis,
        scan.is_source,
        scan.stack,
        opposite_stack,
        min_flow,
        max_flow,
        potential_bounds,
    )
    arc_count = _collect_crossing_arcs(*arguments, np.empty((2, 0), np.int64), MAX_ARCS // 4)
    if arc_count > MAX_ARCS // 4:
        return None
    crossing_arcs = np.empty((2, arc_count), np.int64)
    _collect_crossing_arcs(*arguments, crossing_arcs, arc_count)
    return np.hstack([[left[is_candidate], right[is_candidate]], crossing_arcs])


def _compute_flow_bounds(axis: ScoreAxis, is_source: Bools) -> tuple[Ints, Ints]:
    """Return the feasible range, at each gap, of the net number of arcs from a source."""
    lower = np.cumulative_sum(
        np.where(is_source, axis.min_degree, -axis.max_degree), include_initial=True
    )
    upper = np.cumulative_sum(
        np.where(is_source, axis.max_degree, -axis.min_degree), include_initial=True
    )
    segment = np.append(axis.segment, axis.segment[-1]) - axis.segment[0]
    stops = np.cumsum(np.bincount(segment[:-1]))
    start, stop = np.append(0, stops)[segment], stops[segment]
    return (
        np.maximum(lower - lower[start], upper - upper[stop]),
        np.minimum(upper - upper[start], lower - lower[stop]),
    )


@compile_kernel
def _build_stack(axis: ScoreAxis, is_source: Bools) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints]:
    unit_count = len(is_source)
    top_unit, top_count = np.zeros(unit_count + 1, np.int64), np.zeros(unit_count + 1, np.int64)
    depth, load = np.zeros(unit_count + 1, np.int64), np.zeros(unit_count, np.int64)
    # Each arc exhausts one of its endpoints.
    left, right = np.empty(unit_count, np.int64), np.empty(unit_count, np.int64)
    arc_count = 0
    for unit in range(unit_count):
        top, count, total = top_unit[unit], top_count[unit], depth[unit]
        if not is_source[unit]:
            while total and load[unit] < axis.max_degree[unit]:
                left[arc_count], right[arc_count] = top, unit
                arc_count += 1
                amount = min(count, axis.max_degree[unit] - load[unit])
                load[unit] += amount
                count, total = count - amount, total - amount
                if not count:
                    top, count = top_unit[top], top_count[top]
        elif axis.min_degree[unit]:
            top, count, total = unit, axis.min_degree[unit], total + axis.min_degree[unit]
        if unit + 1 < unit_count and axis.segment[unit + 1] == axis.segment[unit]:
            top_unit[unit + 1], top_count[unit + 1], depth[unit + 1] = top, count, total
    return top_unit, top_count, depth, load, left[:arc_count], right[:arc_count]


@compile_kernel
def _compute_potential_bounds(axis: ScoreAxis, treated: Bools, is_unsaturated: Bools) -> Floats:
    """Return each unit's distance to the nearest unsaturated partner, which bounds its price.

    The second column is the distance in `offset`; it is infinite unless the first is 0.
    """
    unit_count = len(treated)
    bounds = np.full((unit_count, 2), np.inf)
    for start, stop, step in ((0, unit_count, 1), (unit_count - 1, -1, -1)):
        previous_unit = np.full(2, -1)
        for unit in range(start, stop, step):
            group = 1 if treated[unit] else 0
            partner = previous_unit[1 - group]
            if is_unsaturated[unit]:
                previous_unit[group] = unit
            if partner >= 0 and axis.segment[partner] == axis.segment[unit]:
                # The margin covers the rounding of differences and of their sums.
                distance = abs(axis.score[unit] - axis.score[partner]) * (1 + 1e-12)
                bounds[unit, 0] = min(bounds[unit, 0], distance)
                if distance == 0:
                    offset = abs(axis.offset[unit] - axis.offset[partner])
                    bounds[unit, 1] = min(bounds[unit, 1], offset)
    return bounds


@compile_kernel
def _pop_stack(stack: _Stack, top: int, count: int) -> tuple[int, int]:
    return (top, count - 1) if count > 1 else (stack.top_unit[top], stack.top_count[top])


@compile_kernel
def _collect_crossing_arcs(
    axis: ScoreAxis,
    is_source: Bools,
    stack: _Stack,
    opposite: _Stack,
    min_flow: Ints,
    max_flow: Ints,
    potential_bounds: Floats,
    arcs: Ints,
    max_count: int,
) -> int:
    """Count the crossing arcs, stopping above `max_count`, and store as many as fit in `arcs`.

    The price is 0 in the gap before a unit, or at a unit that pops `degree` of `stack`, strictly
    between its limits. `opposite` is indexed from the other end of the axis.
    """
    unit_count, arc_count = len(is_source), 0
    for unit in range(unit_count):
        top, count = stack.top_unit[unit], stack.top_count[unit]
        degree_count = 1 if is_source[unit] else axis.max_degree[unit]
        for degree in range(min(degree_count, stack.depth[unit])):
            gap = unit + 1 if degree else unit
            max_size = min(
                stack.depth[unit] - degree,
                max_flow[unit] - degree,
                opposite.depth[unit_count - gap],
                max_flow[gap],
            )
            is_possible = degree == 0 or degree > axis.min_degree[unit]
            if is_possible and max_size >= max(min_flow[gap], min_flow[unit] - degree):
                left, left_count = top, count
                mirrored = opposite.top_unit[unit_count - gap]
                right_count = opposite.top_count[unit_count - gap]
                for _ in range(max_size):
                    right = unit_count - 1 - mirrored
                    if (
                        axis.score[right] - axis.score[left]
                        > potential_bounds[left, 0] + potential_bounds[right, 0]
                        or axis.offset[right] - axis.offset[left]
                        > potential_bounds[left, 1] + potential_bounds[right, 1]
                    ):
                        break
                    if arc_count < arcs.shape[1]:
                        arcs[0, arc_count], arcs[1, arc_count] = left, right
                    arc_count += 1
                    left, left_count = _pop_stack(stack, left, left_count)
                    mirrored, right_count = _pop_stack(opposite, mirrored, right_count)
                if arc_count > max_count:
                    return arc_count
            top, count = _pop_stack(stack, top, count)
    return arc_count
