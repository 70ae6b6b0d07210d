"""The subjects and periods of a panel's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study.tables import PanelSpec


@dataclass(frozen=True)
class PanelDataset(Dataset):
    """`periods` holds the time of each row of each panel, by which walks hide later rows.

    It is separate from `attributes`, so that a stage which replaces those cannot lose it.
    """

    periods: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Panel:
    """`index` holds the subject and the time of each row."""

    index: pd.MultiIndex
    subjects: Ints
    times: Floats

    def find_shifted_rows(self, shift: int) -> Ints:
        """Return the row of the same subject at `time + shift`, or -1 if there is none."""
        targets = pd.MultiIndex.from_arrays([self.subjects, _round_times(self.times + shift)])
        return self.index.get_indexer(targets)


def build_panel(dataset: Dataset, entity: str, spec: PanelSpec) -> Panel:
    """Raise DataError unless each row has a subject and a numeric time, and the pair is unique."""
    subjects, times = (
        dataset.attributes[Attribute(entity, name)] for name in (spec.unit, spec.time)
    )
    if isinstance(times.dtype, pd.CategoricalDtype):
        raise DataError(
            f"{entity}.{spec.time}, the panel's `time`, holds categories "
            f"({format_examples(times.cat.categories)}). It must hold numbers or dates."
        )
    for name, values in ((spec.unit, subjects), (spec.time, times)):
        if missing_count := int(values.isna().sum()):
            raise DataError(
                f"{entity}.{name} is missing in {format_count(missing_count, 'row')}, but `panel` "
                "needs a unit and a time in every row. Fill them, or drop them with `where`."
            )
    codes, periods = pd.factorize(subjects)[0], times.to_numpy(np.float64)
    index = pd.MultiIndex.from_arrays([codes, _round_times(periods)])
    if not index.is_unique:
        rows = np.flatnonzero(index.duplicated())
        examples = format_examples(f"{subjects.iloc[row]}, {periods[row]:g}" for row in rows)
        raise DataError(
            f"{entity} repeats a pair of {spec.unit} and {spec.time} in "
            f"{format_count(len(rows), 'row')} ({examples}). A `panel` has one row per pair."
        )
    return Panel(index, codes, periods)


def _round_times(times: Floats) -> Floats:
    """Round, so that 1.1 - 1 equals 0.1."""
    return np.where(times == np.floor(times), times, times.round(8))
