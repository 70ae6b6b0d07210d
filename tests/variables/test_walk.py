import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpsm_bridge.data.dataset import Dataset, Links, Units
from rpsm_bridge.plan.types import CovariatePlan, VariableSpec
from rpsm_bridge.relational.paths import parse_path
from rpsm_bridge.relational.schema import Attribute, Relationship, Schema
from rpsm_bridge.variables import operators, walk
from rpsm_bridge.variables.cost import count_walks
from rpsm_bridge.variables.graph import build_graph
from rpsm_bridge.variables.operators import PathOperator
from rpsm_bridge.variables.path_job import PathJob
from tests.variables.skeletons import SHORTCUTS, enable_shortcut

SCHEMA = Schema(
    ("P", "Q"),
    (
        Relationship("Knows", "P", "P", "many-to-many", symmetric=True),
        Relationship("Visits", "P", "Q", "many-to-many"),
    ),
)
PATHS = [
    parse_path(SCHEMA, items.split())
    for items in (
        "P Visits Q Visits P",
        "P Knows P Knows P",
        "P Visits Q Visits",
        "P Knows P Knows",
        "P Knows P Visits Q Visits P",
    )
]
AGGREGATES = {
    "count": len,
    "sum": np.sum,
    "mean": np.mean,
    "stdev": lambda values: np.std(values - values[0], ddof=min(1, len(values) - 1)),
    "min": np.min,
    "max": np.max,
    "median": np.median,
}


def generate_dataset(size, hub_count, seed=0):
    """Return random links, with `hub_count` places and people that are linked to half of P."""
    random = np.random.default_rng(seed)
    hub, member = np.nonzero(random.random((hub_count, size)) < 0.5)
    links = {}
    for name in ("Knows", "Visits"):
        pairs = np.hstack([[member, hub], random.integers(0, size, (2, 2 * size))]).T
        if name == "Knows":
            pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
        links[name] = Links(*pairs[np.lexsort(pairs.T[::-1])].T)
    attributes = {}
    for item, count in {"P": size, **{name: len(links[name].source) for name in links}}.items():
        x = random.choice([0, 1e9]) + random.normal(size=count).round(random.choice([0, 9]))
        x[random.random(count) < 0.1] = np.nan
        x[0] = random.choice([-1e15, 1e15])  # Burnt for some units, and reached by others.
        attributes[Attribute(item, "x")] = pd.Series(x)
        kinds = pd.Categorical.from_codes(random.integers(-1, 3, count), list("abc"))
        attributes[Attribute(item, "kind")] = pd.Series(kinds)
    keys = dict.fromkeys("PQ", pd.DataFrame({"id": range(size)}))
    return Dataset(keys, links, attributes, Units("P", None, None, None))


def build_plan(path, aggregates=AGGREGATES):
    specs = [VariableSpec("aggregate", path, "x", name) for name in aggregates]
    return CovariatePlan((*specs, VariableSpec("aggregate", path, "kind", "mode")))


def build_dense_matrix(dataset, path):
    """Return the path's 0/1 matrix, by bridge burning on dense incidence matrices."""
    current = np.eye(dataset.size("P"))
    visited = {"P": current > 0}
    for step in path.steps:
        links = dataset.links[step.relationship]
        source, target = (np.eye(dataset.size("P"))[end] for end in (links.source, links.target))
        start, end = {
            "forward": (source, target),
            "backward": (target, source),
            "both": (source + target,) * 2,
        }[step.direction]
        reached = []
        for item, incidence in ((step.relationship, start.T), (step.end, end)):
            current = (current @ incidence > 0) & ~visited.get(item, np.False_)
            visited[item] = visited.get(item, False) | current
            reached.append(current)
    return reached[not path.ends_on_relationship]


