"""The primary estimate within each level of a variable, and a test that the effects are equal.

Each level retains the design's weights, so no matched set is broken up. One outcome model, with
an intercept and a treatment effect per level, corrects the imbalance within the levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from rpsm_bridge.design.weights import MIN_EFFECTIVE_SIZE, list_groupings
from rpsm_bridge.errors import DataError
from rpsm_bridge.estimation.estimators.doubly_robust import (
    fit_adjusted_effect,
    list_adjusted_effects,
)
from rpsm_bridge.estimation.estimators.survival import build_pseudo_value_task
from rpsm_bridge.estimation.outcome_model import adjust_outcome
from rpsm_bridge.estimation.pooling import pool_estimates
from rpsm_bridge.estimation.types import EffectFit, Estimate, EstimationTask, Subgroups
from rpsm_bridge.estimation.variance import build_estimates
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.path_job import MIN_NAMED_LEVEL_SIZE
from rpsm_bridge.variables.table import Column

MAX_LEVELS = 30


@dataclass(frozen=True)
class SubgroupEffects:
    """`estimates` has an entry per level, and `correlations` is the matrix of their errors."""

    variable: str
    estimates: tuple[Estimate, ...]
    correlations: Floats


def build_subgroups(name: str, column: Column, is_eligible: Bools) -> Subgroups:
    """Number the levels of `column`. A missing value is a level of its own."""
    values, eligible_codes, counts = np.unique(
        column.values[is_eligible], return_inverse=True, return_counts=True
    )
    if not 2 <= len(values) <= MAX_LEVELS:
        raise DataError(
            f"`effects.subgroups` lists {name}, which needs 2 to {MAX_LEVELS} distinct values but "
            f"has {len(values):,}. Define another under `variables`, such as `Age >= 65`."
        )
    labels = []
    for number, (value, count) in enumerate(zip(values, counts, strict=True), 1):
        if np.isnan(value):
            labels.append("(missing)")
        elif count < MIN_NAMED_LEVEL_SIZE:
            labels.append(f"(rare level {number})")
        elif column.kind == "identifier":  # Its labels are keys, which shared files omit.
            labels.append(f"(level {number})")
        else:
            labels.append(column.levels[int(value)] if column.levels else f"{value:.12g}")
    codes = np.full(len(is_eligible), -1)
    codes[is_eligible] = eligible_codes
    return Subgroups(name, codes, tuple(labels))


def estimate_subgroup_effects(task: EstimationTask, subgroups: Subgroups) -> SubgroupEffects:
    effect = list_adjusted_effects(task)[0]
    members = [subgroups.codes == code for code in range(len(subgroups.labels))]
    fits = [
        replace(effect, reason=effect.reason or _check_size(task, effect, is_member))
        for is_member in members
    ]
    if task.outcome.events is not None:
        large = [is_member for fit, is_member in zip(fits, members, strict=True) if not fit.reason]
        task = build_pseudo_value_task(task, effect.estimand, large)
        for index, is_member in enumerate(members):
            if not fits[index].reason and np.isnan(task.outcome.values[is_member]).all():
                fits[index] = replace(effect, reason=Reason(ReasonCode.NO_EVENTS))
    if indices := [index for index, fit in enumerate(fits) if not fit.reason]:
        adjusted = adjust_outcome(task, modifiers=members[1:])
        for index in indices:
            fits[index] = (
                replace(effect, reason=adjusted)
                if isinstance(adjusted, Reason)
                else fit_adjusted_effect(task, adjusted, effect, members[index])
            )
    estimates = tuple(
        replace(estimate, subgroup=f"{subgroups.name} = {label}")
        for estimate, label in zip(
            build_estimates(fits, task.settings.alpha), subgroups.labels, strict=True
        )
    )
    return SubgroupEffects(subgroups.name, estimates, _compute_correlations(task, fits))


def pool_subgroup_effects(imputed: Sequence[SubgroupEffects], alpha: float) -> SubgroupEffects:
    by_level = zip(*(effects.estimates for effects in imputed), strict=True)
    return replace(
        imputed[0],
        estimates=tuple(pool_estimates(estimates, alpha) for estimates in by_level),
        correlations=np.mean([effects.correlations for effects in imputed], axis=0),
    )


def compute_equality_test(effects: SubgroupEffects) -> tuple[int, float | None, float | None]:
    """Return the count of levels with a test, Hotelling's F for equal effects, and its p-value."""
    indices = [index for index, item in enumerate(effects.estimates) if item.p_value is not None]
    estimates, contrast_count = [effects.estimates[index] for index in indices], len(indices) - 1
    df = min((item.degrees_of_freedom or 0 for item in estimates), default=0)
    if not 0 < contrast_count <= df:
        return len(indices), None, None
    values, errors = np.array([(item.estimate, item.std_error) for item in estimates], float).T
    values = np.log(values) if estimates[0].scale == "log" else values
    contrasts = np.diff(np.eye(len(indices)), axis=0)
    covariance = effects.correlations[np.ix_(indices, indices)] * np.outer(errors, errors)
    differences = contrasts @ values
    wald = differences @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ differences
    statistic = float(wald / contrast_count * (df - contrast_count + 1) / df)
    return len(indices), statistic, float(fdtrc(contrast_count, df - contrast_count + 1, statistic))


def _check_size(task: EstimationTask, effect: EffectFit, is_member: Bools) -> Reason | None:
    sets, estimand = task.matched_sets, effect.estimand
    weights = sets.compute_weights(estimand) * is_member[task.design.matched]
    size = min(replace(sets, weights={estimand: weights}).compute_effective_sizes(estimand))
    if size < MIN_EFFECTIVE_SIZE:
        return Reason(ReasonCode.SMALL_SUBGROUP, (MIN_EFFECTIVE_SIZE,))
    return None


def _compute_correlations(task: EstimationTask, fits: Sequence[EffectFit]) -> Floats:
    """Correlate the influence values, summed over clusters or else over matched sets."""
    correlations = np.eye(len(fits))
    influences = {
        index: fit.coefficient.influence for index, fit in enumerate(fits) if fit.coefficient
    }
    if len(influences) > 1:
        groups = list_groupings(task.sample, task.design, task.sample.modelled_units)[-1]
        totals = np.array([np.bincount(groups, influence) for influence in influences.values()])
        totals /= np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-300)
        correlations[np.ix_([*influences], [*influences])] = totals @ totals.T
    return correlations
