"""Forward selection of terms, for the score and for the outcome.

Each round screens every candidate approximately, tests the best exactly against the current
model, adds those that pass a multiplicity-corrected threshold, and refits.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import chdtri

from rpsm_bridge.models.absorbed import AbsorbedSystem, sum_by_group
from rpsm_bridge.models.basis import Factor, FeaturePool, Shape, Term
from rpsm_bridge.models.products import screen_products
from rpsm_bridge.models.screening import Screen
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.partitions import map_row_ranges

MAX_ROUNDS = 16
MAX_TERMS = 150
MAX_FACTORS = 4
# Above this many units, terms are selected on a subsample and then fitted to all.
MAX_SELECTION_ROWS = 60_000
_PARENT_COUNT = 48
_PROPOSAL_COUNT = 48
_PRODUCT_FACTOR_COUNTS = {2: 400, 3: 24}
# The cuts of one column are correlated: they amount to about this many independent tests.
_TESTS_PER_COLUMN = 8
_MIN_CUTS_OF_CURVE = 3
_MIN_SLOPE_BLOCK_SIZE = 8
_SLOPE_COLUMN_COUNT = 10
_MIN_ROBUST_STATISTIC = 5.0
_MIN_RETAINED_STATISTIC = 4.0


@dataclass(frozen=True)
class LinearizedFit:
    """A fit as weighted least squares. The variance of `residuals` is `dispersion` x weight."""

    system: AbsorbedSystem
    slopes: Floats
    residuals: Floats
    dispersion: float = 1.0


# Refits to the given columns. The second argument is the previous fit, if these columns extend it.
type Refit = Callable[[Floats, LinearizedFit | None], LinearizedFit | None]


def select_terms(
    pool: FeaturePool,
    fit: LinearizedFit,
    refit: Refit,
    *,
    level: float,
    capacity: int,
    parents: Sequence[Term] = (),
    clusters: Ints | None = None,
    base_terms: Sequence[Term] | None = None,
) -> list[Term]:
    """Return the terms that `fit` lacks.

    The leading columns of `fit` are the pool's covariates. `level` is about the expected number
    of needless terms per round. `parents` are always tried as factors of a product.
    An outcome model passes the `base_terms` of `fit`, and then also gets splines and block slopes.
    """
    if not pool.covariate_count or capacity <= 0:
        return []
    screen, base_count = Screen(pool), len(fit.slopes)
    terms: list[Term] = []
    is_treated = None
    if base_terms is not None:
        is_treated = pool.columns[-1] > pool.columns[-1].mean()
    rejected: set[Term] = set()
    for _ in range(MAX_ROUNDS):
        strengths = np.abs(fit.slopes) / fit.system.compute_slope_errors() / fit.dispersion**0.5
        ranked_parents = _rank_parents(pool, parents, terms, strengths, base_count)
        proposals = screen.propose_terms(
            ranked_parents, fit.residuals, fit.system.weights, _PROPOSAL_COUNT
        )
        test_count = _TESTS_PER_COLUMN * (pool.screened_count + len(pool.share_groups))
        thresholds = {
            tuple(sorted(term)): _compute_threshold(
                level,
                test_count
                * (1 if len(term) == 1 else 2 if term[:-1] in parents else len(ranked_parents)),
            )
            for term in proposals
        }
        new_terms = _test_terms(pool, thresholds, {*terms, *rejected}, fit, clusters, is_treated)
        if not new_terms:
            thresholds = _propose_products(pool, fit, strengths, level)
            new_terms = _test_terms(
                pool, thresholds, {*terms, *rejected}, fit, clusters, is_treated
            )
        if not (new_terms := new_terms[: min(capacity, MAX_TERMS) - len(terms)]):
            break
        values = np.hstack(
            [np.asarray(fit.system.values), pool.evaluate_scaled_terms(new_terms)[0]]
        )
        if (extended := refit(values, fit)) is None:
            break
        fit, terms = extended, terms + new_terms
        is_retained = _prune_columns(fit, base_count)
        if not is_retained.all() and (pruned := refit(values[:, is_retained], None)):
            retained = [
                term for term, flag in zip(terms, is_retained[base_count:], strict=True) if flag
            ]
            rejected |= set(terms) - set(retained)
            fit, terms = pruned, retained
    terms += _select_levels(screen, fit, terms, capacity - len(terms))
    if base_terms is None:
        return terms
    further = [
        *_complete_curves(screen, [*base_terms, *terms]),
        *_select_block_slopes(pool, fit, strengths),
    ]
    return terms + further[: min(capacity - len(terms), 2 * MAX_TERMS)]


def choose_selection_rows(block: Ints, seed: int) -> Ints | slice:
    """Subsample a large study in runs of one block, so that small blocks stay whole."""
    if len(block) <= MAX_SELECTION_ROWS:
        return slice(None)
    generator = np.random.default_rng(seed)
    order = np.argsort(block + generator.random(len(block)))
    runs = np.arange(len(block)) // 100
    is_sampled = generator.permutation(runs[-1] + 1) < MAX_SELECTION_ROWS // 100
    return np.sort(order[is_sampled[runs]])


def _compute_threshold(level: float, test_count: float) -> float:
    return float(chdtri(1, min(level / test_count, 0.005)))


def _rank_parents(
    pool: FeaturePool, fixed: Sequence[Term], terms: list[Term], strengths: Floats, base_count: int
) -> list[Term]:
    """Order the model's terms, their sub-products and the covariates by strength."""
    priorities: dict[Term, float] = {
        (Factor(index),): strengths[index] for index in range(pool.covariate_count)
    }
    for term, strength in zip(terms, strengths[base_count:], strict=True):
        for size in range(1, min(len(term), MAX_FACTORS - 1) + 1):
            for part in combinations(term, size):
                priorities[part] = max(priorities.get(part, 0.0), strength / size)
    ranked = sorted(priorities, key=lambda term: -priorities[term])
    return list(dict.fromkeys([(), *fixed, *ranked]))[:_PARENT_COUNT]


