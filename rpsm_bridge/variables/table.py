"""The values of covariates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rpsm_bridge.plan.types import Kind, Omission
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.vectors import Vector, get_values
from rpsm_bridge.variables.graph import Graph


@dataclass(frozen=True)
class Column:
    """One covariate for every unit, in canonical order.

    `values` is NaN where undefined. Where `levels` is given (a categorical value, a categorical
    mode, an identifier), values are indices into it. `attribute` is None for degrees and
    identifiers. `aggregate` is its name, or `share` for one level of a categorical attribute.
    `masked_name` and `masked_levels` replace rare levels, which could identify an instance.
    """

    name: str
    kind: Kind
    path: Path
    attribute: str | None
    aggregate: str | None
    vector: Vector
    levels: tuple[str, ...] | None = None
    masked_name: str | None = None
    masked_levels: tuple[str, ...] | None = None

    @property
    def values(self) -> Floats:
        return get_values(self.vector)

    @property
    def public_name(self) -> str:
        """The name for files that are shared."""
        return self.masked_name or self.name

    @property
    def source(self) -> Attribute | None:
        return Attribute(self.path.terminal, self.attribute) if self.attribute else None

    def decode_values(self) -> Floats | pd.Categorical:
        if self.levels is None:
            return self.values
        codes = np.nan_to_num(self.values, nan=-1).astype(int)
        return pd.Categorical.from_codes(codes, self.levels)


@dataclass(frozen=True)
class CovariateTable:
    """`reached[path]` is the size of each unit's terminal set, for every column's path.

    It distinguishes "no neighbours" from "not recorded". `omitted` lists each variable that
    Algorithm 2 would have built, but the study or blocking removed. `graph`, which may be
    `Remote`, and `walk_counts` serve later walks of the same paths.
    """

    columns: tuple[Column, ...]
    reached: Mapping[Path, Floats]
    omitted: tuple[Omission, ...]
    graph: Graph
    walk_counts: Mapping[Path, int]
