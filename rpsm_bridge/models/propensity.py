"""The propensity model: drop what is redundant, fit, and add the terms that the data demand."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from rpsm_bridge.errors import DesignError
from rpsm_bridge.models.absorbed import AbsorbedSystem
from rpsm_bridge.models.basis import PoolLayout, Term
from rpsm_bridge.models.logistic import TOLERANCE, LogisticFit, fit_logistic
from rpsm_bridge.models.sample_pool import Pool
from rpsm_bridge.models.selection import (
    MAX_SELECTION_ROWS,
    LinearizedFit,
    choose_selection_rows,
    select_terms,
)
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.runtime.partitions import Matrix, map_partitions, select_columns
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.features import DesignMatrix, list_blocks, renumber_codes

# Where glm leaves units whose treatment is certain: a probability of 2e-9.
CERTAIN_LOGIT = 20.0
# The ridge penalty of a selected term, per squared standard deviation. It keeps a step that
# holds one treatment group at a finite logit.
TERM_PENALTY = 0.25
SELECTION_LEVEL = 0.05


@dataclass(frozen=True)
class ScoreFit:
    """`coefficients` are per standard deviation. `term_logit` is the part due to `terms`."""

    logit: Floats
    method: str
    coefficients: dict[str, float] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    term_logit: Floats | None = None
    notes: tuple[str, ...] = ()


def drop_redundant_columns(matrix: DesignMatrix) -> DesignMatrix:
    """Drop, with the reason, each column that an identifier or the earlier columns determine."""
    ones = np.ones(len(matrix.values))
    dropped = dict(matrix.dropped)
    blocks = dict(sorted(matrix.blocks.items(), key=lambda item: -item[1].max()))
    is_retained = None
    for identifier, block in blocks.items() or [("", np.zeros(len(ones), np.int64))]:
        system = AbsorbedSystem(matrix.values, block, ones)
        varies = system.varies_within_groups()
        is_retained = (
            system.find_independent_columns() if is_retained is None else is_retained
        ) & varies
        for column in np.flatnonzero(~varies):
            dropped.setdefault(
                matrix.names[column], Reason(ReasonCode.DETERMINED_BY_BLOCK, (identifier,))
            )
    assert is_retained is not None
    for column in np.flatnonzero(~is_retained):
        dropped.setdefault(matrix.names[column], Reason(ReasonCode.COLLINEAR))
    names = tuple(name for name in matrix.names if name not in dropped)
    return replace(
        matrix,
        values=select_columns(matrix.values, is_retained),
        names=names,
        blocks=blocks,
        dropped=dropped,
    )


def fit_logistic_scores(
    matrix: DesignMatrix,
    treated: Bools,
    pool: Pool | None = None,
    clusters: Ints | None = None,
    sampling_weights: Floats | None = None,
) -> ScoreFit:
    """Fit to a matrix from `drop_redundant_columns`, with terms from `pool` if it is given.

    Terms are selected without `sampling_weights`, whose variance the score tests would ignore.
    """
    blocks = list_blocks(matrix)
    # Terms of a large sample are selected from a fit to a subsample, so this one can be rough.
    is_rough = pool is not None and len(treated) > MAX_SELECTION_ROWS
    fit = fit_logistic(matrix.values, blocks, treated, tolerance=1.0 if is_rough else TOLERANCE)
    _check_fit(matrix, treated, fit)
    names, notes, term_logit = list(matrix.names), [], None
    terms = _select_score_terms(pool, fit, blocks, treated, clusters) if pool else []
    if not terms and (is_rough or sampling_weights is not None):
        fit = fit_logistic(matrix.values, blocks, treated, fit, sampling_weights=sampling_weights)
        _check_fit(matrix, treated, fit)
    if pool and terms:
        values, _ = pool.evaluate_scaled_terms([*pool.list_covariate_terms(), *terms])
        extended = fit_logistic(
            values,
            blocks,
            treated,
            fit,
            penalty=build_penalty(values, pool),
            sampling_weights=sampling_weights,
        )
        if extended.separated:
            raise DesignError(
                "Complete separation, so the groups have no overlap: the treatment is a function "
                f"of {'; '.join(map(pool.format_term, terms[:3]))} and the other covariates. "
                "Remove any covariate that restates the treatment or follows from it."
            )
        fit, is_term = extended, np.arange(len(extended.slopes)) >= len(names)
        term_logit = values @ (fit.slopes * is_term)
        names += map(pool.format_term, terms)
    if certain := int((np.abs(fit.logit) > 15).sum()):
        units = format_count(certain, "unit")
        notes.append(f"The covariates make treatment all but certain either way for {units}.")
    coefficients = dict(zip(names, fit.slopes.tolist(), strict=True))
    return ScoreFit(
        fit.logit, "logistic regression", coefficients, tuple(terms), term_logit, tuple(notes)
    )


def _check_fit(matrix: DesignMatrix, treated: Bools, fit: LogisticFit) -> None:
    if fit.separated:
        raise _build_separation_error(matrix, treated, fit)
    if not fit.converged:
        raise DesignError(
            "The propensity model did not converge, which means that the covariates all but "
            f"separate the groups. The strongest are {_format_strongest(matrix, fit)}. Use fewer."
        )


def build_penalty(values: Matrix, pool: PoolLayout) -> Floats:
    return TERM_PENALTY * (np.arange(values.shape[1]) >= pool.covariate_count)


def _select_score_terms(
    pool: Pool, fit: LogisticFit, blocks: list[Ints], treated: Bools, clusters: Ints | None
) -> list[Term]:
    rows = choose_selection_rows(blocks[0], seed=0)
    pool, treated = pool.select_rows(rows), treated[rows]
    blocks = [renumber_codes(block[rows]) for block in blocks]
    latest = replace(fit, logit=fit.logit[rows])

    def refit_model(values: Floats, previous: LinearizedFit | None) -> LinearizedFit | None:
        nonlocal latest
        penalty = build_penalty(values, pool)
        latest = fit_logistic(
            values, blocks, treated, latest if previous else None, penalty=penalty, tolerance=0.5
        )
        residuals = treated - expit(latest.logit)
        # The last Newton step is not exact, and the score test needs orthogonal residuals.
        weights = latest.system.weights
        residuals = weights * latest.system.residualize_vector(residuals / weights)
        return LinearizedFit(latest.system, latest.slopes, residuals) if latest.converged else None

    start = LinearizedFit(fit.system, fit.slopes, treated - expit(latest.logit))
    if not isinstance(rows, slice):
        # A subsample that the covariates separate has no residual for a term to explain.
        if not (refitted := refit_model(pool.evaluate_terms(pool.list_covariate_terms()), start)):
            return []
        start = refitted
    return select_terms(
        pool,
        start,
        refit_model,
        level=SELECTION_LEVEL,
        capacity=int(min(treated.sum(), (~treated).sum())) // 8,
        clusters=None if clusters is None else clusters[rows],
    )


def _format_strongest(matrix: DesignMatrix, fit: LogisticFit) -> str:
    return "; ".join(matrix.names[column] for column in np.argsort(-np.abs(fit.slopes))[:3])


def _find_extremes(values: Floats, treated: Bools) -> list[list[Floats]]:
    """Return the maxima of the columns and of their negations, for the controls and the treated."""
    return [
        [(sign * values[group]).max(axis=0, initial=-np.inf) for sign in (1, -1)]
        for group in (~treated, treated)
    ]


def _build_separation_error(matrix: DesignMatrix, treated: Bools, fit: LogisticFit) -> DesignError:
    extremes = np.max(list(map_partitions(_find_extremes, matrix.values, treated)), axis=0)
    (control_max, negated_control_min), (treated_max, negated_treated_min) = extremes
    is_separating = (-negated_treated_min > control_max) | (treated_max < -negated_control_min)
    if is_separating.any():
        cause = (
            f"{matrix.names[is_separating.argmax()]} alone tells the treated from the controls. "
            "If it restates the treatment or follows from it, remove it"
        )
    else:
        levels = sum(int(block.max()) + 1 for block in matrix.blocks.values())
        cause = (
            f"{format_count(len(matrix.names), 'covariate')} and "
            f"{format_count(levels, 'identifier level')} "
            f"tell the {treated.sum():,} treated from the {(~treated).sum():,} controls; "
            f"the strongest are {_format_strongest(matrix, fit)}. Use fewer hops, aggregates "
            "or confounders"
        )
    return DesignError(f"Complete separation, so the groups have no overlap: {cause}.")
