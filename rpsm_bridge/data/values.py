"""Conversion of columns to attributes, treatments and outcomes."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.batches import transform_batches
from rpsm_bridge.data.dates import convert_to_days, parse_temporal_text
from rpsm_bridge.data.keys import normalize_key, normalize_keys
from rpsm_bridge.data.numbers import NUMBER, ParsedNumbers, match_pattern, parse_numbers
from rpsm_bridge.data.sentinels import check_sentinels
from rpsm_bridge.data.table import (
    Column,
    convert_mask,
    has_only_visible_ascii,
    is_date,
    is_text,
    normalize_column_name,
    set_null_where,
)
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples

BOOLEAN_WORDS = {"true": 1.0, "false": 0.0}
BINARY_WORDS = {"yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0, **BOOLEAN_WORDS}
# Quantities that `parse_numbers` rejects, such as `1,2,3`, `11 stone` and `XAF 12.50`.
QUANTITY_PATTERN = (
    r"^([\p{Sc}(+\- ]*\p{Nd}[\p{Nd}.,'\pZ]*(%|\p{Sc}|\)|-| \pL{1,3})?"
    r"|\pL{3} \d+[.,]\d\d\d?|\d+[.,]\d+ ?\pL+)$"
)
# Above this count of levels, numbers that share an unknown suffix may be quantities.
MAX_SUFFIXED_LEVELS = 12


def mask_missing(column: Column) -> pa.Array:
    """Return the column's values, trimmed, with null for missing markers and declared codes."""
    values = column.values
    if is_text(values):
        values = transform_batches(partial(_mask_texts, column.missing_texts), values)
    if codes := column.missing_codes:
        codes += [str(code) for code, label in column.value_labels.items() if label in codes]
        texts = values.cast(pa.string())
        code_keys = pa.array([normalize_key(code) for code in codes])
        is_declared = convert_mask(pc.is_in(normalize_keys(texts), code_keys))
        numeric_codes = [float(code) for code in codes if re.fullmatch(NUMBER, code)]
        # A float32 column stores -99.9 as -99.90000153, also after a reader has widened it.
        numeric_codes += [
            float(np.float32(code))
            for code in numeric_codes
            if abs(code) < 1e38 and (values.type == pa.float32() or not code.is_integer())
        ]
        if numeric_codes and not pa.types.is_temporal(values.type):
            with suppress(DataError):  # An ambiguous separator matters only in a numeric column.
                numbers = parse_numbers(column, texts).values if is_text(values) else values
                is_declared = is_declared | np.isin(np.asarray(numbers), numeric_codes)
        values = set_null_where(values, is_declared)
    return values


def _mask_texts(missing_texts: list[str], texts: pa.Array) -> pa.Array:
    if not has_only_visible_ascii(texts):
        texts = pc.utf8_trim_whitespace(texts)
    is_missing = pc.is_in(texts, pa.array(missing_texts, texts.type))
    return set_null_where(texts, is_missing) if pc.any(is_missing).as_py() else texts


@dataclass(frozen=True)
class ParsedColumn:
    """A column's values with missing values masked, and the type that the study declares."""

    column: Column
    values: pa.Array
    is_categorical: bool
    is_numeric: bool

    @property
    def is_present(self) -> Bools:
        return convert_mask(self.values.is_valid())

    @property
    def is_non_numeric(self) -> Bools:
        return self.is_present & np.isnan(self.numbers.values)

    @cached_property
    def numbers(self) -> ParsedNumbers:
        """The values as floats, with NaN for missing values and non-numeric text."""
        values = self.values
        if is_text(values):
            numbers = parse_numbers(self.column, values, allow_any_unit=self.is_numeric)
        elif pa.types.is_temporal(values.type):
            numbers = ParsedNumbers(convert_to_days(values), "days")
        else:
            numbers = ParsedNumbers(
                values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            )
        if (is_infinite := np.isinf(numbers.values)).any():
            raise DataError(
                f"{self.column} is infinite in {self.column.format_rows(is_infinite)}. "
                "Correct these values or leave them blank."
            )
        return numbers

    def encode_categories(self, use_labels: bool = True) -> pd.Categorical:
        """Return the values with the observed levels, sorted as text."""
        texts = self.values.cast(pa.string())
        distinct = pc.unique(texts).drop_null()
        names = normalize_keys(distinct).to_pylist()
        if use_labels and (labels := self._normalize_labels()):
            names = [labels.get(name, name) for name in names]
        if {name.lower() for name in names} <= BOOLEAN_WORDS.keys():
            names = [name.lower() for name in names]
        return _build_categorical(names, np.asarray(pc.index_in(texts, distinct).fill_null(-1)))

    def _normalize_labels(self) -> dict[str, str]:
        labels = self.column.value_labels.items()
        return {normalize_key(str(code)): normalize_key(label) for code, label in labels}

    def find_labelled_rows(self) -> Bools:
        """Return which rows have a value label. None do if the column is declared `numeric`."""
        if self.is_numeric or not self.column.value_labels:
            return np.zeros(len(self.values), bool)
        codes = self.encode_categories(use_labels=False)
        return np.asarray(codes.isin(list(self._normalize_labels())))


