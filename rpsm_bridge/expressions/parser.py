"""From text to a syntax tree, by precedence climbing."""

import math
import re
from datetime import date
from typing import NamedTuple

from rpsm_bridge.errors import LimitError, RpsmError
from rpsm_bridge.expressions.functions import COMPARISONS, NUMERIC_FUNCTIONS
from rpsm_bridge.expressions.tree import (
    AGGREGATES,
    SHIFTS,
    Call,
    Constant,
    Expression,
    Node,
    Reference,
    Source,
    Span,
)
from rpsm_bridge.runtime.formatting import format_count, suggest_name

MAX_LENGTH = 4_000
MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    |(?P<word>[^\W\d]\w*(?:\.\w+)*)
    |(?P<name>`[^`]+`)
    |(?P<text>'[^']*'|"[^"]*")
    |(?P<symbol>\*\*|[=!<>]=|[-+*/%<>(),.\[\]])
    |(?P<end>\Z)""",
    re.VERBOSE,
)
_WHITESPACE = re.compile(r"\s*")
_KEYWORDS = ("and", "or", "not", "in", "if", "else", "where")
_CONSTANTS = {"true": 1.0, "false": 0.0, "null": math.nan}
_CHARACTER_HINTS = {
    "=": "Write == to compare.",
    "&": "Write `and`.",
    "|": "Write `or`.",
    "!": "Write `not`, or != to compare.",
    "~": "Write `not`.",
    "^": "Write ** for a power.",
    **dict.fromkeys("'\"`", "The quotation is not closed."),
}
_BACKTICK_HINT = "Put backticks around a column name that is not a single word."
_NOT, _COMPARISON, _SIGN = 4, 5, 8
_PRECEDENCE = {
    **{"if": 1, "or": 2, "and": 3, "+": 6, "-": 6, "*": 7, "/": 7, "%": 7, "**": 9},
    **dict.fromkeys((*COMPARISONS, "in", "not"), _COMPARISON),
}
# The minimum and maximum number of arguments.
_ARITIES = {
    **dict.fromkeys((*NUMERIC_FUNCTIONS, *AGGREGATES, "is_missing", "date"), (1, 1)),
    **dict.fromkeys(SHIFTS, (1, 2)),
    **dict.fromkeys(("min", "max"), (1, MAX_LENGTH)),
    "coalesce": (2, MAX_LENGTH),
}


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


