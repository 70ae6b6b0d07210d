"""Several outcomes, subgroups, odds ratios, survival and sampling weights, through `run`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from rpsm_bridge import DataError, Result, StudyError, run
from rpsm_bridge.design.methods import DESIGN_METHODS
from rpsm_bridge.estimation.multiplicity import adjust_p_values
from tests.live_r import run_r
from tests.studies import build_flat_study, generate_people

SURVIVAL = {"time": "P.days", "event": "P.died"}


def generate_patients(unit_count=1200, seed=0):
    """The effect on `y` is 1, or 2 in site b. The hazard ratio given `x` is 2."""
    people, generator = generate_people(unit_count, seed), np.random.default_rng(seed + 1)
    site = generator.choice(["a", "b", "c"], unit_count)
    time = generator.exponential(np.exp(-0.3 * people.x) / (1 + people.t))
    censoring = generator.exponential(2, unit_count)
    return people.assign(
        site=site,
        y=people.y + people.t * (site == "b"),
        noise=people.x + generator.normal(size=unit_count),
        high=1 * (people.y > 1),
        days=np.ceil(100 * np.minimum(time, censoring)),
        died=1 * (time < censoring),
        w=generator.uniform(0.5, 3, unit_count),
    )


PATIENTS = generate_patients()


@pytest.fixture
def linear_models(monkeypatch):
    """Select no further terms, so that R can fit the same models."""
    for name in ("models.propensity._select_score", "estimation.outcome_model.select_outcome"):
        monkeypatch.setattr(f"rpsm_bridge.{name}_terms", lambda *_: [])


def run_patients(table=PATIENTS, **settings):
    return run(build_flat_study(table).replace(**settings), diagnostics=False)


def get_row(result, term, measure):
    return next(row for row in result.estimates if (row["term"], row["measure"]) == (term, measure))


def assert_equals_reference(row, expected, error_tolerance):
    value = np.log(row["estimate"]) if row["scale"] == "log" else row["estimate"]
    assert value == pytest.approx(expected[0], rel=1e-6)
    assert row["std_errors"]["clustered"] == pytest.approx(expected[1], rel=error_tolerance)


def test_holm_equals_p_adjust():
    p_values = [0.04, 0.001, 0.03, 0.03, 0.9, 0.012]
    assert adjust_p_values(p_values) == pytest.approx(run_r("p.adjust(p, 'holm')", p=p_values))


@given(st.lists(st.none() | st.floats(0, 1), min_size=1))
def test_holm_lies_between_unadjusted_and_bonferroni(p_values):
    for value, adjusted in zip(p_values, adjust_p_values(p_values), strict=True):
        assert adjusted is None if value is None else value <= adjusted <= len(p_values) * value


def test_other_outcomes_share_one_design_and_equal_separate_runs(monkeypatch):
    expected, calls, build_design = run_patients(outcome="P.noise"), [], DESIGN_METHODS["full"]
    monkeypatch.setitem(DESIGN_METHODS, "full", lambda *x: calls.append(x) or build_design(*x))
    result = run_patients(other_outcomes=["P.noise", "P.high", SURVIVAL])
    table = result.tidy().query("term == 'adjusted'").drop_duplicates("outcome")
    assert list(table.outcome) == ["P.y", "P.noise", "P.high", "P.died"]
    assert table.estimate.iloc[1] == expected.estimate
    assert list(table.adjusted_p_value) == adjust_p_values(list(table.p_value))
    assert len(calls) == 1


def test_missing_values_of_other_outcome_leave_primary_unchanged():
    table = PATIENTS.assign(noise=PATIENTS.noise.mask(PATIENTS.id < 300))
    result = run_patients(table, other_outcomes="P.noise")
    assert result.estimate == run_patients().estimate
    assert result.outcomes[1]["n_matched"] < 900


def test_failed_placebo_precedes_the_finding():
    result = run_patients(placebo_outcomes=["P.noise", "P.high"])
    warning = result.summary().split("\n\n")[1]
    assert warning.startswith("! A placebo test failed. The treatment cannot affect P.high")
    assert "P.noise" not in warning
    assert result.outcomes[0]["adjusted_p_value"] == result.p_value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"other_outcomes": "P.x"}, "cannot be a confounder"),
        ({"placebo_outcomes": "P.Z"}, "cannot be a confounder"),
        ({"outcome": {"time": "P.days", "event": "P.x"}}, "cannot be a confounder"),
        ({"effects": {"subgroups": "P.y"}}, "is the outcome"),
        ({"sampling_weights": "P.t"}, "is the treatment"),
        ({"placebo_outcomes": "P.Y"}, "listed twice"),
        ({"outcome": {"time": "P.days"}}, "names two columns"),
        ({"outcome": None, "other_outcomes": "P.y"}, "needs an `outcome`"),
        ({"outcome": SURVIVAL, "preset": "paper"}, "does not support"),
        ({"outcome": SURVIVAL, "effects": {"permutations": 9}}, "supports neither"),
        ({"matching": {"method": "cem"}, "effects": {"permutations": 9}}, "needs matched sets"),
        ({"effects": {"horizon": 5}}, "needs a survival outcome"),
        ({"sampling_weights": "P.w", "matching": {"method": "entropy"}}, "does not support"),
    ],
)
def test_invalid_combination_raises_study_error(settings, message):
    with pytest.raises(StudyError, match=message):
        build_flat_study(PATIENTS).replace(**settings)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"days": PATIENTS.days - 2}, {"outcome": SURVIVAL}, "negative value"),
        ({"died": PATIENTS.died + 1}, {"outcome": SURVIVAL}, "must be 1 for an event"),
        ({"died": 0}, {"outcome": SURVIVAL}, "no event"),
        ({"w": PATIENTS.w - 1}, {"sampling_weights": "P.w"}, "negative sampling weights"),
        ({}, {"effects": {"subgroups": "P.x"}}, "2 to 30 distinct values"),
    ],
)
def test_invalid_column_raises_data_error(columns, settings, message):
    with pytest.raises(DataError, match=message):
        run_patients(PATIENTS.assign(**columns), **settings)


@pytest.mark.parametrize("method", ["full", "entropy"])
def test_subgroups_recover_unequal_effects(method):
    result = run_patients(effects={"subgroups": "P.site"}, matching={"method": method})
    table = result.tidy().dropna(subset="subgroup")
    assert list(table.subgroup) == ["P.site = a", "P.site = b", "P.site = c"]
    assert ((table.estimate - [1, 2, 1]).abs() < 3 * table.std_error).all()
    assert result.subgroup_tests[0]["p_value"] < 0.001


def test_subgroups_equal_interaction_model_in_r(linear_models):
    """With one cell the weights are equal, and the estimates are those of least squares."""
    matching = {"method": "cem", "cutpoints": 1}
    result = run_patients(effects={"subgroups": "P.site"}, matching=matching)
    expected = run_r(
        """
        model <- lm(y ~ x + z + site / t, patients)
        terms <- 6:8
        values <- coef(model)[terms]
        variance <- sandwich::vcovHC(model, "HC2")[terms, terms]
        contrasts <- diff(diag(3))
        gaps <- contrasts %*% values
        wald <- t(gaps) %*% solve(contrasts %*% variance %*% t(contrasts), gaps)
        list(estimate = unname(values), error = unname(sqrt(diag(variance))), f = wald[1] / 2)
        """,
        patients=PATIENTS,
    )
    table = result.tidy().dropna(subset="subgroup")
    assert list(table.estimate) == pytest.approx(expected["estimate"])
    assert list(table.std_error) == pytest.approx(expected["error"], rel=1e-3)
    assert result.subgroup_tests[0]["statistic"] == pytest.approx(expected["f"], rel=0.01)


@pytest.mark.parametrize("outcome", ["P.y", SURVIVAL])
def test_rare_subgroup_is_masked_and_not_estimated(outcome, tmp_path):
    table = PATIENTS.assign(site=PATIENTS.site.mask(PATIENTS.id < 2, "Atlantis"))
    run_patients(table, outcome=outcome, effects={"subgroups": "P.site"}).save(tmp_path)
    result = Result.load(tmp_path)
    assert [row["reason_code"] for row in result.estimates[-4:]] == ["small_subgroup", *[None] * 3]
    assert result.subgroup_tests[0]["n_tested"] == 3
    assert "Atlantis" not in (tmp_path / "result.json").read_text() + result.report()


def test_adjusted_odds_ratio_is_near_weighted_one():
    settings = {"matching": {"method": "entropy"}, "effects": {"estimands": "ATT"}}
    result = run_patients(outcome="P.high", **settings)
    adjusted, weighted = (get_row(result, term, "odds ratio") for term in ("ATT", "weighted"))
    assert adjusted["estimate"] == pytest.approx(weighted["estimate"], rel=0.1)
    assert adjusted["estimate"] > 1.2 * get_row(result, "ATT", "risk ratio")["estimate"]


def test_weighted_survival_equals_coxph_and_survfit():
    result = run_patients(outcome=SURVIVAL, sampling_weights="P.w", effects={"horizon": 100})
    expected = run_r(
        """
        library(survival)
        cox <- coxph(Surv(days, died) ~ t, matched, weights = weight, cluster = matched_set)
        curves <- survfit(Surv(days, died) ~ t, matched, weights = weight)
        list(
          cox = unname(c(coef(cox), sqrt(vcov(cox)))),
          survival = summary(curves, times = 100)$surv,
          mean = unname(diff(summary(curves, rmean = 100)$table[, "rmean"]))
        )
        """,
        matched=result.matched_data(),
    )
    assert_equals_reference(get_row(result, "weighted", "hazard ratio"), expected["cox"], 0.005)
    restricted_mean = get_row(result, "weighted", "restricted mean difference")
    assert restricted_mean["estimate"] == pytest.approx(expected["mean"])
    last_points = [row["survival"] for row in result.survival_curves if row["time"] == 100]
    assert last_points == pytest.approx(expected["survival"])
    assert result.ci[0] < 1.95 < result.ci[1]


def test_unmatched_hazard_ratio_on_rhc_equals_reference(public_data):
    study = build_flat_study(public_data / "rhc" / "rhc.csv", ["age"], "swang1", key="ptid")
    study = study.replace(treated="RHC", outcome={"time": "P.t3d30", "event": "P.dth30"})
    assert run(study, diagnostics=False).naive_hazard_ratio == pytest.approx(1.307, abs=5e-4)


def test_sampling_weights_recover_population_effect():
    population = generate_people(12_000)
    population = population.assign(y=population.y + population.t * (population.id % 2) * 4)
    probability = np.where(population.id % 2, 0.1, 0.4) * expit(1 + population.x)
    is_sampled = np.random.default_rng(0).random(len(population)) < probability
    table = population.assign(w=1 / probability)[is_sampled]
    result = run_patients(table, sampling_weights="P.w", effects={"estimands": ["ATT", "ATE"]})
    estimates = result.tidy()
    assert ((estimates.estimate - 3).abs() < 3 * estimates.std_error).all()
    assert run_patients(table).ci[1] < 2.3


def test_unit_without_sampling_weight_is_excluded_with_reason():
    table = PATIENTS.assign(w=[0, np.nan, *PATIENTS.w[2:]])
    flow = run_patients(table, sampling_weights="P.w").unit_flow
    assert (flow[1]["reason_code"], flow[1]["units"]) == ("no_sampling_weight", 2)


@pytest.mark.parametrize("data_name", ["generated", "nhanes_nocturia"])
def test_sampling_weights_equal_svyglm(data_name, request, linear_models):
    table, matching = PATIENTS, {"method": "nearest", "caliper": 0.2}
    if data_name == "nhanes_nocturia":
        path = request.getfixturevalue("public_data") / data_name / "participants.csv"
        rows = pd.read_csv(path).dropna(subset=["nocturia", "cvd", "bmi", "sleep"])
        table = pd.DataFrame(
            {"id": rows.SEQN, "x": rows.bmi, "z": 1 * (rows.gender == "Male")}
            | {"t": 1 * (rows.nocturia == "2+"), "high": rows.cvd, "w": rows["survey.weight"]}
        ).query("w > 0")
    settings = {"outcome": "P.high", "sampling_weights": "P.w", "matching": matching}
    result = run(build_flat_study(table).replace(**settings))
    columns = table.set_index("id")[["x", "z", "t", "w"]]
    expected = run_r(
        """
        library(survey)
        design <- svydesign(~matched_set, weights = ~weight, data = matched)
        fit <- function(family) coef(summary(svyglm(outcome ~ t, design, family = family)))[2, 1:2]
        sample <- svydesign(~1, weights = ~w, data = units)
        list(
          `risk difference` = fit(gaussian()),
          `risk ratio` = fit(quasipoisson()),
          `odds ratio` = fit(quasibinomial()),
          before = coef(svyglm(x ~ t, sample))[[2]],
          after = coef(svyglm(x ~ t, design))[[2]],
          score = as.vector(predict(svyglm(t ~ x + z, sample, family = quasibinomial())))
        )
        """,
        matched=result.matched_data()[["outcome", "t", "x", "weight", "matched_set"]],
        units=columns,
    )
    for measure in ("risk difference", "risk ratio", "odds ratio"):
        assert_equals_reference(get_row(result, "weighted", measure), expected[measure], 0.002)
    balance = result.balance.set_index("covariate").loc["[P].x"]
    assert balance.difference_before == pytest.approx(expected["before"])
    assert balance.difference_after == pytest.approx(expected["after"])
    assert list(result.units.score) == pytest.approx(expected["score"], abs=1e-5)


@pytest.mark.parametrize("outcome", ["P.y", SURVIVAL])
def test_imputation_pools_every_effect(outcome):
    table = generate_patients(600)
    incomplete = table.assign(
        x=table.x.mask(table.id % 6 == 0), high=table.high.mask(table.id < 60)
    )
    effects = {"subgroups": "P.site", "imputations": 2, "estimands": "ATT"}
    settings = {"outcome": outcome, "other_outcomes": "P.high", "sampling_weights": "P.w"}
    actual, expected = (
        run_patients(rows, effects=effects, **settings).tidy().query("term != 'weighted'")
        for rows in (incomplete, incomplete.assign(x=table.x))
    )
    assert not actual.estimate.equals(expected.estimate)
    assert ((expected.conf_low < actual.estimate) & (actual.estimate < expected.conf_high)).all()
