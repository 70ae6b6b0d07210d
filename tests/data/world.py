"""Fixtures: a small study that the tests serialize, reorder and corrupt."""

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge.data.load import load_dataset
from rpsm_bridge.errors import DataError
from rpsm_bridge.plan.build import build_data_request
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.study import Study


def build_tables():
    return {
        "users": pd.DataFrame(
            {
                "user_id": [10, 2, 33, 4, 5],
                "town_id": [1, 2, np.nan, 2, 1],
                "age": [34.5, 41, np.nan, 0.1 + 0.7, -2],
                "job": ["nurse", "baker", None, "médecin", "baker"],
                "smokes": ["yes", "no", "no", "yes", None],
                "weight": [70.25, np.nan, 1234.5, 80, 66],
            }
        ),
        "towns": pd.DataFrame({"town_id": [2, 1], "income": [1.5, 2.5]}),
        "friends": pd.DataFrame(
            {"user_id": [10, 2, 4, 33], "friend_id": [2, 10, 5, 2], "years": [3.0, 3, 1, np.nan]}
        ),
    }


def build_link_settings(table, source, target, cardinality="many-to-many", **settings):
    return {
        "table": table,
        "from": {"entity": source[0], "column": source[1]},
        "to": {"entity": target[0], "column": target[1]},
        "cardinality": cardinality,
        **settings,
    }


def build_study(**sources):
    """Each source is a table, or a dict of settings that includes one."""
    all_sources = {**build_tables(), **sources}
    users, towns, friends = (
        source if isinstance(source, dict) else {"table": source} for source in all_sources.values()
    )
    user = ("User", "user_id")
    return Study(
        entities={"User": {**users, "key": "user_id"}, "Town": {**towns, "key": "town_id"}},
        relationships={
            "Friends": build_link_settings(None, user, ("User", "friend_id"), symmetric=True)
            | friends,
            "From": build_link_settings(None, user, ("Town", "town_id"), "many-to-one") | users,
        },
        treatment="User.smokes",
        outcome="User.weight",
        confounders=["User.age", "User.job", "Town.income", "Friends.years"],
    )


def load_study(study):
    return load_dataset(build_data_request(study))


def convert_to_list(values):
    return [None if pd.isna(value) else value for value in values.tolist()]


def extract_contents(dataset):
    """Return everything that later stages read, as Python lists."""
    return {
        **{
            name: [convert_to_list(links.source), convert_to_list(links.target)]
            for name, links in dataset.links.items()
        },
        **{str(name): convert_to_list(values) for name, values in dataset.attributes.items()},
        "levels": [
            list(values.cat.categories)
            for values in dataset.attributes.values()
            if values.dtype != np.float64
        ],
        "treated": convert_to_list(dataset.units.treated),
        "outcome": convert_to_list(dataset.units.outcomes[0]),
    }


# Users in key order are 2, 4, 5, 10 and 33.
EXPECTED = {
    "Friends": [[0, 0, 1], [3, 4, 2]],
    "From": [[0, 1, 2, 3], [1, 1, 0, 0]],
    "User.age": [41, 0.1 + 0.7, -2, 34.5, None],
    "User.job": ["baker", "médecin", "baker", "nurse", None],
    "Town.income": [2.5, 1.5],
    "Friends.years": [3, None, 1],
    "levels": [["baker", "médecin", "nurse"]],
    "treated": [0, 1, None, 1, 0],
    "outcome": [None, 80, 66, 70.25, 1234.5],
}


def load_contents(**sources):
    return extract_contents(load_study(build_study(**sources)))


def get_load_error(study):
    with pytest.raises(DataError) as error_info:
        load_study(study)
    return str(error_info.value)


def build_flat_study(table, *, question=(), **settings):
    """One table with the columns id, t, y and x."""
    return Study(
        entities={"Unit": {"table": table, "key": "id", **settings}},
        **{"treatment": "Unit.t", "outcome": "Unit.y", "confounders": ["Unit.x"], **dict(question)},
    )


def build_flat_table(**columns):
    rows = range(len(next(iter(columns.values()))))
    return pd.DataFrame({"id": rows, "t": [row % 2 for row in rows], "y": 1.5, "x": 1} | columns)


def load_confounder(table, **settings):
    return convert_to_list(
        load_study(build_flat_study(table, **settings)).attributes[Attribute("Unit", "x")]
    )
