"""Hubs in a path's last step, whose lists are summarised once instead of walked from each unit.

The hubs' targets are partitioned into classes that belong to the same hubs, so any union of hubs
is a disjoint union of classes. Each class is the root of a tree of groups. A unit that must omit
burnt members of a class takes the subtrees without them. No total is ever subtracted, so an
outlier causes no cancellation, and minima and maxima need no special case.
"""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.variables.graph import Graph, VisitCache

MIN_HUB_DEGREE = 256
# Costs in walks: of merging a class, of omitting a burnt member, and of building one leaf.
CLASS_COST, DESCENT_COST, LEAF_COST = 6, 160, 16
MIN_SPEEDUP = 3
_FAN_OUT = 4


class InstanceSets(NamedTuple):
    """Sets in compressed form. Each is a disjoint union of instances and of groups of `Hubs`."""

    pointer: Ints
    instances: Ints
    group_pointer: Ints
    groups: Ints


class Hubs(NamedTuple):
    """`tree` has a set per group, and each group follows its children.

    `roots[pointer[source]:pointer[source + 1]]` are a source's classes; only a hub has any.
    `instance_root` is the class of each terminal instance, or the group count if it has none.
    A root's `group_parent` is -1. `walk_count` estimates the cost of the last step for all units.
    """

    pointer: Ints
    roots: Ints
    instance_root: Ints
    instance_parent: Ints
    group_parent: Ints
    tree: InstanceSets
    walk_count: int


_EMPTY, _ZERO = np.empty(0, np.int32), np.zeros(1, np.int64)
NO_HUBS = Hubs(_ZERO, _EMPTY, _EMPTY, _EMPTY, _EMPTY, InstanceSets(_ZERO, _EMPTY, _ZERO, _EMPTY), 0)


def find_hubs(graph: Graph, path: Path, visit_cache: VisitCache | None = None) -> Hubs:
    """Return the hubs of the last step of `path`, of which there are none if they save little.

    `visit_cache` is passed to `graph.count_visits`. The result is cached in `graph`.
    """
    if path.steps and path not in graph.hubs:
        graph.hubs[path] = _build_hubs(graph, path, {} if visit_cache is None else visit_cache)
    hubs: Hubs = graph.hubs.get(path, NO_HUBS)
    return hubs


def _build_hubs(graph: Graph, path: Path, visit_cache: VisitCache) -> Hubs:
    pointer, targets = graph.pointers(path.steps[-1]), graph.get_last_targets(path)
    visits = [
        graph.count_visits(path.base, path.steps[:index], visit_cache)
        for index in range(len(path.steps))
    ]
    degrees = np.diff(pointer)
    walks = visits[-1] * degrees
    total, candidates = float(walks.sum()), np.flatnonzero(degrees >= MIN_HUB_DEGREE)
    no_hubs = NO_HUBS._replace(walk_count=int(total))
    other_walks = total - walks[candidates].sum()
    if not graph.has_shared_last_lists(path) or MIN_SPEEDUP * other_walks >= total:
        return no_hubs
    candidates = candidates[np.argsort(-walks[candidates], kind="stable")]
    classes = np.zeros(graph.sizes[path.terminal], np.int32)
    burnt_count = sum(
        counts.sum()
        for counts, step in zip(visits, path.steps, strict=True)
        if step.start == path.steps[-1].end
    ) / len(visits[0])
    costs = CLASS_COST, DESCENT_COST * float(burnt_count), LEAF_COST
    is_hub, saving = _refine_classes(pointer, targets, visits[-1], candidates, classes, *costs)
    if not is_hub.any() or MIN_SPEEDUP * (total - saving) > total:
        return no_hubs
    instance_root, instance_parent, group_parent, tree = _build_trees(classes)
    hubs = np.sort(candidates[is_hub])
    roots = [np.unique(instance_root[targets[pointer[hub] : pointer[hub + 1]]]) for hub in hubs]
    root_counts = np.zeros(len(pointer), np.int64)
    root_counts[hubs + 1] = list(map(len, roots))
    return Hubs(
        np.cumsum(root_counts),
        np.concatenate(roots),
        instance_root,
        instance_parent,
        group_parent,
        tree,
        int(total - saving),
    )


