"""Randomisation tests within matched sets, for `one_to_k` designs only.

Every set has a singleton: its only treated unit, or its only control. The within-set estimate is
proportional to the sum over sets of the singleton's centred outcome, signed by its group.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import LimitError
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.jit import compile_kernel

MAX_DRAWS = 10_000_000_000
_MAX_GAMMA = 100.0


@dataclass(frozen=True)
class RosenbaumBounds:
    """The largest two-sided p-value if hidden bias can change the odds of treatment gamma-fold.

    `critical_gamma` is where that reaches alpha: None if it starts above, and at most 100.
    """

    gammas: list[float]
    p_values: list[float]
    critical_gamma: float | None


def compute_permutation_p_value(sets: MatchedSets, outcome: Floats, draws: int, seed: int) -> float:
    if draws * sets.set_count > MAX_DRAWS:
        raise LimitError(
            f"{draws:,} permutations of {sets.set_count:,} sets is too many. "
            f"Set `effects.permutations` to {MAX_DRAWS // sets.set_count:,} or fewer."
        )
    observed, contributions = _compute_contributions(sets, outcome)
    starts = np.cumsum(sets.sizes) - sets.sizes
    generator, extreme = np.random.default_rng(seed), 0
    batch_size = max(1, 1_000_000 // sets.set_count)
    for done in range(0, draws, batch_size):
        picks = generator.random((min(batch_size, draws - done), sets.set_count)) * sets.sizes
        totals = contributions[starts + picks.astype(np.int64)].sum(axis=1)
        extreme += int((np.abs(totals) >= observed * (1 - 1e-9)).sum())
    return (extreme + 1) / (draws + 1)


def compute_rosenbaum_bounds(
    sets: MatchedSets, outcome: Floats, gammas: tuple[float, ...], alpha: float
) -> RosenbaumBounds:
    """The separable approximation of Gastwirth, Krieger and Rosenbaum (2000)."""
    observed, contributions = _compute_contributions(sets, outcome)

    def compute_bound(gamma: float) -> float:
        mean, variance = _compute_worst_case_moments(contributions, sets.sizes, float(gamma))
        return min(1.0, 2 * float(ndtr((mean - observed) / np.sqrt(variance)))) if variance else 1.0

    critical = None
    if compute_bound(1) < alpha:
        critical, upper_bound = 1.0, _MAX_GAMMA
        while upper_bound / critical > 1.001:
            middle = float(np.sqrt(critical * upper_bound))
            critical, upper_bound = (
                (middle, upper_bound) if compute_bound(middle) < alpha else (critical, middle)
            )
    return RosenbaumBounds(list(gammas), [compute_bound(gamma) for gamma in gammas], critical)


def _compute_contributions(sets: MatchedSets, outcome: Floats) -> tuple[float, Floats]:
    """The statistic, made positive, and what each unit would add; by set, largest first."""
    centred = sets.centre_values(outcome - outcome[0])
    observed = centred[sets.treated].sum()
    signed = (
        centred * np.where(sets.treated_counts == 1, 1, -1)[sets.sets] * (np.sign(observed) or 1)
    )
    return abs(float(observed)), signed[np.lexsort((-signed, sets.sets))]


@compile_kernel
def _compute_worst_case_moments(
    contributions: Floats, sizes: Floats, gamma: float
) -> tuple[float, float]:
    """In each set, favour the top units so as to give the highest mean, and then variance."""
    mean = variance = 0.0
    start = 0
    for size in sizes:
        values = contributions[start : start + size]
        start += size
        first, second, total = values.sum(), (values * values).sum(), float(size)
        tie = 1e-12 * (values[0] - values[-1])
        best_mean, best_variance = -np.inf, 0.0
        for value in values[:-1]:
            first += (gamma - 1) * value
            second += (gamma - 1) * value * value
            total += gamma - 1
            this_mean, this_variance = first / total, second / total - (first / total) ** 2
            if this_mean > best_mean + tie or (
                this_mean >= best_mean - tie and this_variance > best_variance
            ):
                best_mean, best_variance = this_mean, this_variance
        mean += best_mean
        variance += best_variance
    return mean, variance
