"""The `where` setting of a table."""

import numpy as np
import pandas as pd

from rpsm_bridge.data.table import Table
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.data.values import parse_attribute, parse_column
from rpsm_bridge.expressions.columns import evaluate_expression, list_column_names
from rpsm_bridge.runtime.arrays import Bools
from rpsm_bridge.runtime.formatting import format_count


def evaluate_filter(item: str, condition: str | None, table: Table, log: ValidationLog) -> Bools:
    """Return the rows of `table` in which `condition` is true, and count the others in `log`.

    Raises
    ------
    DataError
        If a column is absent or invalid, or the result is not true, false or missing.
    """
    if condition is None or not len(table):
        return np.ones(len(table), bool)
    setting = f"{item}.where"
    # A condition such as `age != 999` exists to remove codes, so they are no error here.
    columns = {
        name: pd.Series(
            parse_attribute(parse_column(table.get_column(name)), log, allow_sentinels=True)
        )
        for name in list_column_names(condition, setting)
    }
    result = evaluate_expression(condition, columns, setting, as_condition=True)
    flags = np.broadcast_to(result.to_numpy(), len(table))
    is_retained = flags == 1
    note = (
        f"{item} ({table.name}): `where` removed {int((~is_retained).sum()):,} of "
        f"{format_count(len(table), 'non-zero cell' if table.axes else 'row')}"
    )
    if missing_count := int(np.isnan(flags).sum()):
        note += f", {missing_count:,} of them because a missing value left it undecided"
    log.add_note(f"{note}.")
    return is_retained
