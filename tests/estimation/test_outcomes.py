"""The outcome cannot enter the models as a confounder."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from rpsm_bridge import DataError, Study, StudyError, run
from tests.studies import build_flat_study, build_link, generate_people

TRANSFORMS = {
    "copy": lambda outcome: outcome,
    "decreasing linear": lambda outcome: 7 - 2.2 * outcome,
    "exponential": np.exp,
    "rank": lambda outcome: outcome.rank(),
    "rounded": np.round,
    "dichotomised": lambda outcome: 1 * (outcome > 0),
    "incomplete copy": lambda outcome: outcome.where(outcome.index % 5 > 0),
}


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_monotone_function_of_outcome_is_rejected_as_confounder(transform, preset):
    table = generate_people()
    table["w"] = TRANSFORMS[transform](table.y)
    with pytest.raises(DataError, match=r"\[P\]\.w restates the outcome"):
        run(build_flat_study(table, ["x", "w"], preset=preset))


def test_copy_of_binary_outcome_is_rejected_as_confounder():
    table = generate_people().assign(y=lambda rows: 1 * (rows.y > 0), w=lambda rows: 1 - rows.y)
    with pytest.raises(DataError, match="restates the outcome"):
        run(build_flat_study(table, ["x", "w"]))


def test_strong_predictor_of_outcome_is_accepted_as_confounder():
    table = generate_people()
    table["w"] = table.y - table.t + np.random.default_rng(1).normal(0, 0.1, len(table))
    result = run(build_flat_study(table, ["x", "z", "w"]), diagnostics=False)
    assert result.estimates[1]["estimate"] == pytest.approx(1, abs=0.05)


def test_constant_outcome_is_rejected():
    with pytest.raises(DataError, match="is 3 for all"):
        run(build_flat_study(generate_people().assign(y=3.0)))


@pytest.mark.parametrize(
    ("second_query", "error_type"),
    [("SELECT  * FROM people;", StudyError), ("SELECT id, y FROM people", DataError)],
)
def test_outcome_read_by_second_entity_is_rejected_as_confounder(
    tmp_path, second_query, error_type
):
    database = tmp_path / "people.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        generate_people().to_sql("people", connection, index=False)
    source = {"database": database, "query": "SELECT * FROM people"}
    link = build_link(None, "P", "id", "Q", "id", cardinality="one-to-one", **source)
    entities = {"P": {**source, "key": "id"}, "Q": {**source, "query": second_query, "key": "id"}}
    roles = {"treatment": "P.t", "outcome": "P.y", "confounders": ["P.x", "Q.y"]}
    with pytest.raises(error_type, match=r"\.y (is|restates) the outcome"):
        run(Study(entities=entities, relationships={"Has": link}, **roles))