def _propose_products(
    pool: FeaturePool, fit: LinearizedFit, strengths: Floats, level: float
) -> dict[Term, float]:
    """A product of two or three covariates can matter even if none of its sub-products does."""
    ranked = np.argsort(-strengths[: pool.covariate_count], kind="stable")
    thresholds = {}
    for order, factor_count in _PRODUCT_FACTOR_COUNTS.items():
        factors = np.sort(ranked[:factor_count])
        test_count = _TESTS_PER_COLUMN * comb(len(factors) + order - 1, order)
        for product in screen_products(
            np.asarray(fit.system.values),
            factors,
            order,
            fit.residuals / fit.dispersion**0.5,
            fit.system.weights,
            set(),
        ):
            thresholds[tuple(map(Factor, product))] = _compute_threshold(level, test_count)
    return thresholds


def _test_terms(
    pool: FeaturePool,
    thresholds: dict[Term, float],
    excluded: set[Term],
    fit: LinearizedFit,
    clusters: Ints | None,
    is_treated: Bools | None,
) -> list[Term]:
    """Select from the candidates by exact score statistics, each net of those before it."""
    if not (terms := [term for term in thresholds if term not in excluded]):
        return []
    limits, weights = np.array([thresholds[term] for term in terms]), fit.system.weights
    values = fit.system.residualize_columns(pool.evaluate_scaled_terms(terms)[0])
    unit_variances = [fit.residuals**2]
    if is_treated is not None:
        dispersions = np.bincount(is_treated, fit.residuals**2) / np.bincount(is_treated)
        unit_variances.append(dispersions[1 * is_treated])
    noise = np.array(unit_variances)

    def sum_rows(rows: slice) -> Floats:
        weighted = values[rows] * np.sqrt(weights[rows, None])
        return np.vstack([weighted.T @ weighted, noise[:, rows] @ values[rows] ** 2])

    sums = np.sum(list(map_row_ranges(sum_rows, len(values))), axis=0)
    scores, covariance, robust_variances = fit.residuals @ values, *np.split(sums, [len(terms)])
    # The robust statistic rejects a term that rests on a few outliers, or on a few clusters.
    if clusters is None:
        is_supported = scores**2 > _MIN_ROBUST_STATISTIC * robust_variances[0]
    else:
        totals = sum_by_group(clusters, fit.residuals, values)
        is_supported = scores**2 > 0.7 * limits * (totals**2).sum(axis=0)
    if is_treated is not None:
        # A pooled dispersion would let the noisier group's residuals select terms.
        is_supported &= scores**2 > 0.7 * limits * robust_variances[1]
    floor, limits, minimum = 1e-6 * weights.sum(), limits * fit.dispersion, 0.0
    selected: list[Term] = []
    while True:
        variances = np.diag(covariance)
        statistics = is_supported * (variances > floor) * scores**2 / np.maximum(variances, floor)
        # Mirrored terms tie, and rounding errors must not choose between them.
        excess = statistics - limits
        best = int((excess >= excess.max() - 1e-8 * statistics.max()).argmax())
        if statistics[best] <= max(limits[best], minimum):
            return selected
        # A term far weaker than the first may only approximate one that the next round finds.
        minimum = max(minimum, statistics[best] / 20)
        selected.append(terms[best])
        loadings = covariance[best] / variances[best]
        scores = scores - loadings * scores[best]
        covariance = covariance - np.outer(loadings, covariance[best])