def _build_categorical(names: list[str], indices: np.ndarray) -> pd.Categorical:
    """Return `names[indices]` with sorted, distinct levels. An index of -1 is missing."""
    codes, levels = pd.factorize(pd.Index(names, dtype=str), sort=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[indices], levels)


def parse_column(column: Column) -> ParsedColumn:
    """Mask the missing values of `column`. Raise `DataError` if all of its values are missing."""
    name, spec = normalize_column_name(column.name), column.table.spec
    values = mask_missing(column)
    if len(values) and values.null_count == len(values):
        raise DataError(f"{column} is blank in every row. Fill it, or leave it out of the study.")
    return ParsedColumn(
        column,
        values,
        name in map(normalize_column_name, spec.categorical),
        name in map(normalize_column_name, spec.numeric),
    )


def parse_attribute(
    parsed: ParsedColumn, log: ValidationLog, *, allow_sentinels: bool = False
) -> Floats | pd.Categorical:
    """Convert a confounder to numbers or categories.

    Parameters
    ----------
    parsed
        The result of `parse_column`.
    log
        Receives a note for each conversion.
    allow_sentinels
        Accept numbers that look like undeclared missing-value codes.

    Returns
    -------
    numpy.ndarray or pandas.Categorical
        Dates are days since 1970-01-01, and durations are days.

    Raises
    ------
    DataError
        If the type of the column or the meaning of a value is ambiguous.
    """
    column, is_labelled = parsed.column, parsed.find_labelled_rows()
    if parsed.is_categorical or (column.is_factor and not parsed.is_numeric):
        return _validate_categories(parsed, parsed.encode_categories(), log)
    if is_labelled.any():
        if (is_labelled == parsed.is_present).all():
            log.add_note(f"{column} has value labels, so it is categorical.")
            return parsed.encode_categories()
        raise _build_label_error(parsed, is_labelled)
    parsed = _convert_temporal_text(parsed)
    if not parsed.is_non_numeric.any():
        return parsed.numbers.values if allow_sentinels else _validate_numbers(parsed, log)
    categories = parsed.encode_categories()
    if (flags := _map_words(categories, BOOLEAN_WORDS)) is not None:
        return flags
    if parsed.is_numeric or _has_quantities(parsed):
        raise _build_text_error(
            parsed, "or list the column under `categorical`, or under `numeric` to remove a unit"
        )
    return _validate_categories(parsed, categories, log)


def _convert_temporal_text(parsed: ParsedColumn) -> ParsedColumn:
    """Return `parsed` with dates and durations converted from text to Arrow types."""
    if is_text(parsed.values):
        # Plain numbers are never dates, and this check is much cheaper than parsing.
        sample = parsed.values.drop_null().slice(0, 20)
        if not match_pattern(sample, NUMBER).all():
            temporal = parse_temporal_text(parsed.column, parsed.values)
            if temporal is not None:
                return ParsedColumn(parsed.column, temporal, False, parsed.is_numeric)
    return parsed


def _has_quantities(parsed: ParsedColumn) -> bool:
    """Whether a column that is not all numbers may still be meant as numbers."""
    numbers, unit = parsed.numbers
    distinct = pc.unique(parsed.values).drop_null()
    number_count = len(np.unique(numbers[~np.isnan(numbers)]))
    # A minority with a unit is a band among others: `1 year`, `2-5 years`, `over 5 years`.
    if number_count > (len(distinct) / 2 if unit else 0):
        return True
    if match_pattern(distinct, f"{NUMBER}|{QUANTITY_PATTERN}").mean() > 0.5:
        return True
    suffixes = pc.extract_regex(distinct, r"^[\d.,]+ ?(?P<suffix>\pL\D*)$").flatten()[0].drop_null()
    return len(suffixes) > MAX_SUFFIXED_LEVELS and len(pc.unique(suffixes)) == 1


