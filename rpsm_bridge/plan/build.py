"""From a `Study` to an `AnalysisPlan`, with the checks that need no data."""

from dataclasses import replace

from rpsm_bridge.errors import StudyError
from rpsm_bridge.plan.covariates import (
    check_conflicts,
    check_exclusions,
    expand_variable,
    plan_covariates,
)
from rpsm_bridge.plan.exposure import (
    adapt_covariate_rule,
    build_exposure_plan,
    check_exposure_settings,
    find_treatment_covariate,
)
from rpsm_bridge.plan.inference import adapt_inference_settings, build_inference_settings
from rpsm_bridge.plan.types import (
    AnalysisPlan,
    CovariatePlan,
    CovariateRule,
    CutoffSpec,
    DataRequest,
    DesignSpec,
    OutcomeSpec,
    RoleSpec,
    VariableSpec,
)
from rpsm_bridge.relational.adjustment import AdjustmentCheck, check_adjustment
from rpsm_bridge.relational.model import parse_model
from rpsm_bridge.relational.paths import Path, Variable, list_blocking_paths
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.study import Study
from rpsm_bridge.study.definitions import DEGREE, KEY, POPULATION, select_definitions
from rpsm_bridge.study.options import list_outcome_columns
from rpsm_bridge.study.spillover import Exposure, reverse_path
from rpsm_bridge.study.tables import EntitySpec


def build_plan(
    study: Study,
    *,
    validate: bool = True,
    reads_outcomes: bool = True,
    assignment: Path | None = None,
) -> AnalysisPlan:
    """Resolve `study` and its preset.

    With `validate`, raise for an unknown name in `exclude` and for a covariate that the treatment
    affects, and later for a confounder that the cutoff leaves undefined. Without `reads_outcomes`,
    the plan requests no column that only an outcome needs. `assignment` leads from the unit to
    the entity within which the data show the treatment to be constant.
    """
    if not isinstance(study, Study):
        raise StudyError("`study` must be a Study. For a file, use `Study.from_yaml(path)`.")
    is_paper = study.preset == "paper"
    rule = build_covariate_rule(study)
    if exposure := Exposure(assignment) if assignment else study.exposure:
        check_exposure_settings(study, exposure)
        rule = adapt_covariate_rule(rule, study, exposure)
    covariates = plan_covariates(rule)
    roles = _list_outcome_roles(study) if reads_outcomes else ()
    request = _build_full_request(study, covariates.paths, roles)
    if validate:
        check_conflicts(covariates)
        check_exclusions(rule)
        covariates = replace(covariates, time_columns=request.time_columns)
    single_specs = [expand_variable(variable)[0] for variable in study.single_variables]
    population = VariableSpec("value", Path(study.unit), POPULATION)
    weights = [expand_variable(variable)[0] for variable in study.weight_variables]
    subgroups = {
        text: expand_variable(variable)[0]
        for text, variable in zip(study.effects.subgroups, study.subgroup_variables, strict=True)
    }
    plan = AnalysisPlan(
        data=request,
        outcomes=_list_outcome_specs(study, roles) if roles else (),
        covariate_rule=rule,
        covariates=covariates,
        causal_check=None,
        design=DesignSpec(
            matching=study.matching,
            propensity=study.propensity,
            strata=tuple(single_specs[: len(study.matching.exact)]),
            supplied_score=single_specs[-1] if study.propensity.scores else None,
            population=None if study.population is None else population,
            clusters=tuple(expand_variable(variable)[0] for variable in study.cluster_variables),
            sampling_weights=weights[0] if weights else None,
            selects_terms=not is_paper,
            retains_one_group_blocks=is_paper,
            seed=study.seed,
        ),
        inference=build_inference_settings(
            study.effects, subgroups, study.alpha, study.seed, is_paper=is_paper
        ),
        sensitivity=study.sensitivity,
        # A panel's errors already allow for its unit, whose rows must not be pooled over time.
        detects_clusters=not (is_paper or assignment or study.entities[study.unit].panel)
        and (exposure is None or exposure.kind == "spillover"),
    )
    plan = _add_exposure(plan, study, exposure)
    plan = replace(plan, causal_check=_check_effects(study, plan))
    if validate:
        check_descendants(plan.causal_check)
    return plan


