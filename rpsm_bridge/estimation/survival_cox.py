"""The marginal hazard ratio: a weighted Cox model whose one regressor is the treatment."""

import numpy as np
lazy from scipy.optimize import brentq

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.survival_risk_sets import (
    Linearization,
    build_risk_sets,
    build_survival_coefficient,
)
from rpsm_bridge.estimation.types import Coefficient
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.study.options import Estimand

_MAX_LOG_RATIO = 100.0
# The weight of an empty risk set, which avoids 0 / 0.
_MIN_RISK = 1e-200


def fit_log_hazard_ratio(
    times: Floats, events: Bools, sets: MatchedSets, estimand: Estimand
) -> Coefficient | None:
    """Fit the logarithm of the hazard ratio of treated units to controls, with Efron's ties.

    Parameters
    ----------
    times
        The finite follow-up time of each unit of `sets`.
    events
        True where follow-up ended in the event, and False where it was censored.
    sets
        Supplies the weights, which include any sampling weights, and the groupings of the error.
    estimand
        Selects the weights.

    Returns
    -------
    Coefficient or None
        For an `EffectFit` with `scale="log"`. The clustered error is that of R's `coxph` with
        `cluster`, times the square root of G / (G - 1) for G groups. None if the ratio is 0 or
        infinite, because one arm has no event while the other is at risk.
    """
    fit = linearize_log_hazard_ratio(times, events, sets.treated, sets.compute_weights(estimand))
    return build_survival_coefficient(sets, estimand, fit) if fit else None


def linearize_log_hazard_ratio(
    times: Floats, events: Bools, treated: Bools, weights: Floats
) -> Linearization | None:
    """Solve the score equation. The derivatives are score residuals over the information."""
    risk = build_risk_sets(times, events, treated, weights)
    if not ((risk.failed > 0) & (risk.at_risk[::-1] > 0)).any(axis=1).all():
        return None
    # Efron: each of d tied events is a step, and step k removes k / d of them from the risk set.
    # A time without a weighted event is one step of weight 0.
    is_tied = risk.events & (weights > 0)
    step_counts = np.maximum(np.bincount(risk.time_indices, is_tied), 1).astype(np.intp)
    step_indices = np.repeat(np.arange(len(risk.times)), step_counts)
    step_ties = step_counts[step_indices]
    ranks = np.arange(len(step_indices)) - (step_counts.cumsum() - step_counts)[step_indices]
    fractions = ranks / step_ties
    step_weights = risk.failed.sum(axis=0)[step_indices] / step_ties
    control_risk, treated_risk = np.maximum(
        risk.at_risk[:, step_indices] - fractions * risk.failed[:, step_indices], _MIN_RISK
    )

    def compute_treated_shares(log_ratio: float) -> Floats:
        return treated_risk / (treated_risk + control_risk * np.exp(-log_ratio))

    value = brentq(
        lambda log_ratio: risk.failed[1].sum() - step_weights @ compute_treated_shares(log_ratio),
        -_MAX_LOG_RATIO,
        _MAX_LOG_RATIO,
    )
    shares, ratio = compute_treated_shares(value), np.exp(value)
    information = step_weights @ (shares * (1 - shares))
    hazards = step_weights / (control_risk + ratio * treated_risk)

    def integrate_hazard(step_values: Floats) -> Floats:
        """Integrate `step_values` against a control's hazard, over each unit's time at risk."""
        totals = np.bincount(step_indices, hazards * step_values).cumsum()
        removed = np.bincount(step_indices, hazards * step_values * fractions)
        return totals[risk.time_indices] - risk.events * removed[risk.time_indices]

    expected_scores, score_variances = (
        np.where(
            treated,
            ratio * integrate_hazard((1 - shares) ** power),
            integrate_hazard((-shares) ** power),
        )
        for power in (1, 2)
    )
    mean_shares = np.bincount(step_indices, shares / step_ties)[risk.time_indices]
    scores = risk.events * (treated - mean_shares) - expected_scores
    return Linearization(float(value), scores / information, score_variances / information**2)
