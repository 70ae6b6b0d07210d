import numpy as np
import pandas as pd
import pytest

from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.relational.schema import Attribute
from tests.data.networks import ENDS, build_people, list_ties, load_network


def load_filtered(people, condition, ties=None, **settings):
    ties = pd.DataFrame({"a": [1], "b": [2]}) if ties is None else ties
    return load_network(
        {"table": people, "key": "id", "where": condition}, {"table": ties, **ENDS, **settings}
    )


@pytest.mark.parametrize("seed", range(10))
def test_filters_equal_prior_subsetting(seed):
    random = np.random.default_rng(seed)
    people = build_people(random.permutation(30), age=random.choice([10, 20, 30, np.nan], 30))
    ties = pd.DataFrame(random.integers(30, size=(90, 2)), columns=["a", "b"]).query("a != b")
    ties["kind"] = random.choice(["kin", "work", None], len(ties))
    dataset = load_filtered(people, "age >= 18", ties, where="kind == 'kin'")
    adults = people[people.age >= 18]
    kin = ties[(ties.kind == "kin") & ties.a.isin(adults.id) & ties.b.isin(adults.id)]
    assert list_ties(dataset) == sorted(zip(kin.a, kin.b, strict=True))
    values = dataset.attributes[Attribute("Person", "x")]
    assert values[dataset.units.input_order].tolist() == adults.x.tolist()
    assert dataset.units.filtered_count == 30 - len(adults)


def test_removals_are_noted():
    people = build_people([1, 2, 3, 4], age=[20, 20, 10, None])
    ties = pd.DataFrame({"a": [1, 1, 3, 4], "b": [2, 3, 1, 3]})
    assert [note.partition(": ")[2] for note in load_filtered(people, "age > 18", ties).notes] == [
        "`where` removed 2 of 4 rows, 1 of them because a missing value left it undecided.",
        "dropped 2 links from rows of Person that `where` removed.",
        "dropped 1 link to rows of Person that `where` removed.",
    ]


def test_removed_rows_are_not_validated():
    people = build_people([1, 2, 2, None], t=[0, 1, 7, 7], age=[20, 20, 999, 999])
    assert load_filtered(people, "age != 999").units.treated.tolist() == [0, 1]


def test_unknown_key_is_dangling_despite_filter():
    ties = pd.DataFrame({"a": [1, 1], "b": [3, 9]})
    with pytest.raises(DataError, match=r"matches no Person in 1 row \('9' in row 2\)"):
        load_filtered(build_people([1, 2, 3]), "id < 3", ties)


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("x > 5", DataError, "removes every row"),
        ("xx > 0", DataError, "no column 'xx'. Did you mean 'x'"),
        ("y", DataError, "expected true or false"),
        ("x >", StudyError, r"Person\.where"),
    ],
)
def test_invalid_filter_raises(where, error, message):
    with pytest.raises(error, match=message):
        load_filtered(build_people([1, 2]), where)
