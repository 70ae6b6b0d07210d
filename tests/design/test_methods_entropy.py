import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import xlogy

from rpsm_bridge import DesignError, LimitError, Study
from rpsm_bridge.models.entropy import fit_entropy_weights
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.variables.features import iterate_features
from tests.design.designs import (
    build_flat_design,
    compute_weighted_difference,
    count_reasons,
    run_design,
)
from tests.studies import build_demo_study, build_link, generate_people


def build_crossed_study(table, **settings):
    return Study(
        entities={
            "P": {"table": table, "key": "id"},
            "Town": {"table": table[["town"]].drop_duplicates(), "key": "town"},
            "Firm": {"table": table[["firm"]].drop_duplicates(), "key": "firm"},
        },
        relationships={
            name: build_link(table, "P", "id", entity, entity.lower(), cardinality="many-to-one")
            for name, entity in (("LivesIn", "Town"), ("WorksAt", "Firm"))
        },
        treatment="P.t",
        outcome="P.y",
        confounders=["P.x"],
        include=["[P, LivesIn, Town].id", "[P, WorksAt, Firm].id"],
        **settings,
    )


def generate_crossed_people():
    table, random = generate_people(), np.random.default_rng(1)
    return table.assign(town=random.integers(0, 9, 400), firm=random.integers(0, 5, 400))


@pytest.mark.parametrize(
    ("controls", "effect", "effective_size"), [("cps1", 1406.30, 268.8), ("psid1", 2424.66, 23.4)]
)
def test_lalonde_effect_equals_reference(public_data, controls, effect, effective_size):
    experiment = pd.read_csv(public_data / "lalonde" / "ldw_experiment.csv").query("treat == 1")
    table = pd.concat([experiment, pd.read_csv(public_data / f"lalonde/{controls}_controls.csv")])
    table = table.rename(columns={"treat": "t", "re78": "y"}).sort_values("id")
    confounders = table.columns.drop(["id", "t", "y"])
    weights = build_flat_design(table, confounders, method="entropy").weights["ATT"]
    control_weights = weights[table.t == 0]
    assert round(compute_weighted_difference(table.y, table.t, weights), 2) == effect
    assert round(control_weights.sum() ** 2 / (control_weights**2).sum(), 1) == effective_size
    differences = compute_weighted_difference(table[confounders], table.t, weights)
    assert np.abs(differences / table[confounders].std()).max() < 1e-9


def test_weights_solve_the_primal_problem():
    table = generate_people(120, seed=1)
    controls, target = table[table.t == 0][["x", "z"]], table[table.t == 1][["x", "z"]].mean()
    expected = minimize(
        lambda weights: xlogy(weights, weights).sum(),
        np.ones(len(controls)),
        method="SLSQP",
        bounds=[(1e-9, None)] * len(controls),
        constraints={"type": "eq", "fun": lambda w: [*(w @ (controls - target)), w.mean() - 1]},
        tol=1e-13,
    ).x
    actual = build_flat_design(table, method="entropy").weights["ATT"]
    np.testing.assert_allclose(actual[table.t == 0], expected, atol=1e-4)
    assert (actual[table.t == 1] == 1).all()


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 3))
def test_solver_converges_exactly_if_a_linear_program_is_feasible(seed, width, block_count):
    random = np.random.default_rng(seed)
    values = random.standard_t(3, (12, width)) + random.normal(size=width) * 0.7
    shares, block = random.dirichlet([5] * block_count), np.arange(12) * block_count // 12
    constraints = np.vstack([values.T, block == np.arange(block_count)[:, None]])
    totals = np.concatenate([np.zeros(width), shares])
    fit = fit_entropy_weights(values, np.searchsorted(block, range(block_count)), shares)
    assert fit.converged == linprog(np.zeros(12), A_eq=constraints, b_eq=totals).success
    assert fit.converged == np.allclose(constraints @ fit.weights, totals, atol=1e-9)


