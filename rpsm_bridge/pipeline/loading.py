"""Reading a study's tables, and planning again if they show a cluster-assigned treatment."""

from rpsm_bridge.pipeline.assignment import (
    build_cluster_dataset,
    find_assignment_path,
)
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.study import Study


def load_study(study: Study, plan: AnalysisPlan) -> tuple[AnalysisPlan, PipelineState]:
    """Run the first stage of `plan`. If treatment is constant within clusters, match those."""
    state = execute_plan(plan, until="dataset")
    if (path := find_assignment_path(plan, state.dataset)) is None:
        return plan, state
    plan = build_plan(study, reads_outcomes=bool(plan.data.outcomes), assignment=path)
    return plan, PipelineState(dataset=build_cluster_dataset(plan, state.dataset))
