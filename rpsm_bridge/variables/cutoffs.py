"""Checks that a cutoff leaves units their own groups, and confounders their values."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

import numpy as np

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples


def check_own_links(
    dataset: Dataset, paths: Iterable[Path], time_columns: Mapping[str, str], is_included: Bools
) -> None:
    """Raise DataError if a path starts with a to-one link dated after an included unit's cutoff."""
    if not dataset.units.window:
        return
    cutoffs = dataset.units.window[1]
    prefixes = (tuple(takewhile(lambda step: not step.to_many, path.steps)) for path in paths)
    for steps in dict.fromkeys(prefixes):
        units = instances = np.flatnonzero(is_included)
        for step in steps:
            links = dataset.links[step.relationship]
            link_rows = np.full(dataset.size(step.start), -1)
            if step.direction != "backward":
                link_rows[links.source] = np.arange(len(links.source))
            if step.direction != "forward":
                link_rows[links.target] = np.arange(len(links.source))
            is_linked = link_rows[instances] >= 0
            units, instances = units[is_linked], instances[is_linked]
            rows = link_rows[instances]
            if links.time is not None and len(late := units[links.time[rows] > cutoffs[units]]):
                keys = dataset.keys[dataset.units.entity].iloc[late[:6]].astype(str)
                raise DataError(
                    f"{step.relationship}.{time_columns[step.relationship]} is after the cutoff "
                    f"for the {step.end} of {format_count(len(late), 'unit')} "
                    f"({format_examples(map(', '.join, keys.to_numpy()))}), so they would have no "
                    f"{step.end}. If the link held before treatment, remove `time` from "
                    f"{step.relationship}. Otherwise move `cutoff`, or exclude those units with "
                    "`population`."
                )
            instances = links.source[rows].astype(np.int64) + links.target[rows] - instances


def check_window(
    name: str, reached: Mapping[Path, Floats], time_columns: Mapping[str, str]
) -> None:
    """Raise DataError if all paths of variable `name` are dated, and empty for every unit."""
    columns: dict[str, None] = {}
    for path, sizes in reached.items():
        timed = [step.relationship for step in path.steps if step.relationship in time_columns]
        if not timed or sizes.any():
            return
        columns |= {f"{item}.{time_columns[item]}": None for item in timed}
    if columns:
        raise DataError(
            f"{name} is undefined for every unit: its paths reach no row whose "
            f"{' or '.join(columns)} is before `cutoff` and within any `lookback`. Move `cutoff`, "
            "lengthen `lookback`, or remove `time` from a relationship that held throughout."
        )
