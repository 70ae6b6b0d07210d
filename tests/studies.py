"""Small studies for the tests."""

from functools import cache

import numpy as np
import pandas as pd

from rpsm_bridge import Study
from rpsm_bridge.experiments.demo import generate_demo_tables
from rpsm_bridge.experiments.foursquare import build_foursquare_settings
from rpsm_bridge.plan.build import build_data_request
from rpsm_bridge.variables.derived import prepare_dataset
from tests.live_r import run_r


def load_study_dataset(study):
    return prepare_dataset(build_data_request(study))


def build_link(table, source, source_column, target, target_column, **options):
    return {
        "table": table,
        "from": {"entity": source, "column": source_column},
        "to": {"entity": target, "column": target_column},
        "cardinality": "many-to-many",
        **options,
    }


def build_flat_study(
    table, confounders=("x", "z"), treatment="t", outcome="y", key="id", **settings
):
    return Study(
        entities={"P": {"table": table, "key": key}},
        treatment=f"P.{treatment}",
        outcome=f"P.{outcome}",
        confounders=[f"P.{name}" for name in confounders],
        **settings,
    )


def build_blocked_study(table, blocks, **settings):
    """Build a flat study with a many-to-one entity for each column in `blocks`."""
    entities = {
        name: {"table": table[[name]].dropna().drop_duplicates(), "key": name} for name in blocks
    }
    relationships = {
        f"In{name}": build_link(table, "P", "id", name, name, cardinality="many-to-one")
        for name in blocks
    }
    study = build_flat_study(table)
    return study.replace(
        entities=study.entities | entities, relationships=relationships, **settings
    )


def generate_people(unit_count=400, seed=0, effect=1.0):
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=(2, unit_count))
    t = 1 * (generator.logistic(size=unit_count) < 0.7 * x - 0.4 * z - 0.5)
    y = x + z + effect * t + generator.normal(size=unit_count)
    return pd.DataFrame({"id": np.arange(unit_count), "x": x, "z": z, "t": t, "y": y})


def build_demo_study(users=600, **settings):
    """Build the demo's study on in-memory tables."""
    return Study(**build_foursquare_settings(generate_demo_tables(users)) | settings)


def build_lalonde_study(outcome="re78", **settings):
    table = pd.DataFrame(_load_lalonde()).assign(employed=lambda rows: 1 * (rows.re78 > 0))
    confounders = ("age", "educ", "race", "married", "nodegree", "re74", "re75")
    return build_flat_study(table.assign(id=table.index), confounders, "treat", outcome, **settings)


@cache
def _load_lalonde():
    return run_r("data('lalonde', package = 'MatchIt'); lalonde")


def build_korean_study(public_data, **settings):
    directory = public_data / "korean_family_planning"
    women = directory / "women.csv"
    return Study(
        entities={
            "Woman": {"table": women, "key": "woman_id"},
            "Village": {"table": directory / "villages.csv", "key": "village_id"},
        },
        relationships={
            "Names": build_link(
                directory / "neighbours.csv",
                "Woman",
                "woman_id",
                "Woman",
                "named_id",
                symmetric=False,
            ),
            "LivesIn": build_link(
                women, "Woman", "woman_id", "Village", "village_id", cardinality="many-to-one"
            ),
        },
        treatment="Woman.club_member",
        outcome="Woman.ever_used_fp",
        confounders=["Woman.age", "Woman.sons", "Woman.daughters"],
        hops=4,
        **settings,
    )
