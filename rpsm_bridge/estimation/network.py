"""Dependence between units that are tied to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr

from rpsm_bridge.data.dataset import Dataset, Links, Units
from rpsm_bridge.estimation.tie_products import sum_near_products, sum_tie_products
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Relationship, Schema, Step
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.cluster import fetch_value, is_remote
from rpsm_bridge.runtime.parallel import compute_result, map_tasks, store_result
from rpsm_bridge.variables.evaluate import split_rows
from rpsm_bridge.variables.graph import build_graph
from rpsm_bridge.variables.operators import PathOperator
from rpsm_bridge.variables.simd import LANE_COUNT

DETECTION_LEVEL = 0.05
# Above both costs, the network error covers neighbours but not their neighbours.
MAX_SECOND_STEP_WALKS, MAX_SECOND_STEP_WALKS_PER_UNIT = 5_000_000_000, 10_000
# A hub is tied to at least this share of the matched units, and to at least this many.
HUB_SHARE, HUB_SIZE, MAX_HUBS = 0.05, 50, 10
_UNIT, _TIES = "unit", "ties"


@dataclass(frozen=True)
class Moran:
    """Moran's I of the residuals, and the one-sided p-value against independence."""

    statistic: float
    p_value: float
    n_ties: int
    detected: bool


@dataclass(frozen=True)
class TieNetwork:
    """The ties among all units. Vectors have an entry per unit in `is_selected`.

    `operator` reaches the neighbours, and is `Remote` if the dataset is. `walk_count` is the number
    of walks of one or two steps.
    """

    operator: PathOperator
    walk_count: int
    is_selected: Bools

    def select_units(self, is_selected: Bools) -> TieNetwork:
        return replace(self, is_selected=is_selected)

    def call_with_operator[Result](
        self, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Return `function(operator, *arguments)` for the neighbours, where the ties are."""
        return compute_result(function, self.operator, *arguments)

    def compute_moran(self, residuals: Floats) -> Moran:
        """Given the sizes of the residuals, their signs are independent under the null."""
        by_unit = np.full(len(self.is_selected), np.nan)
        by_unit[self.is_selected] = residuals
        tie_count, total, squares = self.call_with_operator(_sum_tie_products, by_unit)
        if not squares:
            return Moran(0.0, 1.0, tie_count, False)
        p_value = float(ndtr(-total / np.sqrt(squares)))
        statistic = float(total / tie_count / np.mean(residuals**2))
        return Moran(statistic, p_value, tie_count, p_value < DETECTION_LEVEL)

    def build_hub_indicators(self) -> list[Bools]:
        """Return, for each of the largest hubs, which units are tied to it."""
        return self.call_with_operator(_build_hub_indicators, self.is_selected)


def compute_covariances(influences: Sequence[tuple[TieNetwork, Floats]]) -> list[float]:
    """For each vector, sum its products over ordered pairs that are tied or share a neighbour.

    The networks differ only in their selection, so several vectors share a walk.
    """
    covariances: list[float] = []
    for batch in batched(influences, LANE_COUNT, strict=False):
        network = batch[0][0]
        values = np.zeros((len(network.is_selected), LANE_COUNT))
        for column, (selection, influence) in zip(values.T, batch, strict=False):
            column[selection.is_selected] = influence
        limit = max(MAX_SECOND_STEP_WALKS, MAX_SECOND_STEP_WALKS_PER_UNIT * len(values))
        terms = map_tasks(
            _sum_near_products,
            list(pairwise(split_rows(len(values), min(network.walk_count, limit) // 4))),
            shared=(network.operator, values, network.walk_count <= limit),
            description="Network errors",
            threads=True,
            local=not is_remote(network.operator),
        )
        covariances += np.concatenate(list(terms)).sum(axis=0)[: len(batch)].tolist()
    return covariances


def find_tie_network(schema: Schema, dataset: Dataset) -> TieNetwork | None:
    """Return the network of the unit's self-relationships, or None if they hold no tie."""
    unit = dataset.units.entity
    relationships = [item for item in schema.relationships if item.source == item.target == unit]
    if not relationships:
        return None
    stored = store_result(_build_dataset_operator, relationships, dataset)
    if not (walk_count := fetch_value(stored[1])):
        return None
    return TieNetwork(stored[0], walk_count, np.ones(dataset.size(unit), np.bool_))


def build_tie_operator(ties: Links, unit_count: int) -> tuple[PathOperator, int]:
    """Return the `operator` and the `walk_count` of a network. `ties` are distinct and sorted."""
    units = Units(_UNIT, np.empty(0), (), np.arange(unit_count))
    dataset = Dataset({_UNIT: pd.DataFrame(index=range(unit_count))}, {_TIES: ties}, {}, units)
    path = Path(_UNIT, (Step(_TIES, _TIES, "both", _UNIT, _UNIT, to_many=True, from_many=True),))
    operator = PathOperator(build_graph(dataset, [path]), path)
    degrees = np.diff(_get_neighbour_lists(operator)[0])
    return operator, int(degrees @ (degrees + 1.0))


def collect_ties(relationships: Sequence[Relationship], dataset: Dataset) -> Links:
    """Merge self-relationships. A dated tie counts if both its ends can see it."""
    links = dataset.links[relationships[0].name]
    if len(relationships) == 1 and relationships[0].symmetric and links.time is None:
        return links
    lower_ends, upper_ends = [], []
    for links in (dataset.links[relationship.name] for relationship in relationships):
        is_visible = np.ones(len(links.source), np.bool_)
        if links.time is not None and dataset.units.window:
            earliest, cutoff = dataset.units.window
            for end in (links.source, links.target):
                is_visible &= (earliest[end] <= links.time) & (links.time < cutoff[end])
        lower_ends.append(np.minimum(links.source, links.target)[is_visible])
        upper_ends.append(np.maximum(links.source, links.target)[is_visible])
    ends = np.concatenate(lower_ends), np.concatenate(upper_ends)
    shape = (len(dataset.units.treated),) * 2
    return Links(*csr_array((np.ones(len(ends[0]), np.bool_), ends), shape).nonzero())


def _build_dataset_operator(
    relationships: Sequence[Relationship], dataset: Dataset
) -> tuple[PathOperator, int]:
    return build_tie_operator(collect_ties(relationships, dataset), len(dataset.units.treated))


def _get_neighbour_lists(operator: PathOperator) -> tuple[Ints, Ints]:
    return operator.graph.pointers(operator.path.steps[0]), operator.graph.adjacency.neighbour


def _sum_near_products(
    operator: PathOperator, values: Floats, takes_two_steps: bool, span: tuple[int, int]
) -> Floats:
    return sum_near_products(*_get_neighbour_lists(operator), values, takes_two_steps, *span)


def _sum_tie_products(operator: PathOperator, values: Floats) -> tuple[int, float, float]:
    return sum_tie_products(*_get_neighbour_lists(operator), values)


def _build_hub_indicators(operator: PathOperator, is_selected: Bools) -> list[Bools]:
    pointers, neighbours = _get_neighbour_lists(operator)
    min_degree = max(HUB_SIZE, HUB_SHARE * is_selected.sum())
    candidates = np.flatnonzero(np.diff(pointers) >= min_degree)
    degrees = operator.sum_over_sets(1.0 * is_selected[:, None], candidates)[:, 0]
    order = np.argsort(-degrees, kind="stable")[: min(MAX_HUBS, (degrees >= min_degree).sum())]
    return [
        np.isin(np.flatnonzero(is_selected), neighbours[pointers[hub] : pointers[hub + 1]])
        for hub in candidates[order]
    ]
