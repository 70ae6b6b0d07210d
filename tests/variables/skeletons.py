"""Small random relational tables, and their terminal sets by brute force."""

from unittest.mock import patch

import numpy as np
import pandas as pd

from rpsm_bridge import Study
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.variables import bitsets, hubs, walk
from tests.studies import build_link

SIZES = {"P": 12, "Q": 3}
LOOKBACK = 4
MIN_CUTOFF = 3
SHORTCUTS = ["hubs", "bitsets", "entries"]
RELATIONSHIPS = {
    "Knows": ("P", "P", {"symmetric": True}),
    "Follows": ("P", "P", {"symmetric": False}),
    "Boss": ("P", "P", {"symmetric": False, "cardinality": "many-to-one"}),
    "Visits": ("P", "Q", {}),
    "Home": ("P", "Q", {"cardinality": "many-to-one"}),
}


def generate_study(random, cutoff, is_panel=False, offsets=(0, 1e9), **settings):
    """Return a study with three random relationships, and its tables by item."""

    def draw_values(count):
        numbers = random.choice(offsets) + random.integers(0, 5, count) * random.choice([1, 0.37])
        return np.where((random.random(count) < 0.2) & (np.arange(count) > 0), np.nan, numbers)

    tables = {
        name: pd.DataFrame({"id": range(size), "x": draw_values(size)})
        for name, size in SIZES.items()
    }
    cells = random.permutation(15)[:12]
    tables["P"] = tables["P"].assign(
        t=np.arange(12) % 2,
        y=0.0,
        kind=random.choice(["a", "b", "c", None], 12),
        day=random.integers(MIN_CUTOFF, 9, 12),
        subject=cells // 5,
        period=cells % 5,
    )
    relationships = {}
    for name in random.choice(list(RELATIONSHIPS), 3, replace=False).tolist():
        source, target, options = RELATIONSHIPS[name]
        rows = pd.DataFrame(
            {"a": random.integers(0, 12, 20), "b": random.integers(0, SIZES[target], 20)}
        )
        if name == "Knows":
            rows = rows[rows.a < rows.b].drop_duplicates()
        elif source == target:
            rows = rows[rows.a != rows.b]
        is_to_one = "cardinality" in options
        if is_to_one:
            # A treated and a control unit share a target, or it might be detected as a cluster.
            shared = pd.DataFrame({"a": [0, 1], "b": 2})
            rows = pd.concat([shared, rows], ignore_index=True).drop_duplicates("a")
        # A to-one link after the cutoff is an error, which test_cutoffs.py covers.
        days = random.integers(0, MIN_CUTOFF + 1 if is_to_one else 9, len(rows))
        tables[name] = rows.assign(x=draw_values(len(rows)), day=days)
        timing = {"time": "day"} if cutoff and len(relationships) != 1 else {}
        relationships[name] = build_link(tables[name], source, "a", target, "b", **options | timing)
    entities = {name: {"table": tables[name], "key": "id"} for name in SIZES}
    if is_panel:
        entities["P"]["panel"] = {"unit": "subject", "time": "period"}
    study = Study(
        entities=entities,
        relationships=relationships,
        treatment="P.t",
        outcome="P.y",
        confounders=["P.kind", *(f"{name}.x" for name in tables)],
        blocking=False,
        cutoff=cutoff,
        lookback=LOOKBACK if cutoff else None,
        **settings,
    )
    return study, tables


def find_terminal_set(study, tables, path, unit):
    """Apply bridge burning by its definition, to entities and relationship rows alike."""
    cutoff = tables["P"].day[unit] if study.cutoff == "P.day" else study.cutoff
    periods = tables["P"].period.tolist()
    has_period = study.entities[path.base].panel is not None

    def is_visible(step, day, target):
        if has_period and step.end == "P" and periods[target] > periods[unit]:
            return False
        if not study.relationships[step.relationship].time:
            return True
        return cutoff - LOOKBACK <= day < cutoff if step.to_many else day <= cutoff

    current, visited = {unit}, {(path.base, unit)}
    for index, step in enumerate(path.steps):
        links = tables[step.relationship]
        crossings = [
            (row, target, is_visible(step, day, target))
            for row, (a, b, day) in enumerate(zip(links.a, links.b, links.day, strict=True))
            for source, target in [(a, b)] * (step.direction != "backward")
            + [(b, a)] * (step.direction != "forward")
            if source in current and (step.relationship, row) not in visited
        ]
        if path.ends_on_relationship and index == len(path.steps) - 1:
            return {row for row, _, visible in crossings if visible}
        current = {
            end for _, end, visible in crossings if visible and (step.end, end) not in visited
        }
        visited |= {(step.relationship, row) for row, _, _ in crossings}
        visited |= {(step.end, end) for end in current}
    return current


def execute_study(study, until="dataset"):
    return execute_plan(build_plan(study), until=until)


def enable_shortcut(name, degree):
    """Return a context in which one of `SHORTCUTS` applies to lists of at least `degree`."""
    if name == "hubs":
        costs = dict.fromkeys(("CLASS_COST", "DESCENT_COST", "LEAF_COST", "MIN_SPEEDUP"), 0)
        return patch.multiple(hubs, MIN_HUB_DEGREE=degree, **costs)
    if name == "bitsets":
        return patch.multiple(bitsets, MIN_LENGTH=degree)
    return patch.multiple(
        walk, CACHE_SIZE=0, MIN_WALKS_PER_ENTRY=0, build_bitsets=lambda *_: bitsets.NO_BITSETS
    )
