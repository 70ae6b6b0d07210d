"""The values of `matching.cutpoints` and `matching.grouping`."""

import math
import re
from contextlib import suppress
from typing import Any

MAX_BINS = 1_000_000
# A rule's name, a number of bins, or the cut points.
type Binning = str | int | tuple[float, ...]
type LevelGroups = tuple[tuple[str, ...], ...]
DEFAULT_BINNING: Binning = "cem"
_RULES = ("cem", "sturges", "scott", "fd")


def parse_cutpoints(value: Any) -> Binning | dict[str, Binning]:
    """Return one binning for all covariates, or one for each name. Raises ValueError."""
    if isinstance(value, dict):
        return {str(name): _parse_binning(binning) for name, binning in value.items()}
    return _parse_binning(value)


def parse_grouping(value: Any) -> dict[str, LevelGroups]:
    """Return each covariate's groups of levels, as text. Raises ValueError."""
    if not isinstance(value, dict) or not all(map(_is_sequence, value.values())):
        raise ValueError("should give lists of levels, as in {User.Region: [[north, east]]}")
    grouping = {}
    for name, groups in value.items():
        # R passes a vector of length 1 as a scalar, but a list of scalars alone is ambiguous.
        if not any(map(_is_sequence, groups)):
            raise ValueError(f"{name} needs a list for each group, as in [[north, east], [west]]")
        grouping[str(name)] = tuple(
            tuple(map(str, group if _is_sequence(group) else [group])) for group in groups
        )
        levels = [level for group in grouping[str(name)] for level in group]
        if len(set(levels)) < len(levels):
            raise ValueError(f"{name} lists a level twice")
    return grouping


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _parse_binning(value: Any) -> Binning:
    with suppress(TypeError, ValueError):
        if _is_sequence(value):
            if (points := tuple(map(float, value))) and all(map(math.isfinite, points)):
                return points
        elif (text := str(value).lower()) in _RULES:
            return text
        elif re.fullmatch(r"q\d+", text):
            if 2 <= int(text[1:]) <= MAX_BINS:
                return text
        elif (count := float(text)).is_integer() and 0 <= count <= MAX_BINS:
            return int(count)
    raise ValueError(
        f"{str(value)[:80]!r} should be a number of bins up to {MAX_BINS:,}, a list of finite cut "
        f"points, quantile bins as in q4, or one of {', '.join(_RULES)}"
    )
