import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import Result, Simulator, StudyError, World, estimate_effects, fit_design, run
from rpsm_bridge.estimation.exposure import controls
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from tests.live_r import run_r
from tests.spillover.studies import (
    FRIENDS,
    HOUSEMATES,
    build_matrix,
    build_network_study,
    generate_network,
    get_row,
    is_covered,
)


@pytest.fixture(scope="module")
def study():
    return build_network_study(*generate_network(), spillover=FRIENDS)


@pytest.fixture(scope="module")
def result(study):
    return run(study)


@pytest.mark.parametrize(
    ("path", "measure"),
    [(FRIENDS, "share"), (FRIENDS, "count"), (FRIENDS, "any"), (HOUSEMATES, "share")],
)
def test_effects_cover_the_truth_despite_confounding_by_neighbours(path, measure):
    people, pairs = generate_network(measure=measure, path=path)
    settings = path if measure == "share" else {"path": path, "exposure": measure}
    result = run(build_network_study(people, pairs, spillover=settings), diagnostics=False)
    degrees = np.bincount(pairs.to_numpy().ravel())
    full_exposure = degrees[degrees > 0].mean() if measure == "count" else 1
    for term, expected in {"direct": 1, "spillover": 2, "total": 1 + 2 * full_exposure}.items():
        assert is_covered(row := get_row(result, term), expected)
        assert row["std_error"] < 0.15 * expected
    assert result.primary_term == "direct"


def test_effects_equal_two_stage_least_squares_in_r(study, monkeypatch):
    monkeypatch.setattr(controls, "select_outcome_terms", lambda *arguments: [])
    state = execute_plan(build_plan(study), until="effects")
    effects, fit = state.effects[0], state.effects[0].exposure_fit
    order = state.dataset.keys["P"].id.to_numpy()
    people, pairs = generate_network()
    ties = build_matrix(pairs, (len(order),) * 2)
    ties = (ties + ties.T)[np.ix_(order, order)]
    table = people.iloc[order].assign(
        set=state.design.sets,
        expected=ties @ (1 / (1 + np.exp(-state.scores.logit))) / ties.sum(axis=1).clip(1),
        z_exposure=fit.shocks,
    )
    code = """
    table$v <- table$t - ave(table$t, table$set)
    controls <- cbind(as.matrix(covariates), table$expected)
    first <- fitted(lm(cbind(t, exposure) ~ v + z_exposure + controls, table))
    unname(coef(lm(table$y ~ first + controls))[2:3])
    """
    covariates = pd.DataFrame(state.sample.matrix.values).add_prefix("x")
    actual = [row.estimate for row in effects.estimates if row.term in ("direct", "spillover")]
    np.testing.assert_allclose(actual, run_r(code, table=table, covariates=covariates), rtol=1e-7)


def test_block_on_the_path_becomes_a_cluster():
    plan = build_plan(build_network_study(*generate_network(60), spillover=HOUSEMATES))
    names = [spec.name for spec in plan.covariates.covariates]
    assert "[P, In, House].id" not in names
    assert f"mean({HOUSEMATES}.x)" in names
    assert [spec.name for spec in plan.design.clusters] == ["[P, In, House].id"]


def test_exposure_that_a_block_fixes_is_not_estimated():
    people, pairs = generate_network(path=HOUSEMATES)
    study = build_network_study(people, pairs, spillover=HOUSEMATES, include="[P, In, House].id")
    result = run(study, diagnostics=False)
    assert get_row(result, "spillover")["reason_code"] == "exposure_determined"
    assert result.primary_term == "adjusted"
    assert "Not estimated" in result.report()


def test_exposure_balance_improves(result):
    row = next(
        row for row in result.exposure["balance"] if row["covariate"] == f"mean({FRIENDS}.x)"
    )
    assert row["before"] > 0.2
    assert abs(row["after"]) < 0.08