def _add_exposure(plan: AnalysisPlan, study: Study, exposure: Exposure | None) -> AnalysisPlan:
    """Plan the effects along the path of `exposure`, or else the test for spillover."""
    treatment_covariate = find_treatment_covariate(study, plan.covariates.covariates)
    is_reflected = study.lineage.is_treatment_derived_from_neighbours_outcome()
    if exposure is None:
        tests_spillover = study.preset != "paper" and not (treatment_covariate or is_reflected)
        return replace(plan, inference=replace(plan.inference, tests_spillover=tests_spillover))
    if is_reflected and exposure.kind == "spillover":
        raise StudyError(
            f"{study.treatment} is computed from other units' outcome, so a unit's outcome causes "
            "its own exposure. Remove `spillover`, or derive the treatment from an earlier period."
        )
    if treatment_covariate and exposure.kind == "spillover":
        raise StudyError(
            f"{treatment_covariate} is computed from other units' treatment, whose effect "
            "`spillover` estimates. Remove it from `confounders` and `include`."
        )
    names = tuple(role.name for role in plan.data.outcomes)
    exposure_plan, design = build_exposure_plan(
        plan.covariate_rule, study, exposure, plan.design, names
    )
    inference = adapt_inference_settings(plan.inference, exposure)
    return replace(plan, exposure=exposure_plan, design=design, inference=inference)


def check_descendants(causal_check: AdjustmentCheck | None) -> None:
    if causal_check and causal_check.descendants:
        raise StudyError(
            "By the study's `dependencies`, the treatment affects these covariates, so "
            f"matching on them would bias the estimate: {'; '.join(causal_check.descendants)}. "
            "Remove them from `confounders`, or list them under `exclude`."
        )


def build_covariate_rule(study: Study) -> CovariateRule:
    return CovariateRule(
        schema=study.relational_schema,
        unit=study.unit,
        confounders=tuple(study.confounder_attributes),
        hops=study.hops,
        aggregates=study.aggregates,
        degree=study.degree,
        blocking=study.blocking,
        # The default threshold must not drop a confounder that the user named.
        extends_hops=study.preset != "paper" and "hops" not in study.model_fields_set,
        included_variables=tuple(study.included_variables),
        included_degrees=tuple(study.included_degrees),
        exclude=study.exclude,
        timed=_list_filtered_relationships(study),
        subject_paths=_list_subject_paths(study),
        lineage=study.lineage,
    )


def _list_subject_paths(study: Study) -> tuple[Path, ...]:
    """Return the blocking paths that refer to their entity by the panel's `unit` column."""
    if not (panel := study.entities[study.unit].panel):
        return ()
    paths = []
    for path in list_blocking_paths(study.relational_schema, study.unit):
        step = path.steps[-1]
        end = study.relationships[step.relationship].ends[step.direction == "forward"]
        names = (end.column, study.entities[step.end].key)
        if [panel.unit.casefold()] in ([name.casefold() for name in key] for key in names):
            paths.append(path)
    return tuple(paths)


def _list_filtered_relationships(study: Study) -> tuple[str, ...]:
    """Return the relationships whose visible rows depend on the unit's cutoff or period."""
    is_panel = study.entities[study.unit].panel is not None
    steps = study.relational_schema.steps
    into_panels = (step.relationship for step in steps if study.entities[step.end].panel)
    return tuple(dict.fromkeys((*study.timed, *(into_panels if is_panel else ()))))


def build_data_request(study: Study) -> DataRequest:
    """Return what the tables hold. Only `AnalysisPlan.data` has a derived treatment or outcome."""
    return _build_full_request(study, [], _list_outcome_roles(study)).select_stored_roles()


def _list_outcome_roles(study: Study) -> tuple[RoleSpec, ...]:
    """Return each outcome column once. `event` applies to the primary outcome alone."""
    # The loader returns an outcome on another entity with a value per instance of that entity.
    variables = study.outcome_variables
    if (exposure := study.exposure) and exposure.kind != "spillover":
        variables = tuple(Variable(Path(exposure.path.base), item.name) for item in variables)
    primary_name = study.outcome and list_outcome_columns(study.outcome)[-1]
    return tuple(
        RoleSpec(name, variable, study.event if name == primary_name else None)
        for name, variable in zip(study.outcome_columns, variables, strict=True)
    )


def _list_outcome_specs(study: Study, roles: tuple[RoleSpec, ...]) -> tuple[OutcomeSpec, ...]:
    indices = {role.name: index for index, role in enumerate(roles)}
    return tuple(
        OutcomeSpec(names[-1], role, *(indices[name] for name in names))
        for role, names in study.outcome_roles
    )


