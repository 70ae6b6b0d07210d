"""Derived path variables beside DuckDB, and beside a covariate on the same path."""

import numpy as np
from aggregates import (
    FRIEND,
    SHARED_PLACE,
    Job,
    add_attributes,
    measure_duckdb,
    measure_rpsm,
)
from measure import Row, call_in_subprocess, measure_function

from rpsm_bridge import Study, generate_skeleton
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.variables.derived import add_derived_attributes, prepare_dataset


def measure_variable(skeleton, job):
    (steps,) = job.paths
    path = f"[User, {', '.join(items for items, _, _ in steps)}]"
    settings = build_foursquare_settings(add_attributes(skeleton))
    settings |= {"variables": {"User.V": f"mean({path}.x)"}, "confounders": ["User.V"]}
    request = build_plan(Study(**settings)).data
    dataset = prepare_dataset(request)
    measurement = measure_function(lambda: add_derived_attributes(dataset, request))
    values = measurement.result.attributes[Attribute("User", "V")].to_numpy()
    return measurement._replace(result=values[dataset.units.input_order, None])


def generate_rows(_tables, temporary_directory):
    skeleton = generate_skeleton(100_000)
    for name, paths in (
        ("user-place-user", SHARED_PLACE),
        ("friends of friends", [(FRIEND, FRIEND)]),
        ("friends", [(FRIEND,)]),
    ):
        job = Job(paths, ("mean",))
        actual = call_in_subprocess(measure_variable, skeleton, job)
        for peer, expected, target in (
            ("DuckDB", call_in_subprocess(measure_duckdb, skeleton, job, temporary_directory), 50),
            ("A covariate", call_in_subprocess(measure_rpsm, skeleton, job), 1),
        ):
            agrees = np.allclose(actual.result, expected.result, 1e-9, 1e-12, equal_nan=True)
            yield Row(
                f"Derived mean, {name}, 100,000 users", peer, actual, expected, target, agrees
            )
