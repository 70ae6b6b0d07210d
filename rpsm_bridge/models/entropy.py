"""Maximum-entropy weights under linear constraints, by Newton's method on the dual problem."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from rpsm_bridge.models.absorbed import iterate_row_chunks
from rpsm_bridge.runtime.arrays import Floats, Ints

TOLERANCE = 1e-10
_MAX_STEPS = 200
_MAX_HALVINGS = 100


@dataclass(frozen=True)
class EntropyFit:
    """`weights` sum to 1. If the fit has not converged, `slopes` point to the unmet constraints."""

    weights: Floats
    slopes: Floats
    converged: bool


def fit_entropy_weights(values: Floats, block_starts: Ints, block_shares: Floats) -> EntropyFit:
    """Weight the rows of `values` so that every column has mean 0, within `TOLERANCE`.

    Block `b` is the non-empty run of rows from `block_starts[b]`. Its weights sum to
    `block_shares[b]`, which is positive. The shares sum to 1.
    """
    block_sizes = np.diff(block_starts, append=len(values))

    def evaluate_dual(predictor: Floats) -> tuple[float, Floats]:
        maxima = np.maximum.reduceat(predictor, block_starts)
        weights = np.exp(predictor - np.repeat(maxima, block_sizes))
        totals = np.add.reduceat(weights, block_starts)
        weights *= np.repeat(block_shares / totals, block_sizes)
        return float(block_shares @ (maxima + np.log(totals))), weights

    slopes, predictor = np.zeros(values.shape[1]), np.zeros(len(values))
    objective, weights = evaluate_dual(predictor)
    for _ in range(_MAX_STEPS):
        gradient = weights @ values
        if np.abs(gradient).max(initial=0) <= TOLERANCE:
            return EntropyFit(weights, slopes, converged=True)
        # The dual bounds the entropy of every solution from above, and an entropy is not negative.
        if objective < -1e-6:
            break
        hessian = _compute_hessian(values, weights, block_starts, block_shares)
        step = -cho_solve(cho_factor(hessian), gradient)
        predictor_step = values @ step
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = evaluate_dual(predictor + length * predictor_step)
            if trial[0] <= objective + 1e-4 * length * (gradient @ step) + 1e-13:
                break
        else:
            break
        slopes += length * step
        predictor += length * predictor_step
        objective, weights = trial
    return EntropyFit(weights, slopes, converged=False)


def _compute_hessian(
    values: Floats, weights: Floats, block_starts: Ints, block_shares: Floats
) -> Floats:
    """Return the weighted covariance within blocks, damped so that collinear columns are valid."""
    moments, root_weights = np.zeros((values.shape[1],) * 2), np.sqrt(weights)
    for rows in iterate_row_chunks(len(values)):
        chunk = values[rows] * root_weights[rows, None]
        moments += chunk.T @ chunk
    row_pointers = np.append(block_starts, len(values))
    block_sums = csr_array((weights, np.arange(len(values)), row_pointers)) @ values
    damping = np.diag(1e-10 * np.diag(moments) + 1e-20)
    return moments - (block_sums.T / block_shares) @ block_sums + damping
