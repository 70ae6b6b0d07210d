"""The common output of all readers: Arrow columns with their source name and row numbers."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.batches import get_text_buffers, iterate_batches
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Ints
from rpsm_bridge.runtime.formatting import format_count, suggest_name
from rpsm_bridge.study.tables import TableSpec

MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", r"\N", ".")
ROW_NAMES = "row_name"
HEADER_ROWS = 50

# The columns that a study uses. None requests all columns.
RequestedColumns = Collection[str] | None


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` without differences in letter case, spacing and underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def select_columns(header: Sequence[str], requested_columns: RequestedColumns) -> list[int]:
    """Return the indices in `header` of the requested columns."""
    requested = header if requested_columns is None else requested_columns
    names = {normalize_column_name(name) for name in requested} - {""}
    return [index for index, name in enumerate(header) if normalize_column_name(name) in names]


def score_header(cells: Sequence[str], requested_columns: RequestedColumns) -> int:
    """Return the count of requested columns in `cells`, or the row width if all are requested."""
    if requested_columns is None:
        return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
    return len(
        {normalize_column_name(cell) for cell in cells}
        & {normalize_column_name(name) for name in requested_columns}
    )


def convert_objects(values: Sequence[Any]) -> pa.Array:
    """Convert Python objects to one Arrow type. Mixed types become strings."""
    types = set(map(type, values)) - {type(None)}
    if types <= {int, float} or types in ({str}, {bool}, {date}, {datetime}):
        try:
            return pa.array(values)
        except pa.ArrowException, OverflowError:
            pass  # Integers that overflow int64 are preserved as strings.
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def is_date(values: pa.Array) -> bool:
    """Return whether `values` has a date or timestamp type."""
    return bool(pa.types.is_date(values.type) or pa.types.is_timestamp(values.type))


def is_text(values: pa.Array) -> bool:
    """Return whether `values` has a string type."""
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def convert_mask(flags: pa.Array) -> Bools:
    """Convert Arrow booleans to NumPy, with null as false."""
    return np.asarray(flags.fill_null(False))


def set_null_where(values: pa.Array, flags: Any) -> pa.Array:
    """Return `values` with null wherever `flags` is true."""
    return pc.if_else(flags, pa.scalar(None, values.type), values)


def has_only_visible_ascii(values: pa.Array) -> bool:
    """Whether no value is empty or has whitespace. The buffers show it ten times faster."""
    if values.null_count or not is_text(values):
        return not values.null_count and pa.types.is_integer(values.type)
    for offsets, data in map(get_text_buffers, iterate_batches(values)):
        # As signed bytes, those of other characters than ASCII are negative.
        if not np.diff(offsets).all() or data[offsets[0] : offsets[-1]].view(np.int8).min() <= 32:
            return False
    return True


def compute_row_numbers(first_row: int, row_count: int, skipped_rows: Sequence[int]) -> Ints:
    """Return `row_count` consecutive numbers from `first_row`, omitting `skipped_rows`."""
    numbers = np.arange(first_row, first_row + row_count + len(skipped_rows))
    return numbers[~np.isin(numbers, skipped_rows)] if len(skipped_rows) else numbers


@dataclass(frozen=True)
class Column:
    """`values` are integers, floats, booleans, strings or times. Factors are decoded."""

    table: Table
    name: str
    values: pa.Array
    is_factor: bool = False
    value_labels: Mapping[Any, str] = field(default_factory=dict)
    has_parsed_keys: bool = False

    def __str__(self) -> str:
        return f"{self.table.name}, column {self.name!r}"

    @property
    def own_missing_codes(self) -> list[str]:
        """The missing-value codes that the study declares for this column by name."""
        declared = self.table.spec.missing.items()
        return [
            code
            for name, codes in declared
            if normalize_column_name(name) == normalize_column_name(self.name)
            for code in codes
        ]

    @property
    def missing_codes(self) -> list[str]:
        return [*self.table.spec.missing.get("*", ()), *self.own_missing_codes]

    @property
    def missing_markers(self) -> list[str]:
        return [text for text in MISSING_MARKERS if text not in self.table.spec.not_missing]

    @property
    def missing_texts(self) -> list[str]:
        return ["", *self.missing_markers, *self.missing_codes]

    def format_rows(self, rows: Bools | Ints) -> str:
        """Return the count and the first values of `rows`, for an error message."""
        return format_rows([self], rows)


def format_rows(columns: Sequence[Column], rows: Bools | Ints) -> str:
    """Return `2 rows ('x' in row 4, 'y' in row 9)`. It quotes cells, so it is not for notes."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    examples = []
    for row in rows[:4].tolist():
        cells = (column.values[row].as_py() for column in columns)
        text = ", ".join("" if cell is None else str(cell)[:40] for cell in cells)
        examples.append(f"{text!r} in row {columns[0].table.get_row_number(row)}")
    return f"{format_count(len(rows), 'row')} ({', '.join(examples)}{', ...' * (len(rows) > 4)})"


