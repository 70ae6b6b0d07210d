"""Attributes, a treatment and an outcome drawn on a given skeleton, as in the paper's Section 4."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.data.load import load_dataset
from rpsm_bridge.design.recipients import ExposureData
from rpsm_bridge.design.shocks import compute_exposure
from rpsm_bridge.errors import StudyError
from rpsm_bridge.plan.build import build_covariate_rule, build_data_request
from rpsm_bridge.plan.covariates import plan_covariates
from rpsm_bridge.relational.paths import Variable, list_blocking_paths
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.study import Study
from rpsm_bridge.variables.evaluate import build_covariates

_LATENT = "latent cause"
_SHARED_PRODUCT_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class World:
    """A data-generating process. The first four settings are the paper's.

    Attributes
    ----------
    hops, aggregates
        Every covariate of the study's confounders under these settings is a true cause.
    latent
        Each entity that could be blocked on also holds an unobserved cause.
    complexity
        The most factors in one term of the treatment's logit.
    treated_share, strength
        The expected share of treated units, and a multiplier on the logit.
    treated_noise
        The outcome noise's standard deviation among the treated; among controls it is 1.
    shared_order
        If 2 or more, treatment and outcome share three products with this many factors.
    network_noise
        The size of the noise that neighbours share, independent for treatment and outcome.
    binary_outcome
        The outcome is whether the linear one lies above its median.
    irrelevant, blank_share
        Confounders of the study without any effect, and the share of their values that is missing.
    spillover
        The effect of the exposure, as a multiple of the treatment's own effect. The exposure is
        the study's `spillover`, or else the treated share of a unit's ties. The default is 1 for a
        study with `spillover`, and 0 for any other.
    """

    hops: int = 2
    aggregates: tuple[str, ...] = ("mean", "stdev", "min", "max")
    latent: bool = False
    complexity: int = 1
    treated_share: float = 0.5
    strength: float = 1.0
    treated_noise: float = 1.0
    shared_order: int = 0
    network_noise: float = 0.0
    binary_outcome: bool = False
    irrelevant: tuple[str, ...] = ()
    blank_share: float = 0.0
    spillover: float | None = None

    def __post_init__(self) -> None:
        if not (self.complexity >= 1 and 0 < self.treated_share < 1):
            raise StudyError("`complexity` must be 1 or more, and `treated_share` between 0 and 1.")


WORLDS = {
    "World2": World(hops=2),
    "World4": World(hops=4),
    "World2-": World(hops=2, aggregates=("mean",)),
    "World4-": World(hops=4, aggregates=("mean",)),
    "World2 latent": World(hops=2, latent=True),
    "World4 latent": World(hops=4, latent=True),
}


@dataclass(frozen=True)
class Causes:
    """A skeleton with attributes, and the true causes of each unit, standardised."""

    study: Study
    dataset: Dataset
    values: Floats
    exposure: ExposureData | None = None

    def draw_treatment(self, world: World, generator: np.random.Generator) -> Draw:
        unit_count, cause_count = self.values.shape
        factor_counts = generator.integers(0, world.complexity, int(cause_count)).tolist()
        terms = np.column_stack(
            [
                self._multiply_causes([index, *generator.integers(0, cause_count, factor_count)])
                for index, factor_count in enumerate(factor_counts)
            ]
        )
        logit = terms @ generator.uniform(-2, 2, cause_count)
        signal = self.values @ generator.uniform(-2, 2, cause_count)
        for _ in range(_SHARED_PRODUCT_COUNT if world.shared_order > 1 else 0):
            product = self._multiply_causes(
                list(generator.integers(0, cause_count, world.shared_order))
            )
            logit += product * generator.uniform(-2, 2)
            signal += product * generator.uniform(-2, 2)
        logit *= world.strength
        if world.network_noise:
            logit += world.network_noise * self._draw_network_noise(generator)
            signal += world.network_noise * self._draw_network_noise(generator)
        probability = expit(logit + _solve_intercept(logit, world.treated_share))
        treated = 1.0 * (generator.random(unit_count) < probability)
        noise = generator.normal(size=unit_count) * np.where(treated, world.treated_noise, 1)
        draw = Draw(self.dataset, treated, signal + noise, treated, world.binary_outcome)
        return self._add_exposure(draw, world, generator)

    def _add_exposure(self, draw: Draw, world: World, generator: np.random.Generator) -> Draw:
        if (data := self.exposure) is None:
            if not world.spillover:
                return draw
            totals, counts = self._sum_neighbours(draw.treated)
            if not counts.any():
                raise StudyError(f"`World.spillover` needs ties among the {self.study.unit} rows.")
            return replace(draw, dose=draw.treated + world.spillover * totals / counts.clip(1))
        exposure, operator = data.plan.exposure, data.operator
        values = compute_exposure(operator, exposure.measure, draw.treated)
        if exposure.kind == "spillover":
            ratio = 1.0 if world.spillover is None else world.spillover
            return replace(draw, dose=draw.treated + ratio * values)
        if world.spillover is not None:
            raise StudyError("`World.spillover` needs the treatment and the outcome on one entity.")
        # Recipients inherit the causes and the noise of the units that they reach.
        inherited = operator.apply_matrix(draw.untreated_outcome) / operator.degrees.clip(1)
        outcome = inherited + generator.normal(size=len(values))
        return replace(draw, untreated_outcome=outcome, dose=values, exposure=data)

    def _multiply_causes(self, factors: list[Any]) -> Floats:
        return _standardize_values(self.values[:, factors].prod(axis=1))

    def _draw_network_noise(self, generator: np.random.Generator) -> Floats:
        """Return each unit's shock plus its neighbours', scaled to variance 1."""
        shock = generator.normal(size=len(self.values))
        totals, counts = self._sum_neighbours(shock)
        return (shock + totals) / np.sqrt(1 + counts)

    def _sum_neighbours(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the sum of `values` over each unit's ties, and the number of its ties."""
        totals, counts = np.zeros((2, len(values)))
        for relationship in self.study.relational_schema.relationships:
            if relationship.source == relationship.target == self.study.unit:
                links = self.dataset.links[relationship.name]
                for source, target in ((links.source, links.target), (links.target, links.source)):
                    totals += np.bincount(source, values[target], len(values))
                    counts += np.bincount(source, minlength=len(values))
        return totals, counts


