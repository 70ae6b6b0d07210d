"""Splitting a match on a score, within a caliper, into segments that an optimum never joins."""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.matching.arcs import find_group_maxima
from rpsm_bridge.matching.infeasibility import InfeasibilityErrors, find_min_capacity
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.matching.windows import Windows, compute_caliper_windows
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel


class Segments(NamedTuple):
    """Units sorted by `label` and `score`. `units` are their indexes in the whole problem."""

    units: Ints
    score: Floats
    treated: Bools
    label: Ints

    def select_units(self, selection: Bools | Ints) -> Segments:
        units, score, treated, label = self
        return Segments(units[selection], score[selection], treated[selection], label[selection])

    def split_by(self, part: Ints) -> Segments:
        """Return a segment, numbered from 0, for each non-negative `part` of each segment."""
        key = self.label * (int(part.max(initial=0)) + 1) + part
        order = np.argsort(key, kind="stable")
        label = np.cumsum(np.diff(key[order], prepend=-1) > 0) - 1
        return self.select_units(order)._replace(label=label)


def split_deficient_sets(
    segments: Segments, caliper: float, errors: InfeasibilityErrors
) -> Segments:
    """Separate the units that have too few partners, or raise if none of them may be excluded.

    A matching that excludes the fewest units reserves those partners for them. In each returned
    segment, the caliper therefore excludes no more units than the group sizes do.
    """
    sizes = SetSizes.from_options(errors.options)
    windows = compute_caliper_windows(segments.score, segments.treated, segments.label, caliper)
    shortage = _label_deficient_sets(windows, sizes.min_controls, sizes.max_treated)
    if shortage.any() and (sizes.min_controls > 1 or not errors.options.drop_surplus):
        raise errors.build_shortage_error(
            segments.units[segments.treated & (shortage > 0)],
            int(np.count_nonzero(shortage[windows.columns])),
            lambda: _find_min_capacity(windows, sizes.max_treated),
        )
    segments = segments.split_by(shortage)
    windows = compute_caliper_windows(segments.score, ~segments.treated, segments.label, caliper)
    surplus = _label_deficient_sets(windows, 1, sizes.max_controls)
    if surplus.any() and not sizes.may_drop_controls:
        raise errors.build_surplus_error(
            segments.units[~segments.treated & (surplus > 0)],
            int(np.count_nonzero(surplus[windows.columns])),
            _find_min_capacity(windows, sizes.max_controls),
        )
    return segments.split_by(surplus)


def split_at_violations(segments: Segments, degree: Ints, caliper: float) -> Segments:
    """Split each segment where `degree`, its optimum without `caliper`, violates that the most.

    The caliper bounds the difference between the cumulative degrees of the two groups. The most
    violated bound is tight in some optimum (docs/matching-algorithm.md), so no arc crosses it.
    """
    rows, columns, starts, stops = compute_caliper_windows(*segments[1:], caliper)
    row_total, column_total = (
        np.cumulative_sum(degree[units], include_initial=True) for units in (rows, columns)
    )
    # The rows before a cut have too few columns below their stop, or too many below the next start.
    violation = np.concatenate(
        [row_total[1:] - column_total[stops], column_total[starts] - row_total[:-1]]
    )
    worst = find_group_maxima(np.tile(segments.label[rows], 2), violation.astype(np.float64))
    row_cuts = np.concatenate([np.arange(len(rows)) + 1, np.arange(len(rows))])[worst]
    column_cuts = np.concatenate([stops, starts])[worst]
    part = np.empty(len(degree), np.int64)
    for units, cuts in ((rows, row_cuts), (columns, column_cuts)):
        part[units] = np.searchsorted(cuts, np.arange(len(units)), side="right")
    return segments.split_by(part)


def _find_min_capacity(windows: Windows, infeasible: float) -> int:
    return find_min_capacity(
        lambda capacity: not _label_deficient_sets(windows, 1, capacity).any(), int(infeasible)
    )


def _label_deficient_sets(windows: Windows, demand: int, capacity: float) -> Ints:
    """Number from 1 the sets of rows whose columns cannot meet `demand`, with those columns."""
    column_count, row_count = len(windows.columns), len(windows.rows)
    return _assign_in_order(*windows, min(demand, column_count + 1), int(min(capacity, row_count)))


@compile_kernel
def _assign_in_order(
    rows: Ints, columns: Ints, starts: Ints, stops: Ints, demand: int, capacity: int
) -> Ints:
    """Give each row the first free slots of its window, which is a maximum flow.

    A row with unmet demand belongs to one set with the rows before it that compete for slots.
    """
    label = np.zeros(len(rows) + len(columns), np.int64)
    slot = first_row = next_row = next_column = 0
    for row in range(len(rows)):
        if slot <= starts[row] * capacity:
            slot, first_row, next_row, next_column = starts[row] * capacity, row, row, starts[row]
        slot += demand
        if slot > stops[row] * capacity:
            slot = stops[row] * capacity
            label[rows[next_row : row + 1]] = first_row + 1
            label[columns[next_column : stops[row]]] = first_row + 1
            next_row, next_column = row + 1, stops[row]
    return label
