"""The subgraph of the ground graph that is relevant to one study, as JSON types."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, TypedDict

lazy import networkx as nx

from rpsm_bridge.relational.back_doors import BackDoors, format_edge_start
from rpsm_bridge.relational.ground_graph import Node, WalkEdge

MAX_NODES = 24

Role = Literal["treatment", "outcome", "descendant", "blocked", "adjusted", "latent", "unadjusted"]


class DiagramNode(TypedDict):
    name: str
    role: Role


class DiagramEdge(TypedDict):
    cause: str
    effect: str
    open: bool


class Diagram(TypedDict):
    """`open` edges lie on the open back-door path. `omitted` counts variables over MAX_NODES."""

    nodes: list[DiagramNode]
    edges: list[DiagramEdge]
    omitted: int


def build_diagram(
    back_doors: BackDoors,
    covariates: Sequence[Node],
    block_constants: Sequence[Node],
    walk: Sequence[WalkEdge],
) -> Diagram:
    """Add the open walk, the paths to descendants, then direct causes and relevant covariates."""
    roles: dict[Node, Role] = dict.fromkeys(block_constants, "blocked")
    for node in covariates:
        roles.setdefault(
            node, "descendant" if back_doors.is_treatment_descendant(node) else "adjusted"
        )
    roles |= {back_doors.treatment: "treatment", back_doors.outcome: "outcome"}
    graph = nx.DiGraph()
    included_nodes: list[Node] = []

    def add_node(node: Node, name: str) -> str:
        fallback = "latent" if node.attribute in back_doors.model.latent else "unadjusted"
        graph.add_node(name, role=roles.get(node, fallback))
        if name == str(node) and node not in included_nodes:
            included_nodes.append(node)
        return name

    def add_walk(edges: Sequence[WalkEdge], is_open: bool) -> None:
        names = [add_node(edge.start, format_edge_start(edge)) for edge in edges]
        names += [add_node(edge.end, str(edge.end)) for edge in edges[-1:]]
        for edge, source, target in zip(edges, names, names[1:], strict=False):
            arc = (source, target) if edge.direction == "to effects" else (target, source)
            if not graph.has_edge(*arc):
                graph.add_edge(*arc, open=is_open)

    endpoints = [back_doors.treatment, back_doors.outcome]
    for node in endpoints:
        add_node(node, str(node))
    add_walk(walk, True)
    descendants = [node for node in covariates if back_doors.is_treatment_descendant(node)]
    for node in descendants:
        if len(graph) < MAX_NODES:
            for chain_endpoints in (*product(endpoints, [node]), (node, back_doors.outcome)):
                add_walk(back_doors.find_directed_path(*chain_endpoints) or [], False)
    causes = (cause for node in endpoints for cause in back_doors.graph.list_causes(node))
    upstream = (node for node in roles if back_doors.is_relevant_ancestor(node))
    relevant_nodes = dict.fromkeys([*causes, *upstream, *descendants])
    for node in relevant_nodes:
        if len(graph) < MAX_NODES and str(node) not in graph:
            add_node(node, str(node))
    for node in list(included_nodes):
        for cause in back_doors.graph.list_causes(node):
            if cause in included_nodes and not graph.has_edge(str(cause), str(node)):
                graph.add_edge(str(cause), str(node), open=False)
    # A covariate that acts through variables not yet included would otherwise be isolated.
    for node in [
        node for node in included_nodes if node not in endpoints and not graph.degree(str(node))
    ]:
        chains = (back_doors.find_directed_path(node, end) for end in endpoints)
        add_walk(min(filter(None, chains), key=len, default=[]), False)
    return {
        "nodes": [{"name": name, "role": role} for name, role in graph.nodes(data="role")],
        "edges": [
            {"cause": cause, "effect": effect, "open": is_open}
            for cause, effect, is_open in graph.edges(data="open")
        ],
        "omitted": len(relevant_nodes.keys() - included_nodes),
    }
