"""Entities, relationships, and the directions in which a relationship can be crossed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rpsm_bridge.errors import StudyError
from rpsm_bridge.runtime.formatting import suggest_name

Cardinality = Literal["many-to-many", "many-to-one", "one-to-many", "one-to-one"]
Direction = Literal["forward", "backward", "both"]


class Attribute(NamedTuple):
    """A column of an entity or of a relationship."""

    item: str
    name: str

    def __str__(self) -> str:
        return f"{self.item}.{self.name}"


@dataclass(frozen=True)
class Relationship:
    """`many-to-one` means that many sources share one target."""

    name: str
    source: str
    target: str
    cardinality: Cardinality
    symmetric: bool = False


@dataclass(frozen=True)
class Step:
    """One direction of travel over a relationship: two hops, from entity to entity.

    `label` is its name in a path: the relationship's, or `Name:out` and `Name:in` for the two
    directions of a directed self-relationship.
    """

    label: str
    relationship: str
    direction: Direction
    start: str
    end: str
    to_many: bool
    from_many: bool

    def undoes(self, previous: Step) -> bool:
        """Whether this step crosses the same relationship back the other way."""
        return self.relationship == previous.relationship and (
            self.direction == "both" or self.direction != previous.direction
        )


@dataclass(frozen=True)
class Schema:
    entities: tuple[str, ...]
    relationships: tuple[Relationship, ...] = ()

    @cached_property
    def items(self) -> tuple[str, ...]:
        return (*self.entities, *(relationship.name for relationship in self.relationships))

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        steps = (step for relationship in self.relationships for step in _build_steps(relationship))
        return tuple(sorted(steps, key=lambda step: (step.label, step.start)))

    @cached_property
    def next_steps(self) -> dict[Step, tuple[Step, ...]]:
        """The valid successors of each step. A step may be reversed only by a to-many step."""
        return {
            first: tuple(
                second
                for second in self.list_steps_from(first.end)
                if second.to_many or not second.undoes(first)
            )
            for first in self.steps
        }

    def list_steps_from(self, entity: str) -> list[Step]:
        return [step for step in self.steps if step.start == entity]

    def reverse(self, step: Step) -> Step:
        return next(other for other in self.steps if other.undoes(step))

    def attribute(self, text: str) -> Attribute:
        """Parse `Item.column`."""
        item, _, name = (part.strip() for part in text.partition("."))
        if not name:
            example = f"{self.entities[0]}.{item}"
            raise StudyError(f"{text!r} must name a table and a column, as in {example!r}.")
        if item not in self.items:
            raise StudyError(
                f"{text!r}: the study has no entity or relationship {item!r}. "
                + suggest_name(item, self.items)
            )
        return Attribute(item, name)


def _build_steps(relationship: Relationship) -> list[Step]:
    name, source, target = relationship.name, relationship.source, relationship.target
    many_sources = relationship.cardinality.startswith("many")
    many_targets = relationship.cardinality.endswith("many")
    if relationship.symmetric:
        return [Step(name, name, "both", source, target, many_targets, many_sources)]
    forward_label, backward_label = (
        (f"{name}:out", f"{name}:in") if source == target else (name, name)
    )
    return [
        Step(forward_label, name, "forward", source, target, many_targets, many_sources),
        Step(backward_label, name, "backward", target, source, many_sources, many_targets),
    ]
