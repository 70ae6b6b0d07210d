import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.errors import StudyError
from rpsm_bridge.study import Study
from tests.data.world import (
    EXPECTED,
    build_flat_study,
    build_flat_table,
    build_link_settings,
    build_study,
    build_tables,
    convert_to_list,
    extract_contents,
    get_load_error,
    load_contents,
    load_study,
)


def build_network_study(keys, sources, targets, weights=None, **settings):
    ties = pd.DataFrame({"a": sources, "b": targets, "w": weights})
    settings = {"symmetric": False} | settings
    return Study(
        entities={"Unit": {"table": build_flat_table(id=keys), "key": "id"}},
        relationships={"Ties": build_link_settings(ties, ("Unit", "a"), ("Unit", "b"), **settings)},
        treatment="Unit.t",
        outcome="Unit.y",
        confounders=["Unit.x"] + ["Ties.w"] * (weights is not None),
    )


def list_linked_keys(study):
    dataset = load_study(study)
    keys, ties = convert_to_list(dataset.keys["Unit"]["id"]), dataset.links["Ties"]
    return [(keys[a], keys[b]) for a, b in zip(ties.source, ties.target, strict=True)]


def test_csv_preserves_number_like_keys(tmp_path):
    keys = ["007", "7", "NA", "9007199254740993001", "9007199254740993002", "1.10", "1.1", "0x7"]
    build_flat_table(id=keys).to_csv(tmp_path / "a.csv", index=False)
    dataset = load_study(build_flat_study(tmp_path / "a.csv"))
    assert convert_to_list(dataset.keys["Unit"]["id"].iloc[dataset.units.input_order]) == keys


@pytest.mark.parametrize(
    ("keys", "reference", "expected"),
    [
        ([1, 12], "12.0", 12),
        ([1, 12], 12.0, 12),
        ([1, 12], " 12", 12),
        (["1", "12.0"], 12, "12.0"),
        ([1, 100000], "1e+05", 100000),
        ([1, -5, 10**12], -5, -5),
        (["1", "7", "007"], "007", "007"),
        (["1", "7", "007"], 7, "7"),
        (["1", "NA"], "NA", "NA"),
        ([1, 2**62 + 1, 2**62], str(2**62 + 1), 2**62 + 1),
        ([1, 2**64 - 1], str(2**64 - 1), 2**64 - 1),
        ([1, 10**30], str(10**30), str(10**30)),
    ],
)
def test_reference_matches_key_of_any_type(keys, reference, expected):
    assert list_linked_keys(build_network_study(keys, [1], [reference]))[0][1] == expected


@pytest.mark.parametrize("reference", ["007", "7.000", "+7", "0x7", 7.5, -1, 8, 2**63 - 1, None])
def test_reference_does_not_match_different_key(reference):
    assert "matches no Unit in 1 row" in get_load_error(
        build_network_study([1, 7], [1], [reference])
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([1, 2, 1], "duplicates in 2 rows ('1' in row 1, '1' in row 3)"),
        (["1", "1.0"], "duplicates"),
        ([1, None], "blank in 1 row"),
        ([None, None], "blank in 2 rows"),
        ([1, 2.0**60], "lose their last digits"),
        (np.array([1, 2**24], np.float32), "lose their last digits"),
    ],
)
def test_invalid_keys_raise(keys, message):
    assert message in get_load_error(build_flat_study(build_flat_table(id=keys)))


def build_composite_study(people, columns=("village", "mother")):
    ends = ("Unit", ["village", "number"]), ("Unit", columns)
    return Study(
        entities={"Unit": {"table": people, "key": ["village", "number"]}},
        relationships={
            "Mother": build_link_settings(people, *ends, "many-to-one", symmetric=False)
        },
        treatment="Unit.t",
        outcome="Unit.y",
        confounders=["Unit.x"],
    )


def test_composite_key_resolves_references():
    people = build_flat_table(village=list("baba"), number=[2, 11, 1, 2], mother=[1, 2, None, None])
    dataset = load_study(build_composite_study(people))
    assert dataset.keys["Unit"].values.tolist() == [["a", 2], ["a", 11], ["b", 1], ["b", 2]]
    assert extract_contents(dataset)["Mother"] == [[1, 3], [0, 2]]
    assert "'b, 11.0' in row 1" in get_load_error(
        build_composite_study(people.assign(mother=[11, 2, None, None]))
    )
    assert "duplicates" in get_load_error(build_composite_study(people.assign(number=2)))
    for columns, message in [("mother", "each part"), (["number", "village"], "key's order")]:
        with pytest.raises(StudyError, match=message):
            load_study(build_composite_study(people, columns))


