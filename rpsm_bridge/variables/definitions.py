"""The values of one derived variable: its columns, its aggregates along paths and its shifts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.expressions.columns import convert_series
from rpsm_bridge.expressions.evaluator import (
    Evaluator,
    Values,
    decode_categories,
    encode_categories,
)
from rpsm_bridge.expressions.tree import Call, Reference
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.study.definitions import (
    KEY,
    POPULATION,
    TOTALS,
    Definition,
    is_bare_path,
    parse_shift,
    split_aggregate,
)
from rpsm_bridge.study.options import Aggregate
from rpsm_bridge.variables.cutoffs import check_window
from rpsm_bridge.variables.evaluate import build_covariates
from rpsm_bridge.variables.panels import Panel

_OPERAND = "<operand>"
_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class DefinitionEvaluator:
    """`dataset` must hold every attribute that `definition` reads."""

    definition: Definition
    dataset: Dataset
    panels: Mapping[str, Panel]
    time_columns: Mapping[str, str]

    def compute_values(self) -> Values:
        item, name = self.definition.attribute
        evaluator, root = self._build_evaluator(item, False), self.definition.expression.root
        if name == POPULATION:
            return evaluator.evaluate_condition(root)
        values = evaluator.evaluate_node(root)
        return values.remove_unused_categories() if isinstance(values, pd.Categorical) else values

    def _build_evaluator(self, item: str, is_aggregated: bool) -> Evaluator:
        """Evaluate on the rows of `item`: inside an aggregate, the end of its path."""
        resolve = partial(self._resolve_node, item, is_aggregated)
        return Evaluator(self.definition.expression, self.dataset.size(item), resolve)

    def _resolve_node(self, item: str, is_aggregated: bool, node: Reference | Call) -> Values:
        if isinstance(node, Reference):
            variable = self.definition.bindings[node.span]
            values = self._read_attribute(variable.attribute)
            return values if is_aggregated else follow_path(self.dataset, variable.path, values)
        if node.is_aggregate:
            return self._compute_aggregate(node)
        expression = self.definition.expression
        shift = parse_shift(node, expression)
        rows = self.panels[item].find_shifted_rows(shift)
        if (rows < 0).all():
            raise expression.build_error(
                node.span,
                f"no two rows of one panel unit differ by exactly {abs(shift)} in `time` (days, "
                "for dates). Give the spacing, as in lag(x, 2), or use a column that numbers the "
                "periods as `time`.",
                DataError,
            )
        values = self._build_evaluator(item, is_aggregated).evaluate_node(node.operands[0])
        return pd.api.extensions.take(values, rows, allow_fill=True)

    def _read_attribute(self, attribute: Attribute) -> Values:
        if attribute.name != KEY:
            return convert_series(self.dataset.attributes[attribute])
        keys = self.dataset.keys[attribute.item].iloc[:, 0]
        is_inexact = keys.dtype.kind in "iu" and keys.abs().max() > _MAX_EXACT_INTEGER
        return convert_series(keys.astype(str) if is_inexact else keys)

    def _compute_aggregate(self, call: Call) -> Floats:
        path, function = self.definition.get_aggregated_path(call), call.function
        value, condition = split_aggregate(call)
        evaluator = self._build_evaluator(path.terminal, True)
        flags: Floats = np.ones(evaluator.row_count)
        if condition:
            flags = evaluator.evaluate_condition(condition)
        values: Floats
        if is_bare_path(value):
            values = np.ones(evaluator.row_count)
        elif function in ("any", "all", "count"):
            values = evaluator.evaluate_condition(value, flags == 1)
        else:
            values = evaluator.evaluate_number(value, flags == 1)
        if function not in TOTALS:
            operand = np.where(flags == 1, values, np.nan)
            if function == "mean":  # One division, so that a share of 1 in 3 equals `1 / 3`.
                _, (totals, counts) = self._walk_path(path, operand, "sum", "count")
                return totals / np.where(counts > 0, counts, np.nan)
            return self._walk_path(path, operand, function)[1][0]
        # `all` counts counterexamples. A zero decides a product whose other factor is missing.
        values = 1 - values if function == "all" else values
        operand = np.where((flags == 0) | (values == 0), 0.0, flags * values)
        sizes, (totals, counts) = self._walk_path(path, operand, "sum", "count")
        result = np.where(counts == sizes, totals, np.nan)
        if function in ("any", "all"):
            result = np.where(totals > 0, 1.0, result)
        return 1 - result if function == "all" else result

    def _walk_path(
        self, path: Path, operand: Floats, *aggregates: Aggregate
    ) -> tuple[Floats, list[Floats]]:
        specs = [VariableSpec("aggregate", path, _OPERAND, aggregate) for aggregate in aggregates]
        sizes, columns = _summarise_operand(self.dataset, specs, operand)
        check_window(self.definition.expression.setting, {path: sizes}, self.time_columns)
        return sizes, columns


def follow_path(dataset: Dataset, path: Path, values: Values) -> Values:
    """Return, for each instance of the base, the value at the end of the to-one `path`."""
    if not path.steps:
        return values
    if isinstance(values, pd.Categorical):
        codes = np.asarray(follow_path(dataset, path, encode_categories(values)))
        return decode_categories(codes, values.categories)
    return _summarise_operand(dataset, [VariableSpec("value", path, _OPERAND)], values)[1][0]


def _summarise_operand(
    dataset: Dataset, specs: list[VariableSpec], operand: Floats
) -> tuple[Floats, list[Floats]]:
    """Compute `specs` as covariates of their path's base. Return the set sizes and the columns."""
    path, units = specs[0].path, dataset.units
    if path.base != units.entity:
        # The study has checked that no per-unit cutoff applies to a path from another entity.
        size, window = dataset.size(path.base), units.window
        window = window and (np.full(size, window[0][0]), np.full(size, window[1][0]))
        units = replace(units, entity=path.base, window=window)
    operands = {Attribute(path.terminal, _OPERAND): pd.Series(operand, copy=False)}
    dataset = replace(dataset, units=units, attributes=operands)
    table = build_covariates(CovariatePlan(tuple(specs)), dataset)
    return table.reached[path], [column.values for column in table.columns]
