"""Weighted Kaplan-Meier curves, and the restricted mean survival time: the area below them."""

from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import DesignError
from rpsm_bridge.estimation.survival_risk_sets import (
    Linearization,
    RiskSets,
    build_risk_sets,
    build_survival_coefficient,
    compute_clustered_error,
    count_error_groups,
)
from rpsm_bridge.estimation.types import Coefficient
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.study.options import Estimand

MIN_AT_RISK = 10
MIN_SHARE_AT_RISK = 0.05
MAX_GRID_STEPS = 30


class CurvePoint(TypedDict):
    """One arm at one time of the grid. `at_risk` counts units, without weights.

    The error and the limits are None if the design has one error group.
    """

    treated: bool
    time: float
    survival: float
    std_error: float | None
    conf_low: float | None
    conf_high: float | None
    at_risk: int


@dataclass(frozen=True)
class _KaplanMeier:
    """One arm's curve. `is_member` has an entry per unit, and the other arrays one per time.

    `inverse_survivors` is 1 over the weight that survives a time, or 0 if none does.
    """

    risk: RiskSets
    is_member: Bools
    hazards: Floats
    survival: Floats
    inverse_survivors: Floats

    def differentiate_by_weights(self, tails: Floats) -> Floats:
        """Return the derivative of a linear functional of the curve by each unit's weight.

        `tails` holds, per time, the part of the functional that lies at or after that time.
        """
        slopes, indices = tails * self.inverse_survivors, self.risk.time_indices
        expected = (slopes * self.hazards).cumsum()
        return self.is_member * (expected[indices] - self.risk.events * slopes[indices])

    def compute_derivative_variances(self, tails: Floats) -> Floats:
        """Return each unit's term of Greenwood's variance, for a weight of 1."""
        terms = (tails * self.inverse_survivors) ** 2 * self.hazards * (1 - self.hazards)
        return self.is_member * terms.cumsum()[self.risk.time_indices]


def _fit_kaplan_meier(
    times: Floats, events: Bools, treated: Bools, weights: Floats
) -> list[_KaplanMeier]:
    """Return the curve of the controls, then that of the treated."""
    risk = build_risk_sets(times, events, treated, weights)
    hazards, inverse_survivors = (
        np.divide(numerator, denominator, out=np.zeros_like(denominator), where=denominator > 0)
        for numerator, denominator in ((risk.failed, risk.at_risk), (1, risk.at_risk - risk.failed))
    )
    survival = np.cumprod(1 - hazards, axis=1)
    return [
        _KaplanMeier(risk, treated == arm, hazards[arm], survival[arm], inverse_survivors[arm])
        for arm in (0, 1)
    ]


def select_horizon(times: Floats, treated: Bools) -> float:
    """Return the last time at which each arm has 10 units and 5% of its units at risk.

    An arm of fewer than 20 units needs half of them. The time is rounded down to two significant
    digits unless 10 units share it, so that it is not one unit's own time.

    Parameters
    ----------
    times
        The non-negative follow-up time of each unit.
    treated
        The arm of each unit. Both arms must occur.

    Returns
    -------
    float
        The default horizon. It is independent of the weights, so every estimand shares it.
    """
    limits = []
    for arm_times in (times[treated], times[~treated]):
        size = len(arm_times)
        count = int(np.ceil(max(min(MIN_AT_RISK, size / 2), MIN_SHARE_AT_RISK * size)))
        limits.append(float(np.partition(arm_times, -count)[-count]))
    if np.count_nonzero(times == min(limits)) >= MIN_AT_RISK:
        return min(limits)
    return float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(repr(min(limits))))


def is_horizon_supported(
    times: Floats, events: Bools, sets: MatchedSets, estimand: Estimand, horizon: float
) -> bool:
    """Return whether both curves are defined up to `horizon`.

    A curve is defined up to its arm's longest follow-up, and beyond it if the curve has reached 0.
    The parameters are those of `fit_restricted_mean_difference`.
    """
    return _has_follow_up(times, events, sets.treated, sets.compute_weights(estimand), horizon)


def _has_follow_up(
    times: Floats, events: Bools, treated: Bools, weights: Floats, horizon: float
) -> bool:
    return all(
        arm.any()
        and (times[arm].max() >= horizon or events[arm & (times == times[arm].max())].all())
        for arm in (treated & (weights > 0), ~treated & (weights > 0))
    )


def _require_supported_horizon(
    times: Floats, events: Bools, treated: Bools, weights: Floats, horizon: float
) -> None:
    if not _has_follow_up(times, events, treated, weights, horizon):
        default = select_horizon(times[weights > 0], treated[weights > 0])
        raise DesignError(
            f"The horizon {horizon:g} exceeds the longest follow-up time of one treatment group. "
            f"Use a smaller horizon, such as {default:g}."
        )


