import numpy as np
import pandas as pd
import pytest

from rpsm_bridge.errors import DataError, StudyError
from tests.data.networks import build_people, list_ties, load_network


def load_nominations(table, key="id", person=(), end=(), **settings):
    target = {"entity": "Person", "any_of": ["first", "second"], **dict(end)}
    return load_network(
        {"table": table, "key": key, **dict(person)},
        {"table": table, "from": {"entity": "Person"}, "to": target, **settings},
    )


@pytest.mark.parametrize("seed", range(10))
def test_nominations_within_villages_equal_brute_force(seed, tmp_path):
    random = np.random.default_rng(seed)
    first, second = random.choice([0, 1, 2, 3, 4, 5, np.nan], (2, 12))
    people = build_people([1, 2, 3, 4] * 3, village=np.repeat([0, 1, 2], 4), first=first)
    people = people.assign(second=second).sample(frac=1, random_state=seed)
    people.to_csv(tmp_path / "people.csv", index=False, na_rep="NA")
    expected = {
        (row.village, row.id, row.village, nominee)
        for row in people.itertuples()
        for nominee in (row.first, row.second)
        if nominee in {1, 2, 3, 4} - {row.id}
    }
    for table, end in [
        (people, {"column": "village"}),
        (tmp_path / "people.csv", {"any_of": [["village", "first"], ["village", "second"]]}),
    ]:
        settings = {"dangling": "drop", "self_ties": "drop", "end": end | {"missing": 0}}
        dataset = load_nominations(table, ["village", "id"], **settings)
        assert list_ties(dataset) == sorted(expected)


def test_nomination_columns_may_differ_in_type():
    people = build_people(["1", "b", "3"], first=[3, 1, 0], second=["b", None, " "])
    ties = list_ties(load_nominations(people, end={"missing": [0]}))
    assert ties == [("1", "3"), ("1", "b"), ("b", "1")]


def test_table_missing_code_that_is_a_key_stays_a_nomination():
    people = build_people([1, 99, 3], first=[99, 98, 1], second=np.nan)
    assert list_ties(load_nominations(people, missing=[98, 99])) == [(1, 99), (3, 1)]


def test_repeated_nomination_counts_once_with_note():
    dataset = load_nominations(build_people([1, 2], first=[2, 1], second=[2, None]))
    assert list_ties(dataset) == [(1, 2), (2, 1)]
    assert "1 nomination repeated another" in dataset.notes[0]


def test_unknown_nominee_is_reported_with_its_source_row():
    with pytest.raises(DataError, match=r"'first to second' matches no Person .*'7' in row 2"):
        load_nominations(build_people([1, 2], first=[2, 1], second=[None, 7]))


def test_nominations_inherit_filter_of_their_entity():
    people = build_people([1, 2, 3] * 2, wave=[1] * 3 + [2] * 3, first=[2, 3, 1, 3, 1, 2])
    people["second"] = np.nan
    ties = list_ties(load_nominations(people, person={"where": "wave == 2"}))
    assert ties == [(1, 3), (2, 1), (3, 2)]


def test_nomination_key_in_wrong_order_raises():
    with pytest.raises(StudyError, match="not the key's order"):
        load_nominations(pd.DataFrame(), ["id", "village"], end={"column": "village"})
