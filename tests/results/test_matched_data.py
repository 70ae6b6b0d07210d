import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge import Result, run
from rpsm_bridge.data import unit_columns
from rpsm_bridge.results.matched_data import convert_name, rename_unit_columns
from tests.live_r import run_r
from tests.studies import build_demo_study, build_flat_study, generate_people


def build_typed_table():
    people = generate_people(120).sample(frac=1, random_state=0).reset_index(drop=True)
    return people.assign(
        visits=pd.array([None, *range(119)], "Int64"),
        grade=pd.Categorical(["low", "high", "mid"] * 40, ["low", "mid", "high"]),
        is_adult=people.x > 0,
        joined=pd.date_range("2020-01-01", periods=120, unit="us"),
        postcode=[f"{number:05}" for number in range(120)],
    )


def run_table(table, **settings):
    return run(build_flat_study(table, **settings), diagnostics=False)


def test_saved_matched_data_retain_original_columns_and_types(tmp_path):
    table = build_typed_table()
    run_table(table).save(tmp_path, report=False)
    pd.testing.assert_frame_equal(Result.load(tmp_path).matched_data()[list(table)], table)
    assert "00119" not in (tmp_path / "result.json").read_text()


def test_text_file_columns_are_typed(tmp_path):
    table = build_typed_table().drop(columns="grade")
    table.to_csv(tmp_path / "people.csv", index=False)
    actual = run_table(tmp_path / "people.csv").matched_data()[list(table)]
    pd.testing.assert_frame_equal(actual.assign(joined=actual.joined.dt.as_unit("us")), table)


def test_filtered_rows_stay_aligned_without_a_key():
    table = build_typed_table()
    study = build_flat_study(table).replace(entities={"P": {"table": table, "where": "z > -1"}})
    data = run(study, diagnostics=False).matched_data()
    assert list(data.postcode) == list(table.postcode[table.z > -1])
    assert list(data.outcome) == list(data.y)


def test_row_with_only_an_unused_cell_is_not_a_unit():
    table = build_typed_table()
    padded = pd.concat([table[:60], pd.DataFrame({"postcode": ["remark"]}), table[60:]])
    assert list(run_table(padded).matched_data().postcode) == list(table.postcode)


def test_unreadable_unused_columns_are_omitted_with_a_note(tmp_path):
    table = generate_people(120).assign(remark="plain", tags=[[1]] * 120, wave=1j)
    result = run_table(table)
    assert list(result.unit_columns) == ["x", "z", "t", "y", "remark"]
    assert "'tags', 'wave'" in result.notes[-1]


def test_table_that_changes_between_reads_still_gives_a_result(monkeypatch):
    read = unit_columns.assemble_table
    monkeypatch.setattr(unit_columns, "assemble_table", lambda *x: read(*x).take_rows(np.arange(9)))
    result = run_table(generate_people(120))
    assert "omit its columns" in result.notes[-1]
    assert len(result.matched_data().x) == 120


def test_wide_table_contributes_only_used_columns(monkeypatch):
    monkeypatch.setattr(unit_columns, "MAX_CELLS", 600)
    result = run_table(build_typed_table())
    assert list(result.unit_columns) == ["x", "z", "t", "y"]
    assert "omit the 5 columns" in result.notes[-1]


def test_reserved_name_retains_its_documented_meaning():
    table = generate_people(120).assign(weight=np.arange(120.0))
    result = run_table(table)
    assert list(result.matched_data().P_weight) == list(table.weight)
    assert list(result.matched_data().weight) == list(result.weights.weight_ATO)


def test_relational_covariate_has_a_syntactic_alias():
    data = run(build_demo_study(hops=2), diagnostics=False).matched_data()
    assert data.mean_User_Friends_User_Age.equals(data["mean([User, Friends, User].Age)"])


def test_default_estimand_is_that_of_the_design():
    result = run_table(generate_people(), matching={"method": "entropy"})
    assert result.matched_data().weight.equals(result.matched_data("ATT").weight)


@given(st.lists(st.text("ab_. (1é", max_size=3), unique=True))
def test_renamed_columns_are_unique(names):
    renamed, _ = rename_unit_columns(pd.DataFrame(columns=names), "P", ["id"])
    assert renamed.columns.is_unique


def test_converted_names_are_syntactic_in_r():
    names = ["2nd dose", "if", "a.b", "_x", "%", "TRUE", "cost ($)", "..1"]
    converted = list(map(convert_name, names))
    assert run_r("make.names(converted)", converted=converted) == converted
