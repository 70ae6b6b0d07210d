"""Expressions on the columns of one table, without paths or panels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rpsm_bridge.expressions.evaluator import Evaluator, Values
from rpsm_bridge.expressions.parser import parse_expression
from rpsm_bridge.expressions.tree import SHIFTS, Call, Expression, Reference, iterate_nodes
from rpsm_bridge.runtime.formatting import suggest_name


def list_column_names(text: str, setting: str = "where") -> list[str]:
    """List the columns that an expression reads.

    Parameters
    ----------
    text
        The expression, such as ``"value in (1, 2)"``.
    setting
        The position of the expression in the study. Error messages start with it.

    Returns
    -------
    list of str
        The distinct names, as written, in order of appearance.

    Raises
    ------
    StudyError
        If the syntax is invalid, or the expression has a path, an aggregate, `lag` or `lead`.
    LimitError
        If the expression is too long or too deeply nested.
    """
    nodes = iterate_nodes(_parse_row_expression(text, setting).root)
    return list(dict.fromkeys(str(node.name) for node in nodes if isinstance(node, Reference)))


def evaluate_expression(
    text: str,
    columns: Mapping[str, pd.Series],
    setting: str = "where",
    *,
    as_condition: bool = False,
) -> pd.Series:
    """Evaluate an expression on each row of a table.

    Parameters
    ----------
    text, setting
        As for `list_column_names`.
    columns
        Series of equal length, aligned by position: numeric, Boolean, datetime, text or
        categorical. Without any, the result has one row.
    as_condition
        Require the result to be true, false or missing.

    Returns
    -------
    pandas.Series
        Categorical, or float64 with 1 for true, 0 for false and NaN for missing.

    Raises
    ------
    StudyError, LimitError
        As for `list_column_names`, and StudyError for a name that is not in `columns`.
    DataError
        If an operand has the wrong type, a category does not occur, or a result is undefined.
    """
    expression = _parse_row_expression(text, setting)

    def resolve_column(node: Reference | Call) -> Values:
        name = str(node.name if isinstance(node, Reference) else node.function)
        if name not in columns:
            hint = suggest_name(name, columns)
            raise expression.build_error(node.span, f"there is no column {name!r}. {hint}")
        return convert_series(columns[name])

    row_count = next((len(columns[name]) for name in columns), 1)
    evaluator = Evaluator(expression, row_count, resolve_column)
    evaluate = evaluator.evaluate_condition if as_condition else evaluator.evaluate_node
    return pd.Series(evaluate(expression.root))


def convert_series(series: pd.Series) -> Values:
    """Return numbers, with dates as days since 1970-01-01, or categories with text levels."""
    if series.dtype.kind == "M":
        series = (series - pd.Timestamp(0, tz=series.dt.tz)) / pd.Timedelta(days=1)
    if series.dtype.kind in "biuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    categories = pd.Categorical(series)
    return categories.rename_categories(categories.categories.astype(str))


def _parse_row_expression(text: str, setting: str) -> Expression:
    expression = parse_expression(text, setting)
    for node in iterate_nodes(expression.root):
        if (isinstance(node, Reference) and node.items) or (
            isinstance(node, Call) and (node.is_aggregate or node.function in SHIFTS)
        ):
            raise expression.build_error(
                node.span,
                "only the columns of one row are available here. Paths, aggregates, lag and lead "
                "belong in `variables` or `population`.",
            )
    return expression
