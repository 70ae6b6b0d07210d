"""Covariates as plain numbers, for models and for balance."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rpsm_bridge.errors import LimitError
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.cluster import is_remote
from rpsm_bridge.runtime.parallel import count_workers
from rpsm_bridge.runtime.partitions import (
    Matrix,
    build_matrix,
    compute_partition_bounds,
    map_in_process,
    run_partition_tasks,
)
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.runtime.vectors import Vector, get_values, select_range
from rpsm_bridge.variables.cost import MAX_CELLS, check_levels, check_width
from rpsm_bridge.variables.table import CovariateTable

_CHUNK_SIZE = 8192


class Feature(NamedTuple):
    name: str
    path: Path
    values: Floats


class FeatureSource(NamedTuple):
    """A feature as a stored vector, or as the indicator of one `level` of it."""

    name: str
    path: Path
    vector: Vector
    level: int | None = None

    def build_feature(self) -> Feature:
        return Feature(self.name, self.path, _encode_level(get_values(self.vector), self.level))

    def take_values(self, units: Ints) -> Floats:
        return _encode_level(get_values(self.vector)[units], self.level)


class Scaling(NamedTuple):
    centre: float
    scale: float

    def standardize_values(self, values: Floats) -> Floats:
        values = values - self.centre
        values /= self.scale
        values[np.isnan(values)] = 0
        return values


@dataclass(frozen=True)
class DesignMatrix:
    """Standardised features, a row per unit, with undefined values at the mean.

    `blocks` numbers each identifier's levels from 0; having none is a level of its own.
    """

    values: Matrix
    names: tuple[str, ...]
    blocks: dict[str, Ints]
    dropped: dict[str, Reason]
    scalings: Mapping[str, Scaling] = field(default_factory=dict)
    sources: Mapping[str, FeatureSource] = field(default_factory=dict)


@dataclass(frozen=True)
class FeaturePartition:
    """The argument of a task: each feature's pieces, level and scaling, and the rows to take."""

    inputs: Sequence[tuple[list[Any], int | None, Scaling]]
    rows: Ints

    def iterate_chunks(self) -> Iterator[tuple[slice, list[Floats]]]:
        """Yield row ranges with their standardised features. One chunk stays in cache."""
        vectors = [
            np.concatenate(pieces) if len(pieces) > 1 else pieces[0] for pieces, *_ in self.inputs
        ]
        for start in range(0, len(self.rows), _CHUNK_SIZE):
            rows = self.rows[chunk := slice(start, start + _CHUNK_SIZE)]
            yield (
                chunk,
                [
                    scaling.standardize_values(_encode_level(vector[rows], level))
                    for vector, (_, level, scaling) in zip(vectors, self.inputs, strict=True)
                ],
            )


def iterate_features(table: CovariateTable) -> Iterator[Feature]:
    """A feature per number and per category, and a flag for each way of being undefined."""
    return map(FeatureSource.build_feature, iterate_feature_sources(table))


def iterate_feature_sources(table: CovariateTable) -> Iterator[FeatureSource]:
    flagged: set[tuple[str, bytes]] = set()
    for column in table.columns:
        if column.kind == "identifier":
            continue
        path, undefined = column.path, np.isnan(column.values)
        if column.levels is None:
            yield FeatureSource(column.public_name, path, column.vector)
        else:
            check_levels(column.name, column.levels)
            for code, level in enumerate(column.masked_levels or column.levels):
                yield FeatureSource(f"{column.name} = {level}", path, column.vector, code)
        if not undefined.any():
            continue
        has_no_neighbours = table.reached[path] == 0
        for name, flag in (
            (f"no_neighbours({path})", has_no_neighbours),
            (f"not_recorded({path}.{column.attribute})", undefined & ~has_no_neighbours),
        ):
            if flag.any() and (name, pattern := np.packbits(flag).tobytes()) not in flagged:
                # A custom aggregate can be undefined where the attribute's others are not.
                taken = any(name == other for other, _ in flagged)
                flagged.add((name, pattern))
                name = f"undefined({column.public_name})" if taken else name
                yield FeatureSource(name, path, flag.view(np.uint8))


