"""Optimal full and pair matching."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.methods.common import require_score_overlap, select_mahalanobis_inputs
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.design.weights import build_design
from rpsm_bridge.matching.match import REASONS, match_scores
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.reasons import Reason


def build_optimal_design(sample: AnalysisSample, scores: Scores, spec: DesignSpec) -> Design:
    require_score_overlap(sample, scores)
    units = sample.exclusions.retained_units
    match = match_scores(
        scores.logit[units],
        sample.treated[units],
        spec.matching,
        strata=None if sample.strata is None else sample.strata[units],
        mahvars=select_mahalanobis_inputs(spec.matching.mahvars, sample.covariates, units),
        # The placeholder logits of one-group blocks must not widen a standardised caliper.
        caliper_units=sample.is_modelled[units],
    )
    exclusions = sample.exclusions
    for index, code in enumerate(REASONS):
        exclusions = exclusions.exclude_units(units[match.reasons == index], Reason(code))
    sets = np.full(len(sample.treated), -1)
    sets[units] = match.sets
    design = build_design(sample, scores, sets, exclusions, "one_to_k")
    return replace(design, total_distance=match.total_distance, caliper_width=match.caliper_width)
