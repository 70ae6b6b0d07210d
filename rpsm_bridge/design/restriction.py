"""A finished design on fewer units, or with sampling weights. No unit is matched again."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.types import AnalysisSample, Design
from rpsm_bridge.design.weights import build_design, check_effective_size, select_matched_sets
from rpsm_bridge.matching.match import is_in_mixed_group
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.partitions import select_rows
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.variables.features import renumber_codes


def apply_sampling_weights(sample: AnalysisSample, design: Design) -> Design:
    """Multiply the design's weights by the sampling weights, as MatchIt does."""
    if sample.sampling_weights is None:
        return design
    return _scale_weights(sample, design, sample.sampling_weights)


def exclude_missing_outcomes(
    sample: AnalysisSample, design: Design, has_outcome: Bools
) -> tuple[AnalysisSample, Design]:
    """Exclude the units without an outcome, and then the sets that are left with one group."""
    if has_outcome[sample.eligible].all():
        return sample, design
    exclusions = design.exclusions.exclude_units(
        np.flatnonzero(~has_outcome), Reason(ReasonCode.OUTCOME_MISSING)
    )
    units = exclusions.retained_units
    is_mixed = is_in_mixed_group(design.sets[units], sample.treated[units])
    exclusions = exclusions.exclude_units(units[~is_mixed], Reason(ReasonCode.NO_OBSERVED_PARTNER))
    exclusions.require_both_groups(sample.treated)
    sample = replace(select_model_rows(sample, has_outcome), eligible=sample.eligible & has_outcome)
    sets = np.full(len(has_outcome), -1)
    sets[units[is_mixed]] = renumber_codes(design.sets[units[is_mixed]])
    design = replace(design, sets=sets, exclusions=exclusions)
    if design.structure == "weights":
        return sample, _scale_weights(sample, design, 1.0 * design.matched)
    rebuilt = build_design(sample, design.scores, sets, exclusions, design.structure)
    weights = {name: rebuilt.weights[name] * old.any() for name, old in design.weights.items()}
    unsupported = {**rebuilt.unsupported, **design.unsupported}
    design = replace(design, weights=weights, unsupported=unsupported)
    return sample, apply_sampling_weights(sample, design)


def select_model_rows(sample: AnalysisSample, is_selected: Bools) -> AnalysisSample:
    """Fit later models to `is_selected` alone. The columns stay, since terms refer to them."""
    if (is_retained := is_selected[sample.modelled_units]).all():
        return sample
    rows, matrix = np.flatnonzero(is_retained), sample.matrix
    blocks = {name: renumber_codes(block[rows]) for name, block in matrix.blocks.items()}
    return replace(
        sample,
        modelled_units=sample.modelled_units[rows],
        matrix=replace(matrix, values=select_rows(matrix.values, is_retained), blocks=blocks),
        pool=sample.pool.restrict_rows(rows),
    )


def _scale_weights(sample: AnalysisSample, design: Design, factors: Floats) -> Design:
    """Multiply each estimand's weights by `factors`, and restore a mean of 1 in each group."""
    weights = {name: values * factors for name, values in design.weights.items()}
    targets = [name for name, values in weights.items() if values.any()]
    for group in (design.matched & sample.treated, design.matched & ~sample.treated):
        for name in targets:
            weights[name][group] /= weights[name][group].mean()
    design = replace(design, weights=weights)
    sets = select_matched_sets(sample, design)
    reasons = {name: reason for name in targets if (reason := check_effective_size(sets, name))}
    return replace(design, unsupported={**reasons, **design.unsupported})
