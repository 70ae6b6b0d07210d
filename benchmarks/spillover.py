"""Coverage and false positives of the effects along a path, as a Markdown table."""

import argparse
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from calibration_worlds import DEFAULT_USER_COUNT, load_tables
from markdown_table import print_header, print_row
from scipy.special import stdtr
from spillover_worlds import Sample, SpilloverWorld, build_worlds

from rpsm_bridge import DesignError, Simulator
from rpsm_bridge.estimation.effects import OutcomeEffects
from rpsm_bridge.experiments.worlds import Draw
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan

COLUMNS = (
    *("World", "Term", "Trials", "Refused", "95% coverage", "False positives at 0.01"),
    *("Bias", "SD", "Mean SE / SD", "CPU seconds per trial"),
)


def estimate_sample(simulator: Simulator, sample: Sample) -> OutcomeEffects:
    schema, plan, exposure = simulator.study.relational_schema, simulator.plan, simulator.exposure
    attributes = {schema.attribute(name): pd.Series(x) for name, x in sample.attributes.items()}
    if "direct" in sample.truth:  # The other estimators are not under test.
        plan = replace(plan, inference=replace(plan.inference, estimators=("exposure",)))
        exposure = None
    dataset = replace(simulator.skeleton, attributes=attributes)
    draw = Draw(dataset, sample.treated, sample.outcome, 0 * sample.outcome, False, exposure)
    state = PipelineState(dataset=draw.build_dataset())
    return execute_plan(plan, until="effects", state=state).effects[0]


def run_trials(world: SpilloverWorld, seeds: list[tuple[int, ...]]) -> Iterator[dict[str, Any]]:
    """Yield a row per trial and term. `p_value` is that of the test of the true effect."""
    simulator = Simulator(world.study)
    for seed in seeds:
        sample = world.draw_sample(simulator.skeleton, np.random.default_rng(seed))
        try:
            effects = estimate_sample(simulator, sample)
        except DesignError:
            continue
        if not sample.truth and effects.spillover_test:
            yield {"term": "test", "p_value": effects.spillover_test.p_value}
        for row in effects.estimates:
            if row.term in sample.truth and row.p_value is not None:
                error = row.estimate - sample.truth[row.term]
                p_value = 2 * stdtr(row.degrees_of_freedom, -abs(error) / row.std_error)
                yield {"term": row.term, "error": error, "se": row.std_error, "p_value": p_value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skeleton", type=Path, help="a directory of Foursquare-shaped CSV files")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("worlds", nargs="*", metavar="WORLD", help="default: all")
    options = parser.parse_args()
    worlds = build_worlds(load_tables(options.skeleton or DEFAULT_USER_COUNT))
    if unknown := set(options.worlds) - set(worlds):
        parser.error(f"{min(unknown)!r} is not one of: {'; '.join(worlds)}")
    print_header(COLUMNS)
    for name in options.worlds or worlds:
        seeds = [(options.seed, zlib.crc32(name.encode()), k) for k in range(options.trials)]
        start_time = time.process_time()
        columns = ["term", "error", "se", "p_value"]
        trials = pd.DataFrame(run_trials(worlds[name], seeds), columns=columns)
        seconds = (time.process_time() - start_time) / options.trials
        for term, rows in trials.groupby("term", sort=False):
            rates = (rows.p_value >= 0.05).mean(), (rows.p_value < 0.01).mean()
            figures = rows.error.mean(), rows.error.std(), rows.se.mean() / rows.error.std()
            print_row(
                [
                    *(name, term, options.trials, options.trials - len(rows)),
                    *(f"{rate:.1%}" for rate in rates),
                    *("" if np.isnan(figure) else f"{figure:.3f}" for figure in figures),
                    f"{seconds:.2f}",
                ]
            )


if __name__ == "__main__":
    main()
