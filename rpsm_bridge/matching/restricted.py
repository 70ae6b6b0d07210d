"""Matching under limits on set size, pair matching included.

optmatch does not explain an infeasible problem, so feasibility is decided here first. The limits
can be met if and only if the controls suffice for every treated unit, and the treated units have
the capacity for every control. A maximum flow decides each condition.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from rpsm_bridge.bridge.optmatch import DegreeLimits, Problem
from rpsm_bridge.matching import batches
from rpsm_bridge.matching.arcs import Arcs, concatenate_arcs, label_components
from rpsm_bridge.matching.certificate import find_uncertified_components
from rpsm_bridge.matching.infeasibility import InfeasibilityErrors, find_min_capacity
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints


def match_restricted(arcs: Arcs, unit_count: int, errors: InfeasibilityErrors) -> tuple[Ints, Ints]:
    """Return the endpoints of the optimal arcs under the limits in `errors.options`."""
    options = errors.options
    sizes = SetSizes.from_options(options)
    matched = []
    _, is_deficient = _solve_assignment_flow(
        arcs.treated, arcs.control, unit_count, sizes.min_controls, sizes.max_treated
    )
    if is_deficient.any():
        if sizes.min_controls > 1 or not options.drop_surplus:
            raise errors.build_shortage_error(
                _list_units(arcs.treated, is_deficient),
                len(_list_units(arcs.control, is_deficient)),
                lambda: _find_min_capacity(*arcs[:2], unit_count, int(sizes.max_treated)),
            )
        # Every maximum matching saturates these controls with these treated units, so they are
        # a separate problem, with the groups exchanged.
        deficient = arcs.select_arcs(is_deficient[arcs.treated])
        transposed = Arcs(deficient.control, deficient.treated, deficient.distance)
        limits = DegreeLimits(int(sizes.max_treated), sizes.max_treated, 1)
        matched.append(deficient.select_arcs(_solve_restricted(transposed, unit_count, limits)))
        arcs = arcs.select_arcs(~is_deficient[arcs.control])
    if not sizes.may_drop_controls:
        _, is_surplus = _solve_assignment_flow(
            arcs.control, arcs.treated, unit_count, 1, sizes.max_controls
        )
        if is_surplus.any():
            raise errors.build_surplus_error(
                _list_units(arcs.control, is_surplus),
                len(_list_units(arcs.treated, is_surplus)),
                _find_min_capacity(arcs.control, arcs.treated, unit_count, int(sizes.max_controls)),
            )
    matched.append(arcs.select_arcs(_solve_restricted(arcs, unit_count, sizes.degree_limits)))
    return concatenate_arcs(matched)[:2]


def _solve_restricted(arcs: Arcs, unit_count: int, limits: DegreeLimits) -> Bools:
    """Match every row and as many columns as `limits` allow."""
    is_assigned, _ = _solve_assignment_flow(
        arcs.control, arcs.treated, unit_count, 1, limits.row_max
    )
    unit_component = label_components(arcs.treated, arcs.control, unit_count)
    is_open = ~_mark_forced_components(arcs, unit_component, is_assigned, limits)
    arcs = arcs.select_arcs(is_open)
    component = unit_component[arcs.treated]

    def build_batch(batch: Ints, scale: Floats) -> Problem:
        rows, columns, distances = arcs.select_arcs(batch)
        column_count = int(is_assigned[np.unique(columns)].sum())
        return batches.build_problem(rows, columns, distances / scale, limits, column_count)

    def find_uncertified(is_selected: Bools) -> Ints:
        return find_uncertified_components(arcs, arcs.distance, is_selected, component, limits)

    is_selected = ~is_open
    is_selected[is_open] = batches.solve_components(
        component, arcs.distance, build_batch, find_uncertified
    )
    return is_selected


def _mark_forced_components(
    arcs: Arcs, unit_component: Ints, is_assigned: Ints, limits: DegreeLimits
) -> Bools:
    """Return whether each arc is in a component whose only feasible matching is all its arcs."""
    component = unit_component[arcs.treated]
    rows = np.flatnonzero(np.bincount(arcs.treated))
    row_count, column_count = (
        np.bincount(unit_component[units], minlength=len(unit_component))
        for units in (rows, np.flatnonzero(is_assigned))
    )
    min_arc_count = np.maximum(limits.row_min * row_count, column_count)
    return np.bincount(component)[component] == min_arc_count[component]


def _solve_assignment_flow(
    tails: Ints, heads: Ints, unit_count: int, demand: int, capacity: float
) -> tuple[Ints, Bools]:
    """Assign up to `demand` heads to each tail, and each head to at most `capacity` tails.

    Returns each tail's number of heads, and the units of the subsets with unmet demand.
    """
    demand_nodes, supply_nodes = (np.flatnonzero(np.bincount(units)) for units in (tails, heads))
    if capacity == np.inf or not len(tails):
        return np.bincount(demand_nodes, minlength=unit_count), np.zeros(unit_count, np.bool_)
    source, sink = unit_count, unit_count + 1
    capacities = np.repeat(
        np.array([min(demand, unit_count + 1), 1, min(capacity, unit_count)], np.int32),
        [len(demand_nodes), len(tails), len(supply_nodes)],
    )
    endpoints = (
        np.concatenate([np.full(len(demand_nodes), source), tails, supply_nodes], dtype=np.int32),
        np.concatenate([demand_nodes, heads, np.full(len(supply_nodes), sink)], dtype=np.int32),
    )
    network = csr_array((capacities, endpoints), shape=(unit_count + 2, unit_count + 2))
    flow = maximum_flow(network, source, sink).flow
    assigned_count = flow[[source]].toarray()[0, :unit_count]
    is_deficient = np.zeros(unit_count + 2, np.bool_)
    if (assigned_count[demand_nodes] < demand).any():
        residual = (network - flow) > 0
        is_deficient[breadth_first_order(residual, source, return_predecessors=False)] = True
        is_deficient[heads[is_deficient[tails]]] = True
    return assigned_count, is_deficient[:unit_count]


def _find_min_capacity(tails: Ints, heads: Ints, unit_count: int, infeasible: int) -> int:
    """Return the smallest capacity of the heads above `infeasible` that serves every tail."""
    return find_min_capacity(
        lambda capacity: not _solve_assignment_flow(tails, heads, unit_count, 1, capacity)[1].any(),
        infeasible,
    )


def _list_units(endpoints: Ints, is_included: Bools) -> Ints:
    return np.flatnonzero(np.bincount(endpoints[is_included[endpoints]]))
