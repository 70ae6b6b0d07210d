import json

import pandas as pd
import pytest
from pydantic import Field, ValidationError

from rpsm_bridge.errors import StudyError
from rpsm_bridge.study.file import format_validation_error, read_study_file
from rpsm_bridge.study.section import Section
from rpsm_bridge.study.tables import EntitySpec, RelationshipSpec


@pytest.fixture
def read_settings(tmp_path):
    def save_and_read(text, encoding="utf-8"):
        (tmp_path / "study.yaml").write_text(text, encoding=encoding)
        return read_study_file(tmp_path / "study.yaml")

    return save_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_load_as_strings(read_settings, encoding):
    text = "No: [On, yes, 007, 1:30, null, é]\ncutoff: 2020-01-31\na: null\nb: 'null'\nc:\n"
    assert read_settings(text, encoding) == {
        "No": ["On", "yes", "007", "1:30", "null", "é"],
        "cutoff": "2020-01-31",
        "a": None,
        "b": "null",
    }


def test_table_paths_resolve_against_study_file(read_settings, tmp_path):
    entities = read_settings(
        "entities:\n"
        "  A: &shared {table: data/a.csv, key: id}\n"
        "  B: {key: code, <<: *shared}\n"
        "  C: {database: 'sqlite:///a.db', table: c}\n"
        "  D: {database: '${URL}', table: d}\n"
    )["entities"]
    assert entities == {
        "A": {"table": str(tmp_path / "data/a.csv"), "key": "id"},
        "B": {"table": str(tmp_path / "data/a.csv"), "key": "code"},
        "C": {"database": str(tmp_path / "a.db"), "table": "c"},
        "D": {"database": "${URL}", "table": "d"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2\n", "line 3: 'b' is given twice"),
        ("a:\n\tb: 1\n", "line 2.*Use spaces"),
        ("a: 1\nb: [User, Friends].Age\n", "line 2.*single quotes"),
        ("a: &a [*a]\n", "line 1"),
        ("", "holds no study"),
        ("id,t\n1,0\n", "holds no study"),
        ("a: \0", "not YAML"),
        pytest.param("#" * 1_000_001, "not a study file", id="huge"),
    ],
)
def test_invalid_file_raises_study_error(read_settings, text, message):
    with pytest.raises(StudyError, match=message):
        read_settings(text)


def test_missing_file_raises_study_error(tmp_path):
    with pytest.raises(StudyError, match="Cannot read the study file"):
        read_study_file(tmp_path / "none.yaml")


class Options(Section):
    caliper: float | None = None


class Model(Section):
    entities: dict[str, EntitySpec] = Field(default={})
    relationships: dict[str, RelationshipSpec] = Field(default={})
    names: tuple[str, ...] = ()
    hops: int = Field(default=2, ge=0)
    matching: Options | None = None


END = {"entity": "A", "column": "a"}
LINK = {"table": "a.csv", "from": END, "to": END, "cardinality": "many-to-one"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hop": 2}, "Unknown setting 'hop'. Did you mean 'hops'?"),
        ({"hops": "four"}, "hops: 'four' should be a whole number."),
        ({"hops": "-1"}, "hops: '-1' should be greater than or equal to 0."),
        ({"names": "a, b"}, "names: 'a, b' should be a list, as in [first, second]."),
        (
            {"matching": {"calliper": 1}},
            "Unknown setting 'calliper' in matching. Did you mean 'caliper'?",
        ),
        (
            {"entities": {"A": {"table": "a.csv", "panel": {"unit": "u"}}}},
            "entities.A.panel needs `time`.",
        ),
        (
            {"entities": {"A": {"sheet": "a"}}},
            "entities.A: `table` is missing, and `sheet` needs it.",
        ),
        (
            {"relationships": {"R": LINK | {"to": {"entiti": "A"}}}},
            "Unknown setting 'entiti' in relationships.R.to. Did you mean 'entity'?",
        ),
        (
            {"relationships": {"R": LINK | {"dangling": "skip"}}},
            "relationships.R.dangling: 'skip' should be 'error' or 'drop'.",
        ),
        (
            {"hops": "x", "names": [["a"]]},
            "The study has 2 problems:\n- names.item 1: this should be text; if it holds brackets "
            "or a colon, put quotes around it.\n- hops: 'x' should be a whole number.",
        ),
    ],
)
def test_validation_errors_name_key_and_value(settings, message):
    with pytest.raises(ValidationError) as caught:
        Model(**settings)
    assert str(format_validation_error(caught.value, Model)) == message


def test_dataframe_spec_omits_its_data():
    spec = EntitySpec(table=pd.DataFrame({"id": ["private"]}), key="id")
    dumped = spec.model_dump(mode="json", by_alias=True)
    assert json.dumps(dumped) == '{"table": "<DataFrame of 1 row>", "key": ["id"]}'
    assert "private" not in repr(spec) + str(spec)


@pytest.mark.parametrize(
    "url", ["postgresql://me:s3cret@db/a", "postgresql://db/a?password=s3cret"]
)
def test_literal_password_is_rejected_and_redacted(url):
    with pytest.raises(StudyError, match="environment variable") as caught:
        EntitySpec(database=url, table="a", key="id")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "address", ["sqlite:///shop.db", "sqlite+pysqlite:///shop.db?mode=ro", "SQLite:///file:shop.db"]
)
def test_sqlite_url_is_relative_to_study_file(address, tmp_path):
    file = tmp_path / "study.yaml"
    file.write_text(f"entities:\n  P: {{database: '{address}', table: people}}")
    assert read_study_file(file)["entities"]["P"]["database"] == str(tmp_path / "shop.db")
