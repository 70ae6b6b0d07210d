"""Matrices with a row per unit, in partitions that threads or Dask workers process.

The partitions depend on the number of units alone, and their results are combined in order. So a
cluster gives the same bits as a local run.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial, update_wrapper
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.cluster import Remote, fetch_value, is_remote
from rpsm_bridge.runtime.parallel import map_tasks, map_threads

MAX_UNPARTITIONED_ROWS = 30_000
MIN_PARTITION_COUNT = 8
MAX_PARTITION_ROWS = 1_000_000


@dataclass(frozen=True)
class PartitionedMatrix:
    """Partition k holds the rows `bounds[k]` to `bounds[k + 1]`.

    Products return arrays, so the other operand should be a vector or a few. `np.asarray` collects
    the whole matrix in this process.
    """

    __array_ufunc__ = None  # So that NumPy leaves `array @ matrix` to `__rmatmul__`.
    partitions: Sequence[Floats | Remote]
    bounds: Sequence[int]
    column_count: int
    viewed_array: Floats | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.column_count

    @property
    def is_remote(self) -> bool:
        return is_remote(self.partitions[0])

    def __len__(self) -> int:
        return self.bounds[-1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        if self.viewed_array is not None and not copy:
            return self.viewed_array
        return np.concatenate([fetch_value(partition) for partition in self.partitions])

    def __matmul__(self, other: Floats) -> Floats:
        return np.concatenate(list(map_partitions(np.matmul, self, shared=(other,))))

    def __rmatmul__(self, other: Floats) -> Floats:
        return sum_partitions(_multiply_left, self, other.T)


type Matrix = Floats | PartitionedMatrix


def compute_partition_bounds(row_count: int) -> list[int]:
    count = max(MIN_PARTITION_COUNT, -(-row_count // MAX_PARTITION_ROWS))
    return split_evenly(row_count, 1 if row_count <= MAX_UNPARTITIONED_ROWS else count)


def split_evenly(row_count: int, count: int) -> list[int]:
    return [row_count * index // count for index in range(count + 1)]


def limit_blas_threads(row_count: int) -> AbstractContextManager[Any]:
    """Partitions occupy the cores, and the number of BLAS threads can change the order of a sum."""
    if row_count <= MAX_UNPARTITIONED_ROWS:
        return nullcontext()
    return _get_blas_controller().limit(limits=1)


def partition_array(values: Floats) -> Matrix:
    """Return views of a long array, so that threads share the work on it."""
    bounds = compute_partition_bounds(len(values))
    partitions = [values[start:stop] for start, stop in pairwise(bounds)]
    return PartitionedMatrix(partitions, bounds, values.shape[1], values) if bounds[2:] else values


def run_partition_tasks[Result](
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    *,
    shared: tuple[Any, ...] = (),
    local: bool,
    fetch: bool = True,
) -> Iterator[Result]:
    """Yield `function(*task, *shared)` for each task."""
    call = update_wrapper(partial(_call_with_shared, function), function, ["__name__"], [])
    return map_tasks(call, tasks, shared=shared, threads=True, local=local, fetch=fetch)


def map_in_process[Result](
    function: Callable[[Any], Result], items: Iterable[Any], row_count: int
) -> Iterator[Result]:
    """Like `map`, for work on columns of `row_count` rows. Long ones are worth threads."""
    return (map if row_count <= MAX_UNPARTITIONED_ROWS else map_threads)(function, items)


def map_row_ranges[Result](function: Callable[[slice], Result], row_count: int) -> Iterator[Result]:
    """Call `function` for the rows of each partition of arrays that this process holds."""
    spans = starmap(slice, pairwise(compute_partition_bounds(row_count)))
    return map_in_process(function, spans, row_count)


def build_matrix(
    partitions: Sequence[Floats | Remote], bounds: Sequence[int], column_count: int
) -> Matrix:
    """A single partition is returned as an array."""
    if len(partitions) == 1:
        return fetch_value(partitions[0])
    return PartitionedMatrix(partitions, bounds, column_count)


def map_partitions[Result](
    function: Callable[..., Result],
    matrix: Matrix,
    *row_arrays: Any,
    shared: tuple[Any, ...] = (),
    fetch: bool = True,
) -> Iterator[Result]:
    """Yield `function(partition, *its rows of row_arrays, *shared)`. An array is one partition."""
    if not isinstance(matrix, PartitionedMatrix):
        return iter([function(matrix, *row_arrays, *shared)])
    tasks = [
        (partition, *(array[start:stop] for array in row_arrays))
        for partition, (start, stop) in zip(matrix.partitions, pairwise(matrix.bounds), strict=True)
    ]
    local = not matrix.is_remote
    return run_partition_tasks(function, tasks, shared=shared, local=local, fetch=fetch)


def sum_partitions(
    function: Callable[..., Floats], matrix: Matrix, *row_arrays: Any, shared: tuple[Any, ...] = ()
) -> Floats:
    """Sum the new arrays that `map_partitions` yields."""
    total = next(results := map_partitions(function, matrix, *row_arrays, shared=shared))
    for result in results:
        total = total + result
    return total


def select_columns(matrix: Matrix, is_selected: Bools) -> Matrix:
    if is_selected.all():
        return matrix
    partitions = list(map_partitions(_compress_columns, matrix, shared=(is_selected,), fetch=False))
    return build_matrix(partitions, _get_bounds(matrix), int(is_selected.sum()))


def select_rows(matrix: Matrix, is_selected: Bools) -> Matrix:
    if is_selected.all():
        return matrix
    partitions = list(map_partitions(_compress_rows, matrix, is_selected, fetch=False))
    bounds: Ints = np.append(0, is_selected.cumsum())[_get_bounds(matrix)]
    return build_matrix(partitions, bounds.tolist(), matrix.shape[1])


def _get_bounds(matrix: Matrix) -> list[int]:
    return list(matrix.bounds) if isinstance(matrix, PartitionedMatrix) else [0, len(matrix)]


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _call_with_shared(function: Callable[..., Any], *arguments: Any) -> Any:
    *shared, task = arguments
    return function(*task, *shared)


def _multiply_left(partition: Floats, other: Floats) -> Floats:
    return other.T @ partition


def _compress_columns(partition: Floats, is_selected: Bools) -> Floats:
    return np.compress(is_selected, partition, axis=1)


def _compress_rows(partition: Floats, is_selected: Bools) -> Floats:
    return partition[is_selected]
