"""Columns that a flexible model may select: attributes of blocks, and shares of neighbours.

Mean, stdev, min and max do not determine the share of neighbours above a cut point. Terms are
selected on a subsample, so only the selected shares are computed for all units.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.variables.evaluate import build_covariates
from rpsm_bridge.variables.features import FeatureSource, iterate_feature_sources
from rpsm_bridge.variables.table import Column, CovariateTable

_MAX_BLOCK_LEVELS = 30
MAX_CUTS = 31
MAX_CELLS = 60_000_000
# A cut with fewer instances on one side would single them out, and could not be fitted anyway.
_MIN_INSTANCES_PER_SIDE = 5


class Share(NamedTuple):
    """The share of the instances on `path` whose `attribute` is at least `cut`."""

    path: Path
    attribute: Attribute
    cut: float

    @property
    def spec(self) -> VariableSpec:
        return VariableSpec("aggregate", self.path, self.attribute.name, "mean")

    @property
    def name(self) -> str:
        return f"share({self.spec.source} >= {self.cut:.6g})"


class ShareTable:
    """Computes each of `shares` for the units that are asked for, and caches it."""

    def __init__(self, shares: Sequence[Share], covariates: CovariateTable, dataset: Dataset):
        self.shares, self.covariates, self.dataset = shares, covariates, dataset
        self._caches: list[tuple[Ints, dict[Share, Floats]]] = []

    def load_values(self, shares: Sequence[Share], units: Ints) -> list[Floats]:
        """Return a vector per share, with an entry for each of the sorted `units`."""
        found: dict[Share, Floats] = {}
        for cached_units, cache in self._caches:
            if not (hits := [share for share in shares if share in cache and share not in found]):
                continue
            rows = np.searchsorted(cached_units, units).clip(max=len(cached_units) - 1)
            if (cached_units[rows] == units).all():
                is_same = len(units) == len(cached_units)
                found |= {share: cache[share] if is_same else cache[share][rows] for share in hits}
        if missing := [share for share in shares if share not in found]:
            computed = dict(self._compute_values(missing, units))
            self.cache_values(computed, units)
            found |= computed
        return [found[share] for share in shares]

    def cache_values(self, values: dict[Share, Floats], units: Ints) -> None:
        """Retain the first table, which is the selection subsample's, and the latest two."""
        self._caches = [*self._caches[:1], *self._caches[1:][-1:], (units, values)]

    def build_columns(self) -> list[Column]:
        """Return every share for every unit."""
        values = self.load_values(self.shares, np.arange(len(self.dataset.units.treated)))
        return [
            Column(share.name, "aggregate", share.path, share.attribute.name, "share", vector)
            for share, vector in zip(self.shares, values, strict=True)
        ]

    def _compute_values(self, shares: list[Share], units: Ints) -> Iterator[tuple[Share, Floats]]:
        """One walk per path counts the instances between consecutive cuts."""
        by_path: dict[Path, dict[Attribute, list[Share]]] = defaultdict(lambda: defaultdict(list))
        for share in sorted(shares, key=lambda share: share.cut):
            by_path[share.path][share.attribute].append(share)
        binned: dict[tuple[object, ...], pd.Series] = {}
        for groups in by_path.values():
            attributes = {}
            for attribute, members in groups.items():
                cuts = [share.cut for share in members]
                if (key := (attribute, *cuts)) not in binned:
                    binned[key] = _bin_values(self.dataset.attributes[attribute], cuts)
                attributes[attribute] = binned[key]
            level_shares = build_covariates(
                CovariatePlan(tuple(members[0].spec for members in groups.values())),
                replace(self.dataset, attributes=attributes),
                self.covariates.graph,
                self.covariates.walk_counts,
                units,
            ).columns
            for attribute, members in groups.items():
                by_bin = [column.values for column in level_shares if column.source == attribute]
                values = np.ones(len(units))
                for share, in_bin in zip(members, by_bin[:-1], strict=True):
                    values -= in_bin
                    yield share, values.round(6).astype(np.float32)


def list_shares(covariates: CovariateTable, dataset: Dataset, row_count: int) -> list[Share]:
    """Cut each aggregated numeric attribute at quantiles, fewer if `row_count` is very large."""
    variables = dict.fromkeys(
        (column.path, column.source)
        for column in covariates.columns
        if column.kind == "aggregate" and column.source
    )
    cut_count = min(MAX_CUTS, MAX_CELLS // (max(1, len(variables)) * row_count))
    cuts: Mapping[Attribute, list[float]] = {
        attribute: _choose_cuts(dataset.attributes[attribute], cut_count)
        for attribute in {attribute for _, attribute in variables}
    }
    return [Share(path, attribute, cut) for path, attribute in variables for cut in cuts[attribute]]


def build_block_features(covariates: CovariateTable, dataset: Dataset) -> tuple[FeatureSource, ...]:
    """Return the attributes that an identifier determines, and so removes from the covariates."""
    specs = tuple(
        omission.spec
        for omission in covariates.omitted
        if omission.reason.code == ReasonCode.DETERMINED_BY_BLOCK
        and omission.spec
        and omission.spec.kind == "value"
    )
    if not specs:
        return ()
    table = build_covariates(CovariatePlan(specs), dataset)
    columns = tuple(
        column for column in table.columns if len(column.levels or ()) <= _MAX_BLOCK_LEVELS
    )
    return tuple(iterate_feature_sources(replace(table, columns=columns)))


def _choose_cuts(series: pd.Series, cut_count: int) -> list[float]:
    if isinstance(series.dtype, pd.CategoricalDtype) or not series.count():
        return []
    values = np.sort(series.dropna().to_numpy())
    quantiles = np.unique(values[np.arange(1, cut_count + 1) * len(values) // (cut_count + 1)])
    below = np.searchsorted(values, quantiles)
    quantiles = quantiles[np.minimum(below, len(values) - below) >= _MIN_INSTANCES_PER_SIDE]
    # Two cuts with one printed value would give two shares of one name.
    cuts = list({f"{cut:.6g}": float(cut) for cut in quantiles}.values())
    return cuts if len(cuts) > 1 else []


def _bin_values(series: pd.Series, cuts: list[float]) -> pd.Series:
    codes = np.where(series.isna(), -1, np.searchsorted(cuts, series, side="right"))
    return pd.Series(pd.Categorical.from_codes(codes, list(map(str, range(len(cuts) + 1)))))
