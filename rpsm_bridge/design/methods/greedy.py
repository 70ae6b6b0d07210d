"""The search behind nearest-neighbour matching.

Units are sorted by stratum and key. A search scans outwards from the focal unit, and skips the
unavailable units through two disjoint-set forests, one for each direction.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpsm_bridge.errors import LimitError
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.runtime.progress import track_progress

MAX_COMPARISONS = 10_000_000_000
MAX_PAIRS = 100_000_000
# Python handles Ctrl-C between calls of a kernel. A step is about one coordinate of one comparison.
STEPS_PER_CALL = 200_000_000
_STEPS_PER_SEARCH = 200


@dataclass(frozen=True, kw_only=True)
class GreedyProblem:
    """Distance is Euclidean on `points` if given, and otherwise on `score`, as the caliper is."""

    score: Floats
    points: Floats | None
    is_focal: Bools
    stratum: Ints
    caliper: float


@dataclass(frozen=True)
class GreedyMatch:
    """The matched pairs. `has_candidate` says whether any partner is within a unit's caliper."""

    focal: Ints
    partner: Ints
    total_distance: float
    has_candidate: Bools


class _SortedUnits(NamedTuple):
    """The first and last entries are sentinels, in stratum -1.

    With `key_bounds_distance`, the difference in `key` is a lower bound on the distance.
    """

    key: Floats
    points: Floats
    stratum: Ints
    caliper: float
    key_bounds_distance: bool


class _Partners(NamedTuple):
    """A row per focal unit and a column per round. Both are 0 for no partner."""

    units: Ints
    distances: Floats


def match_greedily(
    problem: GreedyProblem, order: Ints | None, ratio: int, *, with_replacement: bool
) -> GreedyMatch:
    """Give each focal unit in `order` a partner, in `ratio` rounds.

    If `order` is None, each round matches the closest remaining pair first.
    """
    key = problem.score
    points: Floats = np.empty((len(key), 0))
    has_caliper = bool(np.isfinite(problem.caliper))
    if problem.points is not None:
        # Constant `mahvars` leave no coordinate.
        points = problem.points if problem.points.size else np.zeros((len(key), 1))
        key = key if has_caliper else points[:, 0]
    units = np.lexsort((key, problem.stratum))
    sorted_units = _SortedUnits(
        np.pad(key[units], 1),
        np.pad(points[units], ((1, 1), (0, 0))),
        np.pad(problem.stratum[units].astype(np.int64), 1, constant_values=-1),
        float(problem.caliper),
        problem.points is None or not has_caliper,
    )
    position = np.empty_like(units)
    position[units] = np.arange(1, len(units) + 1)
    is_focal = np.pad(problem.is_focal[units], 1)
    candidate_counts = _count_candidates(sorted_units, is_focal)
    ratio = min(ratio, int(candidate_counts[is_focal].max()))
    _check_size(candidate_counts[is_focal], ratio, points.shape[1])
    focal = np.flatnonzero(is_focal) if order is None else position[order]
    partners, distances = _match_in_rounds(
        sorted_units, _build_forests(is_focal), focal, ratio, with_replacement, order is None
    )
    rows, rounds = np.nonzero(partners)
    return GreedyMatch(
        units[focal[rows] - 1],
        units[partners[rows, rounds] - 1],
        float(distances.sum()),
        candidate_counts[position] > 0,
    )


