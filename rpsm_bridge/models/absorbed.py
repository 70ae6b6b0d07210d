"""Weighted least squares with a free intercept per group, without dummy columns."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.sparse import csc_array

from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel
from rpsm_bridge.runtime.partitions import (
    Matrix,
    map_partitions,
    map_row_ranges,
    partition_array,
    sum_partitions,
)

_COLLINEAR = 1e-10
_GRAM_CHUNK_SIZE = 1024
_DAMPING = 1e-12


def iterate_row_chunks(row_count: int, chunk_size: int = 4096) -> Iterator[slice]:
    """Row ranges that are small enough for their temporaries to stay in cache."""
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def sum_by_group(group: Ints, weights: Floats, values: Matrix) -> Floats:
    if isinstance(values, np.ndarray):
        return csc_array((weights, group, np.arange(len(group) + 1))) @ values
    totals = np.zeros((group.max() + 1, values.shape[1]))
    for present, sums in map_partitions(_sum_present_groups, values, group, weights):
        totals[present] += sums
    return totals


def _sum_present_groups(values: Floats, group: Ints, weights: Floats) -> tuple[Ints, Floats]:
    is_present = np.bincount(group) > 0
    return np.flatnonzero(is_present), sum_by_group(is_present.cumsum()[group] - 1, weights, values)


def _compute_gram(values: Floats, group: Ints, weights: Floats, means: Floats) -> Floats:
    gram, buffer = np.zeros((values.shape[1],) * 2), np.empty((_GRAM_CHUNK_SIZE, values.shape[1]))
    for rows in iterate_row_chunks(len(values), _GRAM_CHUNK_SIZE):
        chunk = buffer[: len(group[rows])]
        _centre_rows(values[rows], group[rows], weights[rows], means, chunk)
        gram += chunk.T @ chunk
    return gram


def _multiply_centred(
    values: Floats, others: Floats, group: Ints, weights: Floats, means: Floats
) -> Floats:
    _centre_rows(others, group, weights**2, means, weighted := np.empty_like(others))
    return values.T @ weighted


def _subtract_fit(
    values: Floats, others: Floats, group: Ints, slopes: Floats, intercepts: Floats
) -> Floats:
    residuals = values @ -slopes
    residuals += others
    _centre_rows(residuals, group, np.ones(len(group)), intercepts, residuals)
    return residuals


@compile_kernel
def _centre_rows(values: Floats, group: Ints, weights: Floats, means: Floats, out: Floats) -> None:
    """Subtract each row's group means, and scale it by the root of its weight."""
    for row in range(len(values)):
        root, mean = np.sqrt(weights[row]), means[group[row]]
        for column in range(len(mean)):
            out[row, column] = (values[row, column] - mean[column]) * root


class AbsorbedSystem:
    """The normal equations. The intercepts' block is diagonal, so it is eliminated.

    `penalty` is each column's ridge penalty.
    """

    def __init__(
        self, values: Matrix, group: Ints, weights: Floats, penalty: Floats | float = 0.0
    ) -> None:
        # One memory layout and one index type, so that the kernel compiles once.
        group = np.require(group, np.int64, ["C", "W"])
        if isinstance(values, np.ndarray):
            values = partition_array(np.require(values, np.float64, ["C", "W"]))
        self.values, self.group, self.weights = values, group, weights
        self.group_weight = np.bincount(group, weights)
        self.group_means = sum_by_group(group, weights, values) / self.group_weight[:, None]
        self.gram = np.eye(values.shape[1]) * penalty + sum_partitions(
            _compute_gram, values, group, weights, shared=(self.group_means,)
        )

    @cached_property
    def _factor(self) -> tuple[Floats, bool]:
        # Damping steadies a nearly singular step, and unlike a penalty does not move the optimum.
        damping = _DAMPING * np.diag(self.gram) + 1e-30 * len(self.values)
        return cho_factor(self.gram + np.diag(damping), check_finite=False)

    def solve_equations(self, for_columns: Floats, for_groups: Floats) -> tuple[Floats, Floats]:
        """Slopes and intercepts, given the two parts of the right-hand side."""
        slopes = cho_solve(self._factor, for_columns - for_groups @ self.group_means)
        return slopes, for_groups / self.group_weight - self.group_means @ slopes

    def residualize_vector(self, target: Floats) -> Floats:
        weighted = self.weights * target
        slopes, intercepts = self.solve_equations(
            weighted @ self.values, np.bincount(self.group, weighted)
        )
        return target - self.values @ slopes - intercepts[self.group]

    def residualize_columns(self, others: Floats) -> Floats:
        """The residuals of several columns."""
        residuals = np.empty(others.shape)
        list(map_row_ranges(lambda rows: np.copyto(residuals[rows], others[rows]), len(others)))
        sums = sum_by_group(self.group, self.weights, partition_array(residuals))
        means, row_arrays = sums / self.group_weight[:, None], (residuals, self.group)
        products = sum_partitions(
            _multiply_centred, self.values, *row_arrays, self.weights, shared=(means,)
        )
        slopes = cho_solve(self._factor, products, check_finite=False)
        shared, start = (slopes, means - self.group_means @ slopes), 0
        for part in map_partitions(_subtract_fit, self.values, *row_arrays, shared=shared):
            residuals[start : (start := start + len(part))] = part
        return residuals

    def whiten_rows(self, rows: Floats) -> Floats:
        """Transform `rows` so that a squared length is the quadratic form in the inverse Gram."""
        return solve_triangular(self._factor[0], rows.T, trans="T", check_finite=False).T

    def draw_errors(self, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw errors of the slopes and intercepts, for a dispersion of 1."""
        slopes = solve_triangular(self._factor[0], generator.normal(size=len(self.gram)))
        return slopes, generator.normal(-self.group_means @ slopes, self.group_weight**-0.5)

    def compute_slope_errors(self) -> Floats:
        return np.sqrt(np.diag(cho_solve(self._factor, np.eye(len(self.gram)))))

    def varies_within_groups(self) -> Bools:
        """For standardised columns."""
        return np.diag(self.gram) > _COLLINEAR * self.weights.sum()

    def find_independent_columns(self) -> Bools:
        """Which standardised columns add something to the groups and the columns before them."""
        lower = np.zeros_like(self.gram)
        is_independent = np.zeros(len(lower), np.bool_)
        for k in range(len(lower)):
            rest = self.gram[k:, k] - lower[k:, :k] @ lower[k, :k]
            if rest[0] > _COLLINEAR * self.weights.sum():
                lower[k:, k], is_independent[k] = rest / np.sqrt(rest[0]), True
        return is_independent
