import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rpsm_bridge import DataError, Result, RpsmError, run
from rpsm_bridge.data import writing
from rpsm_bridge.results import storage
from rpsm_bridge.results.record import FIELDS, UNIT_TABLES
from rpsm_bridge.results.redaction import redact_record
from rpsm_bridge.results.storage import FILES
from rpsm_bridge.runtime import parallel
from tests.studies import build_demo_study, build_flat_study, generate_people

# It must outlive the buffers that it allocates.
MEASURED_POOL = pa.proxy_memory_pool(pa.default_memory_pool())


@pytest.fixture(scope="module")
def result():
    settings = {"effects": {"estimands": "ATT", "permutations": 99}, "sensitivity": {"sweep": True}}
    return run(build_demo_study(**settings))


@pytest.fixture(scope="module")
def flat_result():
    return run(build_flat_study(generate_people()), diagnostics=False)


@pytest.fixture(autouse=True)
def skip_report_rendering(monkeypatch):
    monkeypatch.setattr(Result, "report", lambda self: self.summary())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def interrupt_save(result, directory, move_count):
    remaining_moves = iter(range(move_count))

    def inject_failure(move):
        def move_or_interrupt(self, target):
            if next(remaining_moves, None) is None:
                raise KeyboardInterrupt
            return move(self, target)

        return move_or_interrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", inject_failure(Path.rename))
        patch.setattr(Path, "replace", inject_failure(Path.replace))
        with pytest.raises(KeyboardInterrupt):
            result.save(directory, report=False)


def test_save_load_round_trip(result, tmp_path):
    result.save(tmp_path)
    loaded, expected = Result.load(tmp_path), redact_record(result)
    for name in FIELDS:
        if isinstance(value := getattr(expected, name), pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, name), value, check_exact=True)
        else:
            assert getattr(loaded, name) == json.loads(json.dumps(value, allow_nan=False))
    assert loaded.summary() == result.summary()
    units = pd.read_csv(tmp_path / "units.csv")
    assert units.score.equals(result.units.score)


def test_round_trip_preserves_any_unit_columns_and_order(flat_result, tmp_path):
    units = flat_result.units.assign(second_outcome=1.5).iloc[:, ::-1]
    expected = replace(flat_result, units=units, covariates=flat_result.covariates.iloc[:, ::-1])
    expected.save(tmp_path)
    for name in UNIT_TABLES:
        pd.testing.assert_frame_equal(getattr(Result.load(tmp_path), name), getattr(expected, name))


def test_load_uses_default_for_absent_field(flat_result, tmp_path):
    flat_result.save(tmp_path)
    document = json.loads((tmp_path / "result.json").read_text())
    del document["confounders"]
    (tmp_path / "result.json").write_text(json.dumps(document))
    assert Result.load(tmp_path).confounders == []


@pytest.mark.parametrize("move_count", range(6))
def test_interrupted_save_is_atomic(result, flat_result, tmp_path, move_count):
    flat_result.save(tmp_path)
    interrupt_save(result, tmp_path, move_count)
    loaded, expected = Result.load(tmp_path), result if move_count else flat_result
    assert (loaded.estimate, len(loaded.units)) == (expected.estimate, len(expected.units))
    flat_result.save(tmp_path)
    assert Result.load(tmp_path).estimate == flat_result.estimate
    assert {path.name for path in tmp_path.iterdir()} == set(FILES)


def test_save_preserves_file_edited_after_interruption(result, flat_result, tmp_path):
    flat_result.save(tmp_path)
    interrupt_save(result, tmp_path, 1)
    (tmp_path / "units.csv").write_text("edited")
    with pytest.raises(RpsmError, match=r"units\.csv was edited"):
        result.save(tmp_path)
    assert (tmp_path / "units.csv").read_text() == "edited"


