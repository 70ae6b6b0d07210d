"""Steps that several design methods share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rpsm_bridge.design.types import AnalysisSample, Design, Exclusions, Scores, Structure
from rpsm_bridge.design.weights import MIN_EFFECTIVE_SIZE, POPULATIONS, build_design
from rpsm_bridge.errors import DesignError, StudyError
from rpsm_bridge.matching.match import is_outside_support
from rpsm_bridge.plan.covariates import normalize_covariate_name
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Estimand
from rpsm_bridge.variables.features import iterate_features
from rpsm_bridge.variables.table import CovariateTable


def require_score_overlap(sample: AnalysisSample, scores: Scores) -> None:
    units = sample.exclusions.retained_units
    logit, treated = scores.logit[units], sample.treated[units]
    treated_logit, control_logit = logit[treated], logit[~treated]
    if treated_logit.min() > control_logit.max() or treated_logit.max() < control_logit.min():
        raise DesignError(
            f"There is no overlap: the treated units' logits run from {treated_logit.min():.3g} to "
            f"{treated_logit.max():.3g}, and the controls' from {control_logit.min():.3g} to "
            f"{control_logit.max():.3g}. Check that no input to the score restates the treatment."
        )


def exclude_outside_support(sample: AnalysisSample, scores: Scores, discard: str) -> Exclusions:
    is_outside = is_outside_support(scores.logit, sample.treated, sample.is_modelled, discard)
    exclusions = sample.exclusions.exclude_units(
        np.flatnonzero(is_outside), Reason(ReasonCode.OUTSIDE_SUPPORT)
    )
    exclusions.require_both_groups(sample.treated)
    return exclusions


def exclude_missing_strata(sample: AnalysisSample, exclusions: Exclusions) -> Exclusions:
    if sample.strata is None:
        return exclusions
    exclusions = exclusions.exclude_units(
        np.flatnonzero(sample.strata.codes < 0), Reason(ReasonCode.STRATUM_MISSING)
    )
    exclusions.require_both_groups(sample.treated)
    return exclusions


def select_mahalanobis_inputs(
    names: Sequence[str], covariates: CovariateTable, units: Ints
) -> Floats | None:
    """Return the named features. Undefined values are at the mean, as in the score model."""
    if not names:
        return None
    features = {feature.name: feature.values for feature in iterate_features(covariates)}
    columns = []
    for requested_name in names:
        matches = [
            values[units]
            for name, values in features.items()
            if normalize_covariate_name(requested_name)
            in map(normalize_covariate_name, (name, name.partition(" = ")[0]))
        ]
        if not matches:
            raise StudyError(
                f"`matching.mahvars` lists {requested_name!r}, which is not a covariate of this "
                f"study. {suggest_name(requested_name, features)}"
            )
        columns += matches
    frame = pd.DataFrame(np.column_stack(columns))
    return frame.fillna(frame.mean()).fillna(0).to_numpy()


def is_in_target_group(treated: Bools, estimand: Estimand) -> Bools:
    return np.where(treated, estimand != "ATC", estimand != "ATT")


def compute_quantiles(values: Floats, probabilities: Floats) -> Floats:
    """R's default quantiles. NumPy's round differently, which moves units across a cut point."""
    ordered = np.sort(values)
    position = 1 + (len(values) - 1) * probabilities
    lower, upper = (ordered[bound(position).astype(int) - 1] for bound in (np.floor, np.ceil))
    fraction = position % 1
    return np.where(lower == upper, lower, (1 - fraction) * lower + fraction * upper)


def require_effective_sizes(sample: AnalysisSample, weights: Floats, hint: str) -> None:
    """Raise if `weights` reduce a group to a few units. `hint` ends the message."""
    for group, noun in ((sample.treated, "treated units"), (~sample.treated, "controls")):
        size = (group & sample.is_modelled).sum()
        effective_size = weights[group].sum() ** 2 / (weights[group] ** 2).sum()
        if effective_size < min(MIN_EFFECTIVE_SIZE, size / 2):
            raise DesignError(
                f"The design leaves the {size:,} {noun} an effective size of "
                f"{effective_size:.1f}, which is too small for an estimate. {hint}"
            )


def build_set_design(
    sample: AnalysisSample,
    scores: Scores,
    labels: Ints,
    exclusions: Exclusions,
    structure: Structure,
    estimand: Estimand,
) -> Design:
    """Build the design whose sets are the distinct `labels` of the retained units."""
    sets = np.full(len(sample.treated), -1)
    sets[exclusions.retained_units] = pd.factorize(labels, sort=True)[0]
    design = build_design(sample, scores, sets, exclusions, structure)
    return replace(design, primary_estimand=estimand)


def build_weighted_design(
    sample: AnalysisSample,
    scores: Scores,
    weights: Floats,
    exclusions: Exclusions,
    estimand: Estimand,
) -> Design:
    """Build a design without sets. `weights` has an entry per unit, and is 0 for excluded units."""
    is_retained, weights = exclusions.indices < 0, weights.copy()
    for group in (is_retained & sample.treated, is_retained & ~sample.treated):
        weights[group] /= weights[group].mean()
    design = Design(
        structure="weights",
        exclusions=exclusions,
        scores=scores,
        sets=np.where(is_retained, 0, -1),
        weights={estimand: weights},
        unsupported={},
        primary_estimand=estimand,
    )
    hint = f"Its weights are for the {estimand}; `matching.estimand` selects the target."
    return restrict_estimands(design, (estimand,), hint)


def restrict_estimands(design: Design, targets: Sequence[Estimand], hint: str) -> Design:
    """Give every estimand outside `targets` zero weights, and a reason that ends with `hint`."""
    weights, unsupported = dict(design.weights), dict(design.unsupported)
    for estimand in POPULATIONS:
        if estimand not in targets:
            weights[estimand] = np.zeros(len(design.sets))
            unsupported[estimand] = Reason(ReasonCode.ESTIMAND_NOT_TARGETED, (estimand, hint))
    return replace(design, weights=weights, unsupported=unsupported)
