"""From a fitted effect to its standard error, interval and p-value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtr, stdtrit

from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.estimation.network import compute_covariances
from rpsm_bridge.estimation.types import Coefficient, EffectFit, ErrorType, Estimate
from rpsm_bridge.runtime.reasons import Reason, ReasonCode

MIN_SETS = 6
MIN_DEGREES_OF_FREEDOM = 3


def build_estimate(fit: EffectFit, alpha: float) -> Estimate:
    return build_estimates([fit], alpha)[0]


def build_estimates(fits: Sequence[EffectFit], alpha: float) -> tuple[Estimate, ...]:
    """The network errors of `fits` share one walk of the ties."""
    influences = {
        index: (coefficient.network, coefficient.influence)
        for index, fit in enumerate(fits)
        if (coefficient := fit.coefficient) and coefficient.network and coefficient.residual_df
    }
    covariances = dict(zip(influences, compute_covariances(list(influences.values())), strict=True))
    return tuple(
        _build_estimate(fit, covariances.get(index), alpha) for index, fit in enumerate(fits)
    )


def _build_estimate(fit: EffectFit, network_covariance: float | None, alpha: float) -> Estimate:
    estimate = Estimate(
        fit.term,
        fit.estimand,
        fit.measure,
        fit.population or POPULATIONS[fit.estimand],
        products=list(fit.products),
        scale=fit.scale,
    )
    estimate = _attach_reason(estimate, fit.reason) if fit.reason else estimate
    if (coefficient := fit.coefficient) is None:
        return estimate
    errors = _compute_errors(coefficient, network_covariance)
    error_type = "classical" if fit.uses_classical_error else _select_error(coefficient, errors)
    value, error, df = coefficient.value, errors[error_type], coefficient.residual_df
    df = df if fit.uses_classical_error else min(coefficient.set_count - 1, df)
    estimate = replace(
        estimate,
        estimate=float(np.exp(value)) if fit.scale == "log" else value,
        std_errors={name: size for name, size in errors.items() if np.isfinite(size)},
        std_error=error if np.isfinite(error) else None,
        error_type=error_type,
    )
    if coefficient.set_count < MIN_SETS or df < MIN_DEGREES_OF_FREEDOM:
        return _attach_reason(estimate, Reason(ReasonCode.TOO_FEW_SETS, (MIN_SETS,)))
    if error <= 1e-12 * abs(value):
        return _attach_reason(estimate, Reason(ReasonCode.NO_RESIDUAL_VARIANCE))
    return add_test(estimate, value, error, min(df, coefficient.effective_set_count), alpha)


def add_test(estimate: Estimate, value: float, error: float, df: float, alpha: float) -> Estimate:
    """Add the t test and its interval. `value` and `error` are on the scale of `estimate`."""
    df = int(max(df, MIN_DEGREES_OF_FREEDOM))
    limits = value + np.array([-1, 1]) * stdtrit(df, 1 - alpha / 2) * error
    return replace(
        estimate,
        p_value=float(2 * stdtr(df, -abs(value) / error)),
        ci=(np.exp(limits) if estimate.scale == "log" else limits).tolist(),
        degrees_of_freedom=df,
    )


def _attach_reason(estimate: Estimate, reason: Reason) -> Estimate:
    return replace(estimate, note=str(reason), reason_code=reason.code.value)


def _compute_errors(
    coefficient: Coefficient, network_covariance: float | None
) -> dict[ErrorType, float]:
    clustered = coefficient.clustered_error
    errors: dict[ErrorType, float] = {
        "classical": coefficient.classical_error,
        "clustered": clustered,
    }
    if network_covariance is not None:
        errors["network"] = float(np.sqrt(clustered**2 + max(0.0, network_covariance)))
    return errors


def _select_error(coefficient: Coefficient, errors: dict[ErrorType, float]) -> ErrorType:
    network, residuals = coefficient.network, coefficient.residuals
    is_dependent = network and "network" in errors and network.compute_moran(residuals).detected
    error_type: ErrorType = "network" if is_dependent else "clustered"
    # Few sets can omit the tail of a skewed outcome or a rare event, which makes the clustered
    # error far too small. The threshold is Cochran's rule.
    variance = np.mean(residuals**2)
    skewness = np.mean(residuals**2 * residuals) / variance**1.5 if variance else 0.0
    has_few_sets = coefficient.set_count < max(30, 25 * skewness**2)
    return "classical" if has_few_sets and errors["classical"] > errors[error_type] else error_type
