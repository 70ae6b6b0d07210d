"""The estimates stage: every effect that the plan requests, for one outcome."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import DesignError
from rpsm_bridge.estimation.estimators import ESTIMATORS, survival
from rpsm_bridge.estimation.estimators.weighted import fit_unadjusted_effects
from rpsm_bridge.estimation.estimators.within_sets import (
    compute_within_set_moran,
    fit_within_set_effects,
)
from rpsm_bridge.estimation.exposure.screening import SpilloverTest, run_spillover_test
from rpsm_bridge.estimation.exposure.types import ExposureFit
from rpsm_bridge.estimation.network import Moran
from rpsm_bridge.estimation.pooling import pool_estimates
from rpsm_bridge.estimation.subgroups import (
    SubgroupEffects,
    estimate_subgroup_effects,
    pool_subgroup_effects,
)
from rpsm_bridge.estimation.survival_curves import CurvePoint
from rpsm_bridge.estimation.types import Estimate, EstimationTask
from rpsm_bridge.estimation.variance import build_estimates
from rpsm_bridge.runtime.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class OutcomeEffects:
    """`primary` is the weighted difference in `tested_outcome` within `sets`.

    `estimates` come from the plan's estimators, and `unadjusted` from the design's weights alone.
    The naive figures compare all eligible units. `imputed` counts each confounder's imputed values.
    """

    estimates: tuple[Estimate, ...]
    unadjusted: tuple[Estimate, ...]
    primary: Estimate
    sets: MatchedSets
    tested_outcome: Floats
    moran: Moran | None
    subgroups: tuple[SubgroupEffects, ...]
    matched_count: int = 0
    naive_difference: float | None = None
    naive_hazard_ratio: float | None = None
    curves: Sequence[CurvePoint] = ()
    permutation_p_value: float | None = None
    exposure_fit: ExposureFit | None = None
    spillover_test: SpilloverTest | None = None
    imputed: Mapping[str, int] = field(default_factory=dict)


def estimate_outcome_effects(task: EstimationTask) -> OutcomeEffects:
    return _add_descriptive_figures(task, _fit_outcome_effects(task))


def pool_imputed_effects(
    task: EstimationTask, imputed_tasks: Iterable[EstimationTask]
) -> OutcomeEffects:
    """Pool the estimates of `imputed_tasks`. The unadjusted ones stay those of the saved sets."""
    alpha = task.settings.alpha
    imputed = list(map(_fit_outcome_effects, imputed_tasks))
    within_sets, unadjusted = (
        build_estimates(fit_effects(task), alpha)
        for fit_effects in (fit_within_set_effects, fit_unadjusted_effects)
    )
    by_effect = zip(*(effects.estimates[len(within_sets) :] for effects in imputed), strict=True)
    estimates = (*within_sets, *(pool_estimates(group, alpha) for group in by_effect))
    by_variable = zip(*(effects.subgroups for effects in imputed), strict=True)
    pooled = replace(
        imputed[0],
        estimates=estimates,
        unadjusted=unadjusted,
        primary=select_primary_estimate([*unadjusted, *estimates], task.settings.primary_term),
        subgroups=tuple(pool_subgroup_effects(group, alpha) for group in by_variable),
    )
    return _add_descriptive_figures(task, pooled)


def select_primary_estimate(estimates: Sequence[Estimate], term: str) -> Estimate:
    """Return the estimate of `term`. If the data support none, the adjusted or the first one."""
    if available := [estimate for estimate in estimates if estimate.estimate is not None]:
        return min(available, key=lambda row: (row.term != term, row.term != "adjusted"))
    raise DesignError(f"The design supports no estimate. {estimates[0].note}")


def _fit_outcome_effects(task: EstimationTask) -> OutcomeEffects:
    settings, unadjusted = task.settings, fit_unadjusted_effects(task)
    names = settings.estimators if task.outcome.events is None else ("survival",)
    fits = [*unadjusted, *(fit for name in names for fit in ESTIMATORS[name](task))]
    estimates = build_estimates(fits, settings.alpha)
    primary = select_primary_estimate(estimates, settings.primary_term)
    fit = fits[estimates.index(primary)]
    moran = spillover_test = None
    if fit.adjusted_outcome is None:
        moran = None if fit.exposure_fit else compute_within_set_moran(task)
    elif fit.coefficient and fit.coefficient.network:
        moran = fit.coefficient.network.compute_moran(fit.coefficient.residuals)
        if settings.tests_spillover and fit.term == "adjusted":
            spillover_test = run_spillover_test(task, fit.coefficient.residuals)
    return OutcomeEffects(
        estimates=estimates[len(unadjusted) :],
        unadjusted=estimates[: len(unadjusted)],
        primary=primary,
        sets=task.matched_sets,
        tested_outcome=task.matched_outcome
        if fit.adjusted_outcome is None
        else fit.adjusted_outcome,
        moran=moran,
        exposure_fit=fit.exposure_fit,
        spillover_test=spillover_test,
        subgroups=tuple(estimate_subgroup_effects(task, levels) for levels in task.subgroups),
    )


def _add_descriptive_figures(task: EstimationTask, effects: OutcomeEffects) -> OutcomeEffects:
    effects, sample = replace(effects, matched_count=len(task.matched_outcome)), task.sample
    if task.outcome.events is not None:
        return replace(
            effects,
            naive_hazard_ratio=survival.compute_naive_hazard_ratio(task),
            curves=survival.estimate_curves(task),
        )
    if effects.exposure_fit and not task.compares_unit_outcomes:
        return replace(effects, naive_difference=effects.exposure_fit.naive_slope)
    treated_mean, control_mean = (
        np.average(task.outcome.values[group], weights=sample.base_weights[group])
        for group in (sample.eligible & sample.treated, sample.eligible & ~sample.treated)
    )
    return replace(effects, naive_difference=float(treated_mean - control_mean))
