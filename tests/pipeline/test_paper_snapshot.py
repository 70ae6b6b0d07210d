"""`preset: paper` is the published method, so its numbers must never change.

paper_snapshot.json holds the numbers that commit 1b31885 computed for `CASES`.
"""

import json
from pathlib import Path

import pytest

from rpsm_bridge import Study, run
from rpsm_bridge.experiments.demo import generate_demo_tables
from rpsm_bridge.experiments.foursquare import build_foursquare_settings

CASES = {
    "continuous": {
        "effects": {"estimands": ["ATT", "ATC", "ATE"], "permutations": 999},
        "blocking": False,
    },
    "binary": {
        "outcome": "User.Heavy",
        "effects": {"estimands": ["ATT", "ATE"]},
        "blocking": False,
    },
    "caliper": {"matching": {"caliper": 0.02}, "blocking": False},
    # That commit omitted the degree of a path without a confounder, so every entity has one here.
    "sweep": {
        "sensitivity": {"sweep": True},
        "confounders": ["User.Drinks", "User.Age", "Place.Rating", "Hometown.Income"],
    },
}
RESULT_FIELDS = (
    "estimate",
    "std_error",
    "p_value",
    "n_matched",
    "n_sets",
    "total_distance",
    "caliper_width",
    "permutation_p_value",
)
TEST_FIELDS = ("estimate", "p_value")


def collect_numbers(result):
    numbers = {name: getattr(result, name) for name in RESULT_FIELDS}
    numbers["critical_gamma"] = result.rosenbaum["critical_gamma"]
    rows = {f"{row['term']}, {row['measure']}": row for row in result.estimates}
    for name, row in (rows | {row["change"]: row for row in result.sweep}).items():
        values = {field: row[field] for field in TEST_FIELDS} | row.get("std_errors", {})
        values |= dict(zip(("low", "high"), row["ci"] or (), strict=False))
        numbers |= {f"{name}: {field}": value for field, value in values.items()}
    return {name: value for name, value in numbers.items() if value is not None}


def run_case(name):
    tables = generate_demo_tables(800)
    tables["users"]["Heavy"] = 1 * (tables["users"].Weight > 77)
    return run(Study(**build_foursquare_settings(tables) | CASES[name], preset="paper"))


@pytest.mark.parametrize("name", CASES)
def test_paper_preset_equals_snapshot(name):
    expected = json.loads(Path(__file__).with_name("paper_snapshot.json").read_text())[name]
    assert collect_numbers(run_case(name)) == pytest.approx(expected, rel=1e-7, abs=0)
