"""Timing one side of a comparison in a process of its own, so that its peak memory is its own."""

import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

lazy from rpsm_bridge.bridge.locate import locate_r_home

RPSM = Path(sys.executable).with_name("rpsm")
_BYTES_PER_COUNT = 1 if sys.platform == "darwin" else 1024


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    result: Any = None


class Row(NamedTuple):
    """`agrees` is None where there is no result to compare."""

    work: str
    peer: str
    own: Measurement
    reference: Measurement
    target: float
    agrees: bool | None


def get_peak_gigabytes(usage=None):
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * _BYTES_PER_COUNT / 1e9


def measure_function(function, time_budget=3):
    """Measure the median of up to 9 calls, as many as fit in `time_budget` seconds."""
    times = []
    while len(times) < 9 and sum(times) < time_budget:
        start_time = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start_time)
    return Measurement(statistics.median(times), get_peak_gigabytes(), result)


def call_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def measure_command(*command, repeats=1):
    """Measure the median time of `command`, and capture its standard output."""
    return call_in_subprocess(_measure_command, list(map(str, command)), repeats)


def _measure_command(command, repeats):
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        output = subprocess.check_output(command, text=True)
        times.append(time.perf_counter() - start_time)
    peak = get_peak_gigabytes(resource.getrusage(resource.RUSAGE_CHILDREN))
    return Measurement(statistics.median(times), peak, output)


def measure_r_recipe(recipe, file):
    """Time a recipe of peers.R inside R, once its packages and data are loaded."""
    os.environ["R_HOME"] = str(locate_r_home())
    script = Path(__file__).with_name("peers.R")
    measurement = measure_command(
        locate_r_home() / "bin" / "Rscript", "--vanilla", script, recipe, file
    )
    seconds, total = map(float, measurement.result.split())
    return Measurement(seconds, measurement.gigabytes, total)
