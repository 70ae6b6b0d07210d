"""A path as a linear operator and its transpose. The pairs of the path are never stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from rpsm_bridge.data.dataset import Dataset, Units
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.parallel import map_threads
from rpsm_bridge.variables.cost import check_cost, count_walks
from rpsm_bridge.variables.graph import Graph, build_graph
from rpsm_bridge.variables.hubs import InstanceSets
from rpsm_bridge.variables.leave_one_out import PeerGroups, is_peer_path
from rpsm_bridge.variables.summaries import scatter_rows, sum_rows
from rpsm_bridge.variables.walk import Walker, copy_sets

_WALKS_PER_CHUNK = 2_000_000


@dataclass(frozen=True)
class PathOperator:
    """The 0/1 matrix whose row i marks the terminal set of instance i of the path's base."""

    graph: Graph
    path: Path

    @cached_property
    def degrees(self) -> Floats:
        """The size of each terminal set."""
        return self.apply_matrix(np.ones(self.graph.sizes[self.path.terminal]))

    def apply_matrix(self, values: Floats) -> Floats:
        """Sum `values`, which have a row per terminal instance, over each terminal set."""
        if not is_peer_path(self.graph, self.path):
            return self.sum_over_sets(values, np.arange(self.graph.sizes[self.path.base]))
        return np.apply_along_axis(PeerGroups(self.graph, self.path).sum_values, 0, values)

    def sum_over_sets(self, values: Floats, units: Ints) -> Floats:
        """Return the sums of `apply_matrix` for `units`, which do not depend on each other."""
        columns, hubs = _convert_columns(values), self._walker.hubs
        group_sums = np.empty((len(hubs.group_parent), columns.shape[1]))
        sum_rows(hubs.tree, columns, group_sums, group_sums)
        sums = np.empty((len(units), columns.shape[1]))

        def sum_chunk(chunk: slice) -> None:
            for batch, sets in self._walker.iterate_sets(self.graph, units[chunk]):
                sum_rows(sets, columns, group_sums, sums[chunk][batch])

        list(self._map_chunks(sum_chunk, len(units)))
        return sums.reshape(len(units), *values.shape[1:])

    def apply_transpose(self, values: Floats) -> Floats:
        """Sum `values`, which have a row per base instance, into the instances that it reaches."""
        graph, path = self.graph, self.path
        if is_peer_path(graph, path) and not path.ends_on_relationship:  # The matrix is symmetric.
            return self.apply_matrix(values)
        columns, hubs = _convert_columns(values), self._walker.hubs
        group_sums = np.zeros((len(hubs.group_parent), columns.shape[1]))
        sums = np.zeros((graph.sizes[path.terminal], columns.shape[1]))

        def walk_chunk(chunk: slice) -> list[tuple[InstanceSets, Floats]]:
            units = np.arange(chunk.start, chunk.stop)
            return [
                (copy_sets(sets), columns[chunk][batch])
                for batch, sets in self._walker.iterate_sets(graph, units)
            ]

        # Threads only walk. Adding in unit order keeps the sums independent of the core count.
        for sets, rows in chain.from_iterable(self._map_chunks(walk_chunk, len(columns))):
            scatter_rows(sets, rows, group_sums, sums)
        scatter_rows(hubs.tree, group_sums, group_sums, sums)
        return sums.reshape(len(sums), *values.shape[1:])

    @cached_property
    def walk_count(self) -> int:
        """The cost of walking the path from every base instance."""
        plan = CovariatePlan((VariableSpec("degree", self.path),))
        return count_walks(self.graph, plan)[self.path]

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self.graph, self.path, uses_hubs=True)

    def _map_chunks[Result](
        self, function: Callable[[slice], Result], unit_count: int
    ) -> Iterator[Result]:
        """Yield `function` of consecutive slices of `unit_count` units, computed in threads."""
        size = 1 + _WALKS_PER_CHUNK * self.graph.sizes[self.path.base] // max(1, self.walk_count)
        chunks = [slice(k, min(k + size, unit_count)) for k in range(0, unit_count, size)]
        return map_threads(function, chunks) if len(chunks) > 1 else map(function, chunks)


def _convert_columns(values: Floats) -> Floats:
    """Return a writeable, contiguous matrix, so that each kernel compiles for one signature."""
    return np.require(values[:, None] if values.ndim == 1 else values, np.float64, ["C", "W"])


def build_operator(dataset: Dataset, path: Path) -> PathOperator:
    """Raises LimitError if `path` is too costly to walk."""
    dataset = rebase_dataset(dataset, path.base)
    operator = PathOperator(build_graph(dataset, [path]), path)
    check_cost(operator.graph, {path: operator.walk_count}, dataset)
    return operator


def rebase_dataset(dataset: Dataset, entity: str) -> Dataset:
    """Return `dataset` with `entity` as its unit. All units must share one cutoff, if any."""
    if entity == dataset.units.entity:
        return dataset
    size, window = dataset.size(entity), dataset.units.window
    window = window and (np.full(size, window[0][0]), np.full(size, window[1][0]))
    units = Units(entity, np.full(size, np.nan), (), np.arange(size), window)
    return replace(dataset, units=units)