def _validate_numbers(parsed: ParsedColumn, log: ValidationLog) -> Floats:
    """Return the numbers, after checking for undeclared missing codes and recording the unit."""
    numbers, unit = parsed.numbers
    if not pa.types.is_temporal(parsed.values.type):
        check_sentinels(parsed.column, numbers)
    if unit:
        unit = "days since 1970-01-01" if is_date(parsed.values) else unit
        log.add_note(f"{parsed.column} was read as numbers, in {unit}.")
    return numbers


def _validate_categories(
    parsed: ParsedColumn, categories: pd.Categorical, log: ValidationLog
) -> pd.Categorical:
    column = parsed.column
    if is_text(column.values) and parsed.values.null_count:
        _check_missing_markers(parsed, categories.categories, log)
    return categories if parsed.is_categorical else _merge_label_variants(column, categories, log)


def _check_missing_markers(parsed: ParsedColumn, levels: pd.Index, log: ValidationLog) -> None:
    """Count undeclared missing markers. Raise if `NA` can be a code, as for Namibia."""
    column = parsed.column
    texts = pc.utf8_trim_whitespace(column.values.filter(~parsed.is_present)).drop_null()
    markers = texts.filter(pc.invert(pc.is_in(texts, pa.array(["", *column.missing_codes]))))
    if not len(markers):
        return
    distinct = sorted(pc.unique(markers).to_pylist())
    if "NA" in distinct and levels.str.fullmatch("[A-Z]{2}").all():
        columns_with_marker = [
            values
            for values in filter(is_text, column.table.arrays.values())
            if pc.any(pc.equal(values, "NA")).as_py()
        ]
        if len(columns_with_marker) < 2:
            raise DataError(
                f"{column} has two-letter codes ({format_examples(levels)}), so 'NA' can be a "
                "code or a missing value. Set `not_missing: [NA]` or `missing: [NA]`."
            )
    log.add_note(
        f"{column}: {format_examples(distinct)} was read as blank in "
        f"{format_count(len(markers), 'row')}."
    )


