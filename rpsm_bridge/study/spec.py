"""The study: tables, a causal question, and how to answer it."""

import os
import re
from collections.abc import Hashable, Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from rpsm_bridge.errors import StudyError
from rpsm_bridge.expressions.parser import parse_expression
from rpsm_bridge.relational.ground_graph import GroundGraph
from rpsm_bridge.relational.model import CausalModel, extend_model, parse_model
from rpsm_bridge.relational.paths import (
    Path,
    Variable,
    list_one_to_one_paths,
    parse_path,
    parse_variable,
)
from rpsm_bridge.relational.schema import Attribute, Relationship, Schema
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.study.definitions import (
    POPULATION,
    Definition,
    find_condition_entity,
    resolve_definitions,
)
from rpsm_bridge.study.file import format_validation_error, read_study_file
from rpsm_bridge.study.lineage import Lineage
from rpsm_bridge.study.matching import MatchingOptions
from rpsm_bridge.study.options import (
    Aggregate,
    AggregateName,
    EffectOptions,
    Names,
    OutcomeRole,
    OutcomeSetting,
    OutcomeSettings,
    PropensityOptions,
    SensitivityOptions,
    coerce_list,
    get_aggregate_name,
    list_outcome_columns,
)
from rpsm_bridge.study.section import Section
from rpsm_bridge.study.spillover import Exposure, SpilloverOptions, resolve_exposure, reverse_path
from rpsm_bridge.study.tables import EntitySpec, RelationshipSpec

Preset = Literal["default", "paper"]
_METHODS_WITHOUT_SETS = ("subclass", "cem", "entropy")
_DEGREE = re.compile(r"\s*degree\s*\(\s*\[([^\]]+)\]\s*\)\s*")


