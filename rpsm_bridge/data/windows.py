"""Cutoffs and look-back windows, brought to the integer scale of the link times."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rpsm_bridge.data.numbers import NUMBER
from rpsm_bridge.data.table import Table
from rpsm_bridge.data.times import Times, read_times
from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.runtime.arrays import Ints

SPAN = r"(\d+(?:\.\d+)?)\s*(second|minute|hour|day|week|month|year)s?"


def parse_fixed_cutoff(text: str, unit: str) -> Times:
    with suppress(DataError):
        fixed = read_times(Table(["cutoff"], {0: pa.array([text])}).get_column("cutoff"))
        if not fixed.is_missing.any():
            return replace(fixed, origin="`cutoff`")
    raise StudyError(
        f"`cutoff` is {text!r}. It must be a date written as 2024-01-31, a number, or a column "
        f"of the unit, as in {unit}.enrolled_on."
    )


def parse_lookback(value: Any) -> float | timedelta | pd.DateOffset | None:
    if value is None or (isinstance(value, timedelta) and value > timedelta(0)):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(NUMBER, text) and 0 < float(text) < 2**62:
        return int(float(text)) if float(text).is_integer() else float(text)
    if (span := re.fullmatch(SPAN, text)) and 0 < (amount := float(span[1])) < 1e8:
        if span[2] not in ("month", "year"):
            return timedelta(**{f"{span[2]}s": amount})
        if amount.is_integer():
            return pd.DateOffset(months=int(amount) * (12 if span[2] == "year" else 1))
    raise StudyError(
        f"`lookback` is {str(value)!r}. It must be a positive number, or a span such as "
        "'90 days', '6 months' or '2 years'."
    )


def compute_windows(
    cutoffs: Times, lookback: Any, times: Mapping[str, Times]
) -> tuple[tuple[Ints, Ints], dict[str, Ints]]:
    """Each unit's window, and link_times relationship's times, as comparable integers."""
    for link_times in times.values():
        if link_times.scale != cutoffs.scale and len(link_times.values):
            hint = (
                "If the numbers stand for dates, write them as 2024-01-31 or set `date_format`."
                if "numbers" in (link_times.scale, cutoffs.scale)
                else "Give both a time zone, as in 2024-01-31T00:00Z, or neither."
            )
            raise DataError(
                f"{link_times.origin} holds {link_times.scale}, but {cutoffs.origin} holds "
                f"{cutoffs.scale}. {hint}"
            )
    end = cutoffs.values
    if lookback is None:
        start = end
    elif isinstance(lookback, int | float) != (cutoffs.scale == "numbers"):
        form = "a plain number" if cutoffs.scale == "numbers" else "a span such as '90 days'"
        raise DataError(f"The times are {cutoffs.scale}, so `lookback` must be {form}.")
    elif cutoffs.scale == "numbers":
        start = end - lookback
        # Rounded so that 0.3 less 0.1 is the 0.2 that a row may hold.
        start = np.char.mod("%.15g", start).astype(float) if start.dtype.kind == "f" else start
    else:
        try:
            earlier = pd.DatetimeIndex(end.view("datetime64[us]")) - lookback
        except OverflowError, ValueError:
            raise DataError("`lookback` reaches back too far. Shorten it or remove it.") from None
        start = earlier.as_unit("us").to_numpy().view(np.int64)
    arrays = [start, end, *(link_times.values for link_times in times.values())]
    if any(array.dtype.kind == "f" for array in arrays):
        arrays = [_convert_to_ordered_integers(array) for array in arrays]
    if lookback is None:
        arrays[0] = np.full(len(end), np.iinfo(np.int64).min)
    return (arrays[0], arrays[1]), dict(zip(times, arrays[2:], strict=True))


def _convert_to_ordered_integers(numbers: np.ndarray) -> Ints:
    """Integers in the same order as the floats. The bits of a positive float sort as it does."""
    return np.abs(numbers.astype(np.float64)).view(np.int64) * np.where(numbers < 0, -1, 1)
