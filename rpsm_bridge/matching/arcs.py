"""Permitted treated-control pairs, and the graphs that they form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rpsm_bridge.errors import LimitError
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints

MAX_ARCS = 30_000_000


class Arcs(NamedTuple):
    """`treated` and `control` are unit indexes."""

    treated: Ints
    control: Ints
    distance: Floats

    def select_arcs(self, selection: Bools | Ints) -> Arcs:
        return Arcs(self.treated[selection], self.control[selection], self.distance[selection])


def concatenate_arcs(parts: Sequence[Arcs]) -> Arcs:
    return Arcs(*map(np.concatenate, zip(*parts, strict=True)))


class Nearest(NamedTuple):
    """Each unit's nearest permitted partner and the distance to it; -1 and infinity if none."""

    partner: Ints
    distance: Floats


def check_arc_count(arc_count: int) -> None:
    if arc_count > MAX_ARCS:
        raise LimitError(
            f"This match needs {arc_count:,} treated-control pairs in memory; the limit is "
            f"{MAX_ARCS:,}. Add a caliper or exact strata, or use full matching on the score "
            "without limits on set size, which needs about one pair per unit."
        )


def label_components(tails: Ints, heads: Ints, unit_count: int) -> Ints:
    """Return each unit's connected component, numbered by first appearance."""
    shape = (unit_count, unit_count)
    graph = coo_array((np.ones(len(tails), np.bool_), (tails, heads)), shape=shape)
    return connected_components(graph, directed=False)[1]


def rank_within_runs(labels: Ints) -> Ints:
    """Return 0, 1, 2, ... along each run of equal non-negative `labels`."""
    indexes = np.arange(len(labels))
    return indexes - np.maximum.accumulate(indexes * (np.diff(labels, prepend=-1) != 0))


def find_group_maxima(groups: Ints, priority: Floats) -> Ints:
    """Return the index of the first entry of maximum `priority` in each group."""
    order = np.lexsort((-priority, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]