class Study(Section):
    """Everything that defines an analysis. It takes the keys of a study file as keywords.

    Examples
    --------
    >>> study = Study(
    ...     entities={"Person": {"table": "people.csv", "key": "id"}},
    ...     treatment="Person.quit",
    ...     outcome="Person.weight",
    ...     confounders=["Person.age"],
    ... )
    >>> study.replace(alpha=0.05).alpha
    0.05
    """

    entities: dict[str, EntitySpec] = Field(min_length=1)
    relationships: Annotated[dict[str, RelationshipSpec], BeforeValidator(lambda x: x or {})] = (
        Field(default={})
    )
    variables: Annotated[dict[str, str], BeforeValidator(lambda x: x or {})] = Field(default={})
    treatment: str
    treated: Any = None
    outcome: OutcomeSetting | None = None
    event: Any = None
    other_outcomes: OutcomeSettings = ()
    placebo_outcomes: OutcomeSettings = ()
    population: str | None = None
    confounders: Names = ()
    cluster: str | None = None
    sampling_weights: str | None = None
    spillover: SpilloverOptions | None = None
    hops: int = Field(default=2, ge=0, le=100)
    aggregates: tuple[Aggregate, ...] = ("mean", "stdev", "min", "max")
    degree: bool = True
    blocking: bool = True
    include: Names = ()
    exclude: Names = ()
    cutoff: Any = None
    lookback: Any = None
    dependencies: Names = ()
    latent: Names = ()
    preset: Preset = "default"
    propensity: PropensityOptions = PropensityOptions()
    matching: MatchingOptions = MatchingOptions()
    effects: EffectOptions = EffectOptions()
    sensitivity: SensitivityOptions = SensitivityOptions()
    alpha: float = Field(default=0.01, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise format_validation_error(error, Study) from None

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a study file.

        Parameters
        ----------
        path
            A YAML file. The table paths in it are relative to its directory.

        Returns
        -------
        Study
            The validated study. No table has been read yet.

        Raises
        ------
        StudyError
            If the file cannot be read, or a setting is invalid.
        """
        return cls(**read_study_file(path))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed.

        Parameters
        ----------
        **changes
            Keys of a study file. A section such as `matching` is replaced whole.

        Returns
        -------
        Study
            The validated copy.

        Raises
        ------
        StudyError
            If a setting is invalid.
        """
        explicit = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**explicit | changes)

    def ground_graph(self, perspective: str | None = None, hops: int = 6) -> GroundGraph:
        """Build the abstract ground graph of `dependencies`.

        Parameters
        ----------
        perspective
            The entity at which the paths start. The default is the treatment's entity.
        hops
            The length of the longest path whose variables can be queried.

        Returns
        -------
        GroundGraph
            The graph, with `d_separated` for queries.

        Raises
        ------
        StudyError
            If `perspective` is not an entity of the study.
        LimitError
            If `hops` gives too large a graph.
        """
        return GroundGraph(self.causal_model, perspective or self.unit, hops)

    @property
    def relational_schema(self) -> Schema:
        relationships = (
            Relationship(name, r.source.entity, r.target.entity, r.cardinality, bool(r.symmetric))
            for name, r in self.relationships.items()
        )
        return Schema(tuple(self.entities), tuple(relationships))

    @property
    def timed(self) -> list[str]:
        """The relationships whose rows count only before the cutoff."""
        return [name for name, spec in self.relationships.items() if spec.time]

    @property
    def causal_model(self) -> CausalModel:
        """The declared dependencies, and those that derived variables imply."""
        model = parse_model(self.relational_schema, self.dependencies, self.latent)
        return extend_model(model, self.lineage.list_dependencies(model.attribute_graph))

    @property
    def cutoff_column(self) -> str | None:
        """The column of the unit that holds the cutoffs, unless all units share one."""
        item, _, name = (part.strip() for part in str(self.cutoff).partition("."))
        return name if item == self.unit and name else None

    @property
    def definitions(self) -> dict[Attribute, Definition]:
        """The entries of `variables`, `population` and a conditional `treatment`, resolved."""
        schema, expressions = self.relational_schema, {}
        for name, text in self.variables.items():
            if (attribute := schema.attribute(name)) in expressions:
                raise StudyError(f"`variables` defines {attribute} twice. Keep one.")
            expressions[attribute] = parse_expression(text, str(attribute))
        if find_condition_entity(self.treatment, self.entities):
            expressions[self.treatment_attribute] = parse_expression(self.treatment, "treatment")
        if self.population is not None:
            expressions[Attribute(self.population_entity, POPULATION)] = parse_expression(
                self.population, "population"
            )
        return resolve_definitions(expressions, schema, self.entities)

    @property
    def lineage(self) -> Lineage:
        return Lineage(
            definitions=self.definitions,
            treatment=self.treatment_attribute,
            outcomes=self.outcome_variables,
            locations={item: _locate_table(self, item) for item in self.relational_schema.items},
            panels=frozenset(name for name, spec in self.entities.items() if spec.panel),
            unit_timed=frozenset(self.timed if self.cutoff_column else ()),
        )

    @property
    def treatment_attribute(self) -> Attribute:
        if entity := find_condition_entity(self.treatment, self.entities):
            return Attribute(entity, f"({self.treatment})")
        return self.relational_schema.attribute(self.treatment)

    @property
    def outcome_attribute(self) -> Attribute:
        return self.outcome_variable.attribute

    @property
    def unit(self) -> str:
        """The entity whose instances are matched."""
        return self.treatment_attribute.item

    @property
    def exposure(self) -> Exposure | None:
        """The path along which other instances' treatment reaches the outcome, if there is one."""
        schema, recipient = self.relational_schema, None
        if columns := self.outcome_columns:
            recipient = schema.attribute(columns[0]).item
            if recipient not in self.entities:
                raise StudyError(
                    f"The outcome must be a column of an entity; {recipient} is not one."
                )
            if any(path.terminal == recipient for path in list_one_to_one_paths(schema, self.unit)):
                recipient = self.unit
        return resolve_exposure(schema, self.unit, recipient, self.spillover)

    @property
    def population_entity(self) -> str:
        """The entity whose rows `population` selects: the outcome's, unless it names the unit."""
        exposure = self.exposure
        if not exposure or find_condition_entity(self.population or "", self.entities) == self.unit:
            return self.unit
        return exposure.path.base

    @property
    def outcome_roles(self) -> list[tuple[OutcomeRole, list[str]]]:
        """The role and the columns of every outcome, the primary one first."""
        outcomes: dict[OutcomeRole, Iterable[OutcomeSetting]] = {
            "primary": [] if self.outcome is None else [self.outcome],
            "other": self.other_outcomes,
            "placebo": self.placebo_outcomes,
        }
        return [
            (role, list_outcome_columns(item)) for role, items in outcomes.items() for item in items
        ]

    @property
    def outcome_columns(self) -> list[str]:
        return list(dict.fromkeys(name for _, names in self.outcome_roles for name in names))

    @property
    def outcome_variables(self) -> tuple[Variable, ...]:
        """The variable of each of `outcome_columns`."""
        return tuple(map(self._resolve_outcome, self.outcome_columns))

    @property
    def outcome_variable(self) -> Variable:
        """The primary outcome, or its time."""
        if self.outcome is None:
            raise StudyError("The study needs an `outcome` for this.")
        return self.outcome_variables[0]

    @property
    def confounder_attributes(self) -> list[Attribute]:
        schema = self.relational_schema
        return list(dict.fromkeys(schema.attribute(text) for text in self.confounders))

    @property
    def included_variables(self) -> list[Variable]:
        return self._parse_variables(text for text in self.include if not _DEGREE.fullmatch(text))

    @property
    def included_degrees(self) -> list[Path]:
        """The paths that `include` lists as `degree(PATH)`."""
        matches = filter(None, map(_DEGREE.fullmatch, self.include))
        items = ([item.strip() for item in match[1].split(",")] for match in matches)
        return [parse_path(self.relational_schema, path_items) for path_items in items]

    @property
    def single_variables(self) -> list[Variable]:
        """The variables for exact matching, and then the user's own scores."""
        return self._parse_variables((*self.matching.exact, *coerce_list(self.propensity.scores)))

    @property
    def cluster_variables(self) -> list[Variable]:
        """The variables on which errors are clustered: `cluster`, and the unit of a panel."""
        variables = self._parse_variables(coerce_list(self.cluster))
        if panel := self.entities[self.unit].panel:
            variables.append(Variable(Path(self.unit), panel.unit))
        return list(dict.fromkeys(variables))

    @property
    def weight_variables(self) -> list[Variable]:
        return self._parse_variables(coerce_list(self.sampling_weights))

    @property
    def subgroup_variables(self) -> list[Variable]:
        return self._parse_variables(self.effects.subgroups)

    @property
    def unit_level_variables(self) -> list[Variable]:
        """Every variable that needs one value per unit."""
        design_variables = (*self.single_variables, *self.cluster_variables, *self.weight_variables)
        return [*design_variables, *self.subgroup_variables]

    @property
    def covariate_attributes(self) -> list[Attribute]:
        """Every attribute that the design reads, apart from the treatment."""
        named = (*self.included_variables, *self.unit_level_variables)
        extra = [variable.attribute for variable in named if not variable.is_identifier]
        return list(dict.fromkeys([*self.confounder_attributes, *extra]))

    def _resolve_outcome(self, text: str) -> Variable:
        item, name = self.relational_schema.attribute(text)
        paths = list_one_to_one_paths(self.relational_schema, self.unit)
        if (exposure := self.exposure) and exposure.kind != "spillover":
            paths = [reverse_path(self.relational_schema, exposure.path)]
        for path in paths:
            if path.terminal == item:
                return Variable(path, name)
        raise StudyError(
            f"{text} lies on {item}, but the primary outcome is analysed on {paths[0].terminal}. "
            "Give it a study of its own."
        )

    def _parse_variables(self, texts: Iterable[str]) -> list[Variable]:
        schema = self.relational_schema
        return [parse_variable(schema, text) for text in texts]

    @field_validator("aggregates", mode="before")
    @classmethod
    def _parse_aggregates(cls, value: Any) -> Any:
        valid_names = get_args(AggregateName)
        if not isinstance(value := coerce_list(value), list | tuple) or not value:
            raise ValueError(f"list one or more of {', '.join(valid_names)}")
        aggregates = dict.fromkeys(
            aggregate if callable(aggregate) else str(aggregate).lower() for aggregate in value
        )
        for aggregate in aggregates:
            if not callable(aggregate) and aggregate not in valid_names:
                raise ValueError(
                    f"{aggregate!r} is not an aggregate. {suggest_name(aggregate, valid_names)}"
                )
        if len({get_aggregate_name(aggregate) for aggregate in aggregates}) < len(aggregates):
            raise ValueError("two aggregates have the same name; give each function its own")
        return tuple(aggregates)

    @field_serializer("aggregates", when_used="json")
    def _serialize_aggregates(self, aggregates: tuple[Aggregate, ...]) -> list[str]:
        return [get_aggregate_name(aggregate) for aggregate in aggregates]

    @field_serializer("treated", "event", "cutoff", "lookback", when_used="json")
    def _serialize_scalar(self, value: Any) -> Any:
        return value if isinstance(value, str | int | float | None) else str(value)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        _check_schema(self)
        _check_question(self)
        _check_outcomes(self)
        _check_combinations(self)
        _check_lineage(self)
        if self.dependencies or self.latent:
            _ = self.causal_model
        return self


