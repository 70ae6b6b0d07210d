"""One call of `optmatch::fullmatch` on a sparse distance matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpsm_bridge.bridge import child_process, session
from rpsm_bridge.errors import BridgeError
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints

# The finest step overflows on long chains of forced pairs, which is reported as infeasibility.
_TOLERANCES = (0.0, 1e-6, 1e-5, 1e-4)
# Units times arcs. A larger problem can take seconds, and only a child process can be cancelled.
MAX_EMBEDDED_SIZE = 3_000_000_000


class DegreeLimits(NamedTuple):
    """A row has `row_min` to `row_max` columns, and a column has at most `column_max` rows."""

    row_min: int
    row_max: float
    column_max: float


@dataclass(frozen=True)
class Problem:
    """A feasible problem, with rows and columns numbered from 0 and distances in [0, 1].

    All rows and `matched_column_count` columns are matched. `limits` are finite.
    """

    rows: Ints
    columns: Ints
    distances: Floats
    shape: tuple[int, int]
    limits: DegreeLimits
    matched_column_count: int


class Solution(NamedTuple):
    """The optimum for distances rounded to multiples of `step`.

    `prices` are the dual prices, in steps, of the rows, the columns and optmatch's two sinks.
    """

    is_selected: Bools
    prices: Floats
    step: float


def solve_problem(problem: Problem) -> Solution:
    """Return optmatch's solution, checked against the limits of `problem`."""
    _check_problem(problem)
    arc_count, unit_count = len(problem.rows), sum(problem.shape)
    is_large = unit_count * arc_count > MAX_EMBEDDED_SIZE
    call_r = child_process.call_r if is_large else session.call_r
    row_min, row_max, column_max = problem.limits
    # optmatch rounds 1 / min.controls up, so the value must not be close to a whole number.
    min_controls = 1 / (column_max - 0.5) if column_max > 1 and row_min == 1 else row_min
    omit_fraction = 1 - problem.matched_column_count / problem.shape[1]
    for tolerance in _TOLERANCES:
        values = call_r(
            "solve_problem",
            np.add(problem.rows, 1, dtype=np.int32),
            np.add(problem.columns, 1, dtype=np.int32),
            np.ascontiguousarray(problem.distances, np.float64),
            np.array(problem.shape, np.int32),
            *np.array([[min_controls], [row_max], [omit_fraction], [tolerance]], np.float64),
        )
        if len(values):
            break
    else:
        raise BridgeError("optmatch reported a feasible problem as infeasible. Please report it.")
    is_selected, step = values[:arc_count] == 1, float(values[-1])
    _check_solution(problem, is_selected)
    return Solution(is_selected, np.rint(values[arc_count:-1] / step), step)


def _check_problem(problem: Problem) -> None:
    """optmatch drops or recycles malformed arcs without an error."""
    is_valid = (
        len(problem.rows) == len(problem.columns) == len(problem.distances)
        and (problem.rows.min(), problem.rows.max()) == (0, problem.shape[0] - 1)
        and (problem.columns.min(), problem.columns.max()) == (0, problem.shape[1] - 1)
        and 0 <= problem.distances.min() <= problem.distances.max() <= 1
    )
    if not is_valid:
        raise BridgeError("The distance matrix for optmatch is malformed. Please report it.")


def _check_solution(problem: Problem, is_selected: Bools) -> None:
    rows, columns = problem.rows[is_selected], problem.columns[is_selected]
    row_degrees = np.bincount(rows, minlength=problem.shape[0])
    column_degrees = np.bincount(columns, minlength=problem.shape[1])
    is_valid = (
        problem.limits.row_min <= row_degrees.min() <= row_degrees.max() <= problem.limits.row_max
        and column_degrees.max() <= problem.limits.column_max
        and np.count_nonzero(column_degrees) == problem.matched_column_count
        and (np.minimum(row_degrees[rows], column_degrees[columns]) == 1).all()
    )
    if not is_valid:
        raise BridgeError(
            "optmatch returned no valid matching for a feasible problem. Please report it."
        )
