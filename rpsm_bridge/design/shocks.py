"""The exposure of each recipient, and the part of it that the matched sets make as if random."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rpsm_bridge.design.types import Design
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.study.spillover import ExposureMeasure
from rpsm_bridge.variables.operators import PathOperator

# No instance contributes more than this share of the instrument's variance, or 4 times the mean.
MAX_VARIANCE_SHARE = 0.01


@dataclass(frozen=True)
class Instrument:
    """The exposure shock of recipient i is `row_weights[i]` x the sum of `unit_weights` x `shocks`.

    The sum runs over the terminal set of i. Neither weight changes if treatment is permuted within
    matched sets, so the exposure shock has mean 0 under those permutations.
    """

    operator: PathOperator
    shocks: Floats
    unit_weights: Floats
    row_weights: Floats

    def compute_exposure_shocks(self) -> Floats:
        return self.row_weights * self.operator.apply_matrix(self.unit_weights * self.shocks)

    def compute_unit_terms(self, residuals: Floats) -> Floats:
        """Split the product of the exposure shocks with each column of `residuals` by unit."""
        sums = self.operator.apply_transpose(self.row_weights[:, None] * residuals)
        return (self.unit_weights * self.shocks)[:, None] * sums


def compute_exposure(operator: PathOperator, measure: ExposureMeasure, treated: Floats) -> Floats:
    """Return each recipient's exposure. For probabilities in `treated`, return its expectation.

    A missing treatment counts as 0. That error is independent of the shocks of the other units.
    """
    treated = np.nan_to_num(treated)
    if measure == "any":
        return (-np.expm1(operator.apply_matrix(_compute_log_complement(treated)))).round(12)
    counts = operator.apply_matrix(treated)
    return counts if measure == "count" else counts / np.maximum(operator.degrees, 1)


def compute_probabilities(design: Design, treated: Floats) -> Floats:
    """Return the propensity score of a matched unit, and the treatment of any other."""
    return np.where(design.matched, expit(np.nan_to_num(design.scores.logit)), treated)


def build_instrument(
    operator: PathOperator,
    measure: ExposureMeasure,
    design: Design,
    treated: Floats,
    is_recipient: Bools,
) -> Instrument:
    """`treated` is NaN where missing. Only the rows in `is_recipient` get a weight."""
    is_matched, set_means = design.matched, np.nan_to_num(treated, nan=1.0)
    sets = design.sets[is_matched]
    set_means[is_matched] = (np.bincount(sets, treated[is_matched]) / np.bincount(sets))[sets]
    unit_weights, degrees = 1.0 * is_matched, np.maximum(operator.degrees, 1)
    row_weights: Floats
    if measure == "share":
        row_weights = is_recipient / degrees
    elif measure == "count":
        row_weights = compute_cap_factors(np.sqrt(operator.degrees) * is_recipient) ** 2
    else:
        # The linear part of `any`: a shock counts if no other unit of the terminal set is treated.
        # With a missing treatment in that set the exposure is unknown, and the weight is 0.
        row_weights = is_recipient * (1 - compute_exposure(operator, measure, set_means))
        unit_weights[is_matched] /= 1 - set_means[is_matched]
    # The shock of a hub is one draw, however many recipients it reaches.
    unit_weights *= compute_cap_factors(unit_weights * operator.apply_transpose(row_weights))
    return Instrument(
        operator, np.where(is_matched, treated - set_means, 0.0), unit_weights, row_weights
    )


def compute_cap_factors(sizes: Floats) -> Floats:
    """Return the factors that reduce the largest `sizes` to a cap. A size of 0 gets 0."""
    if not len(squares := np.sort(sizes[sizes > 1e-9]) ** 2):
        return np.zeros(len(sizes))
    share = max(MAX_VARIANCE_SHARE, 4 / len(squares))
    # The sum of squares if the cap were each size in turn.
    totals = squares.cumsum() + squares * np.arange(len(squares))[::-1]
    cap = np.sqrt(squares[squares <= share * totals][-1])
    return (sizes > 1e-9) * cap / np.maximum(sizes, cap)


def _compute_log_complement(probabilities: Floats) -> Floats:
    return np.log(np.maximum(1 - probabilities, 1e-20))
