"""The skeleton as compressed adjacency lists, in the flat form that the kernel walks."""

from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute, Step
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.runtime.parallel import map_threads
from rpsm_bridge.variables.panels import PanelDataset
from rpsm_bridge.variables.simd import prefetch_element

# The values of `Route.timed`. A to-one link is a state, not an event, so it ignores the lookback
# and already holds at the cutoff.
UNTIMED, WITHIN_WINDOW, UNTIL_CUTOFF = range(3)
EARLIEST_TIME = np.iinfo(np.int64).min
_MIN_ENTRIES_FOR_THREADS = 1_000_000
_LOOKAHEAD = 16

type VisitCache = dict[tuple[Step, ...], Floats]


class Adjacency(NamedTuple):
    """The lists of all steps, concatenated with gaps. Unused arrays are empty.

    `link` is each entry's relationship instance. `time`, `earliest` and `cutoff` are filled only
    when units have different cutoffs; one cutoff for all is applied while the lists are built.
    `period` is the time of each row of each panel.
    """

    pointer: Ints
    neighbour: Ints
    link: Ints
    time: Ints
    earliest: Ints
    cutoff: Ints
    period: Floats


class Route(NamedTuple):
    """One path as a sequence of expansions, with an entry per expansion.

    Segment 0 is the unit, and expansion k maps segment `sources[k]` to segment k + 1. Each step is
    an expansion. If the last one takes relationship rows, further expansions before it burn the
    rows that earlier steps crossed.

    `rows` is the offset of an expansion's pointers, and `marks` that of each segment's marks.
    `periods` is the offset in `Adjacency.period` of the panel that an expansion enters, or -1 if
    it hides no later rows. `base_period` is that of the base.
    """

    sources: Ints
    rows: Ints
    timed: Ints
    periods: Ints
    takes_rows: Ints
    marks: Ints
    base_period: int
    mark_count: int


@dataclass(frozen=True)
class Graph:
    """`categorical` attributes are cheaper to aggregate. `hubs` is the cache of `find_hubs`."""

    adjacency: Adjacency
    first_row: dict[Step, int]
    timed: frozenset[str]
    sizes: dict[str, int]
    first_period: dict[str, int]
    categorical: frozenset[Attribute]
    hubs: dict[Path, Any] = field(default_factory=dict)

    def pointers(self, step: Step) -> Ints:
        start = self.first_row[step]
        return self.adjacency.pointer[start : start + self.sizes[step.start] + 1]

    def route(self, path: Path) -> Route:
        """Return the expansions of `path`, which must have a step."""
        first_period = self.first_period if path.base in self.first_period else {}
        expansions = [
            (index, self.first_row[step], self._get_timing(step), first_period.get(step.end, -1))
            for index, step in enumerate(path.steps)
        ]
        items = [path.base, *(step.end for step in path.steps[:-1])]
        expansions[-1:-1] = [
            (index, self.first_row[step], UNTIMED, -1)
            for index, step in _find_burning_steps(path).items()
        ]
        items += [path.terminal] * (len(expansions) + 1 - len(items))
        distinct = list(dict.fromkeys(items))
        starts = np.cumsum([0, *(self.sizes[item] for item in distinct)])
        sources, rows, timed, periods = np.array(expansions, np.int64).T.copy()
        takes_rows = [path.ends_on_relationship and item == path.terminal for item in items[1:]]
        return Route(
            sources,
            rows,
            timed,
            periods,
            np.array(takes_rows, np.int64),
            starts[[distinct.index(item) for item in items]],
            first_period.get(path.base, -1),
            int(starts[-1]),
        )

    def has_shared_last_lists(self, path: Path) -> bool:
        """Whether several units may walk one list of the last step, and all see the whole list."""
        if len(path.steps) < 2:
            return False
        step = path.steps[-1]
        enters_panel = path.base in self.first_period and step.end in self.first_period
        return step.relationship not in self.timed and not enters_panel

    def get_last_targets(self, path: Path) -> Ints:
        """Return the terminal instance of each adjacency entry of the last step."""
        return self.adjacency.link if path.ends_on_relationship else self.adjacency.neighbour

    def count_visits(self, base: str, steps: tuple[Step, ...], cache: VisitCache) -> Floats:
        """Return, per instance, an upper bound on the units of `base` that reach it by `steps`."""
        if not steps:
            return np.ones(self.sizes[base])
        if steps not in cache:
            visits = np.zeros(self.sizes[steps[-1].end])
            previous = self.count_visits(base, steps[:-1], cache)
            _propagate_visits(self.pointers(steps[-1]), self.adjacency.neighbour, previous, visits)
            cache[steps] = np.minimum(visits, self.sizes[base], out=visits)
        return cache[steps]

    def _get_timing(self, step: Step) -> int:
        if step.relationship not in self.timed:
            return UNTIMED
        return WITHIN_WINDOW if step.to_many else UNTIL_CUTOFF


def _find_burning_steps(path: Path) -> dict[int, Step]:
    """Return, by index, the earlier steps that cross rows which `path` would otherwise end on."""
    if not path.ends_on_relationship:
        return {}
    *earlier, last = path.steps
    # A to-one step ignores the lookback, so the rows that it sees are burnt without one too.
    return {
        index: replace(step, to_many=step.to_many and last.to_many)
        for index, step in enumerate(earlier)
        if last.undoes(step)
    }


def _list_steps(paths: list[Path]) -> list[Step]:
    steps = (step for path in paths for step in (*path.steps, *_find_burning_steps(path).values()))
    return list(dict.fromkeys(steps))


