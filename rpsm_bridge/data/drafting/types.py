"""The tables, entities and references of a draft."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.drafting.names import Words
from rpsm_bridge.data.keys import KeyIndex, parse_keys
from rpsm_bridge.data.table import Column, Table

SAMPLE_ROWS = 1000
_SAMPLE_OFFSETS = np.random.default_rng(0).random(SAMPLE_ROWS)


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    table: str
    key: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class DiscoveredTable:
    """A table or a matrix, and the settings that select it in a study file."""

    name: str
    settings: dict[str, Any]
    table: Table
    declared_key: tuple[str, ...] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    _key_columns: dict[tuple[str, bool], Column] = field(default_factory=dict)

    @cached_property
    def column_names(self) -> list[str]:
        """The columns that were read, without those whose name is repeated."""
        names = [self.table.header[index].strip() for index in self.table.arrays]
        return [name for name, count in Counter(names).items() if count == 1]

    @cached_property
    def _sample_rows(self) -> pa.Array:
        # A fixed stride could coincide with the period of a panel.
        bounds = np.arange(SAMPLE_ROWS + 1) * len(self.table) // SAMPLE_ROWS
        return pa.array(bounds[:-1] + (_SAMPLE_OFFSETS * np.diff(bounds)).astype(np.int64))

    def parse_key_column(self, name: str, *, is_sample: bool = False) -> Column:
        """Return the column `name` as keys, in all rows or in at most `SAMPLE_ROWS` of them."""
        is_sample = is_sample and len(self.table) > SAMPLE_ROWS
        if (name, is_sample) not in self._key_columns:
            column = self.table.get_column(name)
            if is_sample:
                column = Column(self.table, name, column.values.take(self._sample_rows))
            keys = Column(self.table, name, parse_keys(column), has_parsed_keys=True)
            self._key_columns[name, is_sample] = keys
        return self._key_columns[name, is_sample]


@dataclass(frozen=True, eq=False)
class Entity:
    """An entity without a table has no `source`. One without a `key` has no `index`."""

    words: Words
    source: DiscoveredTable | None = None
    key: tuple[str, ...] = ()
    index: KeyIndex | None = None


@dataclass(frozen=True)
class Reference:
    """Columns that hold the key of `target`. `evidence` is empty if a database declares it."""

    columns: tuple[str, ...]
    target: Entity
    evidence: str = ""
    any_of: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    @property
    def alternatives(self) -> list[tuple[str, ...]]:
        return [(*self.columns, name) for name in self.any_of] or [self.columns]


@dataclass(frozen=True)
class Relationship:
    """`owner` is the entity whose own table holds the relationship."""

    words: Words
    source: DiscoveredTable
    ends: tuple[Reference, Reference]
    owner: Entity | None = None
