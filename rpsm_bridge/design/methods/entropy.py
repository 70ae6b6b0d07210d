"""Entropy balancing. It reads no propensity score."""

import numpy as np

from rpsm_bridge.design.methods.common import (
    build_weighted_design,
    is_in_target_group,
    require_effective_sizes,
)
from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions, Scores
from rpsm_bridge.errors import DesignError, LimitError
from rpsm_bridge.models.entropy import fit_entropy_weights
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.cost import check_width
from rpsm_bridge.variables.features import iterate_features

MAX_CROSSED_LEVELS = 1_000
_HINT = (
    "Narrow the `population`, use fewer confounders, aggregates or `moments`, or use "
    "`method: full`, which needs less overlap."
)


def build_entropy_design(sample: AnalysisSample, scores: Scores, spec: DesignSpec) -> Design:
    estimand, units = spec.matching.target_estimand, sample.modelled_units
    treated = sample.treated[units]
    is_target = is_in_target_group(treated, estimand)
    # `preset: paper` retains these units, but no weights can balance their blocks.
    exclusions = sample.exclusions.exclude_units(
        np.flatnonzero(~sample.is_modelled), Reason(ReasonCode.ONE_GROUP_CELL, ("block",))
    )
    exclusions = _exclude_zero_weight_units(sample, exclusions, is_target)
    exclusions.require_both_groups(sample.treated)
    is_retained = exclusions.indices[units] < 0
    values, names, block = _build_constraints(sample, spec.matching.moments)
    weights = np.zeros(len(sample.treated))
    for group, noun, reference_estimand in (
        (treated, "treated units", "ATT"),
        (~treated, "controls", "ATC"),
    ):
        is_source = group & is_retained
        weights[units[is_source]] = (
            1
            if estimand == reference_estimand
            else _compute_group_weights(values, names, block, is_source, is_target, noun)
        )
    require_effective_sizes(sample, weights, _HINT)
    return build_weighted_design(sample, scores, weights, exclusions, estimand)


def _exclude_zero_weight_units(
    sample: AnalysisSample, exclusions: Exclusions, is_target: Bools
) -> Exclusions:
    """A target mean at the end of a feature's range gives no weight to any other value.

    The usual case is a category that the target group lacks.
    """
    targets, sources = sample.modelled_units[is_target], sample.modelled_units[~is_target]
    for _, _, values in iterate_features(sample.covariates) if len(sources) else ():
        # Most features already vary in the first rows.
        if np.fmin.reduce(head := values[targets[:64]]) < np.fmax.reduce(head):
            continue
        if (value := np.fmin.reduce(values[targets])) == np.fmax.reduce(values[targets]):
            differences = values[sources] - value
            # The aggregates of a constant can differ in the last digits.
            is_different = np.abs(differences) > 1e-14 * abs(value)
            is_one_sided = len(np.unique(np.sign(differences[is_different]))) == 1
            if is_one_sided and not is_different.all():
                reason = Reason(ReasonCode.OUTSIDE_SUPPORT)
                exclusions = exclusions.exclude_units(sources[is_different], reason)
    return exclusions


def _build_constraints(
    sample: AnalysisSample, moment_count: int
) -> tuple[Floats, list[str], tuple[str, Ints]]:
    """Return the columns to balance, their names, and the identifier with the most levels.

    The solver absorbs that identifier. Any other becomes indicator columns, unless it is nested.
    """
    matrix = sample.matrix
    blocks = sorted(matrix.blocks.items(), key=lambda item: -item[1].max())
    absorbed_name, absorbed = blocks[0] if blocks else ("", np.zeros(len(matrix.values), np.int64))
    columns, names = [np.asarray(matrix.values)], list(matrix.names)
    check_width(len(names) * moment_count, len(absorbed))
    for power in range(2, moment_count + 1):
        powers = columns[0] ** power
        columns.append(powers / np.sqrt(np.mean(powers**2, axis=0)))
        names += [f"{name} to the power {power}" for name in matrix.names]
    for name, block in blocks[1:]:
        enclosing_level = np.zeros(absorbed.max() + 1, np.int64)
        enclosing_level[absorbed] = block
        if np.array_equal(enclosing_level[absorbed], block):
            continue
        if (level_count := int(block.max()) + 1) > MAX_CROSSED_LEVELS:
            raise LimitError(
                f"Entropy balancing cannot balance both {absorbed_name} and {name}: they are "
                f"crossed, and the second has {level_count:,} levels; the limit is "
                f"{MAX_CROSSED_LEVELS:,}. List one under `exclude`, or use `method: full`."
            )
        check_width(len(names) + level_count, len(block))
        columns.append(block[:, None] == np.arange(level_count))
        names += [name] * level_count
    values = np.hstack(columns) if len(columns) > 1 else columns[0]
    return values, names, (absorbed_name, absorbed)


def _compute_group_weights(
    values: Floats,
    names: list[str],
    identifier: tuple[str, Ints],
    is_source: Bools,
    is_target: Bools,
    noun: str,
) -> Floats:
    """Return weights that give the source rows the target rows' means and block shares."""
    identifier_name, block = identifier
    target_count = is_target.sum()
    block_shares = np.bincount(block, is_target) / target_count
    block_sizes = np.bincount(block[is_source], minlength=len(block_shares))
    if not block_sizes.all():
        raise DesignError(
            f"Entropy balancing is infeasible: {(block_sizes == 0).sum():,} levels of "
            f"{identifier_name} have no {noun} within the target's support. {_HINT}"
        )
    order = np.argsort(block[is_source], kind="stable")
    deviations = values.take(np.flatnonzero(is_source)[order], axis=0)
    deviations -= (is_target / target_count) @ values
    fit = fit_entropy_weights(deviations, np.cumsum(block_sizes) - block_sizes, block_shares)
    if not fit.converged:
        raise _build_infeasibility_error(deviations, names, fit.slopes, noun)
    weights = np.empty(len(order))
    weights[order] = fit.weights
    return weights


def _build_infeasibility_error(
    deviations: Floats, names: list[str], slopes: Floats, noun: str
) -> DesignError:
    is_outside = (deviations.min(axis=0) > 1e-9) | (deviations.max(axis=0) < -1e-9)
    if is_outside.any():
        name = names[is_outside.argmax()]
        cause = f"the target mean of {name} is outside the range of the {noun}"
    else:
        strongest = dict.fromkeys(names[index] for index in np.argsort(-np.abs(slopes))[:3])
        cause = (
            f"no weights give the {len(deviations):,} {noun} all {len(names):,} target means; the "
            f"conflict is largest in {'; '.join(strongest)}"
        )
    return DesignError(f"Entropy balancing is infeasible: {cause}. {_HINT}")
