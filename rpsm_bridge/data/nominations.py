"""Conversion of nomination columns, such as friend1 to friend5, to one row per nomination."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.keys import concatenate_keys, mask_keys, parse_keys
from rpsm_bridge.data.table import Column, Table, convert_mask


def stack_nominations(
    table: Table, alternatives: Sequence[tuple[str, ...]]
) -> tuple[Table, tuple[str, ...], int]:
    """Repeat each row of `table` for each of its distinct, non-empty nominations.

    Parameters
    ----------
    table
        One row per respondent.
    alternatives
        The key columns of each nomination.

    Returns
    -------
    tuple
        The stacked table, the names of its key columns, and the count of repeated nominations.
    """
    row_count, stacked_keys, names = len(table), {}, []
    is_present = np.ones(len(alternatives) * row_count, bool)
    codes = np.zeros(len(is_present), np.int64)
    for column_names in zip(*alternatives, strict=True):
        if len(set(column_names)) == 1:  # A part that all nominations share, such as the village.
            names.append(column_names[0])
            continue
        keys = concatenate_keys([_parse_nominees(table.get_column(name)) for name in column_names])
        names.append(f"{column_names[0]} to {column_names[-1]}")
        stacked_keys[names[-1]] = keys
        is_present &= convert_mask(keys.is_valid())
        part_codes = np.asarray(keys.dictionary_encode().indices.fill_null(0))
        codes = codes * (part_codes.max(initial=0) + 1) + part_codes
    code_matrix = np.where(is_present, codes, -1).reshape(len(alternatives), row_count)
    is_repeated = np.array(
        [(code_matrix[:index] == row).any(axis=0) for index, row in enumerate(code_matrix)]
    ).ravel()
    indices = np.flatnonzero(is_present & ~is_repeated)
    stacked = table.take_rows(indices % max(row_count, 1))
    for name, keys in stacked_keys.items():
        stacked = stacked.append_column(name, keys.take(indices))
    return stacked, tuple(names), int((is_present & is_repeated).sum())


def _parse_nominees(column: Column) -> pa.Array:
    """Codes for the whole table stay, since they can be keys. They are resolved with the link."""
    codes = [*column.missing_markers, *column.own_missing_codes]
    return mask_keys(parse_keys(column), codes)
