"""Build designs for the tests of the design methods."""

import numpy as np
from scipy.special import expit

from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from tests.live_r import run_r
from tests.studies import build_flat_study, generate_people


def run_design(study):
    """Return the pipeline's state after the design stage. Units are sorted by key."""
    return execute_plan(build_plan(study), until="design")


def build_flat_design(table, confounders=("x", "z"), **matching):
    """Use the column `p`, if there is one, as the score."""
    propensity = {"scores": "P.p"} if "p" in table else {}
    study = build_flat_study(table, confounders, matching=matching, propensity=propensity)
    return run_design(study).design


def generate_people_with_scores(unit_count=400, seed=0):
    table = generate_people(unit_count, seed)
    site = np.random.default_rng(seed).choice(list("abcd"), unit_count)
    return table.assign(p=expit(0.7 * table.x - 0.4 * table.z - 0.5), site=site)


def run_matchit(table, calls):
    """Return MatchIt's weights and sets for each string of arguments in `calls`."""
    arguments = ", ".join(f"fit({call})" for call in calls)
    return run_r(
        f"""
        fit <- function(..., formula = t ~ x + z) {{
          m <- suppressWarnings(MatchIt::matchit(formula, d, ...))
          list(weights = unname(m$weights), sets = as.integer(m$subclass))
        }}
        s <- if (!is.null(d$p)) qlogis(d$p)
        list({arguments})
        """,
        d=table,
    )


def count_reasons(design):
    return design.exclusions.format_reasons().value_counts().to_dict()


def compute_weighted_difference(values, treated, weights):
    treated = np.asarray(treated) == 1
    treated_mean, control_mean = (
        np.average(np.asarray(values, float)[group], axis=0, weights=weights[group])
        for group in (treated, ~treated)
    )
    return treated_mean - control_mean
