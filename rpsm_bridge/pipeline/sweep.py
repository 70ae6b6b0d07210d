"""The primary estimate again under neighbouring settings."""

from dataclasses import replace
from typing import Any

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DesignError, LimitError, StudyError
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan
from rpsm_bridge.plan.build import build_plan, check_descendants
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.relational.paths import Path, list_blocking_paths
from rpsm_bridge.results.record import SweepRow
from rpsm_bridge.runtime.parallel import map_tasks
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.study import Study

ERROR_CODES = {
    StudyError: ReasonCode.INVALID_SETTING,
    DesignError: ReasonCode.INFEASIBLE_DESIGN,
    LimitError: ReasonCode.SIZE_LIMIT,
}


def run_sweep(study: Study, plan: AnalysisPlan, dataset: Dataset) -> list[SweepRow]:
    """Change one setting at a time. A variant that cannot run keeps its row, with the reason."""
    if not study.relationships:
        return []
    nearby_hops = (study.hops + change for change in (-4, -2, 2))
    changes: list[tuple[str, Any]] = [("hops", hops) for hops in nearby_hops if hops >= 0]
    choices = (("mean",), Study.model_fields["aggregates"].default)
    changes += [
        ("aggregates", names)
        for names in choices
        if set(names) != set(plan.covariate_rule.aggregates)
    ]
    changes.append(("degree", not study.degree))
    if list_blocking_paths(study.relational_schema, plan.covariate_rule.unit):
        changes.append(("blocking", not study.blocking))
    return list(
        map_tasks(
            _run_variant, changes, shared=(study, plan.assignment, dataset), description="Sweep"
        )
    )


def _run_variant(
    study: Study, assignment: Path | None, dataset: Dataset, change: tuple[str, Any]
) -> SweepRow:
    setting, value = change
    label = f"{setting}: {', '.join(value) if isinstance(value, tuple) else str(value).lower()}"
    try:
        plan = build_plan(study.replace(**{setting: value}), validate=False, assignment=assignment)
        check_descendants(plan.causal_check)
        settings = replace(plan.inference, estimands=(), permutations=0, subgroups={})
        plan = replace(plan, inference=settings, outcomes=plan.outcomes[:1])
        state = execute_plan(plan, until="effects", state=PipelineState(dataset=dataset))
    except (DesignError, LimitError, StudyError) as error:
        return SweepRow(
            change=label,
            estimate=None,
            ci=None,
            p_value=None,
            n_matched=None,
            note=str(error),
            reason_code=ERROR_CODES[type(error)].value,
        )
    primary = state.effects[0].primary
    return SweepRow(
        change=label,
        estimate=primary.estimate,
        ci=primary.ci,
        p_value=primary.p_value,
        n_matched=int(state.design.matched.sum()),
        note=primary.note,
        reason_code=primary.reason_code,
    )
