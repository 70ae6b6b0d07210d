"""Every column of the unit's table, with its own type, for the user's later analyses."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.assembly import assemble_table
from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.data.dates import parse_temporal_text
from rpsm_bridge.data.filters import evaluate_filter
from rpsm_bridge.data.keys import build_key_frame, parse_exact_integers
from rpsm_bridge.data.numbers import match_pattern
from rpsm_bridge.data.table import Table, is_text, normalize_column_name
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.data.values import BOOLEAN_WORDS, ParsedColumn, parse_column
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.table_requests import build_table_requests, get_key_columns
from rpsm_bridge.plan.types import DataRequest
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.runtime.interruption import call_interruptibly
from rpsm_bridge.runtime.parallel import map_threads

# A larger table contributes only the columns that the study reads.
MAX_CELLS = 100_000_000
_NULLABLE_TYPES = {"i": "Int64", "u": "UInt64", "b": "boolean"}


def read_unit_columns(
    request: DataRequest, dataset: Dataset, withheld_columns: Collection[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Return the unit's columns other than its key, in input order, and notes on those omitted.

    `withheld_columns` are not read.
    """
    if not request.entities[request.unit].has_table:
        return pd.DataFrame(), []
    try:
        return _read_columns(request.select_stored_roles(), dataset, withheld_columns)
    except DataError:  # As for a query whose rows vary.
        return pd.DataFrame(), [
            f"A second read of the table of {request.unit} did not give the same units, so the "
            "matched data omit its columns."
        ]


def _read_columns(
    request: DataRequest, dataset: Dataset, withheld_columns: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    unit = request.unit
    table_request, notes = build_table_requests(request)[unit], []
    table = assemble_table(table_request.spec, table_request.columns, unit)
    skipped = set(map(normalize_column_name, (*withheld_columns, *dataset.keys[unit], "")))
    names = [name.strip() for name in table.header if normalize_column_name(name) not in skipped]
    used = set(map(normalize_column_name, table_request.columns))
    unused_names = [name for name in names if normalize_column_name(name) not in used]
    if len(names) * len(table) > MAX_CELLS:
        notes.append(
            f"{table.name} has over {MAX_CELLS:,} cells, so the matched data omit the "
            f"{format_count(len(unused_names), 'column')} that the study does not use."
        )
        names, unused_names = [name for name in names if name not in unused_names], []
    used_names = [name for name in names if name not in unused_names]
    columns = _convert_columns(request, dataset, table, used_names)
    if unused_names:
        columns |= _read_unused_columns(request, dataset, unused_names)
    if omitted := list(dict.fromkeys(name for name in names if name not in columns)):
        notes.append(
            f"{table.name}: the matched data omit {format_count(len(omitted), 'column')} that "
            f"could not be read or named uniquely ({format_examples(omitted)})."
        )
    return pd.DataFrame(
        {name: columns[name] for name in names if name in columns}, copy=False
    ), notes


def _read_unused_columns(
    request: DataRequest, dataset: Dataset, names: list[str]
) -> dict[str, pd.Series]:
    """Read `names` together. If that fails, bisect them to isolate the unreadable ones."""
    table_request = build_table_requests(request)[request.unit]
    with suppress(DataError):
        table = assemble_table(table_request.spec, table_request.columns | {*names}, request.unit)
        return _convert_columns(request, dataset, table, names)
    if not (middle := len(names) // 2):
        return {}
    first, second = (
        _read_unused_columns(request, dataset, half) for half in (names[:middle], names[middle:])
    )
    return first | second


def _convert_columns(
    request: DataRequest, dataset: Dataset, table: Table, names: list[str]
) -> dict[str, pd.Series]:
    table = call_interruptibly(_select_unit_rows, request, dataset, table)

    def convert_if_valid(name: str) -> pd.Series | None:
        with suppress(DataError, KeyError, pa.ArrowException):  # KeyError: it was not requested.
            return _convert_column(table, name)
        return None

    columns = zip(names, map_threads(convert_if_valid, names), strict=True)
    return {name: column for name, column in columns if column is not None}


def _select_unit_rows(request: DataRequest, dataset: Dataset, table: Table) -> Table:
    """Return a row per unit. A further column can add rows, and a query can reorder them."""
    unit = request.unit
    is_retained = evaluate_filter(unit, request.entities[unit].where, table, ValidationLog())
    table = table.drop_rows(~is_retained)
    key_columns = [table.get_column(name) for name in get_key_columns(request, unit)]
    keys = build_key_frame(key_columns, np.arange(len(table)))
    unit_keys = dataset.keys[unit].take(dataset.units.input_order).reset_index(drop=True)
    if keys.equals(unit_keys):
        return table
    labelled_keys = keys.convert_dtypes().astype(str).assign(**{"": np.arange(len(keys))})
    rows = unit_keys.convert_dtypes().astype(str).merge(labelled_keys)[""].to_numpy()
    if len(rows) != len(unit_keys):
        raise DataError(f"{table.name} lacks some of the units.")
    return table.take_rows(rows)


def _convert_column(table: Table, name: str) -> pd.Series:
    column = table.get_column(name)
    try:
        parsed = parse_column(column)
    except DataError:  # Every value is missing.
        return pd.Series(np.full(len(table), np.nan))
    if column.is_factor:
        dictionary = table.arrays[table.get_column_index(name)].dictionary
        levels = pc.unique(pc.utf8_trim_whitespace(dictionary.cast(pa.string()))).drop_null()
        codes = pc.index_in(parsed.values.cast(pa.string()), levels).fill_null(-1)
        return pd.Series(pd.Categorical.from_codes(np.asarray(codes), levels.to_pylist()))
    is_labelled = bool(column.value_labels) and (
        np.array_equal(parsed.find_labelled_rows(), parsed.is_present)
    )
    if parsed.is_categorical or is_labelled:
        return pd.Series(parsed.encode_categories())
    values = parsed.values
    if is_text(values) and (table.delimiter or parsed.is_numeric):
        with suppress(DataError):  # Ambiguous separators and dates remain text.
            values = _infer_type(parsed)
    if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        dtype = _NULLABLE_TYPES[np.dtype(values.type.to_pandas_dtype()).kind]
        return values.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(dtype))
    return values.to_pandas()


def _infer_type(parsed: ParsedColumn) -> pa.Array:
    """Convert the cells of a text file. Codes with leading zeros remain text."""
    texts = parsed.values
    if (integers := parse_exact_integers(texts)) is not None:
        return integers
    if (temporal := parse_temporal_text(parsed.column, texts)) is not None:
        return temporal
    digits = texts.filter(pc.ascii_is_decimal(texts))  # It spares a column of floats the pattern.
    is_code = not parsed.is_numeric and match_pattern(digits, r"^(0\d+|\d{19,})$").any()
    if not (is_code or parsed.is_non_numeric.any()):
        return pa.array(parsed.numbers.values)
    words = pc.utf8_lower(texts)
    is_boolean = set(pc.unique(words).drop_null().slice(0, 3).to_pylist()) <= BOOLEAN_WORDS.keys()
    return pc.equal(words, "true") if is_boolean else texts
