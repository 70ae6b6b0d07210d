"""Kernels that aggregate values over `InstanceSets`. Each is compiled only if a study needs it.

A kernel with a `group_*` argument reads the results of hub groups from it. Passing one array
as that argument and as the output computes all groups of `Hubs.tree`.
"""

import numpy as np

from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.variables.hubs import InstanceSets
from rpsm_bridge.variables.simd import (
    LANE_COUNT,
    broadcast_value,
    mask_missing,
    pack_lanes,
    prefetch_element,
    select_maximum,
    select_minimum,
    sum_lanes,
    unpack_lanes,
)

# `residual` is the sum of the deviations from the rounded mean. It keeps merged groups accurate.
MOMENTS = ("count", "sum", "mean", "stdev", "min", "max", "residual")
_COUNT, _SUM, _MEAN, _STDEV, _MIN, _MAX, _RESIDUAL = range(len(MOMENTS))
# The pass is repeated around the mean if the variance would lose more than 4 bits.
_MAX_CANCELLATION = 16
_LOOKAHEAD = 96


@compile_kernel
def count_members(sets: InstanceSets, group_sizes: Ints, sizes: Ints) -> None:
    """Fill `sizes` with the number of instances in each set."""
    for index in range(len(sizes)):
        sizes[index] = sets.pointer[index + 1] - sets.pointer[index]
        for entry in range(sets.group_pointer[index], sets.group_pointer[index + 1]):
            sizes[index] += group_sizes[sets.groups[entry]]


@compile_kernel
def compute_moments(
    sets: InstanceSets, numbers: Floats, group_moments: Floats, moments: Floats
) -> None:
    """Fill `moments[set, attribute]` with the `MOMENTS` of the observed `numbers[:, attribute]`.

    One pass sums the deviations from a member of the set, which keeps values near 1e9 accurate.
    """
    pointer, instances, group_pointer, groups = sets
    last_entry = pointer[len(moments)] - 1
    for index in range(len(moments)):
        first, stop = pointer[index], pointer[index + 1]
        group_entries = range(group_pointer[index], group_pointer[index + 1])
        for attribute in range(numbers.shape[1]):
            column, origin = np.uint64(attribute), np.nan
            for entry in range(first, stop):
                origin = numbers[np.uint32(instances[entry]), column]
                if origin == origin:
                    break
            for entry in group_entries:
                if origin == origin:
                    break
                origin = group_moments[groups[entry], column, _MEAN]
            for is_repeated in range(2):
                counts = totals = shifts = squares = broadcast_value(0.0)
                minima, maxima = broadcast_value(np.inf), broadcast_value(-np.inf)
                # Unsigned indices avoid Numba's check for negative ones.
                for entry in range(first, stop, LANE_COUNT):
                    ahead = instances[np.uint64(min(entry + _LOOKAHEAD, last_entry))]
                    prefetch_element(numbers, np.int64(ahead) * numbers.shape[1] + attribute)
                    a = numbers[np.uint32(instances[np.uint64(entry)]), column]
                    if entry + 3 < stop:
                        b = numbers[np.uint32(instances[np.uint64(entry + 1)]), column]
                        c = numbers[np.uint32(instances[np.uint64(entry + 2)]), column]
                        d = numbers[np.uint32(instances[np.uint64(entry + 3)]), column]
                        values = pack_lanes(a, b, c, d)
                    else:
                        b = numbers[instances[entry + 1], column] if entry + 1 < stop else np.nan
                        c = numbers[instances[entry + 2], column] if entry + 2 < stop else np.nan
                        values = pack_lanes(a, b, c, np.nan)
                    deviations = mask_missing(values, values - broadcast_value(origin))
                    counts = counts + mask_missing(values, broadcast_value(1.0))
                    totals = totals + mask_missing(values, values)
                    shifts, squares = shifts + deviations, squares + deviations * deviations
                    minima, maxima = select_minimum(values, minima), select_maximum(values, maxima)
                count, total = sum_lanes(counts), sum_lanes(totals)
                shift, square = sum_lanes(shifts), sum_lanes(squares)
                minimum, maximum = min(unpack_lanes(minima)), max(unpack_lanes(maxima))
                for entry in group_entries:
                    group = group_moments[np.uint32(groups[entry]), column]
                    size = group[_COUNT]
                    if size > 0:
                        deviation = size * (group[_MEAN] - origin) + group[_RESIDUAL]
                        count += size
                        total += group[_SUM]
                        shift += deviation
                        square += group[_STDEV] * group[_STDEV] * (size - 1)
                        square += deviation * deviation / size
                        minimum, maximum = min(minimum, group[_MIN]), max(maximum, group[_MAX])
                mean = origin + shift / count
                variation = square if square == np.inf else square - shift * (shift / count)
                if is_repeated or not _MAX_CANCELLATION * variation < square:
                    break
                origin = mean
            out = moments[index, attribute]
            out[_COUNT], out[_MEAN], out[_RESIDUAL] = count, mean, shift - count * (mean - origin)
            out[_STDEV] = np.sqrt(variation / max(count - 1, 1.0))
            if count:
                out[_SUM], out[_MIN], out[_MAX] = total, minimum, maximum
            else:
                out[_SUM] = out[_MIN] = out[_MAX] = np.nan


