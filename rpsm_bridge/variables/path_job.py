"""The covariates of one path, for any subset of the units."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import StudyError
from rpsm_bridge.plan.covariates import MAX_COVARIATES
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.options import Aggregate, get_aggregate_name
from rpsm_bridge.variables import summaries
from rpsm_bridge.variables.cost import check_levels, check_width, needs_every_instance
from rpsm_bridge.variables.graph import Graph
from rpsm_bridge.variables.hubs import InstanceSets
from rpsm_bridge.variables.leave_one_out import PeerGroups, is_peer_path
from rpsm_bridge.variables.medians import SortedGroups, compute_medians, sort_groups
from rpsm_bridge.variables.table import Column
from rpsm_bridge.variables.walk import Walker, list_instances

# A level with fewer instances is not named in report.html or result.json.
MIN_NAMED_LEVEL_SIZE = 5

type _Statistics = dict[tuple[str | None, Aggregate | None], Floats]


class _Totals(NamedTuple):
    """The summaries that merge over hub groups, with a row per set."""

    sizes: Ints
    moments: Floats
    level_counts: Ints

    def select_rows(self, rows: slice) -> _Totals:
        return _Totals(self.sizes[rows], self.moments[rows], self.level_counts[rows])


class PathJob:
    """The inputs of one path's walk, and the columns that its summaries become.

    `numbers` has a column per attribute in `numeric`. `slots` has one per attribute with shares,
    and holds indices into the level counts, of which the last collects missing values.
    """

    def __init__(self, plan: CovariatePlan, dataset: Dataset, graph: Graph) -> None:
        self.covariates, (self.path,) = plan.covariates, plan.paths
        self.labels: dict[str | None, tuple[str, ...]] = {}
        self.masked_labels: dict[str | None, tuple[str, ...]] = {}
        names = dict.fromkeys(spec.attribute for spec in self.covariates if spec.kind != "degree")
        values = {name: self._encode_attribute(name, dataset) for name in names}
        self.level_slices: dict[str | None, slice] = {}
        level_count = 0
        for name in self.labels if self.path.reaches_many else ():
            self.level_slices[name] = slice(level_count, level_count + len(self.labels[name]))
            level_count += len(self.labels[name])
        self.slot_count = level_count + bool(self.level_slices)
        self.omitted = {
            spec.name: spec.record_omission(Reason(ReasonCode.REPLACED_BY_SHARES))
            for spec in self.covariates
            if spec.attribute in self.labels and spec.aggregate not in (None, "mode", "count")
        }
        self.width = len(self.covariates) - len(self.omitted) + level_count
        if level_count > MAX_COVARIATES:  # Refused early, since `slots` has 16 bits.
            check_width(self.width, dataset.size(self.path.base))

        self.numeric = [name for name in names if name not in self.level_slices]
        size = dataset.size(self.path.terminal)
        self.numbers = np.empty((size, len(self.numeric)))
        for name, column in zip(self.numeric, self.numbers.T, strict=True):
            column[:] = values[name]
        self.slots = np.empty((size, len(self.level_slices)), np.uint16)
        for (name, levels), slots in zip(self.level_slices.items(), self.slots.T, strict=True):
            slots[:] = np.where(np.isnan(values[name]), level_count, values[name] + levels.start)
        self._prepare_walk(graph, values)

    def _prepare_walk(self, graph: Graph, values: dict[str | None, Floats]) -> None:
        numeric_specs = [spec for spec in self.covariates if spec.attribute in self.numeric]
        self.custom = [spec for spec in numeric_specs if callable(spec.aggregate)]
        self.needs_moments = any(
            (spec.aggregate or "min") in summaries.MOMENTS for spec in numeric_specs
        )
        uses_hubs = not needs_every_instance(graph, self.path, numeric_specs)
        has_only_totals = uses_hubs and all(
            spec.aggregate not in ("median", "mode") for spec in numeric_specs
        )
        row_size = (self.numbers[:1].nbytes + self.slots[:1].nbytes) * has_only_totals
        self.walker = Walker(graph, self.path, uses_hubs=uses_hubs, row_size=row_size)
        self.numbers = self.walker.arrange_rows(graph, self.numbers)
        self.slots = self.walker.arrange_rows(graph, self.slots)
        self.group_totals = self._allocate_totals(len(self.walker.hubs.group_parent))
        self._fill_totals(self.walker.hubs.tree, self.group_totals)
        self.medians: dict[str | None, SortedGroups] = {}
        self.ranks: dict[str | None, tuple[Ints, Floats]] = {}
        self.peer_statistics: _Statistics = {}
        for spec in numeric_specs:
            if spec.aggregate in ("median", "mode"):
                self._prepare_order_statistic(spec, values[spec.attribute], graph)

    def _prepare_order_statistic(self, spec: VariableSpec, values: Floats, graph: Graph) -> None:
        """Prepare a median or a numeric mode. On a peer path, compute it for all units."""
        name = spec.attribute
        peers = PeerGroups(graph, self.path) if is_peer_path(graph, self.path) else None
        if spec.aggregate == "mode":
            ranks, distinct = _rank_values(values)
            if peers:
                self.peer_statistics[name, "mode"] = distinct[peers.compute_modes(ranks)]
            else:
                self.ranks[name] = ranks, distinct
        elif peers:
            self.peer_statistics[name, "median"] = peers.compute_medians(values)
        else:
            self.medians[name] = sort_groups(values, self.walker.hubs)

    def _encode_attribute(self, name: str | None, dataset: Dataset) -> Floats:
        """An attribute as numbers; categories and identifiers by their position."""
        if name is None:
            keys = dataset.keys[self.path.terminal].astype(str)
            self.labels[name] = tuple(
                map(", ".join, zip(*(keys[c].tolist() for c in keys), strict=True))
            )
            return np.arange(len(keys), dtype=np.float64)
        attribute = Attribute(self.path.terminal, name)
        series = dataset.attributes[attribute]
        if not isinstance(series.dtype, pd.CategoricalDtype):
            return series.to_numpy(np.float64)
        self.labels[name] = tuple(map(str, series.cat.categories))
        self.masked_labels[name] = _mask_rare_levels(series)
        if self.path.reaches_many:
            check_levels(str(attribute), self.labels[name])
        return np.where(series.isna(), np.nan, series.cat.codes)

    def compute_columns(self, graph: Graph, units: Ints) -> tuple[Ints, list[Column]]:
        """Return the terminal-set sizes and the columns for `units`, an array of indices.

        The call is thread-safe, and a unit's values do not depend on the other `units`.
        """
        totals = self._allocate_totals(len(units))
        statistics: _Statistics = {
            key: np.empty(len(units))
            for key in (
                *((name, "median") for name in self.medians),
                *((name, "mode") for name in self.ranks),
                *((spec.attribute, spec.aggregate) for spec in self.custom),
            )
        }
        rank_counts = np.zeros(len(self.numbers) * bool(self.ranks) + 1, np.int32)
        for batch, sets in self.walker.iterate_sets(graph, units):
            self._fill_totals(sets, totals.select_rows(batch))
            for name, groups in self.medians.items():
                compute_medians(sets, groups, statistics[name, "median"][batch])
            for name, (ranks, distinct) in self.ranks.items():
                modes = summaries.compute_modes(sets, ranks, rank_counts)
                statistics[name, "mode"][batch] = distinct[modes]
            reached = list_instances(sets) if self.custom else []
            for spec in self.custom:
                values = self.numbers[:, self.numeric.index(spec.attribute)]
                statistics[spec.attribute, spec.aggregate][batch] = [
                    _apply_aggregate(spec, values[instances]) for instances in reached
                ]
        statistics |= {key: values[units] for key, values in self.peer_statistics.items()}
        return totals.sizes, list(self._build_columns(totals, statistics))

    def _allocate_totals(self, count: int) -> _Totals:
        moments = np.empty((count, len(self.numeric) * self.needs_moments, len(summaries.MOMENTS)))
        return _Totals(
            np.empty(count, np.int64), moments, np.zeros((count, self.slot_count), np.int32)
        )

    def _fill_totals(self, sets: InstanceSets, totals: _Totals) -> None:
        summaries.count_members(sets, self.group_totals.sizes, totals.sizes)
        if self.needs_moments:
            summaries.compute_moments(sets, self.numbers, self.group_totals.moments, totals.moments)
        if self.slot_count:
            group_counts = self.group_totals.level_counts
            summaries.count_levels(sets, self.slots, group_counts, totals.level_counts)

    def _build_columns(self, totals: _Totals, statistics: _Statistics) -> Iterator[Column]:
        attributes_with_shares = set()
        values: Floats
        for spec in self.covariates:
            name, aggregate = spec.attribute, spec.aggregate
            levels = self.labels.get(name) if aggregate in (None, "mode") else None
            if spec.kind == "degree":
                values, levels = totals.sizes.astype(np.float64), None
            elif name in self.level_slices:
                counts = totals.level_counts[:, self.level_slices[name]]
                values = counts.sum(axis=1, dtype=np.float64)
                if name not in attributes_with_shares:
                    attributes_with_shares.add(name)
                    shares = np.divide(counts.T, np.where(values, values, np.nan), order="C")
                    yield from self._build_shares(spec, shares)
                if spec.name in self.omitted:
                    continue
                if aggregate == "mode":
                    values = np.where(values, counts.argmax(axis=1) if levels else 0, np.nan)
            elif (name, aggregate) in statistics:
                values = statistics[name, aggregate]
            else:
                moment = summaries.MOMENTS.index(aggregate or "min")
                values = totals.moments[:, self.numeric.index(name), moment].copy()
                if aggregate == "sum":
                    values[totals.sizes == 0] = 0.0
            yield Column(
                spec.name,
                spec.kind,
                self.path,
                name,
                aggregate and get_aggregate_name(aggregate),
                values,
                levels,
                masked_levels=self.masked_labels.get(name),
            )

    def _build_shares(self, covariate: VariableSpec, shares: Floats) -> Iterator[Column]:
        attribute = covariate.attribute
        for values, *labels in zip(
            shares, self.labels[attribute], self.masked_labels[attribute], strict=True
        ):
            name, masked_name = (f"share({covariate.source} = {label})" for label in labels)
            yield Column(
                name, "aggregate", self.path, attribute, "share", values, None, masked_name
            )


def _rank_values(values: Floats) -> tuple[Ints, Floats]:
    """Return the dense rank of each value, and the value of each rank. NaN has the rank -1."""
    ranks, distinct = pd.factorize(values, sort=True)
    return ranks.astype(np.int32), np.append(distinct, np.nan)


def _mask_rare_levels(values: pd.Series) -> tuple[str, ...]:
    is_rare = values.value_counts(sort=False) < MIN_NAMED_LEVEL_SIZE
    return tuple(
        f"<rare level {number}>" if rare else str(level)
        for level, rare, number in zip(is_rare.index, is_rare, is_rare.cumsum(), strict=True)
    )


def _apply_aggregate(covariate: VariableSpec, values: Floats) -> float:
    function: Callable[..., float] = covariate.aggregate  # type: ignore[assignment]
    values = values[~np.isnan(values)]
    try:
        result = float(function(values)) if len(values) else np.nan
    except Exception as error:
        raise StudyError(
            f"{covariate.name} failed on {len(values)} values: {error!r}. An aggregate takes a "
            "NumPy vector and returns one number."
        ) from error
    if np.isinf(result):
        raise StudyError(f"{covariate.name} gave an infinite value. Return NaN for undefined.")
    return result
