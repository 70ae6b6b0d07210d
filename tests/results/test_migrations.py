"""The samples in saved/ were written by the release that used format 1."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from rpsm_bridge import Result, RpsmError, RpsmWarning, run
from rpsm_bridge.results import record
from tests.studies import build_flat_study, generate_people

SAMPLES = Path(__file__).with_name("saved")
FULL_SAMPLE = SAMPLES / "format-1-full"
R_SOURCES = Path(__file__).parents[2] / "R" / "rpsmbridge" / "R"


def evaluate_in_r(directory, expression):
    """Return the value of `expression`, with `fit` loaded by the R package's source files."""
    code = (
        "arguments <- commandArgs(TRUE); tidy <- generics::tidy; pdf(NULL); "
        "for (file in dir(arguments[1], full.names = TRUE)) source(file); "
        f"fit <- read_rpsm(arguments[2]); value <- {expression}; "
        "cat(jsonlite::toJSON(value, digits = NA, na = 'null'))"
    )
    return json.loads(subprocess.check_output(["Rscript", "-e", code, R_SOURCES, directory]))


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", ["format-1", "format-1-full"])
def test_format_1_loads_every_saved_value(name):
    document = json.loads((SAMPLES / name / "result.json").read_text())
    result = Result.load(SAMPLES / name)
    assert document["format_version"] == 1
    for field in document.keys() - {"format_version", "summary", "columns", "balance"}:
        assert_contains(getattr(result, field), document[field])
    assert {table: list(getattr(result, table)) for table in record.UNIT_TABLES} == document[
        "columns"
    ]
    assert len(result.matched_data()) == result.n_matched
    assert result.summary().split("\n\n")[:2] == document["summary"].split("\n\n")[:2]
    assert "Within matched sets" in result.report()


def test_format_1_messages_become_reason_codes():
    result = Result.load(FULL_SAMPLE)
    codes = [row["reason_code"] for row in result.unit_flow]
    assert codes == [None, "outcome_missing", "one_group_block", "outside_caliper", None]
    unused = {
        row["confounder"]: row["reason_code"] for row in result.confounders if not row["used"]
    }
    assert unused == {"User.Constant": "constant"}
    assert [row["scale"] for row in result.estimates[2:4]] == ["identity", "log"]


def test_format_1_notes_lose_quoted_keys(tmp_path):
    document = json.loads((SAMPLES / "format-1" / "result.json").read_text())
    document["notes"] = [
        "F: a P is tied to itself in 1 row ('a@b, a@b' in row 4). These rows were dropped.",
        "P.job has categories that differ only in case: 'Pilot', 'pilot'.",
    ]
    shutil.copy(SAMPLES / "format-1" / "data.parquet", tmp_path)
    (tmp_path / "result.json").write_text(json.dumps(document))
    expected = [
        "F: a P is tied to itself in 1 row. These rows were dropped.",
        "P.job has categories that differ only in case.",
    ]
    assert Result.load(tmp_path).notes == evaluate_in_r(tmp_path, "fit$notes") == expected


def test_rows_have_keys_of_their_types():
    for result in (Result.load(FULL_SAMPLE), run(build_flat_study(generate_people()))):
        for row, row_type in (
            (result.estimates[0], record.EstimateRow),
            (result.unit_flow[0], record.UnitFlowRow),
            (result.dictionary[0], record.DictionaryRow),
            (result.confounders[0], record.ConfounderRow),
            (result.propensity, record.ScoreModelSummary),
            (result.rosenbaum, record.RosenbaumSummary),
        ):
            assert row.keys() == row_type.__required_keys__


def test_r_migration_agrees_with_python():
    expected = Result.load(FULL_SAMPLE)
    actual = evaluate_in_r(
        FULL_SAMPLE,
        "{for (type in c('balance', 'overlap', 'estimates')) plot(fit, type); "
        "c(fit[c('dictionary', 'confounders', 'unit_flow')], "
        "list(ci = confint(fit), columns = names(fit$covariates)))}",
    )
    for field in ("dictionary", "confounders", "unit_flow"):
        assert actual[field] == getattr(expected, field)
    assert actual["ci"] == [pytest.approx(row["ci"]) for row in expected.estimates]
    assert actual["columns"] == list(expected.covariates)


@pytest.mark.parametrize("offset", [2**60, -(2**60)])
def test_r_reads_every_digit_of_long_keys(tmp_path, offset):
    people = generate_people(60)
    people["id"] += offset
    run(build_flat_study(people), diagnostics=False).save(tmp_path, report=False)
    (tmp_path / "units.csv").unlink()
    expected = list(map(str, people.id))
    assert evaluate_in_r(tmp_path, "list(fit$units$id, fit$covariates$id)") == [expected] * 2


def test_save_over_format_1_backs_up_unverifiable_files(tmp_path):
    shutil.copytree(FULL_SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "report.html").write_text("edited")
    with pytest.warns(RpsmWarning, match="previous-1"):
        Result.load(SAMPLES / "format-1").save(tmp_path, report=False)
    assert Result.load(tmp_path).n_units == 40
    assert Result.load(tmp_path / "previous-1").n_units == 150
    assert (tmp_path / "previous-1" / "report.html").read_text() == "edited"


def test_save_over_format_1_raises_for_edited_csv(tmp_path):
    shutil.copytree(FULL_SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "units.csv").write_text("edited")
    with pytest.raises(RpsmError, match=r"units\.csv was edited"):
        Result.load(tmp_path).save(tmp_path, report=False)