@dataclass(frozen=True)
class Draw:
    """A treatment, and the potential outcome without treatment. The effect multiplies `dose`.

    With `exposure`, the outcome and `dose` lie on its recipients, which are another entity.
    """

    attributes: Dataset
    treated: Floats
    untreated_outcome: Floats
    dose: Floats
    binary: bool
    exposure: ExposureData | None = None

    def build_dataset(self, effect: float = 0.0) -> Dataset:
        outcome = self.untreated_outcome + effect * self.dose
        if self.binary:
            outcome = 1.0 * (outcome > np.median(self.untreated_outcome))
        units = replace(self.attributes.units, treated=self.treated, outcomes=(outcome,))
        dataset = replace(self.attributes, units=units)
        if self.exposure:
            return replace(self.exposure, dataset=dataset).attach_outcomes([outcome])
        return dataset


def draw_causes(
    study: Study,
    skeleton: Dataset,
    world: World,
    generator: np.random.Generator,
    exposure: ExposureData | None = None,
) -> Causes:
    """Draw normal attributes with mean from U(0, 5) and standard deviation from U(1, 3)."""
    blocks = list_blocking_paths(study.relational_schema, study.unit) if world.latent else []
    if world.latent and not blocks:
        raise StudyError(f"A latent cause needs a many-to-one relationship from {study.unit}.")
    latent = [Variable(path, _LATENT) for path in blocks]
    schema = study.relational_schema
    irrelevant = [schema.attribute(text) for text in world.irrelevant]
    true_rule = replace(
        build_covariate_rule(study),
        confounders=tuple(name for name in study.confounder_attributes if name not in irrelevant),
        hops=world.hops,
        aggregates=world.aggregates,
        degree=False,
        blocking=False,
        extends_hops=False,
        included_variables=tuple(latent),
        included_degrees=(),
        exclude=(),
    )
    latent_attributes = [variable.attribute for variable in latent]
    attributes = {
        attribute: pd.Series(
            generator.normal(
                generator.uniform(0, 5), generator.uniform(1, 3), skeleton.size(attribute.item)
            )
        )
        for attribute in dict.fromkeys([*study.covariate_attributes, *latent_attributes])
        if attribute not in skeleton.attributes
    } | dict(skeleton.attributes)
    for attribute in irrelevant:
        is_missing = generator.random(len(attributes[attribute])) < world.blank_share
        attributes[attribute] = attributes[attribute].mask(is_missing)
    table = build_covariates(plan_covariates(true_rule), replace(skeleton, attributes=attributes))
    if not table.columns:
        raise StudyError(f"No confounder lies within the world's {world.hops} hops.")
    values = np.column_stack([_standardize_values(column.values) for column in table.columns])
    observed = {name: drawn for name, drawn in attributes.items() if name not in latent_attributes}
    return Causes(study, replace(skeleton, attributes=observed), values, exposure)


def load_skeleton(study: Study) -> Dataset:
    """Read the keys, links and cutoffs, and the columns that define the exact strata."""
    strata = [
        variable.attribute for variable in study.single_variables if not variable.is_identifier
    ]
    request = build_data_request(study)
    return load_dataset(replace(request, attributes=tuple(strata), treatment=None, outcomes=()))


def add_simulated_columns(
    tables: Mapping[str, pd.DataFrame], study: Study, dataset: Dataset
) -> dict[str, pd.DataFrame]:
    """Return a copy of each entity's table with the simulated columns added."""
    columns: dict[Attribute, Any] = {
        **dataset.attributes,
        study.treatment_attribute: dataset.units.treated.astype(int),
        Attribute(study.unit, study.outcome_attribute.name): dataset.units.outcomes[0],
    }
    return {
        entity: table.merge(
            dataset.keys[entity].assign(
                **{name: values for (item, name), values in columns.items() if item == entity}
            )
        )
        for entity, table in tables.items()
    }


def _standardize_values(values: Floats) -> Floats:
    """Return z-scores. A missing value becomes 0, so that it has no effect."""
    observed = values[~np.isnan(values)]
    standard_deviation = observed.std() if len(observed) else 0.0
    return (
        np.nan_to_num((values - observed.mean()) / standard_deviation)
        if standard_deviation
        else np.zeros(len(values))
    )


def _solve_intercept(logit: Floats, share: float) -> float:
    low, high = -logit.max() - 30, -logit.min() + 30
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if expit(logit + middle).mean() < share else (low, middle)
    return float(low)
