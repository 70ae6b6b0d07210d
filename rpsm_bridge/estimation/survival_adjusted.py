"""Doubly robust survival effects. They are the ones to report as `adjusted`.

The weighted estimates of `survival_cox` and `survival_curves` rest on the design alone, and reject
too often when the score misses a non-linear confounder. To first order each is a weighted
difference in mean pseudo-values, so the doubly robust estimator of a numeric outcome applies.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rpsm_bridge.estimation.estimators.doubly_robust import fit_doubly_robust_effects
from rpsm_bridge.estimation.survival_cox import linearize_log_hazard_ratio
from rpsm_bridge.estimation.survival_curves import linearize_restricted_mean_difference
from rpsm_bridge.estimation.survival_risk_sets import Linearization
from rpsm_bridge.estimation.types import EffectFit, EstimationTask, Outcome
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand


def fit_adjusted_log_hazard_ratio(
    task: EstimationTask, events: Bools, estimand: Estimand
) -> EffectFit:
    """Fit the marginal log hazard ratio, corrected for the imbalance that the design leaves.

    Parameters
    ----------
    task
        The design, with the follow-up times as the values of its outcome.
    events
        An entry per unit of the sample: True where follow-up ended in the event.
    estimand
        Selects the weights.

    Returns
    -------
    EffectFit
        The term `adjusted` on the log scale, whose `measure` the caller sets. It has a reason in
        place of a coefficient if the overlap, the events or the units are too few.
    """
    fit = _fit_pseudo_values(task, events, estimand, linearize_log_hazard_ratio)
    return replace(fit, scale="log")


def fit_adjusted_restricted_mean_difference(
    task: EstimationTask, events: Bools, estimand: Estimand, horizon: float
) -> EffectFit:
    """Fit the difference in restricted mean survival, corrected in the same way.

    Parameters
    ----------
    task, events, estimand
        As for `fit_adjusted_log_hazard_ratio`.
    horizon
        The upper limit of the integral. `select_horizon` gives a default.

    Returns
    -------
    EffectFit
        As for `fit_adjusted_log_hazard_ratio`, on the identity scale.

    Raises
    ------
    DesignError
        If `is_horizon_supported` is false.
    """
    linearize = partial(linearize_restricted_mean_difference, horizon=horizon)
    return _fit_pseudo_values(task, events, estimand, linearize)


def _fit_pseudo_values(
    task: EstimationTask,
    events: Bools,
    estimand: Estimand,
    linearize: Callable[[Floats, Bools, Bools, Floats], Linearization | None],
) -> EffectFit:
    unfitted = EffectFit(term="adjusted", estimand=estimand, measure="difference")
    if reason := task.design.unsupported.get(estimand):
        return replace(unfitted, reason=reason)
    # Unmatched units have weight 0, and still inform the outcome model.
    units = task.sample.modelled_units
    treated, weights = task.sample.treated[units], task.design.weights[estimand][units]
    if not (fit := linearize(task.outcome.values[units], events[units], treated, weights)):
        return replace(unfitted, reason=Reason(ReasonCode.NO_EVENTS))
    values = np.full(len(events), np.nan)
    values[units] = fit.compute_pseudo_values(treated, weights)
    numeric_task = replace(
        task,
        outcome=Outcome(task.outcome.name, values),
        design=replace(task.design, primary_estimand=estimand),
        settings=replace(task.settings, estimands=()),
    )
    return fit_doubly_robust_effects(numeric_task)[0]
