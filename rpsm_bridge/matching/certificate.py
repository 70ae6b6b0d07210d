"""A test of optimality on the unrounded distances.

A matching is optimal if and only if its residual network has no cycle of negative cost. The
Bellman-Ford iteration converges exactly in that case, and its limit is a vector of dual prices.
"""

import numpy as np

from rpsm_bridge.bridge.optmatch import DegreeLimits
from rpsm_bridge.matching.arcs import Arcs
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel

# A cycle that saves less than this fraction of its own length is a tie.
RELATIVE_TOLERANCE = 1e-10
_MAX_SWEEPS = 256
# Python handles Ctrl-C between calls of a kernel.
_SWEEPS_PER_CALL = 8


def find_uncertified_components(
    arcs: Arcs, costs: Floats, is_selected: Bools, component: Ints, limits: DegreeLimits
) -> Ints:
    """Return the values of `component` (one per arc) whose selected arcs may not be optimal.

    `arcs.treated` are the rows of `limits`. If `limits.row_min` is 0, any unit may be unmatched;
    otherwise the number of matched columns is fixed.
    """
    unit_count = int(max(arcs.treated.max(initial=0), arcs.control.max(initial=0))) + 1
    unit_component = np.zeros(unit_count, np.int64)
    unit_component[arcs.treated] = unit_component[arcs.control] = component
    rows, columns = (np.flatnonzero(np.bincount(units)) for units in arcs[:2])
    row_degree = np.bincount(arcs.treated[is_selected], minlength=unit_count)[rows]
    column_degree = np.bincount(arcs.control[is_selected], minlength=unit_count)[columns]
    # Each component has a node that balances the degrees, and one that counts matched columns.
    row_hub, column_hub = (unit_count + 2 * unit_component[units] for units in (rows, columns))
    is_count_fixed = limits.row_min > 0
    tails = [np.where(is_selected, arcs.control, arcs.treated)]
    heads = [np.where(is_selected, arcs.treated, arcs.control)]
    labels = [component]
    for tail, head, units, is_residual in (
        (row_hub, rows, rows, row_degree < limits.row_max),
        (rows, row_hub, rows, row_degree > limits.row_min),
        (
            columns,
            column_hub + is_count_fixed * (column_degree == 0),
            columns,
            column_degree < limits.column_max,
        ),
        (column_hub + is_count_fixed * (column_degree == 1), columns, columns, column_degree > 0),
    ):
        tails.append(tail[is_residual])
        heads.append(head[is_residual])
        labels.append(unit_component[units[is_residual]])
    label = np.concatenate(labels)
    residual_costs = np.zeros(len(label))
    residual_costs[: len(costs)] = (
        np.where(is_selected, -costs, costs) + RELATIVE_TOLERANCE * arcs.distance
    )
    order = np.argsort(label, kind="stable")
    starts = np.flatnonzero(np.diff(label[order], prepend=-1, append=-1))
    tail, head = (np.concatenate(nodes, dtype=np.int64)[order] for nodes in (tails, heads))
    residual_costs = residual_costs[order]
    # A potential is the sum of two floats, so that one very large cost does not absorb the others.
    potential, remainder = np.zeros((2, unit_count + 2 * int(label.max(initial=0)) + 2))
    has_converged = np.zeros(max(len(starts) - 1, 0), np.bool_)
    for _ in range(_MAX_SWEEPS // _SWEEPS_PER_CALL):
        _run_bellman_ford(tail, head, residual_costs, starts, potential, remainder, has_converged)
    return label[order[starts[:-1][~has_converged]]]


@compile_kernel
def _run_bellman_ford(
    tails: Ints,
    heads: Ints,
    costs: Floats,
    starts: Ints,
    potential: Floats,
    remainder: Floats,
    has_converged: Bools,
) -> None:
    """Continue the iteration on each range of arcs in `starts` that has not converged."""
    for component in np.flatnonzero(~has_converged):
        start, stop = starts[component], starts[component + 1]
        for sweep in range(_SWEEPS_PER_CALL):
            has_changed = False
            for offset in range(stop - start):
                arc = stop - 1 - offset if sweep % 2 else start + offset
                tail, head = tails[arc], heads[arc]
                total = potential[tail] + costs[arc]
                addend = total - potential[tail]
                error = (
                    (potential[tail] - (total - addend)) + (costs[arc] - addend) + remainder[tail]
                )
                if (total - potential[head]) + (error - remainder[head]) < 0:
                    potential[head] = total + error
                    remainder[head] = error - (potential[head] - total)
                    has_changed = True
            if not has_changed:
                has_converged[component] = True
                break