@compile_kernel
def count_levels(sets: InstanceSets, slots: Ints, group_counts: Ints, counts: Ints) -> None:
    """Add 1 to `counts[set, slot]` for each slot in the row of `slots` of each instance."""
    pointer, instances, group_pointer, groups = sets
    for index in range(len(counts)):
        out = counts[index]
        for attribute in range(slots.shape[1]):
            for entry in range(np.uint64(pointer[index]), np.uint64(pointer[index + 1])):
                out[slots[np.uint32(instances[entry]), attribute]] += 1
        for entry in range(group_pointer[index], group_pointer[index + 1]):
            group = np.uint32(groups[entry])
            for slot in range(len(out)):
                out[slot] += group_counts[group, slot]


@compile_kernel
def sum_rows(sets: InstanceSets, values: Floats, group_sums: Floats, sums: Floats) -> None:
    """Fill `sums[set]` with the sum of the set's rows of `values`. NaN propagates."""
    pointer, instances, group_pointer, groups = sets
    width = values.shape[1]
    for index in range(len(sums)):
        entries = range(np.uint64(pointer[index]), np.uint64(pointer[index + 1]))
        out = sums[index]
        for block in range(width // LANE_COUNT):
            totals, column = broadcast_value(0.0), block * LANE_COUNT
            for entry in entries:
                row = values[np.uint32(instances[entry])]
                totals = totals + pack_lanes(
                    row[column], row[column + 1], row[column + 2], row[column + 3]
                )
            out[column], out[column + 1], out[column + 2], out[column + 3] = unpack_lanes(totals)
        for column in range(width - width % LANE_COUNT, width):
            total = 0.0
            for entry in entries:
                total += values[np.uint32(instances[entry]), np.uint64(column)]
            out[column] = total
        for entry in range(group_pointer[index], group_pointer[index + 1]):
            for column in range(width):
                out[column] += group_sums[groups[entry], column]


@compile_kernel
def scatter_rows(sets: InstanceSets, values: Floats, group_sums: Floats, sums: Floats) -> None:
    """Add `values[set]` to the rows of the set's members: the transpose of `sum_rows`."""
    pointer, instances, group_pointer, groups = sets
    for index in range(len(values) - 1, -1, -1):
        for entry in range(np.uint64(pointer[index]), np.uint64(pointer[index + 1])):
            for column in range(values.shape[1]):
                sums[np.uint32(instances[entry]), column] += values[index, column]
        for entry in range(group_pointer[index], group_pointer[index + 1]):
            for column in range(values.shape[1]):
                group_sums[groups[entry], column] += values[index, column]


@compile_kernel
def compute_modes(sets: InstanceSets, codes: Ints, counts: Ints) -> Ints:
    """Return the lowest most frequent code of each set, which must have no groups.

    The code -1 is missing. `counts` has a zero for each code from -1, and is restored.
    """
    modes = np.empty(len(sets.pointer) - 1, np.int64)
    for index in range(len(modes)):
        instances = sets.instances[sets.pointer[index] : sets.pointer[index + 1]]
        for k in range(len(instances)):
            counts[np.uint32(codes[np.uint32(instances[k])] + 1)] += 1
        counts[0], best = 0, np.int64(0)
        for k in range(len(instances)):
            code = np.int64(codes[np.uint32(instances[k])])
            # Count in the high bits and code in the low: ties go to the lowest code.
            best = np.maximum(best, (np.int64(counts[np.uint32(code + 1)]) << 32) - code - 1)
            counts[np.uint32(code + 1)] = 0
        modes[index] = (-best & 0xFFFFFFFF) - 1 if best > 0 else -1
    return modes
