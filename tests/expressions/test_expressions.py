"""The expression language against a row-by-row interpreter, and on invalid input."""

import math
import operator
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpsm_bridge import DataError, LimitError, RpsmError, StudyError
from rpsm_bridge.expressions.columns import evaluate_expression, list_column_names
from rpsm_bridge.expressions.parser import MAX_DEPTH, MAX_LENGTH, parse_expression

ROWS = [
    {"a": a, "b": b, "kind": kind}
    for a in (-2.0, 0.0, 1.5, None)
    for b in (0.0, 3.0, None)
    for kind in ("bar", "gym", None)
]
COLUMNS = dict(pd.DataFrame(ROWS).items())


def lift_function(template, function, *strategies):
    """Return a strategy of (text, row function) pairs that applies `function` to its operands."""

    def combine_operands(*operands):
        texts, functions = zip(*operands, strict=True)
        return template.format(*texts), lambda row: function(*(get(row) for get in functions))

    return st.builds(combine_operands, *strategies)


def propagate_missing(function):
    return lambda *values: None if None in values else function(*values)


def compute_and(left, right):
    return False if False in (left, right) else None if None in (left, right) else True


def compute_or(left, right):
    return True if True in (left, right) else None if None in (left, right) else False


def choose_branch(if_true, condition, if_false):
    return None if condition is None else if_true if condition else if_false


def build_numbers(depth):
    leaves = st.sampled_from(
        [
            ("a", operator.itemgetter("a")),
            ("`b`", operator.itemgetter("b")),
            ("1.5", lambda _: 1.5),
            ("-2", lambda _: -2.0),
        ]
    )
    if not depth:
        return leaves
    number, condition = build_numbers(depth - 1), build_conditions(depth - 1)
    binary = {"({} + {})": operator.add, "({} - {})": operator.sub, "({} * {})": operator.mul}
    binary |= {"min({}, {})": min, "max({}, {})": max}
    unary = {"abs({})": abs, "floor({})": math.floor, "round({})": round, "(-{})": operator.neg}
    return st.one_of(
        leaves,
        *(lift_function(text, propagate_missing(f), number, number) for text, f in binary.items()),
        *(lift_function(text, propagate_missing(f), number) for text, f in unary.items()),
        lift_function("coalesce({}, {})", lambda x, y: y if x is None else x, number, number),
        lift_function("({} if {} else {})", choose_branch, number, condition, number),
    )


def build_conditions(depth):
    kind, number = st.just(("kind", operator.itemgetter("kind"))), build_numbers(depth)
    comparisons = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
    options = [
        *(
            lift_function(f"({{}} {symbol} {{}})", propagate_missing(function), number, number)
            for symbol, function in comparisons.items()
        ),
        lift_function("({} != 'bar')", propagate_missing(lambda x: x != "bar"), kind),
        lift_function("({} not in (0, -2))", propagate_missing(lambda x: x not in (0, -2)), number),
        lift_function("is_missing({})", lambda x: x is None, number),
    ]
    if depth:
        condition = build_conditions(depth - 1)
        options += [
            lift_function("({} and {})", compute_and, condition, condition),
            lift_function("({} or {})", compute_or, condition, condition),
            lift_function("(not {})", propagate_missing(operator.not_), condition),
        ]
    return st.one_of(options)


@settings(max_examples=150)
@given(build_numbers(3) | build_conditions(2))
def test_evaluation_equals_row_interpreter(case):
    text, function = case
    expected = np.array([function(row) for row in ROWS], float)
    np.testing.assert_allclose(evaluate_expression(text, COLUMNS), expected, err_msg=text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * 3 - 4 / 2", 5),
        ("10 - 3 - 2", 5),
        ("-2 ** 2", -4),
        ("2 ** 3 ** 2", 512),
        ("2 ** -1 * 4", 2),
        ("-7 % 3", 2),
        ("1 < 2 <= 2", 1),
        ("3 > 2 > 2", 0),
        ("not 1 == 2 and false or TRUE", 1),
        ("1 if false else 2 if true else 3", 2),
        ("date('1970-02-01')", 31),
    ],
)
def test_precedence_follows_python(text, expected):
    assert evaluate_expression(text, {}).tolist() == [expected]


