"""A study's data, checked and numbered.

Instances are numbered in a canonical order that depends on their keys alone, never on the order
of rows or on the file format. That is why no later stage depends on row order.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.cluster import is_remote


@dataclass(frozen=True)
class Links:
    """A relationship's instances: int32 entity numbers, sorted by source and then target.

    A symmetric tie appears once, with source < target. `time` is int64, on the same scale as
    `Units.window`.
    """

    source: Ints
    target: Ints
    time: Ints | None = None


@dataclass(frozen=True)
class Units:
    """One entry per instance of the treatment's entity. Missing values are NaN.

    `outcomes` follows the order of the request. `input_order[k]` is the number of the unit in
    the user's k-th row. With a cutoff, a unit sees the timed rows with
    `window[0][unit] <= time < window[1][unit]`. `filtered_count` is the number of rows that
    `where` removed, which have no entry.
    """

    entity: str
    treated: Floats
    outcomes: tuple[Floats, ...]
    input_order: Ints
    window: tuple[Ints, Ints] | None = None
    filtered_count: int = 0


@dataclass(frozen=True)
class Dataset:
    """Keys hold the key columns as the user wrote them. Attributes are float64 or categorical.

    Both have one row per instance, in canonical order. `notes` records rows that were dropped or
    merged; `hashes` holds a SHA-256 of each table's input.
    """

    keys: Mapping[str, pd.DataFrame]
    links: Mapping[str, Links]
    attributes: Mapping[Attribute, pd.Series]
    units: Units
    notes: tuple[str, ...] = ()
    hashes: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_remote(self) -> bool:
        """Whether Dask workers hold the links, which a lookup then fetches."""
        return is_remote(self.links)

    def size(self, item: str) -> int:
        """The number of instances of an entity or a relationship."""
        return len(self.keys[item]) if item in self.keys else len(self.links[item].source)
