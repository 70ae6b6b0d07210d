"""Processing of long Arrow columns in batches of rows, on all cores."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.parallel import map_threads

# The temporary arrays of a batch stay in the processor's cache, and reuse their memory.
BATCH_ROWS = 1 << 17


def iterate_batches(values: pa.Array) -> Iterator[pa.Array]:
    """Yield contiguous, non-empty slices of an array or a chunked array."""
    for chunk in getattr(values, "chunks", [values]):
        for start in range(0, len(chunk), BATCH_ROWS):
            yield chunk.slice(start, BATCH_ROWS)


def transform_batches(function: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    """Return `function(values)`, for a function that treats each row separately."""
    if len(values) <= BATCH_ROWS:
        return function(values)
    return pa.chunked_array(list(map_threads(function, iterate_batches(values))))


def collect_indices(function: Callable[[pa.Array], Ints], values: pa.Array) -> Ints:
    """Return the concatenated int32 results of `function` on the batches of `values`."""
    indices, start = np.empty(len(values), np.int32), 0
    apply = map_threads if len(values) > BATCH_ROWS else map
    for batch_indices in apply(function, iterate_batches(values)):
        indices[start : start + len(batch_indices)] = batch_indices
        start += len(batch_indices)
    return indices


def get_text_buffers(texts: pa.Array) -> tuple[Ints, np.ndarray]:
    """Return `offsets` and `data`, where text i is `data[offsets[i] : offsets[i + 1]]` in UTF-8.

    `texts` must be a non-empty, contiguous string array. The bytes of a null are undefined.
    """
    _, offset_buffer, data_buffer = texts.buffers()
    offset_type = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets: np.ndarray = np.frombuffer(offset_buffer, offset_type, texts.offset + len(texts) + 1)
    return offsets[texts.offset :], np.frombuffer(data_buffer or b"", np.uint8)
