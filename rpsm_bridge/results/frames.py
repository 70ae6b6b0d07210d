"""Arrays in canonical order, as tables in the order of the user's rows."""

from typing import Any

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.design.weights import POPULATIONS
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.cluster import is_remote
from rpsm_bridge.runtime.vectors import write_mapped_array
from rpsm_bridge.variables.table import CovariateTable

RESERVED_NAMES = {
    *("treated", "outcome", "outcome_event", "score", "matched_set", "excluded", "weight"),
    *(f"weight_{estimand}" for estimand in POPULATIONS),
}


def build_covariate_frame(dataset: Dataset, table: CovariateTable) -> pd.DataFrame:
    """Columns of a mapped file are reordered into another one, so that they need no memory."""
    columns = {column.name: column.decode_values() for column in table.columns}
    if (order := _get_input_order(dataset)) is not None:
        names = [item.name for item in table.columns if is_remote(item.vector) and not item.levels]
        pieces = ((index, 0, columns[name][order]) for index, name in enumerate(names))
        rows = write_mapped_array((len(names), len(order)), pieces) if names else ()
        mapped = dict(zip(names, rows, strict=True))
        columns = {
            name: mapped[name] if name in mapped else values[order]
            for name, values in columns.items()
        }
    return pd.DataFrame({**build_unit_frame(dataset), **columns}, copy=False)


def build_unit_frame(dataset: Dataset, /, **columns: Any) -> pd.DataFrame:
    """Return the unit's key and `columns`, in the row order of the input."""
    entity, order = dataset.units.entity, _get_input_order(dataset)
    keys = {
        f"{entity}.{name}" if name in RESERVED_NAMES else name: key.array
        for name, key in dataset.keys[entity].items()
    }
    ordered = {
        name: values if order is None else values[order]
        for name, values in (keys | columns).items()
    }
    return pd.DataFrame(ordered, copy=False)


def _get_input_order(dataset: Dataset) -> Ints | None:
    """Return None if the input is in canonical order."""
    order = dataset.units.input_order
    return None if (np.diff(order) == 1).all() else order
