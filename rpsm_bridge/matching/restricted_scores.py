"""Matching many units on a score under limits on set size, with a few arcs per unit.

optmatch solves each segment without the caliper, which determines each unit's degree. Pairing the
units in score order keeps that total and minimises the longest pair. If that pair is within the
caliper, the matching is also optimal under it. Otherwise the segment is split and solved again.
"""

import numpy as np

from rpsm_bridge.matching.arcs import Arcs, rank_within_runs
from rpsm_bridge.matching.cover import remove_redundant_arcs
from rpsm_bridge.matching.infeasibility import InfeasibilityErrors
from rpsm_bridge.matching.restricted import match_restricted
from rpsm_bridge.matching.scalar_distance import order_by_group
from rpsm_bridge.matching.segments import Segments, split_at_violations, split_deficient_sets
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.matching.stack_arcs import ScoreAxis, list_stack_arcs
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints


def match_restricted_scores(
    segments: Segments, caliper: float, errors: InfeasibilityErrors
) -> tuple[Ints, Ints] | None:
    """Return the endpoints of the optimal arcs, or None if there are too many candidate arcs.

    Every unit has a partner within `caliper`. Tied units are sorted by group.
    """
    sizes = SetSizes.from_options(errors.options)
    segments = segments.select_units(_interleave_ties(*segments[1:]))
    has_gap = np.diff(segments.score, prepend=segments.score[:1]) > caliper
    segments = split_deficient_sets(segments.split_by(np.cumsum(has_gap)), caliper, errors)
    matched = []
    while len(segments.units):
        units, score, treated, label = segments
        axis = ScoreAxis(
            score, _build_offsets(len(units)), label, *_compute_degree_ranges(segments, sizes)
        )
        if (endpoints := list_stack_arcs(axis, treated)) is None:
            return None
        left, right = endpoints
        arcs = Arcs(*order_by_group(left, right, treated), score[right] - score[left])
        rows, columns = map(np.sort, match_restricted(arcs, len(units), errors))
        is_too_long = np.abs(score[rows] - score[columns]) > caliper
        is_violated = np.isin(label, label[rows[is_too_long]])
        is_final = ~is_violated[rows]
        stars = remove_redundant_arcs(rows[is_final], columns[is_final], len(units))
        matched.append(units[np.array(stars)])
        degree = np.bincount(np.concatenate([rows, columns]), minlength=len(units))
        segments = split_at_violations(
            segments.select_units(is_violated), degree[is_violated], caliper
        )
    rows, columns = np.hstack(matched)
    return rows, columns


def _interleave_ties(score: Floats, treated: Bools, stratum: Ints) -> Ints:
    """Return an order in which both groups are distributed evenly within each tie."""
    tie = np.cumulative_sum((np.diff(score) != 0) | (np.diff(stratum) != 0), include_initial=True)
    run = 2 * tie + treated
    return np.lexsort(((rank_within_runs(run) + 0.5) / np.bincount(run)[run], tie))


def _build_offsets(unit_count: int) -> Floats:
    """Return increasing integers with unequal gaps, since equal gaps would connect a whole tie."""
    index = np.arange(unit_count)
    return np.cumsum(1024.0 + index * 37 % 101 + 4096 * (index % 256 == 0))


def _compute_degree_ranges(segments: Segments, sizes: SetSizes) -> tuple[Ints, Ints]:
    """Return each unit's minimum and maximum degree in a matching that excludes the fewest."""
    treated, label = segments.treated, segments.label
    treated_count, control_count = (
        np.bincount(label, group)[label] for group in (treated, ~treated)
    )
    has_shortage = treated_count * sizes.min_controls / sizes.max_treated > control_count
    has_surplus = control_count / sizes.max_controls > treated_count
    min_degree = np.where(treated, sizes.min_controls, 1)
    limit = np.where(treated, sizes.max_controls, sizes.max_treated)
    max_degree = limit.clip(max=len(treated)).astype(np.int64)
    is_optional = np.where(treated, has_shortage, has_surplus)
    is_saturated = np.where(treated, has_surplus, has_shortage)
    min_degree[is_saturated] = max_degree[is_saturated]
    min_degree[is_optional], max_degree[is_optional] = 0, 1
    return min_degree, max_degree