@pytest.mark.parametrize("path", PATHS, ids=str)
@pytest.mark.parametrize("shortcut", SHORTCUTS)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), hub_count=st.integers(1, 4), degree=st.sampled_from([3, 6]))
def test_aggregates_equal_brute_force(path, shortcut, seed, hub_count, degree):
    dataset = generate_dataset(120, hub_count, seed)
    graph = build_graph(dataset, [path])
    aggregates = dict(list(AGGREGATES.items())[: -1 if shortcut == "entries" else None])
    with enable_shortcut(shortcut, degree):
        job = PathJob(build_plan(path, aggregates), dataset, graph)
    walker = job.walker
    is_used = len(walker.hubs.roots) > 0, len(walker.bitsets.row) > 0, walker.lists_entries
    assert list(is_used) == [name == shortcut for name in SHORTCUTS]
    sizes, columns = job.compute_columns(graph, np.arange(120))
    matrix = build_dense_matrix(dataset, path)
    assert sizes.tolist() == matrix.sum(axis=1).tolist()
    x, kinds = (dataset.attributes[Attribute(path.terminal, name)] for name in ("x", "kind"))
    observed = [x.to_numpy()[row] for row in matrix & x.notna().to_numpy()]
    has_values = np.array([len(values) > 0 for values in observed])
    for column, function in zip(columns, aggregates.values(), strict=False):
        expected = [function(values) for values in observed if len(values)]
        np.testing.assert_allclose(column.values[has_values], expected, 1e-13, 1e-12)
    counts = matrix @ pd.get_dummies(kinds).to_numpy(float)
    actual = np.column_stack([column.values for column in columns[len(aggregates) :]])
    actual, counts = actual[counts.any(axis=1)], counts[counts.any(axis=1)]
    np.testing.assert_array_equal(actual[:, :3], counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(actual[:, 3], counts.argmax(axis=1))


@pytest.mark.parametrize("path", PATHS, ids=str)
@pytest.mark.parametrize("shortcut", ["hubs", "bitsets"])
def test_operator_equals_brute_force_over_many_chunks(path, shortcut, monkeypatch):
    monkeypatch.setattr(operators, "_WALKS_PER_CHUNK", 1000)
    monkeypatch.setattr(walk, "BATCH_SIZE", 100)
    dataset, random = generate_dataset(120, 3), np.random.default_rng(0)
    operator = PathOperator(build_graph(dataset, [path]), path)
    matrix, units = build_dense_matrix(dataset, path), np.arange(3, 120, 7)
    rows, columns = (random.integers(-9, 9, (size, 6)).astype(float) for size in matrix.shape)
    with enable_shortcut(shortcut, 20):
        np.testing.assert_array_equal(operator.apply_matrix(columns), matrix @ columns)
    np.testing.assert_array_equal(operator.apply_transpose(rows), matrix.T @ rows)
    np.testing.assert_array_equal(
        operator.sum_over_sets(columns[:, 0], units), matrix[units] @ columns[:, 0]
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_kernels_give_the_same_values_without_compilation(shortcut, monkeypatch):
    def compute_values():
        dataset, path = generate_dataset(40, 2), PATHS[0]
        graph = build_graph(dataset, [path])
        plan = build_plan(path, ["sum", "stdev"] if shortcut == "entries" else AGGREGATES)
        with enable_shortcut(shortcut, 10):
            _, columns = PathJob(plan, dataset, graph).compute_columns(graph, np.arange(40))
        return [column.values for column in columns]

    expected = compute_values()
    for name in ("bitsets", "graph", "hubs", "medians", "path_job", "summaries", "walk"):
        module = import_module(f"rpsm_bridge.variables.{name}")
        for attribute, value in list(vars(module).items()):
            monkeypatch.setattr(module, attribute, getattr(value, "py_func", value))
    np.testing.assert_array_equal(compute_values(), expected)


@pytest.mark.parametrize("hub_count", [0, 3])
def test_unit_values_do_not_depend_on_other_units(hub_count):
    dataset, path = generate_dataset(50_000, hub_count), PATHS[0]
    graph = build_graph(dataset, [path])
    job = PathJob(build_plan(path), dataset, graph)
    sample = np.sort(np.random.default_rng(0).choice(2000, 300, replace=False))
    _, expected = job.compute_columns(graph, np.arange(2000))
    _, actual = pickle.loads(pickle.dumps(job)).compute_columns(graph, sample)
    for part, whole in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(part.values, whole.values[sample])


@pytest.mark.parametrize("path", PATHS[:4], ids=str)
def test_walk_count_grows_linearly_with_hubs(path):
    small, large = (
        count_walks(build_graph(generate_dataset(size, 3), [path]), build_plan(path))[path]
        for size in (10_000, 100_000)
    )
    assert 8 < large / small < 12


def test_walk_count_is_quadratic_if_an_aggregate_needs_every_instance():
    dataset, path = generate_dataset(4000, 1), PATHS[0]
    plan = CovariatePlan((VariableSpec("aggregate", path, "x", "mode"),))
    assert count_walks(build_graph(dataset, [path]), plan)[path] > 1900**2


def test_row_before_the_lookback_stays_burnt_for_a_to_one_step():
    schema = Schema(
        ("P", "Q"),
        (
            Relationship("Home", "P", "Q", "many-to-one"),
            Relationship("Knows", "P", "P", "many-to-many", symmetric=True),
        ),
    )
    path = parse_path(schema, ["Q", "Home", "P", "Knows", "P", "Home"])
    links = {
        "Home": Links(np.array([0, 1, 2]), np.array([0, 0, 1]), np.array([5, 0, 0])),
        "Knows": Links(np.array([0, 0]), np.array([1, 2])),
    }
    keys = {"P": pd.DataFrame({"id": range(3)}), "Q": pd.DataFrame({"id": range(2)})}
    units = Units("Q", None, None, None, (np.full(2, 4), np.full(2, 6)))
    operator = PathOperator(build_graph(Dataset(keys, links, {}, units), [path]), path)
    assert operator.apply_matrix(np.eye(3))[0].tolist() == [0, 0, 1]
