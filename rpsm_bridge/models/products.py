"""Finding the products of covariates that a fitted model lacks.

A few matrix products screen every candidate. The best are then tested properly, against what
the model already explains, and kept if they pass a Bonferroni threshold.
"""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy.special import chdtri

from rpsm_bridge.models.absorbed import AbsorbedSystem, iterate_row_chunks
from rpsm_bridge.runtime.arrays import Floats, Ints

Product = tuple[int, ...]

MAX_ROUNDS = 8
MAX_TERMS = 40
# The chance of adding a needless term, by its number of factors.
_LEVELS = {2: 0.05, 3: 0.01}
_CANDIDATE_COUNT = 12
# Multiply-adds per screen. Past it, only the covariates that matter most are combined.
_BUDGET = 6e9
_MAX_FACTORS = {2: 1000, 3: 80}


def format_product(term: Product, names: Sequence[str]) -> str:
    return " * ".join(names[factor] for factor in term)


def evaluate_products(values: Floats, terms: Sequence[Product]) -> Floats:
    """A standardised column per term."""
    products = np.ones((len(values), len(terms)))
    for rows in iterate_row_chunks(len(values)):
        for index, term in enumerate(terms):
            for factor in term:
                products[rows, index] *= values[rows, factor]
    products -= products.mean(axis=0)
    standard_deviation = np.sqrt(np.einsum("ij,ij->j", products, products) / len(values))
    products /= np.where(standard_deviation > 1e-10, standard_deviation, np.inf)
    return products


def select_products(
    values: Floats,
    system: AbsorbedSystem,
    residual: Floats,
    *,
    importance: Floats,
    selected: Sequence[Product],
    dispersion: float = 1.0,
) -> list[Product]:
    """Products of `values`' columns that explain `residual`, lowest order first."""
    priority = np.abs(importance)
    priority[[factor for term in selected for factor in term]] = np.inf
    for order, level in _LEVELS.items():
        factor_count = min(int((_BUDGET / len(values)) ** (1 / order)), _MAX_FACTORS[order])
        factors = np.sort(np.argsort(-priority, kind="stable")[:factor_count])
        if not len(factors):
            break
        candidates = screen_products(
            values, factors, order, residual, system.weights, set(selected)
        )
        threshold = chdtri(1, level / comb(len(factors) + order - 1, order)) * dispersion
        if passed := _test_products(values, candidates, system, residual, threshold):
            return passed
    return []


def screen_products(
    values: Floats,
    factors: Ints,
    order: int,
    residual: Floats,
    weights: Floats,
    selected: set[Product],
) -> list[Product]:
    width = len(factors)
    leading: Sequence[Ints] = np.triu_indices(width) if order == 3 else (np.arange(width),)
    score, variance = np.zeros((2, len(leading[0]), width))
    # Single precision is enough to rank candidates, and twice as fast.
    for rows in iterate_row_chunks(len(values), 2048 if order == 2 else 256):
        last = np.ascontiguousarray(values[rows][:, factors].T, np.float32)
        rest = last if order == 2 else last[leading[0]] * last[leading[1]]
        score += rest @ (last * residual[rows].astype(np.float32)).T
        variance += rest**2 @ (last**2 * weights[rows].astype(np.float32)).T
    statistic = np.where(leading[-1][:, None] <= np.arange(width), score**2 / (variance + 1e-20), 0)
    ranked = np.argsort(-statistic, axis=None, kind="stable")[: _CANDIDATE_COUNT + len(selected)]
    terms = (
        (*(int(factors[side[index // width]]) for side in leading), int(factors[index % width]))
        for index in ranked
        if statistic.flat[index] > 0
    )
    return [term for term in terms if term not in selected][:_CANDIDATE_COUNT]


def _test_products(
    values: Floats, terms: list[Product], system: AbsorbedSystem, residual: Floats, threshold: float
) -> list[Product]:
    """Forward selection on score statistics."""
    if not terms:
        return []
    new = system.residualize_columns(evaluate_products(values, terms))
    score, covariance = residual @ new, new.T @ (new * system.weights[:, None])
    # Reject a product whose score comes from a single outlier.
    supported = score**2 > 4 * (residual**2 @ new**2)
    floor = 1e-8 * system.weights.sum()
    passed: list[Product] = []
    while True:
        variance = np.diag(covariance)
        statistic = supported * (variance > floor) * score**2 / np.maximum(variance, floor)
        best = int(statistic.argmax())
        # A term far weaker than the first often correlates with it, so it waits for the refit.
        if statistic[best] <= threshold:
            return passed
        threshold = max(threshold, statistic[best] / 10)
        passed.append(terms[best])
        loading = covariance[best] / variance[best]
        score = score - loading * score[best]
        covariance = covariance - np.outer(loading, covariance[best])
