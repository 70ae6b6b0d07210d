"""Detection of undeclared missing-value codes, such as -99 and 9999, in numeric columns."""

import re

import numpy as np

from rpsm_bridge.data.table import Column
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Floats

# Survey conventions: 99, 998, 9997, 999.9, 777, 8888 and their negatives; -1 and -7 to -9.
SENTINEL_PATTERN = r"-?(9+[6-9](\.9+)?|77+|88+)|-[1789]"
MIN_VALID_COUNT = 10
MAX_CODE_COUNT = 4
MAX_RATING = 5
MIN_RATING_CODE_COUNT = 5


def check_sentinels(column: Column, numbers: Floats) -> None:
    """Raise if the extreme values of a column are conventional codes, separated from the rest.

    Parameters
    ----------
    column
        Supplies `not_missing`, which lists the values to accept.
    numbers
        The column's values, with NaN for missing values.

    Raises
    ------
    DataError
        Names the codes, and the settings that declare them missing or valid.
    """
    if len(numbers) <= MIN_VALID_COUNT:
        return
    low_codes, valid = _split_extreme_codes(column, numbers, np.fmin)
    high_codes, valid = _split_extreme_codes(column, valid, np.fmax)
    if not (low_codes or high_codes):
        return
    valid = valid[~np.isnan(valid)]
    if len(valid) < MIN_VALID_COUNT or (low := valid.min()) == (high := valid.max()):
        return

    def is_sentinel(code: float) -> bool:
        gap, count = max(low - code, code - high), int((numbers == code).sum())
        if code == 9:
            is_rating = low >= 1 and high <= MAX_RATING and not (valid % 1).any()
            return bool(is_rating and count >= MIN_RATING_CODE_COUNT)
        if code == -1:
            # -1 is an ordinary value on a scale of integers that continues with 0 or 1.
            return bool(count > 1 and low >= 0 and (low > 2 or len(np.unique(valid % 1)) > 10))
        if code < 0 <= low and (count > 1 or code < -9):
            return True
        # Two-digit codes are also ordinary ages and percentages, so they need a wider gap.
        return bool(gap > (high - low) * (2 if abs(code) < 100 else 1))

    if codes := sorted(filter(is_sentinel, [*low_codes, *high_codes])):
        code_list = ", ".join(map(_format_code, codes))
        raise DataError(
            f"{column} has what may be a missing-value code in "
            f"{column.format_rows(np.isin(numbers, codes))}; its other values range from {low:g} "
            f"to {high:g}. Set `missing: {{{column.name}: [{code_list}]}}`, or "
            f"`not_missing: [{code_list}]` if the values are real."
        )


def _split_extreme_codes(
    column: Column, numbers: Floats, extreme: np.ufunc
) -> tuple[list[float], Floats]:
    """Remove successive extreme values while they match `SENTINEL_PATTERN`."""
    codes: list[float] = []
    while len(numbers) and len(codes) < MAX_CODE_COUNT:
        text = _format_code(code := float(extreme.reduce(numbers)))
        is_code = re.fullmatch(SENTINEL_PATTERN, text) or (code == 9 and not codes)
        if not is_code or (code < 0) != (extreme is np.fmin):
            break
        if text in column.table.spec.not_missing:
            break
        codes.append(code)
        numbers = numbers[numbers != code]
    return codes, numbers


def _format_code(code: float) -> str:
    """Seven significant digits remove the rounding error of a fractional float32."""
    return f"{code:.0f}" if code.is_integer() else f"{code:.7g}"
