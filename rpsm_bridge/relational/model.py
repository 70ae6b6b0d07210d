"""A relational causal model: which attribute causes which, and along what route."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

lazy import networkx as nx

from rpsm_bridge.errors import StudyError
from rpsm_bridge.relational.paths import parse_path, split_variable
from rpsm_bridge.relational.schema import Attribute, Schema, Step
from rpsm_bridge.runtime.formatting import suggest_name


@dataclass(frozen=True)
class Route:
    """Steps from one item to another. Unlike a path, it may start half way along its first."""

    steps: tuple[Step, ...] = ()
    starts_on_relationship: bool = False
    ends_on_relationship: bool = False

    @property
    def hops(self) -> int:
        return 2 * len(self.steps) - self.starts_on_relationship - self.ends_on_relationship

    def reverse(self, schema: Schema) -> Route:
        steps = tuple(schema.reverse(step) for step in reversed(self.steps))
        return Route(steps, self.ends_on_relationship, self.starts_on_relationship)


@dataclass(frozen=True)
class Dependency:
    """The route leads from an instance of the effect to its causes, as it is written."""

    cause: Attribute
    effect: Attribute
    route: Route


@dataclass(frozen=True)
class CausalModel:
    schema: Schema
    dependencies: tuple[Dependency, ...]
    latent: tuple[Attribute, ...] = ()

    @cached_property
    def attribute_graph(self) -> nx.DiGraph:
        """The attribute-level graph. `hops` on an edge is the length of its longest route."""
        graph = nx.DiGraph()
        for dependency in sorted(self.dependencies, key=lambda dependency: dependency.route.hops):
            graph.add_edge(dependency.cause, dependency.effect, hops=dependency.route.hops)
        return graph

    @property
    def longest_hops(self) -> int:
        return max((dependency.route.hops for dependency in self.dependencies), default=0)

    def collect_ancestors(self, *attributes: Attribute) -> set[Attribute]:
        """Return `attributes` and all their direct and indirect causes."""
        graph = self.attribute_graph
        causes = (
            nx.ancestors(graph, attribute) for attribute in set(attributes) if attribute in graph
        )
        return set(attributes).union(*causes)

    def format_unmentioned_attribute(self, attribute: Attribute) -> str:
        """Return the message for an `attribute` that is in no dependency, with a spelling hint."""
        hint = suggest_name(attribute, map(str, self.attribute_graph))
        return f"No dependency mentions {attribute}. {hint}".strip()


def parse_model(schema: Schema, dependencies: Sequence[str], latent: Sequence[str]) -> CausalModel:
    """Parse and validate a model.

    Parameters
    ----------
    schema
        The entities and relationships that the paths refer to.
    dependencies
        Each like ``"[User, Friends, User].Drinks -> [User].Weight"``.
    latent
        Unobserved attributes, each like ``"Hometown.Culture"``.

    Returns
    -------
    CausalModel

    Raises
    ------
    StudyError
        If a dependency is malformed, the model has a cycle, or a latent attribute is unused.
    """
    model = CausalModel(
        schema,
        tuple(dict.fromkeys(_parse_dependency(schema, text) for text in dependencies)),
        tuple(dict.fromkeys(schema.attribute(text) for text in latent)),
    )
    return _validate_model(model)


def extend_model(model: CausalModel, dependencies: Iterable[Dependency]) -> CausalModel:
    """Return `model` with more dependencies. Raises StudyError if they close a cycle."""
    merged = tuple(dict.fromkeys((*model.dependencies, *dependencies)))
    return _validate_model(replace(model, dependencies=merged))


def _validate_model(model: CausalModel) -> CausalModel:
    graph = model.attribute_graph
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(cause) for cause, _ in nx.find_cycle(graph)]
        raise StudyError(
            f"The dependencies form a cycle: {' -> '.join([*cycle, cycle[0]])}. An attribute "
            "cannot cause itself, even in a neighbour; give its earlier value a name of its own."
        )
    for attribute in model.latent:
        if attribute not in graph:
            raise StudyError(f"latent: {model.format_unmentioned_attribute(attribute)}")
    return model


def _parse_dependency(schema: Schema, text: str) -> Dependency:
    sides = text.split("->")
    if len(sides) != 2:
        raise StudyError(
            f"{text!r} is not a dependency. Write one cause and one effect, like "
            "'[User, Friends, User].Drinks -> [User].Weight'."
        )
    try:
        (items, cause), (effect_items, effect) = map(split_variable, sides)
        if len(effect_items) > 1:
            raise StudyError(f"the effect takes no path. Write it [{effect_items[-1]}].{effect}.")
        target = schema.attribute(f"{effect_items[0]}.{effect}")
        route, terminal = _parse_route(schema, items, target.item)
    except StudyError as error:
        raise StudyError(f"In the dependency {text!r}: {error}") from None
    return Dependency(Attribute(terminal, cause), target, route)


def _parse_route(schema: Schema, items: list[str], start: str) -> tuple[Route, str]:
    """Return the route that `items` denotes, and its terminal item."""
    if items == [start]:
        return Route(), start
    if items[0] == start and start in schema.entities:
        path = parse_path(schema, items)
        return Route(path.steps, False, path.ends_on_relationship), path.terminal
    first_steps = [step for step in schema.steps if step.relationship == start]
    for step in first_steps:
        if items[:2] == [step.label, step.end]:
            path = parse_path(schema, [step.start, *items])
            return Route(path.steps, True, path.ends_on_relationship), path.terminal
    valid_prefixes = (
        " or ".join(f"[{step.label}, {step.end}" for step in first_steps) or f"[{start}"
    )
    raise StudyError(
        f"the cause's path leads from the effect to the cause, so it must begin {valid_prefixes}."
    )
