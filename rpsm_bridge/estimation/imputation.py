"""Multiple imputation of missing confounders, compatible with the flexible models.

A Markov chain alternates two steps. It draws the parameters of the score and outcome models from
the completed data. It then proposes new values given the other covariates, and accepts each
unit's proposal by the likelihood of its treatment and outcome (Bartlett et al. 2015). A unit's
aggregates are proposed by imputing its neighbours and walking the paths again.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.sample import replace_covariates
from rpsm_bridge.design.types import AnalysisSample
from rpsm_bridge.models.likelihood import JointLikelihood
from rpsm_bridge.models.outcome import fit_linear_model
from rpsm_bridge.plan.types import CovariatePlan
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.variables.candidates import ShareTable, list_shares
from rpsm_bridge.variables.evaluate import build_covariates
from rpsm_bridge.variables.features import check_collection, iterate_features, list_blocks
from rpsm_bridge.variables.table import Column

BURN_IN_SWEEPS = 10
SWEEPS_PER_IMPUTATION = 2
_SELECTION_SWEEPS = (0, 3, 7)
_PROPOSALS_PER_SWEEP = 5
# The bias of an indicator is of the order of the missing share, and a standard error of the order
# of 1 / sqrt(n). Up to this multiple of sqrt(n) missing values, the bias is negligible.
_NEGLIGIBLE_MISSING = 0.05
# A category that is mostly missing usually does not apply, as with a secondary diagnosis.
_MAX_MISSING_SHARE_OF_CATEGORY = 0.5
_MIN_BLOCK_SIZE_AS_PREDICTOR = 20


def count_missing_values(sample: AnalysisSample, dataset: Dataset) -> dict[Attribute, int]:
    """Return the attributes to impute, with the number of missing values in each."""
    counts, columns = {}, sample.covariates.columns
    for attribute in dict.fromkeys(column.source for column in columns if column.source):
        series = dataset.attributes[attribute]
        if not any(column.source == attribute and column.path.hops for column in columns):
            series = series[sample.eligible]  # No covariate reads an excluded unit's value.
        is_category = isinstance(series.dtype, pd.CategoricalDtype)
        limit = len(series) * _MAX_MISSING_SHARE_OF_CATEGORY if is_category else len(series) - 1
        if _NEGLIGIBLE_MISSING * len(series) ** 0.5 < (count := int(series.isna().sum())) <= limit:
            counts[attribute] = count
    return counts


def draw_imputations(
    sample: AnalysisSample,
    dataset: Dataset,
    plan: CovariatePlan,
    attributes: Sequence[Attribute],
    outcome: Floats,
    *,
    count: int,
    seed: int,
) -> Iterator[AnalysisSample]:
    """Yield `count` copies of `sample` in which `attributes` have no missing values."""
    check_collection(sample.matrix, "Imputation (`effects.imputations`)")
    chain = _ImputationChain(sample, dataset, plan, attributes, outcome, seed)
    for sweep in range(BURN_IN_SWEEPS + SWEEPS_PER_IMPUTATION * (count - 1) + 1):
        if sweep in _SELECTION_SWEEPS:
            chain.likelihood.select_terms()
        chain.run_sweep()
        if sweep >= BURN_IN_SWEEPS and (sweep - BURN_IN_SWEEPS) % SWEEPS_PER_IMPUTATION == 0:
            yield chain.build_sample()


class _ImputationChain:
    """`columns` holds the current covariates and shares, by name."""

    def __init__(
        self,
        sample: AnalysisSample,
        dataset: Dataset,
        plan: CovariatePlan,
        attributes: Sequence[Attribute],
        outcome: Floats,
        seed: int,
    ) -> None:
        self.dataset, self.attributes = dataset, attributes
        self.generator, self.units = np.random.default_rng(seed), sample.modelled_units
        self.plan = CovariatePlan(
            tuple(
                spec
                for spec in plan.covariates
                if Attribute(spec.path.terminal, spec.attribute or "") in attributes
            )
        )
        self.table, self.shares = sample.covariates, []
        if sample.pool.share_table.shares:
            self.shares = list_shares(self.table, dataset, len(sample.treated))
        complete = [share for share in self.shares if share.attribute not in attributes]
        columns = (*self.table.columns, *ShareTable(complete, self.table, dataset).build_columns())
        self.columns = {column.name: column for column in columns}
        self.own_names = {
            column.source: column.name
            for column in self.table.columns
            if column.source in attributes and not column.path.hops
        }
        self.columns |= {column.name: column for column in self._build_columns({})}
        self.sample = sample
        completed = self.build_sample()
        self.likelihood = JointLikelihood(
            completed.matrix, completed.pool, sample.treated[self.units], outcome[self.units]
        )
        self.pool_indices = {name: index for index, name in enumerate(completed.pool.names)}

    def build_sample(self) -> AnalysisSample:
        columns = tuple(self.columns[column.name] for column in self.table.columns)
        shares = ShareTable(self.shares, self.table, self.dataset)
        values = {share: self.columns[share.name].values for share in self.shares}
        shares.cache_values(values, np.arange(len(self.sample.treated)))
        return replace_covariates(self.sample, replace(self.table, columns=columns), shares)

    def run_sweep(self) -> None:
        self.likelihood.draw_parameters(self.generator)
        for attribute, name in self.own_names.items():
            assert attribute is not None
            rows = np.flatnonzero(self.dataset.attributes[attribute].isna().to_numpy()[self.units])
            for values in self._propose_own_values(self.columns[name], rows):
                proposal = self.columns[name].values.copy()
                proposal[self.units[rows]] = values
                self._accept_columns([replace(self.columns[name], vector=proposal)], rows)
        if paths := [path for path in self.plan.paths if path.hops]:
            own_values = {key: self.columns[name].values for key, name in self.own_names.items()}
            proposals = self._build_columns(own_values)
            for path in paths:
                columns = [column for column in proposals if column.path == path]
                self._accept_columns(columns, np.arange(len(self.units)))

    def _build_columns(self, own_values: Mapping[Attribute | None, Floats]) -> list[Column]:
        """Fill each attribute from `own_values`, or else from random donors, and aggregate."""
        filled = {}
        for attribute in self.attributes:
            series = self.dataset.attributes[attribute]
            is_category = isinstance(series.dtype, pd.CategoricalDtype)
            values = np.array(series.cat.codes if is_category else series)
            is_missing = series.isna().to_numpy()
            values[is_missing] = self.generator.choice(values[~is_missing], is_missing.sum())
            if attribute in own_values:
                values[self.units] = own_values[attribute][self.units]
            filled[attribute] = pd.Series(
                pd.Categorical.from_codes(values, dtype=series.dtype) if is_category else values
            )
        dataset = replace(self.dataset, attributes=filled)
        table = build_covariates(self.plan, dataset, self.table.graph, self.table.walk_counts)
        shares = [share for share in self.shares if share.attribute in self.attributes]
        return [*table.columns, *ShareTable(shares, table, dataset).build_columns()]

    def _propose_own_values(self, column: Column, rows: Ints) -> Iterator[Floats]:
        """Draw values given the unit's other covariates, by predictive mean matching."""
        pool, values = self.likelihood.pool, column.values[self.units]
        own_indices = self._encode_columns([column], rows)
        others = [
            pool.columns[index] for index in range(pool.covariate_count) if index not in own_indices
        ]
        predictors = np.column_stack(others) if others else np.empty((len(values), 0))
        block = list_blocks(self.likelihood.matrix)[0]
        if len(block) < _MIN_BLOCK_SIZE_AS_PREDICTOR * (block.max() + 1):
            block = np.zeros_like(block)
        if column.levels is None:
            predicted = values - fit_linear_model(predictors, block, values).residuals
            order = np.argsort(predicted + 1e-9 * values.std() * self.generator.random(len(values)))
            ranks, window = np.argsort(order)[rows], max(10, int(len(values) ** 0.5))
            for _ in range(_PROPOSALS_PER_SWEEP):
                lowest, highest = (
                    (ranks - window).clip(0),
                    (ranks + window).clip(max=len(order) - 1),
                )
                yield values[order[self.generator.integers(lowest, highest, endpoint=True)]]
            return
        indicators = 1.0 * (values[:, None] == np.arange(len(column.levels)))
        system = fit_linear_model(predictors, block, values).system
        probabilities = (indicators - system.residualize_columns(indicators))[rows]
        cumulative = np.maximum(probabilities, 0.02 * indicators.mean(axis=0)).cumsum(axis=1)
        for _ in range(_PROPOSALS_PER_SWEEP):
            draws = self.generator.random(len(rows)) * cumulative[:, -1]
            yield (cumulative < draws[:, None]).sum(axis=1) * 1.0

    def _encode_columns(self, columns: Sequence[Column], rows: Ints) -> dict[int, Floats]:
        """Return the standardised values at `rows`, by index in the pool."""
        scalings, units = self.likelihood.pool.scalings, self.units[rows]
        return {
            index: scalings[index].standardize_values(feature.values[units])
            for feature in iterate_features(replace(self.table, columns=tuple(columns)))
            if (index := self.pool_indices.get(feature.name)) is not None
        }

    def _accept_columns(self, columns: Sequence[Column], rows: Ints) -> None:
        is_accepted: Bools = np.zeros(len(self.sample.treated), np.bool_)
        is_accepted[self.units[rows]] = self.likelihood.accept_proposals(
            self._encode_columns(columns, rows), rows, self.generator
        )
        for column in columns:
            values = np.where(is_accepted, column.values, self.columns[column.name].values)
            self.columns[column.name] = replace(column, vector=values)
