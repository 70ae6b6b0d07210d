"""The abstract ground graph of a model, and relational d-separation on it.

References
----------
Maier, Marazopoulou and Jensen (2013), Reasoning about independence in probabilistic models of
relational data. Lee and Honavar (2015), Lifted representation of relational causal models
revisited.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush
from itertools import combinations, count, product
from typing import Literal, NamedTuple

lazy import networkx as nx

from rpsm_bridge.errors import LimitError, RpsmWarning, StudyError
from rpsm_bridge.relational.model import CausalModel
from rpsm_bridge.relational.paths import Variable, enumerate_paths, parse_variable
from rpsm_bridge.relational.regions import Crossing, Region, RegionIndex
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.formatting import suggest_name

MAX_VARIABLES = 20_000
MAX_EDGES = 1_000_000
SIZE_LIMIT_HINT = "Use fewer hops, or fewer and shorter dependencies."

EdgeDirection = Literal["to causes", "to effects"]


class Node(NamedTuple):
    """An attribute of the instances in a region."""

    region: Region
    name: str

    @property
    def attribute(self) -> Attribute:
        return Attribute(self.region.item, self.name)

    def __str__(self) -> str:
        return f"{self.region}.{self.name}"


class Link(NamedTuple):
    """A dependency, directed away from one of its two attributes."""

    target: Attribute
    direction: EdgeDirection
    forward: Crossing
    backward: Crossing


class WalkEdge(NamedTuple):
    """One edge of a walk. It leaves from an instance that is in both `start` and `alias`."""

    start: Node
    alias: Node
    collider: bool
    direction: EdgeDirection
    end: Node


class GroundGraph:
    """Every ground graph of a model at once, from the perspective of one entity.

    Parameters
    ----------
    model
        The schema and the dependencies.
    perspective
        The entity at which every variable's path starts.
    hops
        The longest path that may be queried. Connections are followed to any distance.

    Examples
    --------
    >>> from rpsm_bridge.relational.model import parse_model
    >>> from rpsm_bridge.relational.schema import Relationship, Schema
    >>> schema = Schema(("User",), (Relationship("Friends", "User", "User", "many-to-many", True),))
    >>> model = parse_model(schema, ["[User, Friends, User].Drinks -> [User].Weight"], [])
    >>> graph = GroundGraph(model, "User", hops=2)
    >>> graph.d_separated("[User].Drinks", "[User].Weight")
    True
    >>> graph.d_separated("[User].Weight", "[User, Friends, User].Weight")  # a shared friend
    False
    """

    def __init__(self, model: CausalModel, perspective: str, hops: int) -> None:
        schema = model.schema
        if perspective not in schema.entities:
            raise StudyError(
                f"The perspective {perspective!r} is not an entity. "
                + suggest_name(perspective, schema.entities)
            )
        if hops < 0:
            raise StudyError(f"hops must be 0 or more, not {hops}.")
        self.model, self.perspective, self.hops = model, perspective, hops
        # Keep paths exact for one dependency past `hops`: merged regions add false connections.
        margin = max((len(dependency.route.steps) for dependency in model.dependencies), default=0)
        self.region_index = RegionIndex(schema, perspective, (hops + 1) // 2 + margin)
        self.nodes: list[Node] = []
        for path in enumerate_paths(schema, perspective, hops):
            region = self.region_index.get_region(path)
            names = (name for item, name in model.attribute_graph if item == region.item)
            self.nodes += [Node(region, name) for name in names]
            if len(self.nodes) > MAX_VARIABLES:
                raise LimitError(
                    f"At {hops} hops the model has more than {MAX_VARIABLES:,} variables. "
                    + SIZE_LIMIT_HINT
                )
        self._links: dict[Attribute, list[Link]] = defaultdict(list)
        for dependency in model.dependencies:
            to_causes = self.region_index.build_crossing(dependency.route, True)
            to_effects = self.region_index.build_crossing(dependency.route.reverse(schema), False)
            self._links[dependency.effect].append(
                Link(dependency.cause, "to causes", to_causes, to_effects)
            )
            self._links[dependency.cause].append(
                Link(dependency.effect, "to effects", to_effects, to_causes)
            )

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The variables within `hops` and their intersections, named as text, for inspection.

        An intersection lists its two `sources` and has the edges of both. Use `d_separated`, not
        networkx, to test separation: a connection may leave this part of the graph and return.
        """
        names = {node: str(node) for node in self.nodes}
        graph = nx.DiGraph()
        graph.add_nodes_from(names.values())
        graph.add_edges_from(
            (names[cause], names[node])
            for node in self.nodes
            for cause in self.list_causes(node)
            if cause in names
        )
        nodes_by_attribute = defaultdict(list)
        for node in self.nodes:
            nodes_by_attribute[node.attribute].append(node)
        inherited_edge_counts = (
            (len(group) - 1) * (1 + graph.degree(names[node]))
            for group in nodes_by_attribute.values()
            for node in group
        )
        if sum(inherited_edge_counts) > MAX_EDGES:
            raise LimitError(
                f"The graph could have more than {MAX_EDGES:,} edges. {SIZE_LIMIT_HINT}"
            )
        edges = {name: (list(graph.pred[name]), list(graph.succ[name])) for name in graph}
        for first, second in (
            pair for group in nodes_by_attribute.values() for pair in combinations(group, 2)
        ):
            if self.region_index.can_overlap(first.region, second.region):
                sources = (names[first], names[second])
                intersection = " ∩ ".join(sources)
                graph.add_node(intersection, sources=sources)
                for causes, effects in map(edges.__getitem__, sources):
                    graph.add_edges_from(
                        [*product(causes, [intersection]), *product([intersection], effects)]
                    )
        return graph

    def d_separated(
        self, x: str | Sequence[str], y: str | Sequence[str], given: str | Sequence[str] = ()
    ) -> bool:
        """Whether `x` and `y` are independent given `given`, for every unit of every skeleton.

        Parameters
        ----------
        x, y
            One or more relational variables, such as ``"[User, Friends, User].Age"``. Each path
            starts at the graph's `perspective` and has at most `hops` hops.
        given
            The conditioning variables, in the same form.

        Returns
        -------
        bool
            True guarantees that every variable of `x` is d-separated from every variable of `y`.
            False means that a connection could not be ruled out.

        Raises
        ------
        StudyError
            If `x` or `y` is empty or shares a variable with `given`, or if a variable is
            malformed, starts at another entity or has more than `hops` hops.
        LimitError
            If a search examines more than 1,000,000 edges.

        Warns
        -----
        RpsmWarning
            If a variable's attribute is in no dependency.
        """
        starts, goals, given_nodes = (
            self._parse_nodes(x),
            self._parse_nodes(y),
            self._parse_nodes(given),
        )
        if not (starts and goals):
            raise StudyError("x and y must each name at least one variable.")
        for node in (*starts, *goals):
            if node in given_nodes:
                raise StudyError(f"{node} cannot be both asked about and given.")
        return all(
            self.find_open_walk(*ends, given=given_nodes) is None for ends in product(starts, goals)
        )

    def _parse_nodes(self, texts: str | Sequence[str]) -> list[Node]:
        text_list = [texts] if isinstance(texts, str) else texts
        nodes = [self.get_node(parse_variable(self.model.schema, text)) for text in text_list]
        for node in nodes:
            if node.attribute not in self.model.attribute_graph:
                warnings.warn(
                    self.model.format_unmentioned_attribute(node.attribute),
                    RpsmWarning,
                    stacklevel=3,
                )
        return nodes

    def get_node(self, variable: Variable) -> Node:
        if variable.path.base != self.perspective:
            raise StudyError(f"{variable} must start at the perspective, {self.perspective}.")
        if variable.path.hops > self.hops:
            raise StudyError(
                f"{variable} is {variable.path.hops} hops away, and this graph was built for "
                f"{self.hops}. Build it with hops={variable.path.hops}."
            )
        return Node(self.region_index.get_region(variable.path), variable.name)

    def list_causes(self, node: Node) -> list[Node]:
        """Return the nodes that may contain a direct cause of `node`."""
        links = (link for link in self._links[node.attribute] if link.direction == "to causes")
        return list(
            dict.fromkeys(end for link in links for end, _ in self._iterate_edges(node, link, ()))
        )

    def find_directed_path(self, cause: Node, effect: Node) -> list[WalkEdge] | None:
        """Return a directed path from `cause` to `effect`, or None if no ground graph has one."""
        if cause.attribute not in self.model.collect_ancestors(effect.attribute):
            return None
        if self._search_walk(effect, cause, direction="to causes") is None:
            return None
        return self._search_walk(cause, effect, direction="to effects")

    def find_open_walk(
        self,
        start: Node,
        goal: Node,
        *,
        given: Iterable[Node],
        cut: Collection[Node] = (),
        through: Attribute | None = None,
    ) -> list[WalkEdge] | None:
        """Return a short d-connecting walk, or None if no ground graph has one.

        `cut` variables lose their outgoing edges, and the walk must visit the attribute `through`.
        """
        given_nodes = dict.fromkeys(given)
        # A search is most precise near its start, so either direction may exclude the walk.
        if self._search_walk(goal, start, given_nodes, cut, through) is None:
            return None
        return self._search_walk(start, goal, given_nodes, cut, through)

    def _iterate_edges(
        self, node: Node, link: Link, query_regions: Sequence[Region]
    ) -> Iterator[tuple[Node, list[Node]]]:
        """Yield each node across `link`, with the aliases of `node` as reached back from it.

        The instance reached may also lie in one of the `query_regions`: their intersection.
        """
        can_overlap = self.region_index.can_overlap
        reached = link.forward(node.region)
        shared = [
            candidate
            for candidate in query_regions
            if any(can_overlap(candidate, other) for other in reached)
        ]
        for region in dict.fromkeys((*reached, *shared)):
            source_regions = (
                candidate
                for candidate in link.backward(region)
                if can_overlap(candidate, node.region)
            )
            if aliases := [Node(candidate, node.name) for candidate in source_regions]:
                yield Node(region, link.target.name), aliases

    def _search_walk(
        self,
        start: Node,
        goal: Node,
        given: Collection[Node] = (),
        cut: Collection[Node] = (),
        through: Attribute | None = None,
        direction: EdgeDirection | None = None,
    ) -> list[WalkEdge] | None:
        """Run Bayes ball, tracking one region that is certain to contain the current instance."""
        if start.attribute == goal.attribute and self.region_index.can_overlap(
            start.region, goal.region
        ):
            return []
        relevant = self.model.collect_ancestors(*(node.attribute for node in (start, goal, *given)))
        query_regions: dict[tuple[Attribute, EdgeDirection], list[Region]] = defaultdict(list)
        query_regions[goal.attribute, "to causes"].append(goal.region)
        for node in (goal, *given):
            query_regions[node.attribute, "to effects"].append(node.region)
        order, visited = count(), set()
        queue: list[tuple[int, int, Node, bool, bool, tuple[WalkEdge, ...]]]
        queue = [(0, next(order), start, False, through is None, ())]
        edge_count = 0
        while queue:
            cost, _, node, by_arrowhead, passed_through, walk = heappop(queue)
            if node == goal and passed_through:
                return list(walk)
            if (node, by_arrowhead, passed_through) in visited:
                continue
            visited.add((node, by_arrowhead, passed_through))
            for link in self._links[node.attribute]:
                is_to_effect = link.direction == "to effects"
                collider = by_arrowhead and not is_to_effect
                if collider != (node in given) or (is_to_effect and node in cut):
                    continue
                if link.target not in relevant or direction not in (None, link.direction):
                    continue
                regions, next_passed_through = (
                    query_regions[link.target, link.direction],
                    passed_through or link.target == through,
                )
                edge_count += (1 + len(regions)) * len(link.forward(node.region))
                if edge_count > MAX_EDGES:
                    raise LimitError(f"The search passed {MAX_EDGES:,} edges. {SIZE_LIMIT_HINT}")
                for end, aliases in self._iterate_edges(node, link, regions):
                    unblocked = [alias for alias in aliases if collider or alias not in given]
                    if (
                        not unblocked
                        or (end in cut and not is_to_effect)
                        or (end, is_to_effect, next_passed_through) in visited
                    ):
                        continue
                    edge = WalkEdge(
                        node,
                        node if node in unblocked else unblocked[0],
                        collider,
                        link.direction,
                        end,
                    )
                    # Walks that need no intersection are the easiest to read, so they come first.
                    next_cost = cost + 1 + (edge.alias != node)
                    heappush(
                        queue,
                        (
                            next_cost,
                            next(order),
                            end,
                            is_to_effect,
                            next_passed_through,
                            (*walk, edge),
                        ),
                    )
        return None
