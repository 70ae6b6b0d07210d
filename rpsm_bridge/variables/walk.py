"""Traversal of a path from each unit, with bridge burning.

Terminal sets are produced in batches that fit the cache, so the pairs of a path are never all
stored. All attributes and aggregates of a path share one walk. The last step does most of the
work, so it may take long lists from `hubs` or `bitsets` instead of walking them.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.runtime.parallel import map_threads
from rpsm_bridge.variables.bitsets import (
    NO_BITSETS,
    Bitsets,
    append_members,
    build_bitsets,
    clear_bits,
    unite_bitsets,
)
from rpsm_bridge.variables.graph import (
    EARLIEST_TIME,
    UNTIL_CUTOFF,
    UNTIMED,
    Adjacency,
    Graph,
    Route,
)
from rpsm_bridge.variables.hubs import NO_HUBS, Hubs, InstanceSets, find_hubs
from rpsm_bridge.variables.simd import prefetch_element

BATCH_SIZE = 1 << 18
# In bytes. The cache size is a core's likely share of the last level.
CACHE_SIZE, _MAX_ARRANGED_ROW_SIZE, _MAX_ARRANGED_SIZE = 4 << 20, 32, 512 << 20
MIN_WALKS_PER_ENTRY = 32
_MAX_EPOCH = 255
# Clearing one mark costs about as much as advancing the epoch of this many.
_MARKS_PER_CLEAR = 16_384
_ENTRIES_PER_CACHE_LINE = 16

# The marks, the visited instances, the ends of their segments, and the union of bitsets.
type _Buffers = tuple[Ints, Ints, Ints, Ints]


class Walker:
    """A path that is prepared for walking. It holds no reference to the graph.

    With `uses_hubs`, the sets may have groups of `hubs`. `row_size` is the number of bytes that the
    caller reads per instance. If it is given, the caller must index only arrays that it has passed
    through `arrange_rows`, since the sets may then list adjacency entries in place of instances.
    """

    def __init__(
        self, graph: Graph, path: Path, *, uses_hubs: bool = False, row_size: int = 0
    ) -> None:
        self.path, self.route = path, graph.route(path) if path.steps else None
        self.hubs = find_hubs(graph, path) if uses_hubs else NO_HUBS
        self.bitsets = NO_BITSETS if len(self.hubs.roots) else build_bitsets(graph, path)
        self.lists_entries = False
        if row_size and path.steps and not len(self.hubs.roots) and not len(self.bitsets.row):
            entry_count = int(np.ptp(graph.pointers(path.steps[-1])))
            self.lists_entries = (
                row_size <= _MAX_ARRANGED_ROW_SIZE
                and row_size * graph.sizes[path.terminal] > CACHE_SIZE
                and row_size * entry_count <= _MAX_ARRANGED_SIZE
                and self.hubs.walk_count >= MIN_WALKS_PER_ENTRY * entry_count
            )

    def arrange_rows[Array: np.ndarray](self, graph: Graph, rows: Array) -> Array:
        """Return `rows`, one per terminal instance, in the order that the sets index.

        A table that exceeds the cache is copied beside the last step's lists, so that reading the
        values of a list is sequential.
        """
        if not (self.lists_entries and rows.size):
            return rows
        pointer = graph.pointers(self.path.steps[-1])
        targets = graph.get_last_targets(self.path)[pointer[0] : pointer[-1]]
        arranged = np.empty_like(rows, shape=(len(targets), rows.shape[1]))

        def copy_rows(start: int) -> None:
            chunk = slice(start, start + BATCH_SIZE)
            rows.take(targets[chunk], axis=0, out=arranged[chunk], mode="clip")

        list(map_threads(copy_rows, range(0, len(targets), BATCH_SIZE)))
        return arranged

    def iterate_sets(self, graph: Graph, units: Ints) -> Iterator[tuple[slice, InstanceSets]]:
        """Yield consecutive slices of `units` with their terminal sets.

        Each batch overwrites the arrays of the previous one.
        """
        units, route = np.array(units, np.int64), self.route
        pointer, group_pointer = np.zeros((2, len(units) + 1), np.int64)
        group_count = len(self.hubs.group_parent)
        groups = np.empty(BATCH_SIZE + group_count if group_count else 0, np.int32)
        if route is None:
            pointer, instances = np.arange(len(pointer)), units.astype(np.int32)
            yield slice(len(units)), InstanceSets(pointer, instances, group_pointer, groups)
            return
        # A hub's members may be listed twice until `_fill_batch` removes them from the walked part.
        instances = np.empty(BATCH_SIZE + 2 * graph.sizes[self.path.terminal] + 8, np.int32)
        sets = InstanceSets(pointer, instances, group_pointer, groups)
        marks = np.zeros(route.mark_count + 2 * group_count + 1, np.uint8)
        visited = np.empty(route.mark_count + group_count + 1, np.int32)
        ends = np.zeros(len(route.rows) + 2, np.int64)
        buffers = marks, visited, ends, np.empty(self.bitsets.bits.shape[1], np.uint8)
        inputs = graph.adjacency, route, self.hubs, self.bitsets, self.lists_entries, BATCH_SIZE
        start, epoch = 0, 1
        while start < len(units):
            count, epoch = _fill_batch(*inputs, units[start:], sets, buffers, epoch)
            yield slice(start, start + count), sets._replace(pointer=pointer[: count + 1])
            start += count


def copy_sets(sets: InstanceSets) -> InstanceSets:
    """Return a copy of one batch, which the next batch does not overwrite."""
    pointer, group_pointer = sets.pointer.copy(), sets.group_pointer[: len(sets.pointer)].copy()
    instances, groups = sets.instances[: pointer[-1]], sets.groups[: group_pointer[-1]]
    return InstanceSets(pointer, instances.copy(), group_pointer, groups.copy())


def list_instances(sets: InstanceSets) -> list[Ints]:
    """Return the sorted instances of each of `sets`, which must have no groups."""
    return [np.sort(sets.instances[first:stop]) for first, stop in pairwise(sets.pointer.tolist())]


@compile_kernel
def _fill_batch(
    graph: Adjacency,
    route: Route,
    hubs: Hubs,
    bitsets: Bitsets,
    lists_entries: bool,
    batch_size: int,
    units: Ints,
    sets: InstanceSets,
    buffers: _Buffers,
    epoch: int,
) -> tuple[int, int]:
    """Fill `sets` from the first of `units`. Return the number of sets and the next `epoch`.

    An instance is burnt if its mark equals `epoch`. Marks of one byte stay in cache. Segment k of
    the route is `visited[ends[k]:ends[k + 1]]`, except that the last goes to `sets`. Unsigned
    indices avoid Numba's negative-index check in the inner loops.
    """
    pointer, neighbour, time = graph.pointer, graph.neighbour, graph.time
    last = len(route.rows) - 1
    marks, visited, ends, union = buffers
    # Not literals, for which Numba would compile the callees a second time.
    index = start = np.int64(0)
    ends[1] = 1
    while index < len(units) and sets.pointer[index] + sets.group_pointer[index] < batch_size:
        unit, mark = units[index], np.uint8(epoch)
        marks[unit], visited[0] = mark, unit
        has_hubs = has_bitsets = False
        for step in range(last + 1):
            sources = visited[ends[route.sources[step]] : ends[route.sources[step] + 1]]
            buffer, start = visited, ends[step + 1]
            if step == last:
                buffer, start = sets.instances, sets.pointer[index]
                if len(hubs.roots):
                    has_hubs, start = _expand_hubs(hubs, route, sets, index, buffers, mark)
            targets = graph.link if route.takes_rows[step] else neighbour
            step_marks, rows = marks[route.marks[step + 1] :], pointer[route.rows[step] :]
            if step == last and len(bitsets.row):
                has_bitsets = unite_bitsets(bitsets, sources, rows, union)
            by_entry, step_start = lists_entries and step == last, np.uint64(rows[0])
            is_timed, first_period = route.timed[step] != UNTIMED, route.periods[step]
            earliest, cutoff = (graph.earliest[unit], graph.cutoff[unit]) if is_timed else (0, 0)
            if route.timed[step] == UNTIL_CUTOFF:
                earliest, cutoff = EARLIEST_TIME, cutoff + 1
            last_period = graph.period[route.base_period + unit] if first_period >= 0 else 0.0
            for k in range(len(sources)):
                first_entry = rows[np.uint32(sources[k])]
                prefetch_element(targets, first_entry)
                prefetch_element(targets, first_entry + _ENTRIES_PER_CACHE_LINE)
            count = np.uint64(start)
            for k in range(len(sources)):
                source = sources[k]
                if has_hubs and hubs.pointer[source] < hubs.pointer[source + 1]:
                    continue
                if has_bitsets and bitsets.row[source] >= 0:
                    continue
                entries = range(np.uint64(rows[source]), np.uint64(rows[source + 1]))
                if not is_timed and first_period < 0:
                    for entry in entries:  # The hot loop, without branches.
                        target = np.uint32(targets[entry])
                        is_new = step_marks[target] != mark
                        step_marks[target] = mark
                        buffer[count] = entry - step_start if by_entry else target
                        count += np.uint64(is_new)
                    continue
                for entry in entries:
                    is_visible = not is_timed or (earliest <= time[entry]) & (time[entry] < cutoff)
                    if first_period >= 0:
                        is_visible &= graph.period[first_period + neighbour[entry]] <= last_period
                    target = np.uint32(targets[entry])
                    previous = step_marks[target]
                    # Arithmetic, since a conditional store would become a mispredicted branch.
                    step_marks[target] = previous + np.uint8(is_visible) * (mark - previous)
                    buffer[count] = entry - step_start if by_entry else target
                    count += np.uint64(is_visible & (previous != mark))
            ends[step + 2] = count
        stop = ends[last + 2]
        if has_hubs:
            stop = start
            for entry in range(start, ends[last + 2]):
                target = sets.instances[stop] = sets.instances[entry]
                stop += marks[route.mark_count + hubs.instance_root[target]] != mark
        if has_bitsets:
            clear_bits(union, sets.instances, start, stop)
            for segment in range(last + 1):
                if route.marks[segment] == route.marks[last + 1]:
                    clear_bits(union, visited, ends[segment], ends[segment + 1])
            stop = append_members(union, bitsets.byte_count, sets.instances, stop)
        index += 1
        sets.pointer[index] = stop
        if (
            has_hubs
            or lists_entries
            or (ends[last + 1] + stop - start) * _MARKS_PER_CLEAR > len(marks)
        ):
            epoch = epoch % _MAX_EPOCH + 1
            if epoch == 1:
                for k in range(len(marks)):
                    marks[k] = 0
            continue
        for segment in range(last + 1):
            for entry in range(ends[segment], ends[segment + 1]):
                marks[route.marks[segment] + visited[entry]] = 0
        for entry in range(start, stop):
            marks[route.marks[last + 1] + sets.instances[entry]] = 0
    return int(index), epoch


@compile_kernel
def _expand_hubs(
    hubs: Hubs,
    route: Route,
    sets: InstanceSets,
    index: int,
    buffers: _Buffers,
    mark: int,
) -> tuple[bool, int]:
    """Start set `index` with the unburnt members of the hubs among the last step's sources.

    Returns whether there are such hubs, and the end of the set in `sets.instances`. The route's
    marks are followed by those of reached classes, then those of groups with a burnt member.
    """
    marks, visited, ends, _ = buffers
    last, tree = len(route.rows) - 1, hubs.tree
    reached, burnt = route.mark_count, route.mark_count + len(hubs.group_parent) + 1
    count, group_count = sets.pointer[index], sets.group_pointer[index]
    bottom = top = ends[last + 1]  # The rest of `visited` is a stack of groups.
    for entry in range(ends[route.sources[last]], ends[route.sources[last] + 1]):
        for k in range(hubs.pointer[visited[entry]], hubs.pointer[visited[entry] + 1]):
            root = visited[top] = hubs.roots[k]
            top += marks[reached + root] != mark
            marks[reached + root] = mark
    has_hubs = top > bottom
    for segment in range(last + 1):
        if has_hubs and route.marks[segment] == route.marks[last + 1]:
            for entry in range(ends[segment], ends[segment + 1]):
                if marks[reached + hubs.instance_root[visited[entry]]] == mark:
                    group = hubs.instance_parent[visited[entry]]
                    while group >= 0 and marks[burnt + group] != mark:
                        marks[burnt + group] = mark
                        group = hubs.group_parent[group]
    while top > bottom:
        top -= 1
        group = visited[top]
        if marks[burnt + group] != mark:
            sets.groups[group_count] = group
            group_count += 1
            continue
        for k in range(tree.group_pointer[group], tree.group_pointer[group + 1]):
            visited[top] = tree.groups[k]
            top += 1
        for k in range(tree.pointer[group], tree.pointer[group + 1]):
            instance = sets.instances[count] = tree.instances[k]
            count += marks[route.marks[last + 1] + instance] != mark
    sets.group_pointer[index + 1] = group_count
    return has_hubs, count
