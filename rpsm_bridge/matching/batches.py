"""Packing independent components into calls of optmatch."""

from collections.abc import Callable, Sequence

import numpy as np

from rpsm_bridge.bridge import optmatch
from rpsm_bridge.errors import LimitError
from rpsm_bridge.matching.refinement import solve_with_refinement
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.parallel import map_tasks

# Smaller calls incur R's fixed cost more often; in larger ones the time per unit grows.
BATCH_ARCS = 8_000
# optmatch's time grows with the square of one call's units.
MAX_CONNECTED_UNITS = 250_000


def solve_components(
    component: Ints,
    magnitude: Floats,
    build_batch: Callable[[Ints, Floats], optmatch.Problem],
    find_uncertified: Callable[[Bools], Ints],
) -> Bools:
    """Return whether each arc is in the optimal matching of its `component`.

    `build_batch(indexes, scale)` returns a problem that starts with the arcs at `indexes`, with
    all costs divided by `scale`. `magnitude` is the largest cost that each arc contributes to it.
    `find_uncertified(is_selected)` returns the components to solve again at a higher precision.
    """
    is_selected = np.zeros(len(component), np.bool_)
    if not len(component):
        return is_selected
    # optmatch's precision is absolute, so every component is scaled to a maximum of 1.
    scale = np.zeros(component.max() + 1)
    np.maximum.at(scale, component, magnitude)
    scale[scale == 0] = 1
    order = np.argsort(component, kind="stable")
    sorted_component = component[order]
    starts = np.flatnonzero(np.diff(sorted_component, prepend=-1))
    batches = np.split(order, starts[np.diff(starts // BATCH_ARCS, prepend=0) > 0])
    problems = [build_batch(batch, scale[component[batch]]) for batch in batches]
    for batch, solution in zip(batches, solve_problems(problems), strict=True):
        is_selected[batch] = solution.is_selected[: len(batch)]
    batches = [
        order[slice(*np.searchsorted(sorted_component, [label, label + 1]))]
        for label in find_uncertified(is_selected)
    ]
    problems = [build_batch(batch, np.ones(len(batch))) for batch in batches]
    selections = map_tasks(solve_with_refinement, problems, description="Refining the match")
    for batch, selection in zip(batches, selections, strict=True):
        is_selected[batch] = selection[: len(batch)]
    return is_selected


def solve_problems(problems: Sequence[optmatch.Problem]) -> list[optmatch.Solution]:
    return list(map_tasks(optmatch.solve_problem, problems, description="Matching"))


def build_problem(
    rows: Ints,
    columns: Ints,
    distances: Floats,
    limits: optmatch.DegreeLimits,
    matched_column_count: int | None = None,
) -> optmatch.Problem:
    """Renumber the units of one batch from 0. By default, all columns are matched."""
    rows, columns = _renumber_units(rows), _renumber_units(columns)
    row_degrees, column_degrees = np.bincount(rows), np.bincount(columns)
    row_count, column_count = len(row_degrees), len(column_degrees)
    # Lowering a maximum to the largest degree keeps optmatch's 32-bit supplies small.
    row_max = int(np.minimum(limits.row_max, row_degrees.max()))
    column_max = int(np.minimum(limits.column_max, column_degrees.max()))
    if row_count + column_count > MAX_CONNECTED_UNITS or row_count * row_max >= 2**31:
        raise LimitError(
            f"{row_count + column_count:,} units, with up to {row_max:,} partners each, form one "
            f"connected matching problem; the limits are {MAX_CONNECTED_UNITS:,} units and 2^31 "
            "for units times partners. Split it with exact strata, or use full matching on the "
            "score without limits on set size."
        )
    return optmatch.Problem(
        rows,
        columns,
        distances,
        (row_count, column_count),
        optmatch.DegreeLimits(limits.row_min, row_max, column_max),
        column_count if matched_column_count is None else matched_column_count,
    )


def _renumber_units(units: Ints) -> Ints:
    if len(units) < units.max():
        return np.unique(units, return_inverse=True)[1].astype(np.int32)
    return (np.cumsum(np.bincount(units) > 0, dtype=np.int32) - 1)[units]
