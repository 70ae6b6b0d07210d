"""Resolution of the keys, row numbers and matrix positions that refer to an entity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpsm_bridge.data.keys import KeyIndex, index_keys, parse_keys
from rpsm_bridge.data.table import Column, Table, convert_mask
from rpsm_bridge.errors import DataError
from rpsm_bridge.runtime.arrays import Bools, Ints
from rpsm_bridge.study.tables import ROW_NUMBER

# The instance number of a row that `where` removed. An unknown key has -1.
REMOVED = -2


class ResolvedEnd(NamedTuple):
    """Each row's instance number, and which rows have a missing key."""

    numbers: Ints
    is_missing: Bools


@dataclass(frozen=True)
class EntityKeys:
    """The keys of the rows that `where` retained, and of those that it removed."""

    entity: str
    table_name: str
    index: KeyIndex
    removed_index: KeyIndex | None
    is_retained: Bools
    is_row_number: bool
    # Why the order of rows cannot identify them, if it cannot.
    order_problem: str | None

    def resolve_keys(self, columns: Sequence[Column]) -> ResolvedEnd:
        numbers, is_missing = self.index.find_instances(columns)
        if self.removed_index is not None and (numbers < 0).any():
            is_removed = (numbers < 0) & (self.removed_index.find_instances(columns)[0] >= 0)
            numbers = np.where(is_removed, REMOVED, numbers)
        return ResolvedEnd(numbers, is_missing)

    def check_row_references(self, column: Column, resolved: ResolvedEnd) -> None:
        """Raise if row numbers in another table would silently select the wrong rows."""
        self._check_order(str(column))
        is_unknown = (resolved.numbers == -1) & ~resolved.is_missing
        if not is_unknown.any():
            return
        texts = parse_keys(column).cast(pa.string())
        is_invalid = is_unknown & ~convert_mask(pc.match_substring_regex(texts, r"^[1-9]\d*$"))
        if is_invalid.any():
            raise DataError(
                f"{self.entity} has no `key`, so its rows are numbered from 1, but {column} has "
                f"other values in {column.format_rows(is_invalid)}. Set `key` (`row_name` for "
                "row names), or list a code for no link under `missing`."
            )

    def resolve_positions(self, position_count: int, axis_name: str) -> Ints:
        """Return the instance number of each row of the table, for a matrix without labels."""
        self._check_order(axis_name)
        if position_count != len(self.is_retained):
            raise DataError(
                f"{axis_name} have no labels, so they must match the rows of {self.table_name} "
                f"one for one, but there are {position_count:,} and {len(self.is_retained):,}."
            )
        numbers = np.full(position_count, REMOVED, np.int32)
        numbers[self.is_retained] = self.index.numbers
        if self._has_unsorted_serial_keys():
            raise DataError(
                f"{axis_name} have no labels, and {self.table_name} has serial numbers as keys "
                "but is not sorted by them, so a position can mean a row or a key. Sort the table "
                "if it means a key, or remove `key` if it means a row."
            )
        return numbers

    def _has_unsorted_serial_keys(self) -> bool:
        levels = self.index.levels
        return bool(
            len(levels) == 1
            and pa.types.is_integer(levels[0].type)
            and len(levels[0])
            and levels[0][0].as_py() >= 0
            and levels[0][-1].as_py() <= len(self.is_retained)
            and (np.diff(self.index.numbers) < 0).any()
        )

    def _check_order(self, referrer: str) -> None:
        if self.order_problem:
            raise DataError(
                f"{referrer}: {self.entity} cannot be identified by row number, since "
                f"{self.table_name} {self.order_problem}."
            )


def index_entity(
    entity: str, columns: Sequence[Column], full_table: Table, is_retained: Bools
) -> EntityKeys:
    """Index the key `columns`, which are the rows `is_retained` of `full_table`."""
    removed_index = None
    if not is_retained.all():
        removed_rows = full_table.drop_rows(is_retained)
        removed_index = index_keys([removed_rows.get_column(column.name) for column in columns])
    order_problem, row_count, spec = None, len(full_table), full_table.spec
    if spec.database is not None and "order by" not in " ".join(str(spec.query).lower().split()):
        order_problem = "has no fixed order. Use a `query` with ORDER BY"
    elif full_table.get_row_number(row_count - 1) - full_table.get_row_number(0) >= row_count:
        order_problem = "has empty rows, which may or may not count. Remove or fill them"
    is_row_number = [column.name for column in columns] == [ROW_NUMBER]
    return EntityKeys(
        entity,
        full_table.name,
        index_keys(columns),
        removed_index,
        is_retained,
        is_row_number,
        order_problem,
    )
