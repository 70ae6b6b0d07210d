import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rpsm_bridge.data.drafting.draft import draft_study
from rpsm_bridge.data.load import load_dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.types import DataRequest
from rpsm_bridge.study import Study
from rpsm_bridge.study.file import read_study_file
from rpsm_bridge.study.tables import EntitySpec, RelationshipSpec
from tests.data.world import EXPECTED, build_flat_table, build_tables, extract_contents, load_study


def read_draft(source, directory, **options):
    path = directory / "study.yaml"
    path.write_text(draft_study(str(source), directory, **options), encoding="utf-8")
    return read_study_file(path)


def draft_frames(directory, **frames):
    for name, columns in frames.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)
    return read_draft(directory, directory)


def load_question(settings, treatment, outcome, *confounders):
    assert not {"treatment", "outcome", "confounders"} & settings.keys()
    question = {"treatment": treatment, "outcome": outcome, "confounders": confounders}
    return load_study(Study(**settings, **question))


def count_links(settings):
    """Load the keys and links of a draft, without a question."""
    links = settings.get("relationships", {})
    request = DataRequest(
        schema=None,
        unit=next(iter(settings["entities"])),
        entities={name: EntitySpec(**spec) for name, spec in settings["entities"].items()},
        relationships={name: RelationshipSpec(**spec) for name, spec in links.items()},
        attributes=(),
        treatment=None,
        outcomes=(),
        cutoff=None,
    )
    return {name: len(links.source) for name, links in load_dataset(request).links.items()}


def list_targets(settings):
    """Return (from entity, to column, to entity) for each relationship."""
    return {
        (spec["from"]["entity"], spec["to"].get("column"), spec["to"]["entity"])
        for spec in settings.get("relationships", {}).values()
    }


def list_references(settings):
    """Return (table, column, entity) for each end that is not the table's own key."""
    references = set()
    for spec in settings["relationships"].values():
        table = spec["table"].rpartition("/")[2].removesuffix(".csv")
        references |= {(table, spec[end]["column"], spec[end]["entity"]) for end in ("from", "to")}
    return {entry for entry in references if entry != (entry[0], entry[0] + "Id", entry[0])}


@pytest.mark.parametrize("source", ["tables", "tables/book.xlsx"])
def test_draft_loads_after_question_is_added(source, tmp_path):
    (directory := tmp_path / "tables").mkdir()
    if source.endswith("xlsx"):
        with pd.ExcelWriter(tmp_path / source) as book:
            for name, frame in build_tables().items():
                frame.to_excel(book, sheet_name=name, index=False)
    else:
        for name, frame in build_tables().items():
            frame.to_csv(directory / f"{name}.csv")
    settings = read_draft(tmp_path / source, tmp_path)
    assert f"table: {source}" in (tmp_path / "study.yaml").read_text()
    actual = extract_contents(load_question(settings, "User.smokes", "User.weight", "Town.income"))
    assert actual["UserTown"] == EXPECTED["From"]
    assert actual["Friends"] == [[0, 1, 3, 4], [3, 2, 0, 0]]


def test_draft_escapes_special_characters(tmp_path):
    key = 'no: "1", #{x}'
    table = build_flat_table(id=[1, 2]).rename(columns={"id": key})
    table["é\ntreatment: a.b"] = 1
    table.to_csv(tmp_path / "007 [on].csv", index=False, encoding="cp1252")
    settings = read_draft(tmp_path, tmp_path, encoding="cp1252")
    assert list(load_question(settings, "On.t", "On.y", "On.x").keys["On"]) == [key]


def test_composite_key_and_its_references_are_drafted(tmp_path):
    people = pd.DataFrame({"village": list("aab"), "number": [1, 2, 1]})
    visits = people.iloc[[0, 0, 2]].assign(id=[7, 8, 9])
    settings = draft_frames(tmp_path, people=people, visits=visits)
    end = {"entity": "Person", "column": ["village", "number"]}
    assert settings["relationships"]["VisitPerson"]["to"] == end


def test_composite_key_has_priority_over_partly_matching_key(tmp_path):
    settings = draft_frames(
        tmp_path,
        franchises={"franchID": ["ATL", "BOS", "CHC"]},
        teams={"yearID": [1, 1, 2, 2], "league": "N", "teamID": ["ATL", "BSN"] * 2},
        players={"playerID": ["a", "b"]},
        batting={"playerID": list("aabb"), "yearID": [1, 2] * 2, "teamID": ["ATL"] * 3 + ["BSN"]},
    )
    assert settings["relationships"]["Batting"]["to"]["column"] == ["yearID", "teamID"]
    assert count_links(settings) == {"Batting": 4}


