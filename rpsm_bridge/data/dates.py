"""Parsing of dates and durations from text, and their conversion to days."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.numbers import SAMPLE_SIZE, match_pattern
from rpsm_bridge.data.table import Column, convert_mask
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Floats

SECONDS_PER_DAY = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[ -]\pL{{3,9}}[ -]\d{{4}}|\d\d?[ -]?{MONTH}[ -]?\d\d(\d\d)?|{MONTH} \d\d?,? \d{{4}})"
    r"([ T:]|$)"
)
# The string forms of pandas.Timedelta, datetime.timedelta, and a time of day.
DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
)
UNAMBIGUOUS_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y")
MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y")
TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def convert_to_days(values: pa.Array) -> Floats:
    """Return dates as days since 1970-01-01, and durations and times of day as days."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    integer_type = pa.int32() if pa.types.is_time32(values.type) else pa.int64()
    ticks = values.cast(integer_type).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    days: Floats = ticks / TICKS_PER_SECOND[values.type.unit] / SECONDS_PER_DAY
    return days


def parse_temporal_text(column: Column, texts: pa.Array) -> pa.Array | None:
    """Return timestamps or durations if most of `texts` have that form, and otherwise None.

    Raises
    ------
    DataError
        If some values are invalid, or the order of day and month is ambiguous.
    """
    sample = texts.drop_null().slice(0, SAMPLE_SIZE)
    if match_pattern(sample, DURATION).mean() > 0.5:
        return _parse_durations(column, texts)
    date_format = column.table.spec.date_format
    if date_format:
        with suppress(ValueError, re.error):
            datetime.strptime(sample[0].as_py(), date_format)
            return parse_dates(column, texts, date_format)
    if match_pattern(sample, DATE).mean() > 0.5:
        # ISO dates may share a table with a column that needs `date_format`.
        is_iso = match_pattern(sample, r"^\d{4}-").all()
        return parse_dates(column, texts, None if is_iso else date_format)
    return None


def _parse_durations(column: Column, texts: pa.Array) -> pa.Array:
    fields = pd.Series(texts.to_pandas()).str.extract(DURATION)
    is_present = convert_mask(texts.is_valid())
    is_invalid = is_present & fields["hours"].isna().to_numpy()
    has_seconds = fields["seconds"].str.len().gt(0).to_numpy()
    if has_seconds.any():
        is_invalid |= is_present & ~has_seconds  # Beside 1:02:03, 12:30 may be minutes and seconds.
    if is_invalid.any():
        raise DataError(
            f"{column} contains durations, but not in the form hours:minutes:seconds in "
            f"{column.format_rows(is_invalid)}. Correct these values or list them under `missing`."
        )
    parts = fields.drop(columns="sign").replace("", None).astype(float).fillna(0).to_numpy()
    signs = np.where(fields["sign"] == "-", -1, 1)
    seconds = parts[:, 0] * SECONDS_PER_DAY + signs * (parts[:, 1:] @ [3600, 60, 1])
    return pa.array(np.rint(seconds * 1e6).astype(np.int64), pa.duration("us"), mask=~is_present)


def parse_dates(column: Column, texts: pa.Array, date_format: str | None) -> pa.Array:
    """Parse the strings of a column as timestamps.

    Parameters
    ----------
    column
        The source column, for error messages.
    texts
        Its trimmed strings, with null for missing values.
    date_format
        A `strptime` format, or None to infer it.

    Returns
    -------
    pyarrow.Array
        Timestamps, in UTC if the strings have a time zone.

    Raises
    ------
    DataError
        If a value is invalid, only some values have a time zone, or the order of day and month
        is ambiguous.
    """
    for time_zone in () if date_format else (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            texts.slice(0, 100).cast(pa.timestamp("us", time_zone))
            return texts.cast(pa.timestamp("us", time_zone))
    distinct = pc.unique(texts).drop_null()
    indices, strings = pc.index_in(texts, distinct), pd.Series(distinct.to_pandas())
    has_zone = match_pattern(distinct, r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$")
    if has_zone.any() and not has_zone.all():
        rows = convert_mask(pa.array(has_zone == (has_zone.mean() < 0.5)).take(indices))
        raise DataError(
            f"{column} gives a time zone in some rows only: see {column.format_rows(rows)}."
        )
    # pandas would parse `now` as the current time, and a bare month as its first day.
    strings = strings.where(strings.str.contains(r"\d" if date_format else r"\d.{5,}\d"))
    is_utc = bool(has_zone.any())
    if date_format:
        try:
            candidates = [pd.to_datetime(strings, format=date_format, errors="coerce", utc=is_utc)]
        except (ValueError, re.error) as error:
            raise DataError(f"{column}: `date_format` is not valid: {error}.") from None
    else:
        # The families are never mixed: a spreadsheet that converts only some dates of a column
        # to ISO form has usually swapped their day and month.
        candidates = [
            _parse_format_family(strings, day_formats, is_utc)
            for day_formats in (UNAMBIGUOUS_FORMATS, DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS)
        ]
    dates = min(candidates, key=lambda candidate: candidate.isna().sum())
    if dates.hasnans:
        rows = convert_mask(pa.array(dates.isna()).take(indices))
        raise DataError(
            f"{column} has text that cannot be read as a date in {column.format_rows(rows)}. "
            "Write dates as 2024-01-31, or set their format, as in `date_format: '%d/%m/%y'`."
        )
    if any(not candidate.hasnans and not candidate.equals(dates) for candidate in candidates):
        day_first, month_first = (
            _find_format(strings[0], day_formats)
            for day_formats in (DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS)
        )
        raise DataError(
            f"{column}: dates such as {strings[0]!r} could have the day or the month first. "
            f"Set `date_format: '{day_first}'` or `date_format: '{month_first}'`."
        )
    return pa.array(dates).take(indices)


def _parse_format_family(strings: pd.Series, day_formats: Sequence[str], is_utc: bool) -> pd.Series:
    """Apply the format of the first unparsed string repeatedly. Unparsed strings are NaT."""
    dates = pd.Series(pd.NaT, strings.index, "datetime64[us, UTC]" if is_utc else "datetime64[us]")
    date_format = "ISO8601" if day_formats is UNAMBIGUOUS_FORMATS else None
    remaining = strings.dropna()
    while len(remaining):
        if not (date_format := date_format or _find_format(remaining.iloc[0], day_formats)):
            break
        parsed = pd.to_datetime(remaining, format=date_format, errors="coerce", utc=is_utc).dropna()
        if parsed.empty and date_format != "ISO8601":
            break
        dates[parsed.index] = parsed.dt.as_unit("us")
        remaining, date_format = remaining.drop(parsed.index), None
    return dates


def _find_format(text: str, day_formats: Sequence[str]) -> str | None:
    for day_format, time_format in product(day_formats, TIME_FORMATS):
        with suppress(ValueError):
            datetime.strptime(text, day_format + time_format)
            return day_format + time_format
    return None