def test_column_names_are_unique_and_ordered():
    assert list_column_names("`net pay` > log(age.years) + `net pay`") == ["net pay", "age.years"]


def test_datetime_column_compares_with_date():
    days = pd.to_datetime(pd.Series(["2024-01-30", "2024-01-31", None]))
    actual = evaluate_expression("day >= date('2024-01-31')", {"day": days})
    np.testing.assert_array_equal(actual, [0, 1, np.nan])


@pytest.mark.parametrize("text", ["1 / b if b != 0 else null", "b > 0 and log(b) > 1"])
def test_condition_guards_undefined_operation(text):
    assert evaluate_expression(text, COLUMNS)[COLUMNS["b"] == 3].gt(0).all()


@pytest.mark.parametrize(
    ("text", "error_type", "marked", "message"),
    [
        ("a = 1", StudyError, "=", "Write =="),
        ("a > 1 AND b", StudyError, "AND", "Write `and`"),
        ("1 + lgo(a)", StudyError, "lgo", "Did you mean 'log'"),
        ("kinds == 'bar'", StudyError, "kinds", "Did you mean 'kind'"),
        ("log(a, 2)", StudyError, "log(a, 2)", "at most 1 argument"),
        ("a in (b, 1)", StudyError, "b", "list of numbers"),
        ("1 + lag(a)", StudyError, "lag(a)", "columns of one row"),
        ("__import__('os')", StudyError, "__import__", "no function"),
        ("kind == 'Bar'", DataError, "'Bar'", "Did you mean 'bar'"),
        ("kind + 1", DataError, "kind", "expected numbers"),
        ("a == 'bar'", DataError, "'bar'", "compared with numbers"),
        ("a == null", DataError, "null", "is_missing"),
        ("not a", DataError, "a", "expected true or false"),
        ("1 + a / b", DataError, "a / b", "undefined in 9 rows"),
        ("kind if a > 0 else 1", DataError, "kind if a > 0 else 1", "cannot be mixed"),
    ],
)
def test_error_marks_faulty_text(text, error_type, marked, message):
    with pytest.raises(error_type, match=message) as error:
        evaluate_expression(text, COLUMNS)
    _, line, marker = str(error.value).splitlines()
    assert line[marker.index("^") : len(marker)] == marked


@pytest.mark.parametrize(
    "text",
    [
        "a" * (MAX_LENGTH + 1),
        "(" * 1000 + "a" + ")" * 1000,
        "-" * 3000 + "a",
        "a" + "+a" * (MAX_DEPTH + 1),
    ],
    ids=["length", "parentheses", "signs", "chain"],
)
def test_size_limits_raise_limit_error(text):
    with pytest.raises(LimitError, match="limit"):
        parse_expression(text)


def test_expression_at_depth_limit_evaluates():
    text = "abs(" * (MAX_DEPTH - 1) + "-2" + ")" * (MAX_DEPTH - 1)
    assert evaluate_expression(text.replace("-", ""), {}).tolist() == [2]


TOKENS = [
    *("a", "b", "kind", "0", "1e308", "'bar'", "null", "true", "[P, R, P]", ".a", "`", "'"),
    *("(", ")", "[", "]", ",", "-", "**", "/", "%", "==", "<", "in", "not", "and", "if", "else"),
    *("where", "log(", "max(", "any(", "lag(", "coalesce(", "is_missing(", "date("),
]


def test_random_token_sequences_give_values_or_rpsm_error():
    random, valid_count = np.random.default_rng(0), 0
    for length in random.integers(1, 7, 10_000):
        with suppress(RpsmError):
            text = " ".join(TOKENS[index] for index in random.integers(len(TOKENS), size=length))
            assert len(evaluate_expression(text, COLUMNS)) == len(ROWS)
            valid_count += 1
    assert valid_count > 300


@settings(max_examples=200)
@given(build_conditions(1), st.integers(0, 60), st.integers(0, 3), st.text(max_size=3))
def test_mutated_expression_gives_values_or_marked_error(case, start, length, insertion):
    text = case[0][:start] + insertion + case[0][start + length :]
    try:
        assert len(evaluate_expression(text, COLUMNS)) == len(ROWS)
    except RpsmError as error:
        assert str(error).endswith("^")