def extend_graph(graph: Graph, dataset: Dataset, paths: list[Path]) -> Graph:
    """Return `graph` if it has the lists that `paths` need, and otherwise a new one."""
    has_steps = graph.first_row.keys() >= set(_list_steps(paths))
    has_links = len(graph.adjacency.link) or not any(path.ends_on_relationship for path in paths)
    return graph if has_steps and has_links else build_graph(dataset, paths)


def build_graph(dataset: Dataset, paths: list[Path]) -> Graph:
    """Adjacency for the steps that these paths take."""
    steps = _list_steps(paths)
    sizes = {item: dataset.size(item) for item in (*dataset.keys, *dataset.links)}
    empty = np.empty(0, np.int64)
    earliest, cutoff = dataset.units.window or (empty, empty)
    cutoff_varies = len(cutoff) > 0 and bool(np.ptp(cutoff) or np.ptp(earliest))
    timed = frozenset(
        name for name, rows in dataset.links.items() if cutoff_varies and rows.time is not None
    )
    capacities = [sizes[step.relationship] * (1 + (step.direction == "both")) for step in steps]
    entries = sum(capacities)
    needs_links = any(path.ends_on_relationship for path in paths)
    periods = dataset.periods if isinstance(dataset, PanelDataset) else {}
    offsets = np.cumsum([0, *map(len, periods.values())])[:-1].tolist()
    adjacency = Adjacency(
        np.zeros(sum(sizes[step.start] + 1 for step in steps), np.int64),
        np.empty(entries, np.int32),
        np.empty(entries * needs_links, np.int32),
        np.empty(entries * cutoff_varies, np.int64),
        np.array(earliest, np.int64),
        np.array(cutoff, np.int64),
        np.concatenate([np.empty(0), *periods.values()]),
    )
    categorical = frozenset(
        name for name, values in dataset.attributes.items() if values.dtype.name == "category"
    )
    first_period = dict(zip(periods, offsets, strict=True))
    graph = Graph(adjacency, {}, timed, sizes, first_period, categorical)
    row_offsets = accumulate((sizes[step.start] + 1 for step in steps), initial=0)
    graph.first_row.update(zip(steps, row_offsets, strict=False))
    first_entry = dict(zip(steps, accumulate(capacities, initial=0), strict=False))
    start, stop = (int(earliest.min()), int(cutoff.max())) if len(cutoff) else (0, 0)

    def fill_step(step: Step) -> None:
        links = dataset.links[step.relationship]
        _fill_adjacency(
            *(_make_readonly(end, np.int32) for end in (links.source, links.target)),
            _make_readonly(
                empty if links.time is None or not len(cutoff) else links.time, np.int64
            ),
            *((start, stop) if step.to_many else (EARLIEST_TIME, stop + 1)),
            step.direction != "forward",
            step.direction != "backward",
            graph.pointers(step),
            first_entry[step],
            adjacency,
        )

    list((map_threads if entries > _MIN_ENTRIES_FOR_THREADS else map)(fill_step, steps))
    return graph


def _make_readonly(values: Ints, dtype: type) -> Ints:
    """Return a read-only array of `dtype`, so that the kernel compiles for one signature."""
    view: Ints = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@compile_kernel
def _fill_adjacency(
    source: Ints,
    target: Ints,
    time: Ints,
    earliest: int,
    cutoff: int,
    has_backward: bool,
    has_forward: bool,
    pointer: Ints,
    first_entry: int,
    adjacency: Adjacency,
) -> None:
    """A counting sort of one step's rows: the first pass counts, and the second fills."""
    neighbour, link, is_timed = adjacency.neighbour, adjacency.link, len(time) > 0
    has_time = is_timed and len(adjacency.time) > 0
    # A repeated link adds nothing to a terminal set, unless its row or its time is read.
    keeps_repeats = has_time or len(link) > 0
    for is_filling in range(2):
        for is_forward in range(1 - has_backward, 1 + has_forward):
            start, end = (source, target) if is_forward else (target, source)
            previous_start = previous_end = -1
            for row in range(len(start)):
                if is_timed and not earliest <= time[row] < cutoff:
                    continue
                if (
                    (start[row] == previous_start)
                    & (end[row] == previous_end)
                    & (not keeps_repeats)
                ):
                    continue
                previous_start, previous_end = start[row], end[row]
                slot = np.uint32(start[row] + 1)
                entry = np.uint64(pointer[slot])
                pointer[slot] += 1
                if is_filling:
                    if not is_forward and row + 2 * _LOOKAHEAD < len(start):
                        prefetch_element(pointer, np.int64(start[row + 2 * _LOOKAHEAD]) + 1)
                        prefetch_element(neighbour, pointer[start[row + _LOOKAHEAD] + 1])
                    neighbour[entry] = end[row]
                    if len(link):
                        link[entry] = row
                    if has_time:
                        adjacency.time[entry] = time[row]
        if not is_filling:  # Each list's start goes one slot up, and advances to its end.
            total = pointer[0] = first_entry
            for instance in range(1, len(pointer)):
                pointer[instance], total = total, total + pointer[instance]


@compile_kernel
def _propagate_visits(pointer: Ints, neighbour: Ints, previous: Floats, visits: Floats) -> None:
    """Add each source's visits to its distinct targets. A sorted list's repeats are adjacent."""
    for source in range(len(previous)):
        count, last_target = previous[source], -1
        for entry in range(np.uint64(pointer[source]), np.uint64(pointer[source + 1])):
            target = neighbour[entry]
            if target != last_target:
                visits[np.uint32(target)] += count
            last_target = target
