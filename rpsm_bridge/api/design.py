"""A design that is fixed before any outcome is read, and its effects afterwards."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from rpsm_bridge.api.fields import get_versions, summarize_state
from rpsm_bridge.api.result import Result
from rpsm_bridge.bridge import session
from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.errors import StudyError
from rpsm_bridge.pipeline.comparison import build_comparison
from rpsm_bridge.pipeline.execute import execute_plan, select_observed_units
from rpsm_bridge.pipeline.loading import load_study
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.plan.table_requests import build_table_requests
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.results import saved_design
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.runtime.parallel import attach_client
from rpsm_bridge.runtime.progress import show_progress
from rpsm_bridge.runtime.version import __version__
from rpsm_bridge.study import Study
from rpsm_bridge.study.matching import METHOD_OPTIONS, MatchingOptions
from rpsm_bridge.study.options import Estimand


def fit_design(
    study: Study, *, diagnostics: bool = True, progress: bool = False, client: Any = None
) -> Result:
    """Build the covariates, fit the scores and match, without reading any outcome.

    Parameters
    ----------
    study
        The tables, the treatment and the settings. Any outcomes that it names need not exist yet.
    diagnostics, progress, client
        As for `run`.

    Returns
    -------
    Result
        The sets, the weights, the balance and the overlap, and no estimates.

    Raises
    ------
    StudyError, DataError, DesignError, LimitError, BridgeError
        As for `run`.
    """
    plan = build_plan(study, reads_outcomes=False)
    outcome_columns = _list_unit_columns(build_plan(study)) - _list_unit_columns(plan)
    with show_progress(progress), attach_client(client):
        session.start_r_in_background()
        plan, state = load_study(study, plan)
        state = execute_plan(plan, until="diagnostics" if diagnostics else "effects", state=state)
        return Result(
            **summarize_state(study, plan, state, outcome_columns),
            design_hashes=saved_design.hash_design_inputs(state.dataset, state.sample),
            versions=get_versions(),
        )


def estimate_effects(
    design: Result | str | os.PathLike[str],
    study: Study,
    *,
    diagnostics: bool = True,
    progress: bool = False,
    client: Any = None,
) -> Result:
    """Estimate the effects on the study's outcomes under a design that was fitted earlier.

    A unit without an outcome is excluded from that outcome's estimates, as is any matched set that
    is then left with one group. The units are not matched again, except on imputed confounders.

    Parameters
    ----------
    design
        The result of `fit_design`, or the directory in which it was saved.
    study
        The design's study, with its outcomes. `effects`, `sensitivity` and `alpha` may differ.
    diagnostics, progress, client
        As for `run`.

    Returns
    -------
    Result
        As for `run`. The sets, weights and balance cover the units with the primary outcome.

    Raises
    ------
    StudyError
        If `study` has no outcome or other design options, or `design` already has effects.
    DataError
        If an input of the design has changed, or a table cannot be read.
    DesignError
        If too few matched units have an outcome.
    """
    if isinstance(design, str | os.PathLike):
        design = Result.load(design)
    if not isinstance(design, Result):
        raise StudyError("`design` must be the result of `fit_design`, or its directory.")
    plan = build_plan(study)
    if not plan.outcomes:
        raise StudyError("The study needs an `outcome` for effects to be estimated.")
    saved_design.check_design_settings(design, study.model_dump(mode="json", by_alias=True))
    with show_progress(progress), attach_client(client):
        plan, state = load_study(study, plan)
        design_plan = replace(plan, outcomes=())
        state = execute_plan(design_plan, until="sample", state=state)
        saved_design.check_design_inputs(design, state.dataset, state.sample)
        state = execute_plan(design_plan, until="scores", state=state)
        restored = saved_design.restore_design(design, state.dataset, state.scores)
        state = execute_plan(plan, until="effects", state=replace(state, design=restored))
        state = select_observed_units(plan, state)
        state = execute_plan(plan, state=state) if diagnostics else state
        fields = summarize_state(study, plan, state)
        fields["propensity"] = design.propensity
        return Result(
            **fields,
            from_saved_design=True,
            versions=design.versions | {"rpsm_bridge": __version__},
        )


def compare_designs(
    study: Study,
    designs: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    estimand: Estimand = "ATT",
    progress: bool = False,
) -> pd.DataFrame:
    """Compare designs by balance and effective size, without reading any outcome.

    Parameters
    ----------
    study
        The tables, the treatment and the confounders.
    designs
        `matching` sections by name. The default is every method: the study's own with its
        options, and the others with their defaults.
    estimand
        The estimand whose weights are compared. It is the target of each method that takes one,
        unless the design names another.
    progress
        As for `run`.

    Returns
    -------
    pandas.DataFrame
        A row for the unmatched units and one per design. `note` says why a design is refused.

    Raises
    ------
    StudyError
        If `estimand` or a section of `designs` is invalid.
    DataError, DesignError, LimitError, BridgeError
        As for `run`, if the failure is not particular to one design.
    """
    plan = build_plan(study, reads_outcomes=False)
    if estimand not in POPULATIONS:
        raise StudyError(f"{estimand!r} is not an estimand. {suggest_name(estimand, POPULATIONS)}")
    if designs is not None and not isinstance(designs, Mapping):
        raise StudyError('`designs` maps names to `matching` sections: {"a": {"method": "cem"}}.')
    if designs is None:
        options = {method: MatchingOptions(method=method) for method in METHOD_OPTIONS}
        options[study.matching.method] = study.matching
    else:
        options = {name: study.replace(matching=item).matching for name, item in designs.items()}
    with show_progress(progress):
        plan, state = load_study(study, plan)
        variants = {
            name: partial(_build_variant, study, plan, _set_target(item, estimand))
            for name, item in options.items()
        }
        return build_comparison(plan, state, variants, estimand)


def _build_variant(study: Study, plan: AnalysisPlan, options: MatchingOptions) -> AnalysisPlan:
    variant = study.replace(matching=options)
    return build_plan(variant, reads_outcomes=False, assignment=plan.assignment)


def _set_target(options: MatchingOptions, estimand: Estimand) -> MatchingOptions:
    """A method that cannot target `estimand` retains its default, and is then refused."""
    targets = ("ATT", "ATC") if options.method == "nearest" else ("ATT", "ATC", "ATE")
    if (
        options.estimand
        or estimand not in targets
        or "estimand" not in METHOD_OPTIONS[options.method]
    ):
        return options
    return options.model_copy(update={"estimand": estimand})


def _list_unit_columns(plan: AnalysisPlan) -> frozenset[str]:
    request = build_table_requests(plan.data.select_stored_roles()).get(plan.data.unit)
    return request.columns if request else frozenset()
