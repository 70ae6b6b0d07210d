"""Expected results from the reference implementations; README.md gives their source."""

import json
from pathlib import Path

from rpsm_bridge.relational.schema import Relationship, Schema


def load(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def schema_of(description):
    relationships = []
    for name, relationship in description["relationships"].items():
        source, target = relationship["ends"]
        # The oracle counts how often an end takes part; we count partners on that side.
        cardinality = f"{target['cardinality']}-to-{source['cardinality']}"
        symmetric = source["entity"] == target["entity"]
        relationships.append(
            Relationship(name, source["entity"], target["entity"], cardinality, symmetric)
        )
    return Schema(tuple(description["entities"]), tuple(relationships))
