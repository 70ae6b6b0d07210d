"""Fixtures: a network of people, loaded through the study settings under test."""

import pandas as pd

from rpsm_bridge.study import Study
from tests.data.world import load_study

ENDS = {"from": {"entity": "Person", "column": "a"}, "to": {"entity": "Person", "column": "b"}}
MATRIX_ENDS = {"from": {"entity": "Person"}, "to": {"entity": "Person"}}


def build_people(keys, **columns):
    indices = range(len(keys))
    treated = [index % 2 for index in indices]
    return pd.DataFrame({"id": keys, "t": treated, "y": 1.5, "x": indices} | columns)


def build_network_study(person, tie, confounders=("Person.x",), **entities):
    return Study(
        entities={"Person": person, **entities},
        relationships={"Tie": {"cardinality": "many-to-many", "symmetric": False, **tie}},
        treatment="Person.t",
        outcome="Person.y",
        confounders=confounders,
    )


def load_network(person, tie, confounders=("Person.x",), **entities):
    return load_study(build_network_study(person, tie, confounders, **entities))


def list_ties(dataset, target="Person"):
    """Return each link as its source's key followed by its target's key."""
    links = dataset.links["Tie"]
    sources = dataset.keys["Person"].iloc[links.source].itertuples(index=False)
    targets = dataset.keys[target].iloc[links.target].itertuples(index=False)
    return [(*source, *target) for source, target in zip(sources, targets, strict=True)]