def test_adjusted_curve_has_the_true_slope(result):
    points = pd.DataFrame(result.exposure["curve"])
    raw, adjusted = (np.polyfit(x.exposure, x.outcome, 1)[0] for _, x in points.groupby("adjusted"))
    assert raw > 2.7
    assert adjusted == pytest.approx(2, abs=0.3)
    assert points.rows.min() >= 20


def test_saved_result_reports_all_three_effects(result, tmp_path):
    result.save(tmp_path)
    loaded = Result.load(tmp_path)
    assert loaded.exposure == result.exposure
    assert list(loaded.tidy().term)[-3:] == ["direct", "spillover", "total"]
    assert "Spillover effect: treating all of" in loaded.summary()
    assert "The instruments were" in (tmp_path / "report.html").read_text()


def test_saved_design_gives_the_same_effects(study, result):
    later = estimate_effects(fit_design(study, diagnostics=False), study, diagnostics=False)
    assert get_row(later, "spillover") == get_row(result, "spillover")


def test_missing_values_leave_the_effects_covered():
    people, pairs = generate_network()
    people = people.assign(
        **{name: people[name].mask(people.id % 11 == k) for k, name in enumerate("tyz")}
    )
    study = build_network_study(people, pairs, spillover=FRIENDS, effects={"imputations": 2})
    result = run(study, diagnostics=False)
    assert result.imputed
    assert is_covered(get_row(result, "spillover"), 2)


@pytest.mark.parametrize("spillover", [0.0, -1.0])
def test_default_run_tests_for_spillover(spillover):
    result = run(build_network_study(*generate_network(spillover=spillover)), diagnostics=False)
    assert result.spillover_test["detected"] == bool(spillover)
    assert ("Evidence of spillover: the outcome is lower" in result.summary()) == bool(spillover)
    assert "Spillover is not estimated" not in result.summary()


def test_paper_preset_makes_no_test():
    study = build_network_study(*generate_network(200), preset="paper")
    assert run(study, diagnostics=False).spillover_test is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "paper"}, "`preset: paper`"),
        ({"sampling_weights": "P.house"}, "`sampling_weights`"),
        ({"effects": {"subgroups": ["P.house"]}}, "`effects.subgroups`"),
        ({"outcome": {"time": "P.y", "event": "P.house"}}, "`time` and `event`"),
        ({"matching": {"method": "entropy"}}, "without matched sets"),
        ({"include": [f"{FRIENDS}.t"]}, "other units' treatment"),
        ({"spillover": "[P]"}, "must lead from P"),
        ({"spillover": "[P, Friends]"}, "must lead from P"),
        ({"spillover": "[P, Freinds, P]"}, "Did you mean 'Friends'"),
        ({"spillover": {"exposure": "mean"}}, "exposure"),
    ],
)
def test_unsupported_setting_raises_study_error(study, settings, message):
    with pytest.raises(StudyError, match=message):
        build_plan(study.replace(**settings))


@pytest.mark.parametrize(
    ("dependency", "is_closed"), [("[P].z -> [P].y", True), (f"{FRIENDS}.u -> [P].y", False)]
)
def test_causal_check_covers_the_spillover(study, dependency, is_closed):
    dependencies = ["[P].x -> [P].t", "[P].x -> [P].y", "[P].u -> [P].t", dependency]
    study = study.replace(dependencies=dependencies, latent=["P.u"])
    check = build_plan(study).causal_check
    assert check.closed == is_closed
    assert f"spillover along {FRIENDS}" in check.findings[0]


def test_simulator_measures_the_power_of_each_effect(study):
    trials = Simulator(study).trials(World(strength=0.2), effect=2, trials=2).set_index("term")
    rows = trials.loc[["direct", "spillover", "total"]]
    assert (rows.p_with_effect < 1e-6).all()
    assert (rows.error.abs() < 4 * rows.std_error).all()


def test_simulator_measures_the_power_of_the_default_test(study):
    simulator = Simulator(study.replace(spillover=None))
    trials = simulator.trials(World(strength=0.2, spillover=1), effect=2, trials=1)
    row = trials.set_index("term").loc["spillover test"]
    assert row.p_with_effect < 1e-6 < row.p_without_effect