def _check_schema(study: Study) -> None:
    for name in (*study.entities, *study.relationships):
        if not name or name != name.strip() or set(name) & set(".,:[]()"):
            raise StudyError(
                f"Rename {name!r}: paths are written with . , : and brackets, so the name of an "
                "entity or a relationship cannot hold them, or start or end with a space."
            )
    for name, spec in study.relationships.items():
        if name in study.entities:
            raise StudyError(f"{name!r} names both an entity and a relationship. Rename one.")
        for end in (spec.source, spec.target):
            if end.entity not in study.entities:
                raise StudyError(
                    f"Relationship {name} refers to the unknown entity {end.entity!r}. "
                    + suggest_name(end.entity, study.entities)
                )
        joins_itself = spec.source.entity == spec.target.entity
        if joins_itself and spec.symmetric is None:
            raise StudyError(
                f"Relationship {name} joins {spec.source.entity} to itself. Add `symmetric: true` "
                "if a tie runs both ways, or `symmetric: false` if it has a direction."
            )
        if spec.symmetric and not (
            joins_itself and spec.cardinality in ("many-to-many", "one-to-one")
        ):
            raise StudyError(
                f"Relationship {name} cannot be symmetric: that needs one entity at both ends, "
                "many-to-many or one-to-one."
            )


