"""Subclassification on quantiles of the propensity score."""

import bisect

import numpy as np

from rpsm_bridge.design.methods.common import (
    build_set_design,
    compute_quantiles,
    exclude_outside_support,
    is_in_target_group,
    require_score_overlap,
)
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.errors import DesignError
from rpsm_bridge.matching.match import is_in_mixed_group
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode


def build_subclass_design(sample: AnalysisSample, scores: Scores, spec: DesignSpec) -> Design:
    options = spec.matching
    require_score_overlap(sample, scores)
    exclusions = exclude_outside_support(sample, scores, options.discard)
    units = exclusions.retained_units
    logit, treated = scores.logit[units], sample.treated[units]
    # As in MatchIt, discarded units count towards the quantiles.
    is_target = sample.is_modelled & is_in_target_group(sample.treated, options.target_estimand)
    probabilities = (
        np.linspace(0, 1, options.subclass + 1)[1:-1]
        if isinstance(options.subclass, int)
        else np.setdiff1d(options.subclass, [0, 1])
    )
    cut_points = compute_quantiles(scores.logit[is_target], probabilities)
    subclass: Ints = np.searchsorted(np.sort(cut_points), logit, side="right")
    if options.min_n:
        subclass = _fill_subclasses(subclass, logit, treated, options.min_n)
    is_mixed = is_in_mixed_group(subclass, treated)
    exclusions = exclusions.exclude_units(
        units[~is_mixed], Reason(ReasonCode.ONE_GROUP_CELL, ("subclass",))
    )
    exclusions.require_both_groups(sample.treated)
    labels = subclass[is_mixed]
    return build_set_design(sample, scores, labels, exclusions, "strata", options.target_estimand)


def _fill_subclasses(subclass: Ints, logit: Floats, treated: Bools, min_count: int) -> Ints:
    """Move units between subclasses until each has `min_count` units of each group."""
    labels, subclass = np.unique(subclass, return_inverse=True)
    for group, noun in ((treated, "treated units"), (~treated, "controls")):
        counts = np.bincount(subclass[group], minlength=len(labels))
        if counts.sum() < min_count * len(labels):
            raise DesignError(
                f"{len(labels):,} subclasses with `min_n: {min_count}` need "
                f"{min_count * len(labels):,} {noun}, but there are {counts.sum():,}. Lower "
                "`matching.subclass` or `matching.min_n`."
            )
        if counts.min() < min_count:
            members = np.flatnonzero(group)[np.argsort(logit[group], kind="stable")]
            subclass[members] = _move_units(subclass[members], counts, min_count)
    return subclass


def _move_units(subclass: Ints, counts: Ints, min_count: int) -> Ints:
    """Return new subclasses for one group's units, which are sorted by score.

    A deficient subclass takes the nearest unit on the side with the larger surplus, weighted by
    inverse distance. A donor that had no surplus is refilled in a later iteration.
    """
    subclass, counts, indices = subclass.copy(), counts.copy(), np.arange(len(counts))
    members = [part.tolist() for part in np.split(np.arange(len(subclass)), np.cumsum(counts))]
    for level in range(counts.min() + 1, min_count + 1):
        while (is_deficient := counts < level).any():
            recipient = is_deficient.argmax()
            offsets, has_surplus = indices - recipient, counts > level
            if np.sum((counts - level)[has_surplus] / offsets[has_surplus]) > 0:
                donor = indices[~is_deficient & (offsets > 0)][0]
                unit = members[donor].pop(0)
            else:
                donor = indices[~is_deficient & (offsets < 0)][-1]
                unit = members[donor].pop()
            bisect.insort(members[recipient], unit)
            subclass[unit] = recipient
            counts[[donor, recipient]] += -1, 1
    return subclass
