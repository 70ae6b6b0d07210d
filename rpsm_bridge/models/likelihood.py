"""The likelihood of each unit's treatment and outcome, as a function of its covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_expit

from rpsm_bridge.models.basis import Factor, Term
from rpsm_bridge.models.logistic import fit_logistic
from rpsm_bridge.models.outcome import fit_outcome_model, select_outcome_terms
from rpsm_bridge.models.propensity import TERM_PENALTY, fit_logistic_scores
from rpsm_bridge.models.sample_pool import SamplePool
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.variables.features import DesignMatrix, list_blocks


class JointLikelihood:
    """A logistic score model and a normal outcome model. It owns and updates `pool`'s columns."""

    def __init__(
        self, matrix: DesignMatrix, pool: SamplePool, treated: Bools, outcome: Floats
    ) -> None:
        self.matrix, self.blocks = matrix, list_blocks(matrix)
        self.treated, self.outcome = treated, outcome - outcome.mean()
        self.pool = pool.select_rows(np.arange(len(treated))).append_column(
            "treatment", 1.0 * treated
        )
        self.score_terms: Sequence[Term] = ()
        self.outcome_terms: Sequence[Term] = ()

    def select_terms(self) -> None:
        pool = self.pool
        covariates = pool.list_covariate_terms()
        matrix = replace(self.matrix, values=np.ascontiguousarray(pool.evaluate_terms(covariates)))
        self.score_terms = [*covariates, *fit_logistic_scores(matrix, self.treated, pool).terms]
        base_terms = [*self.score_terms, (Factor(pool.column_count - 1),)]
        selected = select_outcome_terms(pool, base_terms, self.blocks[0], self.outcome, None)
        self.outcome_terms = [*base_terms, *selected]

    def draw_parameters(self, generator: np.random.Generator) -> None:
        """Refit both models, and draw their coefficients from the approximate posterior."""
        block = self.blocks[0]
        values, scales = self.pool.evaluate_scaled_terms(self.score_terms)
        values = np.ascontiguousarray(values)
        fit = fit_logistic(values, self.blocks, self.treated, penalty=TERM_PENALTY, tolerance=0.5)
        slope_errors, intercept_errors = fit.system.draw_errors(generator)
        self._logit = fit.logit + values @ slope_errors + intercept_errors[block].clip(-3, 3)
        self._score_slopes = dict(
            zip(self.score_terms, (fit.slopes + slope_errors) / scales, strict=True)
        )

        model = fit_outcome_model(self.pool, self.outcome_terms, block, self.outcome)
        system, self._noise = model.fit.system, model.fit.dispersion**0.5
        slope_errors, intercept_errors = (
            self._noise * part for part in system.draw_errors(generator)
        )
        self._residuals = (
            model.fit.residuals - system.values @ slope_errors - intercept_errors[block]
        )
        slopes = (model.fit.slopes + slope_errors) / model.scales
        self._outcome_slopes = dict(zip(model.terms, slopes, strict=True))

    def accept_proposals(
        self, proposals: Mapping[int, Floats], rows: Ints, generator: np.random.Generator
    ) -> Bools:
        """Take one Metropolis-Hastings step per row, for proposals drawn from the prior.

        `proposals` maps columns of the pool to their new values at `rows`.
        """
        current = self.pool.select_rows(rows)
        proposed = current.replace_columns(proposals)

        def compute_change(slopes: Mapping[Term, float]) -> Floats:
            terms = [term for term in slopes if any(factor.column in proposals for factor in term)]
            changes = proposed.evaluate_terms(terms) - current.evaluate_terms(terms)
            return changes @ np.array([slopes[term] for term in terms])

        logit, residuals = self._logit[rows], self._residuals[rows]
        new_logit = logit + compute_change(self._score_slopes)
        new_residuals = residuals - compute_change(self._outcome_slopes)
        sign = np.where(self.treated[rows], 1.0, -1.0)
        log_ratio = log_expit(sign * new_logit) - log_expit(sign * logit)
        log_ratio += (residuals**2 - new_residuals**2) / (2 * self._noise**2)
        is_accepted = -generator.exponential(size=len(rows)) < log_ratio
        accepted = rows[is_accepted]
        self._logit[accepted], self._residuals[accepted] = (
            new_logit[is_accepted],
            new_residuals[is_accepted],
        )
        for index, values in proposals.items():
            self.pool.columns[index][accepted] = values[is_accepted]
        return is_accepted