def build_design_matrix(table: CovariateTable, units: Ints) -> DesignMatrix:
    width = sum(
        len(column.levels or "1") for column in table.columns if column.kind != "identifier"
    )
    check_width(width, len(units), max(1, count_workers()))
    sources = {source.name: source for source in iterate_feature_sources(table)}
    results = map_in_process(
        lambda source: compute_scaling(source.take_values(units)), sources.values(), len(units)
    )
    by_name = dict(zip(sources, results, strict=True))
    dropped = {name: result for name, result in by_name.items() if isinstance(result, Reason)}
    scalings = {name: result for name, result in by_name.items() if isinstance(result, Scaling)}
    inputs = [(sources[name], scaling) for name, scaling in scalings.items()]
    partitions = map_feature_partitions(_stack_features, inputs, units, fetch=False)
    values = build_matrix(list(partitions), compute_partition_bounds(len(units)), len(inputs))
    return DesignMatrix(
        values, tuple(scalings), encode_blocks(table, units), dropped, scalings, sources
    )


def compute_scaling(values: Floats) -> Scaling | Reason:
    """Return the scaling to a root mean square of 1, or why there is none."""
    is_undefined = np.isnan(values)
    observed = values[~is_undefined] if is_undefined.any() else values
    if not len(observed):
        return Reason(ReasonCode.UNDEFINED)
    lowest, highest, centre = observed.min(), observed.max(), observed.mean()
    # Sums taken in different orders can differ in the last digits.
    if highest - lowest <= 1e-14 * abs(observed[0]):
        return Reason(ReasonCode.CONSTANT)
    deviations = observed - centre
    deviations /= (largest := max(highest - centre, centre - lowest))  # Squares must not overflow.
    return Scaling(float(centre), float(largest * np.sqrt(deviations @ deviations / len(values))))


def map_feature_partitions[Result](
    function: Callable[..., Result],
    inputs: Sequence[tuple[FeatureSource, Scaling]],
    units: Ints,
    *row_arrays: Floats,
    shared: tuple[Any, ...] = (),
    fetch: bool = True,
) -> Iterator[Result]:
    """Yield `function(FeaturePartition, its rows of row_arrays, *shared)` for each partition."""
    tasks = []
    for start, stop in pairwise(compute_partition_bounds(len(units))):
        first, last = int(units[start]), int(units[stop - 1])
        pieces = [
            (select_range(source.vector, first, last + 1), source.level, scaling)
            for source, scaling in inputs
        ]
        partition = FeaturePartition(pieces, units[start:stop] - first)
        tasks.append((partition, [array[start:stop] for array in row_arrays]))
    is_local = not any(is_remote(source.vector) for source, _ in inputs)
    return run_partition_tasks(function, tasks, shared=shared, local=is_local, fetch=fetch)


def check_collection(matrix: DesignMatrix, purpose: str) -> None:
    """Raise LimitError if `matrix`, which `purpose` needs whole, fits only on a cluster."""
    if (cell_count := len(matrix.values) * len(matrix.names)) > MAX_CELLS:
        raise LimitError(
            f"{purpose} needs all {cell_count:,} covariate values in one process; the limit is "
            f"{MAX_CELLS:,}. Use fewer covariates or units, or run the study without it."
        )


def list_blocks(matrix: DesignMatrix) -> list[Ints]:
    """Return the codes of each identifier, or one constant code for the intercept."""
    return list(matrix.blocks.values()) or [np.zeros(len(matrix.values), np.int64)]


def encode_blocks(table: CovariateTable, units: Ints) -> dict[str, Ints]:
    return {
        column.name: renumber_codes(
            np.nan_to_num(column.values[units], nan=-1).astype(np.int64) + 1
        )
        for column in table.columns
        if column.kind == "identifier"
    }


def renumber_codes(codes: Ints) -> Ints:
    """Close the gaps in non-negative codes."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _encode_level(values: Floats, level: int | None) -> Floats:
    if level is None:
        return np.asarray(values, np.float64)
    return np.where(np.isnan(values), np.nan, values == level)


def _stack_features(partition: FeaturePartition, _: list[Floats]) -> Floats:
    matrix = np.empty((len(partition.rows), len(partition.inputs)))
    for rows, columns in partition.iterate_chunks() if partition.inputs else ():
        matrix[rows] = np.array(columns).T
    return matrix
