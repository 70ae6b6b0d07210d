"""Type checks and evaluation of a syntax tree, a whole column at a time."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from rpsm_bridge.errors import DataError, RpsmError
from rpsm_bridge.expressions.functions import ARITHMETIC, COMPARISONS, NUMERIC_FUNCTIONS
from rpsm_bridge.expressions.tree import SHIFTS, Call, Constant, Expression, Node, Reference
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples, suggest_name

# Conditions are the numbers 1 and 0. A missing number is NaN.
type Values = Floats | pd.Categorical
type Resolver = Callable[[Reference | Call], Values]

_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


class Evaluator:
    """Evaluates nodes on `row_count` rows. `resolve` supplies columns, aggregates and shifts.

    The `active` arguments mark the rows whose result is used. An undefined operation, such as a
    division by zero, is an error in those rows only, so that a condition can guard it.
    """

    def __init__(self, expression: Expression, row_count: int, resolve: Resolver) -> None:
        self.expression, self.row_count, self.resolve = expression, row_count, resolve

    def evaluate_node(self, node: Node, active: Bools | bool = True) -> Values:
        if isinstance(node, Constant):
            if isinstance(node.value, str):
                return pd.Categorical.from_codes(np.zeros(self.row_count, np.int8), [node.value])
            return np.full(self.row_count, node.value)
        if isinstance(node, Reference) or node.is_aggregate or node.function in SHIFTS:
            return self.resolve(node)
        match node.function:
            case "not":
                return 1 - self.evaluate_condition(node.operands[0], active)
            case "and" | "or":
                return self._evaluate_logic(node, active)
            case "==" | "in":
                return self._evaluate_membership(node, active)
            case "!=":
                return 1 - self._evaluate_membership(node, active)
            case "is_missing":
                return pd.isna(self.evaluate_node(node.operands[0], active)) * 1.0
            case "if" | "coalesce":
                return self._evaluate_choice(node, active)
        return self._evaluate_arithmetic(node, active)

    def evaluate_number(self, node: Node, active: Bools | bool = True) -> Floats:
        values = self.evaluate_node(node, active)
        if isinstance(values, pd.Categorical):
            raise self._build_error(
                node,
                f"expected numbers, but found categories ({format_examples(values.categories)}). "
                "Compare them with == or `in`, or list the column under `numeric`.",
            )
        return values

    def evaluate_condition(self, node: Node, active: Bools | bool = True) -> Floats:
        values = self.evaluate_node(node, active)
        if isinstance(values, pd.Categorical):
            invalid = [level for level in values.categories if level.lower() not in _TRUTH_VALUES]
            if not invalid:
                flags = [_TRUTH_VALUES[level.lower()] for level in values.categories]
                return np.array([*flags, np.nan])[values.codes]
        else:
            is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
            if not (invalid := [f"{value:g}" for value in np.unique(values[is_invalid])[:6]]):
                return values
        raise self._build_error(
            node,
            f"expected true or false, but found {format_examples(invalid)}. Write a comparison.",
        )

    def _build_error(self, node: Node, message: str) -> RpsmError:
        return self.expression.build_error(node.span, message, DataError)

    def _evaluate_logic(self, node: Call, active: Bools | bool) -> Floats:
        """Three-valued logic, as in SQL and R: one operand can decide the result."""
        decisive = float(node.function == "or")
        left = self.evaluate_condition(node.operands[0], active)
        right = self.evaluate_condition(node.operands[1], active & (left != decisive))
        return np.where((left == decisive) | (right == decisive), decisive, left * right)

    def _evaluate_arithmetic(self, node: Call, active: Bools | bool) -> Floats:
        operands = [self.evaluate_number(operand, active) for operand in node.operands]
        function = (ARITHMETIC | COMPARISONS | NUMERIC_FUNCTIONS)[node.function]
        with np.errstate(all="ignore"):
            result = function(*operands) if function.nin == 1 else reduce(function, operands)
        is_missing = reduce(np.logical_or, map(np.isnan, operands))
        is_undefined = ~(np.isfinite(result) | is_missing)
        if undefined_count := int((is_undefined & active).sum()):
            raise self._build_error(
                node,
                f"the result is infinite or undefined in {format_count(undefined_count, 'row')}. "
                "Give those rows a value or null, as in `a / b if b != 0 else null`.",
            )
        return np.where(is_missing | is_undefined, np.nan, result)

    def _evaluate_membership(self, node: Call, active: Bools | bool) -> Floats:
        """Test whether the first operand equals any other."""
        subject, *members = node.operands
        if isinstance(subject, Constant) and node.function != "in":
            subject, members = members[0], [subject]
        values = self.evaluate_node(subject, active)
        is_missing = pd.isna(values)
        if isinstance(other := members[0], Constant):
            constants = [
                self._encode_constant(member, values)
                for member in members
                if isinstance(member, Constant)
            ]
            codes = values.codes if isinstance(values, pd.Categorical) else values
            return np.where(is_missing, np.nan, np.isin(codes, constants))
        (left, right), _ = self._unify_types(node, [values, self.evaluate_node(other, active)])
        return np.where(is_missing | np.isnan(right), np.nan, left == right)

    def _encode_constant(self, constant: Constant, values: Values) -> float:
        """Return the number, or the code of the level, that `constant` denotes among `values`."""
        value = constant.value
        if isinstance(value, float) and np.isnan(value):
            raise self._build_error(constant, "test for a missing value with is_missing(...).")
        if not isinstance(values, pd.Categorical):
            if isinstance(value, str):
                raise self._build_error(
                    constant,
                    "a text is compared with numbers. Write a number, true, false, or a date as "
                    "date('2024-01-31').",
                )
            return value
        # The source text keeps every digit of a long integer.
        label = value if isinstance(value, str) else self.expression.get_text(constant.span)
        if label not in values.categories:
            hint = suggest_name(label, values.categories)
            raise self._build_error(constant, f"no row has the category {label!r}. {hint}")
        return values.categories.get_loc(label)

    def _evaluate_choice(self, node: Call, active: Bools | bool) -> Values:
        """Evaluate `if` or `coalesce`, each branch on the rows that select it."""
        branches: list[Values] = []
        masks: list[Bools] = []
        if node.function == "if":
            condition = self.evaluate_condition(node.operands[0], active)
            masks = [condition == 1, condition == 0]
            for operand, mask in zip(node.operands[1:], masks, strict=True):
                branches.append(self.evaluate_node(operand, active & mask))
        else:
            is_pending = np.ones(self.row_count, np.bool_)
            for operand in node.operands:
                branches.append(self.evaluate_node(operand, active & is_pending))
                masks.append(is_pending & ~pd.isna(branches[-1]))
                is_pending = is_pending & ~masks[-1]
        numbers, levels = self._unify_types(node, branches)
        result = np.select(masks, numbers, np.nan)
        return result if levels is None else decode_categories(result, levels)

    def _unify_types(
        self, node: Call, operands: Sequence[Values]
    ) -> tuple[list[Floats], list[str] | None]:
        """Return numbers as they are, or categories as codes into their merged levels."""
        numbers = [values for values in operands if not isinstance(values, pd.Categorical)]
        if len(numbers) == len(operands):
            return numbers, None
        if not all(np.isnan(values).all() for values in numbers):
            raise self._build_error(node, "numbers and categories cannot be mixed.")
        categoricals = [pd.Categorical(values) for values in operands]
        levels = sorted({level for values in categoricals for level in values.categories})
        return [encode_categories(values.set_categories(levels)) for values in categoricals], levels


def encode_categories(values: pd.Categorical) -> Floats:
    """Return the codes of `values`, with NaN for missing values."""
    return np.where(values.codes < 0, np.nan, values.codes.astype(np.float64))


def decode_categories(codes: Floats, levels: Sequence[str]) -> pd.Categorical:
    """Invert `encode_categories`."""
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(np.int64), levels)