def _build_full_request(
    study: Study, covariate_paths: list[Path], outcomes: tuple[RoleSpec, ...]
) -> DataRequest:
    treatment = Variable(Path(study.unit), study.treatment_attribute.name)
    roles = [treatment.attribute, *(outcome.variable.attribute for outcome in outcomes)]
    definitions = select_definitions(
        study.definitions,
        [*roles, *study.covariate_attributes, Attribute(study.population_entity, POPULATION)],
    )
    inputs = [variable for definition in definitions for variable in definition.bindings.values()]
    panel_attributes = [
        Attribute(entity, name)
        for entity, spec in study.entities.items()
        if spec.panel
        for name in (spec.panel.unit, spec.panel.time)
    ]
    attributes = [
        *study.covariate_attributes,
        *(variable.attribute for variable in inputs if variable.name not in (KEY, DEGREE)),
    ]
    derived = {definition.attribute for definition in definitions}
    stored = [attribute for attribute in attributes if attribute not in derived]
    variables = (*inputs, *study.unit_level_variables)
    paths = [*covariate_paths, *(variable.path for variable in variables)]
    return DataRequest(
        schema=study.relational_schema,
        unit=study.unit,
        entities={name: _declare_panel_unit(spec) for name, spec in study.entities.items()},
        relationships=study.relationships,
        attributes=tuple(dict.fromkeys([*stored, *panel_attributes])),
        treatment=RoleSpec(study.treatment, treatment, study.treated),
        outcomes=outcomes,
        cutoff=_build_cutoff(study),
        definitions=tuple(definitions),
        paths=tuple(path for path in dict.fromkeys(paths) if path.base == study.unit),
    )


def _declare_panel_unit(spec: EntitySpec) -> EntitySpec:
    """Read a panel's unit as labels: as numbers, long identifiers would lose digits."""
    if not spec.panel or spec.panel.unit in spec.numeric:
        return spec
    return spec.model_copy(update={"categorical": (*spec.categorical, spec.panel.unit)})


def _build_cutoff(study: Study) -> CutoffSpec | None:
    timed = study.timed
    if study.cutoff is None:
        if timed or study.lookback is not None:
            cause = f"{timed[0]} has a `time` column" if timed else "The study has a `lookback`"
            raise StudyError(
                f"{cause}, but there is no `cutoff`. Give the moment of treatment: one date or "
                f"number, or a column such as {study.unit}.enrolled_on."
            )
        return None
    if not timed:
        raise StudyError(
            "The study has a `cutoff`, but no relationship names a `time` column, so nothing "
            "would be cut off. Add `time` to each relationship whose rows are dated."
        )
    return CutoffSpec(str(study.cutoff).strip(), study.cutoff_column, study.lookback)


def _check_effects(study: Study, plan: AnalysisPlan) -> AdjustmentCheck | None:
    """Check the effect of a unit's treatment on its outcome, and on those that it reaches."""
    if not study.dependencies:
        return None
    covariates, exposure, outcome = plan.covariates, plan.exposure, study.outcome_variable
    if exposure and plan.assignment and exposure.covariates:
        covariates = exposure.covariates  # The model declares the treatment on the members.
    check = _check_causal_model(study, covariates, outcome)
    if not exposure or exposure.exposure.kind != "spillover":
        return check
    path = exposure.exposure.path
    steps = (*reverse_path(study.relational_schema, path).steps, *outcome.path.steps)
    reached = _check_causal_model(
        study, covariates, Variable(Path(study.unit, steps), outcome.name)
    )
    subject = "direct effect"
    if check.closed:
        check, subject = reached, f"spillover along {path}"
    conclusion, *findings = check.findings
    findings = [text for text in findings if not text.startswith("Other units' treatments")]
    if check.closed:
        subject = f"direct effect and the {subject}"
    conclusion = f"For the {subject}: {conclusion[0].lower()}{conclusion[1:]}"
    return replace(check, findings=[conclusion, *findings])


def _check_causal_model(study: Study, plan: CovariatePlan, outcome: Variable) -> AdjustmentCheck:
    """Apply the declared dependencies to every variable that the study conditions on."""
    conditioned = [
        Variable(spec.path, spec.attribute or "id")
        for spec in plan.covariates
        if spec.kind != "degree"
    ] + study.single_variables[: len(study.matching.exact)]
    # A model that is declared on `Drinks` also describes the treatment `Drinks >= 14`.
    declared = parse_model(study.relational_schema, study.dependencies, ()).attribute_graph
    sources = study.lineage.list_treatment_sources()
    treatment = next((source for source in sources if source in declared), sources[0])
    check = check_adjustment(
        study.causal_model,
        treatment=Variable(Path(study.unit), treatment.name),
        outcome=outcome,
        covariates=[variable for variable in conditioned if not variable.is_identifier],
        blocks=[variable.path for variable in conditioned if variable.is_identifier],
        timed=_list_filtered_relationships(study),
    )
    if not (check.closed and study.propensity.scores):
        return check
    conclusion = (
        f"The back-door paths are not known to be closed: the sets come from "
        f"{study.propensity.scores}, and the study does not say which covariates those scores "
        "used. The study's own covariates would close them."
    )
    return replace(check, closed=False, findings=[conclusion, *check.findings[1:]])
