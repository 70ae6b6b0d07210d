"""Coarsened exact matching."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from rpsm_bridge.design.methods.common import (
    build_set_design,
    compute_quantiles,
    exclude_missing_strata,
    require_effective_sizes,
)
from rpsm_bridge.design.types import AnalysisSample, Design, Scores
from rpsm_bridge.errors import DesignError, StudyError
from rpsm_bridge.matching.match import is_in_mixed_group
from rpsm_bridge.plan.covariates import normalize_covariate_name
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.formatting import format_count, format_examples, suggest_name
from rpsm_bridge.runtime.reasons import Reason, ReasonCode
from rpsm_bridge.study.coarsening import DEFAULT_BINNING, MAX_BINS, Binning, LevelGroups
from rpsm_bridge.study.matching import MatchingOptions
from rpsm_bridge.variables.table import Column

_HINT = (
    "Use fewer bins, as in `matching.cutpoints: 3`, or fewer confounders or aggregates; "
    "`method: full` and `method: entropy` suit many covariates."
)


def build_cem_design(sample: AnalysisSample, scores: Scores, spec: DesignSpec) -> Design:
    exclusions = exclude_missing_strata(sample, sample.exclusions)
    units = exclusions.retained_units
    # Indices into `units`. A cell with one group is removed at once, since no split can mix it.
    remaining, cell = np.arange(len(units)), np.zeros(len(units), np.int64)
    for index, (name, codes) in enumerate(_iterate_codes(sample, spec.matching, units)):
        cell = pd.factorize(cell * (codes.max() + 1) + codes[remaining])[0]
        is_mixed = is_in_mixed_group(cell, sample.treated[units[remaining]])
        remaining, cell = remaining[is_mixed], cell[is_mixed]
        if not len(remaining):
            raise DesignError(
                "Coarsened exact matching leaves no cell with both groups: the last was split by "
                f"{name}, after {format_count(index, 'other variable')}. {_HINT}"
            )
    exclusions = exclusions.exclude_units(
        np.delete(units, remaining), Reason(ReasonCode.ONE_GROUP_CELL, ("coarsened cell",))
    )
    estimand = spec.matching.target_estimand
    design = build_set_design(sample, scores, cell, exclusions, "strata", estimand)
    hint = f"Only {len(remaining):,} units are in a cell with both groups. {_HINT}"
    require_effective_sizes(sample, 1.0 * design.matched, hint)
    return design


def _iterate_codes(
    sample: AnalysisSample, options: MatchingOptions, units: Ints
) -> Iterator[tuple[str, Ints]]:
    """Yield each variable's name, and a non-negative code for each of `units`."""
    columns = sample.covariates.columns
    rules = options.cutpoints
    rules = dict(rules) if isinstance(rules, dict) else {"default": rules}
    default_binning = rules.pop("default", DEFAULT_BINNING)
    numeric_columns = [column for column in columns if column.levels is None]
    categorical_columns = [column for column in columns if column.levels is not None]
    binnings = _resolve_names(rules, numeric_columns, "cutpoints", "numeric")
    groupings = _resolve_names(options.grouping, categorical_columns, "grouping", "categorical")
    if sample.strata is not None:
        yield "`matching.exact`", sample.strata.codes[units].astype(np.int64)
    for column in columns:
        binning = binnings.get(column.name, default_binning)
        if column.levels is None and binning == 1:
            continue
        values = column.values[units]
        is_defined = ~np.isnan(values)
        # Codes 0 and 1 are for "no neighbours" and "not recorded".
        codes = (sample.covariates.reached[column.path][units] > 0).astype(np.int64)
        if column.levels is not None:
            level_codes = _merge_levels(column, groupings.get(column.name, ()))
            codes[is_defined] = 2 + level_codes[values[is_defined].astype(np.int64)]
        elif is_defined.any():
            codes[is_defined] = 2 + _assign_bins(values[is_defined], binning)
        yield column.name, codes


def _resolve_names[Value](
    settings: Mapping[str, Value], columns: list[Column], option: str, kind: str
) -> dict[str, Value]:
    """Key `settings` by column name. A relational variable stands for all its aggregates."""
    by_name: dict[str, Value] = {}
    by_source: dict[str, Value] = {}
    for name, value in settings.items():
        key = normalize_covariate_name(name)
        named = [column for column in columns if normalize_covariate_name(column.name) == key]
        aggregates = [
            column
            for column in columns
            if normalize_covariate_name(f"{column.path}.{column.attribute}") == key
        ]
        if not (named or aggregates):
            raise StudyError(
                f"`matching.{option}` lists {name!r}, which is not a {kind} covariate of this "
                f"study. {suggest_name(name, (column.name for column in columns))}"
            )
        by_name |= {column.name: value for column in named}
        by_source |= {column.name: value for column in aggregates}
    return by_source | by_name


def _merge_levels(column: Column, groups: LevelGroups) -> Ints:
    """Return a code for each level of `column`, equal within each of `groups`."""
    levels = column.levels or ()
    codes = np.arange(len(levels))
    for group in groups:
        if unknown_levels := [level for level in group if level not in levels]:
            raise StudyError(
                f"`matching.grouping` lists {format_examples(unknown_levels)}, which {column.name} "
                f"does not have. {suggest_name(unknown_levels[0], levels)}"
            )
        indices = [levels.index(level) for level in group]
        codes[indices] = min(indices, default=0)
    return codes


def _assign_bins(values: Floats, binning: Binning) -> Ints:
    minimum, maximum = values.min(), values.max()
    # The aggregates of a constant can differ in the last digits.
    if maximum - minimum <= 1e-14 * abs(maximum):
        return np.zeros(len(values), np.int64)
    if binning == 0:
        return pd.factorize(values)[0]
    if isinstance(binning, tuple):
        cut_points = np.array(binning)
    elif isinstance(binning, str) and binning.startswith("q"):
        step = 1 / (bin_count := int(binning[1:]))
        cut_points = compute_quantiles(values, step + step * np.arange(bin_count - 1))
    else:
        bin_count = binning if isinstance(binning, int) else _count_bins(values, binning)
        cut_points = np.linspace(minimum, maximum, bin_count + 1)[1:-1]
    # The cem package's bins are closed on the right, and MatchIt's on the left.
    return np.searchsorted(np.sort(cut_points), values, "left" if binning == "cem" else "right")


def _count_bins(values: Floats, rule: str) -> int:
    if rule in ("cem", "sturges"):
        # The cem package takes Sturges' number as the count of break points.
        return math.ceil(math.log2(len(values))) + (rule == "sturges")
    width = 3.5 * values.std(ddof=1)
    if rule == "fd":
        # Like R's nclass.FD, widen the quantile range while it is empty.
        for tail in 0.5 ** np.arange(2, 10):
            if span := np.ptp(np.quantile(values, [tail, 1 - tail])):
                width = span / (1 - 2 * tail)
                break
    return math.ceil(min(np.ptp(values) / width * len(values) ** (1 / 3), MAX_BINS))
