"""The estimates stage: each outcome of the plan under one design."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.recipients import build_exposure_data
from rpsm_bridge.design.restriction import exclude_missing_outcomes
from rpsm_bridge.design.sample import build_sample
from rpsm_bridge.design.types import AnalysisSample, Design
from rpsm_bridge.diagnostics.randomisation import compute_permutation_p_value
from rpsm_bridge.errors import DesignError
from rpsm_bridge.estimation.effects import (
    OutcomeEffects,
    estimate_outcome_effects,
    pool_imputed_effects,
)
from rpsm_bridge.estimation.estimators.survival import compute_martingale_residuals
from rpsm_bridge.estimation.imputation import count_missing_values, draw_imputations
from rpsm_bridge.estimation.network import find_tie_network
from rpsm_bridge.estimation.outcomes import build_outcome, check_outcome
from rpsm_bridge.estimation.subgroups import build_subgroups
from rpsm_bridge.estimation.survival_curves import select_horizon
from rpsm_bridge.estimation.types import EstimationTask
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.variables.evaluate import evaluate_variable

type DesignFunction = Callable[[AnalysisSample], Design]


def estimate_plan_effects(
    plan: AnalysisPlan,
    dataset: Dataset,
    sample: AnalysisSample,
    design: Design,
    repeat_design: DesignFunction,
) -> tuple[OutcomeEffects, ...]:
    """Estimate every outcome. `repeat_design` is called only for imputed samples."""
    settings, results = plan.inference, []
    network = find_tie_network(plan.data.schema, dataset) if settings.network_errors else None
    exposure = build_exposure_data(plan.exposure, dataset) if plan.exposure else None
    subgroups = tuple(
        build_subgroups(name, evaluate_variable(variable, dataset), sample.eligible)
        for name, variable in settings.subgroups.items()
    )
    for spec in plan.outcomes:
        outcome = build_outcome(spec, dataset)
        try:
            observed = exclude_missing_outcomes(sample, design, ~np.isnan(outcome.values))
            task = EstimationTask(
                sample=observed[0],
                design=observed[1],
                outcome=outcome,
                settings=settings,
                network=network,
                exposure=exposure,
                subgroups=subgroups if spec.role == "primary" else (),
            )
            results.append(_estimate_task(plan, dataset, task, repeat_design))
        except DesignError as error:
            if len(plan.outcomes) == 1:
                raise
            raise DesignError(f"For the outcome {spec.name}: {error}") from None
    return tuple(results)


def _estimate_task(
    plan: AnalysisPlan, dataset: Dataset, task: EstimationTask, repeat_design: DesignFunction
) -> OutcomeEffects:
    settings = plan.inference
    check_outcome(task)
    if task.outcome.events is not None:
        horizon = settings.horizon or select_horizon(
            task.matched_outcome, task.matched_sets.treated
        )
        task = replace(task, outcome=replace(task.outcome, horizon=horizon))
    if settings.imputations and (missing := count_missing_values(task.sample, dataset)):
        tasks = (
            replace(task, sample=sample, design=_fix_estimand(repeat_design(sample), task.design))
            for sample in _draw_samples(plan, dataset, task, list(missing))
        )
        imputed = {str(name): count for name, count in missing.items()}
        effects = replace(pool_imputed_effects(task, tasks), imputed=imputed)
    else:
        effects = estimate_outcome_effects(task)
    if settings.permutations and task.design.structure == "one_to_k":
        p_value = compute_permutation_p_value(
            task.matched_sets, task.matched_outcome, settings.permutations, settings.seed
        )
        effects = replace(effects, permutation_p_value=p_value)
    return effects


def _fix_estimand(design: Design, saved_design: Design) -> Design:
    """Give an imputation the saved design's primary estimand, so that one estimand is pooled."""
    estimand = saved_design.reported_estimand
    if estimand in saved_design.unsupported:
        return replace(design, unsupported={**design.unsupported, **saved_design.unsupported})
    unsupported = {name: reason for name, reason in design.unsupported.items() if name != estimand}
    return replace(design, primary_estimand=estimand, unsupported=unsupported)


def _draw_samples(
    plan: AnalysisPlan, dataset: Dataset, task: EstimationTask, attributes: list[Attribute]
) -> Iterator[AnalysisSample]:
    sample, outcome = task.sample, task.outcome
    # Without the units that lack this outcome, a block can have one group.
    if not np.array_equal(sample.modelled_units, sample.exclusions.retained_units):
        sample = build_sample(dataset, sample.covariates, plan.design, has_outcome=sample.eligible)
    return draw_imputations(
        sample,
        dataset,
        plan.covariates,
        attributes,
        outcome.values
        if outcome.events is None
        else compute_martingale_residuals(outcome, sample.eligible),
        count=plan.inference.imputations,
        seed=plan.inference.seed,
    )
