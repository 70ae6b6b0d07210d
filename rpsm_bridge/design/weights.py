"""The matched units, and the weights that each estimand gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions, Scores, Structure
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand
from rpsm_bridge.variables.features import renumber_codes

# The largest difference in the weighted groups' mean logits. An outcome model corrects a moderate
# one, but beyond that it would extrapolate.
MAX_LOGIT_GAP, MAX_CORRECTED_LOGIT_GAP = 0.2, 0.5
MIN_EFFECTIVE_SIZE = 10
POPULATIONS: dict[Estimand, str] = {
    "ATO": "matched units, weighted towards those likely to fall in either group",
    "ATT": "matched treated units",
    "ATC": "matched controls",
    "ATE": "all matched units",
}


@dataclass(frozen=True)
class MatchedSets:
    """`sets` counts from 0 without gaps, and every set holds both groups.

    `groupings` hold the units whose errors may correlate; by default, the sets. `weights` are
    given for a design whose sets do not determine them.
    """

    sets: Ints
    treated: Bools
    groupings: Sequence[Ints] = ()
    weights: Mapping[Estimand, Floats] | None = None

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.sets)

    @cached_property
    def treated_counts(self) -> Floats:
        return np.bincount(self.sets, self.treated)

    @property
    def set_count(self) -> int:
        return len(self.sizes)

    @property
    def arms(self) -> tuple[Bools, Bools]:
        """The controls, then the treated."""
        return ~self.treated, self.treated

    def centre_values(self, values: Floats | Bools) -> Floats:
        """Deviations from each set's mean."""
        return values - (np.bincount(self.sets, values) / self.sizes)[self.sets]

    def compute_weights(self, estimand: Estimand) -> Floats:
        """MatchIt's weights, with mean 1 in each group. ATO's give the paper's estimate."""
        if self.weights:
            return self.weights[estimand]
        a, b = self.treated_counts, self.sizes - self.treated_counts
        per_set = {"ATT": a, "ATC": b, "ATE": a + b, "ATO": a * b / (a + b)}[estimand]
        own_side = np.where(self.treated, a[self.sets], b[self.sets])
        return (
            per_set[self.sets] / own_side * np.where(self.treated, a.sum(), b.sum()) / per_set.sum()
        )

    def compute_effective_sizes(self, estimand: Estimand) -> tuple[float, float]:
        """Kish's effective sample sizes of the treated and the controls."""
        weights = self.compute_weights(estimand)
        treated, controls = (
            float(weights[group].sum() ** 2 / ((weights[group] ** 2).sum() or 1))
            for group in (self.treated, ~self.treated)
        )
        return treated, controls


def select_matched_sets(sample: AnalysisSample, design: Design) -> MatchedSets:
    units = np.flatnonzero(design.matched)
    weights = {estimand: values[units] for estimand, values in design.weights.items()}
    return MatchedSets(
        design.sets[units], sample.treated[units], list_groupings(sample, design, units), weights
    )


def list_reported_estimands(design: Design, requested: Sequence[Estimand]) -> list[Estimand]:
    """Return the estimands whose balance and effective sizes are reported, the primary first."""
    estimands = dict.fromkeys([design.reported_estimand, design.primary_estimand, *requested])
    return [estimand for estimand in estimands if design.weights[estimand].any()]


def list_groupings(sample: AnalysisSample, design: Design, units: Ints) -> list[Ints]:
    """Return the groups of `units` whose errors may correlate: matched sets, then any clusters.

    A stratum is not a sampling unit, so without matched sets each unit is its own group.
    """
    groups, sets = np.arange(len(units)), design.sets[units]
    if design.structure == "one_to_k":
        groups = np.where(sets >= 0, sets, sets.max() + 1 + groups)
    return list(map(renumber_codes, [groups, *(codes[units] for codes in sample.clusters)]))


def build_design(
    sample: AnalysisSample, scores: Scores, sets: Ints, exclusions: Exclusions, structure: Structure
) -> Design:
    """Complete a design from its `sets`, with the weights and the overlap rule of each estimand."""
    is_matched = sets >= 0
    matched_sets = MatchedSets(sets[is_matched], sample.treated[is_matched])
    max_gap = MAX_CORRECTED_LOGIT_GAP if sample.is_bias_corrected else MAX_LOGIT_GAP
    weights, unsupported = {}, {}
    for estimand in POPULATIONS:
        weights[estimand] = np.zeros(len(sets))
        weights[estimand][is_matched] = matched_sets.compute_weights(estimand)
        if reason := _check_overlap(matched_sets, scores.logit[is_matched], estimand, max_gap):
            unsupported[estimand] = reason
    return Design(
        structure=structure,
        exclusions=exclusions,
        scores=scores,
        sets=sets,
        weights=weights,
        unsupported=unsupported,
    )


def _check_overlap(
    sets: MatchedSets, logit: Floats, estimand: Estimand, max_gap: float
) -> Reason | None:
    if estimand == "ATO":
        return None
    weights = sets.compute_weights(estimand)
    treated_mean, control_mean = (
        np.average(logit[group], weights=weights[group]) for group in (sets.treated, ~sets.treated)
    )
    if (gap := abs(treated_mean - control_mean)) > max_gap:
        cause = f"the weighted groups' mean logits still differ by {gap:.2f}"
        return Reason(ReasonCode.POOR_OVERLAP, (estimand, cause))
    return check_effective_size(sets, estimand)


def check_effective_size(sets: MatchedSets, estimand: Estimand) -> Reason | None:
    effective_size = min(sets.compute_effective_sizes(estimand))
    if estimand == "ATO" or effective_size >= MIN_EFFECTIVE_SIZE:
        return None
    cause = f"its weights leave one group an effective size of {effective_size:.1f}"
    return Reason(ReasonCode.POOR_OVERLAP, (estimand, cause))
