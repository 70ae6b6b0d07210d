import dataclasses

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import Study, StudyError, fullmatch, propensity_scores, run, within_set_test
from rpsm_bridge.experiments.demo import TRUE_EFFECT, generate_demo_tables
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from tests.studies import build_demo_study, build_flat_study, generate_people

# The treatment affects z, so only x may be a confounder.
MEDIATOR_MODEL = ["P.t -> P.z", "P.z -> P.y", "P.x -> P.t", "P.x -> P.y"]


def run_tables(tables):
    return run(Study(**build_foursquare_settings(tables)))


@pytest.fixture(scope="module")
def demo_result():
    return run_tables(generate_demo_tables(600))


def test_relational_matching_removes_bias_of_flat_matching():
    study = build_demo_study(3000)
    low, high = run(study, diagnostics=False).ci
    assert low < TRUE_EFFECT < high
    assert run(study.replace(hops=0, blocking=False), diagnostics=False).ci[0] > TRUE_EFFECT


def test_row_order_does_not_change_result(demo_result):
    tables = generate_demo_tables(600)
    tables = {name: table.sample(frac=1, random_state=0) for name, table in tables.items()}
    result = run_tables(tables)
    assert result.estimates == demo_result.estimates
    assert result.units.user_id.tolist() == tables["users"].user_id.tolist()
    actual = result.units.sort_values("user_id", ignore_index=True)
    pd.testing.assert_frame_equal(actual, demo_result.units, check_exact=True)


def test_run_does_not_modify_input_tables():
    run_tables(tables := generate_demo_tables(600))
    for name, expected in generate_demo_tables(600).items():
        pd.testing.assert_frame_equal(tables[name], expected)


def test_design_does_not_depend_on_outcome(demo_result):
    tables = generate_demo_tables(600)
    tables["users"]["Weight"] = np.random.default_rng(0).normal(size=600)
    result = run_tables(tables)
    actual, expected = result.units, demo_result.units
    pd.testing.assert_frame_equal(actual.drop(columns="outcome"), expected.drop(columns="outcome"))
    pd.testing.assert_frame_equal(result.balance, demo_result.balance)


def test_run_reads_frame_again_after_modification():
    table = generate_people(effect=3)
    study = build_flat_study(table)
    assert run(study, diagnostics=False).dependent
    table["t"] = np.random.default_rng(1).permutation(table.t)
    assert not run(study, diagnostics=False).dependent


def test_rows_after_cutoff_do_not_change_result():
    tables = generate_demo_tables(600)
    tables["users"]["start"] = np.random.default_rng(0).integers(50, 80, 600)

    def run_with_late_rows(seed):
        generator, dated_tables = np.random.default_rng(seed), {}
        for name in ("friends", "checkins"):
            rows = tables[name].assign(day=np.arange(len(tables[name])) % 80)
            late_rows = rows.assign(day=80, user_id=generator.permutation(rows.user_id))
            is_loop = late_rows.iloc[:, 0] == late_rows.iloc[:, 1]
            dated_tables[name] = pd.concat([rows, late_rows[~is_loop]])
        settings = build_foursquare_settings(tables | dated_tables)
        for name in ("Friends", "ChecksIn"):
            settings["relationships"][name]["time"] = "day"
        return run(Study(**settings, cutoff="User.start", hops=4), diagnostics=False)

    first, second = run_with_late_rows(1), run_with_late_rows(2)
    pd.testing.assert_frame_equal(first.covariates, second.covariates)
    assert (first.estimates, first.moran) == (second.estimates, second.moran)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_stage_functions_reproduce_within_set_test_of_run(preset):
    study = build_flat_study(table := generate_people(), preset=preset)
    scores = propensity_scores(study)
    match = fullmatch(scores.score, scores.treated)
    test = within_set_test(table.y, table.t, match.sets, preset=preset)
    result = run(study, diagnostics=False)
    expected = result.tidy().set_index("term").loc["within sets"]
    assert (test.estimate, test.p_value) == pytest.approx((expected.estimate, expected.p_value))
    assert match.total_distance == pytest.approx(result.total_distance)


def test_exact_option_confines_sets_to_strata():
    options = {"exact": "[User, From, Hometown].id", "mahvars": ["User.Age", "User.Drinks"]}
    data = run(build_demo_study(matching=options), diagnostics=False).matched_data()
    assert (data.groupby("matched_set")["[User, From, Hometown].id"].nunique() == 1).all()


def test_pair_method_gives_only_pairs():
    study = build_demo_study(matching={"method": "pair", "drop_surplus": True})
    structure = run(study, diagnostics=False).set_structure
    assert [(row["treated"], row["controls"]) for row in structure] == [(1, 1)]


def test_unknown_mahalanobis_variable_is_rejected():
    with pytest.raises(StudyError, match="not a covariate"):
        run(build_flat_study(generate_people(), matching={"mahvars": ["P.height"]}))


def test_result_is_immutable(demo_result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        demo_result.estimate = 0


def test_primary_estimate_equals_its_tidy_row(demo_result):
    row = demo_result.tidy().set_index("term").loc[demo_result.primary_term]
    assert [row.estimate, row.conf_low, row.conf_high] == [demo_result.estimate, *demo_result.ci]


def test_descendant_of_treatment_is_rejected_as_confounder():
    with pytest.raises(StudyError, match=r"treatment affects these covariates.*\[P\].z"):
        run(build_flat_study(generate_people(), dependencies=MEDIATOR_MODEL))


@pytest.mark.parametrize(("propensity", "is_closed"), [({}, True), ({"scores": "P.ps"}, False)])
def test_causal_check_is_closed_only_for_fitted_scores(propensity, is_closed):
    table = generate_people().assign(ps=np.random.default_rng(1).uniform(0.2, 0.8, 400))
    study = build_flat_study(table, ["x"], dependencies=MEDIATOR_MODEL, propensity=propensity)
    assert run(study, diagnostics=False).causal_check["closed"] is is_closed
