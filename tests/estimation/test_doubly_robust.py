"""The default estimates and their errors, against known effects and live R."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import sem

from rpsm_bridge import run, within_set_test
from rpsm_bridge.estimation.contrasts import build_coefficient
from rpsm_bridge.models.outcome import fit_linear_model
from tests.live_r import run_r
from tests.studies import build_flat_study, build_link, generate_people


def get_row(result, term):
    return next(row for row in result.estimates if row["term"] == term)


def test_primary_estimate_is_adjusted_by_default_and_unadjusted_under_the_paper_preset():
    study = build_flat_study(generate_people())
    for preset, term in (("default", "adjusted"), ("paper", "within sets")):
        result = run(study, preset=preset)
        assert (result.primary_term, result.ci) == (term, get_row(result, term)["ci"])
        assert get_row(result, "within sets")["estimate"] is not None


def test_estimands_recover_their_own_means_of_unequal_effects():
    table = generate_people(6000, effect=0)
    effects = 1 + 2 * table.x
    table["y"] += effects * table.t
    result = run(build_flat_study(table, effects={"estimands": ["ATT", "ATC", "ATE"]}))
    expected = {"ATT": effects[table.t == 1], "ATC": effects[table.t == 0], "ATE": effects}
    assert expected["ATT"].mean() - expected["ATC"].mean() > 1
    for estimand, values in expected.items():
        assert get_row(result, estimand)["estimate"] == pytest.approx(values.mean(), abs=0.12)


def test_error_with_one_unit_per_group_equals_hc2():
    generator = np.random.default_rng(0)
    values, block = generator.normal(size=(120, 3)), np.arange(120) % 30
    outcome = generator.normal(values[:, 0], 1 + np.abs(values[:, 1]))
    fit = fit_linear_model(values, block, outcome)
    slopes, intercepts = fit.system.solve_equations(np.eye(3)[0], np.zeros(30))
    loadings = values @ slopes + intercepts[block]
    actual = build_coefficient(
        loadings @ outcome, loadings, np.zeros(120), fit, [np.arange(120)], 0
    )
    expected = run_r(
        """
        model <- lm(y ~ a + b + c + factor(block), data)
        sqrt(c(vcov(model)[2, 2], sandwich::vcovHC(model, "HC2")[2, 2]))
        """,
        data=pd.DataFrame(values, columns=[*"abc"]).assign(y=outcome, block=block),
    )
    assert [actual.classical_error, actual.clustered_error] == pytest.approx(expected)


def test_error_of_pairs_equals_that_of_the_paired_t_test():
    outcome = np.random.default_rng(0).normal(size=(200, 2))
    test = within_set_test(outcome.ravel(), np.tile([1, 0], 200), np.repeat(np.arange(200), 2))
    assert test.std_error == pytest.approx(sem(outcome[:, 0] - outcome[:, 1]), rel=0.002)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_cluster_error_approximates_that_of_the_cluster_means(preset):
    generator, table = np.random.default_rng(0), generate_people(2400, effect=0)
    table["site"] = table.id % 60
    table["t"] = table.site % 2
    table["y"] += generator.normal(size=60)[table.site]
    means = (table.y - table.x - table.z).groupby(table.site).mean()
    expected = np.hypot(sem(means[::2]), sem(means[1::2]))
    clustered = run(build_flat_study(table, cluster="P.site", preset=preset))
    assert clustered.std_error == pytest.approx(expected, rel=0.25)
    assert get_row(clustered, clustered.primary_term)["degrees_of_freedom"] < 60
    assert run(build_flat_study(table, preset=preset)).std_error < expected / 2


def test_share_of_friends_above_a_threshold_is_adjusted_for():
    generator, table = np.random.default_rng(0), generate_people(4000)
    friends = (table.id.to_numpy()[:, None] + generator.choice(3999, 8, replace=False) + 1) % 4000
    share = (table.x.to_numpy()[friends] > 0.3).mean(axis=1)
    table["t"] = 1 * (generator.logistic(size=4000) < 6 * (share - 0.4))
    table["y"] = 12 * share + generator.normal(size=4000)
    ties = pd.DataFrame({"a": np.repeat(table.id, 8), "b": friends.ravel()})
    names = {"Names": build_link(ties, "P", "a", "P", "b", symmetric=False)}
    study = build_flat_study(table, ["x"], relationships=names)
    result = run(study, diagnostics=False)
    assert abs(result.estimate) < 3 * result.std_error < 0.2
    assert "share([P, Names:out, P].x >= 0." in result.summary().replace("\n  ", " ")
    assert run(study, preset="paper", diagnostics=False).dependent


def test_summary_opens_with_an_imbalance_of_distributions():
    generator, table = np.random.default_rng(0), generate_people(3000)
    table["t"] = 1 * (generator.logistic(size=3000) < table.x**2 + table.z - 1)
    study = build_flat_study(table)
    result = run(study, preset="paper")
    assert (result.imbalances[0]["covariate"], result.imbalances[0]["measure"]) == ("[P].x", "ks")
    assert result.summary().split("\n\n")[1].startswith("! The design leaves an imbalance")
    assert run(study).imbalances == []


def test_balance_covers_the_confounders_of_blocks():
    table = generate_people().assign(town=lambda rows: rows.id % 8)
    towns = pd.DataFrame({"town": range(8), "income": np.arange(8.0) ** 2})
    study = build_flat_study(table)
    study = study.replace(
        entities={**study.entities, "Town": {"table": towns, "key": "town"}},
        relationships={
            "In": build_link(table, "P", "id", "Town", "town", cardinality="many-to-one")
        },
        confounders=["P.x", "Town.income"],
    )
    row = run(study).balance.set_index("covariate").loc["[P, In, Town].income"]
    assert row.treated_mean_before == pytest.approx((table.town[table.t == 1] ** 2).mean())


def test_hidden_bias_bound_is_that_of_the_adjusted_outcome():
    table = generate_people(2000, effect=0.3)
    table["w"] = np.random.default_rng(5).normal(size=2000)
    table["y"] += 30 * table.w
    result = run(build_flat_study(table, ["x", "z", "w"]))
    assert get_row(result, "within sets")["p_value"] > 0.01
    assert result.rosenbaum["critical_gamma"] > 1.1
