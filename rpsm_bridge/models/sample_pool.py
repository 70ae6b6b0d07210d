"""The pool of a whole sample. Its columns are standardised when and where a term needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.models.basis import (
    FeaturePool,
    PoolLayout,
    Term,
    convert_variances,
    multiply_factors,
)
from rpsm_bridge.models.selection import MAX_SELECTION_ROWS, choose_selection_rows
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.partitions import (
    Matrix,
    build_matrix,
    compute_partition_bounds,
    map_in_process,
)
from rpsm_bridge.variables.candidates import Share, ShareTable, build_block_features, list_shares
from rpsm_bridge.variables.features import (
    DesignMatrix,
    FeaturePartition,
    FeatureSource,
    Scaling,
    compute_scaling,
    list_blocks,
    map_feature_partitions,
)
from rpsm_bridge.variables.table import CovariateTable


@dataclass(frozen=True, kw_only=True)
class SamplePool(PoolLayout):
    """A row for each of `units`. The columns are `sources`, then `shares`, then `appended`."""

    units: Ints
    sources: Sequence[FeatureSource]
    shares: Sequence[Share]
    share_table: ShareTable
    appended: Sequence[Floats] = ()

    def get_path(self, column: int) -> Path:
        variables: list[FeatureSource | Share] = [*self.sources, *self.shares]
        return variables[column].path

    def append_column(self, name: str, values: Floats) -> SamplePool:
        return replace(self._append_name(name), appended=[*self.appended, values])

    def restrict_rows(self, rows: Ints | slice) -> SamplePool:
        appended = [column[rows] for column in self.appended]
        return replace(self, units=self.units[rows], appended=appended)

    def select_rows(self, rows: Ints | slice) -> FeaturePool:
        """Load every column of `rows` into this process."""
        pool = self.restrict_rows(rows)
        features = map_in_process(
            lambda index: self.scalings[index].standardize_values(
                self.sources[index].take_values(pool.units)
            ),
            range(len(self.sources)),
            len(pool.units),
        )
        others = pool._load_row_columns(range(len(self.sources), self.column_count))
        layout = {field.name: getattr(self, field.name) for field in fields(PoolLayout)}
        return FeaturePool(columns=[*features, *others], **layout)

    def evaluate_terms(self, terms: Sequence[Term], scales: Floats | None = None) -> Matrix:
        """As for a `FeaturePool`."""
        partitions = list(self._map_terms(_stack_terms, terms, scales, fetch=False))
        return build_matrix(partitions, compute_partition_bounds(len(self.units)), len(terms))

    def evaluate_scaled_terms(self, terms: Sequence[Term]) -> tuple[Matrix, Floats]:
        """As for a `FeaturePool`. Evaluating twice needs half the memory of scaling a copy."""
        counts, means, variances = np.concatenate(list(self._map_terms(_measure_terms, terms)), 1)
        weights = counts / len(self.units)
        deviations = means - (weights * means).sum(axis=0)
        scales = convert_variances((weights * (variances + deviations**2)).sum(axis=0))
        return self.evaluate_terms(terms, scales), scales

    def _map_terms(
        self, function: Any, terms: Sequence[Term], *arguments: Any, fetch: bool = True
    ) -> Iterator[Any]:
        used = sorted({factor.column for term in terms for factor in term})
        inputs = [
            (self.sources[index], self.scalings[index])
            for index in used
            if index < len(self.sources)
        ]
        row_columns = self._load_row_columns(used[len(inputs) :])
        shared = (used, terms, *arguments)
        return map_feature_partitions(
            function, inputs, self.units, *row_columns, shared=shared, fetch=fetch
        )

    def _load_row_columns(self, indices: Sequence[int]) -> list[Floats]:
        """Return the standardised shares and the appended columns at the sorted `indices`."""
        first_share, first_appended = len(self.sources), len(self.sources) + len(self.shares)
        shares = [self.shares[index - first_share] for index in indices if index < first_appended]
        values = self.share_table.load_values(shares, self.units)
        scalings = [self.scalings[index] for index in indices[: len(shares)]]
        return [
            *map(Scaling.standardize_values, scalings, values, strict=True),
            *(self.appended[index - first_appended] for index in indices[len(shares) :]),
        ]


type Pool = FeaturePool | SamplePool


def list_candidates(
    covariates: CovariateTable, dataset: Dataset
) -> tuple[tuple[FeatureSource, ...], ShareTable]:
    """Return the block features and the shares that `build_pool` takes."""
    shares = list_shares(covariates, dataset, min(len(dataset.units.treated), MAX_SELECTION_ROWS))
    return build_block_features(covariates, dataset), ShareTable(shares, covariates, dataset)


def build_pool(
    matrix: DesignMatrix, block_features: Sequence[FeatureSource], shares: ShareTable, units: Ints
) -> SamplePool:
    """`matrix` has a row for each of `units`. Constant candidates are omitted."""
    sources = [matrix.sources[name] for name in matrix.names]
    scalings = [matrix.scalings[name] for name in matrix.names]
    for source in block_features:
        if isinstance(scaling := compute_scaling(source.take_values(units)), Scaling):
            sources.append(source)
            scalings.append(scaling)
    selection_units = units[choose_selection_rows(list_blocks(matrix)[0], seed=0)]
    values = shares.load_values(shares.shares, selection_units)
    varying = {
        share: scaling
        for share, scaling in zip(shares.shares, map(compute_scaling, values), strict=True)
        if isinstance(scaling, Scaling)
    }
    groups, start = [], len(sources)
    for _, members in groupby(varying, lambda share: share.spec):
        groups.append(range(start, start := start + len(list(members))))
    pool = SamplePool(
        names=[*(source.name for source in sources), *(share.name for share in varying)],
        scalings=[*scalings, *varying.values()],
        covariate_count=len(matrix.names),
        modifier_count=len(sources) - len(matrix.names),
        share_groups=groups,
        units=units,
        sources=sources,
        shares=list(varying),
        share_table=shares,
    )
    if not matrix.blocks:
        return pool
    # Blocks are numbered, since their keys must not appear in the names of terms.
    name, codes = next(iter(matrix.blocks.items()))
    return replace(pool.append_column(f"number of {name}", codes + 1.0), block_column=start)


def _iterate_terms(
    partition: FeaturePartition,
    row_columns: list[Floats],
    used: list[int],
    terms: Sequence[Term],
    scales: Floats | None = None,
) -> Iterator[tuple[slice, Floats]]:
    for rows, features in partition.iterate_chunks():
        columns = [*features, *(column[rows] for column in row_columns)]
        row_count = len(partition.rows[rows])
        yield (
            rows,
            multiply_factors(dict(zip(used, columns, strict=True)), terms, row_count, scales),
        )


def _measure_terms(*arguments: Any) -> Floats:
    """Return the row count, the mean and the variance, by chunk and term."""
    moments = [
        (np.full(len(values), values.shape[1]), values.mean(axis=1), values.var(axis=1))
        for _, values in _iterate_terms(*arguments)
    ]
    return np.stack(moments, axis=1)


def _stack_terms(
    partition: FeaturePartition,
    row_columns: list[Floats],
    used: list[int],
    terms: Sequence[Term],
    scales: Floats | None,
) -> Floats:
    matrix = np.empty((len(partition.rows), len(terms)))
    for rows, values in _iterate_terms(partition, row_columns, used, terms, scales):
        matrix[rows] = values.T
    return matrix
