"""Execution of a study's `query` as one read-only statement.

The database parses the query and enforces the restriction. The SQL text is never inspected here.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import sqlalchemy as sql

from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.formatting import format_examples

READ_ONLY_RULE = "`query` must be one read-only SELECT statement"
SQLITE_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
SQLITE_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer", "writefile", "edit", "eval")

# PostgreSQL requires a function with side effects to be VOLATILE. The exceptions are the
# set-returning C functions of extensions, such as crosstab, which run SQL given as text.
UNSAFE_FUNCTIONS_QUERY = sql.text(
    """
    SELECT DISTINCT proname
    FROM pg_catalog.pg_proc AS p JOIN pg_catalog.pg_language AS l ON l.oid = prolang
    WHERE p.oid = ANY(CAST(:oids AS oid[]))
      AND (provolatile = 'v' OR (provolatile = 's' AND lanname = 'c' AND proretset))
      AND NOT (lanname = 'internal'
               AND proname IN ('random', 'random_normal', 'gen_random_uuid', 'clock_timestamp'))
    ORDER BY proname
    """
)


def execute_query(
    connection: sql.Connection, query: str, table_name: str
) -> AbstractContextManager[sql.CursorResult[Any]]:
    """Run `query` so that it cannot write data, create files or run programs.

    Parameters
    ----------
    connection
        A connection from `connect_database`.
    query
        SQL text. A colon or percent sign in it is never a parameter.
    table_name
        The prefix of error messages.

    Returns
    -------
    context manager
        It yields the result, whose rows must be fetched inside the block.

    Raises
    ------
    DataError
        If `query` is not read-only, or the database cannot enforce that it is.
    """
    match connection.dialect.name, connection.dialect.driver:
        case "sqlite", "pysqlite":
            return _execute_sqlite(connection, query, table_name)
        case "postgresql", "psycopg":
            return _execute_postgresql(connection, query, table_name)
    raise DataError(
        f"{table_name}: `query` needs SQLite, or PostgreSQL with psycopg, since "
        f"{connection.dialect.name}+{connection.dialect.driver} cannot be restricted to reading. "
        "Create a view of the query and name it in `table`."
    )


@contextmanager
def _execute_sqlite(
    connection: sql.Connection, query: str, table_name: str
) -> Iterator[sql.CursorResult[Any]]:
    """Use an authorizer: a read-only file still permits ATTACH and VACUUM INTO."""
    is_denied = False

    def authorize_action(action: int, first: str | None, second: str | None, *_: object) -> int:
        nonlocal is_denied
        if (
            action in SQLITE_READ_ACTIONS
            or (action == sqlite3.SQLITE_FUNCTION and second not in SQLITE_UNSAFE_FUNCTIONS)
            # Full-text tables read this pragma.
            or (action == sqlite3.SQLITE_PRAGMA and first == "data_version")
        ):
            return sqlite3.SQLITE_OK
        is_denied = True
        return sqlite3.SQLITE_DENY

    driver_connection: Any = connection.connection.dbapi_connection
    connection.begin()  # An engine's own BEGIN hook must precede the authorizer.
    driver_connection.set_authorizer(authorize_action)
    try:
        with connection.exec_driver_sql(query) as result:  # sqlite3 rejects a second statement.
            yield result
    except sql.exc.DBAPIError:
        if is_denied:
            raise DataError(f"{table_name}: {READ_ONLY_RULE}.") from None
        raise
    finally:
        driver_connection.set_authorizer(None)


@contextmanager
def _execute_postgresql(
    connection: sql.Connection, query: str, table_name: str
) -> Iterator[sql.CursorResult[Any]]:
    """Use a server-side cursor, which accepts only SELECT, VALUES and TABLE.

    A read-only transaction still permits COPY TO PROGRAM and functions such as lo_export.
    """
    parse_tree = _parse_postgresql(connection, query, table_name)
    if set(re.findall(r":commandType\s+(\d+)", parse_tree)) != {"1"}:  # 1 is CMD_SELECT.
        raise DataError(f"{table_name}: {READ_ONLY_RULE}.")
    oids = re.findall(r":(?:funcid|opfuncid|aggfnoid|winfnoid)\s+(\d+)", parse_tree)
    if names := connection.scalars(UNSAFE_FUNCTIONS_QUERY, {"oids": sorted(set(oids))}).all():
        raise DataError(
            f"{table_name}: {READ_ONLY_RULE}, but it calls {format_examples(names)}, which can "
            "have side effects. Declare a function of your own STABLE, or call it in a view."
        )
    options = {"no_parameters": True, "stream_results": True}
    with connection.exec_driver_sql(query, execution_options=options) as result:
        yield result


def _parse_postgresql(connection: sql.Connection, query: str, table_name: str) -> str:
    """Return the server's parse tree of `query`, which is neither planned nor executed."""
    driver_connection: Any = connection.connection.dbapi_connection
    encoding = driver_connection.info.encoding
    details: list[str] = []

    def record_notice(notice: Any) -> None:
        details.append(notice.message_detail or "")

    connection.exec_driver_sql(
        "SET LOCAL client_min_messages = log; SET LOCAL debug_pretty_print = off; "
        "SET LOCAL debug_print_parse = on"
    )
    driver_connection.add_notice_handler(record_notice)
    try:
        # The protocol's Parse message accepts only one statement.
        result = driver_connection.pgconn.prepare(b"", query.encode(encoding))
    finally:
        driver_connection.remove_notice_handler(record_notice)
    if result.error_message:
        reason = result.get_error_message(encoding).splitlines()[0]
        raise DataError(f"{table_name}: {READ_ONLY_RULE}. The database reports: {reason}")
    connection.exec_driver_sql("SET LOCAL debug_print_parse = off")
    return " ".join(details)
