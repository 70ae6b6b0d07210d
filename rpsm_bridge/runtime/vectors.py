"""Vectors that Dask workers hold in chunks, with a copy in a memory-mapped file of the driver.

Work on rows runs where the chunks are. Work on one whole column, and the result, read the file.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from tempfile import TemporaryFile, gettempdir
from typing import Any, ClassVar

import numpy as np

from rpsm_bridge.errors import RpsmError
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.cluster import Remote


@dataclass(frozen=True)
class RemoteVector:
    """Chunk k holds the entries `bounds[k]` to `bounds[k + 1]`."""

    is_remote: ClassVar[bool] = True
    mapped_values: Floats
    chunks: Sequence[Remote]
    bounds: Sequence[int]


type Vector = Floats | RemoteVector


def get_values(vector: Vector) -> Floats:
    return vector.mapped_values if isinstance(vector, RemoteVector) else vector


def select_range(vector: Vector, start: int, stop: int) -> list[Any]:
    """Return consecutive pieces that a task can concatenate to the entries `start` to `stop`."""
    if not isinstance(vector, RemoteVector):
        return [vector[start:stop]]
    return [
        chunk[max(start - first, 0) : stop - first]
        for chunk, (first, last) in zip(vector.chunks, pairwise(vector.bounds), strict=True)
        if first < stop and start < last
    ]


def write_mapped_array(shape: tuple[int, int], pieces: Iterable[tuple[int, int, Floats]]) -> Floats:
    """Return an array in a temporary file. A piece is a row, its first column, and the values."""
    try:
        # Writing to the mapping instead would end the process with SIGBUS if the disk is full.
        with TemporaryFile() as file:
            for row, column, values in pieces:
                file.seek(8 * (row * shape[1] + column))
                file.write(np.ascontiguousarray(values, np.float64).data)
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r+", shape=shape))
    except OSError as error:
        raise RpsmError(
            f"Writing {8 * shape[0] * shape[1] / 1e9:.1f} GB of covariates to {gettempdir()} "
            f"failed: {error.strerror or error}. Set TMPDIR to a directory with enough space."
        ) from error