class Axis(NamedTuple):
    """The row or column labels of a matrix. If it has none, `labels` are the numbers 1 to n."""

    labels: pa.Array
    is_positional: bool


@dataclass(frozen=True)
class Table:
    """The requested columns of a source, by their index in its header.

    Row numbers match the source: they are `row_numbers`, or else start at `first_row` and omit
    `skipped_rows`. `notes` records what the reader assumed or dropped, and must contain no cell
    values. A matrix has `axes`, and one row for each of its links.
    """

    header: Sequence[str]
    arrays: Mapping[int, pa.Array]
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    first_row: int = 1
    skipped_rows: Sequence[int] = ()
    delimiter: str = ""
    digest: str = ""
    name: str = ""
    spec: TableSpec = field(default_factory=TableSpec.model_construct)
    notes: Sequence[str] = ()
    row_numbers: Ints | None = None
    axes: tuple[Axis, Axis] | None = None

    def __len__(self) -> int:
        return max(map(len, self.arrays.values()), default=0)

    def get_row_number(self, index: int) -> int:
        """Return the source row number of the row at `index`."""
        if self.row_numbers is not None:
            return int(self.row_numbers[index])
        number = self.first_row + index
        for skipped in self.skipped_rows:
            number += skipped <= number
        return number

    def get_column_index(self, name: str) -> int:
        """Return the header index of `name`. Raise `DataError` if it is absent or duplicated."""
        indices = select_columns(self.header, [name])
        indices = [index for index in indices if self.header[index].strip() == name] or indices
        if not indices:
            names = [cell.strip() for cell in self.header if cell.strip()]
            raise DataError(f"{self.name} has no column {name!r}. {suggest_name(name, names)}")
        if len(indices) > 1:
            raise DataError(f"{self.name} has {len(indices)} columns called {name!r}. Rename one.")
        return indices[0]

    def get_column(self, name: str) -> Column:
        """Return the column `name`. Raise `DataError` if it is absent or of unsupported type."""
        index = self.get_column_index(name)
        values = self.arrays[index]
        is_factor = pa.types.is_dictionary(values.type)
        if is_factor:
            values = values.dictionary.take(values.indices)
        data_type = values.type
        if pa.types.is_floating(data_type):
            values = set_null_where(values, pc.is_nan(values))
        elif not (
            is_text(values)
            or pa.types.is_integer(data_type)
            or pa.types.is_boolean(data_type)
            or (pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type))
        ):
            if pa.types.is_nested(data_type) or pa.types.is_temporal(data_type):
                raise DataError(
                    f"{self.name}, column {name!r} has the type {data_type}. "
                    "Convert it to numbers or text."
                )
            values = convert_objects(values.to_pylist())
            values = values if is_text(values) else values.cast(pa.string())
        labels = self.value_labels.get(self.header[index], {})
        return Column(self, name, values, is_factor, labels)

    def drop_empty_rows(self) -> Table:
        """Drop the rows that are empty in every column read, as spreadsheets leave them."""
        if any(map(has_only_visible_ascii, self.arrays.values())):
            return self
        is_empty = np.ones(len(self), bool)
        for values in self.arrays.values():
            is_missing = pc.is_null(values, nan_is_null=True)
            if is_text(values):
                is_whitespace = pc.or_(
                    pc.equal(pc.binary_length(values), 0), pc.utf8_is_space(values)
                )
                is_missing = pc.or_kleene(is_missing, is_whitespace)
            is_empty &= convert_mask(is_missing)
            if not is_empty.any():
                return self
        return self.drop_rows(is_empty)

    def drop_rows(self, is_dropped: Bools) -> Table:
        """Return the table without the rows in `is_dropped`. Row numbers are preserved."""
        if not is_dropped.any():
            return self
        # `take` would first concatenate the chunks, which fails beyond 2 GB of text.
        is_retained = pa.array(~is_dropped)
        arrays = {index: values.filter(is_retained) for index, values in self.arrays.items()}
        return replace(self, arrays=arrays, row_numbers=self._list_row_numbers()[~is_dropped])

    def take_rows(self, indices: Ints) -> Table:
        """Return the rows at `indices`, which may repeat. Row numbers are preserved."""
        arrays = {index: values.take(indices) for index, values in self.arrays.items()}
        return replace(self, arrays=arrays, row_numbers=self._list_row_numbers()[indices])

    def _list_row_numbers(self) -> Ints:
        if self.row_numbers is not None:
            return self.row_numbers
        return compute_row_numbers(self.first_row, len(self), self.skipped_rows)

    def append_column(self, name: str, values: pa.Array) -> Table:
        """Return the table with `values` as its last column."""
        arrays = {**self.arrays, len(self.header): values}
        return replace(self, header=[*self.header, name], arrays=arrays)
