"""The stages on their own, on pandas objects. `fullmatch` is the one between the last two."""

from numbers import Real
from typing import Any, get_args

import numpy as np
import pandas as pd

from rpsm_bridge.api.fullmatch import get_common_index, parse_groups, parse_numbers
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.estimation.estimators.within_sets import fit_within_set_effect
from rpsm_bridge.estimation.types import Estimate
from rpsm_bridge.estimation.variance import build_estimate
from rpsm_bridge.matching.match import is_in_mixed_group
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.pipeline.loading import load_study
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.results.frames import build_covariate_frame, build_unit_frame
from rpsm_bridge.runtime.formatting import format_count, format_examples, suggest_name
from rpsm_bridge.study import Study
from rpsm_bridge.study.spec import Preset


def covariate_table(study: Study) -> pd.DataFrame:
    """Build the relational covariates.

    Parameters
    ----------
    study
        The tables, the confounders and the settings of the paths.

    Returns
    -------
    DataFrame
        The unit's key and every covariate, in input order. Undefined values are missing.

    Raises
    ------
    StudyError, DataError, LimitError
        As for `run`.
    """
    plan, state = load_study(study, build_plan(study))
    state = execute_plan(plan, until="covariates", state=state)
    return build_covariate_frame(state.dataset, state.covariates)


def propensity_scores(study: Study) -> pd.DataFrame:
    """Fit the propensity scores.

    Parameters
    ----------
    study
        The tables, the treatment, the confounders and the settings of the score.

    Returns
    -------
    DataFrame
        The unit's key, `treated`, `score` (the logit) and `excluded` (why a unit has no score).

    Raises
    ------
    StudyError, DataError, DesignError, LimitError
        As for `run`.
    """
    plan, state = load_study(study, build_plan(study))
    state = execute_plan(plan, until="scores", state=state)
    return build_unit_frame(
        state.dataset,
        treated=state.dataset.units.treated,
        score=state.scores.logit,
        excluded=state.sample.exclusions.format_reasons(),
    )


def within_set_test(
    outcome: Any, treated: Any, sets: Any, *, alpha: float = 0.01, preset: Preset = "default"
) -> Estimate:
    """Regress the outcome on treatment and matched set.

    Parameters
    ----------
    outcome
        A number per unit.
    treated
        0 or 1 per unit.
    sets
        A set label per unit. Units with a missing label are excluded.
    alpha
        The interval has level 1 - alpha.
    preset
        `"default"` clusters the standard error on the set; `"paper"` uses the classical one.

    Returns
    -------
    Estimate
        The fields of a row of `Result.estimates`, as attributes.

    Raises
    ------
    StudyError
        If `alpha` or `preset` is invalid.
    DataError
        If the lengths differ, a matched unit has no outcome, or a set has only one group.
    """
    if preset not in (presets := get_args(Preset)):
        raise StudyError(f"`preset` is {preset!r}. {suggest_name(preset, presets)}")
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise StudyError(f"`alpha` is {alpha!r}. It must be a number strictly between 0 and 1.")
    groups = parse_groups(treated)
    get_common_index(len(groups), outcome=outcome, treated=treated, sets=sets)
    if np.ndim(outcome) != 1 or np.ndim(sets) != 1:
        raise DataError("`outcome` and `sets` must each be a vector, not a table.")
    codes, labels = pd.factorize(pd.Series(sets))
    if not (is_matched := codes >= 0).any():
        raise DataError("`sets` is missing for every unit.")
    values = parse_numbers(outcome, "outcome")[is_matched]
    if missing_count := int((~np.isfinite(values)).sum()):
        units = format_count(missing_count, "matched unit")
        raise DataError(f"`outcome` is missing or infinite for {units}. Match without them.")
    if len(invalid := np.unique(codes[is_matched & ~is_in_mixed_group(codes, groups)])):
        raise DataError(
            f"`sets` has {format_count(len(invalid), 'set')} with one value of `treated`: "
            f"{format_examples(labels[invalid])}. Every set needs both groups."
        )
    matched_sets = MatchedSets(codes[is_matched], groups[is_matched])
    return build_estimate(fit_within_set_effect(matched_sets, values, preset == "paper"), alpha)
