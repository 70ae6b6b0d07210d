"""Limits on set size, and the bounds that they imply on a partner's position in score order.

Some optimum preserves score order, since uncrossing two arcs changes no set's size. In it, an arc
spans other units only if their sets are at a limit. The longest possible sequence of such sets
gives each treated unit a window of controls that contains its partners.
"""

from dataclasses import dataclass

import numpy as np

from rpsm_bridge.bridge.optmatch import DegreeLimits
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.study.matching import MatchingOptions


@dataclass(frozen=True)
class SetSizes:
    """A treated unit has `min_controls` to `max_controls` controls; a control has up to
    `max_treated` treated units.

    If `is_transposed`, the limits describe the problem with the two groups exchanged.
    """

    min_controls: int
    max_controls: float
    max_treated: float
    may_drop_controls: bool = False
    is_transposed: bool = False

    @classmethod
    def from_options(cls, options: MatchingOptions) -> SetSizes:
        if options.method == "pair":
            return cls(options.ratio, options.ratio, 1, may_drop_controls=True)
        min_ratio, max_ratio = options.min_controls, options.max_controls or np.inf
        is_transposed = max_ratio < 1
        if is_transposed:
            min_ratio, max_ratio = 1 / max_ratio, round(1 / min_ratio) if min_ratio else np.inf
        max_treated = max(1, round(1 / min_ratio)) if min_ratio else np.inf
        return cls(
            max(1, round(min_ratio)), max_ratio, max_treated, options.drop_surplus, is_transposed
        )

    @property
    def degree_limits(self) -> DegreeLimits:
        return DegreeLimits(self.min_controls, self.max_controls, self.max_treated)

    def is_satisfied_by(self, treated: Ints, control: Ints) -> bool:
        """Return whether the arcs with these endpoints meet the limits."""
        control_count = np.bincount(treated)[treated]
        return bool(
            ((self.min_controls <= control_count) & (control_count <= self.max_controls)).all()
            and np.bincount(control).max(initial=0) <= self.max_treated
        )

    def compute_windows(self, treated: Ints, controls: Ints) -> tuple[Ints, Ints]:
        """Return the range of `controls` for each treated unit. Both are in score order."""
        reversed_starts = self._find_window_starts(*_reverse_order(treated, controls))[::-1]
        return self._find_window_starts(treated, controls), len(controls) - reversed_starts

    def _find_window_starts(self, treated: Ints, controls: Ints) -> Ints:
        if self.max_treated == 1:
            # An arc spans treated units only if they are all at the maximum, or if later ones
            # would otherwise be below the minimum.
            demand = self.min_controls * np.arange(len(treated))
            slack = np.searchsorted(controls, treated) - demand
            min_starts = np.minimum.accumulate(slack[::-1])[::-1] + demand - self.min_controls
            if self.min_controls == self.max_controls and self.may_drop_controls:
                return min_starts
            last_treated = _assign_rightwards(controls, treated, self.max_controls)
            return np.minimum(min_starts, np.searchsorted(last_treated, treated))
        if self.max_controls == 1:
            return np.zeros(len(treated), np.int64)
        # An arc that spans a treated unit and then a control, both below their maxima, is longer
        # than the two arcs that can replace it.
        last_treated = _assign_rightwards(controls, treated, self.max_controls)
        first_control = -_assign_rightwards(*_reverse_order(treated, controls), self.max_treated)
        return np.searchsorted(last_treated, first_control[::-1])


def _reverse_order(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    return -first[::-1], -second[::-1]


def _assign_rightwards(demand_nodes: Ints, supply_nodes: Ints, capacity: float) -> Ints:
    """Assign each demand node to the first later supply node with unused `capacity`."""
    capacity, rank = int(min(capacity, len(demand_nodes))), np.arange(len(demand_nodes))
    first_slot = capacity * np.searchsorted(supply_nodes, demand_nodes)
    index = (np.maximum.accumulate(first_slot - rank) + rank) // capacity
    return np.append(supply_nodes, np.iinfo(np.int64).max)[index.clip(max=len(supply_nodes))]
