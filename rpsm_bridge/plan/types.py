"""The resolved form of a study. Each stage receives its own part."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rpsm_bridge.relational.adjustment import AdjustmentCheck
from rpsm_bridge.relational.paths import Path, Variable
from rpsm_bridge.relational.schema import Attribute, Schema
from rpsm_bridge.runtime.reasons import Reason
from rpsm_bridge.study.definitions import Definition
from rpsm_bridge.study.lineage import Lineage
from rpsm_bridge.study.matching import MatchingOptions
from rpsm_bridge.study.options import (
    Aggregate,
    Estimand,
    OutcomeRole,
    PropensityOptions,
    SensitivityOptions,
    get_aggregate_name,
)
from rpsm_bridge.study.spillover import Exposure
from rpsm_bridge.study.tables import EntitySpec, RelationshipSpec, TableSpec

Kind = Literal["value", "aggregate", "degree", "identifier"]


@dataclass(frozen=True)
class VariableSpec:
    """One value per unit. The aggregates of a categorical attribute become level shares."""

    kind: Kind
    path: Path
    attribute: str | None = None
    aggregate: Aggregate | None = None
    origin: str = ""

    @property
    def source(self) -> str:
        """The relational variable that is aggregated, or for a degree its own name."""
        if self.kind == "degree":
            return f"degree({self.path})"
        return f"{self.path}.{self.attribute or 'id'}"

    @property
    def name(self) -> str:
        if self.aggregate is None:
            return self.source
        return f"{get_aggregate_name(self.aggregate)}({self.source})"

    def record_omission(self, reason: Reason) -> Omission:
        source = Attribute(self.path.terminal, self.attribute) if self.attribute else None
        return Omission(self.name, source, reason, self)


@dataclass(frozen=True, kw_only=True)
class CovariateRule:
    """The inputs of Algorithm 2.

    `timed` relationships are filtered differently for each unit. `subject_paths` lead from a row
    of a panel to the entity that is the panel's `unit`. Along `exposure_paths` the treatment
    reaches an outcome: their confounders are always covariates, and their blocks are omitted.
    """

    schema: Schema
    unit: str
    confounders: tuple[Attribute, ...]
    hops: int
    aggregates: tuple[Aggregate, ...]
    degree: bool = False
    blocking: bool = False
    extends_hops: bool = False
    included_variables: tuple[Variable, ...] = ()
    included_degrees: tuple[Path, ...] = ()
    exclude: tuple[str, ...] = ()
    timed: tuple[str, ...] = ()
    subject_paths: tuple[Path, ...] = ()
    exposure_paths: tuple[Path, ...] = ()
    lineage: Lineage | None = None


@dataclass(frozen=True)
class Omission:
    """A covariate that is not built, and the attribute that it would have come from."""

    name: str
    source: Attribute | None
    reason: Reason
    spec: VariableSpec | None = None


@dataclass(frozen=True)
class CovariatePlan:
    """With `time_columns`, by relationship, a confounder that the cutoff empties is an error."""

    covariates: tuple[VariableSpec, ...]
    omitted: tuple[Omission, ...] = ()
    time_columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(covariate.path for covariate in self.covariates))

    def select_paths(self, paths: list[Path]) -> CovariatePlan:
        return CovariatePlan(tuple(spec for spec in self.covariates if spec.path in paths))


@dataclass(frozen=True)
class RoleSpec:
    """A treatment or an outcome. `level` is the value that counts as 1, if the study names one."""

    name: str
    variable: Variable
    level: Any = None


@dataclass(frozen=True)
class OutcomeSpec:
    """The indices refer to `DataRequest.outcomes`. With an `event_index`, the values are times."""

    name: str
    role: OutcomeRole
    value_index: int
    event_index: int | None = None


@dataclass(frozen=True)
class CutoffSpec:
    """`column` of the unit holds the cutoffs; if it is None, `text` is the one cutoff for all."""

    text: str
    column: str | None
    lookback: Any


@dataclass(frozen=True)
class TableRequest:
    """One table, the entities and relationships that it holds, and the columns that they use."""

    spec: TableSpec
    items: tuple[str, ...]
    columns: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """What to read. A request for a skeleton has no treatment and no outcomes.

    `attributes` are stored columns, and `definitions` are derived from them, in that order.
    `paths` are those that the plan follows from the unit.
    """

    schema: Schema
    unit: str
    entities: Mapping[str, EntitySpec]
    relationships: Mapping[str, RelationshipSpec]
    attributes: tuple[Attribute, ...]
    treatment: RoleSpec | None
    outcomes: tuple[RoleSpec, ...]
    cutoff: CutoffSpec | None
    definitions: tuple[Definition, ...] = ()
    paths: tuple[Path, ...] = ()

    @property
    def time_columns(self) -> dict[str, str]:
        """The `time` column of each dated relationship."""
        return {name: spec.time for name, spec in self.relationships.items() if spec.time}

    def select_stored_roles(self) -> DataRequest:
        """Return the request without a derived treatment or outcome, which no table holds."""
        derived = {definition.attribute for definition in self.definitions}
        roles = [self.treatment, *self.outcomes]
        treatment, *outcomes = (
            role if role and role.variable.attribute not in derived else None for role in roles
        )
        return replace(self, treatment=treatment, outcomes=tuple(filter(None, outcomes)))


@dataclass(frozen=True, kw_only=True)
class DesignSpec:
    """`population` is 1 for the units to analyse. `clusters` group units whose errors correlate."""

    matching: MatchingOptions
    propensity: PropensityOptions
    strata: tuple[VariableSpec, ...]
    supplied_score: VariableSpec | None
    population: VariableSpec | None = None
    clusters: tuple[VariableSpec, ...] = ()
    sampling_weights: VariableSpec | None = None
    has_weighted_scores: bool = True
    selects_terms: bool
    retains_one_group_blocks: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    """`estimators` are keys of the registry. `primary_term` names the estimate reported first."""

    alpha: float
    estimators: tuple[str, ...] = ("within sets",)
    primary_term: str = "within sets"
    estimands: tuple[Estimand, ...] = ()
    classical_errors: bool = False
    network_errors: bool = True
    tests_spillover: bool = False
    imputations: int = 0
    permutations: int = 0
    seed: int = 0
    odds_ratios: bool = False
    horizon: float | None = None
    subgroups: Mapping[str, VariableSpec] = field(default_factory=dict)


@dataclass(frozen=True)
class ExposurePlan:
    """`covariates` and `population` describe the recipients, if they are not the matched entity.

    `member_variables` is None unless the data showed that treatment is constant within clusters.
    It then lists the members' variables that the design reads once per cluster.
    """

    exposure: Exposure
    outcome_names: tuple[str, ...] = ()
    covariates: CovariatePlan | None = None
    population: VariableSpec | None = None
    member_variables: tuple[VariableSpec, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class AnalysisPlan:
    """`outcomes` starts with the primary one, and is empty in a plan for a design alone."""

    data: DataRequest
    outcomes: tuple[OutcomeSpec, ...]
    covariate_rule: CovariateRule
    covariates: CovariatePlan
    causal_check: AdjustmentCheck | None
    design: DesignSpec
    inference: InferenceSettings
    sensitivity: SensitivityOptions
    exposure: ExposurePlan | None = None
    detects_clusters: bool = False

    @property
    def assignment(self) -> Path | None:
        """The path to the clusters within which the data showed the treatment to be constant."""
        if self.exposure and self.exposure.member_variables is not None:
            return self.exposure.exposure.path
        return None
