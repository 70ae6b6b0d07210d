"""From scores or distances to checked matched sets, with a reason for every excluded unit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rpsm_bridge.errors import BridgeError, DesignError
from rpsm_bridge.matching.arcs import label_components
from rpsm_bridge.matching.cover import complete_cover
from rpsm_bridge.matching.distances import Distances, PointDistances, ScoreDistances
from rpsm_bridge.matching.euclidean import whiten_points
from rpsm_bridge.matching.infeasibility import InfeasibilityErrors
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.formatting import format_examples
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.study.matching import MatchingOptions

REASONS = (
    ReasonCode.OUTSIDE_SUPPORT,
    ReasonCode.STRATUM_MISSING,
    ReasonCode.ONE_GROUP_STRATUM,
    ReasonCode.NO_PERMITTED_PARTNER,
    ReasonCode.OUTSIDE_CALIPER,
    ReasonCode.UNPAIRED,
    ReasonCode.SURPLUS,
)
_SUPPORT, _NO_STRATUM, _ONE_GROUP, _NO_PARTNER, _CALIPER, _UNPAIRED, _SURPLUS = range(len(REASONS))


@dataclass(frozen=True)
class Match:
    """`sets` counts from 0, and is -1 exactly where `reasons` is an index into `REASONS`."""

    sets: Ints
    reasons: Ints
    total_distance: float
    caliper_width: float | None = None


def match_scores(
    score: Floats,
    treated: Bools,
    options: MatchingOptions,
    *,
    strata: pd.Categorical | None = None,
    mahvars: Floats | None = None,
    caliper_units: Bools | None = None,
) -> Match:
    """Match on `score`, or on `mahvars` within a caliper on it. The unit index breaks ties.

    The scores of `caliper_units` (default: all units) define the common support and the standard
    deviation of a standardised caliper.
    """
    if caliper_units is None:
        caliper_units = np.ones(len(score), np.bool_)
    stratum = np.zeros(len(score), np.int64) if strata is None else strata.codes.astype(np.int64)
    reasons = np.where(stratum < 0, _NO_STRATUM, -1)
    is_supported = ~is_outside_support(score, treated, caliper_units, options.discard)
    reasons[~is_supported] = _SUPPORT
    is_mixed = is_in_mixed_group(np.where(reasons < 0, stratum, -1), treated)
    reasons[(reasons < 0) & ~is_mixed] = _ONE_GROUP
    units = np.flatnonzero(reasons < 0)
    if not len(units):
        raise _build_empty_match_error(reasons)
    width = options.caliper
    if width is not None and options.std_caliper:
        width *= compute_standard_deviation(score[is_supported & caliper_units])
    if mahvars is None:
        points = score[:, None]
    else:
        points = np.zeros_like(mahvars)
        whitened = whiten_points(mahvars[is_supported], treated[is_supported])
        points[is_supported, : whitened.shape[1]] = whitened
        score = score if width is not None else np.zeros(len(score))
    is_row = treated ^ SetSizes.from_options(options).is_transposed
    keys = (is_row, *(() if mahvars is None else points.T), score, stratum)
    units = units[np.lexsort([key[units] for key in keys])]
    caliper = np.inf if width is None else float(width)
    distances = (ScoreDistances if mahvars is None else PointDistances)(
        points[units], score[units], is_row[units], stratum[units], caliper
    )

    def format_location(indexes: Ints) -> str:
        if strata is None:
            return ""
        labels = strata.categories[np.unique(stratum[units[indexes]])]
        return f" in stratum {format_examples(labels)}"

    match = match_distances(distances, options, format_location)
    sets = np.full(len(score), -1)
    sets[units], reasons[units] = match.sets, match.reasons
    return replace(match, sets=sets, reasons=reasons, caliper_width=width)


def match_distances(
    distances: Distances,
    options: MatchingOptions,
    format_location: Callable[[Ints], str] = lambda _: "",
) -> Match:
    """Match on `distances`, whose groups must be exchanged if `SetSizes.is_transposed`."""
    treated = distances.treated
    sizes = SetSizes.from_options(options)
    errors = InfeasibilityErrors(options, format_location)
    if options.method == "pair":
        rows, columns = distances.match_with_limits(sizes, errors)
    else:
        nearest, duplicates = distances.nearest, distances.label_duplicates()
        pairs = distances.select_optimal_pairs()
        rows, columns = complete_cover(*pairs, treated, nearest, duplicates)
        if not sizes.is_satisfied_by(rows, columns):
            rows, columns = distances.match_with_limits(sizes, errors)
    degree = np.bincount(np.concatenate([rows, columns]), minlength=len(treated))
    is_matched = degree > 0
    reasons = np.select(
        [is_matched, distances.nearest.partner < 0, ~treated & (options.method == "pair")],
        [-1, _NO_PARTNER if options.caliper is None else _CALIPER, _UNPAIRED],
        _SURPLUS,
    )
    if not is_matched.any():
        raise _build_empty_match_error(reasons)
    lengths = distances.compute_distances(rows, columns)
    is_valid = (
        np.isfinite(lengths).all()
        and (treated[rows] & ~treated[columns]).all()
        and (np.minimum(degree[rows], degree[columns]) == 1).all()
        and sizes.is_satisfied_by(rows, columns)
        and (options.drop_surplus or not (reasons == _SURPLUS).any())
    )
    if not is_valid:
        raise BridgeError("The matched sets failed their final check. Please report it.")
    sets = np.full(len(treated), -1)
    sets[is_matched] = pd.factorize(label_components(rows, columns, len(treated))[is_matched])[0]
    return Match(sets, reasons, float(lengths.sum()), options.caliper)


def encode_strata(table: pd.DataFrame) -> pd.Categorical:
    """Return one category per distinct row of `table`; missing where any value is."""
    grouped = table.reset_index(drop=True).groupby(list(table.columns), observed=True)
    keys = grouped.size().index.to_flat_index()
    return pd.Categorical.from_codes(grouped.ngroup().fillna(-1).astype(int), keys)


def is_in_mixed_group(group: Ints, treated: Bools) -> Bools:
    """Return whether each unit's group has treated units and controls. -1 is a group too."""
    treated_count, size = np.bincount(group + 1, treated), np.bincount(group + 1)
    return ((treated_count > 0) & (treated_count < size))[group + 1]


def compute_standard_deviation(score: Floats) -> float:
    if len(score) < 2:
        raise DesignError(
            f"A standardised `caliper` needs at least 2 scores, but {len(score)} define it. "
            "Set `std_caliper: false`."
        )
    # Sorting makes the rounding independent of the row order.
    return float(np.sort(score).std(ddof=1))


def is_outside_support(score: Floats, treated: Bools, is_reference: Bools, discard: str) -> Bools:
    groups = score[is_reference & treated], score[is_reference & ~treated]
    lower_bound = max(group.min(initial=np.inf) for group in groups)
    upper_bound = min(group.max(initial=-np.inf) for group in groups)
    may_discard = np.where(treated, discard in ("both", "treated"), discard in ("both", "control"))
    return ((score < lower_bound) | (score > upper_bound)) & may_discard


def _build_empty_match_error(reasons: Ints) -> DesignError:
    counts = [
        f"{REASONS[index].template}: {count:,}"
        for index, count in enumerate(np.bincount(reasons))
        if count
    ]
    return DesignError(
        f"No unit can be matched ({'; '.join(counts)}). "
        "Widen the caliper, or use fewer exact-matching variables."
    )
