"""CPU time of the design methods beside their peers, on ten normal covariates.

`Design` is the design stage, from covariates and scores to weights. `Pipeline` also loads the
table, builds the covariates and fits the score. A peer's time excludes its start-up and input.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from rpsm_bridge import Study
from rpsm_bridge.bridge.locate import locate_r_home
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan

VARIABLES = [f"x{index}" for index in range(10)]
OPTIONS = {"nearest": {}, "subclass": {}, "cem": {"cutpoints": 4}, "entropy": {}}
MATCHIT_ARGUMENTS = {"nearest": "distance = s", "subclass": "distance = s", "cem": "cutpoints = 4"}
# Each script prints its median CPU seconds, and then a weight for each unit.
MATCHIT_SCRIPT = """
d <- read.csv("units.csv"); s <- d$score; invisible(loadNamespace("MatchIt"))
formula <- reformulate(grep("^x", names(d), value = TRUE), "treated")
seconds <- replicate(3, sum(system.time(m <<- MatchIt::matchit(formula, d, %s))[1:2]))
cat(sprintf("%%.17g", c(median(seconds), m$weights)))
"""
ENTROPY_SCRIPT = """
import time, numpy as np, pandas as pd, %s as peer
units = pd.read_csv("units.csv")
x, t = units.filter(regex="^x").to_numpy(), units.treated.to_numpy() == 1
seconds, weights = [], np.ones(len(t))
for _ in range(5):
    start = time.process_time()
    control_weights = %s
    seconds.append(time.process_time() - start)
weights[~t] = control_weights / control_weights.mean()
print(np.median(seconds), *weights)
"""
ENTROPY_CALLS = {
    "empirical_calibration": "peer.calibrate(x[~t], x[t], objective=peer.Objective.ENTROPY)[0]",
    "ebal": "peer.ebal_bin(PCA=False, print_level=-1).ebalance(1 * t, x, x[:, 0])['w'][~t]",
}
ROW_FORMAT = "{:<9} {:>9} {:>7} {:>9}  {:<22} {:>7} {:>7}  {}"


def generate_units(unit_count):
    random = np.random.default_rng(0)
    units = pd.DataFrame(random.normal(size=(unit_count, len(VARIABLES))), columns=VARIABLES)
    logit = units @ np.linspace(-0.4, 0.4, len(VARIABLES)) - 0.75
    treated = 1 * (random.logistic(size=unit_count) < logit)
    return units.assign(id=units.index, treated=treated, outcome=random.normal(size=unit_count))


def measure_cpu_time(function, repeat_count):
    seconds = []
    for _ in range(repeat_count):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds), result


def measure_method(units, method, repeat_count):
    """Return the CPU seconds of the design stage and of the pipeline, and the design."""
    plan = build_plan(
        Study(
            entities={"Unit": {"table": units, "key": "id"}},
            treatment="Unit.treated",
            outcome="Unit.outcome",
            confounders=[f"Unit.{name}" for name in VARIABLES],
            matching={"method": method, **OPTIONS[method]},
        )
    )
    input_seconds, state = measure_cpu_time(lambda: execute_plan(plan, until="scores"), 1)
    seconds, state = measure_cpu_time(
        lambda: execute_plan(plan, until="design", state=state), repeat_count
    )
    return seconds, input_seconds + seconds, state.design


def list_peer_commands(method, peer_python):
    if method in MATCHIT_ARGUMENTS:
        script = MATCHIT_SCRIPT % f"method = '{method}', {MATCHIT_ARGUMENTS[method]}"
        return {"MatchIt": [locate_r_home() / "bin" / "Rscript", "--vanilla", "-e", script]}
    return {
        package: [peer_python, "-c", ENTROPY_SCRIPT % (package, call)]
        for package, call in ENTROPY_CALLS.items()
        if peer_python
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="an interpreter with ebal and empirical-calibration")
    peer_python = parser.parse_args().peer_python
    headings = "Method", "Units", "Design", "Pipeline", "Peer", "Seconds", "Ratio", "Weights"
    print(ROW_FORMAT.format(*headings))
    units, has_mismatch = generate_units(100_000), False
    for method in OPTIONS:
        seconds, total, design = measure_method(units, method, 5)
        for peer, command in list_peer_commands(method, peer_python).items():
            with TemporaryDirectory() as directory:
                units.assign(score=design.scores.logit).to_csv(Path(directory, "units.csv"))
                output = subprocess.check_output(command, cwd=directory, text=True)
            peer_seconds, *weights = map(float, output.split())
            is_equal = np.allclose(design.weights["ATT"], weights, rtol=1e-4)
            has_mismatch |= not is_equal
            times = f"{seconds:.3f}", f"{total:.2f}", peer, f"{peer_seconds:.3f}"
            comparison = f"{peer_seconds / seconds:.1f}x", "equal" if is_equal else "DIFFER"
            print(ROW_FORMAT.format(method, f"{len(units):,}", *times, *comparison), flush=True)
    units = generate_units(1_000_000)
    for method in OPTIONS:
        seconds, total, _ = measure_method(units, method, 1)
        times = f"{seconds:.3f}", f"{total:.2f}"
        print(ROW_FORMAT.format(method, f"{len(units):,}", *times, *[""] * 4), flush=True)
    sys.exit(has_mismatch)


if __name__ == "__main__":
    main()
