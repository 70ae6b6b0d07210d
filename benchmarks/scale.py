"""Large default studies, from CSV files to the saved report, beside version 0.1.0."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Row, call_in_subprocess, measure_command
from studies import write_study

from rpsm_bridge import generate_skeleton

SCRIPT = Path(__file__).with_name("timed_study.py")
MAX_GIGABYTES = 16


def write_large_study(user_count, directory):
    """Each user has 10 friendships and 20 check-ins on average, and a town has 50 users."""
    counts = {"friendships": 10 * user_count, "checkins": 20 * user_count}
    return write_study(
        generate_skeleton(user_count, hometowns=user_count // 50, **counts), directory
    )


def measure_study(file, output_directory, source_directory=""):
    """Time a new process. `source_directory` holds another release. The result is by stage."""
    shutil.rmtree(output_directory, ignore_errors=True)
    command = ("env", f"PYTHONPATH={source_directory or SCRIPT.parents[1]}", sys.executable)
    measurement = measure_command(*command, SCRIPT, file, output_directory)
    return measurement._replace(result=parse_stages(measurement.result.splitlines()))


def parse_stages(lines):
    """Sum the stages that ran more than once."""
    stages = pd.DataFrame(map(json.loads, lines), columns=["stage", "seconds", "peak GB"])
    return stages.groupby("stage", sort=False).agg({"seconds": "sum", "peak GB": "max"})


def compare_covariates(actual_directory, expected_directory):
    """The estimates differ by design, since version 0.1.0 has no bias correction."""
    actual, expected = (
        pd.read_parquet(directory / "data.parquet").filter(like="[").select_dtypes("number")
        for directory in (actual_directory, expected_directory)
    )
    return set(expected) <= set(actual) and all(
        np.allclose(actual[name], values, rtol=1e-9, atol=1e-9, equal_nan=True)
        for name, values in expected.items()
    )


def generate_rows(_tables, directory):
    baseline, stages = os.environ["RPSM_BASELINE"], {}
    outputs = directory / "actual", directory / "expected"
    for user_count in (100_000, 1_000_000):
        file = call_in_subprocess(write_large_study, user_count, directory / "large")
        # The first runs compile the kernels.
        for _ in range(1 + (not stages)):
            actual = measure_study(file, outputs[0])
            expected = measure_study(file, outputs[1], baseline)
        stages[f"{user_count:,} users"] = actual.result
        agrees = call_in_subprocess(compare_covariates, *outputs)
        work = f"Default study, {user_count:,} users"
        yield Row(work, "Version 0.1.0", actual, expected, 2.5, agrees)
    print(pd.concat(stages, axis=1).round(2).to_string())


def print_largest_study(directory):
    file = call_in_subprocess(write_large_study, 5_000_000, directory / "large")
    measurement = measure_study(file, directory / "actual")
    print(measurement.result.round(2).to_string())
    conclusion = "met" if measurement.gigabytes <= MAX_GIGABYTES else "missed"
    print(f"5,000,000 users: {measurement.gigabytes:.1f} GB, target {MAX_GIGABYTES}, {conclusion}")
