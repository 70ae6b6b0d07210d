import statistics
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpsm_bridge import LimitError, Study, StudyError, covariate_table
from rpsm_bridge.data.dataset import Dataset, Links, Units
from rpsm_bridge.relational.paths import enumerate_paths, parse_path
from rpsm_bridge.variables import walk
from rpsm_bridge.variables.graph import build_graph
from rpsm_bridge.variables.hubs import NO_HUBS
from rpsm_bridge.variables.medians import compute_medians, sort_groups
from tests import oracle
from tests.studies import build_demo_study, build_link
from tests.variables.skeletons import SHORTCUTS, enable_shortcut, find_terminal_set, generate_study

TERMINAL_SETS = oracle.load("terminal_sets")
SKELETONS = [
    pytest.param(
        oracle.schema_of(part["schemas"][skeleton["schema"]]), skeleton, id=skeleton["name"]
    )
    for part in (TERMINAL_SETS, TERMINAL_SETS["self_relationships"])
    for skeleton in part["skeletons"]
]


@pytest.mark.parametrize(("schema", "skeleton"), SKELETONS)
def test_terminal_sets_equal_reference_implementations(schema, skeleton):
    names = {
        item: list(instances)
        for part in ("entities", "relationships")
        for item, instances in skeleton[part].items()
    }
    links = {}
    for relationship in schema.relationships:
        rows = skeleton["relationships"][relationship.name].values()
        ends = enumerate((relationship.source, relationship.target))
        links[relationship.name] = Links(
            *(np.array([names[entity].index(row[side]) for row in rows]) for side, entity in ends)
        )
    keys = {entity: pd.DataFrame({"id": names[entity]}) for entity in schema.entities}
    dataset = Dataset(keys, links, {}, Units("", None, None, None))
    for case in skeleton["cases"]:
        path = parse_path(schema, case["path"])
        graph = build_graph(dataset, [path])
        batches = walk.Walker(graph, path).iterate_sets(graph, np.arange(len(keys[path.base])))
        sets = [instances for _, batch in batches for instances in walk.list_instances(batch)]
        actual = {
            base: sorted(names[path.terminal][index] for index in reached)
            for base, reached in zip(names[path.base], sets, strict=True)
        }
        assert actual == {base: sorted(ids) for base, ids in case["bridge_burning"].items()}, path


def compute_range(values):
    return max(values) - min(values)


REFERENCE_AGGREGATES = {
    "mean": statistics.fmean,
    "stdev": lambda values: statistics.stdev(values) if len(values) > 1 else 0,
    "min": min,
    "max": max,
    "sum": sum,
    "count": len,
    "median": statistics.median,
    "mode": lambda values: min(statistics.multimode(values)),
    "compute_range": compute_range,
}


def compute_expected_covariates(study, tables, path, unit):
    rows = sorted(find_terminal_set(study, tables, path, unit))
    numbers = [x for x in tables[path.terminal].x.to_numpy()[rows] if x == x]
    kinds = None
    if path.terminal == "P":
        kinds = [kind for kind in tables["P"].kind.to_numpy()[rows] if kind == kind]
    if not path.reaches_many:
        yield f"{path}.x", numbers[0] if numbers else np.nan
        if kinds is not None:
            yield f"{path}.kind", kinds[0] if kinds else np.nan
        return
    yield f"degree({path})", len(rows)
    for name in list(REFERENCE_AGGREGATES)[: len(study.aggregates)]:
        is_defined = numbers or name == "count" or (name == "sum" and not rows)
        yield f"{name}({path}.x)", REFERENCE_AGGREGATES[name](numbers) if is_defined else np.nan
    if kinds is not None:
        yield f"count({path}.kind)", len(kinds)
        if "mode" in study.aggregates:
            yield f"mode({path}.kind)", REFERENCE_AGGREGATES["mode"](kinds) if kinds else np.nan
        for level in tables["P"].kind.dropna().unique():
            share = Counter(kinds)[level] / len(kinds) if kinds else np.nan
            yield f"share({path}.kind = {level})", share


