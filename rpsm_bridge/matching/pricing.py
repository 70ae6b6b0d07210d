"""Unrestricted full matching on many points, by column generation.

In several dimensions too many arcs have a positive saving to list them. optmatch therefore solves
a subset of the arcs, and the dual prices of its solution identify the arcs that could improve it.
Once no such arc remains, the prices certify the solution for all arcs.

A unit's radius is its nearest distance minus its dual price. An arc can improve the solution only
if it is shorter than the sum of its endpoints' radii.
"""

import numpy as np

from rpsm_bridge.errors import BridgeError
from rpsm_bridge.matching.arcs import (
    Arcs,
    Nearest,
    check_arc_count,
    concatenate_arcs,
    label_components,
)
from rpsm_bridge.matching.certificate import RELATIVE_TOLERANCE
from rpsm_bridge.matching.cover import compute_savings, select_pairs
from rpsm_bridge.matching.euclidean import Windows, list_best_point_arcs
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel

_ARCS_PER_ROW = 3
_MAX_DOMINANCE_PASSES = 20
_MAX_SWEEPS = 2_000


def select_pairs_by_pricing(
    points: Floats, windows: Windows, nearest: Nearest
) -> tuple[Ints, Ints]:
    """Return the row and column of each optimal pair. Fastest if rows are the smaller group."""
    unit_count = len(points)
    columns = windows.columns[nearest.partner[windows.columns] >= 0]
    arcs = Arcs(nearest.partner[columns], columns, nearest.distance[columns])
    arcs = arcs.select_arcs(nearest.distance[arcs.treated] > 0)
    is_pair, first_new_arc = np.zeros(len(arcs.distance), np.bool_), 0
    while True:
        component = label_components(arcs.treated, arcs.control, unit_count)[arcs.treated]
        changed = np.flatnonzero(np.isin(component, component[first_new_arc:]))
        is_pair[changed] = _solve_subset(arcs.select_arcs(changed), nearest.distance)
        radius = _compute_radii(*arcs, is_pair, nearest.distance)
        # No arc is shorter than its column's radius, so a row needs a positive radius.
        open_windows = windows.select_rows(radius[windows.rows] > 0)
        new_arcs = list_best_point_arcs(
            points, open_windows, radius * (1 - RELATIVE_TOLERANCE), _ARCS_PER_ROW
        )
        new_keys, keys = (
            rows * np.int64(unit_count) + columns for rows, columns, _ in (new_arcs, arcs)
        )
        new_arcs = new_arcs.select_arcs(~np.isin(new_keys, keys))
        if not len(new_arcs.distance):
            break
        first_new_arc = len(is_pair)
        arcs = concatenate_arcs([arcs, new_arcs])
        check_arc_count(len(arcs.distance))
        is_pair = np.append(is_pair, np.zeros(len(new_arcs.distance), np.bool_))
    violation = (radius[arcs.treated] + radius[arcs.control] - arcs.distance).max(initial=0)
    if violation > 1e-5 * arcs.distance.max(initial=0):
        raise BridgeError("The dual prices of the match did not converge. Please report it.")
    return arcs.select_arcs(is_pair)[:2]


def _solve_subset(arcs: Arcs, nearest: Floats) -> Bools:
    """Return whether each arc is an optimal pair among `arcs`."""
    saving = compute_savings(arcs, nearest)
    is_pair, undecided = _fix_dominant_arcs(arcs.treated, arcs.control, saving, len(nearest))
    is_pair[undecided[select_pairs(arcs.select_arcs(undecided), nearest)]] = True
    return is_pair


@compile_kernel
def _fix_dominant_arcs(
    rows: Ints, columns: Ints, saving: Floats, unit_count: int
) -> tuple[Bools, Ints]:
    """Return the arcs that save at least as much as any two that they exclude, and the indexes
    of the arcs that remain undecided. Removing the former splits the large components.
    """
    is_fixed, is_paired = np.zeros(len(rows), np.bool_), np.zeros(unit_count, np.bool_)
    undecided = np.arange(len(rows))
    for _ in range(_MAX_DOMINANCE_PASSES):
        best, second_best = np.zeros(unit_count), np.zeros(unit_count)
        for arc in undecided:
            for unit in (rows[arc], columns[arc]):
                second_best[unit] = max(second_best[unit], min(best[unit], saving[arc]))
                best[unit] = max(best[unit], saving[arc])
        for arc in undecided:
            excluded_saving = 0.0
            for unit in (rows[arc], columns[arc]):
                excluded_saving += second_best[unit] if saving[arc] == best[unit] else best[unit]
            is_free = not (is_paired[rows[arc]] or is_paired[columns[arc]])
            if is_free and saving[arc] >= excluded_saving:
                is_fixed[arc] = is_paired[rows[arc]] = is_paired[columns[arc]] = True
        is_remaining = ~(is_paired[rows[undecided]] | is_paired[columns[undecided]])
        if is_remaining.all():
            break
        undecided = undecided[is_remaining]
    return is_fixed, undecided


@compile_kernel
def _compute_radii(
    rows: Ints, columns: Ints, distance: Floats, is_pair: Bools, nearest: Floats
) -> Floats:
    """Return the feasible radii that are smallest for the rows, given optimal pairs."""
    radius, pair_arc = nearest.copy(), np.full(len(nearest), -1)
    for pair in np.flatnonzero(is_pair):
        pair_arc[columns[pair]] = pair
        radius[rows[pair]] = distance[pair] - radius[columns[pair]]
    for _ in range(_MAX_SWEEPS):
        has_changed = False
        for arc in range(len(rows)):
            column, pair = columns[arc], pair_arc[columns[arc]]
            slack = distance[arc] * (1 + RELATIVE_TOLERANCE / 4) - radius[rows[arc]]
            if pair >= 0 and slack < radius[column]:
                radius[column] = distance[arc] - radius[rows[arc]]
                radius[rows[pair]] = distance[pair] - radius[column]
                has_changed = True
        if not has_changed:
            break
    return radius
