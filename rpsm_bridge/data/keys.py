"""Key normalization across formats, and the index from keys to instance numbers."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.batches import collect_indices
from rpsm_bridge.data.layout import SUMMARY_LABEL
from rpsm_bridge.data.numbers import match_pattern
from rpsm_bridge.data.table import Column, convert_mask, format_rows, is_text, set_null_where
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Ints
lazy from rpsm_bridge.data import key_lookup

# Whole numbers as pandas (12.0) and R (1e+05) write floats, while no digit can have been lost.
# 1.000 is excluded, since the point may be a thousands separator.
FLOAT_KEY_PATTERN = r"-?(?:(?:0|[1-9]\d{0,14})(?:[.,]00?|\.0{4,})|\d(?:\.\d+)?e\+(?:0\d|1[0-4]))"
# The apostrophe that keeps text from becoming a spreadsheet formula, as `write_csv` adds it.
FORMULA_GUARD = r"^'+([=+\-@])"
# A shorter column takes less time to look up than the compiled kernels take to load.
MIN_COMPILED_ROWS = 500_000


@lru_cache(maxsize=256)
def normalize_key(text: str) -> str:
    """Return the canonical form of a key or a label."""
    text = re.sub(FORMULA_GUARD, r"\1", unicodedata.normalize("NFC", text).strip("\0").strip())
    if (
        re.fullmatch(FLOAT_KEY_PATTERN, text)
        and (number := Decimal(text.replace(",", "."))) % 1 == 0
    ):
        return str(int(number))
    return text.replace("\xa0", " ")


def normalize_keys(texts: pa.Array) -> pa.Array:
    """Apply `normalize_key` to a column, calling it only for distinct values that may change."""
    if pc.all(pc.or_(pc.ascii_is_alnum(texts), pc.equal(pc.binary_length(texts), 0))).as_py():
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.replace_substring_regex(texts, r"^(0|-?[1-9]\d{0,14})\.0$", r"\1")
    may_change = pc.match_substring_regex(texts, rf"^'|[^ -~]|^{FLOAT_KEY_PATTERN}$")
    if not pc.any(may_change).as_py():
        return texts
    distinct = pc.unique(texts.filter(may_change))
    normalized = pa.array([normalize_key(text) for text in distinct.to_pylist()], texts.type)
    return pc.coalesce(normalized.take(pc.index_in(texts, distinct)), texts)


def parse_exact_integers(texts: pa.Array) -> pa.Array | None:
    """Return `texts` as int64, or None unless all are canonical integers (`007` is not)."""
    try:
        texts.slice(0, 100).cast(pa.int64())  # A failing cast of the whole column is slow.
        integers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    # Digits sort after signs, so this selects the few texts that start with 0, + or -.
    needs_check = pc.less(texts, "1")
    canonical = integers.filter(needs_check).cast(texts.type)
    return integers if canonical.equals(texts.filter(needs_check)) else None


def parse_keys(column: Column) -> pa.Array:
    """Return int64 keys if all are integers, and otherwise strings. Empty cells are null."""
    values = column.values
    if column.has_parsed_keys:
        return values
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        if (is_rounded := np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            raise DataError(
                f"{column} stores long keys as floating-point numbers, which lose their last "
                f"digits: {column.format_rows(is_rounded)}. Export the column again as text or "
                "integers."
            )
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        try:
            return values.cast(pa.int64())
        except pa.ArrowInvalid:
            pass  # Fractions, and integers past 63 bits, are compared as text.
    if pa.types.is_timestamp(values.type):
        midnight = r" 00:00:00(\.0+)?$|\.0+$"
        values = pc.replace_substring_regex(values.cast(pa.string()), midnight, "")
    texts = values.cast(pa.string())
    if (integers := parse_exact_integers(texts)) is not None:
        return integers
    texts = normalize_keys(texts)
    texts = set_null_where(texts, pc.equal(texts, ""))
    return texts if (integers := parse_exact_integers(texts)) is None else integers


def mask_keys(keys: pa.Array, codes: Sequence[str]) -> pa.Array:
    """Return the result of `parse_keys` with null in place of `codes`."""
    texts = [normalize_key(code) for code in codes]
    if not is_text(keys):
        numbers = [int(text) for text in texts if re.fullmatch(r"0|-?[1-9]\d{0,17}", text)]
        return set_null_where(keys, pc.is_in(keys, pa.array(numbers))) if numbers else keys
    if not pc.any(is_code := pc.is_in(keys, pa.array(texts, keys.type))).as_py():
        return keys
    keys = set_null_where(keys, is_code)
    return keys if (integers := parse_exact_integers(keys)) is None else integers


def concatenate_keys(parts: Sequence[pa.Array]) -> pa.Array:
    """Concatenate results of `parse_keys`, as strings unless all are integers."""
    key_type = pa.string() if any(map(is_text, parts)) else pa.int64()
    parts = [part.cast(key_type) for part in parts]
    chunks = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(chunks, key_type).combine_chunks()


def find_indices(values: pa.Array, sorted_values: pa.Array) -> Ints:
    """Return the index of each value in the sorted array `sorted_values`, or -1."""
    if is_text(values) or is_text(sorted_values):
        values, sorted_values = values.cast(pa.string()), sorted_values.cast(pa.string())
    elif (index_table := _build_index_table(sorted_values)) is not None:

        def find_batch(batch: pa.Array) -> Ints:
            numbers = np.asarray(batch.fill_null(-1) if batch.null_count else batch, np.int64)
            # As unsigned integers, negative numbers are too large as well.
            positions = np.minimum(numbers.view(np.uint64), len(index_table) - 1)
            return index_table.take(positions.view(np.int64))

        return collect_indices(find_batch, values)
    return np.asarray(pc.index_in(values.cast(sorted_values.type), sorted_values).fill_null(-1))


def _build_index_table(sorted_values: pa.Array) -> Ints | None:
    """Serial numbers index a table, many times faster than hashing. Its last entry is -1."""
    if not len(sorted_values):
        return None
    low, high = sorted_values[0].as_py(), sorted_values[-1].as_py()
    if low < 0 or high >= 8 * len(sorted_values) + 1000:
        return None
    index_table = np.full(high + 2, -1, np.int32)
    index_table[np.asarray(sorted_values)] = np.arange(len(sorted_values))
    return index_table


def _find_keys(column: Column, sorted_values: pa.Array) -> Ints:
    """Return the index of each key of `column`. In a long one, parse only those not found as is."""
    values = column.values
    if pa.types.is_signed_integer(values.type):
        return find_indices(values, sorted_values)
    if not (is_text(values) and len(values) >= MIN_COMPILED_ROWS and len(sorted_values)):
        return find_indices(parse_keys(column), sorted_values)
    indices = key_lookup.find_texts(values, sorted_values)
    if (is_unmatched := indices < 0).any():
        indices[is_unmatched] = find_indices(_parse_rows(column, is_unmatched), sorted_values)
    return indices


def _parse_rows(column: Column, is_selected: Bools) -> pa.Array:
    return parse_keys(replace(column, values=column.values.filter(is_selected)))


@dataclass(frozen=True)
class KeyIndex:
    """Numbers an entity's instances in the order of their keys.

    A composite key is numbered one column at a time: `levels` holds each column's sorted values,
    and `prefixes` the sorted combinations that exist once each later column is added.
    """

    levels: Sequence[pa.Array]
    prefixes: Sequence[pa.Array]
    numbers: Ints

    def __len__(self) -> int:
        return len((self.prefixes or self.levels)[-1])

    def find_instances(self, columns: Sequence[Column]) -> tuple[Ints, Bools]:
        """Return the instance number of each row (or -1), and which rows have a missing key."""
        is_missing = np.zeros(len(columns[0].values), bool)
        for depth, (column, sorted_values) in enumerate(zip(columns, self.levels, strict=True)):
            indices = _find_keys(column, sorted_values)
            if codes := [normalize_key(code) for code in column.own_missing_codes]:
                declared_indices = find_indices(pa.array(codes), sorted_values)
                indices = np.where(np.isin(indices, declared_indices), -1, indices)
            # `NA` is a missing value only if no instance has that key.
            if (is_unmatched := indices < 0).any():
                texts = _parse_rows(column, is_unmatched).cast(pa.string()).fill_null("")
                is_missing[is_unmatched] |= convert_mask(
                    pc.is_in(texts, pa.array(column.missing_texts))
                )
            if depth == 0:
                numbers = indices
            else:
                pairs = np.where(
                    is_unmatched, -1, numbers.astype(np.int64) * len(sorted_values) + indices
                )
                numbers = find_indices(pa.array(pairs), self.prefixes[depth - 1])
        return numbers, is_missing


def index_keys(columns: Sequence[Column]) -> KeyIndex:
    """Index the key `columns`. Missing keys get the number -1, and duplicates share a number."""
    levels, prefixes = [], []
    for depth, column in enumerate(columns):
        values = parse_keys(column)
        levels.append(_sort_distinct(values))
        indices = find_indices(values, levels[-1])
        if depth == 0:
            numbers = indices
        else:
            pairs = numbers.astype(np.int64) * len(levels[-1]) + indices
            pairs = pa.array(pairs, mask=(numbers < 0) | (indices < 0))
            prefixes.append(_sort_distinct(pairs))
            numbers = find_indices(pairs, prefixes[-1])
    return KeyIndex(levels, prefixes, numbers)


def _sort_distinct(values: pa.Array) -> pa.Array:
    if is_text(values):
        return pc.unique(values).drop_null().sort()
    numbers = np.sort(np.asarray(values.drop_null()))
    return pa.array(np.append(numbers[:1], numbers[1:][numbers[1:] != numbers[:-1]]))


def list_key_problems(entity: str, columns: Sequence[Column], index: KeyIndex) -> list[str]:
    """Return a message each for missing keys, duplicate keys and keys that label totals."""
    location = f"{columns[0].table.name}, key {', '.join(repr(column.name) for column in columns)}"
    numbers, problems = index.numbers, []
    if (is_missing := numbers < 0).any():
        problems.append(
            f"{location} is blank in {format_rows(columns, is_missing)}. "
            f"Give every {entity} a key, and remove rows that are not data."
        )
    if len(index) < (~is_missing).sum():
        rows = np.flatnonzero(~is_missing & (np.bincount(numbers + 1)[numbers + 1] > 1))
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        problems.append(
            f"{location} has duplicates in {format_rows(columns, rows)}. Keep one row for each "
            f"{entity}, or list all the columns that identify one, as in `key: [village, number]`."
        )
    for column, level in zip(columns, index.levels, strict=True):
        if is_text(level) and len(summary_rows := _find_summary_rows(column, level)):
            problems.append(
                f"{location} is the label of a summary in {column.format_rows(summary_rows)}. "
                f"Remove each row of totals, or change the key if the row is a real {entity}."
            )
    return problems


def _find_summary_rows(column: Column, level: pa.Array) -> Ints:
    """Find keys such as `Total`: in the last row, or in any row if other keys have digits."""
    texts = column.values.cast(pa.string())
    has_digits = match_pattern(level.slice(0, 100), r"\d").mean() > 0.5
    start = 0 if has_digits else len(texts) - 1
    return start + np.flatnonzero(match_pattern(texts.slice(start), SUMMARY_LABEL))


def build_key_frame(columns: Sequence[Column], order: Ints) -> pd.DataFrame:
    """Return the keys as written, in `order`. Canonical integers in a text file are integers."""
    keys = {}
    for column in columns:
        is_file_text = column.table.delimiter and is_text(column.values)
        integers = parse_exact_integers(column.values) if is_file_text else None
        values = column.values if integers is None else integers
        keys[column.name] = values.take(order).to_pandas()
    return pd.DataFrame(keys, copy=False)