def _normalize_label(label: str) -> str:
    """Return `label` without differences in case, character width, spacing and final period."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return folded[:-1] if folded.endswith(".") and folded[-2:-1].isalpha() else folded


def _merge_label_variants(
    column: Column, categories: pd.Categorical, log: ValidationLog
) -> pd.Categorical:
    """Merge levels with equal `_normalize_label` into their most frequent spelling."""
    levels = categories.categories
    folded = levels.map(_normalize_label)
    if not (is_duplicate := folded.duplicated(keep=False)).any():
        return categories
    if (folded.str.len() <= 2).all() and not folded.isin(BINARY_WORDS).any():
        # Case is significant in short codes, such as the genotypes AA, Aa and aa.
        raise DataError(
            f"{column} has short codes that differ only in case: "
            f"{format_examples(levels[is_duplicate])}. Use one spelling, or list the column "
            "under `categorical` to keep them distinct."
        )
    canonical_labels: dict[str, str] = {}
    for index in np.argsort(-categories.value_counts().to_numpy(), kind="stable"):
        canonical_labels.setdefault(folded[index], levels[index])
    log.add_note(
        f"{column}: {is_duplicate.sum():,} spellings that differ only in case, spacing or a final "
        f"period were merged into {format_count(folded[is_duplicate].nunique(), 'level')}.",
        examples=format_examples(levels[is_duplicate]),
    )
    return _build_categorical([canonical_labels[label] for label in folded], categories.codes)


def parse_treatment(parsed: ParsedColumn, treated: Any, log: ValidationLog) -> Floats:
    """Return 1 for treated rows, 0 for controls and NaN for missing values.

    `treated` is the study's setting: the value or label that is coded 1, or None.

    Raises
    ------
    DataError
        If the column is not binary, or `treated` does not identify one of its values.
    """
    if (flags := _encode_binary(parsed, treated, "treated")) is None:
        raise _build_binary_error(parsed, "treated")
    if parsed.column.value_labels and treated is None:
        labels = parsed.encode_categories()[flags == 1].unique()
        log.add_note(f"{parsed.column}: {format_examples(labels)} counts as treated.")
    return flags


def parse_outcome(parsed: ParsedColumn, event: Any, log: ValidationLog) -> Floats:
    """Return a numeric outcome, or 1 and 0 for a binary one, with NaN for missing values.

    `event` is the study's setting: the value or label that is coded 1, or None.

    Raises
    ------
    DataError
        If the column is neither numeric nor binary, or has an undeclared missing code.
    """
    is_labelled = parsed.find_labelled_rows()
    if event is None and not (is_labelled.any() or parsed.is_categorical):
        parsed = _convert_temporal_text(parsed)
        if is_date(parsed.values):
            raise DataError(
                f"{parsed.column}, the outcome, contains dates. Convert it to numbers, such as "
                "the days since treatment."
            )
        if not parsed.is_non_numeric.any():
            return _validate_numbers(parsed, log)
    if (flags := _encode_binary(parsed, event, "event")) is not None:
        return flags
    level_count = len(parsed.encode_categories().categories)
    if event is not None or parsed.is_categorical or level_count == 2:
        raise _build_binary_error(parsed, "event")
    if is_labelled.any():
        raise _build_label_error(parsed, is_labelled)
    raise _build_text_error(parsed, "since an outcome is numeric or has two values")


def _encode_binary(parsed: ParsedColumn, positive_value: Any, setting: str) -> Floats | None:
    """Code two values as 1 and 0 by their labels, else by their codes. None if impossible."""
    column = parsed.column
    if positive_value is None and not column.value_labels:
        numbers = parsed.numbers.values
        if np.isin(numbers[parsed.is_present], (0, 1)).all():
            return numbers
    for use_labels in (True, False):
        categories = parsed.encode_categories(use_labels)
        if positive_value is None:
            if (flags := _map_words(categories, BINARY_WORDS)) is not None:
                return flags
            continue
        labels = map(_normalize_label, (normalize_key(str(positive_value)), *categories.categories))
        positive, *levels = (BINARY_WORDS.get(label, label) for label in labels)
        if len(set(levels)) > 2:
            return None
        if positive in levels:
            return np.array([*(level == positive for level in levels), np.nan])[categories.codes]
    if positive_value is None:
        return None
    raise DataError(
        f"`{setting}` is {str(positive_value)!r}, but {column} holds only "
        f"{format_examples(parsed.encode_categories().categories)}. Name one of them."
    )


def _map_words(categories: pd.Categorical, word_values: dict[str, float]) -> Floats | None:
    numbers = []
    for level in categories.categories:
        if (number := word_values.get(_normalize_label(level))) is None:
            return None
        numbers.append(number)
    return np.array([*numbers, np.nan])[categories.codes]


def _build_binary_error(parsed: ParsedColumn, setting: str) -> DataError:
    column, categories = parsed.column, parsed.encode_categories()
    levels = categories.categories
    if len(levels) <= 2:
        return DataError(
            f"{column} holds {format_examples(levels)}. Say which one counts as 1, as in "
            f"`{setting}: {levels[-1]}`."
        )
    frequent_levels = categories.value_counts().nlargest(2).index
    is_other = parsed.is_present & ~categories.isin(frequent_levels)
    return DataError(
        f"{column} must be binary but has {len(levels):,} values: "
        f"{format_examples(frequent_levels)}, and others in {column.format_rows(is_other)}. "
        "Recode it to two values, or list the missing-value codes under `missing`."
    )


def _build_text_error(parsed: ParsedColumn, final_hint: str) -> DataError:
    column, is_invalid = parsed.column, parsed.is_non_numeric
    is_number = parsed.is_present & ~is_invalid
    details = f" with the unit {parsed.numbers.unit!r}" if parsed.numbers.unit else ""
    details += f" in {column.format_rows(is_invalid)}"
    if 0 < is_number.sum() < is_invalid.sum():
        details += f", and numbers in {column.format_rows(is_number)}"
    separator_hint = ""
    if match_pattern(parsed.values.filter(is_invalid), r"^[^\pL]*\d[.,'\pZ]\d").any():
        separator_hint = "If they are numbers, set `decimal: ','` or `decimal: '.'`. "
    return DataError(
        f"{column} has text that is not a number{details}. {separator_hint}Correct the values, "
        f"list the missing-value codes under `missing`, {final_hint}."
    )


def _build_label_error(parsed: ParsedColumn, is_labelled: Bools) -> DataError:
    labels = parsed.encode_categories()[is_labelled].unique()
    return DataError(
        f"{parsed.column} has value labels ({format_examples(sorted(labels))}) on "
        f"{parsed.column.format_rows(is_labelled)}, so its codes may not be quantities. List the "
        "column under `numeric` or `categorical`, and the missing-value codes under `missing`."
    )
