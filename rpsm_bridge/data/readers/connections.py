"""Database connections, through SQLAlchemy. An address cannot load code or create a file."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sql

from rpsm_bridge.errors import DataError
from rpsm_bridge.study.addresses import PUBLIC_PARAMETERS, VARIABLE, get_sqlite_path

# The permitted URL parameters, with the pattern of each value. Others can load a library
# (`plugin`, `options`, `driver`), run SQL (`init_command`) or write a file (`sslkeylogfile`).
POSTGRESQL_PARAMETERS = {
    r"host|hostaddr|port|dbname|user|password|passfile|service|connect_timeout|application_name"
    r"|client_encoding|target_session_attrs|channel_binding|gssencmode|keepalives\w*"
    r"|ssl(mode|cert|password|rootcert|crl|negotiation)": r".*",
    r"sslkey": r"([a-z]:)?[^:]*",  # `engine:key` loads an OpenSSL engine.
    r"options": r"(-c ?|--)search_path=[\w,$]+|endpoint=[\w-]+",
}
OTHER_PARAMETERS = {
    r"charset|connect_timeout|password|token|access_token|service_name|schema|catalog|warehouse"
    r"|role|http_path|encrypt|trusted_connection|trustservercertificate|unix_socket"
    r"|ssl(_?mode|_ca|_cert|_key|_verify_cert|_verify_identity)?": r"[^;]*",
    r"driver": r"[\w ]+",  # The name of an installed ODBC driver, not the path of a library.
}


def _expand_variables(address: str) -> str:
    """Substitute each ${VARIABLE}, percent-encoded in a URL's user part and parameters."""

    def get_value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise DataError(f"The database needs the environment variable {match[1]}. Set it.")
        prefix, suffix = address[: match.start()], address[match.end() :]
        needs_encoding = "://" in prefix and ("@" in suffix or "?" in prefix)
        return quote(os.environ[match[1]], safe="") if needs_encoding else os.environ[match[1]]

    return VARIABLE.sub(get_value, address)


def _create_engine(address: str) -> sql.Engine:
    expanded_address = _expand_variables(address)
    if (file_name := get_sqlite_path(expanded_address)) is not None:
        path = Path(file_name).expanduser().absolute()
        _check_file_exists(path, address if VARIABLE.search(address) else str(path))
        return sql.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True),
            poolclass=sql.NullPool,
        )
    url = sql.make_url(expanded_address)
    if (
        # After an unencoded `@`, the rest of a password would be quoted as the host.
        re.search(r"://[^:/]*:[^@]*@.*@", expanded_address)
        or ";" in f"{url.host}{url.database}"  # The start of an ODBC attribute.
        or url.get_backend_name() == "sqlite"  # A spelling that would bypass `mode=ro`.
    ):
        raise ValueError
    if url.get_backend_name().lower() in ("postgres", "postgresql"):
        _check_parameters(url, POSTGRESQL_PARAMETERS)
        url = url.set(drivername="postgresql+psycopg")
    else:
        _check_parameters(url, OTHER_PARAMETERS)
        if not url.host:  # An embedded database would create its file.
            _check_file_exists(Path(url.database or ""), "at this address")
    return sql.create_engine(url, poolclass=sql.NullPool)


def _check_file_exists(path: Path, description: str) -> None:
    if not path.is_file():
        raise DataError(f"There is no database file {description}. Correct `database`.")


def _check_parameters(url: sql.URL, permitted: dict[str, str]) -> None:
    for name, values in url.normalized_query.items():
        if not any(
            re.fullmatch(name_pattern, name, re.IGNORECASE)
            and all(re.fullmatch(value_pattern, value, re.IGNORECASE) for value in values)
            for name_pattern, value_pattern in permitted.items()
        ):
            raise DataError(
                f"The parameter {name!r} of `database` is not permitted, since parameters can load "
                "code or write files. Remove it, or pass a SQLAlchemy engine from Python."
            )


def _redact_message(message: str, database: Any, url: sql.URL | None) -> str:
    """Remove the URL's credentials, and the values of its variables, from a driver's message."""
    secrets = []
    if url is not None:
        secrets.append(str(url.password or url.username or ""))
        for name, values in url.normalized_query.items():
            if name not in {*PUBLIC_PARAMETERS, "host"}:
                secrets.extend(values)
    if isinstance(database, str):
        secrets += [os.environ.get(name, "") for name in VARIABLE.findall(database)]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(quote(secret, safe=""), "***").replace(secret, "***")
    return " ".join(message.split())


@contextmanager
def connect_database(database: Any, description: str) -> Iterator[sql.Connection]:
    """Open a connection that is never committed.

    Parameters
    ----------
    database
        A SQLite path, a URL or a SQLAlchemy engine.
    description
        The prefix of error messages. It must contain no credential.

    Yields
    ------
    sqlalchemy.Connection
        On PostgreSQL, a connection in a read-only transaction.

    Raises
    ------
    DataError
        If the address is invalid, or a database operation in the block fails.
    """
    url = None
    try:
        engine = _create_engine(database) if isinstance(database, str) else database.engine
        url = engine.url
        file_name = url.database or ""
        if engine.dialect.name == "sqlite" and not re.match(r"$|:memory:|file:", file_name):
            _check_file_exists(Path(file_name), file_name)
        with engine.connect() as connection:
            if engine.dialect.name == "postgresql":
                # An explicit isolation level overrides the engine's autocommit mode.
                connection.execution_options(
                    isolation_level="REPEATABLE READ", postgresql_readonly=True
                )
                connection.detach()  # These settings must not return to the user's pool.
            yield connection
    except ImportError as error:
        raise DataError(f"{description}: install the database's driver, {error.name}.") from None
    except sql.exc.NoSuchModuleError:
        raise DataError(f"{description}: install the SQLAlchemy dialect of this URL.") from None
    except (ValueError, TypeError, OSError, sql.exc.SQLAlchemyError) as error:
        if url is None:
            raise DataError(
                f"{description}: `database` is not a valid address. Use a SQLite file or a URL "
                "such as postgresql://name:${DATABASE_PASSWORD}@host:5432/database."
            ) from None
        cause = _redact_message(str(getattr(error, "orig", error)), database, url)
        raise DataError(f"{description}: cannot read from the database: {cause}") from None
