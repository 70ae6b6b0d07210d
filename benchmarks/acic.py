"""Accuracy of the default ATT on the 77 settings of the ACIC 2016 competition, beside BART."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import print_header, print_row

from rpsm_bridge import DesignError, LimitError, Study, run

type Estimate = dict[str, float]

METHOD = "rpsm_bridge"
SETTING_COLUMNS = ("Setting", "Method", "True ATT", "Estimate", "95% interval", "Error", "Seconds")
SUMMARY_COLUMNS = (
    "Method",
    "Settings",
    "Refused",
    "RMSE",
    "95% coverage",
    "Seconds",
    "CPU seconds",
)


def estimate_att(covariates: pd.DataFrame, treatment: pd.Series, outcome: pd.Series) -> Estimate:
    """Return the ATT, its 95% interval and the time. A refusal gives NaN estimates."""
    study = Study(
        entities={
            "Unit": {"table": covariates.assign(z=treatment, y=outcome).reset_index(), "key": "id"}
        },
        treatment="Unit.z",
        outcome="Unit.y",
        confounders=[f"Unit.{name}" for name in covariates],
        effects={"estimands": ["ATT"]},
        alpha=0.05,
    )
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    estimate = dict.fromkeys(("estimate", "conf_low", "conf_high"), np.nan)
    with suppress(DesignError, LimitError):
        estimate = (
            run(study, diagnostics=False).tidy().set_index("term").loc["ATT", [*estimate]].to_dict()
        )
    return estimate | {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
    }


def estimate_bart_att(interpreter: Path, directory: Path, setting: int) -> Estimate:
    command = [interpreter, Path(__file__).with_name("acic_bart.py"), directory, str(setting)]
    estimate: Estimate = json.loads(subprocess.check_output(command).splitlines()[-1])
    return estimate


def score_estimate(estimate: Estimate, truth: pd.Series, method: str) -> Estimate:
    """Print one setting's row, and return `estimate` with its error in outcome SDs."""
    true_att, low, high = truth.sample_att, estimate["conf_low"], estimate["conf_high"]
    error = (estimate["estimate"] - true_att) / truth.outcome_sd
    numbers = f"{true_att:.3f}", f"{estimate['estimate']:.3f}", f"{low:.3f} to {high:.3f}"
    print_row([truth.name, method, *numbers, f"{error:.4f}", f"{estimate['seconds']:.1f}"])
    return estimate | {"error": error, "is_covered": low <= true_att <= high}


def print_summary_row(method: str, scores: list[Estimate]) -> None:
    """A setting without an interval counts as refused and as not covered. Times are means."""
    table = pd.DataFrame(scores)
    accuracy = f"{np.sqrt((table.error**2).mean()):.4f}", f"{table.is_covered.mean():.0%}"
    times = f"{table.seconds.mean():.2f}", f"{table.cpu_seconds.mean():.2f}"
    print_row([method, len(table), table.conf_low.isna().sum(), *accuracy, *times])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has covariates.csv, outcomes.csv, truth.csv")
    parser.add_argument("--settings", type=int, nargs="+", metavar="K", help="default: all")
    parser.add_argument(
        "--bart-settings",
        type=int,
        default=0,
        metavar="N",
        help="fit BART to N evenly spaced settings",
    )
    parser.add_argument(
        "--bart-python",
        type=Path,
        default=Path(sys.executable),
        help="an interpreter with stochtree",
    )
    options = parser.parse_args()
    covariates, outcomes, truths = (
        pd.read_csv(options.directory / f"{name}.csv", index_col=0)
        for name in ("covariates", "outcomes", "truth")
    )
    settings = options.settings or truths.index.tolist()
    if not 0 <= options.bart_settings <= len(settings):
        parser.error(f"--bart-settings must be from 0 to {len(settings)}")
    bart_indices = np.linspace(0, len(settings), options.bart_settings, endpoint=False, dtype=int)
    # Start R and load the kernels outside the timed runs, as BART's time excludes its imports.
    estimate_att(covariates.iloc[:, :8], outcomes.z_1, outcomes.y_1)
    scores, bart_scores = [], []
    print_header(SETTING_COLUMNS)
    for index, setting in enumerate(settings):
        estimate = estimate_att(covariates, outcomes[f"z_{setting}"], outcomes[f"y_{setting}"])
        scores.append(score_estimate(estimate, truths.loc[setting], METHOD))
        if index in bart_indices:
            estimate = estimate_bart_att(options.bart_python, options.directory, setting)
            bart_scores.append(score_estimate(estimate, truths.loc[setting], "BART"))
    print("\nErrors are in outcome standard deviations, and times are per setting.\n")
    print_header(SUMMARY_COLUMNS)
    print_summary_row(METHOD, scores)
    if bart_scores:
        print_summary_row(f"{METHOD}, BART's settings", [scores[index] for index in bart_indices])
        print_summary_row("BART", bart_scores)


if __name__ == "__main__":
    main()
