"""A study whose covariates exceed the driver's memory cap, on Dask workers at 127.0.0.1.

One worker is killed during the run, and the result is compared with that of a local run. The
driver is killed if it exceeds the cap. Mapped files do not count, since the system can evict them.
Linux only.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.dataset
import yaml
from distributed import Client, LocalCluster
from measure import call_in_subprocess
from scale import SCRIPT, measure_study, parse_stages

from rpsm_bridge import generate_skeleton
from rpsm_bridge.experiments.foursquare import build_foursquare_settings

ROWS_PER_PART = 1_000_000
STAGE_BEFORE_KILL = "Sample"


def write_wide_study(user_count, attribute_count, directory):
    """Write directories of Parquet parts. Each attribute of a place gives four covariates."""
    tables = generate_skeleton(user_count, hometowns=user_count // 50, checkins=10 * user_count)
    generator, visits = np.random.default_rng(0), tables["checkins"]
    names = [f"x{index}" for index in range(attribute_count)]
    places = tables["places"]
    places = places.join(pd.DataFrame({name: generator.normal(size=len(places)) for name in names}))
    age, user_ids = generator.normal(size=user_count), visits.user_id
    visit_counts = np.maximum(np.bincount(user_ids, minlength=user_count), 1)
    cause = age + np.bincount(user_ids, places.x0[visits.place_id], user_count) / visit_counts
    treated = 1 * (generator.logistic(size=user_count) < cause)
    outcome = treated + cause + generator.normal(size=user_count)
    users = tables["users"].assign(Age=age, Smokes=treated, Weight=outcome)
    for name, table in (tables | {"users": users, "places": places}).items():
        pa.dataset.write_dataset(
            pa.Table.from_pandas(table),
            directory / name,
            format="parquet",
            max_rows_per_file=ROWS_PER_PART,
            max_rows_per_group=ROWS_PER_PART,
        )
    settings = build_foursquare_settings({name: name for name in tables})
    settings |= {"hops": 2, "confounders": ["User.Age", *(f"Place.{name}" for name in names)]}
    (directory / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return directory / "study.yaml"


def get_private_gigabytes(process):
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0.0
    return (memory.rss - memory.shared) / 1e9


def watch_memory(driver, cap):
    """Return the peak GB of the driver and of the cluster, which includes this scheduler."""
    process, peaks = psutil.Process(driver.pid), np.zeros(2)
    while driver.poll() is None:
        own = [process, *process.children(recursive=True)]
        others = {psutil.Process(), *psutil.Process().children(recursive=True)} - set(own)
        sizes = [sum(map(get_private_gigabytes, processes)) for processes in (own, others)]
        if (peaks := np.maximum(peaks, sizes))[0] > cap:
            driver.kill()
        time.sleep(0.05)
    return peaks


def run_on_cluster(file, output_directory, options):
    """Return the stages, and the peak GB of the driver and of the cluster."""
    with (
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        command = [sys.executable, SCRIPT, file, output_directory, cluster.scheduler_address]
        driver, lines = subprocess.Popen(command, stdout=subprocess.PIPE, text=True), []
        peaks = pool.submit(watch_memory, driver, options.cap)
        for line in driver.stdout:
            lines.append(line)
            if options.kill and json.loads(line)[0] == STAGE_BEFORE_KILL:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        if driver.wait():
            sys.exit(f"The driver failed after {lines[-1:]}, at {peaks.result()[0]:.2f} GB.")
        return parse_stages(lines), peaks.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--attributes", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cap", type=float, default=2.5, help="the driver's memory, in GB")
    parser.add_argument("--kill", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        directory = Path(name)
        file = call_in_subprocess(write_wide_study, options.users, options.attributes, directory)
        stages, peaks = run_on_cluster(file, directory / "cluster", options)
        print(f"Peak GB: driver {peaks[0]:.2f}, cluster {peaks[1]:.2f}", flush=True)
        local = measure_study(file, directory / "local")
        actual, expected = (
            json.loads((directory / name / "result.json").read_bytes())
            for name in ("cluster", "local")
        )
    print(stages[["seconds"]].join(local.result.seconds.rename("local")).round(1).to_string())
    width = len(actual["columns"]["covariates"]) - 1
    print(f"{options.users:,} users, {width} covariates: {8e-9 * options.users * width:.2f} GB")
    print(f"Peak GB of the local run: {local.gigabytes:.2f}")
    is_same = actual["file_hashes"] == expected["file_hashes"]
    print("The saved files are identical." if is_same else "The saved files DIFFER.")
    sys.exit(not is_same)


if __name__ == "__main__":
    main()
