"""The source and read settings of each entity and relationship."""

import codecs
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from rpsm_bridge.errors import StudyError
from rpsm_bridge.relational.schema import Cardinality
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.study.addresses import get_sqlite_path, has_credential, redact_address
from rpsm_bridge.study.section import Section


def _convert_to_texts(value: Any) -> Any:
    """Convert a scalar or a collection to a tuple, with numbers as strings."""
    values = value if isinstance(value, list | tuple | set) else [value]
    return tuple(str(item) if isinstance(item, int | float) else item for item in values)


def _convert_missing_codes(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {"*": value}


Texts = Annotated[tuple[str, ...], BeforeValidator(_convert_to_texts)]
InvalidRowPolicy = Literal["error", "drop"]
NO_TABLE = "<no table>"
ROW_NUMBER = "row_number"


def is_graph(table: object) -> bool:
    """Return whether `table` is a networkx graph, without importing networkx."""
    return hasattr(table, "is_directed") and hasattr(table, "edges")


def is_array(table: object) -> bool:
    """Return whether `table` is a NumPy or SciPy matrix, without importing either library."""
    return get_library_name(table) in ("numpy", "scipy") and getattr(table, "ndim", 0) == 2


def get_library_name(value: object) -> str:
    """Return the top-level package that defines the type of `value`."""
    return type(value).__module__.partition(".")[0]


def describe_source(source: Any) -> str | None:
    """Describe a table or a database, without its data or credentials."""
    if source is None or isinstance(source, str):
        return source and redact_address(source)
    if _is_engine(source):
        url = source.engine.url
        database = PurePath(url.database or "").name
        return redact_address(f"{url.drivername}://{url.host or ''}/{database}".rpartition("@")[2])
    if is_graph(source):
        return f"<{type(source).__name__} of {format_count(len(source.edges), 'edge')}>"
    if is_array(source):
        return f"<{type(source).__name__} of {source.shape[0]:,} by {source.shape[1]:,} cells>"
    if get_library_name(source) in ("pandas", "polars", "pyarrow"):
        return f"<{type(source).__name__} of {format_count(len(source), 'row')}>"
    return f"<{type(source).__name__}>"  # The length of a lazy frame requires a computation.


def _is_engine(value: object) -> bool:
    return hasattr(value, "dialect") and hasattr(getattr(value, "engine", None), "url")


class TableSpec(Section):
    """A file, a table in memory, or a table or query in a database. See docs/sources.md."""

    table: Any = None
    database: Any = None
    query: str | None = None
    sheet: str | None = None
    object_name: str | None = Field(default=None, alias="object")
    catalog: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    missing: Annotated[dict[str, Texts], BeforeValidator(_convert_missing_codes)] = Field(
        default={}
    )
    not_missing: Texts = ()
    categorical: Texts = ()
    numeric: Texts = ()
    where: str | None = None

    @property
    def is_matrix(self) -> bool:
        return False

    @property
    def has_table(self) -> bool:
        return not (self.table is None and self.database is None and self.query is None)

    @field_validator("table", "database", "catalog", mode="before")
    @classmethod
    def _check_location(cls, value: Any, info: ValidationInfo) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            return value
        is_database = info.field_name == "database"
        if (is_database or "://" in value) and has_credential(value):
            # Not a ValueError, since pydantic would quote the input.
            raise StudyError(
                f"`{info.field_name}` holds a password or token, which would be saved with the "
                "results. Put it in an environment variable and write, for example, "
                "postgresql://name:${DATABASE_PASSWORD}@host/database."
            )
        return (is_database and get_sqlite_path(value)) or value

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try cp1252 or utf-16") from None

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'
        ):
            raise ValueError("it must be one character, such as ';', or the word tab")
        return delimiter

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.database is not None:
            if not (isinstance(self.database, str) or _is_engine(self.database)):
                raise ValueError("`database` must be a SQLite file, a URL or a SQLAlchemy engine")
            if not isinstance(self.table, str if self.query is None else type(None)):
                raise ValueError("with `database`, give either the name of a `table` or a `query`")
        elif self.query is not None:
            raise ValueError("`query` needs a `database`")
        elif self.table is None:
            self._check_absent_table()
        elif not (
            isinstance(self.table, str)
            or is_graph(self.table)
            or _is_frame(self.table)
            or (self.is_matrix and is_array(self.table))
        ):
            raise ValueError(
                "`table` must be a file name, a pandas, Polars, Arrow, DuckDB or Dask table, or "
                "for a relationship a networkx graph or a NumPy or SciPy matrix, not a "
                f"{type(self.table).__name__}"
            )
        if conflicts := set(self.categorical) & set(self.numeric):
            raise ValueError(f"{min(conflicts)!r} cannot be both `categorical` and `numeric`")
        return self

    def _check_absent_table(self) -> None:
        raise ValueError("`table` is missing")

    @field_serializer("table", "database", when_used="json")
    def _serialize_source(self, source: Any) -> str | None:
        return describe_source(source)

    @model_serializer(mode="wrap", when_used="json")
    def _omit_unused_settings(self, serialize: Any) -> dict[str, Any]:
        settings = _omit_empty_values(serialize(self))
        return settings if self.has_table else {"table": NO_TABLE, **settings}

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name, value in self:
            if name in self.model_fields_set:
                yield name, describe_source(value) if name in ("table", "database") else value


