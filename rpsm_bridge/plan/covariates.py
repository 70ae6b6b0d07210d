"""Algorithm 2: which covariates a study calls for. No data are read."""

from dataclasses import replace

lazy import networkx as nx

from rpsm_bridge.errors import LimitError, StudyError
from rpsm_bridge.plan.types import CovariatePlan, CovariateRule, Omission, VariableSpec
from rpsm_bridge.relational.back_doors import is_constant_within
from rpsm_bridge.relational.paths import Path, Variable, enumerate_paths, list_blocking_paths
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Aggregate

MAX_COVARIATES = 3_000


def plan_covariates(rule: CovariateRule) -> CovariatePlan:
    """Plan every path within the threshold that ends on a confounder, degrees and identifiers."""
    paths = enumerate_paths(rule.schema, rule.unit, rule.hops)
    origins = {
        Variable(path, name): f"confounder {item}.{name} at {path.hops} hops"
        for path in paths
        for item, name in rule.confounders
        if path.terminal == item
    }
    for variable in rule.included_variables:
        origins.setdefault(variable, "listed under include")
    for path in rule.exposure_paths:
        for name in (name for item, name in rule.confounders if item == path.terminal):
            origins.setdefault(Variable(path, name), "confounder along the path of the exposure")
    reached = {variable.attribute for variable in origins}
    omitted = []
    for attribute in (attribute for attribute in rule.confounders if attribute not in reached):
        if rule.extends_hops:
            for path in _find_shortest_paths(rule, attribute):
                origins[Variable(path, attribute.name)] = f"shortest path to {attribute}"
        else:
            reason = Reason(ReasonCode.UNREACHABLE, (rule.hops, attribute.item))
            omitted.append(Omission(str(attribute), attribute, reason))
    origins = _remove_conflicts(rule, origins, omitted)
    specs = [
        spec
        for variable, origin in origins.items()
        for spec in expand_variable(variable, rule.aggregates, origin)
    ]
    # Without a confounder on it, a relationship's row count is the degree of the longer path.
    complete_paths = (
        path for path in paths if not path.ends_on_relationship or path.hops == rule.hops
    )
    degree_paths = [*(spec.path for spec in specs), *complete_paths] if rule.degree else []
    specs += _plan_degrees(rule, [*degree_paths, *rule.exposure_paths * rule.degree], omitted)
    if rule.blocking:
        identifier_paths = {spec.path for spec in specs if spec.kind == "identifier"}
        specs += _plan_blocks(rule, identifier_paths, omitted)
    return _prune_covariates(rule, specs, omitted)


def _build_reason(conflict: str) -> Reason:
    return Reason(ReasonCode.LINEAGE_CONFLICT, (conflict,))


def _remove_conflicts(
    rule: CovariateRule, origins: dict[Variable, str], omitted: list[Omission]
) -> dict[Variable, str]:
    """Move the variables that lineage rules out from `origins` to `omitted`."""
    retained = {}
    for variable, origin in origins.items():
        if rule.lineage and (conflict := rule.lineage.find_conflict(variable.path, variable.name)):
            omitted.append(Omission(str(variable), variable.attribute, _build_reason(conflict)))
        else:
            retained[variable] = origin
    return retained


def check_conflicts(plan: CovariatePlan) -> None:
    """Raise for a confounder that lineage rules out on every one of its paths."""
    conflicts = [
        entry for entry in plan.omitted if entry.reason.code == ReasonCode.LINEAGE_CONFLICT
    ]
    usable = {Attribute(spec.path.terminal, spec.attribute or "") for spec in plan.covariates}
    usable |= {entry.source for entry in plan.omitted if entry.source and entry not in conflicts}
    for entry in conflicts:
        if entry.source and entry.source not in usable:
            raise StudyError(
                f"{entry.source} cannot be a confounder: as {entry.name}, {entry.reason}. "
                "Remove it from that list."
            )


def _plan_degrees(
    rule: CovariateRule, default_paths: list[Path], omitted: list[Omission]
) -> list[VariableSpec]:
    lineage, specs = rule.lineage, []
    origins = dict.fromkeys(
        [*default_paths, *rule.included_degrees], "how many instances the path reaches"
    )
    if lineage:
        origins |= dict.fromkeys(lineage.list_treatment_paths(), "the treatment is built along it")
    for path in (path for path in origins if path.reaches_many):
        spec = VariableSpec("degree", path, origin=origins[path])
        conflict = lineage and lineage.find_conflict(path, None)
        if lineage and not conflict and path not in rule.included_degrees:
            conflict = lineage.find_degree_conflict(path)
        if conflict:
            omitted.append(spec.record_omission(_build_reason(conflict)))
        else:
            specs.append(spec)
    return specs


