"""Assembly of a table from its sources: row numbers, joined files and matrices."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.keys import index_keys, list_key_problems
from rpsm_bridge.data.layout import drop_non_data_rows
from rpsm_bridge.data.readers.delimited import read_delimited
from rpsm_bridge.data.readers.excel import read_excel
from rpsm_bridge.data.readers.matrices import read_matrix
from rpsm_bridge.data.readers.sources import SETTING_READERS, get_reader, locate_source, read_table
from rpsm_bridge.data.table import Table, select_columns
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.study.tables import ROW_NUMBER, EntitySpec, RelationshipSpec, TableSpec


def assemble_table(spec: TableSpec, requested_columns: frozenset[str], item: str) -> Table:
    """Read the data rows of `spec`, with the columns of the files under `join`.

    Raises
    ------
    DataError
        If a source cannot be read, or the rows of a joined file cannot be aligned.
    """
    if isinstance(spec, RelationshipSpec) and spec.is_matrix:
        return read_matrix(spec, item)
    table = _read_data_rows(spec, requested_columns, item)
    if isinstance(spec, EntitySpec) and spec.join:
        key, main_name = spec.key_columns, table.name
        for file_name in spec.join:
            other = _read_data_rows(_build_join_spec(spec, file_name), requested_columns, item)
            table = _join_table(table, other, key, item)
        table = replace(table, name=f"{main_name} with its joined files")
    return table


def _read_data_rows(spec: TableSpec, requested_columns: frozenset[str], item: str) -> Table:
    if ROW_NUMBER not in requested_columns:
        return drop_non_data_rows(read_table(spec, requested_columns, item))
    table = read_table(spec, requested_columns - {ROW_NUMBER} or None, item, keep_empty_rows=True)
    has_own_numbers = bool(select_columns(table.header, [ROW_NUMBER]))
    has_layout = locate_source(spec, item)[1] in (read_delimited, read_excel)
    # A row that is empty only in the requested columns is an instance, and keeps its number.
    if has_own_numbers or not table.arrays or (has_layout and table.drop_empty_rows() is not table):
        table = read_table(
            spec, set(filter(None, table.header)), item, keep_empty_rows=not has_layout
        )
    table = drop_non_data_rows(table)
    if has_own_numbers:
        return table
    return table.append_column(ROW_NUMBER, pa.array(np.arange(len(table)) + 1))


def _build_join_spec(spec: EntitySpec, file_name: str) -> TableSpec:
    """A joined file has the settings of the main table that apply to its format."""
    path = Path(spec.table).parent / file_name
    settings: dict[str, str | None] = {"table": str(path), "sheet": None, "object_name": None}
    for setting, readers in SETTING_READERS.items():
        if get_reader(path) not in readers:
            settings[setting] = None
    return spec.model_copy(update=settings)


def _join_table(table: Table, other: Table, key: tuple[str, ...], item: str) -> Table:
    """Add the columns of `other` to the rows of `table` with the same key."""
    rows = _find_joined_rows(table, other, key, item)
    notes = [*table.notes, *other.notes]
    if absent_count := int((rows < 0).sum()):
        notes.append(
            f"{other.name} lacks {format_count(absent_count, 'row')} of {table.name}; its columns "
            "are missing values there."
        )
    if unused_count := len(other) - len(np.unique(rows[rows >= 0])):
        notes.append(f"{other.name}: ignored {format_count(unused_count, 'row')} of no {item}.")
    header = list(other.header)
    arrays, indices = dict(table.arrays), pa.array(rows, mask=rows < 0)
    for index in select_columns(header, key):
        header[index] = ""
    for index, values in other.arrays.items():
        if header[index]:
            arrays[len(table.header) + index] = values.take(indices)
    return replace(
        table,
        header=[*table.header, *header],
        arrays=arrays,
        value_labels={**other.value_labels, **table.value_labels},
        # Any delimiter but the comma permits a decimal comma, so it has priority.
        delimiter=max(table.delimiter, other.delimiter, key=lambda text: (text not in ",", text)),
        digest=hashlib.sha256((table.digest + other.digest).encode()).hexdigest(),
        notes=notes,
    )


def _find_joined_rows(table: Table, other: Table, key: tuple[str, ...], item: str) -> Ints:
    """Return the row of `other` for each row of `table`, or -1."""
    if key == (ROW_NUMBER,) and len(table) != len(other):
        raise DataError(
            f"{item} has no `key`, so `join` aligns rows by position, but {table.name} has "
            f"{len(table):,} and {other.name} has {len(other):,}. Set `key`."
        )
    columns = [other.get_column(name) for name in key]
    index = index_keys(columns)
    if problems := list_key_problems(item, columns, index):
        raise DataError(" ".join(problems))
    numbers, _ = index.find_instances([table.get_column(name) for name in key])
    if not (numbers >= 0).any():
        raise DataError(f"{other.name} has no key in common with {table.name}. Correct `join`.")
    return np.append(np.argsort(index.numbers), -1)[numbers]
