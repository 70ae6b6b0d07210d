"""In-memory tables, and the conversion of Python and pandas values to Arrow arrays."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rpsm_bridge.data.table import (
    ROW_NAMES,
    RequestedColumns,
    Table,
    convert_objects,
    select_columns,
)
from rpsm_bridge.runtime.arrays import Floats

SECONDS_PER_DAY = 86_400


def convert_values(values: Sequence[Any]) -> pa.Array:
    """Convert Python objects to one Arrow type. A time of day is the duration since midnight."""
    types = set(map(type, values)) - {type(None)}

    def has_only(*bases: type) -> bool:
        return bool(types) and all(issubclass(value_type, bases) for value_type in types)

    if types & {list, dict, set, np.ndarray}:
        return build_nested_array(len(values))
    if has_only(timedelta, np.timedelta64, time):
        durations = [
            datetime.combine(date.min, value, None) - datetime.min
            if isinstance(value, time)
            else value
            for value in values
        ]
        return pa.array(pd.to_timedelta(durations).as_unit("us"))
    if has_only(date) and types != {date}:
        is_naive = {getattr(value, "tzinfo", None) is None for value in values if value}
        if len(is_naive) > 1:  # Arrow would assume UTC; the date parser reports the mixture.
            return convert_objects([value and str(value) for value in values])
        values = [
            datetime.combine(value, time()) if type(value) is date else value for value in values
        ]
        return pa.array(values)
    return pa.array(values) if has_only(bytes) else convert_objects(values)


def build_nested_array(row_count: int) -> pa.Array:
    """Represent a non-scalar column. `Table.get_column` rejects it only if the study uses it."""
    return pa.nulls(row_count, pa.list_(pa.string()))


def convert_durations(seconds: Floats) -> pa.Array:
    """Convert seconds to Arrow durations, with null for NaN and infinity."""
    is_missing = ~np.isfinite(seconds)
    microseconds = np.round(np.where(is_missing, 0, seconds) * 1e6)
    return pa.array(microseconds, mask=is_missing).cast(pa.int64(), safe=False).cast("duration[us]")


def convert_timestamps(unix_seconds: Floats, time_zone: str | None = None) -> pa.Array:
    """Convert seconds since 1970 to Arrow timestamps."""
    return convert_durations(unix_seconds).view(pa.timestamp("us", time_zone))


def convert_dates(unix_seconds: Floats) -> pa.Array:
    """Convert seconds since 1970 to dates, or to timestamps if any value has a time of day."""
    timestamps = convert_timestamps(unix_seconds)
    has_time = (unix_seconds[np.isfinite(unix_seconds)] % SECONDS_PER_DAY).any()
    return timestamps if has_time else timestamps.cast(pa.date32())


def convert_pandas_column(values: pd.Series | pd.Index) -> pa.Array:
    """Convert a pandas column to Arrow. A categorical column becomes a dictionary array."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, levels = values.array.codes, values.dtype.categories
        return pa.DictionaryArray.from_arrays(
            codes, convert_values(levels.tolist()), mask=codes < 0
        )
    non_arrow_dtypes = (pd.SparseDtype, pd.PeriodDtype, pd.IntervalDtype)
    if values.dtype == object or isinstance(values.dtype, non_arrow_dtypes):
        return convert_values(values.astype(object).where(pd.notna(values), None).tolist())
    return pa.array(values, from_pandas=True)


def normalize_arrow_array(values: pa.Array) -> pa.Array:
    """Replace Arrow's alternative layouts with the types that `Table.get_column` accepts."""
    value_type = values.type
    if pa.types.is_dictionary(value_type):
        chunks = [
            pa.DictionaryArray.from_arrays(
                chunk.indices.cast(pa.int32()), normalize_arrow_array(chunk.dictionary)
            )
            for chunk in getattr(values, "chunks", [values])
        ]
        if len(chunks) <= 1:
            return chunks[0] if chunks else pa.array([], pa.string())
        # Each chunk has its own levels.
        decoded = pa.chunked_array([chunk.dictionary_decode() for chunk in chunks])
        return decoded.dictionary_encode().combine_chunks()
    if pa.types.is_string_view(value_type):
        return values.cast(pa.large_string())
    if pa.types.is_float16(value_type):
        return values.cast(pa.float32())
    if "binary" in str(value_type) and not pa.types.is_nested(value_type):
        try:
            return values.cast(pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:  # Binary keys, such as UUIDs, are not UTF-8.
            items = values.to_pylist()
            return pa.array([None if item is None else item.hex() for item in items], pa.string())
    if pa.types.is_time(value_type) or isinstance(
        value_type, pa.BaseExtensionType | pa.RunEndEncodedType
    ):
        return convert_values(values.to_pylist())
    return values


def read_records(
    records: Sequence[Mapping[Any, Any]], requested_columns: RequestedColumns
) -> Table:
    """Read one mapping per row. An absent key is a missing value."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    header = [str(key) for key in keys]
    arrays = {
        index: convert_values([record.get(keys[index]) for record in records])
        for index in select_columns(header, requested_columns)
    }
    return Table(header, arrays)


def read_graph(graph: Any, requested_columns: RequestedColumns) -> Table:
    """Read the edges of a networkx graph, with their nodes as `source` and `target`."""
    records = [
        attributes | {"source": source, "target": target}
        for source, target, attributes in graph.edges(data=True)
    ]
    if not records:
        return Table(["source", "target"], dict.fromkeys((0, 1), pa.nulls(0)))
    return read_records(records, requested_columns)


def get_index_column_name(
    index_name: object, header: Sequence[str], requested_columns: RequestedColumns
) -> str | None:
    """Return the column name of a frame's index, or None if the index is not a column.

    An unnamed index is `row_name`, and only on request. A column of the same name has priority.
    """
    name = ROW_NAMES if index_name is None else str(index_name)
    is_unused = index_name is None and not select_columns([name], requested_columns or ())
    return None if is_unused or select_columns(header, [name]) else name


def read_pandas(frame: pd.DataFrame, requested_columns: RequestedColumns) -> Table:
    """Read the columns and index levels of a pandas frame."""
    column_names = [str(name) for name in frame.columns]
    header, levels = column_names.copy(), {}
    for level, index_name in enumerate(frame.index.names):
        if name := get_index_column_name(index_name, column_names, requested_columns):
            levels[len(header)] = level
            header.append(name)
    arrays = {
        index: convert_pandas_column(
            frame.index.get_level_values(levels[index]) if index in levels else frame.iloc[:, index]
        )
        for index in select_columns(header, requested_columns)
    }
    return Table(header, arrays)


def read_polars(frame: Any, requested_columns: RequestedColumns) -> Table:
    """Read a Polars frame. Its Object columns would export to Arrow as memory addresses."""
    arrays = {}
    for index in select_columns(frame.columns, requested_columns):
        series = frame.to_series(index)
        # Arrow has no 128-bit integers either.
        is_object = series.dtype.is_object() or str(series.dtype).endswith("Int128")
        arrays[index] = convert_values(series.to_list()) if is_object else series.to_arrow()
    return Table(frame.columns, arrays)
