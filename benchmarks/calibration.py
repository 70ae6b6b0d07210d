"""False positives, bias and standard errors of the primary estimate, as a Markdown table."""

import argparse
import os
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from calibration_worlds import WorldFunction, build_worlds
from markdown_table import print_header, print_row

from rpsm_bridge import DesignError, LimitError, run
from rpsm_bridge.study.spec import Preset

ALPHA = 0.01
# The only row with a true effect, and the world that it uses.
POWER_ROW, POWER_WORLD, POWER_EFFECT = "linear, effect 0.25", "linear, 2 hops", 0.25
COLUMNS = (
    "World",
    "Trials",
    "Refused",
    "False positives",
    "Power",
    "Bias",
    "SD",
    "Mean SE / SD",
    "CPU seconds per trial",
)


class TrialResult(NamedTuple):
    """A refused trial has only `seconds`."""

    seconds: float
    estimate: float | None = None
    std_error: float | None = None
    p_value: float | None = None


def run_trial(
    simulate: WorldFunction, effect: float, preset: Preset, seed: tuple[int, ...]
) -> TrialResult:
    study = simulate(np.random.default_rng(seed), effect)
    start_time = time.process_time()
    try:
        result = run(study, preset=preset, diagnostics=False)
    except DesignError, LimitError:
        return TrialResult(time.process_time() - start_time)
    seconds = time.process_time() - start_time
    return TrialResult(seconds, result.estimate, result.std_error, result.p_value)


def summarize_trials(trials: pd.DataFrame, effect: float) -> list[object]:
    """Return the cells after the world's name. A trial without a p-value counts as refused."""
    tested = trials.dropna(subset="p_value")
    rejection_rate = f"{(tested.p_value < ALPHA).mean():.1%}"
    standard_deviation = tested.estimate.std()
    return [
        len(trials),
        len(trials) - len(tested),
        *(("", rejection_rate) if effect else (rejection_rate, "")),
        f"{tested.estimate.mean() - effect:.3f}",
        f"{standard_deviation:.3f}",
        f"{tested.std_error.mean() / standard_deviation:.2f}",
        # The median excludes the start of R and the loading of kernels.
        f"{trials.seconds.median():.2f}",
    ]


def main() -> None:
    names = [POWER_ROW, *build_worlds(None)]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {'; '.join(names)}.")
    parser.add_argument("--skeleton", type=Path, help="a directory of Foursquare-shaped CSV files")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--preset", choices=["default", "paper"], default="default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("rows", nargs="*", choices=names, metavar="ROW", help="default: all")
    options = parser.parse_args()
    worlds = build_worlds(options.skeleton)
    # Workers read these variables when they import the libraries.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["PYTHON_CPU_COUNT"] = "1"
    print_header(COLUMNS)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for name in options.rows or names:
            world_name, effect = (POWER_WORLD, POWER_EFFECT) if name == POWER_ROW else (name, 0.0)
            name_hash = zlib.crc32(name.encode())
            seeds = [(options.seed, name_hash, index) for index in range(options.trials)]
            results = pool.map(
                partial(run_trial, worlds[world_name], effect, options.preset), seeds
            )
            print_row([name, *summarize_trials(pd.DataFrame(results, dtype=float), effect)])


if __name__ == "__main__":
    main()