@pytest.mark.parametrize(("estimand", "groups"), [("ATT", [1]), ("ATC", [0]), ("ATE", [0, 1])])
def test_both_groups_get_the_target_moments(estimand, groups):
    table = generate_people()
    design = build_flat_design(table, method="entropy", estimand=estimand, moments=2)
    moments = np.hstack([table[["x", "z"]], table[["x", "z"]] ** 2])
    for group in (table.t == 0, table.t == 1):
        actual = design.weights[estimand][group] @ moments[group] / group.sum()
        np.testing.assert_allclose(actual, moments[table.t.isin(groups)].mean(axis=0), atol=1e-9)
    assert (design.primary_estimand, design.structure) == (estimand, "weights")
    for other in {"ATT", "ATC", "ATE", "ATO"} - {estimand}:
        assert design.unsupported[other].code == ReasonCode.ESTIMAND_NOT_TARGETED
        assert not design.weights[other].any()


def test_relational_covariates_are_balanced_where_defined():
    state = run_design(build_demo_study(1500, matching={"method": "entropy"}))
    weights, treated = state.design.weights["ATT"], state.sample.treated
    features = [feature.values for feature in iterate_features(state.covariates)]
    assert any(np.isnan(values).any() for values in features)
    for values in features:
        is_defined = ~np.isnan(values)
        difference = compute_weighted_difference(
            values[is_defined], treated[is_defined], weights[is_defined]
        )
        assert abs(difference) <= 1e-7 * np.nanmax(np.abs(values))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_crossed_identifiers_are_balanced(preset):
    table = generate_crossed_people()
    table.loc[table.town == 0, "t"] = 0
    study = build_crossed_study(table, matching={"method": "entropy"}, preset=preset)
    design = run_design(study).design
    indicators = pd.get_dummies(table[["x", "town", "firm"]], columns=["town", "firm"])
    differences = compute_weighted_difference(indicators, table.t, design.weights["ATT"])
    assert np.abs(differences).max() < 1e-9
    assert np.array_equal(design.exclusions.indices >= 0, table.town == 0)


def test_crossed_identifier_with_many_levels_raises_limit_error(monkeypatch):
    monkeypatch.setattr("rpsm_bridge.design.methods.entropy.MAX_CROSSED_LEVELS", 4)
    with pytest.raises(LimitError, match=r"Town\].id and .*Firm\].id: they are crossed"):
        run_design(build_crossed_study(generate_crossed_people(), matching={"method": "entropy"}))


@pytest.mark.parametrize("level", ["a", "z"])
def test_category_without_treated_units_is_excluded(level):
    table = generate_people().assign(site=np.tile(["m", "n"], 200))
    table.loc[table.index[table.t == 0][:7], "site"] = level
    design = build_flat_design(table, ("x", "site"), method="entropy")
    assert count_reasons(design) == {"outside common support": 7}
    assert np.array_equal(design.weights["ATT"] == 0, table.site == level)


def test_category_without_controls_is_named_in_error():
    table = generate_people().assign(rare=0)
    table.loc[table.index[table.t == 1][:7], "rare"] = 1
    with pytest.raises(DesignError, match=r"mean of \[P\].rare is outside the range of the contr"):
        build_flat_design(table, ("x", "rare"), method="entropy")


def test_jointly_infeasible_means_raise_design_error():
    table = generate_people().assign(p=0.5)
    table["z"] = table.x + 0.1 * table.t
    with pytest.raises(DesignError, match=r"no weights give the .* controls all 2 target means"):
        build_flat_design(table, method="entropy")


def test_concentrated_weights_raise_design_error():
    table = generate_people().assign(x=lambda rows: rows.t * 0.9, p=0.5)
    table.loc[table.index[table.t == 0][:2], "x"] = 1
    with pytest.raises(DesignError, match=r"effective size of 2\.5"):
        build_flat_design(table, ["x"], method="entropy")
