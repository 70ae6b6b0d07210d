"""The outcome model: least squares on the covariates, the treatment and selected terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpsm_bridge.models.absorbed import AbsorbedSystem
from rpsm_bridge.models.basis import Factor, Term
from rpsm_bridge.models.sample_pool import Pool
from rpsm_bridge.models.selection import (
    LinearizedFit,
    choose_selection_rows,
    select_terms,
)
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.partitions import Matrix
from rpsm_bridge.variables.features import renumber_codes

# A needless term costs the outcome model one degree of freedom and no overlap, so its level is
# higher than the score's.
SELECTION_LEVEL = 0.15


@dataclass(frozen=True)
class OutcomeModel:
    """A fit with a column per term. The last column of `pool` is the treatment."""

    pool: Pool
    terms: tuple[Term, ...]
    scales: Floats
    fit: LinearizedFit

    @cached_property
    def effect_columns(self) -> tuple[list[int], Matrix]:
        """The columns that involve the treatment, and their change when it is given."""
        treatment = Factor(self.pool.column_count - 1)
        indices = [index for index, term in enumerate(self.terms) if treatment in term]
        modifiers = [
            tuple(factor for factor in self.terms[index] if factor != treatment)
            for index in indices
        ]
        return indices, self.pool.evaluate_terms(modifiers, self.scales[indices])


def fit_linear_model(
    values: Matrix, block: Ints, outcome: Floats, sampling_weights: Floats | None = None
) -> LinearizedFit:
    """The residuals are not weighted, so terms are selected from fits without weights."""
    weights = (
        np.ones(len(outcome))
        if sampling_weights is None
        else sampling_weights / sampling_weights.mean()
    )
    system, weighted = AbsorbedSystem(values, block, weights), weights * outcome
    values = system.values
    slopes, intercepts = system.solve_equations(weighted @ values, np.bincount(block, weighted))
    residuals = outcome - values @ slopes - intercepts[block]
    residual_df = max(1, len(outcome) - len(intercepts) - len(slopes))
    # A floor keeps an exact fit from selecting terms for its rounding errors.
    dispersion = np.max([residuals @ residuals / residual_df, 1e-14 * outcome.var(), 1e-300])
    return LinearizedFit(system, slopes, residuals, float(dispersion))


def fit_outcome_model(
    pool: Pool,
    terms: Sequence[Term],
    block: Ints,
    outcome: Floats,
    sampling_weights: Floats | None = None,
) -> OutcomeModel:
    """Fit `terms`, less any that the blocks and the earlier terms determine."""
    values, scales = pool.evaluate_scaled_terms(terms)
    fit = fit_linear_model(values, block, outcome, sampling_weights)
    if (is_independent := fit.system.find_independent_columns()).all():
        return OutcomeModel(pool, tuple(terms), scales, fit)
    independent = [term for term, flag in zip(terms, is_independent, strict=True) if flag]
    del values, fit
    return fit_outcome_model(pool, independent, block, outcome, sampling_weights)


def select_outcome_terms(
    pool: Pool,
    base_terms: Sequence[Term],
    block: Ints,
    outcome: Floats,
    clusters: Ints | None,
) -> list[Term]:
    """Select terms beyond `base_terms`, which start with the pool's covariates."""
    rows = choose_selection_rows(block, seed=0)
    pool, block, outcome = pool.select_rows(rows), renumber_codes(block[rows]), outcome[rows]
    values = pool.evaluate_scaled_terms(base_terms)[0]
    return select_terms(
        pool,
        fit_linear_model(values, block, outcome),
        lambda values, _: fit_linear_model(values, block, outcome),
        level=SELECTION_LEVEL,
        capacity=(len(outcome) - int(block.max()) - len(base_terms)) // 8,
        base_terms=base_terms,
        parents=[(Factor(pool.column_count - 1),)],
        clusters=None if clusters is None else clusters[rows],
    )
