"""Binning a pool's columns, and the kernels that score every cut from sums by bin."""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.models.basis import Factor, FeaturePool, Shape
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel

QUANTILE_BINS = 32
# An integer column with up to this many values may be an unordered code.
MAX_CODE_LEVELS = 128
MIN_SUPPORT = 10
_MAX_LEVELS_IN_PRODUCTS = 16


class BinnedColumn(NamedTuple):
    edges: Floats
    bins: Ints
    counts: Ints
    totals: Floats
    is_code: bool
    logarithm: Factor | None


def bin_column(pool: FeaturePool, index: int) -> BinnedColumn:
    values, (centre, scale) = pool.columns[index], pool.scalings[index]
    ordered = np.sort(values)
    edges = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    logarithm, original = None, centre + scale * edges[: MAX_CODE_LEVELS + 1]
    if len(edges) > 2 and original[0] > -1e-9 * scale and values**2 @ values > len(values):
        shift = 0.0 if original[0] > 1e-9 * scale else original[1]
        logarithm = Factor(index, Shape.LOGARITHM, -(centre + shift) / scale)
    # Undefined values lie at the mean, which need not be an integer.
    is_code = 2 < len(edges) <= MAX_CODE_LEVELS and bool(
        ((np.abs(original - original.round()) < 1e-6) | (edges == 0)).all()
    )
    if not is_code and len(edges) > QUANTILE_BINS:
        ranks = np.arange(QUANTILE_BINS) * len(values) // QUANTILE_BINS
        tails = np.array(
            [MIN_SUPPORT, len(values) - MIN_SUPPORT, *(ranks[[1, -1]] + [0, len(values)]) // 2]
        )
        edges = np.unique(ordered[np.append(ranks, tails)])
    bins, counts, totals = _assign_bins(values, edges)
    return BinnedColumn(edges, bins, counts, totals, is_code, logarithm)


@compile_kernel
def _assign_bins(values: Floats, edges: Floats) -> tuple[Ints, Ints, Floats]:
    """Return each value's bin, and each bin's count and total. Counting edges needs no branch."""
    bins = np.empty(len(values), np.uint8)
    counts, totals = np.zeros(len(edges), np.int64), np.zeros(len(edges))
    for row in range(len(values)):
        index = -1
        for edge in range(len(edges)):
            index += edges[edge] <= values[row]
        bins[row] = index
        counts[index] += 1
        totals[index] += values[row]
    return bins, counts, totals


@compile_kernel
def weight_parents(parents: Floats, residuals: Floats, weights: Floats, out: Floats) -> None:
    """`parents` has a row per parent. `out` gets a row per unit: the scores, then the weights."""
    for start in range(0, len(out), 64):
        for parent in range(len(parents)):
            for row in range(start, min(start + 64, len(out))):
                out[row, parent] = parents[parent, row] * residuals[row]
                out[row, len(parents) + parent] = parents[parent, row] ** 2 * weights[row]


@compile_kernel
def accumulate_histogram(bins: Ints, offsets: Ints, modes: Ints, inputs: Floats) -> Floats:
    """Sum the rows of `inputs` in each bin. A column's commonest bin is the total less the rest."""
    width = inputs.shape[1]
    histogram = np.zeros((offsets[-1], width), np.float32)
    totals = np.zeros(width)
    for row in range(len(inputs)):
        for lane in range(width):
            totals[lane] += inputs[row, lane]
    for start in range(0, len(inputs), 1024):  # One chunk of `inputs` stays in cache.
        for column in range(len(bins)):
            offset, mode = np.uint64(offsets[column]), modes[column]
            for row in range(np.uint64(start), np.uint64(min(start + 1024, len(inputs)))):
                if bins[column, row] != mode:
                    target, source = histogram[offset + bins[column, row]], inputs[row]
                    for lane in range(width):
                        target[lane] += source[lane]
    result = histogram.astype(np.float64)
    for column in range(len(bins)):
        rest = result[offsets[column] : offsets[column + 1]].sum(axis=0)
        result[offsets[column] + modes[column]] = totals - rest
    return result


@compile_kernel
def scan_cuts(
    histogram: Floats, offsets: Ints, means: Floats, counts: Ints, is_code: Ints
) -> tuple[Floats, Ints]:
    """Return the best statistic and its bin, by column, shape (the first four) and parent.

    Each statistic is net of the parent, and that of a hinge also of the parent times the column.
    """
    parent_count, row_count = histogram.shape[1] // 2, counts[: offsets[1]].sum()
    best = np.zeros((len(offsets) - 1, 4, parent_count))
    best_bins = np.zeros(best.shape, np.int64)
    for column in range(len(offsets) - 1):
        first, stop = offsets[column], offsets[column + 1]
        for parent in range(parent_count):
            scores, weights = histogram[:, parent], histogram[:, parent_count + parent]
            total_score = total_weight = centre = 0.0
            for index in range(first, stop):
                total_score += scores[index]
                total_weight += weights[index]
                centre += weights[index] * means[index]
            if total_weight <= 1e-9:
                continue
            centre, level_score = centre / total_weight, total_score / total_weight
            slope_score = slope_variance = 0.0
            for index in range(first, stop):
                slope_score += scores[index] * (means[index] - centre)
                slope_variance += weights[index] * (means[index] - centre) ** 2
            floor = 1e-4 * total_weight
            if slope_variance <= floor:
                continue
            best[column, 0, parent] = slope_score**2 / slope_variance
            # Sums over the bins from `index` upwards, of powers 0 to 2 of the centred value.
            score0 = score1 = weight0 = weight1 = weight2 = 0.0
            upper_count = 0
            for index in range(stop - 1, first, -1) if stop - first > 2 else range(0):
                value, weight = means[index] - centre, weights[index]
                score = scores[index] - level_score * weight
                score0 += score
                score1 += score * value
                weight0 += weight
                weight1 += weight * value
                weight2 += weight * value * value
                upper_count += counts[index]
                if min(upper_count, row_count - upper_count) < MIN_SUPPORT:
                    continue
                step_variance = weight0 * (1 - weight0 / total_weight)
                hinge_total, hinge_slope = weight1 - value * weight0, weight2 - value * weight1
                hinge_score = score1 - value * score0 - hinge_slope * slope_score / slope_variance
                hinge_variance = (
                    hinge_slope
                    - value * hinge_total
                    - hinge_total**2 / total_weight
                    - hinge_slope**2 / slope_variance
                )
                has_level = is_code[column] and counts[index] >= MIN_SUPPORT
                has_level &= parent == 0 or stop - first <= _MAX_LEVELS_IN_PRODUCTS
                level_variance = weight * (1 - weight / total_weight) if has_level else 0.0
                for shape, numerator, variance in (
                    (1, score0, step_variance),
                    (2, hinge_score, hinge_variance),
                    (3, score, level_variance),
                ):
                    if variance > floor and numerator**2 > best[column, shape, parent] * variance:
                        best[column, shape, parent] = numerator**2 / variance
                        best_bins[column, shape, parent] = index - first
    return best, best_bins
