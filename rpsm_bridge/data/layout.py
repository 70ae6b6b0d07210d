"""Removal of the rows around a table's data: units, totals and footnotes."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.numbers import UNIT, match_pattern, parse_numbers
from rpsm_bridge.data.table import MISSING_MARKERS, Column, Table, is_text, set_null_where
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count

SUMMARY_LABEL = r"^\s*((grand |sub-?)?totals?|sum|mean|average|median)\s*(:|\(.*\):?)?\s*$"
UNIT_CELL = rf"^\s*({UNIT}|-|\(\D*\)|\[\D*\]|[ymd]+[-/.][ymd]+[-/.][ymd]+)?\s*$"
FOOTNOTE = r"^\s*((data )?sources?:|notes?:|\*+ |©|```|\(\d+ rows?( affected)?\))"
MAX_FOOTER_ROWS = 10
# With fewer non-zero terms, an ordinary value can equal their sum by coincidence.
MIN_TERM_COUNT = 10
SAMPLE_ROWS = 50


def drop_non_data_rows(table: Table) -> Table:
    """Drop a leading row of units, leading or trailing totals, and trailing footnotes.

    Parameters
    ----------
    table
        A table without empty rows.

    Returns
    -------
    Table
        The data rows, with one entry in `notes` for each kind of row dropped.
    """
    if len(table) < 2:
        return table
    if _has_unit_row(table):
        table = _drop_rows(table, [0], "units")
    footer_start = max(len(table) - MAX_FOOTER_ROWS, 1)
    footer = np.array(
        [_get_texts(values, footer_start).to_pylist() for values in table.arrays.values()], object
    ).T
    # Text below the totals is a footnote whatever its wording, if it fills at most one cell.
    end = len(table)
    while end > footer_start and np.count_nonzero(footer[end - 1 - footer_start]) <= 1:
        end -= 1
    for index in range(footer_start, min(end + 1, len(table))):
        is_labelled = _has_summary_label(table, index)
        if (
            (is_labelled or index == end - 1)
            and all(_has_summary_label(table, later) for later in range(index + 1, end))
            and _is_summary_row(table, index, is_labelled)
        ):
            return _drop_rows(table, list(range(index, len(table))), "totals or footnotes")
    for index in range(end, len(table)):
        if match_pattern(pa.array(footer[index - footer_start]), FOOTNOTE).any() and all(
            " " in "".join(row) for row in footer[index - footer_start + 1 :]
        ):
            table = _drop_rows(table, list(range(index, len(table))), "footnotes")
            break
    if _has_summary_label(table, 0) and _is_summary_row(table, 0, is_labelled=True):
        return _drop_rows(table, [0], "totals")
    return table


def _drop_rows(table: Table, indices: list[int], content: str) -> Table:
    is_dropped: Bools = np.zeros(len(table), bool)
    is_dropped[indices] = True
    note = f"{table.name}: dropped {format_count(len(indices), 'row')} of {content}."
    return replace(table.drop_rows(is_dropped), notes=[*table.notes, note])


def _get_texts(values: pa.Array, offset: int, length: int | None = None) -> pa.Array:
    """Return a short slice of a column of any type as trimmed strings, with "" for null."""
    cells = values.slice(offset, length)
    texts = [""] * len(cells)
    with suppress(pa.ArrowException):  # Table.get_column reports unsupported types.
        texts = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("").to_pylist()
    return pa.array(texts, pa.string())


def _has_unit_row(table: Table) -> bool:
    """Whether the first row has only units, and one of them heads a column of numbers."""
    columns = [_get_texts(values, 0, SAMPLE_ROWS) for values in table.arrays.values()]
    first_row = [cells[0].as_py() for cells in columns]
    # Compiling UNIT_CELL takes longer than reading a small table, and no unit starts with a digit.
    if any(re.match(r"-?[0-9]", cell) for cell in first_row):
        return False
    return any(
        cell and match_pattern(cells[1:], r"\d").mean() > 0.5
        for cell, cells in zip(first_row, columns, strict=True)
    ) and bool(match_pattern(pa.array(first_row), UNIT_CELL).all())


def _has_summary_label(table: Table, index: int) -> bool:
    """Whether row `index` has a label such as `Total` that is unique in its column."""
    for values in filter(is_text, table.arrays.values()):
        cell = values[index]
        is_label = re.fullmatch(SUMMARY_LABEL, cell.as_py() or "", re.IGNORECASE)
        if is_label and pc.sum(pc.equal(values, cell)).as_py() == 1:
            return True
    return False


def _parse_cells(table: Table, values: pa.Array) -> Floats:
    """Return `values` as numbers, with NaN for every other value."""
    with suppress(DataError):
        if is_text(values):
            texts = pc.utf8_trim_whitespace(values)
            is_missing = pc.is_in(texts, pa.array(["", *MISSING_MARKERS], texts.type))
            texts = set_null_where(texts, is_missing)
            return parse_numbers(Column(table, "", values), texts).values
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return np.asarray(values.cast(pa.float64(), safe=False))
    return np.full(len(values), np.nan)


def _is_summary_row(table: Table, index: int, is_labelled: bool) -> bool:
    """Whether a cell of row `index` is the sum of its column, or with a label, the mean.

    The terms are the rows above `index`, or all other rows if `index` is 0.
    """
    for values in table.arrays.values():
        if not is_labelled:
            # Avoid parsing whole columns: a total exceeds the sum of the rows just above it.
            offset = max(index - SAMPLE_ROWS, 0)
            sample = np.abs(_parse_cells(table, values.slice(offset, index + 1 - offset)))
            if not sample[-1] > 0.99 * np.nansum(sample[:-1]):
                continue
        numbers = _parse_cells(table, values)
        summary, terms = numbers[index], numbers[:index] if index else numbers[1:]
        terms = terms[~np.isnan(terms)]
        if not np.isfinite(summary) or not np.isfinite(terms).all() or not summary:
            continue
        # Displayed values are rounded, and their errors accumulate like a random walk.
        decimal_count = next((n for n in range(9) if (terms.round(n) == terms).all()), 9)
        tolerance = 10.0**-decimal_count * np.sqrt(len(terms)) if decimal_count else 0.0
        is_sum = np.isclose(summary, terms.sum(), rtol=1e-12, atol=tolerance)
        is_sum &= abs(summary) > 100 * tolerance or summary == terms.sum().round(decimal_count)
        if not is_labelled:
            # The largest term must be a minority of the sum, which excludes geometric growth.
            is_sum &= np.count_nonzero(terms) >= MIN_TERM_COUNT
            if is_sum and np.abs(terms).max() < 0.45 * abs(summary):
                return True
        elif np.count_nonzero(terms) >= 2 and (is_sum or _is_mean(summary, terms)):
            return True
    return False


def _is_mean(summary: float, terms: Floats) -> bool:
    tolerance = min(0.005, float(np.ptp(terms)) / 1000)
    return bool(tolerance and abs(summary - terms.mean()) <= tolerance)
