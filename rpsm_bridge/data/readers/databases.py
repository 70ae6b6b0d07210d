"""SQL tables and queries."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import sqlalchemy as sql

from rpsm_bridge.data.readers.connections import connect_database
from rpsm_bridge.data.readers.frames import convert_values
from rpsm_bridge.data.readers.read_only import execute_query
from rpsm_bridge.data.table import RequestedColumns, Table, select_columns
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import suggest_name
from rpsm_bridge.study.tables import TableSpec, describe_source

BATCH_ROWS = 100_000


def read_database(spec: TableSpec, requested_columns: RequestedColumns, table_name: str) -> Table:
    """Read the table or query of `spec`. `table_name` is the prefix of error messages."""
    description = f"{table_name} in {describe_source(spec.database)}"
    with connect_database(spec.database, description) as connection:
        if spec.query is not None:
            with execute_query(connection, spec.query, table_name) as result:
                header = list(result.keys())
                indices = select_columns(header, requested_columns)
                return Table(header, _fetch_columns(result, {index: index for index in indices}))
        table = _find_table(connection, spec.table)
        empty_select = sql.select(sql.text("*")).select_from(table).where(sql.false())
        with connection.execute(empty_select) as result:
            header = list(result.keys())
        if not (indices := select_columns(header, requested_columns)):
            return Table(header, {})
        # The columns are untyped, since a SQLite column can hold values of any type.
        names = [sql.quoted_name(header[index], quote=True) for index in indices]
        select: Any = sql.select(*map(sql.column, names)).select_from(table)
        with connection.execute(select, execution_options={"stream_results": True}) as result:
            positions = {index: position for position, index in enumerate(indices)}
            return Table(header, _fetch_columns(result, positions))


def _find_table(connection: sql.Connection, qualified_name: str) -> sql.TableClause:
    inspector = sql.inspect(connection)
    prefix, _, name = qualified_name.partition(".")
    schema = prefix if name and prefix in inspector.get_schema_names() else None
    name = name if schema else qualified_name
    if not inspector.has_table(name, schema):
        valid_names = inspector.get_table_names(schema) + inspector.get_view_names(schema)
        hint = suggest_name(name, valid_names)
        raise DataError(f"The database has no table {qualified_name!r}. {hint}")
    return sql.table(name, schema=schema)


def _fetch_columns(
    result: sql.CursorResult[Any], positions: Mapping[int, int]
) -> dict[int, pa.Array]:
    """Fetch the rows in batches. `positions` maps a header index to its position in a row."""
    batches: dict[int, list[pa.Array]] = {index: [] for index in positions}
    for rows in result.partitions(BATCH_ROWS):
        for index, position in positions.items():
            batches[index].append(convert_values([row[position] for row in rows]))
    return {index: _concatenate_batches(arrays) for index, arrays in batches.items()}


def _concatenate_batches(batches: list[pa.Array]) -> pa.Array:
    if len({batch.type for batch in batches}) == 1:
        return pa.chunked_array(batches)
    for batch in batches:
        if pa.types.is_nested(batch.type):
            return pa.nulls(sum(map(len, batches)), batch.type)
    return convert_values([value for batch in batches for value in batch.to_pylist()])
