"""Matched comparisons of the outcome after a flexible model has been subtracted from it.

Each arm's mean is the model's mean prediction in the target population, plus the arm's weighted
mean residual. The estimate is consistent if either the model or the design is right.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rpsm_bridge.design.weights import list_groupings
from rpsm_bridge.estimation.contrasts import build_coefficient
from rpsm_bridge.estimation.measures import Contrast, compare_means, list_requested_effects
from rpsm_bridge.estimation.outcome_model import AdjustedOutcome, adjust_outcome
from rpsm_bridge.estimation.types import EffectFit, EstimationTask
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.reasons import Reason
from rpsm_bridge.study.options import Estimand


@dataclass(frozen=True)
class _Weights:
    """Each has an entry per modelled unit and a sum of 1. `arms` starts with the controls."""

    arms: tuple[Floats, Floats]
    target: Floats


@dataclass(frozen=True)
class _ArmMean:
    """`value` is `loadings @ outcome`. `deviations` are the weighted, centred predictions."""

    value: float
    loadings: Floats
    deviations: Floats


def fit_doubly_robust_effects(task: EstimationTask) -> list[EffectFit]:
    return fit_model_effects(task, adjust_outcome(task))


def fit_model_effects(task: EstimationTask, adjusted: AdjustedOutcome | Reason) -> list[EffectFit]:
    effects = list_adjusted_effects(task)
    if isinstance(adjusted, Reason):
        return [replace(effect, reason=effect.reason or adjusted) for effect in effects]
    primary, *others = (
        effect if effect.reason else fit_adjusted_effect(task, adjusted, effect)
        for effect in effects
    )
    return [
        replace(primary, products=adjusted.term_names, reason=primary.reason or adjusted.note),
        *others,
    ]


def list_adjusted_effects(task: EstimationTask, measure_count: int = 1) -> list[EffectFit]:
    """Return the primary estimand in its first measures, then each requested estimand in all."""
    primary = list_requested_effects(task, task.design.reported_estimand)[:measure_count]
    requested = (list_requested_effects(task, name) for name in task.settings.estimands)
    return [*(replace(effect, term="adjusted") for effect in primary), *chain(*requested)]


def fit_adjusted_effect(
    task: EstimationTask,
    adjusted: AdjustedOutcome,
    effect: EffectFit,
    subgroup: Bools | None = None,
) -> EffectFit:
    """Fit `effect` for the matched units, or for those of them in `subgroup`."""
    units, fit = task.sample.modelled_units, adjusted.model.fit
    weights = _compute_weights(task, effect.estimand, subgroup)
    control, treated = (_estimate_arm_mean(task, adjusted, weights, arm) for arm in (0, 1))
    # The model can give a positive risk to an arm without events.
    observed_means = (float(arm @ task.outcome.values[units]) for arm in weights.arms)
    if isinstance(contrast := compare_means(effect.measure, *observed_means), Contrast):
        contrast = compare_means(effect.measure, control.value, treated.value)
    if isinstance(contrast, Reason):
        return replace(effect, reason=contrast)
    value, control_slope, treated_slope = contrast
    coefficient = build_coefficient(
        value,
        treated_slope * treated.loadings - control_slope * control.loadings,
        treated_slope * treated.deviations - control_slope * control.deviations,
        fit,
        list_groupings(task.sample, task.design, units),
        len(adjusted.term_names),
        has_precision_weights=adjusted.has_precision_weights,
    )
    is_matched = task.design.matched[units]
    model_effect = value - (weights.arms[1] - weights.arms[0]) @ fit.residuals
    return replace(
        effect,
        coefficient=replace(
            coefficient,
            set_count=min(coefficient.set_count, int(task.matched_sets.groupings[0].max()) + 1),
            network=task.network.select_units(task.sample.is_modelled) if task.network else None,
        ),
        adjusted_outcome=(fit.residuals + model_effect * task.sample.treated[units])[is_matched],
    )


def _compute_weights(task: EstimationTask, estimand: Estimand, subgroup: Bools | None) -> _Weights:
    sample, units = task.sample, task.sample.modelled_units
    is_member = task.design.matched if subgroup is None else task.design.matched & subgroup
    design_weights = task.design.weights[estimand] * is_member
    control, treated, population = (
        weights[units] / weights[units].sum()
        for weights in (
            design_weights * ~sample.treated,
            design_weights * sample.treated,
            sample.base_weights * is_member,
        )
    )
    targets = {"ATT": treated, "ATC": control, "ATO": (control + treated) / 2, "ATE": population}
    return _Weights((control, treated), targets[estimand])


def _estimate_arm_mean(
    task: EstimationTask, adjusted: AdjustedOutcome, weights: _Weights, arm: int
) -> _ArmMean:
    units, model = task.sample.modelled_units, adjusted.model
    treated, outcome = task.sample.treated[units], task.outcome.values[units]
    system, target, arm_weights = model.fit.system, weights.target, weights.arms[arm]
    effect_indices, effect_columns = model.effect_columns
    changes = arm - 1.0 * treated
    column_means = target @ system.values
    column_means[effect_indices] += (target * changes) @ effect_columns
    slopes, intercepts = system.solve_equations(
        column_means, np.bincount(system.group, target, len(system.group_weight))
    )
    loadings = system.values @ slopes + intercepts[system.group]
    loadings += system.residualize_vector(arm_weights / system.weights)
    effects = effect_columns @ model.fit.slopes[effect_indices]
    predictions = outcome - model.fit.residuals + changes * effects
    return _ArmMean(
        float(target @ predictions + arm_weights @ model.fit.residuals),
        loadings * system.weights,
        target * (predictions - target @ predictions),
    )
