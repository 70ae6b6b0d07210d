"""Effects in a named population, from the matching weights alone."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.clusters import count_effective_groups
from rpsm_bridge.estimation.estimators.survival import fit_weighted_survival_effect
from rpsm_bridge.estimation.estimators.within_sets import fit_within_sets
from rpsm_bridge.estimation.measures import compare_means, list_requested_effects
from rpsm_bridge.estimation.regression import fit_coefficient
from rpsm_bridge.estimation.types import Coefficient, EffectFit, EstimationTask
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.reasons import Reason
from rpsm_bridge.study.options import Estimand


def fit_weighted_effects(task: EstimationTask) -> list[EffectFit]:
    """Fit the weighted difference in means, and for a binary outcome the ratios."""
    # A design without sets has no other estimate, so its own estimand comes first.
    own_estimand = [task.design.primary_estimand] * (task.design.structure == "weights")
    return [
        _fit_effect(task, effect)
        for estimand in dict.fromkeys([*own_estimand, *task.settings.estimands])
        for effect in list_requested_effects(task, estimand)
    ]


def fit_unadjusted_effects(task: EstimationTask) -> list[EffectFit]:
    """Fit the primary estimand without a model, unless another estimator already does."""
    estimand = task.design.reported_estimand
    if not task.compares_unit_outcomes:
        return []
    if "weighted" in task.settings.estimators or (estimand == "ATO" and task.has_within_set_test):
        return []
    effects = list_requested_effects(task, estimand)
    return [_fit_effect(task, replace(effect, term="weighted")) for effect in effects]


def _fit_effect(task: EstimationTask, effect: EffectFit) -> EffectFit:
    if effect.reason:
        return effect
    if task.outcome.events is not None:
        return fit_weighted_survival_effect(task, effect)
    sets, outcome, estimand = task.matched_sets, task.matched_outcome, effect.estimand
    if effect.scale == "identity":
        coefficient = fit_weighted_difference(sets, outcome, estimand)
    else:
        weights = sets.compute_weights(estimand)
        risks = [float(np.average(outcome[arm], weights=weights[arm])) for arm in sets.arms]
        if isinstance(ratio := compare_means(effect.measure, *risks), Reason):
            return replace(effect, reason=ratio)
        # By the delta method, the ratio varies as the difference in the rescaled outcome.
        slopes = np.where(sets.treated, ratio.treated_slope, ratio.control_slope)
        coefficient = fit_weighted_difference(sets, outcome * slopes, estimand)
        coefficient = replace(coefficient, value=ratio.value)
    return replace(effect, coefficient=replace(coefficient, network=task.matched_network))


def fit_weighted_difference(sets: MatchedSets, outcome: Floats, estimand: Estimand) -> Coefficient:
    weights = sets.compute_weights(estimand)
    scaled_outcome, scaled_treatment = (
        np.sqrt(weights) * (values - np.average(values, weights=weights))
        for values in (outcome, sets.treated)
    )
    coefficient = fit_coefficient(sets, scaled_outcome, scaled_treatment, absorbed_count=1)
    # The weighted fit's own classical error assumes precision weights, which these are not.
    within = fit_within_sets(sets, outcome)
    noise_variance = within.residuals @ within.residuals / max(1, within.residual_df)
    inverse_size = sum(1 / size for size in sets.compute_effective_sizes(estimand))
    variances = [
        np.bincount(groups, weights * scaled_treatment**2)
        for groups in sets.groupings or [sets.sets]
    ]
    return replace(
        coefficient,
        classical_error=float(np.sqrt(noise_variance * inverse_size)),
        residuals=within.residuals,
        effective_set_count=min(map(count_effective_groups, variances)),
    )