def _match_in_rounds(
    units: _SortedUnits,
    forests: Ints,
    focal: Ints,
    ratio: int,
    with_replacement: bool,
    closest_first: bool,
) -> _Partners:
    matched = _Partners(np.zeros((len(focal), ratio), np.int64), np.zeros((len(focal), ratio)))
    with track_progress("Matching", 100 * ratio) as advance:
        for column in range(ratio):
            # A priority is a lower bound on the row's distance, which rises as partners are taken.
            priorities, rows = np.zeros(len(focal)), np.arange(len(focal))
            while len(rows):
                remaining_count = _advance_round(
                    units,
                    forests,
                    focal,
                    matched,
                    column,
                    priorities,
                    rows,
                    with_replacement,
                    closest_first,
                    STEPS_PER_CALL,
                )
                for _ in range(100 * remaining_count // len(focal), 100 * len(rows) // len(focal)):
                    advance()
                priorities, rows = priorities[:remaining_count], rows[:remaining_count]
    return matched


def _check_size(candidate_counts: Ints, ratio: int, dimension_count: int) -> None:
    # Each search also skips the unit's earlier partners.
    comparison_count = len(candidate_counts) * ratio**3 // 3
    if len(candidate_counts) * ratio > MAX_PAIRS or comparison_count > MAX_COMPARISONS:
        raise LimitError(
            f"{ratio:,} partners for each of {len(candidate_counts):,} units exceed the size limit "
            "of nearest-neighbour matching. Lower `matching.ratio`."
        )
    comparison_count = int(candidate_counts.sum()) * ratio
    if dimension_count > 1 and comparison_count > MAX_COMPARISONS:
        raise LimitError(
            f"Nearest-neighbour matching on `mahvars` would make up to {comparison_count:,} "
            f"comparisons; the limit is {MAX_COMPARISONS:,}. Add a caliper or exact strata."
        )


def _build_forests(is_focal: Bools) -> Ints:
    """Row 0 leads each position to the nearest available one below it, and row 1 above it."""
    positions = np.arange(len(is_focal))
    return np.stack([positions - is_focal, positions + is_focal])


@compile_kernel
def _count_candidates(units: _SortedUnits, is_focal: Bools) -> Ints:
    """Count for each unit the other group's units within its stratum and caliper."""
    counts, window_counts = np.zeros(len(is_focal), np.int64), np.zeros(2, np.int64)
    key, stratum, start, stop = units.key, units.stratum, 1, 1
    for unit in range(1, len(key) - 1):
        while stratum[stop] == stratum[unit] and key[stop] - key[unit] <= units.caliper:
            window_counts[int(is_focal[stop])] += 1
            stop += 1
        while stratum[start] != stratum[unit] or key[unit] - key[start] > units.caliper:
            window_counts[int(is_focal[start])] -= 1
            start += 1
        counts[unit] = window_counts[int(not is_focal[unit])]
    return counts


@compile_kernel
def _find_root(parents: Ints, position: int) -> int:
    while parents[position] != position:
        parents[position] = parents[parents[position]]
        position = parents[position]
    return position


@compile_kernel
def _find_partner(
    units: _SortedUnits, forests: Ints, unit: int, earlier_partners: Ints
) -> tuple[int, float, int]:
    """Return the nearest available unit, or 0, its distance, and the number of units compared.

    A tie goes to the unit that is nearer in the sort order, and then to the lower one.
    """
    key, points, stratum, caliper, key_bounds_distance = units
    best, best_distance, best_offset, scan_length = 0, np.inf, 0, 0
    for direction in range(2):
        parents, candidate = forests[direction], unit
        while True:
            candidate = _find_root(parents, candidate + 2 * direction - 1)
            distance, offset = abs(key[candidate] - key[unit]), abs(candidate - unit)
            if stratum[candidate] != stratum[unit] or distance > caliper:
                break
            if key_bounds_distance and (distance, offset) >= (best_distance, best_offset):
                break
            scan_length += 1
            if points.shape[1]:
                squares = 0.0
                for axis in range(points.shape[1]):
                    squares += (points[candidate, axis] - points[unit, axis]) ** 2
                distance = np.sqrt(squares)
            is_nearer = (distance, offset) < (best_distance, best_offset)
            if is_nearer and candidate not in earlier_partners:
                best, best_distance, best_offset = candidate, distance, offset
    return best, best_distance, scan_length


@compile_kernel
def _advance_round(
    units: _SortedUnits,
    forests: Ints,
    focal: Ints,
    matched: _Partners,
    column: int,
    priorities: Floats,
    rows: Ints,
    with_replacement: bool,
    closest_first: bool,
    max_step_count: int,
) -> int:
    """Match rows from the heap of `priorities` and `rows`, and return how many remain in it."""
    queue = [(priorities[index], rows[index]) for index in range(len(rows))]
    step_count = 0
    while queue and step_count < max_step_count:
        priority, row = heapq.heappop(queue)
        earlier_partners = matched.units[row, :column]
        partner, distance, scan_length = _find_partner(units, forests, focal[row], earlier_partners)
        step_count += _STEPS_PER_SEARCH + scan_length * (1 + column + units.points.shape[1])
        if not partner:
            continue
        if closest_first and distance > priority:
            heapq.heappush(queue, (distance, row))
            continue
        matched.units[row, column], matched.distances[row, column] = partner, distance
        if not with_replacement:
            forests[0, partner], forests[1, partner] = partner - 1, partner + 1
    for index, entry in enumerate(queue):
        priorities[index], rows[index] = entry
    return len(queue)
