"""Several designs of one study, by balance and effective size. No outcome is read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.diagnostics.balance import COLUMNS, MIN_IMBALANCE, compute_balance
from rpsm_bridge.diagnostics.checks import iterate_balance_features
from rpsm_bridge.errors import DesignError, LimitError, StudyError
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan
from rpsm_bridge.pipeline.sweep import ERROR_CODES
from rpsm_bridge.plan.types import AnalysisPlan
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.study.options import Estimand

_COLUMN_TYPES = {
    "design": "str",
    "estimand": "str",
    **dict.fromkeys(("treated", "controls"), "Int64"),
    **dict.fromkeys(("effective_treated", "effective_controls", "max_smd", "mean_smd"), "float"),
    "n_imbalanced": "Int64",
    "max_ks": "float",
    **dict.fromkeys(("note", "reason_code"), "str"),
}


def build_comparison(
    plan: AnalysisPlan,
    state: PipelineState,
    designs: Mapping[str, Callable[[], AnalysisPlan]],
    estimand: Estimand,
) -> pd.DataFrame:
    """Return a row for the unmatched units, then one per design, with the reason if it fails.

    Each of `designs` builds a variant of `plan`, or raises if the study rules it out.
    """
    state = execute_plan(plan, until="scores", state=state)
    states = {plan.design.strata: state}
    rows = [{"design": "unmatched", **_measure_weights(plan, state, None, estimand)}]
    for name, build_variant in designs.items():
        try:
            plan = build_variant()
            # Only the exact strata can change what precedes the design stage.
            if plan.design.strata not in states:
                states[plan.design.strata] = execute_plan(plan, until="scores")
            state = execute_plan(plan, until="design", state=states[plan.design.strata])
            rows.append({"design": name, **_measure_design(plan, state, estimand)})
        except (DesignError, LimitError, StudyError) as error:
            code = ERROR_CODES[type(error)].value
            rows.append({"design": name, "note": str(error), "reason_code": code})
    table = pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).assign(estimand=estimand)
    return table.astype(_COLUMN_TYPES).fillna({"note": ""})


def _measure_design(plan: AnalysisPlan, state: PipelineState, estimand: Estimand) -> dict[str, Any]:
    weights, reason = state.design.weights[estimand], state.design.unsupported.get(estimand)
    figures = _measure_weights(plan, state, weights, estimand) if weights.any() else {}
    return figures | ({"note": str(reason), "reason_code": reason.code.value} if reason else {})


def _measure_weights(
    plan: AnalysisPlan, state: PipelineState, weights: Floats | None, estimand: Estimand
) -> dict[str, Any]:
    """Without `weights`, measure the eligible units as they are."""
    sample = state.sample
    by_estimand = {estimand: sample.base_weights if weights is None else weights}
    features = iterate_balance_features(plan, sample, state.scores)
    rows = compute_balance(features, sample.treated, sample.base_weights, by_estimand)
    balance = pd.DataFrame(rows, columns=list(COLUMNS))
    differences, is_retained = balance.smd_after.abs(), by_estimand[estimand] > 0
    sets = MatchedSets(np.zeros(len(is_retained), np.int64), sample.treated, weights=by_estimand)
    effective_treated, effective_controls = sets.compute_effective_sizes(estimand)
    return {
        "treated": (is_retained & sample.treated).sum(),
        "controls": (is_retained & ~sample.treated).sum(),
        "effective_treated": effective_treated,
        "effective_controls": effective_controls,
        "max_smd": differences.max(),
        "mean_smd": differences.mean(),
        "n_imbalanced": (differences > MIN_IMBALANCE).sum(),
        "max_ks": balance.ks_after.max(),
    }
