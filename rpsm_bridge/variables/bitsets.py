"""Bitsets of the last step's long lists. In a dense graph, their union is cheaper than a walk."""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.variables.graph import Graph
from rpsm_bridge.variables.simd import copy_with_offset

# A list gets a bitset if it holds this share of the terminal instances, and at least this many.
MIN_DENSITY, MIN_LENGTH = 1 / 128, 32
_ROW_ALIGNMENT = 128
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIT_COUNTS = _BITS.sum(axis=1, dtype=np.int64)
_BIT_POSITIONS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.int32).ravel()


class Bitsets(NamedTuple):
    """`bits[row[source]]` marks the targets of `source`. A source without a bitset has row -1.

    Listing the members of a union takes `byte_count` steps, each as costly as a walk.
    """

    row: Ints
    bits: Ints
    byte_count: int


NO_BITSETS = Bitsets(np.empty(0, np.int32), np.empty((0, 0), np.uint8), 0)


def build_bitsets(graph: Graph, path: Path) -> Bitsets:
    """Return the bitsets of the last step of `path`, or `NO_BITSETS` if few lists are long."""
    if not graph.has_shared_last_lists(path):
        return NO_BITSETS
    pointer, size = graph.pointers(path.steps[-1]), graph.sizes[path.terminal]
    degrees = np.diff(pointer).astype(np.float64)
    sources = np.flatnonzero(degrees >= max(MIN_LENGTH, MIN_DENSITY * size))
    # A list is walked about as often as it is long.
    if 2 * np.square(degrees[sources]).sum() <= np.square(degrees).sum():
        return NO_BITSETS
    row = np.full(len(degrees), -1, np.int32)
    row[sources] = np.arange(len(sources))
    bits = np.zeros((len(sources), -(-size // (8 * _ROW_ALIGNMENT)) * _ROW_ALIGNMENT), np.uint8)
    _set_bits(pointer, graph.get_last_targets(path), sources, bits)
    return Bitsets(row, bits, -(-size // 8))


@compile_kernel
def _set_bits(pointer: Ints, targets: Ints, sources: Ints, bits: Ints) -> None:
    for row in range(len(sources)):
        for entry in range(pointer[sources[row]], pointer[sources[row] + 1]):
            bits[row, targets[entry] >> 3] |= 1 << (targets[entry] & 7)


@compile_kernel
def unite_bitsets(bitsets: Bitsets, sources: Ints, pointer: Ints, union: Ints) -> bool:
    """Set `union` to that of the bitsets of `sources`, unless it returns that a walk is cheaper."""
    walks = 0
    for k in range(len(sources)):
        source = sources[k]
        walks += (bitsets.row[source] >= 0) * (pointer[source + 1] - pointer[source])
    if walks <= bitsets.byte_count:
        return False
    for byte in range(len(union)):
        union[byte] = 0
    for k in range(len(sources)):
        row = bitsets.row[sources[k]]
        if row >= 0:
            for byte in range(len(union)):
                union[byte] |= bitsets.bits[row, byte]
    return True


@compile_kernel
def clear_bits(bits: Ints, instances: Ints, first: int, stop: int) -> None:
    """Remove `instances[first:stop]` from `bits`."""
    for entry in range(np.uint64(first), np.uint64(stop)):
        instance = np.uint32(instances[entry])
        bits[instance >> np.uint32(3)] &= 255 - (1 << (instance & 7))


@compile_kernel
def append_members(bits: Ints, byte_count: int, instances: Ints, count: int) -> int:
    """Append the members of `bits` to `instances[:count]`, which needs 8 spare entries."""
    for byte in range(byte_count):
        pattern = np.int64(bits[byte])
        copy_with_offset(_BIT_POSITIONS, 8 * pattern, instances, count, 8 * byte)
        count += _BIT_COUNTS[pattern]
    return count
