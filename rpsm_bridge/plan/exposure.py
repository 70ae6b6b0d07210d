"""What a plan needs when the treatment reaches the outcome along a path."""

from dataclasses import replace

from rpsm_bridge.errors import StudyError
from rpsm_bridge.plan.covariates import plan_covariates
from rpsm_bridge.plan.types import CovariateRule, DesignSpec, ExposurePlan, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.study import Study
from rpsm_bridge.study.definitions import POPULATION
from rpsm_bridge.study.spillover import Exposure, reverse_path

# The attribute of a cluster that counts its members in the population.
MEMBER_COUNT = "<members>"


def check_exposure_settings(study: Study, exposure: Exposure) -> None:
    """Raise for each setting that the estimator of `exposure` would otherwise ignore."""
    kind, path, matching = exposure.kind, exposure.path, study.matching
    is_detected = study.unit != path.terminal
    subject = "`spillover`"
    if is_detected:
        subject = f"a treatment that is constant within each {path.terminal}"
    elif kind != "spillover":
        subject = f"a treatment on {path.terminal} and an outcome on {path.base}"
    has_sets = matching.method != "entropy" and not matching.replace
    unsupported = {
        "`preset: paper`": study.preset == "paper",
        "`sampling_weights`": study.sampling_weights,
        "`effects.subgroups`": study.effects.subgroups,
        "an outcome with `time` and `event`": any(
            len(names) > 1 for _, names in study.outcome_roles
        ),
        "a design without matched sets": kind != "cluster" and not has_sets,
        "`effects.estimands`": kind == "link" and study.effects.estimands,
        "`effects.permutations`": kind != "spillover" and study.effects.permutations,
        "a `cutoff` per unit": kind != "spillover" and study.cutoff_column,
        "`include`": is_detected and study.include,
        "`exclude`": is_detected and study.exclude,
        "`matching.mahvars`": is_detected and matching.mahvars,
        "`spillover`": is_detected and study.spillover,
    }
    if names := [name for name, is_used in unsupported.items() if is_used]:
        hint = "Remove it."
        if is_detected:
            hint = f"Remove it, or state the treatment as an attribute of {path.terminal}."
        raise StudyError(f"This study has {subject}, which does not support {names[0]}. {hint}")


def adapt_covariate_rule(rule: CovariateRule, study: Study, exposure: Exposure) -> CovariateRule:
    """Return the rule of the matched entity: it also describes the recipients that it reaches."""
    path = exposure.path
    paths = (reverse_path(rule.schema, path), *[path] * (exposure.kind == "spillover"))
    rule = replace(rule, unit=path.terminal, exposure_paths=tuple(dict.fromkeys(paths)))
    if exposure.kind == "cluster" and "aggregates" not in study.model_fields_set:
        # Four aggregates per confounder would separate a few dozen clusters. The members' own
        # outcome model allows for the rest of their distribution.
        return replace(rule, aggregates=("mean",))
    return rule


def build_exposure_plan(
    rule: CovariateRule,
    study: Study,
    exposure: Exposure,
    design: DesignSpec,
    outcome_names: tuple[str, ...],
) -> tuple[ExposurePlan, DesignSpec]:
    """Plan the recipients, and adapt `design`. `rule` is that of the matched entity."""
    path, plan = exposure.path, ExposurePlan(exposure, outcome_names)
    if group_path := _find_group_path(rule, exposure):
        # Treatment may have been assigned group by group, which correlates the group's shocks.
        clusters = (*design.clusters, VariableSpec("identifier", group_path))
        design = replace(design, clusters=tuple(dict.fromkeys(clusters)))
    if exposure.kind == "spillover":
        return plan, design
    recipient_rule = replace(
        rule,
        unit=path.base,
        aggregates=study.aggregates,
        exposure_paths=(path,),
        included_variables=(),
        included_degrees=(),
        subject_paths=(),
    )
    plan = replace(plan, covariates=plan_covariates(recipient_rule))
    if study.population is not None and study.population_entity == path.base:
        plan = replace(plan, population=VariableSpec("value", Path(path.base), POPULATION))
        design = replace(design, population=None)
    if exposure.kind == "cluster":
        weights = VariableSpec("value", Path(path.terminal), MEMBER_COUNT)
        design = replace(design, sampling_weights=weights, has_weighted_scores=False)
    if study.unit == path.terminal:
        return plan, design

    def build_cluster_spec(spec: VariableSpec) -> VariableSpec:
        return VariableSpec("value", Path(path.terminal), spec.name)

    score = design.supplied_score
    variables = (*design.strata, *design.clusters, *([score] if score else []))
    return replace(plan, member_variables=variables), replace(
        design,
        strata=tuple(map(build_cluster_spec, design.strata)),
        clusters=tuple(map(build_cluster_spec, design.clusters)),
        supplied_score=score and build_cluster_spec(score),
    )


def find_treatment_covariate(study: Study, specs: tuple[VariableSpec, ...]) -> str | None:
    """Return a covariate that is computed from other units' current treatment, if there is one."""
    lineage = study.lineage
    columns = set(map(lineage.identify_column, lineage.list_treatment_sources()))
    for spec in specs:
        attribute = Attribute(spec.path.terminal, spec.attribute or "")
        if spec.attribute and any(
            lineage.identify_column(use.attribute) in columns and use.shift >= 0
            for use in lineage.list_inputs(attribute)
        ):
            return spec.source
    return None


def _find_group_path(rule: CovariateRule, exposure: Exposure) -> Path | None:
    """Return the path to the group, such as a household, through which a unit reaches others."""
    path = reverse_path(rule.schema, exposure.path)
    steps = path.steps[:-1] if exposure.kind == "spillover" else path.steps
    length = next((index for index, step in enumerate(steps) if step.to_many), len(steps))
    return Path(path.base, steps[:length]) if any(s.from_many for s in steps[:length]) else None
