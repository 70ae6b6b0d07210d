"""Doubly robust survival effects, under a design that leaves a confounder unbalanced."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import Study
from rpsm_bridge.estimation.estimators.doubly_robust import fit_doubly_robust_effects
from rpsm_bridge.estimation.survival_adjusted import (
    fit_adjusted_log_hazard_ratio,
    fit_adjusted_restricted_mean_difference,
)
from rpsm_bridge.estimation.survival_cox import fit_log_hazard_ratio, linearize_log_hazard_ratio
from rpsm_bridge.estimation.survival_curves import linearize_restricted_mean_difference
from rpsm_bridge.estimation.types import EstimationTask, Outcome
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.runtime.reasons import ReasonCode
from tests.estimation.test_survival import draw_follow_up

UNIT_COUNT = 4000


@pytest.fixture(scope="module")
def task():
    """Treatment has no effect, and the supplied score omits the confounder."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=UNIT_COUNT)
    table = pd.DataFrame(
        {
            "x": x,
            "treated": generator.random(UNIT_COUNT) < 1 / (1 + np.exp(-0.6 * x)),
            "time": generator.exponential(10 * np.exp(-0.7 * x)),
            "score": generator.uniform(0.3, 0.7, UNIT_COUNT),
        }
    )
    study = Study(
        entities={"Unit": {"table": table}},
        treatment="Unit.treated",
        outcome="Unit.time",
        confounders="Unit.x",
        propensity={"scores": "Unit.score"},
        matching={"method": "pair", "caliper": 0.002, "drop_surplus": True},
    )
    plan = build_plan(study)
    state = execute_plan(plan, until="design")
    return EstimationTask(
        sample=state.sample,
        design=state.design,
        outcome=Outcome("time", state.dataset.units.outcomes[0]),
        settings=plan.inference,
        network=None,
    )


def test_adjusted_hazard_ratio_removes_confounding_left_by_design(task):
    events = np.ones(UNIT_COUNT, bool)
    weighted = fit_log_hazard_ratio(
        task.matched_outcome, events[task.design.matched], task.matched_sets, "ATT"
    )
    adjusted = fit_adjusted_log_hazard_ratio(task, events, "ATT").coefficient
    assert weighted.value > 5 * weighted.clustered_error
    assert abs(adjusted.value) < 3 * adjusted.clustered_error < 3 * weighted.clustered_error


def test_adjusted_restricted_mean_without_censoring_is_adjusted_truncated_time(task):
    actual = fit_adjusted_restricted_mean_difference(task, np.ones(UNIT_COUNT, bool), "ATO", 8)
    truncated = Outcome("time", np.minimum(task.outcome.values, 8))
    expected = fit_doubly_robust_effects(replace(task, outcome=truncated))[0]
    for name in ("value", "clustered_error"):
        assert getattr(actual.coefficient, name) == pytest.approx(
            getattr(expected.coefficient, name), abs=1e-3
        )


def test_adjusted_hazard_ratio_without_control_events_has_reason(task):
    fit = fit_adjusted_log_hazard_ratio(task, task.sample.treated, "ATT")
    assert (fit.coefficient, fit.reason.code) == (None, ReasonCode.NO_EVENTS)


@pytest.mark.parametrize(
    ("linearize", "arguments"),
    [(linearize_log_hazard_ratio, ()), (linearize_restricted_mean_difference, (12,))],
)
def test_derivative_at_weight_zero_is_limit_of_small_weights(linearize, arguments):
    times, events, sets = draw_follow_up(0, has_ties=False)
    actual, expected = (
        linearize(times, events, sets.treated, np.where(sets.sets < 60, 1, weight), *arguments)
        for weight in (0, 1e-9)
    )
    is_covered = times < times[sets.sets < 60].max()
    assert actual.derivatives[is_covered] == pytest.approx(
        expected.derivatives[is_covered], abs=1e-7
    )
