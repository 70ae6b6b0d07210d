"""Random models and skeletons, and their ground graphs by brute force.

Paths are lists of item names here and are walked one hop at a time, so that nothing is shared
with the code under test beyond the schema.
"""

from functools import cache
from itertools import combinations, pairwise

import networkx as nx

from rpsm_bridge.relational.model import parse_model
from rpsm_bridge.relational.paths import Path, Variable, enumerate_paths, list_next_steps
from rpsm_bridge.relational.schema import Relationship, Schema

CARDINALITIES = ["many-to-many", "many-to-many", "many-to-one", "one-to-many", "one-to-one"]


def generate_schema(rng):
    entities = "ABC"[: rng.randint(1, 3)]
    relationships = []
    for name in "PQR"[: rng.randint(1, 3)]:
        source = rng.choice(entities) if relationships else "A"
        target, cardinality = rng.choice(entities), rng.choice(CARDINALITIES)
        may_be_symmetric = source == target and cardinality in ("many-to-many", "one-to-one")
        symmetric = may_be_symmetric and rng.random() < 0.6
        relationships.append(Relationship(name, source, target, cardinality, symmetric))
    return Schema(tuple(entities), tuple(relationships))


def generate_dependencies(rng, schema, count):
    """(items, cause, effect item, effect). A cause has the lower number, so there is no cycle."""
    paths = [path for entity in schema.entities for path in enumerate_paths(schema, entity, 5)]
    routes = [(path.items, path.base) for path in paths]
    routes += [(path.items[1:], path.steps[0].relationship) for path in paths if path.hops > 1]
    routes += [((relationship.name,), relationship.name) for relationship in schema.relationships]
    weights = [
        (1 if start in schema.entities else 0.2) / len(items) ** 2 for items, start in routes
    ]
    return [
        (items, f"x{cause}", start, f"x{effect}")
        for items, start in rng.choices(routes, weights, k=count)
        for cause, effect in [sorted(rng.sample(range(4), 2))]
    ]


def build_model(schema, dependencies, latent=()):
    texts = [f"[{', '.join(items)}].{a} -> [{start}].{b}" for items, a, start, b in dependencies]
    return parse_model(schema, texts, latent)


def list_variables(model, base, hops):
    return [
        Variable(path, name)
        for path in enumerate_paths(model.schema, base, hops)
        for item, name in model.attribute_graph
        if item == path.terminal
    ]


class Skeleton:
    """Instances are (item, number). Triangles, repeated rows and self-ties all occur."""

    def __init__(self, rng, schema):
        self.instances = {e: [(e, n) for n in range(rng.randint(2, 6))] for e in schema.entities}
        self.rows = {}
        for relationship in schema.relationships:
            pairs = []
            for _ in range(rng.randint(2, 9)):
                pair = [
                    rng.choice(self.instances[end])
                    for end in (relationship.source, relationship.target)
                ]
                existing_pairs = pairs + [other[::-1] for other in pairs if relationship.symmetric]
                is_source_full = relationship.cardinality.endswith("one") and pair[0] in dict(
                    existing_pairs
                )
                is_target_full = relationship.cardinality.startswith("one") and pair[1] in dict(
                    other[::-1] for other in existing_pairs
                )
                if not (is_source_full or is_target_full):
                    pairs.append(pair)
            self.instances[relationship.name] = [(relationship.name, n) for n in range(len(pairs))]
            self.rows.update(zip(self.instances[relationship.name], pairs, strict=True))
        self.get_terminal_set = cache(self._compute_terminal_set)

    def _compute_terminal_set(self, base, items):
        """The terminal set under bridge burning."""
        current, burnt = {base}, {base}
        for before, item in pairwise(items):
            name, _, direction = item.partition(":")
            if self.instances[name] and self.instances[name][0] not in self.rows:
                ends = {"out": [1], "in": [0], "": [0, 1]}[before.partition(":")[2]]
                reached = {self.rows[row][end] for row in current for end in ends}
                reached = {instance for instance in reached if instance[0] == name}
            else:
                ends = {"out": [0], "in": [1], "": [0, 1]}[direction]
                rows = self.instances[name]
                reached = {row for row in rows for end in ends if self.rows[row][end] in current}
            current = reached - burnt
            burnt |= current
        return current

    def build_ground_graph(self, dependencies):
        return nx.DiGraph(
            ((source, cause), (target, effect))
            for items, cause, start, effect in dependencies
            for target in self.instances[start]
            for source in self.get_terminal_set(target, items)
        )

    def collect_nodes(self, base, variables):
        return {
            (instance, v.name)
            for v in variables
            for instance in self.get_terminal_set(base, v.path.items)
        }


def list_nonempty_paths(skeleton, schema, base):
    """Every path, of any length, that reaches something from this instance."""
    paths = [Path(base[0])]
    for path in paths:
        if path.ends_on_relationship:
            longer = [Path(path.base, path.steps)]
        else:
            longer = [
                Path(path.base, (*path.steps, s), True) for s in list_next_steps(schema, path)
            ]
        paths += [
            candidate for candidate in longer if skeleton.get_terminal_set(base, candidate.items)
        ]
    return paths


def is_d_connected(graph, xs, ys, given):
    """d-connection by the moral graph of the ancestors, which is not how the package does it."""
    xs, ys = xs - given, ys - given
    if xs & ys:
        return True
    named = (xs | ys | given) & set(graph)
    ancestral_nodes = named.union(*(nx.ancestors(graph, node) for node in named))
    moral = nx.Graph()
    for node in ancestral_nodes:
        moral.add_edges_from(combinations({node, *graph.pred[node]} - given, 2))
    return any(component & xs and component & ys for component in nx.connected_components(moral))
