"""Entities without a table, whose instances are the distinct keys that refer to them."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from rpsm_bridge.data.keys import concatenate_keys, mask_keys, parse_keys
from rpsm_bridge.data.link_tables import LinkTable
from rpsm_bridge.data.readers.sources import hash_columns
from rpsm_bridge.data.table import Table
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.table_requests import get_key_columns
from rpsm_bridge.plan.types import DataRequest
from rpsm_bridge.runtime.formatting import format_count, format_examples


def build_entity_table(
    request: DataRequest, entity: str, link_tables: Sequence[LinkTable], log: ValidationLog
) -> tuple[Table, int]:
    """Return the sorted keys of `entity`, and the count of keys that only removed rows have."""
    key = get_key_columns(request, entity)
    ends = [
        (links, side)
        for links in link_tables
        for side, end in enumerate(links.spec.ends)
        if end.entity == entity
    ]
    _check_axes(entity, ends, len(key))
    keys = _collect_keys([(links.table, links, side) for links, side in ends], key)
    if not len(keys):
        raise DataError(f"{entity} has no table, and no row refers to it. Check `where`.")
    removed_count = 0
    if any(len(links.table) < len(links.full_table) for links in link_tables):
        all_keys = _collect_keys([(links.full_table, links, side) for links, side in ends], key)
        removed_count = len(all_keys) - len(keys)
    note = f"{entity} has no table; it consists of {format_count(len(keys), 'distinct key')}."
    if removed_count:
        note += f" Another {removed_count:,} occur only in rows that `where` removed."
    log.add_note(note)
    keys = keys.sort_by([(name, "ascending") for name in key])
    name = f"{entity}, which has no table,"
    table = Table(key, dict(enumerate(keys.columns)), name=name, spec=request.entities[entity])
    return replace(table, digest=hash_columns(table)), removed_count


def _check_axes(entity: str, ends: Sequence[tuple[LinkTable, int]], key_length: int) -> None:
    """The positions of a matrix define the keys 1 to n, so other keys cannot be mixed in."""
    for links, side in ends:
        if links.table.axes and key_length > 1:
            raise DataError(f"{links.name} is a matrix, so {entity} needs a key of one column.")
        if links.table.axes and links.spec.source.entity == links.spec.target.entity:
            _check_label_agreement(entity, links.table)
        if not (links.table.axes and (axis := links.table.axes[side]).is_positional):
            continue
        keys = _collect_keys([(other.table, other, index) for other, index in ends], ("id",))
        if len(keys) != len(axis.labels):
            raise DataError(
                f"{links.table.name} has no labels, so it numbers {entity} from 1 to "
                f"{len(axis.labels):,}, but the relationships refer to {len(keys):,} keys. Label "
                f"the matrix, or give {entity} a table in the order of the matrix."
            )


def _check_label_agreement(entity: str, table: Table) -> None:
    """Without a table to check them, two spellings of a label would become two instances."""
    rows, columns = (set(map(str, axis.labels.to_pylist())) for axis in table.axes or ())
    if rows - columns and columns - rows:
        raise DataError(
            f"{table.name} labels only its rows with {format_examples(sorted(rows - columns))}, "
            f"and only its columns with {format_examples(sorted(columns - rows))}. Use the same "
            f"labels, or give {entity} a table."
        )


def _collect_keys(ends: Sequence[tuple[Table, LinkTable, int]], key: Sequence[str]) -> pa.Table:
    """Return the distinct, complete keys. A matrix contributes every label, linked or not."""
    parts = []
    for table, links, side in ends:
        columns = [table.get_column(name) for name in links.end_columns[side]]
        if table.axes:
            columns = [replace(columns[0], values=table.axes[side].labels)]
        parts.append([mask_keys(parse_keys(column), column.missing_texts) for column in columns])
    keys = pa.table([concatenate_keys(part) for part in zip(*parts, strict=True)], list(key))
    return keys.drop_null().group_by(list(key)).aggregate([])
