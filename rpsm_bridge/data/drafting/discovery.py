"""The tables in a directory, a workbook or a database, with the keys that a database declares."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

lazy from sqlalchemy import inspect

from rpsm_bridge.data.drafting.types import DiscoveredTable, ForeignKey
from rpsm_bridge.data.layout import SUMMARY_LABEL, drop_non_data_rows
from rpsm_bridge.data.readers.delimited import read_delimited
from rpsm_bridge.data.readers.excel import list_sheets, read_excel
from rpsm_bridge.data.readers.matrices import build_cell_table, convert_r_matrix, read_matrix
from rpsm_bridge.data.readers.r_files import (
    convert_r_table,
    is_adjacency_matrix,
    read_r,
    read_r_data,
)
from rpsm_bridge.data.readers.sources import (
    COMPRESSION_SUFFIXES,
    SQLITE_SUFFIXES,
    get_reader,
    read_table,
    translate_read_errors,
)
from rpsm_bridge.data.table import Table
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.errors import DataError
from rpsm_bridge.study.addresses import get_sqlite_path, redact_address, replace_credentials
from rpsm_bridge.study.tables import End, RelationshipSpec, TableSpec
lazy from rpsm_bridge.data.readers.connections import connect_database

MAX_TABLES = 200
# A matrix with a greater share of non-zero cells holds distances or similarities, not ties.
MAX_MATRIX_DENSITY = 0.8
NUMERIC_HEADER_PATTERN = re.compile(r"(?:[-+.\deE]*\d|NA|)")


def discover_tables(
    source: str, directory: Path, encoding: str | None, validation_log: ValidationLog
) -> list[DiscoveredTable]:
    """Read every table, with paths relative to `directory`. Errors go to `validation_log`."""
    source = get_sqlite_path(source) or source
    if "://" in source or source.startswith("${"):
        return _discover_database_tables(source, replace_credentials(source), validation_log)
    path = Path(source).expanduser().resolve()
    if not path.exists():
        raise DataError(f"There is no file or directory {source}.")
    # A directory with a table's suffix holds the parts of one Parquet table.
    files = sorted(path.iterdir()) if path.is_dir() and not get_reader(path) else [path]
    files = [file for file in files if not file.name.startswith((".", "~$"))]
    databases = [file for file in files if file.suffix.lower() in SQLITE_SUFFIXES]
    files = [file for file in files if get_reader(file) or file.suffix.lower() == ".npz"]
    if path.is_dir():
        # In a directory, a .txt file is more often a licence or a README than a table.
        files = [file for file in files if file.suffix.lower() != ".txt"] or files
    if len(databases) == 1 and not files:
        return _discover_database_tables(
            str(databases[0]), _get_relative_path(databases[0], directory), validation_log
        )
    validation_log.problems += [
        f"{file.name} is a database. Draft from it alone." for file in databases
    ]
    _check_count(len(files))
    tables: dict[str, DiscoveredTable] = {}
    for file in files:
        with validation_log.capture_errors():
            for name, settings, table in _read_file(file, encoding, validation_log):
                settings = {"table": _get_relative_path(file, directory), **settings}
                name = f"{file.stem} {name}" if name in tables and "object" in settings else name
                if name in tables:
                    raise DataError(f"{file.name} has the same name as another table.")
                tables[name] = DiscoveredTable(name, settings, table)
    return list(tables.values())


def _get_relative_path(path: Path, directory: Path) -> str:
    return Path(os.path.relpath(path, directory.resolve())).as_posix()


def _check_count(count: int) -> None:
    if count > MAX_TABLES:
        raise DataError(
            f"There are {count:,} tables, and a draft takes at most {MAX_TABLES}. "
            "Draft from a directory or database that holds only the tables you need."
        )


def _read_file(
    file: Path, encoding: str | None, validation_log: ValidationLog
) -> Iterator[tuple[str, dict[str, Any], Table]]:
    """Yield the name, the settings and the content of each table and matrix in `file`."""
    reader = get_reader(file)
    name = Path(file.stem).stem if file.suffix.lower() in COMPRESSION_SUFFIXES else file.stem
    if reader is None:
        yield name, {"format": "matrix"}, read_matrix(_build_matrix_spec(file, {}), name)
        return
    selections = {name: {"encoding": encoding} if encoding and reader is read_delimited else {}}
    with translate_read_errors(file, name):
        if reader is read_r:
            yield from _read_r_file(file, validation_log)
            return
        if reader is read_excel and len(sheets := list_sheets(file)) > 1:
            selections = {sheet: {"sheet": sheet} for sheet in sheets}
    for name, settings in selections.items():
        with validation_log.capture_errors():
            table = read_table(TableSpec(table=file, **settings), None, name)
            if (matrix := _read_if_matrix(table, file, settings, name)) is not None:
                yield name, {**settings, "format": "matrix"}, matrix
            elif _has_numeric_header(table):
                raise DataError(f"{table.name} has numbers in place of a header. Name its columns.")
            else:
                yield name, settings, drop_non_data_rows(table) if _has_margins(table) else table


def _read_r_file(
    file: Path, validation_log: ValidationLog
) -> Iterator[tuple[str, dict[str, Any], Table]]:
    """Parse the file once, for its data frames, its adjacency matrices and its other arrays."""
    objects = read_r_data(file)
    has_frames = any(value.is_frame for value in objects.values())
    array_names = []
    for name, value in objects.items():
        settings = {"object": name} if len(objects) > 1 else {}
        with validation_log.capture_errors():
            if value.is_frame:
                table = replace(convert_r_table(objects, name, None, file), name=name)
                yield name, settings, table
            elif is_adjacency_matrix(value):
                cells = convert_r_matrix(value)
                if len(cells.rows) > MAX_MATRIX_DENSITY * cells.shape[0] * cells.shape[1]:
                    raise DataError(f"{name} is a dense matrix, such as one of distances.")
                table = build_cell_table(cells, _build_matrix_spec(file, settings), name)
                yield name, {**settings, "format": "matrix"}, table
            else:
                array_names.append(name)
    if array_names and not has_frames:
        table = convert_r_table(objects, None, None, file)
        yield file.stem, {}, replace(table, name=file.name)


def _build_matrix_spec(file: Path, settings: dict[str, Any]) -> RelationshipSpec:
    ends = dict.fromkeys(("source", "target"), End(entity="Node"))
    return RelationshipSpec(
        table=file, format="matrix", cardinality="many-to-many", **ends, **settings
    )


def _has_margins(table: Table) -> bool:
    """Whether the first or last row may hold units, totals or a footnote. The full test is slow."""
    if not len(table):
        return False
    for index in (0, -1):
        cells = [str(values[index].as_py() or "") for values in islice(table.arrays.values(), 2)]
        is_footnote = " " in cells[0] and not any(cells[1:])
        if is_footnote or re.search(rf"{SUMMARY_LABEL}|^\W|^$", cells[0], re.IGNORECASE):
            return True
    return False


def _has_numeric_header(table: Table) -> bool:
    return all(NUMERIC_HEADER_PATTERN.fullmatch(cell.strip()) for cell in table.header)


def _read_if_matrix(table: Table, file: Path, settings: dict[str, Any], name: str) -> Table | None:
    """Return `table` as an adjacency matrix, if it is square with equal or no labels."""
    header = [cell.strip() for cell in table.header]
    if len(header) < 3 or abs(len(header) - len(table)) > 1 or 0 not in table.arrays:
        return None
    first_column = {str(cell).strip() for cell in table.arrays[0].to_pylist()}
    has_default_labels = header[-1] == f"V{len(table)}"
    is_numbered = all(NUMERIC_HEADER_PATTERN.fullmatch(cell) for cell in header[1:])
    if is_numbered or has_default_labels or first_column == set(header[1:]):
        with suppress(DataError):
            return read_matrix(_build_matrix_spec(file, settings), name)
    return None


def _discover_database_tables(
    address: str, draft_address: str, validation_log: ValidationLog
) -> list[DiscoveredTable]:
    tables = []
    with connect_database(address, redact_address(draft_address)) as connection:
        inspector = inspect(connection)
        names = sorted(inspector.get_table_names())
        _check_count(len(names))
        for name in names:
            key = tuple(inspector.get_pk_constraint(name)["constrained_columns"])
            foreign_keys = [
                ForeignKey(
                    tuple(constraint["constrained_columns"]),
                    ".".join(
                        filter(None, [constraint["referred_schema"], constraint["referred_table"]])
                    ),
                    tuple(constraint["referred_columns"]),
                )
                for constraint in inspector.get_foreign_keys(name)
            ]
            # Where the keys are declared, nothing is inferred from the other columns.
            key_columns = {
                *key,
                *(column for reference in foreign_keys for column in reference.columns),
            }
            spec = TableSpec(database=connection.engine, table=name)
            with validation_log.capture_errors():
                table = read_table(spec, key_columns if key and foreign_keys else None, name)
                settings = {"database": draft_address, "table": name}
                tables.append(DiscoveredTable(name, settings, table, key, sorted(foreign_keys)))
    return tables
