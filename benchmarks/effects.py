"""False positives of each design and effect when treatment has none, as a Markdown table."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from markdown_table import print_header, print_row
from scipy.special import expit

from rpsm_bridge import DesignError, Result, Study, estimate_effects, fit_design, run

ALPHA = 0.01
WORLDS = ("linear", "non-linear")
SURVIVAL = {"time": "Unit.time", "event": "Unit.event"}
type PValue = tuple[str, float | None]


def generate_units(world: str, unit_count: int, generator: np.random.Generator) -> pd.DataFrame:
    """The treatment and every outcome depend on one function of the covariates."""
    a, b, c = generator.normal(size=(3, unit_count))
    group = generator.integers(3, size=unit_count)
    risk = 0.5 * (a - b) if world == "linear" else 0.6 * np.sin(2 * a) + (b > 0.5) - 0.3
    risk += 0.3 * c + 0.2 * (group - 1)
    event_time, censoring_time = generator.exponential([np.exp(-risk), np.full(unit_count, 2)])
    treated = generator.random(unit_count) < expit(risk - 0.7)
    noise = generator.normal(size=(2, unit_count))
    is_missing = generator.random(unit_count) < expit(a + treated - 2)
    return pd.DataFrame(
        {
            **{"a": a, "b": b, "c": c, "group": group, "treated": treated},
            "y": risk + noise[0],
            "incomplete": np.where(is_missing, np.nan, risk + noise[1]),
            "binary": generator.random(unit_count) < expit(risk),
            "time": np.minimum(event_time, censoring_time),
            "event": event_time < censoring_time,
            "inverse_probability": np.exp(0.3 * a + generator.normal(0, 0.4, unit_count)),
        }
    )


def get_p_value(result: Result, outcome: str, term: str, measure: str) -> float | None:
    key = f"Unit.{outcome}", term, measure
    rows = (row for row in result.estimates if (row["outcome"], row["term"], row["measure"]) == key)
    return next((row["p_value"] for row in rows), None)


def iterate_p_values(table: pd.DataFrame) -> Iterator[PValue]:
    study = Study(
        entities={"Unit": {"table": table, "categorical": "group"}},
        treatment="Unit.treated",
        outcome="Unit.y",
        confounders=["Unit.a", "Unit.b", "Unit.c", "Unit.group"],
    )
    variants = {
        **{
            f"`{method}`": {"matching": {"method": method}}
            for method in ("nearest", "subclass", "cem", "entropy")
        },
        "Sampling weights": {"sampling_weights": "Unit.inverse_probability"},
    }
    for name, settings in variants.items():
        try:
            result = run(study.replace(**settings), diagnostics=False)
        except DesignError:
            continue
        for term in ("adjusted", "weighted"):
            yield f"{name}, {term}", get_p_value(result, "y", term, "difference")
    study = study.replace(
        other_outcomes=["Unit.binary", "Unit.incomplete", SURVIVAL],
        effects={"estimands": "ATO", "subgroups": "Unit.group"},
    )
    result = estimate_effects(fit_design(study, diagnostics=False), study, diagnostics=False)
    for measure in ("hazard ratio", "restricted mean difference"):
        for term in ("adjusted", "weighted"):
            yield f"{measure.capitalize()}, {term}", get_p_value(result, "event", term, measure)
    yield "Odds ratio", get_p_value(result, "binary", "ATO", "odds ratio")
    yield "One subgroup", next(row["p_value"] for row in result.estimates if row["subgroup"])
    yield "Equal effects in subgroups", result.subgroup_tests[0]["p_value"]
    yield "Missing outcomes", get_p_value(result, "incomplete", "adjusted", "difference")
    yield "Any of four outcomes", min(row["adjusted_p_value"] or 0 for row in result.outcomes)


def format_rate(p_values: list[float]) -> str:
    count = sum(p_value < ALPHA for p_value in p_values)
    return f"{count / len(p_values):.1%} ({count} of {len(p_values)})" if p_values else "refused"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--units", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    p_values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for world_index, world in enumerate(WORLDS):
        for trial_index in range(options.trials):
            generator = np.random.default_rng([options.seed, world_index, trial_index])
            for name, p_value in iterate_p_values(generate_units(world, options.units, generator)):
                p_values[name][world] += [] if p_value is None else [p_value]
    print_header(("Test", *map(str.capitalize, WORLDS)))
    for name, by_world in p_values.items():
        print_row([name, *(format_rate(by_world[world]) for world in WORLDS)])
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