def parse_expression(text: str, setting: str = "expression") -> Expression:
    """Parse `text`. `setting`, such as `population`, starts each error message.

    Raises StudyError for invalid syntax, and LimitError beyond MAX_LENGTH or MAX_DEPTH.
    """
    if len(text) > MAX_LENGTH:
        raise LimitError(
            f"{setting}: the expression has {len(text):,} characters; the limit is "
            f"{MAX_LENGTH:,}. Split it into several entries of `variables`."
        )
    parser = _Parser(Source(text, setting))
    root = parser.parse_operation()
    if parser.token.kind != "end":
        raise parser.build_token_error("an operator")
    return Expression(text, setting, root)


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source, self.depth, self.position = source, 0, 0
        self.token = self._scan_token()

    def _scan_token(self) -> _Token:
        text = self.source.text
        start = self.position + len(_WHITESPACE.findall(text, self.position)[0])
        if not (match := _TOKEN.match(text, start)):
            hint = _CHARACTER_HINTS.get(text[start], _BACKTICK_HINT)
            raise self.source.build_error(
                Span(start, start + 1), f"{text[start]!r} is not valid here. {hint}"
            )
        kind = "symbol" if match[0] in _KEYWORDS else str(match.lastgroup)
        return _Token(kind, match[0], Span(*match.span()))

    def _advance_token(self) -> _Token:
        token, self.position = self.token, self.token.span.stop
        self.token = self._scan_token()
        return token

    def _accept_symbol(self, symbol: str) -> bool:
        if is_match := self.token.text == symbol:
            self._advance_token()
        return is_match

    def _expect_symbol(self, symbol: str) -> None:
        if not self._accept_symbol(symbol):
            raise self.build_token_error(f"`{symbol}`")

    def build_token_error(self, expected: str) -> RpsmError:
        kind, text, span = self.token
        message = f"expected {expected}, but found {'the end' if kind == 'end' else repr(text)}. "
        if text.lower() in _KEYWORDS and not text.islower():
            message += f"Write `{text.lower()}`."
        elif kind == "word":
            message += _BACKTICK_HINT
        return self.source.build_error(span, message)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.source.build_error(
                self.token.span,
                f"operations are nested more than {MAX_DEPTH} deep, which is the limit. Split the "
                "expression into several entries of `variables`.",
                LimitError,
            )

    def _build_call(self, start: int, function: str, *operands: Node) -> Call:
        call = Call(Span(start, self.position), function, operands)
        self._check_depth(call.height)
        return call

    def parse_operation(self, min_precedence: int = 1) -> Node:
        self.depth += 1
        self._check_depth(self.depth)
        start = self.token.span.start
        node = self._parse_operand()
        while (precedence := _PRECEDENCE.get(self.token.text, 0)) >= min_precedence:
            if precedence == _COMPARISON:
                node = self._parse_comparison(start, node)
            elif (operator := self._advance_token().text) == "if":
                condition = self.parse_operation(precedence + 1)
                self._expect_symbol("else")
                node = self._build_call(start, "if", condition, node, self.parse_operation())
            else:
                right = self.parse_operation(_SIGN if operator == "**" else precedence + 1)
                node = self._build_call(start, operator, node, right)
        self.depth -= 1
        return node

    def _parse_comparison(self, start: int, left: Node) -> Node:
        """Parse a chain: `a < b <= c` is `a < b and b <= c`."""
        chain: Node | None = None
        while _PRECEDENCE.get(self.token.text) == _COMPARISON:
            if chain and isinstance(left, Call):
                # A repeated operand could double the size of the tree at each level.
                raise self.source.build_error(
                    left.span,
                    "the middle of a chained comparison must be a column or a constant. Join two "
                    "comparisons with `and`.",
                )
            if self.token.text in COMPARISONS:
                operator = self._advance_token().text
                right = self.parse_operation(_COMPARISON + 1)
                comparison, left = self._build_call(start, operator, left, right), right
            else:
                comparison = left = self._parse_membership(start, left)
            chain = self._build_call(start, "and", chain, comparison) if chain else comparison
        return chain or left

    def _parse_membership(self, start: int, left: Node) -> Call:
        is_negated = self._accept_symbol("not")
        self._expect_symbol("in")
        if not (closing := {"(": ")", "[": "]"}.get(self.token.text)):
            raise self.build_token_error("a list such as (1, 2)")
        self._advance_token()
        members = [self.parse_operation()]
        while self._accept_symbol(",") and self.token.text != closing:
            members.append(self.parse_operation())
        self._expect_symbol(closing)
        for member in members:
            if not isinstance(member, Constant):
                raise self.source.build_error(
                    member.span, "`in` takes a list of numbers or quoted texts."
                )
        call = self._build_call(start, "in", left, *members)
        return self._build_call(start, "not", call) if is_negated else call

    def _parse_operand(self) -> Node:
        kind, text, span = self.token
        if text == "[":
            return self._parse_path()
        if kind in ("symbol", "end") and text not in ("(", "not", "-", "+"):
            raise self.build_token_error("a value")
        self._advance_token()
        if kind == "number":
            if math.isinf(float(text)):
                raise self.source.build_error(span, "the number is too large.")
            return Constant(span, float(text))
        if kind in ("text", "name"):
            return (Constant if kind == "text" else Reference)(span, text[1:-1])
        if kind == "word":
            if self.token.text == "(":
                return self._parse_function(text, span)
            if text.lower() in _CONSTANTS:
                return Constant(span, _CONSTANTS[text.lower()])
            return Reference(span, text)
        operand = self.parse_operation({"(": 1, "not": _NOT}.get(text, _SIGN))
        if text == "(":
            self._expect_symbol(")")
            return operand
        if text == "not":
            return self._build_call(span.start, "not", operand)
        if isinstance(operand, Constant) and isinstance(operand.value, float):
            value = -operand.value if text == "-" else operand.value
            return Constant(Span(span.start, self.position), value)
        return self._build_call(span.start, text, Constant(span, 0.0), operand)

    def _parse_path(self) -> Reference:
        """Read the items as raw text, since an entity's name can contain spaces and hyphens."""
        start = self.token.span.start
        if not (stop := self.source.text.find("]", start) + 1):
            raise self.source.build_error(self.token.span, "the path has no closing `]`.")
        items = tuple(item.strip() for item in self.source.text[start + 1 : stop - 1].split(","))
        self.token = self.token._replace(span=Span(start, stop))
        self._advance_token()
        name = None
        if self._accept_symbol("."):
            if self.token.kind not in ("word", "name"):
                raise self.build_token_error("a column name")
            name = self._advance_token().text.strip("`")
        return Reference(Span(start, self.position), name, items)

    def _parse_function(self, function: str, span: Span) -> Node:
        if function not in _ARITIES:
            raise self.source.build_error(
                span, f"there is no function {function!r}. {suggest_name(function, _ARITIES)}"
            )
        self._expect_symbol("(")
        operands = [self.parse_operation()]
        if function in AGGREGATES and self._accept_symbol("where"):
            first = operands[0]
            operands = [self._build_call(first.span.start, "where", first, self.parse_operation())]
        else:
            while self._accept_symbol(","):
                operands.append(self.parse_operation())
        self._expect_symbol(")")
        call = self._build_call(span.start, function, *operands)
        minimum, maximum = _ARITIES[function]
        if not minimum <= len(operands) <= maximum:
            bound, count = ("least", minimum) if len(operands) < minimum else ("most", maximum)
            raise self.source.build_error(
                call.span, f"{function} takes at {bound} {format_count(count, 'argument')}."
            )
        return self._parse_date(call) if function == "date" else call

    def _parse_date(self, call: Call) -> Constant:
        """Return days since 1970-01-01, which is the scale of date columns."""
        (operand,) = call.operands
        try:
            day = date.fromisoformat(str(operand.value) if isinstance(operand, Constant) else "")
        except ValueError:
            raise self.source.build_error(
                operand.span, "write a date as date('2024-01-31')."
            ) from None
        return Constant(call.span, float((day - date(1970, 1, 1)).days))
