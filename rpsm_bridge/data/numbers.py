"""Parsing of numbers from text: decimal and thousands separators, signs, currencies and units."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.batches import get_text_buffers, iterate_batches, transform_batches
from rpsm_bridge.data.table import Column, Table, convert_mask, is_text, set_null_where
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Floats

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
SAMPLE_SIZE = 1000
CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY"
    r"|BRL|MXN|ZAR|KRW|HKD|SGD|IDR|KES|NGN|Rs\.?|Fr\.|kr\.?|zł|Kč|元|円|원"
)
# Single letters other than g, h, l, m and s are excluded: `2a` and `3B` are category codes.
UNIT = (
    rf"{CURRENCY}|%|‰|°[CF]?|(?:[kmμn]?g|[kcmμn]?m[23]?|[mdμ]?[lL]|[mμn]?mol|I?U)(?:/\pL+[23]?)?"
    r"|h|m?s|(?i:kg|km|cm|lbs?|oz|ft|mi|mph|mmHg|bpm|kcal|kWh|ha|(?:sec|min|hr|wk|yr|second|minute"
    r"|hour|day|week|month|year|mile|acre|point|dollar|euro)s?|percent)"
)
DIGITS = r"(?:\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?:[eE][+-]?\d+)?"


class ParsedNumbers(NamedTuple):
    """`values` is NaN for missing and non-numeric text. `unit` is the removed affix, if any."""

    values: Floats
    unit: str = ""


def match_pattern(texts: pa.Array, pattern: str) -> Bools:
    """Return which of `texts` match the case-insensitive RE2 `pattern`. Nulls do not match."""
    return convert_mask(pc.match_substring_regex(texts, pattern, ignore_case=True))


def normalize_width(texts: pa.Array) -> pa.Array:
    """Return `texts` in NFKC, except those in which a superscript would become another digit."""
    return pc.if_else(match_pattern(texts, r"\d\p{No}"), texts, pc.utf8_normalize(texts, "NFKC"))


def parse_numbers(column: Column, texts: pa.Array, allow_any_unit: bool = False) -> ParsedNumbers:
    """Parse plain and formatted numbers.

    Parameters
    ----------
    column
        Supplies the `decimal` setting, and the other columns as evidence in its absence.
    texts
        The column's trimmed strings, with null for missing values.
    allow_any_unit
        Whether any alphabetic prefix or suffix is a unit, not only those in `UNIT`.

    Returns
    -------
    ParsedNumbers
        A value whose unit differs from the column's most frequent unit is NaN.

    Raises
    ------
    DataError
        If a separator can be either the decimal or the thousands separator.
    """
    if (numbers := _cast_plain_numbers(column, texts)) is not None:
        return ParsedNumbers(numbers)
    distinct = pc.unique(texts).drop_null()
    indices = np.asarray(pc.index_in(texts, distinct).fill_null(-1))
    normalized = pc.replace_substring_regex(normalize_width(distinct), "[\u2212\u2013]", "-")
    digits, units = _split_units(pc.replace_substring(normalized, "\u2019", "'"), allow_any_unit)
    decimal = column.table.spec.decimal or _infer_decimal_separator(column, digits, indices)
    separator = "[, ']" if decimal == "." else "[. ']"
    # Groups of two digits before the last group are the Indian convention: 12,34,567.
    groups = rf"(\d{{0,2}}({separator}\d{{3}})+|\d?(,\d\d)+,\d{{3}})"
    is_grouped = match_pattern(digits, rf"^[+-]?[1-9]{groups}({re.escape(decimal)}\d*)?$")
    digits = pc.if_else(is_grouped, pc.replace_substring_regex(digits, separator, ""), digits)
    if decimal == ",":
        digits = set_null_where(digits, match_pattern(digits, r"\."))
        digits = pc.replace_substring(digits, ",", ".")
    digits = set_null_where(digits, ~match_pattern(digits, NUMBER))
    numbers = digits.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    unit = ""
    if (has_unit := ~np.isnan(numbers) & match_pattern(units, ".")).any():
        stems = pc.replace_substring_regex(units, r"^(\pL{2,})s$", r"\1")
        counts = pc.value_counts(stems.filter(has_unit))
        stem = counts.field("values")[int(np.argmax(counts.field("counts")))]
        is_consistent = convert_mask(pc.equal(stems, stem))
        unit = min(pc.unique(units.filter(is_consistent)).to_pylist())
        # 0.5 beside 12%, or 180 beside 1.8 m, may be on another scale. Money has one scale.
        is_currency = match_pattern(pa.array([unit]), f"^({CURRENCY})$")[0]
        numbers[~(is_consistent | (numbers == 0) | (is_currency & ~has_unit))] = np.nan
    return ParsedNumbers(np.append(numbers, np.nan)[indices], unit)


def _cast_plain_numbers(column: Column, texts: pa.Array) -> Floats | None:
    """Fast path. Return None unless all values are plain numbers and a point is a decimal point."""
    sample, decimal = texts.slice(0, SAMPLE_SIZE), column.table.spec.decimal
    try:
        sample.cast(pa.float64())  # A failing cast of the whole column is slow.
        floats = transform_batches(lambda batch: batch.cast(pa.float64()), texts)
    except pa.ArrowInvalid:
        return None
    numbers: Floats = floats.to_numpy(zero_copy_only=False)
    if decimal == "." or (not decimal and _count_decimal_evidence(sample)["."]):
        return numbers
    # Searching the data buffers is over ten times faster than searching each value.
    buffers = map(get_text_buffers, iterate_batches(texts))
    has_point = any(b"." in bytes(data[offsets[0] : offsets[-1]]) for offsets, data in buffers)
    return None if has_point else numbers


def _split_units(texts: pa.Array, allow_any_unit: bool) -> tuple[pa.Array, pa.Array]:
    """Return the signed digits and the unit of each text. Non-matching texts are unchanged."""
    any_unit = r"|\pL[\pL./]*" if allow_any_unit else ""
    # Accounting formats write -5 as (5) or 5-.
    texts = pc.replace_substring_regex(texts, r"^([^\d(]*)\(([^()]*\d[^()]*)\)$", r"-\1\2")
    texts = pc.replace_substring_regex(texts, r"^(.*\d)-$", r"-\1")
    parts = pc.extract_regex(
        texts,
        rf"^(?P<sign>[+-]?)(?:(?P<prefix>{CURRENCY}{any_unit}) ?)?(?P<inner_sign>-?)"
        rf"(?P<digits>{DIGITS}) ?(?P<suffix>{UNIT}{any_unit})?$",
    )
    sign, prefix, inner_sign, digits, suffix = parts.flatten()
    empty = pa.scalar("", texts.type)
    return (
        pc.coalesce(pc.binary_join_element_wise(sign, inner_sign, digits, empty), texts),
        pc.binary_join_element_wise(prefix, suffix, empty),
    )


def _count_decimal_evidence(texts: pa.Array) -> dict[str, int]:
    """Count, for each decimal separator, the values that are valid only with that separator."""
    counts = {}
    for decimal, thousands in (".,", ",."):
        grouped = rf"[1-9]\d{{0,2}}([{thousands} ']\d{{2,3}})*[{thousands} ']\d{{3}}"
        pattern = (
            rf"^[+-]?((0?|\d{{4,}}|{grouped})[{decimal}]\d+|\d+[{decimal}](\d\d?|\d{{4,}}|\d+e.+)"
            rf"|[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})+[{thousands}]\d{{3}})$"
        )
        counts[decimal] = int(match_pattern(texts, pattern).sum())
    return counts


def _find_table_separators(table: Table) -> set[str]:
    """Return the decimal separators that the first rows of the table's text columns prove."""
    separators = set()
    for values in filter(is_text, table.arrays.values()):
        sample = pc.utf8_trim_whitespace(values.slice(0, SAMPLE_SIZE))
        counts = _count_decimal_evidence(_split_units(sample, allow_any_unit=False)[0])
        separators |= {separator for separator, count in counts.items() if count}
    return separators


