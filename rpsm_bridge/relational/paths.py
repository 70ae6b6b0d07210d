"""Relational paths from an entity, and the variables at their ends."""

import re
from dataclasses import dataclass

from rpsm_bridge.errors import LimitError, StudyError
from rpsm_bridge.relational.schema import Attribute, Schema, Step
from rpsm_bridge.runtime.formatting import suggest_name

MAX_PATHS = 20_000


@dataclass(frozen=True)
class Path:
    """A base entity and the steps taken from it.

    With `ends_on_relationship`, the last step stops half way, on the relationship's own rows.
    """

    base: str
    steps: tuple[Step, ...] = ()
    ends_on_relationship: bool = False

    @property
    def hops(self) -> int:
        return 2 * len(self.steps) - self.ends_on_relationship

    @property
    def items(self) -> tuple[str, ...]:
        names = (name for step in self.steps for name in (step.label, step.end))
        return (self.base, *names)[: self.hops + 1]

    @property
    def terminal(self) -> str:
        """The entity or relationship whose instances the path reaches."""
        if not self.steps:
            return self.base
        return self.steps[-1].relationship if self.ends_on_relationship else self.steps[-1].end

    @property
    def reaches_many(self) -> bool:
        return any(step.to_many for step in self.steps)

    def __str__(self) -> str:
        return f"[{', '.join(self.items)}]"


@dataclass(frozen=True)
class Variable:
    """A relational variable: an attribute of the instances in a path's terminal set."""

    path: Path
    name: str

    @property
    def attribute(self) -> Attribute:
        return Attribute(self.path.terminal, self.name)

    @property
    def is_identifier(self) -> bool:
        """`[User, From, Town].id` means "which town", whatever the key column is called."""
        return self.name == "id" and self.path.hops > 0 and not self.path.ends_on_relationship

    def __str__(self) -> str:
        return f"{self.path}.{self.name}"


def list_next_steps(schema: Schema, path: Path) -> list[Step]:
    """The steps that may extend a path that ends on an entity."""
    if not path.steps:
        return schema.list_steps_from(path.base)
    return list(schema.next_steps[path.steps[-1]])


def enumerate_paths(schema: Schema, base: str, hops: int) -> list[Path]:
    """Return every valid path of at most `hops` hops, shortest first."""
    paths = frontier = [Path(base)]
    for length in range(1, hops + 1):
        if length % 2:
            frontier = [
                Path(base, (*path.steps, step), ends_on_relationship=True)
                for path in frontier
                for step in list_next_steps(schema, path)
            ]
        else:
            frontier = [Path(base, path.steps) for path in frontier]
        if not frontier:
            break
        paths = paths + frontier
        if len(paths) > MAX_PATHS:
            raise LimitError(
                f"A threshold of {hops} hops gives more than {MAX_PATHS:,} paths from {base}. "
                f"Use {length - 1} hops or fewer; friends are 2 hops away, their friends 4."
            )
    return paths


def parse_path(schema: Schema, items: list[str] | tuple[str, ...]) -> Path:
    """Return the path with `items`. Raises StudyError, naming the first invalid item."""
    text = f"[{', '.join(items)}]"
    if items[0] not in schema.entities:
        raise StudyError(
            f"{text} must start at an entity. {suggest_name(items[0], schema.entities)}"
        )
    path = Path(items[0])
    for position in range(1, len(items), 2):
        options = {step.label: step for step in list_next_steps(schema, path)}
        label = items[position]
        if label not in options:
            raise StudyError(
                f"{text} is not a valid path: {label!r} cannot follow {path}. "
                + suggest_name(label, options)
            )
        step, is_last_item = options[label], position == len(items) - 1
        if not is_last_item and items[position + 1] != step.end:
            raise StudyError(
                f"{text} is not a valid path: {label} leads from {step.start} to {step.end}, "
                f"not to {items[position + 1]!r}."
            )
        path = Path(path.base, (*path.steps, step), is_last_item)
    return path


def split_variable(text: str) -> tuple[list[str], str]:
    """The items and the attribute name in `[A, R, B].x`. `A.x` is short for `[A].x`."""
    match = re.fullmatch(r"\s*(?:\[([^\]]+)\]|([^\[\].(]+))\s*\.\s*(\S.*?)\s*", text, re.DOTALL)
    if not match:
        raise StudyError(
            f"{text!r} is not a relational variable. Write it like '[User, Friends, User].Age'."
        )
    return [item.strip() for item in (match[1] or match[2]).split(",")], match[3]


def parse_variable(schema: Schema, text: str) -> Variable:
    items, name = split_variable(text)
    return Variable(parse_path(schema, items), name)


def list_one_to_one_paths(schema: Schema, base: str) -> list[Path]:
    """The base itself, and the shortest path to each entity that is joined to it one-to-one."""
    paths = [Path(base)]
    for path in paths:
        for step in list_next_steps(schema, path):
            reached_entities = {other.terminal for other in paths}
            if not (step.to_many or step.from_many or step.end in reached_entities):
                paths.append(Path(base, (*path.steps, step)))
    return paths


def list_blocking_paths(schema: Schema, base: str) -> list[Path]:
    """The path to the lowest entity of each many-to-one hierarchy above the base."""
    return [
        Path(base, (*path.steps, step))
        for path in list_one_to_one_paths(schema, base)
        for step in list_next_steps(schema, path)
        if step.from_many and not step.to_many
    ]
