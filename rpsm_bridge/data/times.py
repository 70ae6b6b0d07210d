"""Conversion of `time` and `cutoff` columns to one comparable scale."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.dates import convert_to_days, parse_dates
from rpsm_bridge.data.keys import parse_exact_integers
from rpsm_bridge.data.numbers import NUMBER, match_pattern
from rpsm_bridge.data.table import Column, convert_mask, is_date, is_text
from rpsm_bridge.data.values import ParsedColumn, mask_missing
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools

Scale = Literal["numbers", "dates", "dates with a time zone"]


@dataclass(frozen=True)
class Times:
    """Numbers as given, or microseconds since 1970. Missing values are stored as 0."""

    values: np.ndarray
    is_missing: Bools
    scale: Scale
    origin: str


def read_times(column: Column) -> Times:
    """Parse `column` as dates or numbers. Durations become numbers of days.

    Raises
    ------
    DataError
        If a value is invalid or ambiguous.
    """
    values = mask_missing(column)
    scale: Scale = "numbers"
    date_format = column.table.spec.date_format
    if not pa.types.is_temporal(values.type):
        if date_format or (is_text(values) and not _has_leading_number(values)):
            values = parse_dates(column, values.cast(pa.string()), date_format)
        elif not pa.types.is_integer(values.type):
            values = _parse_numeric_times(column, values)
    if is_date(values):
        time_zone = getattr(values.type, "tz", None)
        scale = "dates with a time zone" if time_zone else "dates"
        values = values.cast(pa.timestamp("us", time_zone), safe=False)
    elif pa.types.is_temporal(values.type):
        values = pa.array(convert_to_days(values), from_pandas=True)
    if not pa.types.is_floating(values.type):
        values = values.cast(pa.int64(), safe=False)
    return Times(
        np.asarray(values.fill_null(0)), convert_mask(values.is_null()), scale, str(column)
    )


def _has_leading_number(texts: pa.Array) -> bool:
    first_text = pc.replace_substring(texts.drop_null().slice(0, 1), ",", ".")
    return bool(match_pattern(first_text, NUMBER).all())


def _parse_numeric_times(column: Column, values: pa.Array) -> pa.Array:
    if is_text(values) and (integers := parse_exact_integers(values)) is not None:
        return integers
    parsed = ParsedColumn(column, values, is_categorical=False, is_numeric=False)
    if (is_invalid := parsed.is_non_numeric).any():
        raise DataError(
            f"{column} mixes numbers with other text in {column.format_rows(is_invalid)}."
        )
    return pa.array(parsed.numbers.values, from_pandas=True)
