"""The syntax tree of an expression, and errors that mark a part of its text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rpsm_bridge.errors import RpsmError, StudyError

AGGREGATES = ("any", "all", "count", "sum", "mean", "stdev", "min", "max", "median", "degree")
SHIFTS = ("lag", "lead")
_CONTEXT_LENGTH = 50


class Span(NamedTuple):
    """The characters `text[start:stop]` of an expression."""

    start: int
    stop: int


@dataclass(frozen=True)
class Constant:
    """A number, a text, or NaN for `null`. `true` and `false` are 1 and 0."""

    span: Span
    value: float | str


@dataclass(frozen=True)
class Reference:
    """A column, at the end of the path `items` if there is one. A bare path has no `name`."""

    span: Span
    name: str | None
    items: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """An operator or a function. The operands of `if` are the condition and the two branches."""

    span: Span
    function: str
    operands: tuple[Node, ...]
    height: int = field(init=False)

    def __post_init__(self) -> None:
        heights = (operand.height for operand in self.operands if isinstance(operand, Call))
        object.__setattr__(self, "height", 1 + max(heights, default=0))

    @property
    def is_aggregate(self) -> bool:
        """With several operands, `min` and `max` compare values within a row."""
        return self.function in AGGREGATES and len(self.operands) == 1


type Node = Constant | Reference | Call


@dataclass(frozen=True)
class Source:
    """The text of an expression. `setting` names its position in the study, for messages."""

    text: str
    setting: str

    def get_text(self, span: Span) -> str:
        return self.text[span.start : span.stop]

    def build_error(
        self, span: Span, message: str, error_type: type[RpsmError] = StudyError
    ) -> RpsmError:
        """Return an error with `message`, then the text with `span` underlined."""
        start = max(0, span.start - _CONTEXT_LENGTH)
        stop = min(span.stop, span.start + 2 * _CONTEXT_LENGTH)
        excerpt = self.text[start : stop + _CONTEXT_LENGTH]
        line = "".join(character if character.isprintable() else " " for character in excerpt)
        marker = " " * (span.start - start) + "^" * max(1, stop - span.start)
        return error_type(f"{self.setting}: {message.strip()}\n    {line}\n    {marker}")


@dataclass(frozen=True)
class Expression(Source):
    root: Node


def iterate_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and its descendants, each before its operands."""
    yield node
    if isinstance(node, Call):
        for operand in node.operands:
            yield from iterate_nodes(operand)
