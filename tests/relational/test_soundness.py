"""No ground graph may contradict "separated", "closed" or "not a descendant"."""

from collections import Counter
from itertools import combinations, product
from random import Random

import networkx as nx
import pytest

from rpsm_bridge.relational.adjustment import check_adjustment
from rpsm_bridge.relational.back_doors import BackDoors
from rpsm_bridge.relational.ground_graph import GroundGraph
from rpsm_bridge.relational.paths import Variable, list_blocking_paths, parse_variable
from rpsm_bridge.relational.regions import RegionIndex
from rpsm_bridge.relational.suggestion import compute_hop_limit
from tests.relational import grounding


def generate_world(seed, skeletons):
    rng = Random(seed)
    schema = grounding.generate_schema(rng)
    dependencies = grounding.generate_dependencies(rng, schema, rng.randint(3, 9))
    sampled_skeletons = [grounding.Skeleton(rng, schema) for _ in range(skeletons)]
    return (
        rng,
        schema,
        dependencies,
        [(skeleton, skeleton.build_ground_graph(dependencies)) for skeleton in sampled_skeletons],
    )


def check_regions(seed):
    """Check the two invariants of the search, at depths so small that most paths are merged."""
    rng, schema, dependencies, worlds = generate_world(seed, skeletons=2)
    region_index = RegionIndex(schema, "A", depth=rng.randint(0, 4))
    for skeleton, _ in worlds:
        base = rng.choice(skeleton.instances["A"])
        regions = {}
        for path in grounding.list_nonempty_paths(skeleton, schema, base):
            for instance in skeleton.get_terminal_set(base, path.items):
                regions.setdefault(instance, set()).add(region_index.get_region(path))
        for instance_regions in regions.values():
            assert all(
                region_index.can_overlap(*pair) for pair in combinations(instance_regions, 2)
            ), seed
        for dependency in dependencies:
            items, _, start, _ = dependency
            route = grounding.build_model(schema, [dependency]).dependencies[0].route
            up, down = (
                region_index.build_crossing(route, True),
                region_index.build_crossing(route.reverse(schema), False),
            )
            for effect in set(skeleton.instances[start]) & set(regions):
                for cause in skeleton.get_terminal_set(effect, items):
                    assert all(regions[cause] & set(up(region)) for region in regions[effect]), seed
                    assert all(regions[effect] & set(down(region)) for region in regions[cause]), (
                        seed
                    )


def compare_queries(seed, skeletons=4):
    """Counts of (reported separated, connected in some ground graph)."""
    rng, schema, dependencies, worlds = generate_world(seed, skeletons)
    model, hops = grounding.build_model(schema, dependencies), rng.choice([2, 2, 3, 4])
    graph, variables = GroundGraph(model, "A", hops), grounding.list_variables(model, "A", hops)
    counts = Counter()
    for _ in range(10 if len(variables) > 1 else 0):
        x, y, *given = rng.sample(variables, rng.randint(2, min(len(variables), 9)))
        separated = graph.d_separated(str(x), str(y), given=[str(variable) for variable in given])
        witnessed = any(
            grounding.is_d_connected(
                ground, *(skeleton.collect_nodes(base, v) for v in ([x], [y], given))
            )
            for skeleton, ground in worlds
            for base in skeleton.instances["A"]
        )
        assert not (separated and witnessed), (seed, str(x), str(y), [str(v) for v in given])
        counts[separated, witnessed] += 1
    return counts