def _plan_blocks(
    rule: CovariateRule, included_paths: set[Path], omitted: list[Omission]
) -> list[VariableSpec]:
    """Skip the unit of a panel: a fixed effect per unit conditions on its later rows."""
    paths, specs = list_blocking_paths(rule.schema, rule.unit), []
    for path in (path for path in paths if path not in included_paths):
        spec = VariableSpec(
            "identifier", path, origin=f"blocks on {path.terminal} and all above it"
        )
        exposed = (
            other for other in rule.exposure_paths if other.steps[: len(path.steps)] == path.steps
        )
        if path in rule.subject_paths:
            conflict = "would bring in later rows of the panel's unit; `include` can add it"
            omitted.append(spec.record_omission(_build_reason(conflict)))
        elif exposure_path := next(exposed, None):
            omitted.append(
                spec.record_omission(Reason(ReasonCode.EXPOSURE_BLOCK, (exposure_path,)))
            )
        else:
            specs.append(spec)
            continue
        upper_paths = list_blocking_paths(rule.schema, path.terminal)
        paths += [Path(rule.unit, path.steps + upper.steps) for upper in upper_paths]
    return specs


def expand_variable(
    variable: Variable, aggregates: tuple[Aggregate, ...] = (), origin: str = ""
) -> list[VariableSpec]:
    path = variable.path
    if variable.is_identifier and not path.reaches_many:
        return [VariableSpec("identifier", path, origin=origin)]
    if variable.is_identifier:
        raise StudyError(f"{variable} cannot be an identifier: the path reaches many instances.")
    if not path.reaches_many:
        return [VariableSpec("value", path, variable.name, origin=origin)]
    return [
        VariableSpec("aggregate", path, variable.name, aggregate, origin)
        for aggregate in aggregates
    ]


def normalize_covariate_name(name: str) -> str:
    """Remove spaces from `name`, and write `User.Age` as `[User].Age`."""
    name = "".join(name.split())
    return name if "[" in name else "[" + name.replace(".", "].", 1)


def check_exclusions(rule: CovariateRule) -> None:
    """Raise for an entry of `exclude` that names no covariate, since it would have no effect."""
    if not rule.exclude:
        return
    unpruned = plan_covariates(replace(rule, exclude=(), blocking=True))
    names = {name for spec in unpruned.covariates for name in (spec.name, spec.source)}
    omitted_names = [omission.name for omission in unpruned.omitted]
    names |= {part for name in omitted_names for part in (name, name.partition("(")[2][:-1])}
    valid_names = set(map(normalize_covariate_name, names))
    for text in rule.exclude:
        if normalize_covariate_name(text) not in valid_names:
            raise StudyError(
                f"`exclude` lists {text!r}, which is not a covariate of this study. "
                + suggest_name(text, sorted(names))
            )


def _find_shortest_paths(rule: CovariateRule, attribute: Attribute) -> list[Path]:
    graph = nx.Graph((step.start, step.relationship) for step in rule.schema.steps)
    graph.add_node(rule.unit)
    hops = nx.single_source_shortest_path_length(graph, rule.unit).get(attribute.item)
    if hops is None:
        raise StudyError(
            f"The confounder {attribute} cannot be used: no relationship leads from {rule.unit} "
            f"to {attribute.item}. Add the relationship, or remove the confounder."
        )
    paths = enumerate_paths(rule.schema, rule.unit, hops)
    return [path for path in paths if path.terminal == attribute.item]


def _prune_covariates(
    rule: CovariateRule, specs: list[VariableSpec], omitted: list[Omission]
) -> CovariatePlan:
    excluded_names = set(map(normalize_covariate_name, rule.exclude))

    def is_excluded(spec: VariableSpec) -> bool:
        return not excluded_names.isdisjoint(
            map(normalize_covariate_name, (spec.name, spec.source))
        )

    blocks = [spec for spec in specs if spec.kind == "identifier" and not is_excluded(spec)]
    retained = []
    for spec in specs:
        determining = (
            block for block in blocks if is_constant_within(spec.path, block.path, rule.timed)
        )
        if is_excluded(spec):
            omitted.append(spec.record_omission(Reason(ReasonCode.EXCLUDED)))
        elif spec.kind != "identifier" and (block := next(determining, None)):
            reason = Reason(ReasonCode.DETERMINED_BY_BLOCK, (block.name,))
            omitted.append(spec.record_omission(reason))
        else:
            retained.append(spec)
    if len(retained) > MAX_COVARIATES:
        raise LimitError(
            f"{rule.hops} hops give {len(retained):,} covariates; the limit is "
            f"{MAX_COVARIATES:,}. Lower `hops`, or list fewer confounders or aggregates."
        )
    return CovariatePlan(tuple(retained), tuple(omitted))