def _check_question(study: Study) -> None:
    if study.unit not in study.entities:
        raise StudyError(f"The treatment must be a column of an entity; {study.unit} is not one.")
    single_variables = study.unit_level_variables
    for variable in (*study.included_variables, *single_variables):
        if variable.path.base != study.unit:
            raise StudyError(f"{variable} must start at {study.unit}, whose rows are matched.")
    for path in study.included_degrees:
        if path.base != study.unit or not path.reaches_many:
            raise StudyError(f"degree({path}) needs a path from {study.unit} to many instances.")
    for variable in single_variables:
        if variable.path.reaches_many:
            raise StudyError(
                f"{variable} has many values per unit; exact strata, scores, clusters, "
                "weights and subgroups need one."
            )
    if not (study.confounders or study.include or study.propensity.scores):
        raise StudyError(
            "The study has no `confounders`. List the attributes that may cause both the "
            f"treatment and the outcome, such as [{study.unit}.age]."
        )


def _check_outcomes(study: Study) -> None:
    if study.outcome is None:
        for name in ("other_outcomes", "placebo_outcomes", "event", "dependencies"):
            if getattr(study, name) not in (None, ()):
                raise StudyError(f"`{name}` needs an `outcome`. A design alone does not read it.")
    lineage = study.lineage
    names: dict[Hashable, str] = {}
    variables = dict(zip(study.outcome_columns, study.outcome_variables, strict=True))
    for _, texts in study.outcome_roles:
        columns = [lineage.identify_column(variables[text].attribute) for text in texts]
        if len(set(columns)) < len(columns):
            raise StudyError(f"{texts[0]} is both the `time` and the `event` of an outcome.")
        if columns[-1] in names:
            raise StudyError(
                f"{names[columns[-1]]} is listed twice among the outcomes. Keep one, or give the "
                "other its own name under `variables`."
            )
        names[columns[-1]] = texts[-1]


