"""Greedy nearest-neighbour matching."""

from dataclasses import replace

import numpy as np

from rpsm_bridge.design.methods.common import (
    build_set_design,
    build_weighted_design,
    exclude_missing_strata,
    exclude_outside_support,
    require_effective_sizes,
    require_score_overlap,
    restrict_estimands,
    select_mahalanobis_inputs,
)
from rpsm_bridge.design.methods.greedy import GreedyProblem, match_greedily
from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions, Scores
from rpsm_bridge.design.weights import MAX_LOGIT_GAP
from rpsm_bridge.errors import DesignError
from rpsm_bridge.matching.euclidean import whiten_points
from rpsm_bridge.matching.match import compute_standard_deviation, is_in_mixed_group
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode


def build_nearest_design(sample: AnalysisSample, scores: Scores, spec: DesignSpec) -> Design:
    """The focal group is the treated for the ATT, and the controls for the ATC."""
    options = spec.matching
    require_score_overlap(sample, scores)
    exclusions = exclude_outside_support(sample, scores, options.discard)
    width = options.caliper
    if width is not None and options.std_caliper:
        is_reference = sample.is_modelled & (exclusions.indices < 0)
        width *= compute_standard_deviation(scores.logit[is_reference])
    units = exclusions.retained_units
    points = select_mahalanobis_inputs(options.mahvars, sample.covariates, units)
    if points is not None:
        points = whiten_points(points, sample.treated[units])
    exclusions = _exclude_unusable_strata(sample, exclusions)
    is_usable = exclusions.indices[units] < 0
    units = units[is_usable]
    problem = GreedyProblem(
        score=scores.logit[units],
        points=None if points is None else points[is_usable],
        is_focal=sample.treated[units] == (options.target_estimand == "ATT"),
        stratum=np.zeros_like(units) if sample.strata is None else sample.strata.codes[units],
        caliper=np.inf if width is None else width,
    )
    order = _sort_focal_units(problem.score, problem.is_focal, spec)
    match = match_greedily(problem, order, options.ratio, with_replacement=options.replace)
    if not len(match.focal):
        raise DesignError(
            f"No unit has a partner within the caliper of {width:.3g} logits. Widen "
            "`matching.caliper`, or use fewer exact-matching variables."
        )
    focal, partner = units[match.focal], units[match.partner]
    is_unmatched = np.ones(len(units), np.bool_)
    is_unmatched[match.focal] = is_unmatched[match.partner] = False
    for is_excluded, code in (
        (~match.has_candidate, ReasonCode.OUTSIDE_CALIPER),
        (problem.is_focal, ReasonCode.SURPLUS),
        (~problem.is_focal, ReasonCode.UNPAIRED),
    ):
        exclusions = exclusions.exclude_units(units[is_unmatched & is_excluded], Reason(code))
    design = _build_match_design(sample, scores, spec, exclusions, focal, partner)
    return replace(design, total_distance=match.total_distance, caliper_width=width)


def _exclude_unusable_strata(sample: AnalysisSample, exclusions: Exclusions) -> Exclusions:
    if sample.strata is None:
        return exclusions
    exclusions = exclude_missing_strata(sample, exclusions)
    units = exclusions.retained_units
    is_mixed = is_in_mixed_group(sample.strata.codes[units].astype(np.int64), sample.treated[units])
    exclusions = exclusions.exclude_units(units[~is_mixed], Reason(ReasonCode.ONE_GROUP_STRATUM))
    exclusions.require_both_groups(sample.treated)
    return exclusions


def _sort_focal_units(score: Floats, is_focal: Bools, spec: DesignSpec) -> Ints | None:
    """Return the focal units in matching order, or None if the closest pair is matched first."""
    options, focal = spec.matching, np.flatnonzero(is_focal)
    match options.m_order or ("largest" if options.target_estimand == "ATT" else "smallest"):
        case "largest":
            return focal[np.argsort(-score[focal], kind="stable")]
        case "smallest":
            return focal[np.argsort(score[focal], kind="stable")]
        case "random":
            return np.random.default_rng(spec.seed).permutation(focal)
        case "closest":
            return None
        case _:
            return focal


def _build_match_design(
    sample: AnalysisSample,
    scores: Scores,
    spec: DesignSpec,
    exclusions: Exclusions,
    focal: Ints,
    partner: Ints,
) -> Design:
    options, unit_count = spec.matching, len(sample.treated)
    estimand = options.target_estimand
    if options.replace and options.ratio > 1:
        # Partners are shared and focal units have several, so there are no disjoint sets.
        partner_counts = np.bincount(focal, minlength=unit_count)
        weights = (partner_counts > 0) + np.bincount(partner, 1 / partner_counts[focal], unit_count)
        _require_weighted_overlap(sample, scores, weights)
        return build_weighted_design(sample, scores, weights, exclusions, estimand)
    labels = np.full(unit_count, -1)
    labels[focal] = labels[partner] = partner if options.replace else focal
    design = build_set_design(
        sample, scores, labels[exclusions.retained_units], exclusions, "one_to_k", estimand
    )
    hint = f"It selects partners for the {estimand}; `method: full` serves every estimand."
    return restrict_estimands(design, (estimand, "ATO"), hint)


def _require_weighted_overlap(sample: AnalysisSample, scores: Scores, weights: Floats) -> None:
    """Without sets there is no overlap-weighted estimate to fall back on, so this is an error."""
    hint = "Set `matching.caliper` or `matching.discard`, which narrows the population."
    require_effective_sizes(sample, weights, hint)
    treated_mean, control_mean = (
        np.average(scores.logit[group], weights=weights[group])
        for group in (sample.treated & (weights > 0), ~sample.treated & (weights > 0))
    )
    if (gap := abs(treated_mean - control_mean)) > MAX_LOGIT_GAP:
        raise DesignError(f"The matched groups' mean logits still differ by {gap:.2f}. {hint}")
