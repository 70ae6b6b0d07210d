"""A study's numbers beside those of the textbook recipe in plain R."""

import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rpsm_bridge.bridge.locate import locate_r_file, locate_r_home
from rpsm_bridge.data.writing import write_csv
from rpsm_bridge.design.methods.optimal import select_mahalanobis_inputs
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.errors import BridgeError, LimitError, StudyError
from rpsm_bridge.estimation.estimators.within_sets import fit_within_set_effect
from rpsm_bridge.estimation.variance import build_estimate
from rpsm_bridge.matching.sizes import SetSizes
from rpsm_bridge.pipeline.execute import PipelineState, execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.plan.types import DesignSpec
from rpsm_bridge.report.text import format_paragraph, format_table
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.runtime.progress import time_stage
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.study import Study
from rpsm_bridge.variables.features import encode_blocks, iterate_features

MAX_PAIRS = 30_000_000
MAX_UNITS = 20_000
TOLERANCE = 1e-6


class Comparison(NamedTuple):
    quantity: str
    actual: str
    expected: str
    agrees: bool


@dataclass(frozen=True)
class Verification:
    rows: list[Comparison]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(row.agrees for row in self.rows)

    def format_summary(self) -> str:
        rows = [[*row[:3], "ok" if row.agrees else "MISMATCH"] for row in self.rows]
        conclusion = "Plain R agrees." if self.passed else "Plain R disagrees. Please report it."
        parts = (
            format_table([["", "rpsm_bridge", "Plain R", ""], *rows]),
            *map(format_paragraph, self.notes),
        )
        return "\n\n".join([*parts, conclusion])


def verify_against_r(study: Study, directory: Path) -> Verification:
    """`directory` receives the files that the R script reads and writes."""
    if not isinstance(study.outcome, str) or study.sampling_weights:
        raise StudyError(
            "`rpsm verify` needs an `outcome`, and neither survival nor `sampling_weights`."
        )
    plan = build_plan(study)
    if (method := study.matching.method) not in ("full", "pair"):
        raise StudyError(f"`rpsm verify` checks optimal matching only, not `method: {method}`.")
    state = execute_plan(plan, until="dataset")
    _check_size(state.dataset.units.treated)
    state = execute_plan(plan, until="effects", state=state)
    _write_inputs(plan.design, state, directory)
    with time_stage("Plain R"):
        return _compare_results(state, _run_reference(directory))


def _check_size(treated: np.ndarray) -> None:
    pairs = int((treated == 1).sum()) * int((treated == 0).sum())
    if pairs > MAX_PAIRS or len(treated) > MAX_UNITS:
        raise LimitError(
            f"This study is too large for dense matching in R: {len(treated):,} units and "
            f"{pairs:,} treated-control pairs, against limits of {MAX_UNITS:,} and {MAX_PAIRS:,} "
            "(about 8 GB). Verify a part of the data instead."
        )


def _write_inputs(spec: DesignSpec, state: PipelineState, directory: Path) -> None:
    sample, design, options = state.sample, state.design, spec.matching
    covariates, units = sample.covariates, sample.exclusions.retained_units
    values = {feature.name: feature.values[units] for feature in iterate_features(covariates)}
    short_names = {name: f"x{number}" for number, name in enumerate(values, 1)}
    points = select_mahalanobis_inputs(options.mahvars, covariates, units)
    codes = np.array([*(reason.code for reason in design.exclusions.reasons), ""])
    reason_codes = codes[design.exclusions.indices[units]]
    term_logit, tested_outcome = np.zeros((2, len(sample.treated)))
    if design.scores.fit.term_logit is not None:
        term_logit[sample.modelled_units] = design.scores.fit.term_logit
    if not (effects := state.effects[0]).imputed:
        tested_outcome[design.matched] = effects.tested_outcome
    frame = {
        "term_logit": term_logit[units],
        "tested_outcome": tested_outcome[units],
        "treated": sample.treated[units] * 1,
        "outcome": state.dataset.units.outcomes[0][units],
        "actual_score": design.scores.logit[units],
        "actual_set": np.where(design.matched, design.sets, np.nan)[units],
        "is_candidate": 1 * (reason_codes != ReasonCode.OUTSIDE_SUPPORT),
        "surplus": 1 * np.isin(reason_codes, [ReasonCode.SURPLUS, ReasonCode.STRATUM_MISSING]),
        "stratum": np.zeros(len(units), int)
        if sample.strata is None
        else sample.strata.codes[units],
        **{short_names[name]: column for name, column in values.items()},
        **{
            f"id{k}": column
            for k, column in enumerate(encode_blocks(covariates, units).values(), 1)
        },
        **{f"m{k}": column for k, column in enumerate(() if points is None else points.T, 1)},
    }
    sizes = SetSizes.from_options(options)
    min_ratio, max_ratio = sizes.min_controls / sizes.max_treated, sizes.max_controls
    if sizes.is_transposed:
        min_ratio, max_ratio = 1 / max_ratio, 1 / min_ratio if min_ratio else math.inf
    settings = {
        "fit_scores": int(not spec.propensity.scores and spec.propensity.classifier is None),
        "caliper": math.inf if (width := design.caliper_width) is None else width,
        "min_controls": min_ratio * (1 + 1e-9 * (min_ratio < 1)),
        "max_controls": max_ratio,
        "pairs": int(options.method == "pair"),
    }
    write_csv(pd.DataFrame(frame), directory / "units.csv")
    write_csv(pd.DataFrame([settings]), directory / "settings.csv")
    write_csv(
        pd.DataFrame({"column": short_names.values(), "covariate": short_names.keys()}),
        directory / "names.csv",
    )


