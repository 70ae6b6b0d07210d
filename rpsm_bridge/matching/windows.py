"""The permitted partners of units that are sorted by stratum and score."""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel


class Windows(NamedTuple):
    """Unit `rows[i]` may be matched to `columns[starts[i]:stops[i]]`."""

    rows: Ints
    columns: Ints
    starts: Ints
    stops: Ints

    def count_pairs(self) -> int:
        return int((self.stops - self.starts).sum())

    def select_rows(self, selection: Bools | slice) -> Windows:
        return Windows(
            self.rows[selection], self.columns, self.starts[selection], self.stops[selection]
        )


def compute_caliper_windows(score: Floats, is_row: Bools, stratum: Ints, caliper: float) -> Windows:
    rows, columns = np.flatnonzero(is_row), np.flatnonzero(~is_row)
    return Windows(rows, columns, *_find_window_bounds(score, stratum, rows, columns, caliper))


@compile_kernel
def _find_window_bounds(
    score: Floats, stratum: Ints, rows: Ints, columns: Ints, caliper: float
) -> tuple[Ints, Ints]:
    starts, stops = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    start = stop = 0
    for row, unit in enumerate(rows):
        while start < len(columns) and (
            (stratum[columns[start]], caliper)
            < (stratum[unit], score[unit] - score[columns[start]])
        ):
            start += 1
        while stop < len(columns) and (
            (stratum[columns[stop]], score[columns[stop]] - score[unit]) <= (stratum[unit], caliper)
        ):
            stop += 1
        starts[row], stops[row] = start, stop
    return starts, stops
