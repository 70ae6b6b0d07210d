"""Back-door paths between one unit's treatment and outcome in the ground graph."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import dropwhile

from rpsm_bridge.relational.ground_graph import GroundGraph, Node, WalkEdge
from rpsm_bridge.relational.model import CausalModel, Dependency, Route
from rpsm_bridge.relational.paths import Path, Variable
from rpsm_bridge.relational.schema import Attribute


class BackDoors:
    """Adjustment queries for covariates of up to `hops` hops."""

    def __init__(
        self,
        model: CausalModel,
        treatment: Variable,
        outcome: Variable,
        hops: int,
        timed: Collection[str] = (),
    ) -> None:
        # A model may omit the effect under test, but the covariates must be right if it exists.
        if outcome.attribute not in model.collect_ancestors(treatment.attribute):
            route = Route(outcome.path.steps).reverse(model.schema)
            effect = Dependency(treatment.attribute, outcome.attribute, route)
            model = replace(model, dependencies=tuple(dict.fromkeys((*model.dependencies, effect))))
        self.model, self.timed = model, timed
        self.graph = GroundGraph(model, treatment.path.base, max(hops, outcome.path.hops))
        self.treatment, self.outcome = self.graph.get_node(treatment), self.graph.get_node(outcome)
        self.find_directed_path = cache(self.graph.find_directed_path)

    def is_treatment_descendant(self, node: Node) -> bool:
        """Whether the unit's own treatment may affect an instance of this variable."""
        return self.find_directed_path(self.treatment, node) is not None

    def is_relevant_ancestor(self, node: Node) -> bool:
        """Whether an instance of this variable may affect the treatment or the outcome."""
        return any(
            self.find_directed_path(node, end) is not None for end in (self.treatment, self.outcome)
        )

    def list_block_constant_nodes(self, blocks: Sequence[Path]) -> list[Node]:
        """Return the variables that are constant within each block."""
        return [
            node
            for node in self.graph.nodes
            if any(is_constant_within(node.region.path, block, self.timed) for block in blocks)
        ]

    def find_open_walk(
        self, given: Iterable[Node], through: Attribute | None = None
    ) -> list[WalkEdge] | None:
        """Return an open walk to the outcome that begins with an edge into the treatment."""
        return self.graph.find_open_walk(
            self.treatment, self.outcome, given=given, cut={self.treatment}, through=through
        )

    def remove_colliders(
        self, given: Sequence[Node], required: Sequence[Node] = ()
    ) -> Iterator[Node | None]:
        """Remove colliders from a copy of `given`, one per open walk, and yield them.

        Ends with None if a walk stays open that no collider outside `required` opens.
        """
        remaining = list(given)
        while (walk := self.find_open_walk([*remaining, *required])) is not None:
            colliders = (edge.start for edge in walk if edge.collider and edge.start in remaining)
            yield (collider := next(colliders, None))
            if collider is None:
                return
            remaining.remove(collider)

    def is_common_effect(self, descendant: Node, given: Sequence[Node]) -> bool:
        """Whether the outcome, or a cause of it apart from the treatment, also affects this."""
        if self.find_directed_path(self.outcome, descendant) is not None:
            return True
        affected = {node for node in self.graph.nodes if self.is_treatment_descendant(node)} - {
            self.outcome
        }
        others = [node for node in given if node not in affected]
        cut = affected | {self.treatment, descendant}
        return (
            self.graph.find_open_walk(descendant, self.outcome, given=others, cut=cut) is not None
        )


def is_constant_within(path: Path, block: Path, timed: Collection[str] = ()) -> bool:
    """Whether `path` has the same terminal set for all units of a block.

    It must extend `block` and not return to the unit's side, where bridge burning excludes the
    unit itself. It must not cross a `timed` relationship, which each unit's cutoff filters.
    """
    if path.steps[: len(block.steps)] != block.steps or path.hops < block.hops:
        return False
    if any(step.relationship in timed for step in path.steps[len(block.steps) :]):
        return False
    unit_side_items = {item for step in block.steps for item in (step.start, step.relationship)}
    # A manager's manager is above the block, though of the unit's own entity.
    later_steps = list(dropwhile(block.steps[-1].__eq__, path.steps[len(block.steps) :]))
    visited_items = [item for step in later_steps for item in (step.relationship, step.end)]
    return unit_side_items.isdisjoint(
        visited_items[: len(visited_items) - path.ends_on_relationship]
    )


def format_walk(walk: Sequence[WalkEdge]) -> str:
    """Format as `[User].Smokes <- [User, From, Hometown].Culture -> [User].Weight`."""
    arrows = {"to causes": "<-", "to effects": "->"}
    return " ".join(
        [
            *(f"{format_edge_start(edge)} {arrows[edge.direction]}" for edge in walk),
            str(walk[-1].end),
        ]
    )


def format_edge_start(edge: WalkEdge) -> str:
    """Return the name of the variable, or the intersection, at which `edge` starts."""
    return str(edge.start) if edge.alias == edge.start else f"{edge.start} ∩ {edge.alias}"