def _run_reference(directory: Path) -> dict[str, float]:
    home = locate_r_home()
    command = [
        home / "bin" / "Rscript",
        "--no-init-file",
        locate_r_file("reference.R"),
        directory.resolve(),
    ]
    environment = {**os.environ, "R_HOME": str(home)}
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, check=False
    )
    if process.returncode:
        raise BridgeError(f"The plain R script stopped:\n{process.stderr.strip()[-1000:]}")
    results = pd.read_csv(directory / "results.csv", header=None, index_col=0)
    return results[1].to_dict()


def _compare_results(state: PipelineState, r: dict[str, float]) -> Verification:
    design = state.design
    outcome = state.dataset.units.outcomes[0][design.matched]
    sets = MatchedSets(design.sets[design.matched], state.sample.treated[design.matched])
    fit = fit_within_set_effect(sets, outcome, classical_errors=True)
    test = build_estimate(fit, alpha=0.05)
    total, candidate_count = design.total_distance, len(state.sample.exclusions.retained_units)
    rows, notes = [], []
    if math.isnan(r["probability_gap"]):
        notes.append("The scores are not from logistic regression, so R took them as given.")
    else:
        for scale in ("logit", "probability"):
            gap = r[f"{scale}_gap"]
            rows.append(
                Comparison(f"Scores: largest gap in {scale}", "", f"{gap:.1e}", gap < TOLERANCE)
            )
        if uncompared := candidate_count - int(r["compared"]):
            notes.append(
                f"For {format_count(uncompared, 'unit')}, a block or a covariate makes treatment "
                "all but certain. Such a logit is not finite, so R matched them on ours."
            )
    # R's scores may differ from ours by the gap, and each pair's distance by twice that.
    slack = 2 * min(r["logit_gap"], TOLERANCE) * len(outcome)
    no_worse = r["actual_total"] <= r["r_total"] * (1 + TOLERANCE) + slack
    rows.append(
        Comparison(
            "Total distance: no worse than R's sets",
            f"{total:.9g}",
            f"{r['r_total']:.9g}",
            no_worse,
        )
    )
    same = {
        "Units matched": (len(outcome), r["r.matched"], 0.0),
        "Our sets: total distance": (total, r["actual_total"], slack),
        "Our sets: estimate": (test.estimate, r["actual.estimate"], 1e-9 * (test.std_error or 0)),
        "Our sets: classical error": (test.std_errors.get("classical"), r["actual.classical"], 0.0),
        "Our sets: clustered error": (test.std_errors.get("clustered"), r["actual.clustered"], 0.0),
        "Our sets: classical p": (test.p_value, r["actual.p_value"], 1e-100),
    }
    effects = state.effects[0]
    if effects.primary.term == "adjusted" and not effects.imputed:
        margin = 1e-9 * (test.std_error or 0)
        same["Our sets: adjusted estimate"] = (effects.primary.estimate, r["adjusted"], margin)
        notes.append("R took the selected score terms and the outcome model's fit as given.")
    rows += [
        Comparison(
            name,
            f"{actual:.9g}",
            f"{expected:.9g}",
            math.isclose(actual, expected, rel_tol=TOLERANCE, abs_tol=margin),
        )
        for name, (actual, expected, margin) in same.items()
        if actual is not None
    ]
    moved = abs(r["r.estimate"] - r["actual.estimate"])
    notes.append(
        "Several matchings can share the smallest total distance, so R's sets need not be ours. "
        f"On R's own sets the estimate is {r['r.estimate']:.6g}: it moves by {moved:.3g}"
        + (f", or {moved / test.std_error:.2f} standard errors." if test.std_error else ".")
    )
    return Verification(rows, notes)