@compile_kernel
def _refine_classes(
    pointer: Ints,
    targets: Ints,
    visits: Floats,
    candidates: Ints,
    classes: Ints,
    class_cost: int,
    descent_cost: float,
    leaf_cost: int,
) -> tuple[Bools, float]:
    """Accept each candidate that saves walks, and split `classes` by its list.

    Class 0 holds the instances of no hub. Returns which candidates are hubs, and the walks saved.
    """
    capacity = len(classes) + 1
    sizes, overlaps = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
    new_class, touched = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
    last_hub, members = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
    class_visits, is_hub = np.zeros(capacity), np.zeros(len(candidates), np.bool_)
    sizes[0], class_count, total_saving = capacity, 1, 0.0
    for index in range(len(candidates)):
        hub, member_count, touched_count = candidates[index], 0, 0
        for entry in range(pointer[hub], pointer[hub + 1]):
            target = targets[entry]
            if last_hub[target] <= index:  # A list may repeat a target.
                last_hub[target], members[member_count] = index + 1, target
                member_count += 1
                touched[touched_count] = classes[target]
                touched_count += overlaps[classes[target]] == 0
                overlaps[classes[target]] += 1
        saving = visits[hub] * (pointer[hub + 1] - pointer[hub] - descent_cost)
        saving -= leaf_cost * member_count
        for k in range(touched_count):
            # Splitting a class adds one to the list of each earlier hub that contains it.
            old = touched[k]
            saving -= class_cost * (visits[hub] + class_visits[old] * (overlaps[old] < sizes[old]))
        is_hub[index] = saving > 0
        for k in range(touched_count):
            old = new = touched[k]
            if is_hub[index] and overlaps[old] < sizes[old]:
                new, class_count = class_count, class_count + 1
                sizes[new], sizes[old] = overlaps[old], sizes[old] - overlaps[old]
            class_visits[new] = class_visits[old] + is_hub[index] * visits[hub]
            new_class[old], overlaps[old] = new, 0
        for k in range(member_count):
            classes[members[k]] = new_class[classes[members[k]]]
        total_saving += is_hub[index] * saving
    return is_hub, total_saving


def _build_trees(classes: Ints) -> tuple[Ints, Ints, Ints, InstanceSets]:
    """Return the tree fields of `Hubs`. Each class is a heap: its groups, then its members."""
    members = np.flatnonzero(classes)
    members = members[np.argsort(classes[members], kind="stable")].astype(np.int32)
    sizes = np.bincount(classes)[1:]
    group_counts = np.maximum(1, -(-(sizes - 1) // (_FAN_OUT - 1)))
    roots, group_count = np.cumsum(group_counts) - group_counts, group_counts.sum()

    def find_parents(counts: Ints, first_position: Ints) -> Ints:
        offsets = np.repeat(np.cumsum(counts) - counts - first_position, counts)
        return np.repeat(roots, counts) + (np.arange(len(offsets)) - offsets - 1) // _FAN_OUT

    member_parent = find_parents(sizes, group_counts)
    group_parent = find_parents(group_counts, 0 * roots)
    group_parent[roots] = -1
    # Reversed, so that children precede their parents.
    last = group_count - 1
    members, member_parent = members[::-1].copy(), last - member_parent[::-1]
    member_root = last - np.repeat(roots, sizes)[::-1]
    group_parent = np.where(group_parent < 0, -1, last - group_parent)[::-1].astype(np.int32)
    children = np.flatnonzero(group_parent >= 0).astype(np.int32)
    instance_root, instance_parent = np.full((2, len(classes)), group_count, np.int32)
    instance_root[members], instance_parent[members] = member_root, member_parent
    bounds = np.arange(group_count + 1)
    tree = InstanceSets(
        np.searchsorted(member_parent, bounds),
        members,
        np.searchsorted(group_parent[children], bounds),
        children,
    )
    return instance_root, instance_parent, group_parent, tree
