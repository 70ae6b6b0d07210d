import os
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sql

from rpsm_bridge.data.drafting.draft import draft_study
from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.study.tables import TableSpec
from tests.data.columns import read_column
from tests.data.postgres import start_postgres
from tests.data.world import (
    EXPECTED,
    build_flat_study,
    build_flat_table,
    build_tables,
    get_load_error,
    load_confounder,
    load_contents,
    load_study,
)

PASSWORD = "s3cr:t/@%x"


@pytest.fixture(scope="module")
def server():
    with start_postgres(PASSWORD) as url:
        yield url


@pytest.fixture
def postgres(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)  # PGHOSTADDR would redirect the connection.
    monkeypatch.setenv("DATABASE_PASSWORD", PASSWORD)
    address = f"postgresql://tester:${{DATABASE_PASSWORD}}@127.0.0.1:{server.port}/postgres"
    engine = sql.create_engine(server, poolclass=sql.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return address, engine


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "my data #1.sqlite"
    return path, sql.create_engine(
        sql.URL.create("sqlite", database=str(path)), poolclass=sql.NullPool
    )


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


def test_tables_and_queries_give_expected_dataset(database, monkeypatch):
    monkeypatch.setattr("rpsm_bridge.data.readers.databases.BATCH_ROWS", 2)
    address, engine = database
    for name, frame in build_tables().items():
        frame.to_sql(name, engine, index=False)
    for source in (address, engine):
        assert (
            load_contents(**{name: {"database": source, "table": name} for name in build_tables()})
            == EXPECTED
        )
    query = "SELECT * FROM users WHERE ':a 5%' LIKE ':a%'"
    assert load_contents(users={"database": address, "query": query}) == EXPECTED


def test_identifiers_are_quoted(database):
    address, engine = database
    table, column = 'a "b"; DROP TABLE t; --', 'it\'s 5% :x "y"'
    with engine.begin() as connection:
        quoted = ['"' + name.replace('"', '""') + '"' for name in (table, column)]
        create = f"CREATE TABLE {quoted[0]} AS SELECT 1 AS id, 1 AS t, 2.5 AS y, 7 AS {quoted[1]}"
        connection.exec_driver_sql(create, execution_options={"no_parameters": True})
    study = build_flat_study(table, database=address, question={"confounders": [f"Unit.{column}"]})
    dataset = load_study(study)
    assert dataset.attributes["Unit", column].tolist() == [7]
    assert dataset.units.outcomes[0].tolist() == [2.5]


def test_invalid_table_and_query_errors_name_cause(database):
    address, engine = database
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    assert "Did you mean 'units'" in get_load_error(build_flat_study("unit", database=address))
    assert "syntax error" in get_load_error(
        build_flat_study(None, database=address, query="SELEC 1")
    )


def test_text_in_sqlite_numeric_column_raises(sqlite):
    address, engine = sqlite
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE units SET x = 'two' WHERE id = 1")
    assert "'two' in row 2" in get_load_error(build_flat_study("units", database=address))


def test_postgres_schema_qualified_table_is_read(postgres):
    address, engine = postgres
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE units AS SELECT gen_random_uuid() AS id, true AS t, 1.10 AS y, 1e2 AS x"
        )
    assert load_confounder("public.units", database=address) == [100]


def test_password_is_absent_from_studies_drafts_and_errors(postgres, monkeypatch):
    address, engine = postgres
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    literal = engine.url.render_as_string(hide_password=False)
    texts = [draft_study(literal, Path())]
    assert "${DATABASE_PASSWORD}@" in texts[0]
    for source in (address, engine):
        study = build_flat_study("units", database=source)
        texts += [repr(study), str(study), study.model_dump_json(), str(load_study(study))]
    with pytest.raises(StudyError, match="environment variable") as literal_error:
        build_flat_study("units", database=literal)
    monkeypatch.setenv("DATABASE_PASSWORD", PASSWORD + "wrong")
    with pytest.raises(DataError, match="authentication failed") as login_error:
        load_study(build_flat_study("units", database=address))
    texts += [
        "".join(traceback.format_exception(error.value)) for error in (literal_error, login_error)
    ]
    assert not [text for text in texts if "s3cr" in text]
    monkeypatch.delenv("DATABASE_PASSWORD")
    assert "variable DATABASE_PASSWORD" in get_load_error(
        build_flat_study("units", database=address)
    )


def assert_query_rejected(source, query):
    with pytest.raises(DataError, match=r"read-only SELECT|one statement"):
        read_column(None, "x", database=source, query=query)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM units RETURNING *",
        "DROP TABLE units",
        "CREATE TEMP TABLE copy AS SELECT * FROM units",
        "SELECT * FROM units; COMMIT; DELETE FROM units; COMMIT",
    ],
)
def test_writing_query_is_rejected(database, query):
    address, engine = database
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    for source in (address, engine, engine.execution_options(isolation_level="AUTOCOMMIT")):
        assert_query_rejected(source, query)
        assert load_confounder("units", database=source) == [1, 2]


def test_read_only_sql_features_are_permitted(database):
    address, engine = database
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    query = """-- DELETE is only a comment here
        WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 3)
        SELECT units.id, t, y, abs(x) * count(*) OVER () + (SELECT max(n) FROM counter) AS x
        FROM units, json_each('{"a": 1}') AS items ORDER BY random();"""
    assert load_confounder(None, database=address, query=query) == [5, 7]


