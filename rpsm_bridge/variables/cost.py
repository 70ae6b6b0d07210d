"""What each path will cost to walk, known before any is walked."""

from collections.abc import Sequence

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import LimitError
from rpsm_bridge.plan.covariates import MAX_COVARIATES
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.variables.graph import Graph, VisitCache
from rpsm_bridge.variables.hubs import find_hubs
from rpsm_bridge.variables.leave_one_out import is_peer_path

MAX_WALKS = 50_000_000_000
MAX_LEVELS = 500
MAX_CELLS = 500_000_000


def needs_every_instance(graph: Graph, path: Path, specs: Sequence[VariableSpec]) -> bool:
    """Whether `specs` of numeric attributes include an aggregate that hub groups cannot give."""
    return any(
        callable(spec.aggregate) or (spec.aggregate == "mode" and not is_peer_path(graph, path))
        for spec in specs
    )


def count_walks(graph: Graph, plan: CovariatePlan) -> dict[Path, int]:
    """For each path, an upper bound on the rows visited from all units.

    A hub that is summarised once counts as the equivalent cost of merging its summaries.
    """
    cache: VisitCache = {}

    def count_step(path: Path, index: int) -> int:
        visits = graph.count_visits(path.base, path.steps[:index], cache)
        return int((visits * np.diff(graph.pointers(path.steps[index]))).sum())

    def count_total(path: Path) -> int:
        specs = [
            spec
            for spec in plan.select_paths([path]).covariates
            if (path.terminal, spec.attribute) not in graph.categorical
        ]
        total = sum(count_step(path, index) for index in range(len(path.steps) - 1))
        if path.steps and needs_every_instance(graph, path, specs):
            return total + count_step(path, len(path.steps) - 1)
        return total + find_hubs(graph, path, cache).walk_count

    return {path: count_total(path) for path in plan.paths}


def check_cost(
    graph: Graph, costs: dict[Path, int], dataset: Dataset, worker_count: int = 1
) -> None:
    if (total := sum(costs.values())) <= (limit := MAX_WALKS * worker_count):
        return
    path = max(costs, key=costs.__getitem__)
    degrees, step = max(
        ((np.diff(graph.pointers(step)), step) for step in path.steps[1:] or path.steps),
        key=lambda pair: pair[0].max(),
    )
    hub = ", ".join(map(str, dataset.keys[step.start].iloc[int(degrees.argmax())]))
    raise LimitError(
        f"The covariates would visit up to {total:,} rows; the limit is {limit:,}. The path "
        f"{path} accounts for {costs[path]:,}. Its largest hub is {step.start} {hub!r}, with "
        f"{degrees.max():,} rows in {step.relationship}. Lower `hops`, list that path's variables "
        "and its degree under `exclude`, or remove the hub's rows."
    )


def check_levels(name: str, levels: tuple[str, ...]) -> None:
    if len(levels) > MAX_LEVELS:
        raise LimitError(
            f"{name} has {len(levels):,} categories; the limit is {MAX_LEVELS}. "
            "Group them, or make them an entity and block on its identifier."
        )


def check_width(width: int, unit_count: int, worker_count: int = 1) -> None:
    limit = MAX_CELLS * worker_count
    if width > MAX_COVARIATES or width * unit_count > limit:
        raise LimitError(
            f"With one per category, there are {width:,} covariates for {unit_count:,} units; the "
            f"limits are {MAX_COVARIATES:,} covariates and {limit:,} values. Lower `hops`, "
            "group categories, list fewer confounders or aggregates, or add Dask workers."
        )