@pytest.fixture
def women():
    return pd.DataFrame({"village": np.repeat([1, 2, 3], 20), "id": np.tile(range(1, 21), 3)})


@pytest.mark.parametrize("ends", [("id", "friend"), ("ego", "alter"), ("from", "to")])
def test_ties_within_villages_are_drafted(ends, women, tmp_path):
    ties = women.assign(other=women.id % 20 + 1).set_axis(["village", *ends], axis=1)
    ties = pd.concat([ties, ties.assign(**{ends[1]: (women.id + 4) % 20 + 1})])
    settings = draft_frames(tmp_path, women=women, ties=ties, villages={"village": [1, 2, 3]})
    assert settings["relationships"]["Ties"]["to"]["column"] == ["village", ends[1]]
    assert count_links(settings) == {"Ties": 120, "WomanVillage": 60}


def test_tie_table_with_group_column_links_people(tmp_path):
    ties = {"school_id": [1, 1, 2], "pupil_id": [1, 1, 3], "friend_id": [2, 3, 2]}
    schools, pupils = {"id": range(1, 9)}, {"id": [1, 2, 3]}
    settings = draft_frames(tmp_path, schools=schools, pupils=pupils, ties=ties)
    assert list_targets(settings) == {("Pupil", "friend_id", "Pupil")}


def test_nomination_columns_are_drafted_by_question(women, tmp_path):
    for offset, name in enumerate(["net11", "net12", "net21", "net22"]):
        women[name] = (women.id + offset) % 20 + 1
    women.loc[:9, "net22"] = 0
    settings = draft_frames(tmp_path, women=women)
    assert settings["relationships"]["WomanNet2"]["to"] == {
        "entity": "Woman",
        "column": "village",
        "any_of": ["net21", "net22"],
        "missing": "0",
    }
    assert count_links(settings) == {"WomanNet": 120, "WomanNet2": 110}


def test_nominations_in_separate_table_link_respondents(tmp_path):
    keys = np.arange(1, 31)
    responses = {"user_id": keys, "friend1": np.roll(keys, 1), "friend2": np.roll(keys, 2)}
    settings = draft_frames(tmp_path, users={"user_id": keys}, responses=responses)
    assert list(settings["entities"]) == ["User"]
    assert count_links(settings) == {"Responses": 60}


@pytest.mark.parametrize("seed", range(5))
def test_coincident_integers_are_not_linked(seed, tmp_path):
    random = np.random.default_rng(seed)
    people = {"id": range(1, 101), "age": random.integers(18, 90, 100)}
    for name in ("friend1", "friend2", "n_friends", "friends", "manager_id", "q1", "q2"):
        people[name] = random.integers(1, 6, 100)
    scores = {"attempt": random.integers(1, 50, 200), "score": random.integers(1, 100, 200)}
    stores = {"id": range(10, 510, 10)}
    prices = {"amount": random.integers(1, 50, 200) * 10, "n": 1}
    settings = draft_frames(tmp_path, people=people, scores=scores, stores=stores, prices=prices)
    assert not list_targets(settings)


def test_identifier_without_table_becomes_entity(tmp_path):
    settings = draft_frames(
        tmp_path,
        artists={"id": range(1, 101)},
        plays={"userID": [1, 1, 2, 3], "artistID": [5, 90, 5, 7]},
        friends={"userID": [1, 2, 2, 3], "friendID": [2, 1, 3, 2]},
    )
    assert settings["entities"]["User"] == {}
    assert list_targets(settings) == {("User", "artistID", "Artist"), ("User", "friendID", "User")}
    assert count_links(settings) == {"Friends": 2, "Plays": 4}


def test_table_without_key_uses_row_number(tmp_path):
    pupils = {"score": [1.5, 2.5, 3.5], "school_id": [1, 1, 2]}
    settings = draft_frames(tmp_path, pupils=pupils, schools={"id": [1, 2]})
    assert "key" not in settings["entities"]["Pupil"]
    assert count_links(settings) == {"PupilSchool": 3}


