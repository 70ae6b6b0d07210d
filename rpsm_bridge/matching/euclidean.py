"""Euclidean distances between treated units and the controls in their windows."""

from collections.abc import Iterator

import numpy as np

from rpsm_bridge.matching.arcs import Arcs, Nearest, check_arc_count, concatenate_arcs
from rpsm_bridge.matching.windows import Windows
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.runtime.progress import track_progress

# A tile of controls stays in the processor's cache while a block of rows is compared with it.
_TILE_COLUMNS = 256
_BLOCK_ROWS = 64
# Python handles Ctrl-C between calls of a kernel.
_COMPARISONS_PER_CALL = 30_000_000


def whiten_points(values: Floats, treated: Bools) -> Floats:
    """Return points whose Euclidean distance is the Mahalanobis distance (pooled covariance)."""
    standard_deviation = values.std(axis=0)
    scaled = (values - values.mean(axis=0)) / np.where(standard_deviation, standard_deviation, 1)
    centered = np.vstack(
        [scaled[group] - scaled[group].mean(axis=0) for group in (treated, ~treated)]
    )
    variances, axes = np.linalg.eigh(centered.T @ centered / max(len(values) - 2, 1))
    is_retained = variances > 1e-10
    # Not a matrix product, whose rounding varies by row and would separate equal units.
    return np.einsum("ij,jk->ik", scaled, axes[:, is_retained] / np.sqrt(variances[is_retained]))


def find_nearest_points(points: Floats, windows: Windows) -> Nearest:
    partner, distance = np.full(len(points), -1), np.full(len(points), np.inf)
    coordinates = np.ascontiguousarray(points[windows.columns].T)
    for chunk in _iterate_row_chunks(windows):
        _update_nearest(points, coordinates, *chunk, partner, distance)
    return Nearest(partner, distance)


def list_point_arcs(points: Floats, windows: Windows, radius: Floats) -> Arcs:
    """Return the arcs shorter than the sum of their endpoints' `radius`, sorted by row."""
    coordinates = np.ascontiguousarray(points[windows.columns].T)
    arcs = _allocate_arcs(0)
    arc_count = _collect_arcs(points, coordinates, *windows, radius, *arcs)
    check_arc_count(arc_count)
    arcs = _allocate_arcs(arc_count)
    _collect_arcs(points, coordinates, *windows, radius, *arcs)
    return arcs


def list_best_point_arcs(points: Floats, windows: Windows, radius: Floats, row_limit: int) -> Arcs:
    """Return for each row the `row_limit` arcs furthest below the sum of the two `radius`."""
    coordinates = np.ascontiguousarray(points[windows.columns].T)
    chunks = [_allocate_arcs(0)]
    for chunk in _iterate_row_chunks(windows):
        control, distance = _find_best_arcs(points, coordinates, *chunk, radius, row_limit)
        arcs = Arcs(np.repeat(chunk.rows, row_limit), control.ravel(), distance.ravel())
        chunks.append(arcs.select_arcs(arcs.control >= 0))
    return concatenate_arcs(chunks)


def _iterate_row_chunks(windows: Windows) -> Iterator[Windows]:
    chunk_count = 1 + windows.count_pairs() // _COMPARISONS_PER_CALL
    bounds = np.linspace(0, len(windows.rows), chunk_count + 1).astype(int)
    with track_progress("Comparing units", chunk_count) as advance:
        for index in range(chunk_count):
            yield windows.select_rows(slice(bounds[index], bounds[index + 1]))
            advance()


def _allocate_arcs(arc_count: int) -> Arcs:
    return Arcs(np.empty(arc_count, np.int32), np.empty(arc_count, np.int32), np.empty(arc_count))


@compile_kernel
def _list_tiles(starts: Ints, stops: Ints) -> list[tuple[int, int, int]]:
    """Return rows with ranges of their windows, in ascending order for each row and column."""
    tiles = []  # Numba cannot link a cached generator.
    for first_row in range(0, len(starts), _BLOCK_ROWS):
        last_row = min(first_row + _BLOCK_ROWS, len(starts)) - 1
        for tile in range(starts[first_row], stops[last_row], _TILE_COLUMNS):
            for row in range(first_row, last_row + 1):
                start, stop = max(tile, starts[row]), min(tile + _TILE_COLUMNS, stops[row])
                if start < stop:
                    tiles.append((row, start, stop))
    return tiles