def _check_combinations(study: Study) -> None:
    """Refuse each setting that another one would otherwise ignore."""
    effects, is_weighted = study.effects, study.sampling_weights is not None
    has_survival = any(len(names) > 1 for _, names in study.outcome_roles)
    extensions = {
        "`sampling_weights`": is_weighted,
        "a survival outcome": has_survival,
        "`effects.subgroups`": effects.subgroups,
    }
    for name, is_used in extensions.items():
        if is_used and study.preset == "paper":
            raise StudyError(f"`preset: paper` does not support {name}. Use the default preset.")
    if effects.permutations and (is_weighted or has_survival):
        raise StudyError(
            "`effects.permutations` supports neither `sampling_weights` nor survival outcomes."
        )
    matching = study.matching
    shares_partners = matching.replace and matching.ratio > 1
    if effects.permutations and (shares_partners or matching.method in _METHODS_WITHOUT_SETS):
        raise StudyError(
            f"`effects.permutations` needs matched sets, which this `{matching.method}` design "
            "does not give. Remove it."
        )
    if effects.horizon and study.outcome and not has_survival:
        raise StudyError("`effects.horizon` needs a survival outcome: {time: ..., event: ...}.")
    if is_weighted and study.matching.method == "entropy":
        raise StudyError("`method: entropy` does not support `sampling_weights`. Use another.")
    if is_weighted and study.propensity.classifier is not None:
        raise StudyError(
            "`propensity.classifier` does not support `sampling_weights`. Fit the weighted model "
            "yourself, and name its predictions in `propensity.scores`."
        )
    if any(variable.is_identifier for variable in study.weight_variables):
        raise StudyError(f"`sampling_weights` needs numbers, not {study.sampling_weights}.")


def _check_lineage(study: Study) -> None:
    lineage = study.lineage
    for outcome in study.outcome_variables:
        if lineage.identify_column(outcome.attribute) == lineage.identify_column(lineage.treatment):
            raise StudyError(f"{study.treatment} is both the treatment and the outcome.")
        if lineage.is_treatment_derived_from(outcome.attribute):
            raise StudyError(
                f"The treatment, {study.treatment}, is derived from the unit's own outcome, "
                f"{outcome.attribute}. Derive it from earlier values or from other units' values."
            )
        _check_outcome_paths(study, lineage, outcome.attribute)
    variables = (*study.included_variables, *study.unit_level_variables)
    covariates: list[tuple[object, Path, str | None]] = [
        *((name, Path(name.item), name.name) for name in study.confounder_attributes),
        *(
            (variable if variable.path.steps else variable.attribute, variable.path, variable.name)
            for variable in variables
            if not variable.is_identifier
        ),
        *((f"degree({path})", path, None) for path in study.included_degrees),
    ]
    for label, path, name in covariates:
        if conflict := lineage.find_conflict(path, name):
            raise StudyError(
                f"{label} {conflict}, so it cannot be a confounder, a matching variable or a "
                "subgroup. Remove it from that list."
            )
    for definition in lineage.definitions.values():
        for span, variable in definition.bindings.items():
            crossed = lineage.unit_timed.intersection(s.relationship for s in variable.path.steps)
            if crossed and variable.path.base != study.unit:
                raise definition.expression.build_error(
                    span,
                    f"{min(crossed)} has a `time`, but only {study.unit} has a cutoff. Start the "
                    f"path at {study.unit}, or give one `cutoff` for all units.",
                )


def _check_outcome_paths(study: Study, lineage: Lineage, outcome: Attribute) -> None:
    routes = (use.route for use in lineage.list_inputs(outcome))
    for step in (step for route in routes for path in route for step in path.steps):
        if step.to_many and step.relationship in study.timed:
            raise StudyError(
                f"The outcome {outcome} is built along {step.relationship}, whose `time` hides "
                "every row from the cutoff on, so it would precede the treatment. Build it along "
                "a second relationship on that table, without `time` and with a `where` that "
                "selects the later rows."
            )


def _locate_table(study: Study, item: str) -> Hashable:
    """Return a value that is equal for items that share a table."""
    spec = {**study.entities, **study.relationships}[item]
    if not spec.has_table:
        return item
    table = spec.table if isinstance(spec.table, str | None) else id(spec.table)
    query = spec.query and " ".join(spec.query.split()).rstrip("; ")
    return table, spec.database, query, spec.sheet, spec.object_name
