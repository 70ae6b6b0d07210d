"""The one function that orders the stages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.methods import DESIGN_METHODS
from rpsm_bridge.design.restriction import apply_sampling_weights, exclude_missing_outcomes
from rpsm_bridge.design.sample import build_sample
from rpsm_bridge.design.scores import compute_scores
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.diagnostics.checks import Diagnostics, run_diagnostics
from rpsm_bridge.errors import StudyError
from rpsm_bridge.estimation.effects import OutcomeEffects
from rpsm_bridge.estimation.outcomes import build_outcome
from rpsm_bridge.pipeline.assignment import (
    check_cluster_count,
    load_plan_dataset,
)
from rpsm_bridge.pipeline.effects import estimate_plan_effects
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.runtime.arrays import Bools
from rpsm_bridge.runtime.partitions import limit_blas_threads
from rpsm_bridge.runtime.progress import time_stage
from rpsm_bridge.variables.evaluate import build_covariates
from rpsm_bridge.variables.table import CovariateTable

type Stage = Literal[
    "dataset", "covariates", "sample", "scores", "design", "effects", "diagnostics"
]
_PENDING: Any = None
_MODEL_STAGES = ("sample", "scores", "effects", "diagnostics")


@dataclass(frozen=True, kw_only=True)
class PipelineState:
    """A field per stage. It is None until that stage has run.

    The fields are typed as complete, since a caller reads only the stages that it asked for.
    """

    dataset: Dataset = _PENDING
    covariates: CovariateTable = _PENDING
    sample: AnalysisSample = _PENDING
    scores: Scores = _PENDING
    design: Design = _PENDING
    effects: tuple[OutcomeEffects, ...] = _PENDING
    diagnostics: Diagnostics = _PENDING


def execute_plan(
    plan: AnalysisPlan, *, until: Stage = "diagnostics", state: PipelineState | None = None
) -> PipelineState:
    """Run the stages up to and including `until`, skipping those that `state` already holds."""
    state = state or PipelineState()
    for stage, (label, run_stage) in _STAGES.items():
        if getattr(state, stage) is None:
            unit_count = len(state.dataset.units.treated) if stage in _MODEL_STAGES else 0
            with time_stage(label), limit_blas_threads(unit_count):
                state = replace(state, **{stage: run_stage(plan, state)})
        if stage == until:
            break
    return state


def select_observed_units(plan: AnalysisPlan, state: PipelineState) -> PipelineState:
    """Restrict the design of `state` to the units that have the primary outcome."""
    observed = exclude_missing_outcomes(state.sample, state.design, _has_outcome(plan, state))
    return replace(state, sample=observed[0], design=observed[1])


def _has_outcome(plan: AnalysisPlan, state: PipelineState) -> Bools:
    """A plan without outcomes excludes no unit for lack of one."""
    dataset = state.dataset
    if len(dataset.units.outcomes) != len(plan.data.outcomes):
        raise StudyError("A simulation needs a study with one outcome, and no survival times.")
    if not plan.outcomes:
        return np.ones(len(dataset.units.treated), np.bool_)
    return ~np.isnan(build_outcome(plan.outcomes[0], dataset).values)


def _build_sample(plan: AnalysisPlan, state: PipelineState) -> AnalysisSample:
    dataset = state.dataset
    check_cluster_count(plan, dataset)
    return build_sample(
        dataset,
        state.covariates,
        plan.design,
        has_outcome=_has_outcome(plan, state),
    )


def _build_design(plan: AnalysisPlan, state: PipelineState) -> Design:
    design = DESIGN_METHODS[plan.design.matching.method](state.sample, state.scores, plan.design)
    return apply_sampling_weights(state.sample, design)


def _estimate_effects(plan: AnalysisPlan, state: PipelineState) -> tuple[OutcomeEffects, ...]:
    def repeat_design(sample: AnalysisSample) -> Design:
        imputed = PipelineState(dataset=state.dataset, covariates=sample.covariates, sample=sample)
        return execute_plan(plan, until="design", state=imputed).design

    if not plan.outcomes:
        return ()
    return estimate_plan_effects(plan, state.dataset, state.sample, state.design, repeat_design)


def _run_diagnostics(plan: AnalysisPlan, state: PipelineState) -> Diagnostics:
    effects = state.effects[0] if state.effects else None
    return run_diagnostics(plan, state.dataset, state.sample, state.design, effects)


# Each stage's label in the log, and its function.
_STAGES: dict[Stage, tuple[str, Callable[[AnalysisPlan, PipelineState], Any]]] = {
    "dataset": ("Tables", lambda plan, _: load_plan_dataset(plan)),
    "covariates": (
        "Covariates",
        lambda plan, state: build_covariates(plan.covariates, state.dataset),
    ),
    "sample": ("Sample", _build_sample),
    "scores": ("Propensity scores", lambda plan, state: compute_scores(state.sample, plan.design)),
    "design": ("Matched sets", _build_design),
    "effects": ("Estimates", _estimate_effects),
    "diagnostics": ("Diagnostics", _run_diagnostics),
}