@compile_kernel
def _compute_squares(point: Floats, coordinates: Floats, start: int, squares: Floats) -> None:
    """Store the squared distances from `point` to the columns from `start` in `squares`."""
    squares[:] = 0.0
    for axis in range(len(point)):
        value, values = point[axis], coordinates[axis, start : start + len(squares)]
        for index in range(len(squares)):
            squares[index] += (value - values[index]) ** 2


@compile_kernel
def _update_nearest(
    points: Floats,
    coordinates: Floats,
    rows: Ints,
    columns: Ints,
    starts: Ints,
    stops: Ints,
    partner: Ints,
    distance: Floats,
) -> None:
    buffer, column_distance = np.empty(_TILE_COLUMNS), distance[columns]
    for row, start, stop in _list_tiles(starts, stops):
        unit, squares, bounds = rows[row], buffer[: stop - start], column_distance[start:stop]
        _compute_squares(points[unit], coordinates, start, squares)
        # This loop is vectorised, and excludes most tiles without a square root.
        row_bound, has_candidate = distance[unit], False
        for index in range(len(squares)):
            has_candidate |= (squares[index] < row_bound**2) | (squares[index] < bounds[index] ** 2)
        if not has_candidate:
            continue
        for index in range(len(squares)):
            if squares[index] < max(row_bound, bounds[index]) ** 2:
                length, control = np.sqrt(squares[index]), columns[start + index]
                if length < distance[unit]:
                    partner[unit], distance[unit] = control, length
                if length < bounds[index]:
                    partner[control], distance[control], bounds[index] = unit, length, length


@compile_kernel
def _find_best_arcs(
    points: Floats,
    coordinates: Floats,
    rows: Ints,
    columns: Ints,
    starts: Ints,
    stops: Ints,
    radius: Floats,
    row_limit: int,
) -> tuple[Ints, Floats]:
    shape = (len(rows), row_limit)
    control, distance, violation = np.full(shape, -1), np.zeros(shape), np.zeros(shape)
    buffer, column_radius = np.empty(_TILE_COLUMNS), radius[columns]
    min_violation = np.zeros(len(rows))
    for row, start, stop in _list_tiles(starts, stops):
        unit, squares, radii = rows[row], buffer[: stop - start], column_radius[start:stop]
        _compute_squares(points[unit], coordinates, start, squares)
        row_bound, has_candidate = radius[unit] - min_violation[row], False
        for index in range(len(squares)):
            has_candidate |= squares[index] < (row_bound + radii[index]) ** 2
        if not has_candidate:
            continue
        for index in range(len(squares)):
            if squares[index] < (row_bound + radii[index]) ** 2:
                length = np.sqrt(squares[index])
                amount = radius[unit] + radii[index] - length
                if amount > min_violation[row]:
                    slot = violation[row].argmin()
                    control[row, slot], distance[row, slot] = columns[start + index], length
                    violation[row, slot] = amount
                    min_violation[row] = violation[row].min()
    return control, distance


@compile_kernel
def _collect_arcs(
    points: Floats,
    coordinates: Floats,
    rows: Ints,
    columns: Ints,
    starts: Ints,
    stops: Ints,
    radius: Floats,
    treated: Ints,
    control: Ints,
    distance: Floats,
) -> int:
    """Count the arcs within `radius`, and store as many as the output arrays can hold."""
    arc_count, buffer = 0, np.empty(len(columns))
    for row, unit in enumerate(rows):
        squares = buffer[: stops[row] - starts[row]]
        _compute_squares(points[unit], coordinates, starts[row], squares)
        for index, column in enumerate(columns[starts[row] : stops[row]]):
            length = np.sqrt(squares[index])
            if length < radius[unit] + radius[column]:
                if arc_count < len(treated):
                    treated[arc_count], control[arc_count] = unit, column
                    distance[arc_count] = length
                arc_count += 1
    return arc_count
