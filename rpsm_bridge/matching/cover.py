"""Full matching without limits on set size.

It is a minimum-weight edge cover: some disjoint pairs, and every other unit joined to its nearest
partner. Pairing u with v saves `nearest(u) + nearest(v) - distance(u, v)`, so optmatch receives
only the arcs with a positive saving.
"""

import numpy as np

from rpsm_bridge.bridge.optmatch import DegreeLimits, Problem
from rpsm_bridge.matching import batches
from rpsm_bridge.matching.arcs import (
    Arcs,
    Nearest,
    find_group_maxima,
    label_components,
    rank_within_runs,
)
from rpsm_bridge.matching.certificate import find_uncertified_components
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel

_UNITS_PER_DUMMY = 500


def select_pairs(arcs: Arcs, nearest: Floats) -> Ints:
    """Return the indexes of the disjoint arcs with the maximum total saving."""
    savings = compute_savings(arcs, nearest)
    candidates = _prune_by_leaf_arcs(arcs.treated, arcs.control, savings, len(nearest))
    arcs = arcs.select_arcs(candidates)
    unit_component = label_components(arcs.treated, arcs.control, len(nearest))
    component = unit_component[arcs.treated]
    # A component with one treated unit or one control contains one pair: its best arc.
    min_group_size = np.minimum(*(_count_units(units, unit_component) for units in arcs[:2]))
    is_selected = min_group_size[component] == 1
    is_open = ~is_selected
    is_selected[is_open] = _solve_cover(arcs.select_arcs(is_open), component[is_open], nearest)
    return candidates[_select_best_of_stars(arcs, is_selected, nearest)]


def complete_cover(
    paired_treated: Ints, paired_control: Ints, treated: Bools, nearest: Nearest, duplicates: Ints
) -> tuple[Ints, Ints]:
    """Join the unpaired units to their nearest partners, and return the endpoints of all arcs.

    Partners with the same label in `duplicates` are interchangeable, and are assigned round-robin.
    """
    is_unpaired = nearest.partner >= 0
    is_unpaired[paired_treated] = is_unpaired[paired_control] = False
    units = np.flatnonzero(is_unpaired)
    partners = nearest.partner[units]
    sizes = np.bincount(duplicates)
    tied = np.flatnonzero(sizes[duplicates[partners]] > 1)
    if len(tied):
        tied = tied[np.lexsort((nearest.distance[units[tied]], duplicates[partners[tied]]))]
        group = duplicates[partners[tied]]
        members, starts = np.argsort(duplicates, kind="stable"), np.cumsum(sizes) - sizes
        partners[tied] = members[starts[group] + rank_within_runs(group) % sizes[group]]
    is_treated = treated[units]
    return remove_redundant_arcs(
        np.concatenate([np.where(is_treated, units, partners), paired_treated]),
        np.concatenate([np.where(is_treated, partners, units), paired_control]),
        len(treated),
    )


def remove_redundant_arcs(treated: Ints, control: Ints, unit_count: int) -> tuple[Ints, Ints]:
    """Remove arcs whose endpoints both have another arc, as ties allow, so that sets are stars."""
    is_required = _mark_required_arcs(treated, control, unit_count)
    return treated[is_required], control[is_required]


def compute_savings(arcs: Arcs, nearest: Floats) -> Floats:
    # In this order, a unit's nearest arc saves exactly its partner's nearest distance.
    distances = nearest[arcs.treated], nearest[arcs.control]
    return np.minimum(*distances) - (arcs.distance - np.maximum(*distances))


def _solve_cover(arcs: Arcs, component: Ints, nearest: Floats) -> Bools:
    def build_batch(batch: Ints, scale: Floats) -> Problem:
        return _build_problem_with_dummies(arcs.select_arcs(batch), nearest, scale)

    def find_uncertified(is_selected: Bools) -> Ints:
        is_pair = np.zeros_like(is_selected)
        is_pair[_select_best_of_stars(arcs, is_selected, nearest)] = True
        costs = -compute_savings(arcs, nearest)
        return find_uncertified_components(arcs, costs, is_pair, component, DegreeLimits(0, 1, 1))

    magnitude = np.maximum(arcs.distance, np.maximum(nearest[arcs.treated], nearest[arcs.control]))
    return batches.solve_components(component, magnitude, build_batch, find_uncertified)