def test_save_without_report_deletes_previous_report(flat_result, tmp_path):
    flat_result.save(tmp_path)
    flat_result.save(tmp_path, report=False)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("has_result", [True, False])
@pytest.mark.parametrize("name", [*FILES, ".pending/notes.txt"])
def test_save_preserves_user_content(flat_result, tmp_path, name, has_result):
    if has_result:
        flat_result.save(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("ab") as file:
        file.write(b"\n")
    expected = read_files(tmp_path)
    with pytest.raises(RpsmError, match="was edited, or is not part of an earlier result"):
        flat_result.save(tmp_path, report=False)
    assert read_files(tmp_path) == expected


def test_save_preserves_result_file_that_study_reads(flat_result, tmp_path):
    flat_result.save(tmp_path)
    study = build_flat_study(tmp_path / "units.csv", ["score"], "treated", "outcome")
    with pytest.raises(RpsmError, match="own tables"):
        run(study, diagnostics=False).save(tmp_path)


def test_load_raises_for_missing_result(tmp_path):
    with pytest.raises(DataError, match="does not hold a whole result"):
        Result.load(tmp_path)


def test_load_raises_for_newer_format(tmp_path):
    (tmp_path / "result.json").write_text('{"format_version": 99}')
    with pytest.raises(DataError, match="Upgrade"):
        Result.load(tmp_path)


def test_batches_change_no_saved_value(result, tmp_path, monkeypatch):
    mixed = pd.Series([1] * (len(result.units) - 1) + ["=a"], dtype=object)
    result.save(tmp_path / "whole")
    whole_digest = writing.write_csv(mixed.to_frame(), tmp_path / "whole.csv")
    for name in ("CSV_BATCH_CELLS", "ROW_GROUP_CELLS", "MIN_BATCH_ROWS"):
        monkeypatch.setattr(writing, name, 70)
    result.save(tmp_path / "batched")
    assert writing.write_csv(mixed.to_frame(), tmp_path / "batched.csv") == whole_digest
    for path in (tmp_path / "whole").glob("*.csv"):
        assert (tmp_path / "batched" / path.name).read_bytes() == path.read_bytes()
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / name / "data.parquet") for name in ("whole", "batched"))
    )


def test_save_does_not_copy_memory_mapped_covariates(flat_result, tmp_path, monkeypatch):
    matrix = np.memmap(tmp_path / "matrix", np.float64, "w+", shape=(20, 100_000))
    matrix[:] = np.arange(100_000)
    matrix[:, ::7] = np.nan
    matrix = np.memmap(tmp_path / "matrix", np.float64, "r", shape=matrix.shape)
    covariates = pd.DataFrame({f"x{index}": row for index, row in enumerate(matrix)}, copy=False)
    empty_tables = {"units": pd.DataFrame(), "weights": pd.DataFrame()}
    record = replace(
        flat_result, covariates=covariates, unit_columns=pd.DataFrame(), **empty_tables
    )
    for name in ("CSV_BATCH_CELLS", "ROW_GROUP_CELLS"):
        monkeypatch.setattr(writing, name, 20_000)
    monkeypatch.setattr(parallel, "_core_count", 2)
    default_pool = pa.default_memory_pool()
    pa.set_memory_pool(MEASURED_POOL)
    tracemalloc.start()
    try:
        storage.save_record(record, tmp_path / "out", {}, None)
        storage.save_table(covariates, tmp_path / "table.parquet")
        peak_bytes = tracemalloc.get_traced_memory()[1] + MEASURED_POOL.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default_pool)
    assert peak_bytes < matrix.nbytes / 2
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out" / "data.parquet").T, matrix)
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out" / "covariates.csv").T, matrix)


def test_ctrl_c_during_writing_keeps_only_the_previous_result(result, tmp_path, monkeypatch):
    result.save(tmp_path)
    expected = read_files(tmp_path)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "_escape_formulas", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        result.save(tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(expected)
    assert read_files(tmp_path) == expected
