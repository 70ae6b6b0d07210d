"""Survival estimators, against R's survival package and against numerical derivatives."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import DesignError
from rpsm_bridge.estimation.survival_cox import fit_log_hazard_ratio
from rpsm_bridge.estimation.survival_curves import (
    estimate_survival_curves,
    fit_restricted_mean_difference,
    select_horizon,
)
from tests.estimation.matched_sets import draw_matched_sets
from tests.live_r import run_r

SET_COUNT, HORIZON = 80, 12.0
SMALL_SAMPLE_FACTOR = np.sqrt(SET_COUNT / (SET_COUNT - 1))
R_REFERENCE = """
library(survival)
lapply(split(data, data$case), function(d) {
  cox <- coxph(Surv(time, event) ~ treated, d, weights = weight, cluster = set,
               control = coxph.control(eps = 1e-11, toler.chol = 1e-13))
  curves <- survfit(Surv(time, event) ~ treated, d, weights = weight, cluster = set, robust = TRUE)
  points <- summary(curves, times = seq(0, horizon, 0.5))
  means <- summary(curves, rmean = horizon)$table
  plain <- survfit(Surv(time, event) ~ treated, d)
  list(
    log_ratio = coef(cox)[[1]], error = sqrt(vcov(cox)[[1]]),
    plain_error = sqrt(vcov(coxph(Surv(time, event) ~ treated, d))[[1]]),
    survival = points$surv, survival_error = points$std.err,
    at_risk = summary(plain, times = seq(0, horizon, 0.5))$n.risk,
    difference = diff(means[, "rmean"])[[1]],
    plain_difference_error = sqrt(sum(summary(plain, rmean = horizon)$table[, "se(rmean)"]^2))
  )
})
"""


def draw_follow_up(seed, has_ties=True, set_count=SET_COUNT):
    generator = np.random.default_rng(seed)
    sets = draw_matched_sets(generator, set_count)
    frailty = generator.normal(size=set_count)[sets.sets]
    event_times = generator.exponential(10 * np.exp(0.5 * frailty - 0.4 * sets.treated))
    times = np.minimum(event_times, generator.uniform(0, 40, len(event_times)))
    weights = sets.compute_weights("ATT") * generator.uniform(0.3, 3, len(times))
    sets = replace(sets, weights={"ATT": weights, "ATE": np.ones(len(times))})
    return np.floor(times) if has_ties else times, times == event_times, sets


@pytest.fixture(scope="module")
def references():
    cases = {"ties": draw_follow_up(0), "continuous": draw_follow_up(1, has_ties=False)}
    data = pd.concat(
        pd.DataFrame(
            {"time": times, "event": events, "treated": sets.treated, "set": sets.sets}
        ).assign(weight=sets.weights["ATT"], case=name)
        for name, (times, events, sets) in cases.items()
    )
    expected = run_r(R_REFERENCE, data=data, horizon=HORIZON)
    return {name: (case, expected[name]) for name, case in cases.items()}


@pytest.fixture(params=["ties", "continuous"])
def reference(references, request):
    return references[request.param]


def fit_difference(times, events, sets, estimand):
    return fit_restricted_mean_difference(times, events, sets, estimand, HORIZON)


def test_hazard_ratio_matches_coxph(reference):
    case, expected = reference
    fit = fit_log_hazard_ratio(*case, "ATT")
    assert fit.value == pytest.approx(expected["log_ratio"])
    assert fit.clustered_error == pytest.approx(SMALL_SAMPLE_FACTOR * expected["error"])


def test_classical_errors_without_weights_match_coxph_and_survfit(reference):
    case, expected = reference
    cox, difference = fit_log_hazard_ratio(*case, "ATE"), fit_difference(*case, "ATE")
    assert cox.classical_error == pytest.approx(expected["plain_error"])
    assert difference.classical_error == pytest.approx(expected["plain_difference_error"])


def test_restricted_mean_difference_matches_survfit(reference):
    case, expected = reference
    assert fit_difference(*case, "ATT").value == pytest.approx(expected["difference"])


def test_curves_match_survfit(reference):
    (times, events, sets), expected = reference
    points = pd.DataFrame(estimate_survival_curves(times, events, sets, "ATT", HORIZON, 0.05))
    assert points.survival.tolist() == pytest.approx(expected["survival"])
    errors = points.std_error / SMALL_SAMPLE_FACTOR
    assert errors.tolist() == pytest.approx(expected["survival_error"])
    assert points.at_risk.tolist() == expected["at_risk"]


def test_curve_interval_is_symmetric_on_log_log_scale():
    point = estimate_survival_curves(*draw_follow_up(2), "ATT", HORIZON, 0.05)[10]
    low, centre, high = np.log(-np.log([point["conf_high"], point["survival"], point["conf_low"]]))
    error = point["std_error"] / abs(point["survival"] * np.log(point["survival"]))
    t_quantile = 1.990450
    assert [centre - low, high - centre] == pytest.approx([t_quantile * error] * 2)


@pytest.mark.parametrize(
    ("fit", "has_ties"),
    [(fit_log_hazard_ratio, False), (fit_difference, False), (fit_difference, True)],
)
def test_influence_is_derivative_by_log_weight(fit, has_ties):
    times, events, sets = draw_follow_up(3, has_ties)
    direction = np.random.default_rng(0).normal(size=len(times))
    lower, upper = (
        fit(times, events, replace(sets, weights={"ATT": weights}), "ATT").value
        for weights in sets.weights["ATT"] * np.exp(np.outer([-1e-4, 1e-4], direction))
    )
    actual = fit(times, events, sets, "ATT").influence @ direction
    assert actual == pytest.approx((upper - lower) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("fit", [fit_log_hazard_ratio, fit_difference])
def test_units_of_weight_zero_change_no_estimate(fit):
    times, events, sets = draw_follow_up(4)
    is_retained = sets.sets < 60
    weights = sets.weights["ATT"] * is_retained
    subset = MatchedSets(
        sets.sets[is_retained], sets.treated[is_retained], weights={"ATT": weights[is_retained]}
    )
    actual = fit(times, events, replace(sets, weights={"ATT": weights}), "ATT")
    expected = fit(times[is_retained], events[is_retained], subset, "ATT")
    assert actual.value == pytest.approx(expected.value)
    assert actual.classical_error == pytest.approx(expected.classical_error)


@pytest.mark.parametrize("fit", [fit_log_hazard_ratio, fit_difference])
def test_clusters_of_whole_sets_determine_error(fit):
    times, events, sets = draw_follow_up(5)
    clusters = sets.sets // 8
    actual = fit(times, events, replace(sets, groupings=[sets.sets, clusters]), "ATT")
    variances = [
        count / (count - 1) * np.sum(np.bincount(groups, actual.influence) ** 2)
        for groups, count in ((clusters, 10), (sets.sets, SET_COUNT))
    ]
    assert actual.set_count == 10
    assert actual.clustered_error**2 == pytest.approx(max(variances))


@pytest.mark.parametrize("fit", [fit_log_hazard_ratio, fit_difference])
def test_arm_without_events_gives_no_coefficient(fit):
    times, events, sets = draw_follow_up(6)
    assert fit(times, events & sets.treated, sets, "ATT") is None


def test_hazard_ratio_is_none_if_one_arm_fails_after_other_has_left():
    times, events, sets = draw_follow_up(7)
    assert fit_log_hazard_ratio(times + 100 * sets.treated, events, sets, "ATT") is None


def test_restricted_mean_beyond_follow_up_raises():
    times, events, sets = draw_follow_up(8)
    with pytest.raises(DesignError, match="horizon 12 exceeds the longest follow-up"):
        fit_difference(np.minimum(times, 9), events & (times < 9), sets, "ATT")


def test_restricted_mean_without_censoring_is_weighted_mean_difference():
    times, events, sets = draw_follow_up(9)
    treated, controls = (
        np.average(times[arm], weights=sets.weights["ATT"][arm])
        for arm in (sets.treated, ~sets.treated)
    )
    fit = fit_restricted_mean_difference(times, np.ones_like(events), sets, "ATT", 1000)
    assert fit.value == pytest.approx(treated - controls)


def test_default_horizon_keeps_common_end_of_follow_up():
    times = np.minimum(np.arange(1.0, 501), 365)
    assert select_horizon(times, np.arange(500) % 2 == 0) == 365


def test_default_horizon_rounds_down_time_of_shorter_arm():
    times = np.concatenate([np.arange(1, 101) * 1.37, np.arange(1, 401) * 5.0])
    assert select_horizon(times, np.arange(500) < 100) == 120  # The tenth longest is 124.67.


@pytest.mark.parametrize("scale", [1e-3, 1, 7, 1e6])
def test_curves_hold_no_unit_time(scale):
    times, events, sets = draw_follow_up(10, has_ties=False)
    horizon = select_horizon(scale * times, sets.treated)
    points = estimate_survival_curves(scale * times, events, sets, "ATT", horizon, 0.05)
    grid = sorted({point["time"] for point in json.loads(json.dumps(points, allow_nan=False))})
    assert (grid[0], grid[-1]) == (0, horizon)
    assert 12 <= len(grid) <= 31
    assert not np.isin(grid, scale * times).any()


def test_unadjusted_hazard_ratio_of_rhc_matches_reference(public_data):
    data = pd.read_csv(public_data / "rhc" / "rhc.csv")
    treated, units = (data.swang1 == "RHC").to_numpy(), np.arange(len(data))
    sets = MatchedSets(0 * units, treated, [units], {"ATE": np.ones(len(data))})
    events = (data.dth30 == "Yes").to_numpy()
    fit = fit_log_hazard_ratio(data.t3d30.to_numpy(float), events, sets, "ATE")
    actual = np.exp(fit.value + np.array([0, -1.96, 1.96]) * fit.classical_error)
    assert actual == pytest.approx([1.307, 1.194, 1.430], abs=5e-4)
