import json
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from uuid import UUID

import dask.dataframe
import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import feather, parquet

from rpsm_bridge.data.drafting.draft import draft_study
from rpsm_bridge.errors import DataError, StudyError
from tests.data.columns import read_column
from tests.data.world import (
    EXPECTED,
    build_flat_study,
    build_flat_table,
    build_study,
    build_tables,
    get_load_error,
    load_confounder,
    load_contents,
    load_study,
)

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "CSV": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, na_rep="NA"),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=2),
    "jsonl": lambda frame, path: path.write_text(
        "".join(json.dumps(record) + "\n" for record in frame.to_dict("records"))
    ),
    "polars.feather": lambda frame, path: (
        pl.from_pandas(frame).cast({pl.String: pl.Categorical}).write_ipc(path)
    ),
    "feather": lambda frame, path: frame.to_feather(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_file_formats_give_equal_datasets(suffix, tmp_path):
    paths = {name: tmp_path / f"{name}.{suffix}" for name in build_tables()}
    for name, frame in build_tables().items():
        WRITERS[suffix](frame, paths[name])
    assert load_contents(**paths) == EXPECTED


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pl.from_pandas,
        duckdb.from_df,
        lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype(object),
        lambda frame: frame.astype(str),
        lambda frame: frame.set_index(frame.columns[0]),
        lambda frame: frame.astype({frame.columns[0]: "category"}),
        lambda frame: pl.from_pandas(frame).cast({pl.String: pl.Categorical}),
        lambda frame: pl.from_pandas(frame).to_arrow(compat_level=pl.CompatLevel.newest()),
    ],
)
def test_frame_types_give_equal_datasets(convert):
    assert (
        load_contents(**{name: convert(frame) for name, frame in build_tables().items()})
        == EXPECTED
    )


def test_input_frame_is_not_modified():
    users = build_tables()["users"].assign(notes=[[1], {}, object(), None, 2])
    before = users.copy()
    dataset = load_study(build_study(users=users))
    dataset.units.outcomes[0][:] = 0
    pd.testing.assert_frame_equal(users, before)


def test_graph_is_read_as_relationship():
    graph = nx.Graph([(2, 10, {"years": 3}), (5, 4, {"years": 1}), (33, 2)])
    assert load_contents(friends=graph) == EXPECTED
    with pytest.raises((StudyError, ValueError), match="DiGraph"):
        build_study(friends={"table": graph, "symmetric": False})


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx", "dta", "sav", "sas7bdat", "rds"])
def test_corrupt_file_error_names_path(suffix, tmp_path):
    (path := tmp_path / f"units.{suffix}").write_text("id,t,y,x\n")
    assert f"cannot read {path}" in get_load_error(build_flat_study(path))


def test_invalid_source_error_names_cause(tmp_path):
    (tmp_path / "a.doc").touch()
    assert "there is no file" in get_load_error(build_flat_study(tmp_path / "a.csv"))
    assert "Save it as one of .csv" in get_load_error(build_flat_study(tmp_path / "a.doc"))
    assert "`sheet` does not apply" in get_load_error(
        build_flat_study(build_flat_table(x=[1, 2]), sheet="a")
    )


def test_hash_changes_only_with_input():
    first, second = (load_study(build_study()).hashes for _ in range(2))
    changed = load_study(build_study(towns=build_tables()["towns"].assign(income=np.pi))).hashes
    assert first == second
    assert [name for name in first if first[name] != changed[name]] == ["Town"]


def test_format_libraries_are_imported_lazily():
    script = (
        "import sys, rpsm_bridge.study; assert 'pandas' not in sys.modules; "
        "import rpsm_bridge.data.load; "
        "assert not {'python_calamine', 'pyreadstat', 'rdata', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(params=["parquet", "feather", "arrow"])
def export_frame(request, tmp_path):
    def convert_frame(frame):
        if request.param == "arrow":
            return pa.Table.from_pandas(frame)
        path = tmp_path / f"units.{request.param}"
        getattr(frame, f"to_{request.param}")(path)
        return path

    return convert_frame


def test_named_range_index_is_restored(export_frame):
    frame = pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(30, 0, -10, name="id"))
    assert read_column(export_frame(frame), "id").to_pylist() == [30, 20, 10]


def test_polars_int128_column_is_read():
    frame = pl.DataFrame([pl.Series("x", [1, 2], pl.Int128)])
    assert read_column(frame, "x").to_pylist() == [1, 2]


