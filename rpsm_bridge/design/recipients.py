"""The instances that carry the outcome, when the treatment reaches them along a path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions
from rpsm_bridge.models.propensity import drop_redundant_columns
from rpsm_bridge.models.sample_pool import SamplePool, build_pool, list_candidates
from rpsm_bridge.plan.exposure import MEMBER_COUNT
from rpsm_bridge.plan.types import ExposurePlan
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.evaluate import build_covariates, evaluate_variable
from rpsm_bridge.variables.features import DesignMatrix, build_design_matrix, renumber_codes
from rpsm_bridge.variables.operators import PathOperator, build_operator, rebase_dataset
from rpsm_bridge.variables.table import CovariateTable


@dataclass(frozen=True, kw_only=True)
class Recipients:
    """`matrix` and `pool` have a row for each of `rows`."""

    rows: Ints
    covariates: CovariateTable
    matrix: DesignMatrix
    pool: SamplePool


@dataclass(frozen=True)
class ExposureData:
    """`dataset` has the matched entity as its unit."""

    plan: ExposurePlan
    dataset: Dataset
    operator: PathOperator

    def get_outcome(self, name: str) -> Floats:
        """Return the outcome `name` of each recipient, if they are another entity."""
        return self.dataset.attributes[self._get_attribute(name)].to_numpy()

    def attach_outcomes(self, outcomes: Sequence[Floats]) -> Dataset:
        """Store the recipients' `outcomes`. A unit's outcome is the mean over its recipients."""
        rows = [self.exclude_recipients(values).retained_units for values in outcomes]
        means = tuple(map(self.compute_unit_means, outcomes, rows, strict=True))
        columns = {
            self._get_attribute(name): pd.Series(values)
            for name, values in zip(self.plan.outcome_names, outcomes, strict=True)
        }
        member_count = Attribute(self.dataset.units.entity, MEMBER_COUNT)
        members = self.exclude_recipients(np.zeros(self._recipient_count)).retained_units
        columns[member_count] = pd.Series(self.count_recipients(members))
        units = replace(self.dataset.units, outcomes=means)
        return replace(self.dataset, attributes={**self.dataset.attributes, **columns}, units=units)

    def count_recipients(self, rows: Ints) -> Floats:
        """Return, per unit, how many of `rows` reach it."""
        is_counted = np.bincount(rows, minlength=self._recipient_count).astype(np.float64)
        return self.operator.apply_transpose(is_counted)

    def compute_unit_means(self, values: Floats, rows: Ints) -> Floats:
        """Return, per unit, the mean of `values` over those of `rows` that reach it, or NaN."""
        totals = self.operator.apply_transpose(np.bincount(rows, values[rows], len(values)))
        counts = self.count_recipients(rows)
        return totals / np.where(counts > 0, counts, np.nan)

    def exclude_recipients(self, outcome: Floats, design: Design | None = None) -> Exclusions:
        """With `design`, also exclude the recipients that reach no matched unit."""
        path = self.plan.exposure.path
        in_population: Floats = np.ones(len(outcome))
        if self.plan.population:
            dataset = rebase_dataset(self.dataset, path.base)
            in_population = evaluate_variable(self.plan.population, dataset).values
        conditions = [
            (in_population == 0, Reason(ReasonCode.OUTSIDE_POPULATION)),
            (np.isnan(in_population), Reason(ReasonCode.POPULATION_UNKNOWN)),
            (np.isnan(outcome), Reason(ReasonCode.OUTCOME_MISSING)),
            (self.operator.degrees == 0, Reason(ReasonCode.NO_UNIT_REACHED, (path.terminal,))),
        ]
        if design:
            reason = Reason(ReasonCode.NO_UNIT_REACHED, (f"matched {path.terminal}",))
            conditions.append((self.operator.apply_matrix(1.0 * design.matched) == 0, reason))
        exclusions = Exclusions(np.full(len(outcome), -1))
        for is_excluded, reason in conditions:
            exclusions = exclusions.exclude_units(np.flatnonzero(is_excluded), reason)
        return exclusions

    def build_recipients(self, sample: AnalysisSample, rows: Ints) -> Recipients:
        """Build the covariates of `rows`. With spillover, they are those of `sample`."""
        if self.plan.covariates is None:
            return Recipients(
                rows=rows, covariates=sample.covariates, matrix=sample.matrix, pool=sample.pool
            )
        dataset = rebase_dataset(self.dataset, self.plan.exposure.path.base)
        covariates = build_covariates(self.plan.covariates, dataset)
        matrix = build_design_matrix(covariates, rows)
        if self.plan.exposure.kind == "cluster":
            clusters = self.operator.apply_matrix(np.arange(len(sample.treated), dtype=np.float64))
            blocks = {"cluster": renumber_codes(clusters[rows].astype(np.int64))}
            matrix = replace(matrix, blocks=blocks)
        matrix = drop_redundant_columns(matrix)
        pool = build_pool(matrix, *list_candidates(covariates, dataset), rows)
        return Recipients(rows=rows, covariates=covariates, matrix=matrix, pool=pool)

    @property
    def _recipient_count(self) -> int:
        return self.dataset.size(self.plan.exposure.path.base)

    def _get_attribute(self, outcome_name: str) -> Attribute:
        return Attribute(self.plan.exposure.path.base, f"<outcome {outcome_name}>")


def build_exposure_data(plan: ExposurePlan, dataset: Dataset) -> ExposureData:
    return ExposureData(plan, dataset, build_operator(dataset, plan.exposure.path))