@pytest.mark.parametrize(
    "query",
    [
        "VACUUM INTO '{path}'",
        "ATTACH '{path}' AS other",
        "PRAGMA user_version = 7",
        "SELECT load_extension('{path}')",
    ],
)
def test_sqlite_query_changes_no_file(sqlite, query, tmp_path):
    path, engine = sqlite
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    content = path.read_bytes()
    for source in (path, f"sqlite+pysqlite:///{path}", engine):
        assert_query_rejected(source, query.format(path=tmp_path / "output"))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "template",
    ["{}", "sqlite+pysqlite:///{}", "sqlite:///file:{}?mode=rwc&uri=true", "duckdb:///{}"],
)
def test_absent_database_file_is_not_created(template, tmp_path):
    address = template.format(tmp_path / "a.db")
    assert "no database file" in get_load_error(build_flat_study("units", database=address))
    assert not list(tmp_path.iterdir())


def test_sqlite_path_is_not_a_credential():
    assert TableSpec(database="/data/api key=1/a.db", table="units").database.endswith("a.db")


def test_sqlite_engine_remains_writable_after_query():
    engine = sql.create_engine("sqlite://", poolclass=sql.StaticPool)
    assert_query_rejected(engine, "CREATE TABLE units (x)")
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    assert load_confounder(None, database=engine, query="SELECT * FROM units") == [1, 2]
    engine.dispose()


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT 1) TO PROGRAM 'touch {path}'",
        "COPY (SELECT 1) TO '{path}'",
        "DO $$ BEGIN COPY (SELECT 1) TO '{path}'; END $$",
        "SELECT 1; COPY (SELECT 1) TO '{path}'",
        "WITH deleted AS (DELETE FROM units RETURNING *) SELECT * FROM deleted",
        "SELECT * INTO other FROM units",
        "SELECT lo_export({oid}, '{path}')",
        "SELECT * FROM units LIMIT (SELECT U&\"lo_e\\0078port\"({oid}, '{path}'))",
        "SELECT query_to_xml('SELECT lo_export({oid}, ''{path}'')', true, true, '')",
        "SELECT set_config('transaction_read_only', 'off', true)",
    ],
)
def test_postgres_superuser_query_has_no_side_effect(postgres, query):
    address, engine = postgres
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    with engine.begin() as connection:
        oid = connection.exec_driver_sql("SELECT lo_from_bytea(0, 'content')").scalar()
        directory = connection.exec_driver_sql("SHOW data_directory").scalar()
    path = Path(directory, "query-output")
    assert_query_rejected(address, query.format(path=path, oid=oid))
    assert not path.exists()
    assert load_confounder("units", database=address) == [1, 2]


def test_postgres_autocommit_engine_keeps_its_mode(postgres):
    engine = sql.create_engine(postgres[1].url, connect_args={"autocommit": True})
    query = "SELECT current_setting('transaction_read_only') AS x"
    assert read_column(None, "x", database=engine, query=query).to_pylist() == ["on"]
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE units AS SELECT 1 AS x")
    assert read_column("units", "x", database=engine).to_pylist() == [1]
    engine.dispose()


def test_postgres_interval_is_duration(postgres):
    values = read_column(None, "x", database=postgres[0], query="SELECT interval '36 hours' AS x")
    assert values.to_pylist() == [timedelta(hours=36)]


@pytest.mark.parametrize(
    "parameter",
    ["plugin=name", "sslkeylogfile=log", "sslkey=name:1", "options=-csession_preload_libraries=a"],
)
def test_unsafe_url_parameter_is_rejected(postgres, parameter):
    assert "not permitted" in get_load_error(
        build_flat_study("units", database=f"{postgres[0]}?{parameter}")
    )


def test_safe_url_parameters_are_applied(postgres):
    address = f"{postgres[0]}?sslmode=disable&options=-csearch_path=public"
    values = read_column(None, "x", database=address, query="SELECT current_schemas(false)::text x")
    assert values.to_pylist() == ["{public}"]


def test_query_is_rejected_for_other_dialects(sqlite, monkeypatch):
    engine = sqlite[1]
    build_flat_table(x=[1, 2]).to_sql("units", engine, index=False)
    monkeypatch.setattr(engine.dialect, "name", "other")
    assert "Create a view" in get_load_error(
        build_flat_study(None, database=engine, query="SELECT 1")
    )
    assert load_confounder("units", database=engine) == [1, 2]


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://name:s3cret@host/a",
        "postgresql://name:${PREFIX}s3cret@host/a",
        "postgresql://host/a?sslpassword=s3cret",
        "postgresql://host/a?pass%77ord=s3cret",
        "host=a password = s3cret",
        "mssql+pyodbc:///?odbc_connect=UID%3Da%3BPWD%3Ds3cret",
        "sqlite+pysqlite:///file:a.db?uri=true&authToken=s3cret",
        "other://host/a?api_key=s3cret",
    ],
)
def test_literal_credential_is_rejected(address):
    with pytest.raises(StudyError, match="environment variable") as error:
        TableSpec(database=address, table="units")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "database",
    [
        "other://s3cret@host/a",
        "other://host/a?unknown=s3cret",
        "sqlite:///a.db?unknown=s3cret",
        sql.create_engine("postgresql+psycopg://name:s3cret@host/a?token=s3cret"),
    ],
)
def test_possible_credential_is_absent_from_dump(database):
    spec = TableSpec(database=database, table="units")
    assert "s3cret" not in spec.model_dump_json() + repr(spec)


@pytest.mark.parametrize("value", ["host=a password=s3cret", "postgresql://a:b@s3cret@127.0.0.1/a"])
def test_invalid_address_variable_is_absent_from_error(value, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", value)
    assert "s3cret" not in get_load_error(build_flat_study("units", database="${DATABASE_URL}"))
