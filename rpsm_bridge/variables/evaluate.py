"""Computing a plan's covariates, in chunks of units that threads or Dask workers take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.plan.types import CovariatePlan, Omission, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.cluster import fetch_value, is_remote
from rpsm_bridge.runtime.parallel import (
    compute_result,
    count_workers,
    get_core_count,
    map_tasks,
    map_threads,
    store_result,
)
from rpsm_bridge.runtime.partitions import split_evenly
from rpsm_bridge.runtime.progress import track_progress
from rpsm_bridge.runtime.vectors import RemoteVector, Vector, get_values, write_mapped_array
from rpsm_bridge.variables.cost import check_cost, check_width, count_walks
from rpsm_bridge.variables.cutoffs import check_window
from rpsm_bridge.variables.graph import Graph, build_graph
from rpsm_bridge.variables.path_job import PathJob
from rpsm_bridge.variables.table import Column, CovariateTable

# A smaller table is faster to model in the driver than through a cluster's round trips.
MIN_REMOTE_CELLS = 20_000_000
# With fewer units, the values that a walk reads fit in cache in any order.
MIN_REORDERED_UNITS = 250_000
_WALKS_PER_CHUNK = 30_000_000
_CELLS_PER_CHUNK = 2_000_000
_UNITS_PER_CHUNK_IN_PYTHON = 1_000
_MIN_WALKS_PER_THREAD = 300_000


class _Layout(NamedTuple):
    """What the driver needs to know of the jobs. `columns` hold the first unit alone."""

    columns: list[Column]
    omitted: list[Omission]
    walk_counts: Mapping[Path, int]
    has_python_aggregates: bool


def build_covariates(
    plan: CovariatePlan,
    dataset: Dataset,
    graph: Graph | None = None,
    walk_counts: Mapping[Path, int] | None = None,
    units: Ints | None = None,
) -> CovariateTable:
    """`graph` and `walk_counts` may be those of a table with the plan's paths, or more.

    With `units`, which are sorted, the columns have an entry for each of those alone.
    """
    graph = graph or store_result(build_graph, dataset, plan.paths)
    unit_count, worker_count = dataset.size(dataset.units.entity), count_workers()
    row_count = unit_count if units is None else len(units)
    prepared = store_result(
        _prepare_jobs, plan, dataset, graph, walk_counts, row_count, max(worker_count, 1)
    )
    layout = fetch_value(prepared[0])
    width = len(layout.columns) + len(plan.paths)
    walks = sum(layout.walk_counts[path] for path in plan.paths) * row_count // unit_count
    bounds = split_rows(
        row_count,
        walks,
        width * row_count // _CELLS_PER_CHUNK,
        row_count // _UNITS_PER_CHUNK_IN_PYTHON * layout.has_python_aggregates,
    )
    spans = [range(*span) for span in pairwise(bounds)]
    stays_remote = worker_count > 0 and len(spans) > 1 and width * row_count >= MIN_REMOTE_CELLS
    order = None
    if units is None and not stays_remote and unit_count >= MIN_REORDERED_UNITS:
        order = compute_result(_order_by_block, graph, prepared[1], unit_count)
    selected = units if order is None else order
    chunks = map_tasks(
        _summarise_chunk,
        spans if selected is None else [selected[span.start : span.stop] for span in spans],
        shared=(graph, prepared[1]),
        threads=True,
        local=len(spans) == 1 and not is_remote(prepared),
        fetch=not stays_remote,
    )
    if stays_remote:
        vectors = _map_chunks(chunks, bounds, width)
    else:
        vectors = _collect_chunks(chunks, bounds, width, order)
    columns = tuple(
        replace(column, vector=vector)
        for column, vector in zip(layout.columns, vectors, strict=False)
    )
    reached = dict(zip(plan.paths, map(get_values, vectors[len(columns) :]), strict=True))
    if plan.time_columns:
        for source in dict.fromkeys(filter(None, (column.source for column in columns))):
            paths = (column.path for column in columns if column.source == source)
            check_window(str(source), {path: reached[path] for path in paths}, plan.time_columns)
    omitted = (*plan.omitted, *layout.omitted)
    return CovariateTable(columns, reached, omitted, graph, layout.walk_counts)


def evaluate_variable(spec: VariableSpec, dataset: Dataset) -> Column:
    """Compute one variable that has a single value per unit."""
    return build_covariates(CovariatePlan((spec,)), dataset).columns[0]


def split_rows(row_count: int, walk_count: int, *min_chunk_counts: int) -> list[int]:
    """Return the bounds of chunks that occupy every core, and end soon after Ctrl-C."""
    for_threads = min(walk_count // _MIN_WALKS_PER_THREAD, 2 * get_core_count())
    count = max(walk_count // _WALKS_PER_CHUNK, for_threads, 1, *min_chunk_counts)
    return split_evenly(row_count, min(count, row_count))


def _prepare_jobs(
    plan: CovariatePlan,
    dataset: Dataset,
    graph: Graph,
    walk_counts: Mapping[Path, int] | None,
    row_count: int,
    worker_count: int,
) -> tuple[_Layout, list[PathJob]]:
    walk_counts = walk_counts or count_walks(graph, plan)
    check_cost(graph, {path: walk_counts[path] for path in plan.paths}, dataset, worker_count)
    jobs = [PathJob(plan.select_paths([path]), dataset, graph) for path in plan.paths]
    check_width(sum(job.width for job in jobs), row_count, worker_count)
    columns = [column for job in jobs for column in job.compute_columns(graph, np.arange(1))[1]]
    omitted = [omission for job in jobs for omission in job.omitted.values()]
    return _Layout(columns, omitted, walk_counts, any(job.custom for job in jobs)), jobs


def _order_by_block(graph: Graph, jobs: list[PathJob], unit_count: int) -> Ints | None:
    """Units of one block tend to share neighbours, which then stay in cache. No value changes."""
    for job in jobs if len(jobs) > 1 else ():
        if any(spec.kind == "identifier" for spec in job.covariates):
            columns = job.compute_columns(graph, np.arange(unit_count))[1]
            blocks = next(column.values for column in columns if column.kind == "identifier")
            return np.argsort(blocks)
    return None


def _summarise_chunk(graph: Graph, jobs: list[PathJob], units: range | Ints) -> Floats:
    """Return a row per column of every path, and then a row per path for its set sizes."""
    units = np.arange(units.start, units.stop) if isinstance(units, range) else units
    results = [job.compute_columns(graph, units) for job in jobs]
    rows = [column.values for _, columns in results for column in columns]
    return np.array([*rows, *(sizes for sizes, _ in results)], np.float64).reshape(-1, len(units))


def _track_chunks(chunks: Iterator[Any], bounds: list[int]) -> Iterator[tuple[int, Floats]]:
    with track_progress("Walking paths", len(bounds) - 1) as advance:
        for start, chunk in zip(bounds[:-1], chunks, strict=True):
            yield start, fetch_value(chunk)
            advance()


def _collect_chunks(
    chunks: Iterator[Any], bounds: list[int], width: int, order: Ints | None
) -> Sequence[Vector]:
    values = np.empty((width, bounds[-1]))
    for start, chunk in _track_chunks(chunks, bounds):
        values[:, start : start + chunk.shape[1]] = chunk
    if order is not None:
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        list(map_threads(lambda row: np.copyto(row, row.take(positions)), values))
    return list(values)


def _map_chunks(chunks: Iterator[Any], bounds: list[int], width: int) -> Sequence[Vector]:
    remotes = list(chunks)
    pieces = (
        (index, start, row)
        for start, chunk in _track_chunks(iter(remotes), bounds)
        for index, row in enumerate(chunk)
    )
    return [
        RemoteVector(values, [remote[index] for remote in remotes], bounds)
        for index, values in enumerate(write_mapped_array((width, bounds[-1]), pieces))
    ]
