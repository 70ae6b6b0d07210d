"""The propensity score of every unit."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.types import AnalysisSample, Scores
from rpsm_bridge.errors import DesignError
from rpsm_bridge.models.cross_fitting import fit_classifier_scores
from rpsm_bridge.models.propensity import CERTAIN_LOGIT, ScoreFit, fit_logistic_scores
from rpsm_bridge.plan.types import DesignSpec


def compute_scores(sample: AnalysisSample, spec: DesignSpec) -> Scores:
    units = sample.modelled_units
    if spec.supplied_score and sample.supplied_score is not None:
        logit = sample.supplied_score.copy()
        fit = ScoreFit(logit[units], f"the column {spec.supplied_score.name}")
    else:
        fit = _fit_score_model(sample, spec)
        logit = np.where(sample.treated, CERTAIN_LOGIT, -CERTAIN_LOGIT)
        logit[units] = fit.logit
    logit[sample.exclusions.indices >= 0] = np.nan
    return Scores(logit, fit)


def _fit_score_model(sample: AnalysisSample, spec: DesignSpec) -> ScoreFit:
    matrix, treated = sample.matrix, sample.treated[sample.modelled_units]
    if spec.propensity.classifier is not None:
        return fit_classifier_scores(spec.propensity, matrix, treated, spec.seed)
    if not (matrix.names or matrix.blocks or spec.strata):
        raise DesignError(
            "No covariate varies, so there is nothing to match on. `rpsm paths` shows which "
            "confounders lie within `hops`."
        )
    pool = sample.pool if spec.selects_terms and matrix.names else None
    weights = sample.modelled_weights if spec.has_weighted_scores else None
    fit = fit_logistic_scores(matrix, treated, pool, sample.modelled_clusters, weights)
    # Equal units can differ in the last digit, by their row index in a matrix product.
    return replace(fit, logit=fit.logit.round(11))
