"""Search for the study settings that close every back-door path."""

from collections.abc import Sequence
from dataclasses import dataclass

lazy import networkx as nx

from rpsm_bridge.relational.back_doors import BackDoors
from rpsm_bridge.relational.ground_graph import Node
from rpsm_bridge.relational.model import CausalModel
from rpsm_bridge.relational.paths import Path, enumerate_paths
from rpsm_bridge.relational.schema import Attribute

# Larger thresholds are too expensive to evaluate.
MAX_SUGGESTED_HOPS, MAX_SUGGESTED_PATHS = 8, 500


@dataclass(frozen=True)
class Suggestion:
    """A study's settings, and the other units' treatments and outcomes that it needs besides."""

    confounders: list[str]
    hops: int
    exclude: list[str]
    neighbours: list[str]

    def __str__(self) -> str:
        exclude = f"; exclude: {self.exclude}" if self.exclude else ""
        return f"confounders: [{', '.join(self.confounders)}]; hops: {self.hops}{exclude}"


def compute_hop_limit(model: CausalModel, treatment: Attribute, outcome: Attribute) -> int:
    """Return the hops of the longest causal chain into either attribute, capped by the limits."""
    causes = model.attribute_graph.subgraph(model.collect_ancestors(treatment, outcome))
    chain = nx.dag_longest_path_length(causes, weight="hops")
    hops = min(chain, model.longest_hops)
    while hops < min(chain, MAX_SUGGESTED_HOPS):
        if len(enumerate_paths(model.schema, treatment.item, hops + 1)) > MAX_SUGGESTED_PATHS:
            break
        hops += 1
    return hops


def suggest_settings(
    back_doors: BackDoors, blocks: Sequence[Path], *, neighbours: bool = False
) -> Suggestion | None:
    """Return the smallest threshold that passes the check, with no redundant confounder.

    With `neighbours`, other units' treatments and outcomes may be adjusted for as well.
    """
    block_constants, endpoints = (
        back_doors.list_block_constant_nodes(blocks),
        (back_doors.treatment, back_doors.outcome),
    )
    reserved = {node.attribute for node in endpoints}
    eligible_attributes = back_doors.model.collect_ancestors(*reserved) - set(
        back_doors.model.latent
    )
    eligible_attributes -= set() if neighbours else reserved
    eligible_nodes = [
        node
        for node in back_doors.graph.nodes
        if node.attribute in eligible_attributes
        and node not in block_constants
        and node not in endpoints
    ]
    for hops in sorted({0, *(node.region.path.hops for node in eligible_nodes)}):
        candidates = [node for node in eligible_nodes if node.region.path.hops <= hops]
        # Adjust for all non-descendants; only removing a collider can then close an open walk.
        non_descendants = [
            node for node in candidates if not back_doors.is_treatment_descendant(node)
        ]
        colliders = list(back_doors.remove_colliders(non_descendants, required=block_constants))
        if None in colliders:
            continue
        selected_nodes = _remove_redundant_nodes(
            back_doors, [node for node in non_descendants if node not in colliders], block_constants
        )
        confounders = {node.attribute for node in selected_nodes} - reserved
        return Suggestion(
            confounders=sorted(map(str, confounders)),
            hops=hops,
            exclude=[
                str(n) for n in candidates if n.attribute in confounders and n not in selected_nodes
            ],
            neighbours=[str(node) for node in selected_nodes if node.attribute in reserved],
        )
    return None


def _remove_redundant_nodes(
    back_doors: BackDoors, selected_nodes: list[Node], block_constants: list[Node]
) -> list[Node]:
    """Drop whole attributes, but other units' treatments and outcomes one variable at a time."""
    reserved = (back_doors.treatment.attribute, back_doors.outcome.attribute)
    groups = [[node] for node in reversed(selected_nodes) if node.attribute in reserved]
    # Remove causes of only the treatment first: they reduce overlap and add no precision.
    direct = set(back_doors.model.attribute_graph.predecessors(back_doors.outcome.attribute))
    attributes = {node.attribute for node in selected_nodes}.difference(reserved)
    for attribute in sorted(attributes, key=lambda attribute: (attribute in direct, attribute)):
        groups.append([node for node in selected_nodes if node.attribute == attribute])
    while True:
        previous_count = len(selected_nodes)
        for group in groups:
            remaining_nodes = [node for node in selected_nodes if node not in group]
            if (
                len(remaining_nodes) < len(selected_nodes)
                and back_doors.find_open_walk([*remaining_nodes, *block_constants]) is None
            ):
                selected_nodes = remaining_nodes
        if len(selected_nodes) == previous_count:
            return selected_nodes