def _select_best_of_stars(arcs: Arcs, is_selected: Bools, nearest: Floats) -> Ints:
    """Return the index of the arc with the maximum saving in each star of selected arcs."""
    indexes = np.flatnonzero(is_selected)
    stars = arcs.select_arcs(indexes)
    star = label_components(stars.treated, stars.control, len(nearest))[stars.treated]
    return indexes[find_group_maxima(star, compute_savings(stars, nearest))]


def _count_units(endpoints: Ints, unit_component: Ints) -> Floats:
    """Return the number of distinct `endpoints` in each component."""
    return np.bincount(unit_component, np.bincount(endpoints, minlength=len(unit_component)) > 0)


def _build_problem_with_dummies(arcs: Arcs, nearest: Floats, scale: Floats) -> Problem:
    """Give each unit an arc to a dummy partner, at its nearest distance, for staying unpaired.

    Each dummy row has an arc of distance 0 to a dummy column, so dummies need no real partner.
    """
    first_dummy = len(nearest)
    rows, columns, distances = [arcs.treated], [arcs.control], [arcs.distance / scale]
    dummy_count = 0
    for endpoints, unit_side, dummy_side in (
        (arcs.treated, rows, columns),
        (arcs.control, columns, rows),
    ):
        units, first_arc = np.unique(endpoints, return_index=True)
        dummy = np.arange(len(units)) // _UNITS_PER_DUMMY
        unit_side.append(units)
        dummy_side.append(first_dummy + dummy)
        distances.append(nearest[units] / scale[first_arc])
        dummy_count = max(dummy_count, int(dummy[-1]) + 1)
    dummies = first_dummy + np.arange(dummy_count)
    return batches.build_problem(
        np.concatenate([*rows, dummies]),
        np.concatenate([*columns, dummies]),
        np.concatenate([*distances, np.zeros(dummy_count)]),
        DegreeLimits(1, np.inf, np.inf),
    )


@compile_kernel
def _prune_by_leaf_arcs(treated: Ints, control: Ints, savings: Floats, unit_count: int) -> Ints:
    """Return the indexes of the arcs that no leaf arc can replace.

    A leaf is a unit with one arc. Its arc can replace any other arc of its partner that saves no
    more, since no other pair uses the leaf.
    """
    degree, leaf_arc = np.zeros(unit_count, np.int64), np.full(unit_count, -1)
    for arc in range(len(treated)):
        degree[treated[arc]] += 1
        degree[control[arc]] += 1
    for arc in range(len(treated)):
        for unit, partner in ((treated[arc], control[arc]), (control[arc], treated[arc])):
            best = leaf_arc[unit]
            if degree[partner] == 1 and (best < 0 or savings[arc] > savings[best]):
                leaf_arc[unit] = arc
    is_candidate = np.ones(len(treated), np.bool_)
    for arc in range(len(treated)):
        for best in (leaf_arc[treated[arc]], leaf_arc[control[arc]]):
            if best >= 0 and best != arc and savings[arc] <= savings[best]:
                is_candidate[arc] = False
    return np.flatnonzero(is_candidate)


@compile_kernel
def _mark_required_arcs(treated: Ints, control: Ints, unit_count: int) -> Bools:
    degree = np.zeros(unit_count, np.int64)
    for arc in range(len(treated)):
        degree[treated[arc]] += 1
        degree[control[arc]] += 1
    is_required = np.ones(len(treated), np.bool_)
    for arc in range(len(treated)):
        if degree[treated[arc]] > 1 and degree[control[arc]] > 1:
            is_required[arc] = False
            degree[treated[arc]] -= 1
            degree[control[arc]] -= 1
    return is_required
