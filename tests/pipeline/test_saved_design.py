"""A design that is fitted before the outcome, and the effects that are estimated under it."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rpsm_bridge import (
    DataError,
    Result,
    StudyError,
    compare_designs,
    estimate_effects,
    fit_design,
    run,
)
from rpsm_bridge.cli import app
from rpsm_bridge.design.methods import DESIGN_METHODS
from tests.studies import build_demo_study, build_flat_study, generate_people

PEOPLE = generate_people()
METHODS = ["full", "nearest", "subclass", "cem", "entropy"]


def build_study(table=PEOPLE, method="full", **settings):
    return build_flat_study(table, matching={"method": method}, **settings)


@pytest.fixture(scope="module")
def design():
    return fit_design(build_study())


def test_design_needs_no_outcome_column(design):
    assert fit_design(build_study(PEOPLE.drop(columns="y"))).units.equals(design.units)


def test_design_ignores_missing_outcomes(design):
    actual = fit_design(build_study(PEOPLE.assign(y=PEOPLE.y.mask(PEOPLE.x > 0))))
    assert actual.weights.equals(design.weights)


def test_design_holds_no_outcome(design):
    assert not {"y", "outcome"} & set(design.matched_data())
    assert design.estimate is None
    assert design.tidy().empty


def test_study_without_outcome_runs_as_design(design):
    result = run(build_study().replace(outcome=None))
    assert result.units.equals(design.units)
    assert "No outcome was read" in result.report()


@pytest.mark.parametrize("method", METHODS)
def test_saved_design_gives_estimates_of_run_without_matching_again(method, tmp_path, monkeypatch):
    study = build_study(method=method, effects={"estimands": ["ATT", "ATE"]})
    expected = run(study)
    fit_design(study.replace(outcome=None, effects={})).save(tmp_path, report=False)
    monkeypatch.delitem(DESIGN_METHODS, method)
    actual = estimate_effects(tmp_path, study)
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy())
    pd.testing.assert_frame_equal(actual.units, expected.units)
    assert actual.unit_flow == expected.unit_flow


def test_saved_design_accepts_another_row_order_and_format(design, tmp_path):
    PEOPLE.sample(frac=1, random_state=1).to_csv(tmp_path / "people.csv", index=False)
    actual = estimate_effects(design, build_study(tmp_path / "people.csv"))
    assert actual.estimate == pytest.approx(estimate_effects(design, build_study()).estimate)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PEOPLE.assign(x=PEOPLE.x + 0.001 * (PEOPLE.id == 7)), r"'\[P\]\.x'"),
        (PEOPLE.assign(t=np.roll(PEOPLE.t, 1)), "the treatment"),
        (PEOPLE[1:], "Units were added, removed"),
    ],
)
def test_saved_design_rejects_changed_inputs(design, table, message):
    with pytest.raises(DataError, match=message):
        estimate_effects(design, build_study(table))


@pytest.mark.parametrize("confounders", [["P.x"], ["P.x", "P.z", "P.id"]])
def test_saved_design_rejects_other_covariates(design, confounders):
    with pytest.raises(DataError, match="1 input of the design changed"):
        estimate_effects(design, build_study().replace(confounders=confounders))


def test_saved_design_accepts_a_sum_that_cancels_in_another_order():
    exact, rounded = (
        build_study(PEOPLE.assign(x=PEOPLE.x.mask(PEOPLE.id == 7, total)))
        for total in (0.0, 0.1 + 0.2 - 0.3)
    )
    design = fit_design(exact, diagnostics=False)
    actual, expected = (estimate_effects(design, study).estimate for study in (rounded, exact))
    assert actual == pytest.approx(expected)


def test_saved_design_rejects_changed_links():
    study = build_demo_study(hops=2)
    design, friends = fit_design(study, diagnostics=False), study.relationships["Friends"]
    fewer_friends = friends.model_copy(update={"table": friends.table[5:]})
    changed = study.replace(relationships=study.relationships | {"Friends": fewer_friends})
    with pytest.raises(DataError, match="Friends"):
        estimate_effects(design, changed)


def test_saved_design_rejects_other_matching_options(design):
    with pytest.raises(StudyError, match=r"matching\.method"):
        estimate_effects(design, build_study(method="cem"))


def test_result_with_effects_is_not_a_design():
    with pytest.raises(StudyError, match="already has effects"):
        estimate_effects(run(build_study(), diagnostics=False), build_study())


def test_missing_outcomes_remove_units_and_their_one_group_sets(design):
    table = PEOPLE.assign(y=PEOPLE.y.mask(PEOPLE.id % 4 == 0))
    result = estimate_effects(design, build_study(table))
    observed = design.units.assign(y=table.y).dropna(subset="y")
    observed = observed[observed.groupby("matched_set").treated.transform("nunique") == 2]
    columns = observed[["treated", "y"]].astype(float)
    centred = columns - columns.groupby(observed.matched_set).transform("mean")
    assert list(result.matched_data().id) == list(observed.id)
    assert result.estimates[0]["estimate"] == pytest.approx(np.polyfit(*centred.T.values, 1)[0])
    assert result.unit_flow[-2]["reason_code"] == "no_observed_partner"


@pytest.mark.parametrize("method", METHODS)
def test_outcomes_missing_by_covariate_leave_estimate_unbiased(method):
    table = generate_people(2000)
    table = table.assign(y=table.y.mask((table.x > 0) & (table.t == 0) & (table.id % 2 == 0)))
    study = build_study(table, method)
    result = estimate_effects(fit_design(study, diagnostics=False), study, diagnostics=False)
    assert result.estimate == pytest.approx(1, abs=3 * result.std_error)


def test_commands_save_a_design_and_its_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.to_csv("people.csv", index=False)
    settings = build_study("people.csv").model_dump(mode="json", exclude_unset=True)
    (tmp_path / "study.yaml").write_text(json.dumps(settings))
    for command in ("design --out design", "effects --design design --out effects"):
        arguments = [*command.split(), "study.yaml", "--no-report"]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert Result.load("effects").estimate == pytest.approx(run(build_study()).estimate)
    assert "entropy" in CliRunner().invoke(app, ["compare", "study.yaml"]).output


def test_comparison_equals_each_design_without_outcome():
    table = compare_designs(build_study(PEOPLE.drop(columns="y"))).set_index("design")
    for method in ("subclass", "cem", "entropy"):
        expected = fit_design(build_study(method=method))
        assert table.max_smd[method] == pytest.approx(expected.balance.smd_after.abs().max())
        assert table.effective_controls[method] == pytest.approx(
            expected.effective_sizes[0]["controls"]
        )
    assert table.max_smd["unmatched"] == pytest.approx(expected.balance.smd_before.abs().max())


def test_comparison_retains_infeasible_design_with_reason():
    table = compare_designs(build_study(), {"exact": {"method": "cem", "cutpoints": 0}})
    assert list(table.reason_code.fillna("")) == ["", "infeasible_design"]