def compare_checks(seed, skeletons=4):
    """Counts of (reported closed, open in some ground graph), and of suggestions followed."""
    rng, schema, dependencies, worlds = generate_world(seed, skeletons)
    attributes = list(grounding.build_model(schema, dependencies).attribute_graph)
    unit_attributes = sorted(attribute for attribute in attributes if attribute.item == "A")
    if len(unit_attributes) < 2:
        return Counter()
    ends = unit_attributes[-2:] if rng.random() < 0.7 else rng.sample(unit_attributes, 2)
    latent = [attribute for attribute in attributes if attribute not in ends and rng.random() < 0.2]
    model = grounding.build_model(schema, dependencies, [str(attribute) for attribute in latent])
    treatment, outcome = (parse_variable(schema, str(attribute)) for attribute in ends)
    blocks = list_blocking_paths(schema, "A") if rng.random() < 0.7 else []

    def verify_check(covariates):
        check = check_adjustment(
            model, treatment=treatment, outcome=outcome, covariates=covariates, blocks=blocks
        )
        hops = max([compute_hop_limit(model, *ends), 2, *(v.path.hops for v in covariates)])
        block_constants = BackDoors(model, treatment, outcome, hops).list_block_constant_nodes(
            blocks
        )
        fixed = [Variable(node.region.path, node.name) for node in block_constants]
        witnessed = False
        for skeleton, ground in worlds:
            for base in skeleton.instances["A"]:
                source, cut = (base, treatment.name), ground.copy()
                cut.add_node(source)
                affected = nx.descendants(cut, source)
                for variable in covariates:
                    is_treatment_descendant = skeleton.collect_nodes(base, [variable]) & affected
                    assert not is_treatment_descendant or str(variable) in check.descendants, seed
                cut.remove_edges_from(list(cut.out_edges(source)))
                given = skeleton.collect_nodes(base, covariates + fixed)
                witnessed |= grounding.is_d_connected(cut, {source}, {(base, outcome.name)}, given)
        assert not (check.closed and witnessed), seed
        return check, witnessed

    observed = [
        variable
        for variable in grounding.list_variables(model, "A", rng.choice([0, 2, 4]))
        if variable.attribute not in latent and variable not in (treatment, outcome)
    ]
    check, witnessed = verify_check([variable for variable in observed if rng.random() < 0.6])
    counts = Counter([(check.closed, witnessed)])
    if check.suggested_hops is not None:
        suggested_check, _ = verify_check(
            [
                variable
                for variable in grounding.list_variables(model, "A", check.suggested_hops)
                if str(variable.attribute) in check.suggested_confounders
                and str(variable) not in check.suggested_exclude
            ]
        )
        assert suggested_check.closed and not suggested_check.descendants, seed
        counts["followed"] += 1
    return counts


@pytest.mark.parametrize("first", [0, 100])
def test_regions_cover_ground_edges_and_intersections(first):
    for seed in range(first, first + 100):
        check_regions(seed)


def test_block_constants_are_equal_within_blocks():
    compared = 0
    for seed in range(300):
        _, schema, dependencies, worlds = generate_world(seed, skeletons=3)
        model = grounding.build_model(schema, dependencies)
        back_doors = BackDoors(model, *(parse_variable(schema, f"A.{name}") for name in "ty"), 6)
        for block, (skeleton, _) in product(list_blocking_paths(schema, "A"), worlds):
            step = block.steps[-1]
            ties = (skeleton.rows[row] for row in skeleton.instances[step.relationship])
            if not nx.is_directed_acyclic_graph(nx.DiGraph(ties)):
                continue  # Not a hierarchy: someone is their own manager's manager.
            for one, other in combinations(skeleton.instances["A"], 2):
                block_instances = skeleton.get_terminal_set(one, block.items)
                if block_instances and block_instances == skeleton.get_terminal_set(
                    other, block.items
                ):
                    for node in back_doors.list_block_constant_nodes([block]):
                        items = node.region.path.items
                        assert skeleton.get_terminal_set(one, items) == skeleton.get_terminal_set(
                            other, items
                        ), seed
                        compared += bool(skeleton.get_terminal_set(one, items))
    assert compared > 500


def test_separations_hold_in_ground_graphs():
    counts = sum(map(compare_queries, range(200)), Counter())
    # Always returning "connected" would be sound, so require both results.
    assert counts[True, False] > 500 and counts[False, True] > 200


def test_checks_and_suggestions_hold_in_ground_graphs():
    # With seed 3471, a suggestion computed at the study's own hops fails when applied.
    seeds = [*range(200), 3471]
    counts = sum(map(compare_checks, seeds), Counter())
    assert counts[True, False] > 30 and counts[False, True] > 10 and counts["followed"] > 30
