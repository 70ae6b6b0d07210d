"""Dispatch from a table's source to its reader. A format's library is imported on first use."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rpsm_bridge.data.readers import frames
from rpsm_bridge.data.readers.arrow import list_parts, read_arrow_table, read_feather, read_parquet
from rpsm_bridge.data.readers.delimited import read_delimited
from rpsm_bridge.data.readers.excel import read_excel
from rpsm_bridge.data.readers.json_lines import read_json_lines
from rpsm_bridge.data.readers.labelled import read_labelled
from rpsm_bridge.data.readers.r_files import read_r
from rpsm_bridge.data.table import RequestedColumns, Table
from rpsm_bridge.errors import DataError, RpsmError
from rpsm_bridge.runtime.interruption import call_interruptibly
from rpsm_bridge.study.tables import TableSpec, get_library_name, is_graph
lazy from rpsm_bridge.data.readers.databases import read_database

type Reader = Callable[[Path, TableSpec, RequestedColumns], Table]

READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat"], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".feather", ".arrow"], read_feather),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], read_excel),
    **dict.fromkeys([".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"], read_labelled),
    **dict.fromkeys([".rds", ".rdata", ".rda"], read_r),
}
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst", ".xz", ".zip")
SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")

# The readers that use each setting. With any other reader, the setting is an error.
SETTING_READERS = {
    "sheet": (read_excel,),
    "object_name": (read_r,),
    "catalog": (read_labelled,),
    "delimiter": (read_delimited,),
    "encoding": (read_delimited, read_json_lines, read_labelled, read_r),
}


def get_reader(path: Path) -> Reader | None:
    """Return the reader for the suffix of `path`, or None if the format is not supported."""
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        return read_delimited if get_reader(Path(path.stem)) is read_delimited else None
    return READERS.get(path.suffix.lower())


def read_table(
    spec: TableSpec,
    requested_columns: RequestedColumns,
    item_name: str,
    *,
    keep_empty_rows: bool = False,
) -> Table:
    """Read a table from a file, a database or memory.

    Parameters
    ----------
    spec
        The source and its settings.
    requested_columns
        The columns to read, or None for all of them.
    item_name
        The entity or relationship, for error messages.
    keep_empty_rows
        Keep the rows that are empty in every column read.

    Returns
    -------
    Table
        The requested columns that exist, and the source's SHA-256 digest.

    Raises
    ------
    DataError
        If the source cannot be read, or a setting does not apply to it.
    """
    path, reader = locate_source(spec, item_name)
    name = format_source_name(spec, item_name)
    if path and reader:
        with translate_read_errors(path, item_name):
            table = call_interruptibly(_read_file, reader, path, spec, requested_columns)
    else:
        if spec.database is not None:
            table = _normalize_arrays(read_database(spec, requested_columns, name))
        else:
            with translate_errors(f"{name} cannot be read"):
                table = _normalize_arrays(_read_object(spec.table, requested_columns))
        table = replace(table, digest=call_interruptibly(hash_columns, table))
    table = replace(table, name=name, spec=spec)
    return table if keep_empty_rows else table.drop_empty_rows()


def _read_file(
    reader: Reader, path: Path, spec: TableSpec, requested_columns: RequestedColumns
) -> Table:
    table = _normalize_arrays(reader(path, spec, requested_columns))
    return replace(table, digest=table.digest or hash_path(path))


def locate_source(spec: TableSpec, item_name: str) -> tuple[Path | None, Reader | None]:
    """Return the file of `spec` and its reader, and check that the settings apply to it."""
    path, reader = None, None
    if spec.database is None and isinstance(spec.table, str):
        path = Path(spec.table).expanduser()
        reader = _select_reader(path, spec, item_name)
    for setting, readers in SETTING_READERS.items():
        if getattr(spec, setting) and reader not in readers:
            key = setting.removesuffix("_name")
            raise DataError(
                f"{item_name}: `{key}` does not apply to this kind of table. Remove it."
            )
    return path, reader


def format_source_name(spec: TableSpec, item_name: str) -> str:
    """Return the name of the source in messages."""
    if spec.database is not None:
        return f"Table {spec.table!r}" if spec.table else f"The query of {item_name}"
    if not isinstance(spec.table, str):
        return f"The table of {item_name}"
    name, selection = Path(spec.table).name, spec.sheet or spec.object_name
    return f"{name} [{selection}]" if selection else name


def _select_reader(path: Path, spec: TableSpec, item_name: str) -> Reader | None:
    if path.suffix.lower() in SQLITE_SUFFIXES or "://" in spec.table:
        raise DataError(f"{item_name}: give the database as `database`, and its table as `table`.")
    with translate_read_errors(path, item_name):
        if path.is_dir():
            return read_parquet
        if not path.is_file():
            raise DataError(f"{item_name}: there is no file {path}. Correct `table`.")
    if spec.is_matrix and path.suffix.lower() == ".npz":
        return None
    if (reader := get_reader(path)) is None:
        suffixes = ", ".join(READERS)
        raise DataError(f"{item_name}: cannot read {path.name}. Save it as one of {suffixes}.")
    return reader


@contextmanager
def translate_errors(prefix: str) -> Iterator[None]:
    """Convert a library's exception to a `DataError` whose message starts with `prefix`."""
    try:
        yield
    except RpsmError, MemoryError:
        raise
    except Exception as error:  # Each library has its own exceptions for invalid input.
        raise DataError(f"{prefix}: {error}") from None


@contextmanager
def translate_read_errors(path: Path, item_name: str) -> Iterator[None]:
    """Convert a library's exception to a `DataError` that names `path`."""
    kind = "directory of Parquet parts" if path.is_dir() else f"{path.suffix} file"
    with translate_errors(f"{item_name}: cannot read {path} as a {kind}"):
        yield


def _read_object(source: Any, requested_columns: RequestedColumns) -> Table:
    if isinstance(source, pd.DataFrame):
        return frames.read_pandas(source, requested_columns)
    if is_graph(source):
        return frames.read_graph(source, requested_columns)
    match get_library_name(source):
        case "polars":
            return frames.read_polars(source, requested_columns)
        case "dask":
            return frames.read_pandas(source.compute(), requested_columns)
    return read_arrow_table(pa.table(source), requested_columns)


def _normalize_arrays(table: Table) -> Table:
    arrays = {index: frames.normalize_arrow_array(values) for index, values in table.arrays.items()}
    return replace(table, arrays=arrays)


def hash_path(path: Path) -> str:
    """Return the SHA-256 digest of a file, or of the parts in a directory."""
    if path.is_dir():
        lines = [
            f"{hash_path(part)} {part.relative_to(path).as_posix()}\n" for part in list_parts(path)
        ]
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_columns(table: Table) -> str:
    """Return the SHA-256 digest of the columns that were read."""
    columns = pa.table({str(index): values for index, values in table.arrays.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, columns.schema) as writer:
        writer.write(columns)
    return hashlib.sha256(sink.getvalue()).hexdigest()
