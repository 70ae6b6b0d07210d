"""Kernels that sum products of values over pairs of tied units. Neighbour lists are sorted."""

import numpy as np

from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.variables.simd import (
    LANE_COUNT,
    broadcast_value,
    pack_lanes,
    prefetch_element,
    unpack_lanes,
)

_MAX_MARK = 255


@compile_kernel
def sum_tie_products(pointers: Ints, neighbours: Ints, values: Floats) -> tuple[int, float, float]:
    """Return the count, the sum and the sum of squares of the defined products, each tie once."""
    count, total, squares = 0, 0.0, 0.0
    for unit in range(len(values)):
        for neighbour in neighbours[pointers[unit] : pointers[unit + 1]]:
            if neighbour > unit:
                break
            product = values[unit] * values[np.uint32(neighbour)]
            is_defined = product == product
            count += is_defined
            total += product if is_defined else 0.0
            squares += product * product if is_defined else 0.0
    return count, total, squares


@compile_kernel
def sum_near_products(
    pointers: Ints, neighbours: Ints, values: Floats, takes_two_steps: bool, start: int, stop: int
) -> Floats:
    """Return the terms of units `start` to `stop`, for each of the 4 columns of `values`.

    All units' terms sum to the products over ordered pairs that are tied or share a neighbour.
    The pairs among one unit's neighbours have a closed form. A pair that is linked in several ways
    is then counted too often, so a walk finds the repeats. It reads no other value.
    """
    terms, marks, mark = np.empty((stop - start, LANE_COUNT)), np.zeros(stop, np.uint8), 0
    repeats = np.empty(stop + 1, np.uint32)
    for unit in range(start, stop):
        if mark == _MAX_MARK:
            marks[:unit] = 0
            mark = 0
        mark += 1
        own_mark, entries = np.uint8(mark), range(pointers[unit], pointers[unit + 1])
        sums = squares = repeated = broadcast_value(0.0)
        for entry in entries:
            neighbour = np.uint32(neighbours[entry])
            prefetch_element(neighbours, pointers[neighbour])
            if neighbour < unit:
                marks[neighbour] = own_mark
            row = _load_row(values, neighbour)
            sums, squares = sums + row, squares + row * row
        for entry in range(pointers[unit], pointers[unit + 1] if takes_two_steps else 0):
            # The list holds `unit`, which ends the scan: each pair is seen from its higher unit.
            position, count = np.uint64(pointers[np.uint32(neighbours[entry])]), np.uint64(0)
            while neighbours[position] < unit:
                other = np.uint32(neighbours[position])
                repeats[count] = other
                count += np.uint64(marks[other] == own_mark)
                marks[other] = own_mark
                position += np.uint64(1)
            for index in range(count):
                repeated = repeated + _load_row(values, repeats[index])
        total = _load_row(values, np.uint32(unit)) * (sums - repeated - repeated)
        if takes_two_steps:
            total = total + (sums * sums - squares)
        out = terms[unit - start]
        out[0], out[1], out[2], out[3] = unpack_lanes(total)
    return terms


@compile_kernel
def _load_row(values: Floats, unit: int) -> Floats:
    return pack_lanes(values[unit, 0], values[unit, 1], values[unit, 2], values[unit, 3])
