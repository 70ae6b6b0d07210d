"""Medians of `InstanceSets`, by selection among a set's instances and its sorted hub groups."""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.variables.hubs import Hubs, InstanceSets


class SortedGroups(NamedTuple):
    """`ordered[pointer[group]:pointer[group + 1]]` are the observed `values` of a group, sorted."""

    values: Floats
    ordered: Floats
    pointer: Ints


def sort_groups(values: Floats, hubs: Hubs) -> SortedGroups:
    """Sort `values`, which have an entry per terminal instance, within each group of `hubs`."""
    members = hubs.tree.instances[~np.isnan(values[hubs.tree.instances])]
    members = members[np.argsort(values[members])]
    groups, ranks = hubs.instance_parent[members], np.arange(len(members))
    keys = [ranks[:0]]
    while len(groups):
        keys.append(groups.astype(np.int64) << 32 | ranks)
        groups = hubs.group_parent[groups]
        groups, ranks = groups[groups >= 0], ranks[groups >= 0]
    ordered = np.sort(np.concatenate(keys))
    pointer = np.searchsorted(ordered, np.arange(len(hubs.group_parent) + 1) << 32)
    return SortedGroups(np.array(values), values[members][ordered & 0xFFFFFFFF], pointer)


@compile_kernel
def compute_medians(sets: InstanceSets, groups: SortedGroups, medians: Floats) -> None:
    """Fill `medians` with the median of each set's observed values."""
    capacity = sets.pointer[-1]
    observed, partition_buffer = np.empty(capacity), np.empty(capacity)
    ranges = np.empty((sets.group_pointer[len(medians)], 4), np.int64)
    for index in range(len(medians)):
        instances = sets.instances[sets.pointer[index] : sets.pointer[index + 1]]
        for k in range(len(instances)):  # A separate loop, so cache misses overlap.
            observed[k] = groups.values[np.uint32(instances[k])]
        count = np.uint64(0)
        for k in range(len(instances)):
            value = observed[count] = observed[k]
            count += np.uint64(value == value)
        first, stop = sets.group_pointer[index], sets.group_pointer[index + 1]
        for k in range(stop - first):
            group = sets.groups[first + k]
            ranges[k, 0], ranges[k, 1] = groups.pointer[group], groups.pointer[group + 1]
        medians[index] = _select_median(
            observed[:count], partition_buffer, groups.ordered, ranges[: stop - first]
        )


@compile_kernel
def _select_median(
    values: Floats, partition_buffer: Floats, ordered: Floats, ranges: Ints
) -> float:
    """Quickselect over `values` and ranges of `ordered`. Overwrites the other arguments.

    A row of `ranges` holds a start and a stop, then those of the values that equal the pivot.
    `values` is partitioned without branches, and each range by bisection.
    """
    count = total = np.int64(len(values))
    for k in range(len(ranges)):
        total += ranges[k, 1] - ranges[k, 0]
    rank, is_even = (total - 1) // 2, total % 2 == 0
    next_value, state = np.inf, total
    while total:
        state = (state * 1103515245 + 12345) % 2147483648
        position, row = (state >> 8) % total - count, 0
        while position >= 0 and position >= ranges[row, 1] - ranges[row, 0]:
            position, row = position - ranges[row, 1] + ranges[row, 0], row + 1
        pivot = values[position + count] if position < 0 else ordered[ranges[row, 0] + position]
        less_count = greater_count = np.uint64(0)
        for k in range(count):
            value = values[k]
            values[less_count], partition_buffer[greater_count] = value, value
            less_count += np.uint64(value < pivot)
            greater_count += np.uint64(value > pivot)
        lower, upper = np.int64(less_count), total - np.int64(greater_count)
        for k in range(len(ranges)):
            ranges[k, 2] = _bisect_values(
                ordered, ranges[k, 0], ranges[k, 1], pivot, np.bool_(False)
            )
            ranges[k, 3] = _bisect_values(
                ordered, ranges[k, 2], ranges[k, 1], pivot, np.bool_(True)
            )
            lower += ranges[k, 2] - ranges[k, 0]
            upper -= ranges[k, 1] - ranges[k, 3]
        if rank < lower:
            count, total, next_value = np.int64(less_count), lower, pivot
            for k in range(len(ranges)):
                ranges[k, 1] = ranges[k, 2]
        elif rank >= upper:
            values, partition_buffer = partition_buffer, values
            count, total, rank = np.int64(greater_count), total - upper, rank - upper
            for k in range(len(ranges)):
                ranges[k, 0] = ranges[k, 3]
        elif not is_even or rank + 1 < upper:
            return pivot
        else:
            for k in range(np.int64(greater_count)):
                next_value = min(next_value, partition_buffer[k])
            for k in range(len(ranges)):
                if ranges[k, 3] < ranges[k, 1]:
                    next_value = min(next_value, ordered[ranges[k, 3]])
            return (pivot + next_value) / 2
    return np.nan


@compile_kernel
def _bisect_values(ordered: Floats, first: int, stop: int, pivot: float, skips_equal: bool) -> int:
    while first < stop:
        middle = (first + stop) >> 1
        if ordered[middle] < pivot or (skips_equal and ordered[middle] == pivot):
            first = middle + 1
        else:
            stop = middle
    return first
