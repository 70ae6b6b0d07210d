"""The default estimate beside DoubleML with LightGBM, both starting from our covariates."""

import os
from pathlib import Path

import pandas as pd
from measure import Measurement, Row, call_in_subprocess, measure_command, measure_function
from scale import write_large_study
from studies import build_unit_table, write_study

from rpsm_bridge import Study
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan

TRUE_EFFECT = 1


def measure_estimate(file, table_path):
    """Time every stage from the covariates to the estimates, and write the peer's input."""
    plan = build_plan(Study.from_yaml(file))
    state = execute_plan(plan, until="covariates")
    build_unit_table(state).to_parquet(table_path)

    def run_stages():
        primary = execute_plan(plan, until="effects", state=state).effects[0].primary
        return primary.estimate, primary.std_error

    run_stages()
    return measure_function(run_stages)


def generate_rows(tables, directory):
    script, table_path = Path(__file__).with_name("double_ml_peer.py"), directory / "units.parquet"
    for file in (
        write_study(tables, directory / "study"),
        call_in_subprocess(write_large_study, 100_000, directory / "large"),
    ):
        actual = call_in_subprocess(measure_estimate, file, table_path)
        peer = measure_command(os.environ["RPSM_PEER_PYTHON"], script, table_path)
        seconds, *estimate = map(float, peer.result.split())
        # The methods differ, so ours is checked against the truth.
        agrees = abs(actual.result[0] - TRUE_EFFECT) < 4 * actual.result[1]
        work = f"Default estimate, {len(pd.read_parquet(table_path)):,} users"
        yield Row(work, "DoubleML", actual, Measurement(seconds, peer.gigabytes), 5, agrees)
        line = "  Estimates of an effect of 1: ours {:.3f} ({:.3f}), DoubleML's {:.3f} ({:.3f})"
        print(line.format(*actual.result, *estimate))
