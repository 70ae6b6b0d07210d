"""Compiled parsing and lookup of the keys that need no normalization, as nearly all do not."""

import numpy as np
import pyarrow as pa

from rpsm_bridge.data.batches import collect_indices, get_text_buffers
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.jit import compile_kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A slot has the low bits of a key's hash above these bits, and its index + 1 in them. 0 is empty.
_INDEX_BITS, _INDEX_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)


def convert_to_int32(texts: pa.Array) -> pa.Array:
    """Return contiguous `texts` as int32 if a cast back would restore them all."""
    if not len(texts):
        return texts
    numbers = _parse_digits(*_get_buffers(texts))
    return pa.array(numbers) if numbers.min() >= 0 else texts


def find_texts(texts: pa.Array, keys: pa.Array) -> Ints:
    """Return the index of each text in the distinct, non-empty strings `keys`, or -1.

    One text in 2^32 is missed, through a collision of hashes. None gets a wrong index.
    """
    key_buffers = _get_buffers(pa.chunked_array(keys.cast(pa.large_string())).combine_chunks())
    slot_bits = (2 * len(keys)).bit_length()
    shift = np.uint64(64 - slot_bits)
    slots = np.zeros(1 << slot_bits, np.uint64)
    _insert_hashes(_hash_texts(*key_buffers), slots, shift)

    def find_batch(batch: pa.Array) -> Ints:
        buffers = _get_buffers(batch)
        return _probe_slots(_hash_texts(*buffers), *buffers, slots, shift, *key_buffers)

    return collect_indices(find_batch, texts)


def _get_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """One pair of types for all inputs gives each kernel one compilation."""
    offsets, data = get_text_buffers(texts.fill_null("") if texts.null_count else texts)
    data.flags.writeable = False
    return offsets.astype(np.uint64), data


@compile_kernel
def _parse_digits(offsets: np.ndarray, data: np.ndarray) -> Ints:
    """Return each number below 2^31 that has only digits and no leading zero, else -1."""
    numbers = np.empty(len(offsets) - 1, np.int32)
    for row in range(len(numbers)):
        start, end = offsets[row], offsets[row + 1]
        number, is_valid = 0, end - start == 1 or (1 < end - start <= 10 and data[start] != 48)
        for position in range(start, end):
            digit = data[position] - 48
            number = 10 * number + digit
            is_valid &= (digit >= 0) & (digit <= 9)
        numbers[row] = number if is_valid and number < 1 << 31 else -1
    return numbers


@compile_kernel
def _hash_texts(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value = _ONE
        for position in range(offsets[row], offsets[row + 1]):
            value = (value ^ data[position]) * _MULTIPLIER
        hashes[row] = (value ^ (value >> _INDEX_BITS)) * _MULTIPLIER
    return hashes


@compile_kernel
def _insert_hashes(hashes: np.ndarray, slots: np.ndarray, shift: np.uint64) -> None:
    mask = np.uint64(len(slots) - 1)
    for index, value in enumerate(hashes):
        slot = value >> shift
        while slots[slot]:
            slot = (slot + _ONE) & mask
        slots[slot] = (value << _INDEX_BITS) | np.uint64(index + 1)


@compile_kernel
def _probe_slots(
    hashes: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,
    shift: np.uint64,
    key_offsets: np.ndarray,
    key_data: np.ndarray,
) -> Ints:
    """Each random access has a loop of its own, so that the cache misses of many rows overlap.

    Only the first key with the same hash bits is compared. If it differs, the result is -1.
    """
    mask, indices = np.uint64(len(slots) - 1), np.empty(len(hashes), np.int32)
    for first_row in range(0, len(hashes), 256):
        block = hashes[first_row : first_row + 256]
        entries = slots[block >> shift]
        for position, value in enumerate(block):
            slot, entry = value >> shift, entries[position]
            while entry and entry >> _INDEX_BITS != value & _INDEX_MASK:
                slot = (slot + _ONE) & mask
                entry = slots[slot]
            entries[position] = entry & _INDEX_MASK
        key_ends = key_offsets[entries]
        last_bytes = key_data[np.maximum(key_ends, _ONE) - _ONE]
        for position, entry in enumerate(entries):
            row = first_row + position
            length = offsets[row + 1] - offsets[row]
            is_equal = (
                entry > 0
                and key_ends[position] - key_offsets[entry - _ONE] == length
                and last_bytes[position] == data[offsets[row + 1] - _ONE]
            )
            if is_equal:
                start, key_start = offsets[row], key_ends[position] - length
                for offset in range(length):
                    is_equal &= data[start + offset] == key_data[key_start + offset]
            indices[row] = np.int64(entry) - 1 if is_equal else -1
    return indices
