"""Proposing terms: approximate score statistics for every column, cut point and parent term.

One histogram pass accumulates the residual and the weight in each bin of each column, for all
parents at once. Cumulative sums over the bins then give the statistic of every cut.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from rpsm_bridge.models.basis import Factor, FeaturePool, Shape, Term
from rpsm_bridge.models.histograms import (
    MIN_SUPPORT,
    accumulate_histogram,
    bin_column,
    scan_cuts,
    weight_parents,
)
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.runtime.partitions import map_in_process, map_row_ranges

_MIRRORED_SHAPES = {Shape.ABOVE: Shape.BELOW, Shape.HINGE_ABOVE: Shape.HINGE_BELOW}


class Screen:
    """The binned covariates of a pool."""

    def __init__(self, pool: FeaturePool) -> None:
        self.pool = pool
        indices = range(pool.screened_count)
        binned = list(map_in_process(partial(bin_column, pool), indices, pool.row_count))
        self.code_columns = [index for index in indices if binned[index].is_code]
        self.logarithms = [column.logarithm for column in binned if column.logarithm]
        self._bins = np.array([column.bins for column in binned])
        self._edges = [column.edges for column in binned]
        self._offsets = np.cumsum([0, *map(len, self._edges)])
        self._is_code = np.isin(np.arange(pool.screened_count), self.code_columns)
        self._counts = np.concatenate([column.counts for column in binned])
        self._means = np.concatenate([column.totals for column in binned]) / self._counts
        self._modes = np.array([column.counts.argmax() for column in binned], np.uint8)

    def propose_terms(
        self, parents: Sequence[Term], residuals: Floats, weights: Floats, count: int
    ) -> list[Term]:
        """Return about `count` products of a parent and a new factor. `parents[0]` is `()`."""
        inputs = np.empty((len(residuals), 2 * len(parents)), np.float32)

        def accumulate_rows(rows: slice) -> Floats:
            parent_values = self.pool.select_rows(rows).evaluate_terms(parents)
            weight_parents(parent_values.T, residuals[rows], weights[rows], inputs[rows])
            bins = np.ascontiguousarray(self._bins[:, rows])
            return accumulate_histogram(bins, self._offsets, self._modes, inputs[rows])

        histogram = np.sum(list(map_row_ranges(accumulate_rows, len(residuals))), axis=0)
        statistics, cut_bins = scan_cuts(
            histogram, self._offsets, self._means, self._counts, self._is_code
        )
        # Existing terms deflate the approximate statistic of a second cut in the same column,
        # so single factors have a quota of their own.
        proposals = []
        for selection, quota in ((slice(0, 1), count // 3), (slice(1, None), count - count // 3)):
            part = statistics[..., selection]
            best = np.argsort(-part, axis=None, kind="stable")[:quota]
            for column, shape, parent in zip(
                *np.unravel_index(best[part.flat[best] > 0], part.shape), strict=True
            ):
                parent += selection.start
                factor = Factor(int(column), Shape(shape))
                if shape != Shape.LINEAR:
                    cut_bin = cut_bins[column, shape, parent]
                    factor = factor._replace(cut=float(self._edges[column][cut_bin]))
                    if shape == Shape.ABOVE and not self._is_code[column]:
                        lanes = np.s_[:, parent :: len(parents)]
                        factor = self._refine_step(factor, cut_bin, inputs[lanes], histogram[lanes])
                proposals.append((*parents[parent], factor))
                if parent and factor.shape in _MIRRORED_SHAPES:
                    mirrored = factor._replace(shape=_MIRRORED_SHAPES[factor.shape])
                    proposals.append((*parents[parent], mirrored))
        return proposals + self._propose_fixed_factors(residuals)

    @cached_property
    def _fixed_factors(self) -> list[dict[Factor, Floats]]:
        """The standardised shares of each variable, and logarithms. They have no cut to choose."""
        columns, logarithms = self.pool.columns, {}
        for factor in self.logarithms:
            values = factor.transform_values(columns[factor.column])
            logarithms[factor] = ((values - values.mean()) / values.std()).astype(np.float32)
        shares = (
            {Factor(index): columns[index] for index in group} for group in self.pool.share_groups
        )
        return list(filter(None, [*shares, logarithms]))

    def _propose_fixed_factors(self, residuals: Floats) -> list[Term]:
        residuals = residuals.astype(np.float32)
        ranked = [
            sorted((-abs(float(values @ residuals)), factor) for factor, values in group.items())
            for group in self._fixed_factors
        ]
        return [(factor,) for group in sorted(ranked)[:6] for _, factor in group[:3]]

    def _refine_step(
        self, factor: Factor, cut_bin: int, inputs: Floats, histogram: Floats
    ) -> Factor:
        """Move a step from a bin's edge to the best value in the two adjacent bins.

        `inputs`, by row, and `histogram`, by bin, hold the parent's score and its weight.
        """
        column, row_count = factor.column, self.pool.row_count
        if len(self._edges[column]) <= 2:
            return factor
        first_bin, stop_bin = self._offsets[column : column + 2]
        below = slice(first_bin, first_bin + cut_bin - 1)
        # The subtraction wraps for the lower bins.
        rows = np.flatnonzero(self._bins[column] - np.uint8(cut_bin - 1) <= 1)
        rows = rows[np.argsort(self.pool.columns[column][rows])]
        # A cut at one of `cuts` leaves the rows before it below the step.
        cuts = np.append(self.pool.columns[column][rows], self._edges[column][cut_bin + 1 :][:1])
        ranks = self._counts[below].sum() + np.arange(len(cuts))
        sums = np.vstack([histogram[below].sum(axis=0), inputs[rows]]).cumsum(axis=0)
        scores, weights = sums[: len(cuts)].T
        total_score, total_weight = histogram[first_bin:stop_bin].sum(axis=0)
        variances = weights * (1 - weights / total_weight)
        is_valid = (np.minimum(ranks, row_count - ranks) >= MIN_SUPPORT) & (
            variances > 1e-6 * total_weight
        )
        is_valid[1:] &= cuts[1:] > cuts[:-1]
        if not is_valid.any():
            return factor
        deviations = (scores - total_score * weights / total_weight)[is_valid]
        return factor._replace(
            cut=float(cuts[is_valid][(deviations**2 / variances[is_valid]).argmax()])
        )

    def test_levels(self, column: int, residuals: Floats, weights: Floats) -> tuple[float, int]:
        """Return the score statistic of all levels of a code column, and their count."""
        scores, variances = (np.bincount(self._bins[column], part) for part in (residuals, weights))
        return float((scores**2 / np.maximum(variances, 1e-3)).sum()), len(scores)

    def list_curve_terms(self, column: int, knot_count: int) -> list[Term]:
        """Return the logarithm, if the column has one, and hinges at evenly spaced quantiles."""
        edges, counts = (
            self._edges[column],
            self._counts[self._offsets[column] : self._offsets[column + 1]],
        )
        ranks = np.arange(1, knot_count + 1) * counts.sum() / (knot_count + 1)
        bins = np.unique(np.searchsorted(counts.cumsum(), ranks))
        knots = edges[bins[(bins > 0) & (bins < len(edges) - 1)]]
        hinges = [Factor(column, Shape.HINGE_ABOVE, float(knot)) for knot in knots]
        return [(factor,) for factor in (*self.logarithms, *hinges) if factor.column == column]

    def list_levels(self, column: int) -> list[Term]:
        """Return an indicator of each level that has enough units to be named and fitted."""
        counts = self._counts[self._offsets[column] : self._offsets[column + 1]]
        edges = self._edges[column][counts >= MIN_SUPPORT // 2]
        return [(Factor(column, Shape.LEVEL, float(edge)),) for edge in edges]