def _omit_empty_values(settings: dict[str, Any]) -> dict[str, Any]:
    """Readers of a saved study can rely on `key` and `column`, even if they are empty."""
    return {
        name: value
        for name, value in settings.items()
        if value not in (None, [], {}) or name in ("key", "column")
    }


def _is_frame(table: object) -> bool:
    is_convertible = hasattr(table, "__arrow_c_stream__") or get_library_name(table) == "dask"
    return is_convertible and hasattr(type(table), "columns")


class PanelSpec(Section):
    """The columns that identify the subject and the period of each row of a panel."""

    unit: str
    time: str


class EntitySpec(TableSpec):
    """Without `key`, the key is the row number. Without `table`, the instances are the distinct
    values that refer to the entity, and `key` only names them. See docs/networks.md.
    """

    key: Texts = ()
    join: Texts = ()
    panel: PanelSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_empty_list(cls, settings: Any) -> Any:
        """R serializes `list()` as an empty array."""
        return {} if isinstance(settings, list) and not settings else settings

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The key, which is empty if the references to an entity without a table name it."""
        return self.key or ((ROW_NUMBER,) if self.has_table else ())

    @field_serializer("key", when_used="json")
    def _serialize_key(self, _: tuple[str, ...]) -> list[str]:
        return list(self.key_columns)

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.join and (
            self.database is not None
            or not isinstance(self.table, str)
            or any(PurePath(name).is_absolute() for name in self.join)
        ):
            raise ValueError(
                "`join` needs a file as `table`, and lists files relative to that file's directory"
            )
        return self

    def _check_absent_table(self) -> None:
        for name, value in self:
            if value and name not in ("key", "categorical"):
                raise ValueError(f"`table` is missing, and `{name.removesuffix('_name')}` needs it")


class End(Section):
    """`column` holds the entity's key, and defaults to that key in the entity's own table.

    Each entry of `any_of` holds one nomination, whose key is `column` followed by that entry.
    `missing` lists the codes for no nomination. A graph or a matrix needs only `entity`.
    """

    entity: str
    column: Texts = ()
    any_of: Annotated[tuple[Texts, ...], BeforeValidator(_convert_to_texts)] = ()
    missing: Texts = ()

    @model_serializer(mode="wrap", when_used="json")
    def _omit_unused_settings(self, serialize: Any) -> dict[str, Any]:
        return _omit_empty_values(serialize(self))


class RelationshipSpec(TableSpec):
    source: End = Field(alias="from")
    target: End = Field(alias="to")
    cardinality: Cardinality
    symmetric: bool | None = None
    format: Literal["matrix"] | None = None
    time: str | None = None
    dangling: InvalidRowPolicy = "error"
    self_ties: InvalidRowPolicy = "error"

    @property
    def ends(self) -> tuple[End, End]:
        return self.source, self.target

    @property
    def is_matrix(self) -> bool:
        is_npz = isinstance(self.table, str) and self.table.lower().endswith(".npz")
        return self.format == "matrix" or is_npz or is_array(self.table)

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.is_matrix and (is_graph(self.table) or self.database is not None):
            raise ValueError("`format: matrix` applies to a file, a data frame or an array")
        if self.is_matrix and any(end.column or end.any_of or end.missing for end in self.ends):
            raise ValueError(
                "the rows of a matrix are `from` and its columns are `to`, so each takes only "
                "`entity`"
            )
        if self.source.any_of and self.target.any_of:
            raise ValueError("only one of `from` and `to` can have `any_of`")
        if is_graph(self.table) and not (self.symmetric or self.table.is_directed()):
            raise ValueError(
                "an undirected graph does not say which end is which; "
                "set `symmetric: true` or pass a DiGraph"
            )
        return self