def test_unnamed_index_is_row_name(export_frame):
    frame = pd.DataFrame({"x": [1, 2]}, ["b", "a"])
    assert read_column(export_frame(frame), "row_name").to_pylist() == ["b", "a"]


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([10, 2, None]),
        pd.period_range("2020Q1", periods=3, freq="Q"),
        pd.interval_range(0, 3),
        np.array([0.5, 1, np.nan], np.float16),
    ],
    ids=["integer categories", "periods", "intervals", "float16"],
)
def test_pandas_dtypes_survive_export(values, export_frame):
    frame = build_flat_table(x=values)
    actual, expected = (read_column(source, "x") for source in (export_frame(frame), frame))
    assert actual.to_pylist() == expected.to_pylist()
    assert pa.types.is_dictionary(actual.type) == pa.types.is_dictionary(expected.type)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_duplicate_arrow_columns_raise(suffix, tmp_path):
    table = pa.table([[1], [2], [3]], ["id", "x", "x"])
    path = tmp_path / f"units.{suffix}"
    {"parquet": parquet.write_table, "feather": feather.write_feather}[suffix](table, path)
    assert read_column(path, "id").to_pylist() == [1]
    with pytest.raises(DataError, match="2 columns called 'x'"):
        read_column(path, "x")


def test_partitioned_parquet_directory_is_one_table(tmp_path):
    path = tmp_path / "units.parquet"
    table = pa.Table.from_pandas(build_flat_table(x=[4, 5, 6], area=["007", "a/b", None]))
    parquet.write_to_dataset(table, path, partition_cols=["area"])
    (path / "_SUCCESS").touch()
    assert load_confounder(path) == [4, 5, 6]
    areas = zip(*(read_column(path, name).to_pylist() for name in ("id", "area")), strict=True)
    assert dict(areas) == {0: "007", 1: "a/b", 2: None}
    assert "units.parquet" in draft_study(str(tmp_path), tmp_path)


def test_parquet_parts_with_different_columns_raise(tmp_path):
    build_flat_table(x=[1, 2]).to_parquet(tmp_path / "a.parquet")
    build_flat_table(x=[1, 2]).drop(columns="x").to_parquet(tmp_path / "b.parquet")
    assert "b.parquet differs from the first part" in get_load_error(build_flat_study(tmp_path))


def test_delta_table_raises(tmp_path):
    build_flat_table(x=[1, 2]).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "_delta_log").mkdir()
    assert "deleted rows" in get_load_error(build_flat_study(tmp_path))


def test_json_lines_preserve_long_integers_and_absent_fields(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(f'{{"id": {10**20 + 1}}}\n\n{{"id": 2, "x": 3}}\n')
    assert read_column(path, "id").to_pylist() == [str(10**20 + 1), "2"]
    assert read_column(path, "x").to_pylist() == [None, 3]


@pytest.mark.parametrize("line", ['{"x": 1, "x": 2}', "[1]", '{"x": '])
def test_invalid_json_line_error_names_line(line, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(f'{{"x": 1}}\n{line}\n')
    assert "line 2 is invalid" in get_load_error(build_flat_study(path))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([timedelta(days=2), time(1, 30)], [timedelta(days=2), timedelta(minutes=90)]),
        ([date(2020, 1, 2), datetime(2020, 1, 2, 3)], [datetime(2020, 1, 2, h) for h in (0, 3)]),
        ([b"east", b"west"], ["east", "west"]),
        ([b"\xff\x00", b"a"], ["ff00", "61"]),
        ([UUID(int=1), UUID(int=2)], [str(UUID(int=1)), str(UUID(int=2))]),
    ],
)
def test_object_columns_are_converted_by_value(values, expected):
    for frame in (
        pd.DataFrame({"x": pd.Series(values, dtype=object)}),
        pl.DataFrame([pl.Series("x", values, pl.Object)]),
    ):
        assert read_column(frame, "x").to_pylist() == expected


def test_list_column_is_not_categorical():
    assert "column 'x' has the type list" in get_load_error(
        build_flat_study(build_flat_table(x=[[1], [2]]))
    )


def test_closed_duckdb_relation_raises_data_error():
    with duckdb.connect() as connection:
        relation = connection.from_df(build_flat_table(x=[1, 2]))
    assert "cannot be read" in get_load_error(build_flat_study(relation))
