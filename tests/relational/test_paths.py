import pytest

from rpsm_bridge.errors import LimitError, StudyError
from rpsm_bridge.relational.paths import (
    enumerate_paths,
    list_blocking_paths,
    parse_path,
    parse_variable,
)
from rpsm_bridge.relational.schema import Relationship, Schema
from tests import oracle

PATHS = oracle.load("paths")
CASES = [
    (oracle.schema_of(part["schemas"][case["schema"]]), case)
    for part in (PATHS, PATHS["self_relationships"])
    for case in part["cases"]
]
FOURSQUARE = oracle.schema_of(PATHS["self_relationships"]["schemas"]["foursquare"])
STAFF = Schema(("Staff",), (Relationship("Boss", "Staff", "Staff", "many-to-one"),))


@pytest.mark.parametrize(("schema", "case"), CASES)
def test_paths_match_reference_implementations(schema, case):
    paths = enumerate_paths(schema, case["perspective"], 6)
    assert sorted(list(path.items) for path in paths) == sorted(case["paths"])
    counts = [len(enumerate_paths(schema, case["perspective"], hops)) for hops in range(7)]
    assert counts == case["count_by_hop_threshold"]
    assert [parse_path(schema, path.items) for path in paths] == paths


def test_directed_self_relationship_has_no_empty_round_trip():
    paths = {path.items[1::2] for path in enumerate_paths(STAFF, "Staff", 4) if path.hops == 4}
    assert paths == {("Boss:out", "Boss:out"), ("Boss:out", "Boss:in"), ("Boss:in", "Boss:in")}


def test_blocking_uses_lowest_entity_per_hierarchy():
    schema = Schema(
        ("User", "Town", "State", "Profile", "Plan"),
        (
            Relationship("From", "User", "Town", "many-to-one"),
            Relationship("In", "Town", "State", "many-to-one"),
            Relationship("Has", "User", "Profile", "one-to-one"),
            Relationship("Covers", "Plan", "Profile", "one-to-many"),
        ),
    )
    assert [str(path) for path in list_blocking_paths(schema, "User")] == [
        "[User, From, Town]",
        "[User, Has, Profile, Covers, Plan]",
    ]


def test_path_limit_raises_limit_error():
    with pytest.raises(LimitError, match="hops or fewer"):
        enumerate_paths(FOURSQUARE, "User", 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[User, Freinds, User].Age", "Did you mean 'Friends'"),
        ("[User, From, Place].Age", "leads from User to Hometown"),
        ("[Hometown, From, User, From].Age", "cannot follow"),
        ("Age", "not a relational variable"),
    ],
)
def test_invalid_variable_raises_study_error(text, message):
    with pytest.raises(StudyError, match=message):
        parse_variable(FOURSQUARE, text)
