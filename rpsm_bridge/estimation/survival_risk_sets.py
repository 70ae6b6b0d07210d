"""What the survival estimators share: weighted risk sets, and errors from influence values."""

from dataclasses import dataclass

import numpy as np

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.clusters import combine_variances, count_effective_groups
from rpsm_bridge.estimation.types import Coefficient
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.study.options import Estimand


@dataclass(frozen=True)
class RiskSets:
    """Weighted counts at each of the distinct `times`, which are in ascending order.

    `at_risk` and `failed` have a row for the controls and one for the treated. `time_indices`,
    `events` and `weights` have an entry per unit. A unit censored at a time is at risk at it.
    """

    times: Floats
    at_risk: Floats
    failed: Floats
    time_indices: Ints
    events: Bools
    weights: Floats


@dataclass(frozen=True)
class Linearization:
    """A weighted estimate, with its derivative by each unit's weight, even a weight of 0.

    `variances` are the variances of `derivatives` if all units of an arm share one hazard.
    """

    value: float
    derivatives: Floats
    variances: Floats

    def compute_pseudo_values(self, treated: Bools, weights: Floats) -> Floats:
        """Return an outcome whose weighted mean difference has this value and these derivatives."""
        arms = treated.astype(np.intp)
        arm_weights = np.bincount(arms, weights)
        arm_means = np.bincount(arms, weights * self.derivatives) / arm_weights
        deviations = (self.derivatives - arm_means[arms]) * arm_weights[arms]
        return np.where(treated, self.value + deviations, -deviations)


def build_risk_sets(times: Floats, events: Bools, treated: Bools, weights: Floats) -> RiskSets:
    distinct_times, indices = np.unique(times, return_inverse=True)
    cells = indices + len(distinct_times) * treated
    exited, failed = (
        np.bincount(cells, values, 2 * len(distinct_times)).reshape(2, -1)
        for values in (weights, weights * events)
    )
    at_risk = exited[:, ::-1].cumsum(axis=1)[:, ::-1]
    return RiskSets(distinct_times, at_risk, failed, indices, events != 0, weights)


def count_error_groups(sets: MatchedSets) -> int:
    return min(int(groups.max()) + 1 for groups in sets.groupings or [sets.sets])


def compute_clustered_error(sets: MatchedSets, influence: Floats) -> float:
    """Return the sandwich error, with the factor G / (G - 1) for G groups. NaN if G is 1."""

    def compute_variance(groups: Ints) -> float:
        totals = np.bincount(groups, influence)
        return len(totals) / (len(totals) - 1) * float(totals @ totals)

    if count_error_groups(sets) < 2:
        return np.nan
    return float(np.sqrt(combine_variances(compute_variance, sets.groupings or [sets.sets])))


def build_survival_coefficient(
    sets: MatchedSets, estimand: Estimand, fit: Linearization
) -> Coefficient:
    weights = sets.compute_weights(estimand)
    influence, variances = weights * fit.derivatives, weights**2 * fit.variances
    group_variances = (np.bincount(groups, variances) for groups in sets.groupings or [sets.sets])
    residuals = fit.compute_pseudo_values(sets.treated, weights) - fit.value * sets.treated
    return Coefficient(
        value=fit.value,
        classical_error=float(np.sqrt(variances.sum())),
        clustered_error=compute_clustered_error(sets, influence),
        residual_df=len(influence) - 2,
        set_count=count_error_groups(sets),
        residuals=sets.centre_values(residuals),
        influence=influence,
        effective_set_count=min(map(count_effective_groups, group_variances)),
    )
