"""Parquet files and directories, Feather files and Arrow tables."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.readers.frames import (
    convert_pandas_column,
    get_index_column_name,
    normalize_arrow_array,
)
from rpsm_bridge.data.table import RequestedColumns, Table, select_columns
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import format_examples
from rpsm_bridge.study.tables import TableSpec

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
TRANSACTION_LOGS = ("_delta_log", ".hoodie")


def read_arrow_table(table: pa.Table, requested_columns: RequestedColumns) -> Table:
    """Read an Arrow table in memory."""
    return _read_fields(table.schema, table.select, lambda: len(table), requested_columns)


def read_feather(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read a Feather (Arrow IPC) file."""
    with pa.OSFile(str(path)) as file:

        def read_columns(indices: list[int]) -> pa.Table:
            options = pa.ipc.IpcReadOptions(included_fields=indices)
            return pa.ipc.open_file(file, options=options).read_all()

        schema = pa.ipc.open_file(file).schema
        return _read_fields(schema, read_columns, lambda: len(read_columns([0])), requested_columns)


def read_parquet(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read a Parquet file, or a directory of Parquet parts."""
    if path.is_dir():
        return _read_parts(path, requested_columns)
    return _read_parquet_file(path, requested_columns)[0]


def list_parts(directory: Path) -> list[Path]:
    """List the data files under `directory`, without markers such as `_SUCCESS`."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and not any(
            name.startswith((".", "_")) and "=" not in name
            for name in path.relative_to(directory).parts
        )
    )


def _read_parquet_file(path: Path, requested_columns: RequestedColumns) -> tuple[Table, int]:
    """Return the table and its row count, which is defined even if no column is selected."""
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        schema, row_count = file.schema_arrow, file.metadata.num_rows

        def read_columns(indices: list[int]) -> pa.Table:
            names = [schema.names[index] for index in indices]
            if len(set(names)) < len(names):  # Selection by name cannot separate duplicates.
                return file.read().select(indices)
            return file.read(names).select(names)

        return _read_fields(schema, read_columns, lambda: row_count, requested_columns), row_count


def _read_fields(
    schema: pa.Schema,
    read_columns: Callable[[list[int]], pa.Table],
    count_rows: Callable[[], int],
    requested_columns: RequestedColumns,
) -> Table:
    """Read the requested fields, and restore what pandas stores only in the schema's metadata."""
    metadata = schema.pandas_metadata or {}
    descriptions = {column.get("field_name"): column for column in metadata.get("columns", ())}
    header, arrays = list(schema.names), {}
    for index_column in metadata.get("index_columns", ()):
        if isinstance(index_column, dict):  # A RangeIndex has no field.
            name = get_index_column_name(index_column["name"], header, requested_columns)
            if name and select_columns([name], requested_columns):
                values = np.arange(*(index_column[key] for key in ("start", "stop", "step")))
                if len(values) == count_rows():
                    arrays[len(header)] = pa.array(values)
                    header.append(name)
        elif index_column in header and index_column.startswith("__index_level_"):
            name = get_index_column_name(None, header, requested_columns)
            header[header.index(index_column)] = name or ""
    if indices := select_columns(header[: len(schema)], requested_columns):
        table = read_columns(indices).replace_schema_metadata(schema.metadata)
        for position, index in enumerate(indices):
            description = descriptions.get(schema.field(index).name, {})
            values = table.column(position)
            if str(description.get("numpy_type")).startswith(("period", "interval")):
                values = convert_pandas_column(table.select([position]).to_pandas().iloc[:, 0])
            elif description.get("pandas_type") == "categorical":
                values = values.dictionary_encode()  # Parquet restores only text categories.
            arrays[index] = values
    return Table(header, arrays)


def _read_parts(directory: Path, requested_columns: RequestedColumns) -> Table:
    """Concatenate the parts. A subdirectory `name=value` adds the column `name`."""
    if any((directory / name).exists() for name in TRANSACTION_LOGS):
        raise DataError(
            f"{directory.name} is a Delta or Hudi table, whose files include deleted rows. "
            "Export its current version to Parquet."
        )
    header: list[str] = []
    parts = []
    for path in list_parts(directory):
        table, row_count = _read_parquet_file(path, requested_columns)
        names = list(table.header)
        arrays = {index: normalize_arrow_array(values) for index, values in table.arrays.items()}
        for segment in path.relative_to(directory).parent.parts:
            name, separator, value = map(unquote, segment.partition("="))
            if separator and name not in names:
                scalar = pa.scalar(None if value == HIVE_NULL else value, pa.string())
                arrays[len(names)] = pa.repeat(scalar, row_count)
                names.append(name)
        header = header or names
        indices = select_columns(names, requested_columns)
        parts.append(pa.table([arrays[index] for index in indices], [names[i] for i in indices]))
        if difference := set(parts[0].column_names) ^ set(parts[-1].column_names):
            raise DataError(
                f"The parts of {directory.name} are not one table: {path.name} differs from the "
                f"first part in the columns {format_examples(sorted(difference))}."
            )
    if not parts:
        raise DataError(f"The directory {directory.name} has no Parquet files. Correct `table`.")
    columns = pa.concat_tables(parts, promote_options="permissive").columns
    return Table(header, dict(zip(select_columns(header, requested_columns), columns, strict=True)))