@pytest.mark.parametrize("name", ["labelled.csv", "unlabelled.dat", "sparse.npz"])
def test_matrix_is_drafted(name, tmp_path):
    cells, keys = np.triu(np.ones((4, 4), int), 1), list("abcd")
    if name == "labelled.csv":
        pd.DataFrame(cells, keys, keys).to_csv(tmp_path / name)
    elif name == "unlabelled.dat":
        np.savetxt(tmp_path / name, cells, "%d")
    else:
        sparse.save_npz(tmp_path / name, sparse.csr_array(cells))
    settings = draft_frames(tmp_path, people={"id": keys})
    assert list_targets(settings) == {("Person", None, "Person")}
    assert list(count_links(settings).values()) == [6]


@pytest.mark.parametrize(("unknown_count", "is_dropped"), [(2, True), (3, False)])
def test_drop_is_written_only_for_few_rows(unknown_count, is_dropped, tmp_path):
    users = {"id": range(200), "town_id": [9] * unknown_count + [1] * (200 - unknown_count)}
    settings = draft_frames(tmp_path, users=users, towns={"id": [1, 2]})
    assert ("dangling" in settings["relationships"]["UserTown"]) == is_dropped
    assert f"{unknown_count} of 200 rows" in (tmp_path / "study.yaml").read_text()


def test_total_row_does_not_prevent_key(tmp_path):
    settings = draft_frames(
        tmp_path, towns={"id": [1, 2, 3, None], "label": [*"abc", "Total"], "size": [5, 6, 7, 18]}
    )
    assert settings["entities"]["Town"]["key"] == "id"


def test_declared_keys_make_join_table_a_relationship(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(
            "CREATE TABLE people (age, code PRIMARY KEY, t, y);"
            "CREATE TABLE likes (id PRIMARY KEY, a REFERENCES people, b REFERENCES People(code));"
            "INSERT INTO people VALUES (30, 'x', 0, 5), (40, 'y', 1, 6);"
            "INSERT INTO likes VALUES (1, 'x', 'y'), (2, 'y', 'x');"
        )
    settings = read_draft(f"sqlite:///{tmp_path}/a.db", tmp_path)
    assert "database: a.db" in (tmp_path / "study.yaml").read_text()
    dataset = load_question(settings, "Person.t", "Person.y", "Person.age")
    assert extract_contents(dataset)["Likes"] == [[0], [1]]


def test_source_without_tables_raises(tmp_path):
    for source, message in [(tmp_path, "No table found"), (tmp_path / "a", "no file or directory")]:
        with pytest.raises(DataError, match=message):
            draft_study(str(source), tmp_path)


def test_chinook_draft_agrees_with_declared_keys(public_data, tmp_path):
    path = public_data / "chinook" / "chinook.sqlite"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        query = 'SELECT name, "from", "table" FROM sqlite_master, pragma_foreign_key_list(name)'
        declared = set(connection.execute(query))
    assert len(declared) == 11
    assert list_references(read_draft(path, tmp_path)) == declared
    inferred = list_references(read_draft(path.parent, tmp_path))
    assert inferred == declared - {("Customer", "SupportRepId", "Employee")}
    assert "SupportRepId may refer to" in (tmp_path / "study.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("acic2016", {("CompetitionEstimate", "setting", "Truth")}),
        ("cai_insurance", {("Survey", "network_id", "Survey"), ("StructureAll", "id", "Survey")}),
        ("catholic_schools", {("Student", "school", "School")}),
        (
            "korean_family_planning",
            {("Woman", "named_id", "Woman"), ("Woman", "village_id", "Village")},
        ),
        *((name, set()) for name in ("lalonde", "nhanes_nocturia", "nhefs", "rhc")),
        ("nickerson_voters", set()),
    ],
)
def test_public_draft_has_only_documented_links(name, expected, public_data, tmp_path):
    assert list_targets(read_draft(public_data / name, tmp_path)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("foursquare", {"Friends": 12_090, "Checkins": 125_968, "UserHometown": 5357}),
        # One of the 587 published edges of wave 1 is a loop.
        ("glasgow", {"Friendship1": 586, "Friendship2": 516, "Friendship3": 497}),
        (
            "lastfm",
            {
                "UserArtists": 92_834,
                "UserFriends": 12_717,
                "UserTaggedartistUser": 186_479,
                "UserTaggedartistArtist": 186_479 - 1538,
                "UserTaggedartistTag": 186_479,
            },
        ),
    ],
)
def test_public_draft_loads_published_link_counts(name, expected, public_data, tmp_path):
    assert count_links(read_draft(public_data / name, tmp_path)) == expected
