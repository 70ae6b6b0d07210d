"""Maximum-likelihood logistic regression with unpenalised identifier levels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
lazy from scipy.sparse.linalg import LinearOperator, cg

from rpsm_bridge.models.absorbed import AbsorbedSystem
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.partitions import Matrix

TOLERANCE = 1e-9
_MAX_STEPS = 100


@dataclass(frozen=True)
class LogisticFit:
    """`separated` means that the covariates split the groups completely: no optimum exists."""

    logit: Floats
    slopes: Floats
    system: AbsorbedSystem
    separated: bool
    converged: bool


def fit_logistic(
    values: Matrix,
    blocks: list[Ints],
    treated: Bools,
    start: LogisticFit | None = None,
    *,
    penalty: Floats | float = 0.0,
    tolerance: float = TOLERANCE,
    sampling_weights: Floats | None = None,
) -> LogisticFit:
    """Newton's method. Every level of every block must hold both groups; the first has the most.

    `start` is a fit to the leading columns. `penalty` is each column's ridge penalty. Iteration
    stops when a step promises less than `tolerance` of deviance.
    """
    sign = np.where(treated, 1.0, -1.0)
    unit_weights = 1.0 if sampling_weights is None else sampling_weights / sampling_weights.mean()
    slopes = np.zeros(values.shape[1])
    if start is None:
        logit = np.full(len(sign), np.log(treated.sum() / (~treated).sum()))
    else:
        logit, slopes[: len(start.slopes)] = start.logit, start.slopes

    def compute_loss(logit: Floats, slopes: Floats) -> float:
        margin = sign * logit
        log_losses = np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0)
        return float(np.sum(unit_weights * log_losses) + (penalty * slopes) @ slopes / 2)

    loss = compute_loss(logit, slopes)
    for _ in range(_MAX_STEPS):
        error_probability = expit(-sign * logit)
        residuals = unit_weights * sign * error_probability
        variances = unit_weights * error_probability * (1 - error_probability)
        system = AbsorbedSystem(values, blocks[0], np.maximum(variances, 1e-16), penalty)
        if (sign * logit).min() > 0:
            return LogisticFit(logit, slopes, system, separated=True, converged=False)
        slope_step, logit_step = _compute_newton_step(system, blocks, residuals, penalty, slopes)
        promised = residuals @ logit_step - (penalty * slopes) @ slope_step
        length = 1.0
        while (
            new_loss := compute_loss(logit + length * logit_step, slopes + length * slope_step)
        ) > loss * (1 + 1e-13):
            length /= 2
        logit, slopes, loss = logit + length * logit_step, slopes + length * slope_step, new_loss
        if promised < tolerance + 1e-13 * loss:
            return LogisticFit(logit, slopes, system, separated=False, converged=True)
    return LogisticFit(logit, slopes, system, separated=False, converged=False)


def _compute_newton_step(
    system: AbsorbedSystem,
    blocks: list[Ints],
    residual: Floats,
    penalty: Floats | float,
    current_slopes: Floats,
) -> tuple[Floats, Floats]:
    """One identifier is solved exactly. With more, that solve preconditions conjugate gradients."""
    values, weights = system.values, system.weights
    # Levels of crossed identifiers overlap in what they explain; damping keeps that finite.
    diagonals = [np.bincount(block, weights) for block in blocks]
    cuts = np.cumsum([values.shape[1], *map(len, diagonals)])[:-1]

    def apply_transpose(per_unit: Floats) -> Floats:
        return np.concatenate([per_unit @ values, *(np.bincount(b, per_unit) for b in blocks)])

    def apply_design(parameters: Floats) -> Floats:
        slopes, *levels = np.split(parameters, cuts)
        return values @ slopes + sum(
            level[block] for level, block in zip(levels, blocks, strict=True)
        )

    def apply_preconditioner(gradient: Floats) -> Floats:
        for_columns, first, *others = np.split(gradient, cuts)
        rest = (part / diagonal for part, diagonal in zip(others, diagonals[1:], strict=True))
        return np.concatenate([*system.solve_equations(for_columns, first), *rest])

    gradient = apply_transpose(residual)
    gradient[: cuts[0]] -= penalty * current_slopes
    if len(blocks) == 1:
        step = apply_preconditioner(gradient)
    else:
        shape = (len(gradient),) * 2
        damping = 1e-10 * np.concatenate([np.diag(system.gram), *diagonals])
        damping[: cuts[0]] += penalty
        hessian = LinearOperator(
            shape, lambda x: apply_transpose(weights * apply_design(x)) + damping * x
        )
        step, _ = cg(
            hessian, gradient, rtol=1e-5, maxiter=300, M=LinearOperator(shape, apply_preconditioner)
        )
    return step[: cuts[0]], apply_design(step)
