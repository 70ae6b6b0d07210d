"""The fields of a result, from the state of the pipeline."""

import platform
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from rpsm_bridge.bridge import session
from rpsm_bridge.data.unit_columns import read_unit_columns
from rpsm_bridge.design.recipients import build_exposure_data
from rpsm_bridge.design.weights import list_reported_estimands, select_matched_sets
from rpsm_bridge.diagnostics.balance import COLUMNS
from rpsm_bridge.pipeline.execute import PipelineState
from rpsm_bridge.pipeline.sweep import run_sweep
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.results import summaries
from rpsm_bridge.results.effects import summarize_effects
from rpsm_bridge.results.exposure import summarize_exposure
from rpsm_bridge.results.frames import build_covariate_frame, build_unit_frame
from rpsm_bridge.results.matched_data import rename_unit_columns
from rpsm_bridge.results.redaction import suppress_small_groups
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.version import __version__
from rpsm_bridge.study import Study


def summarize_state(
    study: Study, plan: AnalysisPlan, state: PipelineState, withheld_columns: Collection[str] = ()
) -> dict[str, Any]:
    """Return every required field but `versions`. `withheld_columns` of the unit are not read."""
    has_sweep = study.sensitivity.sweep and plan.outcomes
    return {
        **summarize_effects(plan.outcomes, state.effects, study.alpha),
        **_summarize_diagnostics(state),
        **_summarize_spillover(plan, state),
        **_summarize_design(plan, state, withheld_columns),
        "sweep": run_sweep(study, plan, state.dataset) if has_sweep else [],
        "study": study.model_dump(mode="json", by_alias=True),
    }


def _summarize_spillover(plan: AnalysisPlan, state: PipelineState) -> dict[str, Any]:
    effects = state.effects[0] if state.effects else None
    if plan.exposure is None:
        test = effects and effects.spillover_test
        return {"spillover_test": test and asdict(test)}
    data = build_exposure_data(plan.exposure, state.dataset)
    name = plan.outcomes[0].name if effects else None
    fit = effects.exposure_fit if effects else None
    return {"exposure": summarize_exposure(data, state.design, name, fit)}


def _summarize_diagnostics(state: PipelineState) -> dict[str, Any]:
    if (diagnostics := state.diagnostics) is None:
        return {"balance": pd.DataFrame(columns=list(COLUMNS)), "beyond": None, "rosenbaum": None}
    return {
        "balance": suppress_small_groups(diagnostics.balance),
        "imbalances": [asdict(imbalance) for imbalance in diagnostics.imbalances],
        "beyond": diagnostics.extra_hops and asdict(diagnostics.extra_hops),
        "rosenbaum": diagnostics.rosenbaum and asdict(diagnostics.rosenbaum),
    }


def _summarize_design(
    plan: AnalysisPlan, state: PipelineState, withheld_columns: Collection[str]
) -> dict[str, Any]:
    dataset, sample, design = state.dataset, state.sample, state.design
    sets, order = select_matched_sets(sample, design), dataset.units.input_order
    sizes = {
        estimand: sets.compute_effective_sizes(estimand)
        for estimand in list_reported_estimands(design, plan.inference.estimands)
    }
    unit = dataset.units.entity
    request = replace(plan.data, unit=unit)
    unit_columns, reading_notes = read_unit_columns(request, dataset, withheld_columns)
    unit_columns, naming_notes = rename_unit_columns(unit_columns, unit, dataset.keys[unit])
    return {
        "primary_estimand": design.reported_estimand,
        "design_structure": design.structure,
        "unit_columns": unit_columns,
        "n_units": len(order),
        "n_matched": len(sets.sets),
        "n_sets": sets.set_count,
        "total_distance": design.total_distance,
        "caliper_width": design.caliper_width,
        "refusals": {estimand: str(reason) for estimand, reason in design.unsupported.items()},
        "unit_flow": summaries.summarize_unit_flow(design, dataset.units),
        "set_structure": summaries.summarize_set_structure(sets),
        "effective_sizes": [
            {"estimand": estimand, "treated": treated, "controls": controls}
            for estimand, (treated, controls) in sizes.items()
        ],
        "propensity": summaries.summarize_score_model(sample, design.scores),
        "dictionary": summaries.build_dictionary(sample),
        "confounders": summaries.summarize_confounders(plan.covariate_rule, sample),
        "causal_check": plan.causal_check and asdict(plan.causal_check),
        "notes": [*dataset.notes, *design.scores.fit.notes, *reading_notes, *naming_notes],
        "input_hashes": dict(dataset.hashes),
        "units": build_unit_frame(
            dataset,
            treated=pd.arrays.IntegerArray(sample.treated * 1, np.isnan(dataset.units.treated)),
            **_get_outcome_columns(plan, state),
            score=design.scores.logit,
            matched_set=pd.arrays.IntegerArray(design.sets + 1, ~design.matched),
            excluded=design.exclusions.format_reasons().astype("str"),
        ),
        "covariates": build_covariate_frame(dataset, sample.covariates),
        "weights": pd.DataFrame(
            {f"weight_{estimand}": weights[order] for estimand, weights in design.weights.items()}
        ),
    }


def _get_outcome_columns(plan: AnalysisPlan, state: PipelineState) -> dict[str, Floats]:
    if not plan.outcomes:
        return {}
    spec, columns = plan.outcomes[0], state.dataset.units.outcomes
    events = {} if spec.event_index is None else {"outcome_event": columns[spec.event_index]}
    return {"outcome": columns[spec.value_index], **events}


def get_versions() -> dict[str, str]:
    return {
        "rpsm_bridge": __version__,
        "Python": platform.python_version(),
        **{name: session.get_r_versions()[name] for name in ("R", "optmatch")},
        **{
            name: _get_library_version(name)
            for name in ("numpy", "scipy", "pandas", "numba", "rpy2")
        },
    }


@cache
def _get_library_version(name: str) -> str:
    return version(name)
