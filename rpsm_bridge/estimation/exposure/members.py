"""Effects on the members of clusters that were treated as a whole.

The members' own covariates are removed within clusters. The doubly robust estimator then compares
the clusters' means, so that errors and degrees of freedom come from the clusters.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.optimize import brentq

from rpsm_bridge.design.recipients import Recipients
from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.estimation.estimators.doubly_robust import fit_model_effects
from rpsm_bridge.estimation.exposure.controls import fit_control_model
from rpsm_bridge.estimation.outcome_model import AdjustedOutcome, adjust_outcome
from rpsm_bridge.estimation.types import Coefficient, EffectFit, EstimationTask
from rpsm_bridge.models.outcome import fit_linear_model
from rpsm_bridge.models.selection import LinearizedFit
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.variables.features import list_blocks

# The variance of the random-effects model counts as this many clusters beside the robust one.
MODEL_VARIANCE_WEIGHT = 10


def fit_member_effects(task: EstimationTask) -> list[EffectFit]:
    assert task.exposure is not None
    data, path, sample = task.exposure, task.exposure.plan.exposure.path, task.sample
    outcome = data.get_outcome(task.outcome.name)
    rows = data.exclude_recipients(outcome).retained_units
    values, within_variance, term_names = _adjust_members(
        data.build_recipients(sample, rows), outcome
    )
    means, units = data.compute_unit_means(values, rows), sample.modelled_units
    task = replace(
        task,
        outcome=replace(task.outcome, values=means),
        # A few dozen clusters give too few sets for an error, so each cluster is an error group.
        design=replace(task.design, structure="strata"),
    )
    adjusted = adjust_outcome(replace(task, sample=replace(sample, sampling_weights=None)))
    if isinstance(adjusted, AdjustedOutcome):
        noise_variances = within_variance / data.count_recipients(rows)[units]
        fit = _fit_random_effects(adjusted.model.fit, means[units], noise_variances)
        model = replace(adjusted.model, fit=fit)
        adjusted = replace(adjusted, model=model, has_precision_weights=True)
    return [
        replace(
            effect,
            measure="risk difference" if np.isin(outcome[rows], (0, 1)).all() else "difference",
            population=f"the {path.base} rows of {POPULATIONS[effect.estimand]}",
            products=(*term_names, *effect.products) if effect.term == "adjusted" else (),
            coefficient=effect.coefficient
            if sample.clusters or not effect.coefficient
            else _combine_error_models(effect.coefficient),
        )
        for effect in fit_model_effects(task, adjusted)
        if effect.scale == "identity"
    ]


def _adjust_members(members: Recipients, outcome: Floats) -> tuple[Floats, float, tuple[str, ...]]:
    """Return `outcome` net of the covariates, its variance within clusters, and selected terms."""
    rows, block, values = members.rows, list_blocks(members.matrix)[0], outcome.copy()
    centred = outcome[rows] - outcome[rows].mean()
    term_names: tuple[str, ...] = ()
    if members.matrix.names and (fitted := fit_control_model(members.pool, block, centred)):
        predictions = fitted[0].fit.system.values @ fitted[0].fit.slopes
        values[rows] -= predictions - predictions.mean()
        term_names = fitted[1]
    deviations = values[rows] - (np.bincount(block, values[rows]) / np.bincount(block))[block]
    residual_df = max(1, len(rows) - int(block.max()) - 1)
    return values, float(deviations @ deviations) / residual_df, term_names


def _fit_random_effects(
    fit: LinearizedFit, means: Floats, noise_variances: Floats
) -> LinearizedFit:
    """Refit with precision weights. The variance between clusters is Paule and Mandel's."""
    system, centred = fit.system, means - means.mean()
    residual_df = len(means) - len(system.group_weight) - len(fit.slopes)

    def refit_model(variance: float) -> LinearizedFit:
        weights = 1 / (variance + noise_variances)
        return fit_linear_model(system.values, system.group, centred, weights)

    def compute_excess(variance: float) -> float:
        squares = refit_model(variance).residuals ** 2 / (variance + noise_variances)
        return float(squares.sum() - residual_df)

    lower, upper = 1e-4 * fit.dispersion, 1.01 * fit.dispersion
    if compute_excess(lower) <= 0:
        return refit_model(lower)
    return refit_model(brentq(compute_excess, lower, upper, xtol=lower))


def _combine_error_models(coefficient: Coefficient) -> Coefficient:
    """Shrink the robust variance towards the model's, which matters if a few clusters dominate."""
    count = coefficient.effective_set_count
    share = count / (count + MODEL_VARIANCE_WEIGHT)
    robust, model = coefficient.clustered_error**2, coefficient.classical_error**2
    return replace(
        coefficient,
        clustered_error=float(np.sqrt(share * robust + (1 - share) * model)),
        effective_set_count=1 / (share**2 / count + (1 - share**2) / coefficient.residual_df),
    )