def _infer_decimal_separator(column: Column, digits: pa.Array, indices: np.ndarray) -> str:
    """Infer the separator from the column, else from the table, else from the delimiter.

    `digits` holds the column's distinct values, and `indices` maps each row to one of them.
    """
    allows_comma = column.table.delimiter in (";", "\t", "|")
    counts = _count_decimal_evidence(digits)
    if counts[","] and counts[","] >= counts["."]:
        # `1,3` and `2,5` can also be the responses to a multiple-choice question.
        is_code_list = match_pattern(digits, r"^[1-9](,[1-9])*$").all()
        return "." if is_code_list and not allows_comma else ","
    is_ambiguous = match_pattern(digits, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    if counts["."] or not is_ambiguous.any():
        return "."
    if len(separators := _find_table_separators(column.table)) == 1:
        return separators.pop()
    if not allows_comma and not separators:
        # A fixed number of decimals would write 950 as 950.000, so 950 implies digit grouping.
        suggests_grouping = match_pattern(digits, r"^[+-]?\d{3}$").any()
        has_comma = match_pattern(digits.filter(is_ambiguous), ",")
        if has_comma.all() if suggests_grouping else not has_comma.any():
            return "."
    rows = np.append(is_ambiguous, False)[indices]
    raise DataError(
        f"{column}: the separator can mark decimals or thousands in {column.format_rows(rows)}. "
        "Set `decimal: '.'` or `decimal: ','`."
    )