def fit_restricted_mean_difference(
    times: Floats, events: Bools, sets: MatchedSets, estimand: Estimand, horizon: float
) -> Coefficient | None:
    """Fit the mean event-free time up to `horizon` of treated units, less that of controls.

    Parameters
    ----------
    times
        The finite, non-negative follow-up time of each unit of `sets`.
    events
        True where follow-up ended in the event, and False where it was censored.
    sets
        Supplies the weights, which include any sampling weights, and the groupings of the error.
    estimand
        Selects the weights.
    horizon
        The upper limit of the integral, in the unit of `times`. `select_horizon` gives a default.

    Returns
    -------
    Coefficient or None
        The difference with its infinitesimal jackknife errors. None if the data give one arm's
        mean no variance, as when it has no event before `horizon`.

    Raises
    ------
    DesignError
        If `is_horizon_supported` is false.
    """
    weights = sets.compute_weights(estimand)
    fit = linearize_restricted_mean_difference(times, events, sets.treated, weights, horizon)
    return build_survival_coefficient(sets, estimand, fit) if fit else None


def linearize_restricted_mean_difference(
    times: Floats, events: Bools, treated: Bools, weights: Floats, horizon: float
) -> Linearization | None:
    _require_supported_horizon(times, events, treated, weights, horizon)
    value, (derivatives, variances) = 0.0, np.zeros((2, len(times)))
    for sign, curve in zip(
        (-1, 1), _fit_kaplan_meier(times, events, treated, weights), strict=True
    ):
        widths = np.diff(np.minimum(curve.risk.times, horizon), append=horizon)
        tails = (widths * curve.survival)[::-1].cumsum()[::-1]
        if not (arm_variances := curve.compute_derivative_variances(tails)).any():
            return None
        # Both curves are 1 before the first time, so that area cancels.
        value += sign * float(tails[0])
        derivatives += sign * curve.differentiate_by_weights(tails)
        variances += arm_variances
    return Linearization(value, derivatives, variances)


def estimate_survival_curves(
    times: Floats,
    events: Bools,
    sets: MatchedSets,
    estimand: Estimand,
    horizon: float,
    alpha: float,
) -> list[CurvePoint]:
    """Evaluate both arms' weighted Kaplan-Meier curves on a grid of round times.

    Parameters
    ----------
    times, events, sets, estimand
        As for `fit_restricted_mean_difference`.
    horizon
        The last time of the grid, which starts at 0 and has at most 30 steps.
    alpha
        The pointwise intervals have level 1 - `alpha`. They are t intervals on the log-log scale,
        clustered by the groupings of `sets`.

    Returns
    -------
    list of CurvePoint
        The controls, then the treated, by ascending time. The values are JSON types, and the grid
        depends on `horizon` alone.

    Raises
    ------
    DesignError
        If `is_horizon_supported` is false.
    """
    weights = sets.compute_weights(estimand)
    _require_supported_horizon(times, events, sets.treated, weights, horizon)
    quantile = stdtrit(max(count_error_groups(sets) - 1, 1), 1 - alpha / 2)
    points = []
    for arm, curve in enumerate(_fit_kaplan_meier(times, events, sets.treated, weights)):
        arm_times = times[curve.is_member & (weights > 0)]
        for time in _build_time_grid(horizon):
            has_elapsed = curve.risk.times <= time
            survival = float(curve.survival.min(where=has_elapsed, initial=1.0))
            influence = weights * curve.differentiate_by_weights(survival * has_elapsed)
            error = compute_clustered_error(sets, influence)
            low, high = _compute_log_log_limits(survival, quantile * error)
            point = CurvePoint(
                treated=bool(arm),
                time=time,
                survival=survival,
                std_error=None if np.isnan(error) else error,
                conf_low=low,
                conf_high=high,
                at_risk=int(np.count_nonzero(arm_times >= time)),
            )
            points.append(point)
    return points


def _compute_log_log_limits(survival: float, margin: float) -> tuple[float | None, float | None]:
    if np.isnan(margin):
        return None, None
    if survival in (0, 1):
        return survival, survival
    factor = np.exp(-margin / (survival * np.log(survival)))
    return float(survival**factor), float(survival ** (1 / factor))


def _build_time_grid(horizon: float) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of 10 below `horizon`, then `horizon`."""
    if horizon <= 0:
        return [0.0]
    steps = 10.0 ** np.floor(np.log10(horizon / MAX_GRID_STEPS)) * np.array([1, 2, 5, 10])
    step = steps[horizon / steps <= MAX_GRID_STEPS + 1e-9][0]
    multiples = (float(f"{index * step:.3g}") for index in range(MAX_GRID_STEPS))
    return [*(time for time in multiples if time < horizon), float(horizon)]
