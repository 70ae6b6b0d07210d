"""Weighted means, variances and the exact Kolmogorov-Smirnov statistic of two groups.

A histogram bounds the distance between the distributions within each bin. Only the bins that could
hold the maximum are sorted, so the time is linear in the units unless the values are very skewed.
"""

from typing import NamedTuple

import numpy as np

from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.jit import compile_kernel

_MAX_BIN_COUNT = 16_384
_UNITS_PER_BIN = 8


class GroupComparison(NamedTuple):
    """Each array has an entry for the controls and one for the treated."""

    counts: Floats
    means: Floats
    variances: Floats
    ks: float


def compare_groups(
    values: Floats, treated: Bools, weights: Floats, is_binary: bool
) -> GroupComparison:
    """`values` are all defined, and `weights` may be 0."""
    bin_count, lowest = min(_MAX_BIN_COUNT, 1 + len(values) // _UNITS_PER_BIN), values.min()
    # Halving keeps the range of extreme values finite.
    half_range = max(float(values.max() / 2 - lowest / 2), 1e-300)
    bins, masses, is_mixed, (counts, totals, squares, means, variances) = _summarise_groups(
        values, treated, weights, lowest / 2, (bin_count - 1) / half_range, bin_count
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        variances /= totals if is_binary else totals - squares / totals
    if totals.min() <= 0:
        return GroupComparison(counts, means, variances, np.nan)
    control_shares, treated_shares = (masses / totals).T
    changes = treated_shares - control_shares
    start_gaps = changes.cumsum() - changes
    ks = np.abs(start_gaps).max()
    is_open = is_mixed & (np.maximum(start_gaps + treated_shares, control_shares - start_gaps) > ks)
    if is_open.any():
        units = np.flatnonzero(is_open[bins])
        units = units[np.argsort(values[units])]
        # The gap at a unit is that of the sorted units so far, plus that of the closed bins below.
        gaps = (weights[units] * (np.array([-1, 1]) / totals)[1 * treated[units]]).cumsum()
        gaps += (changes * ~is_open).cumsum()[bins[units]]
        ks = np.abs(gaps[:-1][np.diff(values[units]) > 0]).max(initial=ks)
    return GroupComparison(counts, means, variances, float(ks))


@compile_kernel
def _summarise_groups(
    values: Floats,
    treated: Bools,
    weights: Floats,
    half_lowest: float,
    bins_per_half_unit: float,
    bin_count: int,
) -> tuple[Ints, Floats, Bools, Floats]:
    """Return each unit's bin, each bin's weight by group, whether its values differ, and moments.

    The moments are counts, sums of weights and of their squares, means, and sums of squares.
    """
    bins, masses = np.empty(len(values), np.uint16), np.zeros((bin_count, 2))
    latest, is_mixed = np.full(bin_count, np.nan), np.zeros(bin_count, np.bool_)
    moments, origins = np.zeros((5, 2)), np.zeros(2)
    # An origin from the group itself makes the variance of a constant group exactly 0.
    for group in range(2):
        for unit in range(len(values)):
            if treated[unit] == group and weights[unit] > 0:
                origins[group] = values[unit]
                break
    for unit in range(len(values)):
        value, weight, side = values[unit], weights[unit], np.uint8(treated[unit])
        bins[unit] = index = np.uint16((value / 2 - half_lowest) * bins_per_half_unit)
        masses[index, side] += weight
        is_mixed[index] |= (latest[index] < value) | (latest[index] > value)
        latest[index] = value
        moments[0, side] += weight > 0
        moments[1, side] += weight
        moments[2, side] += weight * weight
        moments[3, side] += weight * (value - origins[side])
    for group in range(2):
        moments[3, group] = moments[3, group] / moments[1, group] + origins[group]
    for unit in range(len(values)):
        side = np.uint8(treated[unit])
        moments[4, side] += weights[unit] * (values[unit] - moments[3, side]) ** 2
    return bins, masses, is_mixed, moments
