from dataclasses import replace

import numpy as np
import pytest

from rpsm_bridge import run
from rpsm_bridge.results.redaction import redact_record
from tests.studies import build_flat_study, build_link, generate_people


@pytest.fixture(scope="module")
def result():
    return run(build_flat_study(generate_people()), diagnostics=False)


def read_shared_files(result, directory):
    result.save(directory)
    return (directory / "result.json").read_text() + (directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("table", "/home/private/people.csv", "people.csv"),
        ("table", r"C:\Users\private\people.csv", "people.csv"),
        ("catalog", "~/private/formats.sas7bcat", "formats.sas7bcat"),
        ("database", "duckdb:////home/private/study.db", "duckdb:///study.db"),
        ("database", "postgresql://me:${KEY}@private/study?host=/private", "postgresql:///study"),
        ("query", "select * from people where id <> 'private' -- private", "<query>"),
    ],
)
def test_redaction_reduces_source_setting(result, setting, value, expected):
    record = replace(result, study=result.study | {"entities": {"P": {setting: value}}})
    assert redact_record(record).study["entities"]["P"] == {setting: expected}
    assert record.study["entities"]["P"] == {setting: value}


def test_redaction_replaces_only_expressions_that_read_keys(result):
    variables = {"P.is_pilot": "P.id < 17", "P.is_wide": "P.width > 2"}
    settings = {"population": "P.id != 17", "variables": variables}
    study = redact_record(replace(result, study=result.study | settings)).study
    assert study["population"] == "<expression>"
    assert study["variables"] == {"P.is_pilot": "<expression>", "P.is_wide": "P.width > 2"}


def test_shared_files_omit_keys_rare_levels_and_directories(tmp_path):
    people = generate_people()
    people["id"] = [f"{index}@example.org" for index in people.id]
    people["job"] = ["astronaut", *np.random.default_rng(0).choice(["nurse", "clerk"], 399)]
    people["friend"] = np.roll(people.id, 1)
    people.to_csv(path := tmp_path / "people.csv", index=False)
    friends = build_link(path, "P", "id", "P", "friend", symmetric=True)
    result = run(build_flat_study(path, ["x", "job"], relationships={"Friends": friends}))
    assert any("astronaut" in name for name in result.covariates)
    rejected_variant = dict.fromkeys(["estimate", "ci", "p_value", "n_matched"])
    rejected_variant |= {"change": "hops: 4", "note": "Unit '7@example.org' has no partner."}
    text = read_shared_files(replace(result, sweep=[rejected_variant]), tmp_path / "result")
    assert [value for value in ("example.org", "astronaut", str(tmp_path)) if value in text] == []


def test_balance_omits_value_of_only_treated_unit_with_covariate():
    people = generate_people()
    people.loc[people.index[people.t == 1][1:], "z"] = np.nan
    people["score"] = 1 / (1 + np.exp(-people.x))
    result = run(build_flat_study(people, propensity={"scores": "P.score"}))
    balance = result.balance.set_index("covariate")
    columns = ["treated_mean_before", "treated_mean_after", "difference_before", "denominator"]
    assert balance.loc["[P].z", columns].isna().all()
    assert balance.loc["[P].x", columns].notna().all()


def test_shared_files_omit_keys_in_where_and_in_the_treatment(tmp_path):
    people = generate_people().assign(id=lambda rows: rows.id + 987000)
    study = build_flat_study(people).replace(
        entities={"P": {"table": people, "key": "id", "where": "id != 987123"}},
        treatment="P.t == 1 and P.id != 987321",
    )
    text = read_shared_files(run(study, diagnostics=False), tmp_path)
    assert "987123" not in text
    assert "987321" not in text
