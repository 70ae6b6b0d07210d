"""Variances that allow for several groupings of the units at once."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from rpsm_bridge.runtime.arrays import Floats, Ints


def combine_variances(
    compute_variance: Callable[[Ints], float], groupings: Sequence[Ints]
) -> float:
    """Apply inclusion-exclusion (Cameron, Gelbach and Miller 2011) to the one-way variances.

    The sum can be negative, so the result is at least the variance of the first grouping.
    """
    one_way = list(map(compute_variance, groupings))
    overlaps = (
        (-1) ** (size + 1) * compute_variance(reduce(intersect_groupings, subset))
        for size in range(2, len(groupings) + 1)
        for subset in combinations(groupings, size)
    )
    return max(sum(one_way) + sum(overlaps), one_way[0])


def intersect_groupings(first: Ints, second: Ints) -> Ints:
    return pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0]


def count_effective_groups(variances: Floats) -> float:
    """Satterthwaite's rule: a few groups with most of the variance give few degrees of freedom."""
    return float(variances.sum() ** 2 / (variances @ variances))
