"""The effects on a survival outcome: hazard ratios, restricted means and curves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rpsm_bridge.design.restriction import select_model_rows
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.estimators.doubly_robust import list_adjusted_effects
from rpsm_bridge.estimation.survival_adjusted import (
    fit_adjusted_log_hazard_ratio,
    fit_adjusted_restricted_mean_difference,
)
from rpsm_bridge.estimation.survival_cox import fit_log_hazard_ratio, linearize_log_hazard_ratio
from rpsm_bridge.estimation.survival_curves import (
    CurvePoint,
    estimate_survival_curves,
    fit_restricted_mean_difference,
)
from rpsm_bridge.estimation.survival_risk_sets import build_risk_sets
from rpsm_bridge.estimation.types import EffectFit, EstimationTask, Measure, Outcome
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand


def fit_survival_effects(task: EstimationTask) -> list[EffectFit]:
    """Fit both measures, adjusted for covariates, for the primary and each requested estimand."""
    events, horizon = task.outcome.has_event, task.outcome.horizon

    @cache
    def fit_effect(estimand: Estimand, measure: Measure) -> EffectFit:
        if measure == "hazard ratio":
            return fit_adjusted_log_hazard_ratio(task, events, estimand)
        return fit_adjusted_restricted_mean_difference(task, events, estimand, horizon)

    return [
        replace(fit_effect(item.estimand, item.measure), term=item.term, measure=item.measure)
        for item in list_adjusted_effects(task, measure_count=2)
    ]


def fit_weighted_survival_effect(task: EstimationTask, effect: EffectFit) -> EffectFit:
    """Fit `effect` from the design's weights alone."""
    arguments = task.matched_outcome, task.matched_events, task.matched_sets, effect.estimand
    if effect.measure == "hazard ratio":
        coefficient = fit_log_hazard_ratio(*arguments)
    else:
        coefficient = fit_restricted_mean_difference(*arguments, task.outcome.horizon)
    if coefficient is None:
        return replace(effect, reason=Reason(ReasonCode.NO_EVENTS))
    return replace(effect, coefficient=replace(coefficient, network=task.matched_network))


def build_pseudo_value_task(
    task: EstimationTask, estimand: Estimand, subgroups: Sequence[Bools]
) -> EstimationTask:
    """Return a task whose weighted difference in each subgroup is that one's log hazard ratio.

    The outcome is missing outside `subgroups`, and in any whose ratio is 0 or infinite.
    """
    sample, outcome = task.sample, task.outcome
    values = np.full(len(sample.treated), np.nan)
    for is_member in subgroups:
        units = np.flatnonzero(is_member & sample.is_modelled)
        arguments = sample.treated[units], task.design.weights[estimand][units]
        times, events = outcome.values[units], outcome.has_event[units]
        if fit := linearize_log_hazard_ratio(times, events, *arguments):
            values[units] = fit.compute_pseudo_values(*arguments)
    if (has_value := ~np.isnan(values)).any():
        sample = select_model_rows(sample, has_value)
    return replace(task, sample=sample, outcome=Outcome(outcome.name, values))


def estimate_curves(task: EstimationTask) -> list[CurvePoint]:
    return estimate_survival_curves(
        task.matched_outcome,
        task.matched_events,
        task.matched_sets,
        task.design.reported_estimand,
        task.outcome.horizon,
        task.settings.alpha,
    )


def compute_naive_hazard_ratio(task: EstimationTask) -> float | None:
    """Compare all eligible units, with only their sampling weights."""
    sample, units = task.sample, np.flatnonzero(task.sample.eligible)
    weights = sample.base_weights[units]
    sets = MatchedSets(
        np.zeros_like(units), sample.treated[units], [np.arange(len(units))], {"ATE": weights}
    )
    coefficient = fit_log_hazard_ratio(
        task.outcome.values[units], task.outcome.has_event[units], sets, "ATE"
    )
    return float(np.exp(coefficient.value)) if coefficient else None


def compute_martingale_residuals(outcome: Outcome, is_included: Bools) -> Floats:
    """Return each event less the Nelson-Aalen hazard at its time: one number for imputation."""
    times, events = outcome.values[is_included], outcome.has_event[is_included]
    risk = build_risk_sets(times, events, np.zeros_like(events), np.ones(len(times)))
    residuals = np.full(len(is_included), np.nan)
    residuals[is_included] = events - (risk.failed[0] / risk.at_risk[0]).cumsum()[risk.time_indices]
    return residuals
