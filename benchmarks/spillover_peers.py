"""Errors and CPU time beside graphdml, on its generator and on ours, as a Markdown table."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from calibration_worlds import DEFAULT_USER_COUNT, load_tables
from markdown_table import print_header, print_row
from spillover_worlds import build_adjacency, build_worlds

from rpsm_bridge import Simulator, Study, run

TERMS = ["direct", "spillover"]
WORLD = "friends, shared noise"


def write_samples(directory: Path, skeleton_directory: Path | None, trial_count: int) -> None:
    world = build_worlds(load_tables(skeleton_directory or DEFAULT_USER_COUNT))[WORLD]
    skeleton = Simulator(world.study).skeleton
    for seed in range(trial_count):
        sample = world.draw_sample(skeleton, np.random.default_rng(seed))
        np.savez(
            directory / f"{WORLD}-{seed}.npz",
            covariates=np.column_stack(list(sample.attributes.values())),
            treated=sample.treated,
            outcome=sample.outcome,
            ties=build_adjacency(skeleton, "Friends", "User", symmetric=True).nonzero(),
            truth=[sample.truth[term] for term in TERMS],
            exposure="share",
        )


def estimate_file(file: Path) -> tuple[list[float], float]:
    """Return the two effects, and the CPU seconds from arrays to result."""
    sample, start_time = np.load(file), time.process_time()
    units = pd.DataFrame(sample["covariates"]).add_prefix("x")
    ends = {side: {"entity": "P", "column": side} for side in ("from", "to")}
    ties = {"table": pd.DataFrame(sample["ties"].T, columns=list(ends)), "symmetric": True}
    table = units.assign(id=units.index, t=sample["treated"], y=sample["outcome"])
    study = Study(
        entities={"P": {"table": table, "key": "id"}},
        relationships={"Ties": ties | ends | {"cardinality": "many-to-many"}},
        treatment="P.t",
        outcome="P.y",
        confounders=[f"P.{name}" for name in units],
        spillover={"exposure": str(sample["exposure"])},
    )
    effects = run(study, diagnostics=False).tidy().set_index("term").estimate[TERMS]
    return list(effects), time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has graphdml")
    parser.add_argument("--skeleton", type=Path, help="a directory of Foursquare-shaped CSV files")
    parser.add_argument("--trials", type=int, default=30)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        write_samples(directory := Path(name), options.skeleton, options.trials)
        script = Path(__file__).with_name("spillover_graphdml.py")
        command = [options.python, str(script), name, str(options.trials)]
        for line in subprocess.check_output(command, text=True).splitlines():
            peer = json.loads(line)
            file = directory / peer["file"]
            fits = {
                "graphdml": (peer["effects"], peer["seconds"]),
                "rpsm_bridge": estimate_file(file),
            }
            for package, (effects, seconds) in fits.items():
                squares = (effects - np.load(file)["truth"]) ** 2
                rows.append((file.name.rpartition("-")[0], package, *squares, seconds))
    table = pd.DataFrame(rows, columns=["data", "package", *TERMS, "seconds"])
    print_header(("Data", "Package", "RMSE, direct", "RMSE, spillover", "Median CPU seconds"))
    for labels, group in table.groupby(["data", "package"]):
        errors = (f"{error:.3f}" for error in np.sqrt(group[TERMS].mean()))
        print_row([*labels, *errors, f"{group.seconds.median():.2f}"])


if __name__ == "__main__":
    main()