@pytest.mark.parametrize(
    ("cutoff", "is_panel"),
    [(None, False), (6, False), ("P.day", False), (None, True), ("P.day", True)],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32))
def test_covariates_equal_brute_force(cutoff, is_panel, seed):
    random = np.random.default_rng(seed)
    aggregates = [*list(REFERENCE_AGGREGATES)[:-1], compute_range][: random.integers(6, 10)]
    hops = random.choice([4, 4, 5])
    study, tables = generate_study(random, cutoff, is_panel, hops=hops, aggregates=aggregates)
    with enable_shortcut(random.choice(SHORTCUTS), random.choice([1, 3, 5])):
        actual = covariate_table(study)
    paths = enumerate_paths(study.relational_schema, "P", study.hops)
    expected = pd.DataFrame(
        dict(
            pair
            for path in paths
            for pair in compute_expected_covariates(study, tables, path, unit)
        )
        for unit in range(12)
    )
    assert set(actual.columns) == {"id", *expected.columns}
    for name in expected:
        if isinstance(actual[name].dtype, pd.CategoricalDtype):
            assert (
                actual[name].astype(object).fillna("").tolist()
                == expected[name].astype(object).fillna("").tolist()
            )
        else:
            np.testing.assert_allclose(
                actual[name], expected[name], rtol=1e-15, atol=1e-9, err_msg=name
            )


def build_town_study(x, town, **settings):
    people = pd.DataFrame(
        {"id": range(len(x)), "town": town, "x": x, "t": np.arange(len(x)) % 2, "y": 0.0}
    )
    return Study(
        entities={
            "P": {"table": people, "key": "id"},
            "Town": {"table": pd.DataFrame({"id": np.unique(town)}), "key": "id"},
        },
        relationships={
            "In": build_link(people, "P", "id", "Town", "town", cardinality="many-to-one")
        },
        treatment="P.t",
        outcome="P.y",
        confounders=["P.x"],
        hops=4,
        **settings,
    )


def test_closed_form_is_accurate_in_large_group_with_outlier():
    x = np.random.default_rng(0).normal(size=200_000)
    x[7] = 1e12
    study = build_town_study(x, np.zeros(len(x), int), aggregates=["stdev", "mean"])
    actual = covariate_table(study)
    for unit in (0, 7):
        others = np.delete(x, unit)
        expected = [others.std(ddof=1), others.mean()]
        assert actual.iloc[unit, 2:4].tolist() == pytest.approx(expected, rel=1e-9)


def test_walk_limit_error_names_path_and_hub():
    study = build_town_study(np.zeros(300_000), np.full(300_000, 42), aggregates=[compute_range])
    with pytest.raises(LimitError, match=r"\[P, In, Town, In, P\].*Town '42', with 300,000"):
        covariate_table(study)


def test_custom_aggregate_error_names_covariate():
    def get_hundredth(values):
        return values[99]

    with pytest.raises(StudyError, match=r"get_hundredth\(\[P, In, Town, In, P\].x\) failed"):
        covariate_table(build_town_study([1.0, 2.0], [0, 0], aggregates=[get_hundredth]))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=200))
def test_median_equals_standard_library(values):
    actual, count = np.empty(1), len(values)
    sets = NO_HUBS.tree._replace(
        pointer=np.array([0, count]),
        instances=np.arange(count, dtype=np.int32),
        group_pointer=np.zeros(2, np.int64),
    )
    compute_medians(sets, sort_groups(np.array(values, float), NO_HUBS), actual)
    assert actual[0] == statistics.median(values)


def test_walking_units_by_block_changes_no_value(monkeypatch):
    study = build_demo_study(hops=4)
    expected = covariate_table(study)
    monkeypatch.setattr("rpsm_bridge.variables.evaluate.MIN_REORDERED_UNITS", 0)
    monkeypatch.setattr("rpsm_bridge.variables.evaluate._CELLS_PER_CHUNK", 5_000)
    pd.testing.assert_frame_equal(covariate_table(study), expected, check_exact=True)
