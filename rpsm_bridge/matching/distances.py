"""The kinds of distance. Each represents its permitted pairs without listing them all."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rpsm_bridge.errors import LimitError
from rpsm_bridge.matching.arcs import Arcs, Nearest, check_arc_count, rank_within_runs
from rpsm_bridge.matching.cover import select_pairs
from rpsm_bridge.matching.euclidean import find_nearest_points, list_point_arcs
from rpsm_bridge.matching.infeasibility import InfeasibilityErrors
from rpsm_bridge.matching.pricing import select_pairs_by_pricing
from rpsm_bridge.matching.restricted import match_restricted
from rpsm_bridge.matching.restricted_scores import match_restricted_scores
from rpsm_bridge.matching.scalar_distance import find_nearest_scores, select_score_pairs
from rpsm_bridge.matching.segments import Segments
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.matching.windows import Windows, compute_caliper_windows
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints

MAX_COMPARISONS = 10_000_000_000
# Up to these sizes, one direct call of optmatch is about as fast as the reductions.
MAX_DIRECT_COMPARISONS = 2_000_000
MAX_DIRECT_WINDOW_SIZE = 300_000_000  # Units times arcs.


class Distances(ABC):
    treated: Bools

    @property
    @abstractmethod
    def nearest(self) -> Nearest: ...

    @abstractmethod
    def label_duplicates(self) -> Ints:
        """Return equal labels for units that have the same distance to every partner."""

    @abstractmethod
    def compute_distances(self, treated: Ints, control: Ints) -> Floats:
        """Return the distances of these pairs; infinite where forbidden."""

    @abstractmethod
    def select_optimal_pairs(self) -> tuple[Ints, Ints]:
        """Return the endpoints of the disjoint pairs of an unrestricted full matching."""

    @abstractmethod
    def list_candidate_arcs(self, sizes: SetSizes) -> Arcs:
        """Return permitted arcs that contain an optimum under the limits in `sizes`."""

    def match_with_limits(self, sizes: SetSizes, errors: InfeasibilityErrors) -> tuple[Ints, Ints]:
        """Return the endpoints of the optimal arcs under the limits in `sizes`."""
        return match_restricted(self.list_candidate_arcs(sizes), len(self.treated), errors)


@dataclass
class PointDistances(Distances):
    """Euclidean distance within strata, and within a caliper on the score.

    Units are sorted by stratum, score, point and group.
    """

    points: Floats
    score: Floats
    treated: Bools
    stratum: Ints
    caliper: float

    @cached_property
    def _windows(self) -> Windows:
        return compute_caliper_windows(self.score, self.treated, self.stratum, self.caliper)

    @cached_property
    def nearest(self) -> Nearest:
        if (pair_count := self._windows.count_pairs()) > MAX_COMPARISONS:
            raise LimitError(
                f"Mahalanobis matching would compare {pair_count:,} treated-control pairs; the "
                f"limit is {MAX_COMPARISONS:,}. Add a caliper or exact strata."
            )
        return find_nearest_points(self.points, self._windows)

    def label_duplicates(self) -> Ints:
        is_distinct = np.diff(self.points, axis=0).any(axis=1)
        for values in (self.score, self.stratum, self.treated):
            is_distinct |= values[1:] != values[:-1]
        return np.concatenate([[0], np.cumsum(is_distinct)])

    def compute_distances(self, treated: Ints, control: Ints) -> Floats:
        is_permitted = (self.stratum[treated] == self.stratum[control]) & (
            np.abs(self.score[treated] - self.score[control]) <= self.caliper
        )
        return np.where(is_permitted, self._compute_lengths(treated, control), np.inf)

    def select_optimal_pairs(self) -> tuple[Ints, Ints]:
        if self._windows.count_pairs() <= MAX_DIRECT_COMPARISONS:
            arcs = list_point_arcs(self.points, self._windows, self.nearest.distance)
            return arcs.select_arcs(select_pairs(arcs, self.nearest.distance))[:2]
        if self.treated.mean() <= 0.5:
            return select_pairs_by_pricing(self.points, self._windows, self.nearest)
        windows = replace(self, treated=~self.treated)._windows
        return select_pairs_by_pricing(self.points, windows, self.nearest)[::-1]

    def list_candidate_arcs(self, sizes: SetSizes) -> Arcs:
        check_arc_count(self._windows.count_pairs())
        return list_point_arcs(self.points, self._windows, np.full(len(self.score), np.inf))

    def _compute_lengths(self, treated: Ints, control: Ints) -> Floats:
        return np.linalg.norm(self.points[treated] - self.points[control], axis=1)


class ScoreDistances(PointDistances):
    """The points are the scores themselves, which allows far fewer arcs."""

    @cached_property
    def nearest(self) -> Nearest:
        return Nearest(*find_nearest_scores(self.score, self.treated, self.stratum, self.caliper))

    def select_optimal_pairs(self) -> tuple[Ints, Ints]:
        return select_score_pairs(
            self.score, self.treated, self.stratum, self.caliper, self.nearest
        )

    def match_with_limits(self, sizes: SetSizes, errors: InfeasibilityErrors) -> tuple[Ints, Ints]:
        if self._narrow_windows(sizes).count_pairs() * len(self.score) > MAX_DIRECT_WINDOW_SIZE:
            segments = Segments(np.arange(len(self.score)), self.score, self.treated, self.stratum)
            segments = segments.select_units(self.nearest.partner >= 0)
            if (endpoints := match_restricted_scores(segments, self.caliper, errors)) is not None:
                return endpoints
        return super().match_with_limits(sizes, errors)

    def list_candidate_arcs(self, sizes: SetSizes) -> Arcs:
        rows, columns, starts, stops = windows = self._narrow_windows(sizes)
        check_arc_count(windows.count_pairs())
        row = np.repeat(np.arange(len(rows)), stops - starts)
        treated = rows.astype(np.int32)[row]
        control = columns.astype(np.int32)[starts[row] + rank_within_runs(row)]
        return Arcs(treated, control, self._compute_lengths(treated, control))

    def _narrow_windows(self, sizes: SetSizes) -> Windows:
        rows, columns, starts, stops = self._windows
        size_starts, size_stops = sizes.compute_windows(rows, columns)
        starts = np.maximum(starts, size_starts)
        return Windows(rows, columns, starts, np.minimum(stops, size_stops).clip(min=starts))

    def _compute_lengths(self, treated: Ints, control: Ints) -> Floats:
        # A norm would square the differences, which underflows below 1e-154.
        return np.abs(self.score[treated] - self.score[control])


@dataclass
class MatrixDistances(Distances):
    """Explicit arcs, sorted by treated unit and then control."""

    arcs: Arcs
    treated: Bools

    @cached_property
    def nearest(self) -> Nearest:
        partner, distance = np.full(len(self.treated), -1), np.full(len(self.treated), np.inf)
        for source, target in (self.arcs[:2], self.arcs[1::-1]):
            np.minimum.at(distance, source, self.arcs.distance)
            shortest = np.flatnonzero(self.arcs.distance == distance[source])
            units, first_index = np.unique(source[shortest], return_index=True)
            partner[units] = target[shortest[first_index]]
        return Nearest(partner, distance)

    def label_duplicates(self) -> Ints:
        unit_hash = np.zeros(len(self.treated), np.uint64)
        distance_hash = pd.util.hash_array(self.arcs.distance)
        for source, target in (self.arcs[:2], self.arcs[1::-1]):
            arc_hash = distance_hash ^ pd.util.hash_array(target + np.int64(1))  # 0 hashes to 0.
            np.add.at(unit_hash, source, pd.util.hash_array(arc_hash))
        return pd.factorize(unit_hash)[0]

    def compute_distances(self, treated: Ints, control: Ints) -> Floats:
        unit_count = np.int64(len(self.treated))
        keys = self.arcs.treated * unit_count + self.arcs.control
        requested_keys = treated * unit_count + control
        index = np.searchsorted(keys, requested_keys).clip(max=len(keys) - 1)
        return np.where(keys[index] == requested_keys, self.arcs.distance[index], np.inf)

    def select_optimal_pairs(self) -> tuple[Ints, Ints]:
        nearest = self.nearest.distance
        has_saving = self.arcs.distance < nearest[self.arcs.treated] + nearest[self.arcs.control]
        check_arc_count(int(has_saving.sum()))
        arcs = self.arcs.select_arcs(has_saving)
        return arcs.select_arcs(select_pairs(arcs, nearest))[:2]

    def list_candidate_arcs(self, sizes: SetSizes) -> Arcs:
        check_arc_count(len(self.arcs.distance))
        return self.arcs