def test_dangling_references_and_self_ties_are_dropped_with_note():
    rows = [1, 2, 3], [1, 1, 2, 9], [2, 8, 2, 3]
    message = get_load_error(build_network_study(*rows))
    assert "3 problems" in message and "`dangling: drop`" in message
    assert "'2, 2' in row 3" in message and "`self_ties: drop`" in message
    study = build_network_study(*rows, dangling="drop", self_ties="drop")
    assert list_linked_keys(study) == [(1, 2)]
    assert [note.count("1 row") for note in load_study(study).notes] == [1, 1, 1]


def test_notes_on_dropped_rows_contain_no_keys():
    keys = ["key-a", "key-b"]
    study = build_network_study(keys, keys, ["key-a", "key-c"], dangling="drop", self_ties="drop")
    notes = "".join(load_study(study).notes)
    assert notes.count("were dropped") == 2
    assert "key-" not in notes


def test_foreign_key_missing_code_means_no_link():
    users = build_tables()["users"].fillna({"town_id": -9})
    assert "'-9.0' in row 3" in get_load_error(build_study(users=users))
    assert load_contents(users={"table": users, "missing": [-9]}) == EXPECTED
    assert load_contents(users={"table": users, "missing": [-9, 2]})["From"] == EXPECTED["From"]
    by_name = {"table": users, "missing": {"town_id": [-9, 2]}}
    assert load_contents(users=by_name)["From"] == [[2, 3], [0, 0]]


@pytest.mark.parametrize(
    ("cardinality", "symmetric", "sources", "targets", "is_valid"),
    [
        ("many-to-one", False, [1, 2], [3, 3], True),
        ("many-to-one", False, [1, 1], [2, 3], False),
        ("one-to-many", False, [1, 1], [2, 3], True),
        ("one-to-many", False, [1, 2], [3, 3], False),
        ("one-to-one", False, [1, 2], [2, 3], True),
        ("one-to-one", True, [1, 2], [2, 1], True),
        ("one-to-one", True, [1, 2], [2, 3], False),
    ],
)
def test_cardinality_is_enforced(cardinality, symmetric, sources, targets, is_valid):
    study = build_network_study(
        [1, 2, 3], sources, targets, cardinality=cardinality, symmetric=symmetric
    )
    if is_valid:
        assert len(list_linked_keys(study)) == 2 - symmetric
    else:
        assert f"is {cardinality}, but 1 of the Unit keys" in get_load_error(study)


def test_symmetric_tie_with_conflicting_attributes_raises():
    message = get_load_error(
        build_network_study([1, 2, 3], [1, 1, 2], [2, 3, 1], [5, 6, 7], symmetric=True)
    )
    assert "differ in 'w': 2 rows ('1, 2' in row 1, '2, 1' in row 3)" in message


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(0, 2)), max_size=25),
    st.booleans(),
    st.sampled_from([int, float, str]),
    st.randoms(),
)
def test_links_equal_sorted_list_for_any_order_and_type(rows, symmetric, kind, random):
    keys = [3, 8, 10, 21, 100]
    rows = [(a - 1, b - 1, a * b if symmetric else w) for a, b, w in rows if a != b]
    expected = sorted({(min(a, b), max(a, b), w) for a, b, w in rows} if symmetric else rows)
    random.shuffle(rows)
    ends = [[kind(keys[row[end]]) for row in rows] for end in (0, 1)]
    shuffled = [kind(key) for key in random.sample(keys, 5)]
    actual = extract_contents(
        load_study(
            build_network_study(shuffled, *ends, [row[2] for row in rows], symmetric=symmetric)
        )
    )
    assert list(zip(*actual["Ties"], actual["Ties.w"], strict=True)) == expected


def test_raw_nominations_yield_published_ties(public_data):
    directory = public_data / "korean_family_planning"
    raw = pd.read_csv(directory / "nominations_raw.csv").query("kind == 'neighbours'")
    women = pd.read_csv(directory / "women.csv").woman_id
    study = build_network_study(
        women, raw.woman_id, raw.named_id, dangling="drop", self_ties="drop"
    )
    published = pd.read_csv(directory / "neighbours.csv").itertuples(index=False, name=None)
    assert set(list_linked_keys(study)) == set(published)
