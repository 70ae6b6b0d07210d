"""Relational aggregates beside DuckDB. Each side starts from tables that it has already loaded."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import Row, call_in_subprocess, measure_function

from rpsm_bridge import Study, covariate_table, generate_skeleton
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.variables.evaluate import build_covariates

# A step: its items in a path, its query, and the table that it ends on.
FRIEND = ("Friends, User", "SELECT user_id AS a, friend_id AS b FROM ties", "users")
VISIT = ("ChecksIn, Place", "SELECT user_id AS a, place_id AS b, day FROM checkins", "places")
VISITOR = ("ChecksIn, User", "SELECT place_id AS a, user_id AS b, day FROM checkins", "users")
SHARED_PLACE = [(VISIT, VISITOR)]
FOUR_HOPS = [(FRIEND,), (VISIT,), (FRIEND, FRIEND), (FRIEND, VISIT), (VISIT, VISITOR)]
SIX_HOPS = [
    (FRIEND, FRIEND, FRIEND),
    (FRIEND, FRIEND, VISIT),
    (FRIEND, VISIT, VISITOR),
    (VISIT, VISITOR, FRIEND),
    (VISIT, VISITOR, VISIT),
]
SQL = {
    "mean": ["avg(x)"],
    "stdev": ["coalesce(stddev_samp(x), 0)"],
    "min": ["min(x)"],
    "max": ["max(x)"],
    "median": ["median(x)"],
    "mode": ["mode(grade)"],
    "shares": [f"avg((kind = '{level}')::INT)" for level in "abcde"],
}


class Job(NamedTuple):
    paths: list
    aggregates: tuple = ("mean", "stdev", "min", "max")
    with_cutoffs: bool = False


def add_attributes(skeleton):
    generator, tables = np.random.default_rng(0), dict(skeleton)
    for name in ("users", "places"):
        size = len(tables[name])
        tables[name] = tables[name].assign(
            x=generator.normal(size=size),
            grade=generator.integers(0, 20, size),
            kind=generator.choice(list("abcde"), size),
            cutoff=generator.integers(180, 365, size),
            Smokes=generator.integers(0, 2, size),
            Weight=generator.normal(size=size),
        )
    visits = tables["checkins"]
    return tables | {"checkins": visits.assign(day=generator.integers(0, 365, len(visits)))}


def measure_rpsm(skeleton, job):
    settings = build_foursquare_settings(add_attributes(skeleton))
    attribute = {"mode": "grade", "shares": "kind"}.get(job.aggregates[0], "x")
    paths = (", ".join(items for items, _, _ in path) for path in job.paths)
    settings |= {
        "confounders": [],
        "include": [f"[User, {path}].{attribute}" for path in paths],
        "aggregates": ["mean"] if attribute == "kind" else job.aggregates,
        "degree": False,
        "blocking": False,
    }
    if job.with_cutoffs:
        settings["relationships"]["ChecksIn"]["time"] = "day"
        settings["cutoff"] = "User.cutoff"
    plan = build_plan(Study(**settings))
    dataset = execute_plan(plan, until="covariates").dataset
    measurement = measure_function(lambda: build_covariates(plan.covariates, dataset))
    values = np.column_stack([column.values for column in measurement.result.columns])
    return measurement._replace(result=values[dataset.units.input_order])


def build_query(path, job):
    """Bridge burning: each step is a distinct join, minus the instances of earlier steps."""
    levels = ["r0 AS (SELECT user_id AS u, user_id AS v, cutoff FROM users)"]
    cutoff_column = ", p.cutoff" * job.with_cutoffs
    for depth, (_, edges, table) in enumerate(path, 1):
        time_condition = " AND e.day < p.cutoff" * (job.with_cutoffs and "day" in edges)
        not_self = " AND e.b <> p.u" * (table == "users")
        anti_joins = "".join(
            f" ANTI JOIN r{earlier} USING (u, v)"
            for earlier in range(1, depth)
            if path[earlier - 1][2] == table
        )
        levels.append(
            f"r{depth} AS (FROM (SELECT DISTINCT p.u, e.b AS v{cutoff_column} FROM r{depth - 1} p "
            f"JOIN ({edges}) e ON e.a = p.v{time_condition}{not_self}){anti_joins})"
        )
    columns = ", ".join(expression for name in job.aggregates for expression in SQL[name])
    return (
        f"WITH {', '.join(levels)} SELECT u, {columns} FROM r{depth} "
        f"JOIN {table} ON v = {table[:-1]}_id GROUP BY u"
    )


def measure_duckdb(skeleton, job, temporary_directory):
    import duckdb

    database = duckdb.connect(config={"temp_directory": str(temporary_directory / "duckdb")})
    database.execute("SET enable_progress_bar = false")
    for name, table in add_attributes(skeleton).items():
        database.from_df(table).create(name)
    database.execute(
        "CREATE TABLE ties AS FROM friends UNION SELECT friend_id, user_id FROM friends"
    )
    measurement = measure_function(
        lambda: [database.sql(build_query(path, job)).df() for path in job.paths]
    )
    users = skeleton["users"].user_id
    frames = [frame.set_index("u").reindex(users) for frame in measurement.result]
    return measurement._replace(result=pd.concat(frames, axis=1).to_numpy(float, na_value=np.nan))


def compare_values(actual, expected, job):
    if job.aggregates == (
        "mode",
    ):  # DuckDB breaks ties arbitrarily, and rpsm_bridge by the minimum.
        is_defined = ~np.isnan(expected)
        return (is_defined == ~np.isnan(actual)).all() and (
            actual[is_defined] <= expected[is_defined]
        ).all()
    return np.allclose(actual, expected, rtol=1e-9, atol=1e-12, equal_nan=True)


def measure_hub(user_count):
    """Time `covariate_table` when each user visits three random places, and half visit a hub."""
    generator, user_ids = np.random.default_rng(0), np.arange(user_count)
    places = generator.integers(1, user_count // 2, 3 * user_count)
    visits = pd.concat(
        [
            pd.DataFrame({"user_id": user_ids.repeat(3), "place_id": places}),
            pd.DataFrame({"user_id": user_ids[::2], "place_id": 0}),
        ]
    )
    x = generator.normal(size=user_count)
    users = pd.DataFrame({"user_id": user_ids, "x": x, "t": user_ids % 2, "y": 0.0})
    study = Study(
        entities={
            "User": {"table": users, "key": "user_id"},
            "Place": {
                "table": pd.DataFrame({"place_id": range(user_count // 2)}),
                "key": "place_id",
            },
        },
        relationships={
            "Visits": {
                "table": visits,
                "from": {"entity": "User", "column": "user_id"},
                "to": {"entity": "Place", "column": "place_id"},
                "cardinality": "many-to-many",
            }
        },
        treatment="User.t",
        outcome="User.y",
        confounders=["User.x"],
        hops=4,
    )
    covariate_table(study)  # Loads the kernels.
    measurement = measure_function(lambda: covariate_table(study))
    actual, expected = measurement.result["mean([User, Visits, Place, Visits, User].x)"][:10], []
    for user in range(10):
        shared = visits[visits.place_id.isin(visits.place_id[visits.user_id == user])]
        expected.append(x[np.setdiff1d(shared.user_id, user)].mean())
    return measurement._replace(result=np.allclose(actual, expected, rtol=1e-9, atol=1e-12))


def compare_hub_growth():
    """Ten times the users may take 15 times as long."""
    small, large = (call_in_subprocess(measure_hub, count) for count in (20_000, 200_000))
    reference = small._replace(seconds=15 * small.seconds)
    agrees = bool(small.result and large.result)
    return Row("A hub of half, 200,000 users", "15 x 20,000 users", large, reference, 1, agrees)


def generate_rows(tables, temporary_directory):
    large_tables = generate_skeleton(100_000)
    for task_name, skeleton, job, target in (
        ("User-place-user", tables, Job(SHARED_PLACE), 150),
        ("User-place-user", large_tables, Job(SHARED_PLACE), 150),
        ("All paths to 4 hops", tables, Job(FOUR_HOPS), 150),
        ("All paths to 4 hops", large_tables, Job(FOUR_HOPS), 150),
        ("Paths of 6 hops", tables, Job(SIX_HOPS), 10),
        ("Median", tables, Job(FOUR_HOPS, ("median",)), 10),
        ("Mode", tables, Job(FOUR_HOPS, ("mode",)), 10),
        ("Shares of 5 levels", tables, Job(FOUR_HOPS, ("shares",)), 10),
        ("A cutoff per unit", tables, Job(FOUR_HOPS, with_cutoffs=True), 10),
    ):
        actual = call_in_subprocess(measure_rpsm, skeleton, job)
        expected = call_in_subprocess(measure_duckdb, skeleton, job, temporary_directory)
        agrees = bool(compare_values(actual.result, expected.result, job))
        size = f"{len(skeleton['users']):,} users"
        yield Row(f"{task_name}, {size}", "DuckDB", actual, expected, target, agrees)
    yield compare_hub_growth()
