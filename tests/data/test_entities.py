"""Entities without a table or a key, and entities whose columns lie in several objects."""

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.relational.schema import Attribute
from tests.data.networks import ENDS, build_people, list_ties, load_network
from tests.data.world import build_flat_study, convert_to_list, load_confounder, load_study
from tests.live_r import run_r


def load_villages(people, column="village", village=(), **person):
    ends = {"from": {"entity": "Person"}, "to": {"entity": "Village", "column": column}}
    tie = {"table": people, **ends, "cardinality": "many-to-one"}
    return load_network({"table": people, **person}, tie, Village=dict(village))


def test_entity_without_table_has_distinct_present_values():
    dataset = load_villages(build_people([5, 6, 7, 8], village=["10", "9", "NA", "10.0"]), key="id")
    assert dataset.keys["Village"].to_dict("list") == {"village": [9, 10]}
    assert list_ties(dataset, "Village") == [(5, 10), (6, 9), (8, 10)]


def test_entity_without_table_takes_composite_key():
    people = build_people([1, 2, 3], region=["a", "b", "a"], village=[1, 1, 1])
    ties = list_ties(load_villages(people, ["region", "village"]), "Village")
    assert ties == [(1, "a", 1), (2, "b", 1), (3, "a", 1)]


def test_entity_without_table_omits_values_of_removed_rows():
    dataset = load_villages(build_people([1, 2, 3], village=["a", "a", "b"]), where="id < 3")
    assert dataset.size("Village") == 1
    assert "Another 1 occur only in rows that `where` removed" in dataset.notes[-1]


def test_table_setting_without_table_raises():
    with pytest.raises(StudyError, match="`table` is missing, and `where` needs it"):
        load_villages(build_people([1], village="a"), village={"where": "village == 'a'"})


def test_unreferenced_entity_without_table_raises():
    with pytest.raises(StudyError, match="no relationship refers to it"):
        load_network({"table": pd.DataFrame()}, {"table": pd.DataFrame(), **ENDS}, Village={})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_row_number_counts_rows_that_are_empty_in_used_columns(suffix, tmp_path):
    people, path = build_people([7, 8, 9, 6]).astype(float), tmp_path / f"people{suffix}"
    people.loc[1, ["t", "y", "x"]] = np.nan
    (people.to_csv if suffix == ".csv" else people.to_parquet)(path, index=False)
    dataset = load_network({"table": path}, {"table": pd.DataFrame({"a": [1], "b": [4]}), **ENDS})
    assert convert_to_list(dataset.attributes[Attribute("Person", "x")]) == [0, None, 2, 3]
    assert list_ties(dataset) == [(1, 4)]


def test_row_number_precedes_filter():
    ties = {"table": pd.DataFrame({"a": [1, 2], "b": [3, 3]}), **ENDS}
    dataset = load_network({"table": build_people([7, 8, 9]), "where": "id > 7"}, ties)
    assert list_ties(dataset) == [(2, 3)]


def test_zero_based_row_reference_raises_despite_drop():
    ties = {"table": pd.DataFrame({"a": [0, 1], "b": [1, 2]}), "dangling": "drop", **ENDS}
    with pytest.raises(DataError, match="numbered from 1"):
        load_network({"table": build_people([7, 8, 9])}, ties)


def test_row_reference_across_empty_row_raises(tmp_path):
    (tmp_path / "people.csv").write_text("t,y,x\n0,1,2\n,,\n1,2,3\n0,3,4\n")
    ties = {"table": pd.DataFrame({"a": [1], "b": [3]}), **ENDS}
    with pytest.raises(DataError, match="has empty rows"):
        load_network({"table": tmp_path / "people.csv"}, ties)


def test_omitted_column_in_another_table_raises():
    ties = {"table": pd.DataFrame({"b": [2, 1]}), **ENDS, "from": {"entity": "Person"}}
    with pytest.raises(StudyError, match="`from` needs a `column`"):
        load_network({"table": build_people([1, 2])}, ties)


@pytest.fixture
def people_path(tmp_path):
    build_people([3, 1, 2]).drop(columns="x").to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


def test_join_aligns_rows_by_key(people_path):
    pd.DataFrame({"id": [9, 3, 1], "x": [90, 30, 10]}).to_parquet(people_path.parent / "x.parquet")
    dataset = load_study(build_flat_study(people_path, join="x.parquet"))
    assert convert_to_list(dataset.attributes[Attribute("Unit", "x")]) == [10, None, 30]
    assert [note[:24] for note in dataset.notes] == [
        "x.parquet lacks 1 row of",
        "x.parquet: ignored 1 row",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,x\n1,5\n1,6\n", "duplicates"),
        ("id,x\n8,5\n9,6\n", "no key in common"),
        ("id,x,y\n1,5,2\n", "2 columns called 'y'"),
    ],
)
def test_invalid_join_raises(content, message, people_path):
    (people_path.parent / "x.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        load_confounder(people_path, join="x.csv")


@pytest.fixture(scope="module")
def workspace_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("workspace") / "arrays.RData"
    run_r(
        """
        t <- c(c = TRUE, a = FALSE, b = TRUE); y <- c(1.5, 2.5, 3.5); short <- 1:2
        money <- matrix(c(1:5, NA), 3, dimnames = list(names(t), c("t1", "t2")))
        job <- factor(c("nurse", "baker", "nurse")); reversed <- rev(t)
        save(t, y, short, money, job, reversed, file = path); 0
        """,
        path=str(path),
    )
    return path


def load_workspace_column(path, name):
    study = build_flat_study(path, key="row_name", question={"confounders": [f"Unit.{name}"]})
    return convert_to_list(load_study(study).attributes[Attribute("Unit", name)])


@pytest.mark.parametrize(
    ("name", "expected"), [("money_t2", [5, None, 4]), ("job", ["baker", "nurse", "nurse"])]
)
def test_r_vectors_and_matrices_are_columns(name, expected, workspace_path):
    assert load_workspace_column(workspace_path, name) == expected


@pytest.mark.parametrize(("name", "message"), [("short", "has 2"), ("reversed", "row names")])
def test_r_vectors_with_different_rows_raise(name, message, workspace_path):
    with pytest.raises(DataError, match=message):
        load_workspace_column(workspace_path, name)
