"""Closed forms for leave-one-out group aggregates, for which a walk takes quadratic time."""

import numpy as np

from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.variables.graph import Graph


def is_peer_path(graph: Graph, path: Path) -> bool:
    """Whether `path` is a to-one step and its reverse, as in [User, From, Town, From, User]."""
    if len(path.steps) != 2:
        return False
    up, down = path.steps
    if not down.undoes(up) or up.to_many or up.relationship in graph.timed:
        return False
    if (graph.route(path).periods >= 0).any():
        return False
    # A window can hide a link from the to-many step that the to-one step sees.
    return bool(np.ptp(graph.pointers(up)) == np.ptp(graph.pointers(down)))


class PeerGroups:
    """The groups of a peer path. Results have an entry per instance of the path's base."""

    def __init__(self, graph: Graph, path: Path) -> None:
        pointers = graph.pointers(path.steps[0])
        self.unit_count = len(pointers) - 1
        self.members = np.flatnonzero(np.diff(pointers))
        entries = pointers[self.members]
        self.group = graph.adjacency.neighbour[entries]
        self.rows = graph.adjacency.link[entries] if path.ends_on_relationship else self.members

    def sum_values(self, values: Floats) -> Floats:
        """Return the total of the other members, by subtraction."""
        values, sums = values[self.rows], np.zeros(self.unit_count)
        sums[self.members] = np.bincount(self.group, values)[self.group] - values
        return sums

    def compute_medians(self, values: Floats) -> Floats:
        """Return the median of the other members' observed `values`."""
        medians = np.full(self.unit_count, np.nan)
        medians[self.members] = _compute_leave_one_out_median(values[self.rows], self.group)
        return medians

    def compute_modes(self, codes: Ints) -> Ints:
        """Return the lowest most frequent of the other members' `codes`, where -1 is missing."""
        modes = np.full(self.unit_count, -1)
        modes[self.members] = _compute_leave_one_out_mode(codes[self.rows], self.group)
        return modes


def _compute_leave_one_out_median(values: Floats, group: Ints) -> Floats:
    is_observed = ~np.isnan(values)
    order = np.argsort(values)
    order = order[np.argsort(group[order], kind="stable")]
    size, observed_count = np.bincount(group), np.bincount(group, is_observed).astype(np.int64)
    start = (np.cumsum(size) - size)[group]
    rank = np.empty(len(values), np.int64)
    rank[order] = np.arange(len(values))
    rank -= start
    count = observed_count[group] - is_observed
    ordered = values[order]

    def get_order_statistic(position: Ints) -> Floats:
        index = start + position + (is_observed & (position >= rank))
        return np.where(count > 0, ordered.take(index, mode="clip"), np.nan)

    return (get_order_statistic((count - 1) // 2) + get_order_statistic(count // 2)) / 2


def _compute_leave_one_out_mode(levels: Ints, group: Ints) -> Ints:
    """Without one unit, the mode is the group's most or second most frequent level."""
    width = np.int64(levels.max(initial=0) + 2)
    cells, cell_counts = np.unique(group * width + levels + 1, return_counts=True)
    cell_group, cell_level = cells // width, cells % width - 1
    cell_counts[cell_level < 0] = 0
    order = np.lexsort((cell_level, -cell_counts, cell_group))
    cell_group, cell_level, cell_counts = (
        np.append(array[order], -1) for array in (cell_group, cell_level, cell_counts)
    )
    best = np.searchsorted(cell_group[:-1], group)
    first, second = cell_level[best], cell_level[best + 1]
    first_count = cell_counts[best] - ((first == levels) & (levels >= 0))
    second_count = np.where(cell_group[best + 1] == group, cell_counts[best + 1], 0)
    second_count -= second == levels
    second_is_mode = (second_count > first_count) | (
        (second_count == first_count) & (second < first)
    )
    mode = np.where(second_is_mode, second, first)
    return np.where(np.maximum(first_count, second_count) > 0, mode, -1)
