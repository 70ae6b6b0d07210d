"""Matching on its own, for scores or distances from anywhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy import sparse

from rpsm_bridge.errors import DataError, StudyError
from rpsm_bridge.matching.arcs import Arcs
from rpsm_bridge.matching.distances import MatrixDistances
from rpsm_bridge.matching.match import REASONS, Match, encode_strata, match_distances, match_scores
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.runtime.arrays import Bools, Floats, Ints
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study.file import format_validation_error
from rpsm_bridge.study.matching import OptimalMatchingOptions

# Sums of larger distances, or of squares of larger coordinates, can overflow.
_MAX_DISTANCE = 1e300
_MAX_COORDINATE = 1e150


@dataclass(frozen=True)
class Matching:
    """Matched sets, aligned with the input.

    Attributes
    ----------
    sets : Series
        Set numbers from 1; missing for an excluded unit.
    excluded : Series
        The reason for each excluded unit; missing for the others.
    total_distance : float
        The sum over treated-control pairs within sets.
    caliper_width : float or None
        The caliper that was applied, in the score's own units.
    """

    sets: pd.Series
    excluded: pd.Series
    total_distance: float
    caliper_width: float | None


def fullmatch(
    score: Any, treated: Any = None, *, exact: Any = None, mahvars: Any = None, **options: Any
) -> Matching:
    """Find the optimal matched sets.

    Parameters
    ----------
    score : vector or matrix
        One score per unit, or distances with a row per treated unit and a column per control.
        Infinite entries of a dense matrix, and absent entries of a sparse one, forbid a pair.
    treated : vector of 0 and 1
        Optional with a matrix, whose units are otherwise its rows followed by its columns.
    exact : vector or table
        Units are matched only within equal values.
    mahvars : table
        Match by Mahalanobis distance on these columns. `score` then serves only the caliper and
        `discard`, and may be None.
    **options
        `method` ("full" or "pair"), `ratio`, `caliper`, `std_caliper`, `min_controls`,
        `max_controls`, `drop_surplus` and `discard`, as in a study file. A caliper is in standard
        deviations of the score unless `std_caliper=False`; on a matrix it is in the matrix's
        units.

    Returns
    -------
    Matching
        The sets, the reason for each exclusion, and the total distance.

    Raises
    ------
    StudyError
        An option is unknown, invalid, or does not apply to this input.
    DataError
        An input has the wrong length, index or values.
    DesignError
        No unit has a permitted partner, or the limits on set size cannot be met.
    LimitError
        The problem exceeds a size limit, or optmatch's precision.
    BridgeError
        R or optmatch is missing or failed.

    Examples
    --------
    >>> fullmatch([0.1, 0.2, 0.3, 2.0, 2.1], [0, 1, 0, 1, 0]).sets.tolist()
    [1, 1, 1, 2, 2]
    """
    try:
        settings = OptimalMatchingOptions(**options)
    except ValidationError as error:
        raise format_validation_error(error, OptimalMatchingOptions) from None
    if not (score is None or sparse.issparse(score) or isinstance(score, pd.Series | pd.DataFrame)):
        score = parse_numbers(score, "score")
    if sparse.issparse(score) or np.ndim(score) == 2:
        requests_std_caliper = settings.std_caliper and "std_caliper" in options
        if requests_std_caliper or settings.discard != "none" or not (exact is mahvars is None):
            raise StudyError(
                "`exact`, `mahvars`, `discard` and `std_caliper` need scores, not a distance "
                "matrix. Forbid a pair in the matrix by making its distance infinite."
            )
        return _match_matrix(score, treated, settings)
    if score is None and (
        mahvars is None or settings.caliper is not None or settings.discard != "none"
    ):
        raise StudyError("`score` may be None only with `mahvars`, and no caliper or `discard`.")
    groups = parse_groups(treated)
    index = get_common_index(
        len(groups), score=score, treated=treated, exact=exact, mahvars=mahvars
    )
    order = _sort_labels(index)
    values = (
        np.zeros(len(groups)) if score is None else _parse_finite_numbers(score, "score", index)
    )
    if values.ndim != 1:
        raise DataError(f"`score` must be a vector or a matrix, but has {values.ndim} dimensions.")
    points = None if mahvars is None else _parse_finite_numbers(mahvars, "mahvars", index)
    match = match_scores(
        values[order],
        groups[order],
        settings,
        strata=None if exact is None else encode_strata(pd.DataFrame(exact))[order],
        mahvars=None if points is None else points.reshape(len(order), -1)[order],
    )
    return _align_match(match, order, index)


def _match_matrix(matrix: Any, treated: Any, settings: OptimalMatchingOptions) -> Matching:
    row_count, column_count = np.shape(matrix)
    groups = parse_groups(
        np.arange(row_count + column_count) < row_count if treated is None else treated
    )
    if (groups.sum(), (~groups).sum()) != (row_count, column_count):
        raise DataError(
            f"The matrix is {row_count:,} by {column_count:,}, but it needs a row for each of the "
            f"{groups.sum():,} treated units and a column for each of the {(~groups).sum():,} "
            "controls."
        )
    index = get_common_index(len(groups), treated=treated)
    if isinstance(matrix, pd.DataFrame):
        if treated is None:
            index = matrix.index.append(matrix.columns)
        elif isinstance(treated, pd.Series) and not (
            matrix.index.equals(index[groups]) and matrix.columns.equals(index[~groups])
        ):
            raise DataError("The matrix's labels must follow the index of `treated`.")
    if sparse.issparse(matrix):
        stored = sparse.coo_array(matrix, dtype=np.float64, copy=True)
        stored.sum_duplicates()
        rows, columns, lengths = stored.row, stored.col, stored.data
    else:
        dense = parse_numbers(matrix, "distance matrix")
        rows, columns = np.nonzero(dense != np.inf)
        lengths = dense[rows, columns]
    if invalid_count := int((~(lengths >= 0)).sum()):
        raise DataError(
            f"The matrix has {format_count(invalid_count, 'negative or missing distance')}. "
            "Use infinity to forbid a pair."
        )
    if large_count := int(((lengths > _MAX_DISTANCE) & (lengths < np.inf)).sum()):
        raise DataError(
            f"The matrix has {format_count(large_count, 'finite distance')} above "
            f"{_MAX_DISTANCE:g}. Use infinity to forbid a pair."
        )
    order = _sort_labels(index)
    rank = np.argsort(order).astype(np.int32)
    arcs = Arcs(rank[groups][rows], rank[~groups][columns], lengths)
    if SetSizes.from_options(settings).is_transposed:
        arcs, groups = Arcs(arcs.control, arcs.treated, lengths), ~groups
    arcs = arcs.select_arcs(
        lengths < np.inf if settings.caliper is None else lengths <= settings.caliper
    )
    arcs = arcs.select_arcs(
        np.argsort(arcs.treated * np.int64(len(rank)) + arcs.control, kind="stable")
    )
    return _align_match(
        match_distances(MatrixDistances(arcs, groups[order]), settings), order, index
    )


def _align_match(match: Match, order: Ints, index: pd.Index) -> Matching:
    sets, reasons = np.empty_like(match.sets), np.empty_like(match.reasons)
    sets[order], reasons[order] = match.sets, match.reasons
    messages = [code.template for code in REASONS]
    return Matching(
        pd.Series(pd.arrays.IntegerArray(sets + 1, sets < 0), index, name="matched_set"),
        pd.Series(pd.Categorical.from_codes(reasons, messages), index, name="excluded"),
        match.total_distance,
        match.caliper_width,
    )


def _sort_labels(index: pd.Index) -> Ints:
    """Return the order of the labels, so that ties do not depend on the order of the rows."""
    return (index.map(str) if index.dtype == object else index).argsort(kind="stable")


def get_common_index(length: int, **inputs: Any) -> pd.Index:
    """Return the index that the pandas objects in `inputs` share, after checking all lengths."""
    index = None
    for name, values in inputs.items():
        if values is not None and np.shape(values)[:1] != (length,):
            raise DataError(f"`{name}` must have one row for each of the {length:,} units.")
        if isinstance(values, pd.Series | pd.DataFrame):
            if index is not None and not index.equals(values.index):
                raise DataError(f"`{name}` has a different index from the others. Align them.")
            index = values.index
    return pd.RangeIndex(length) if index is None else index


def parse_numbers(values: Any, name: str) -> Floats:
    """Return `values` as float64. `name` is the argument's name in the error message."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(np.float64, na_value=np.nan)
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` must hold numbers ({error}).") from None


def _parse_finite_numbers(values: Any, name: str, index: pd.Index) -> Floats:
    numbers = parse_numbers(values, name)
    is_invalid = ~(np.abs(numbers) < _MAX_COORDINATE).reshape(len(index), -1).all(axis=1)
    if is_invalid.any():
        raise DataError(
            f"`{name}` is missing, infinite or above {_MAX_COORDINATE:g} in magnitude for "
            f"{format_count(int(is_invalid.sum()), 'unit')}, at "
            f"{format_examples(index[is_invalid])}. Replace those values or remove the units."
        )
    return numbers


def parse_groups(treated: Any) -> Bools:
    """Return `treated` as booleans, after checking that it contains both 0 and 1."""
    values = parse_numbers(treated, "treated")
    if values.ndim != 1 or set(np.unique(values)) != {0, 1}:
        raise DataError(
            "`treated` must be a vector of 0 and 1 (or False and True) that holds both; "
            f"it has {format_examples(np.unique(values)) or 'nothing'}."
        )
    return values == 1