def _prune_columns(fit: LinearizedFit, base_count: int) -> np.ndarray:
    """Backward elimination of the terms that later ones have made redundant."""
    whitened = fit.system.whiten_rows(np.eye(len(fit.slopes))[base_count:])
    covariance, slopes = fit.dispersion * whitened @ whitened.T, fit.slopes[base_count:]
    is_retained = np.ones(len(slopes), np.bool_)
    while is_retained.any():
        variances = np.where(is_retained, np.diag(covariance), 1.0)
        statistics = np.where(is_retained, slopes**2 / variances, np.inf)
        if statistics[weakest := int(statistics.argmin())] >= _MIN_RETAINED_STATISTIC:
            break
        is_retained[weakest] = False
        loadings = covariance[weakest] / variances[weakest]
        slopes = slopes - loadings * slopes[weakest]
        covariance = covariance - np.outer(loadings, covariance[weakest])
    return np.append(np.ones(base_count, np.bool_), is_retained)


def _complete_curves(screen: Screen, terms: Sequence[Term]) -> list[Term]:
    """Return a spline for each covariate that has a cut in `terms`, finer if it has several.

    The selection stops at a threshold, and so leaves an error in a curve that can confound.
    """
    cut_counts = Counter(
        term[0].column
        for term in terms
        if len(term) == 1
        and term[0].shape in (Shape.ABOVE, Shape.HINGE_ABOVE)
        and term[0].column < screen.pool.covariate_count
    )
    return [
        term
        for column, count in cut_counts.items()
        for term in screen.list_curve_terms(column, 16 if count >= _MIN_CUTS_OF_CURVE else 3)
        if term not in terms
    ]


def _select_block_slopes(pool: FeaturePool, fit: LinearizedFit, strengths: Floats) -> list[Term]:
    """Return a slope per large block for each strong covariate whose slopes differ by block."""
    if pool.block_column is None:
        return []
    block = fit.system.group
    terms: list[Term] = []
    sizes, numbers = np.bincount(block), np.empty(block.max() + 1)
    numbers[block] = pool.columns[pool.block_column]
    largest = np.argsort(-sizes, kind="stable")[:MAX_TERMS]
    largest = largest[sizes[largest] >= _MIN_SLOPE_BLOCK_SIZE]
    columns = np.argsort(-strengths[: pool.covariate_count], kind="stable")[:_SLOPE_COLUMN_COUNT]
    for column in columns.tolist():
        values = np.asarray(fit.system.values)[:, column] - fit.system.group_means[block, column]
        variances = np.bincount(block, values**2)
        tested = largest[variances[largest] > 1e-6]
        if len(tested) < 2:
            continue
        scores = np.bincount(block, values * fit.residuals)[tested]
        # Noise that grows with the covariate would inflate a statistic with one dispersion.
        dispersion = max(fit.dispersion, np.average(fit.residuals**2, weights=values**2))
        if (scores**2 / variances[tested]).sum() > dispersion * chdtri(
            len(tested) - 1, 0.05 / len(columns)
        ):
            terms += [
                (Factor(column), Factor(pool.block_column, Shape.LEVEL, float(number)))
                for number in numbers[tested]
            ]
    return terms


def _select_levels(
    screen: Screen, fit: LinearizedFit, terms: list[Term], capacity: int
) -> list[Term]:
    """Add every level of an integer column that behaves as an unordered code.

    Many levels that are each too weak to be selected can together confound.
    """
    single_levels = Counter(
        term[0].column for term in terms if len(term) == 1 and term[0].shape == Shape.LEVEL
    )
    levels: list[Term] = []
    for column in screen.code_columns:
        statistic, level_count = screen.test_levels(column, fit.residuals, fit.system.weights)
        threshold = chdtri(level_count - 2, 0.02 / len(screen.code_columns)) * fit.dispersion
        if statistic > threshold or single_levels[column] > 1:
            new_levels = [term for term in screen.list_levels(column) if term not in terms]
            levels += new_levels if len(levels) + len(new_levels) <= capacity else []
    return levels
