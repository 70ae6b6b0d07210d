"""`fullmatch` beside MatchIt, optmatch and the baseline version, and its growth with the units.

`RPSM_BASELINE` is the source directory of the baseline version.
"""

import math
import os
import sys
from pathlib import Path

import matching_case
import numpy as np
import pandas as pd
from measure import Row, call_in_subprocess, measure_command, measure_function, measure_r_recipe
from scipy.spatial.distance import cdist

from rpsm_bridge import fullmatch
from rpsm_bridge.matching import distances
from rpsm_bridge.matching.euclidean import whiten_points

VARIABLES = [f"x{index}" for index in range(5)]
PEER_CASES = {
    "matchit": lambda units: {},
    "caliper": lambda units: {"caliper": 0.2},
    "exact": lambda units: {"exact": units.stratum},
    "mahalanobis": lambda units: {"mahvars": units[VARIABLES]},
    "max_controls": lambda units: {"max_controls": 10},
}
GROWTH_CASES = (
    "min_controls 2",
    "max_controls 6",
    "Pairs",
    "max_controls 6, ties",
    "Pairs, caliper",
)
DENSE_UNIT_COUNT = 2_000
MAX_TIME_RATIO = 15


def draw_units(unit_count):
    """About 35% are treated, by a logistic model on five normal covariates."""
    generator = np.random.default_rng(0)
    units = pd.DataFrame(generator.normal(size=(unit_count, 5)), columns=VARIABLES)
    score = units @ [0.6, -0.5, 0.4, 0.3, -0.2] - 0.75
    treated = 1 * (generator.logistic(size=unit_count) < score)
    return units.assign(score=score, treated=treated, stratum=generator.integers(0, 10, unit_count))


def measure_peer_case(case, unit_count):
    def match_units(units):
        return fullmatch(units.score, units.treated, **PEER_CASES[case](units)).total_distance

    match_units(draw_units(500))
    units = draw_units(unit_count)
    return measure_function(lambda: match_units(units))


def measure_case(case, unit_count, source_directory=Path(__file__).parents[1]):
    measurement = measure_command(
        "env",
        f"PYTHONPATH={source_directory}",
        sys.executable,
        matching_case.__file__,
        case,
        unit_count,
    )
    seconds, total_distance = map(float, measurement.result.split())
    return measurement._replace(seconds=seconds, result=total_distance)


def compare_with_dense_matrix(case):
    """Return whether the reductions for large inputs give the total of a small dense matrix."""
    distances.MAX_DIRECT_COMPARISONS = distances.MAX_DIRECT_WINDOW_SIZE = 0
    score, treated, options = matching_case.draw_case(case, DENSE_UNIT_COUNT)
    actual = fullmatch(score, treated, **options).total_distance
    mahvars = options.pop("mahvars", None)
    points = score[:, None] if mahvars is None else whiten_points(mahvars, treated)
    matrix = cdist(points[treated], points[~treated])
    caliper_width = options.pop("caliper", np.inf) * score.std(ddof=1)
    matrix[np.abs(score[treated, None] - score[~treated]) > caliper_width] = np.inf
    return math.isclose(actual, fullmatch(matrix, **options).total_distance)


def generate_growth_rows():
    for case in GROWTH_CASES:
        small, large = measure_case(case, 20_000), measure_case(case, 200_000)
        time_limit = small._replace(seconds=MAX_TIME_RATIO * small.seconds)
        agrees = call_in_subprocess(compare_with_dense_matrix, case)
        yield Row(
            f"{case}, 200,000", f"{MAX_TIME_RATIO} runs of 20,000", large, time_limit, 1, agrees
        )


def generate_mahalanobis_rows():
    case = "Mahalanobis on 20"
    small, large = measure_case(case, 5_000), measure_case(case, 50_000)
    agrees = call_in_subprocess(compare_with_dense_matrix, case)
    # The baseline refuses this input, so the target is only that it runs.
    yield Row(f"{case}, 50,000", "1 run of 5,000", large, small, 0, agrees)
    case = "Mahalanobis on 5, caliper"
    actual = measure_case(case, 200_000)
    expected = measure_case(case, 200_000, os.environ["RPSM_BASELINE"])
    agrees = math.isclose(actual.result, expected.result, rel_tol=1e-7)
    yield Row(f"{case}, 200,000", "Version 0.1.0", actual, expected, 5, agrees)


def generate_peer_rows(directory):
    for name, peer, case, unit_count, target in (
        ("fullmatch", "MatchIt", "matchit", 10_000, 2_000),
        ("Caliper of 0.2 SD", "sparse optmatch", "caliper", 10_000, 50),
        ("10 exact strata", "sparse optmatch", "exact", 10_000, 50),
        ("Mahalanobis on 5", "dense optmatch", "mahalanobis", 10_000, 20),
        ("max_controls 10", "dense optmatch", "max_controls", 5_000, 3),
    ):
        draw_units(unit_count).to_csv(directory / "units.csv", index=False)
        actual = call_in_subprocess(measure_peer_case, case, unit_count)
        expected = measure_r_recipe(case, directory / "units.csv")
        # optmatch guarantees a total within 0.001 per unit of the optimum.
        agrees = -1e-9 <= expected.result - actual.result <= 0.001 * unit_count
        yield Row(f"{name}, {unit_count:,} units", peer, actual, expected, target, agrees)
        if case == "matchit":
            large = call_in_subprocess(measure_peer_case, case, 1_000_000)
            yield Row("fullmatch, 1,000,000 units", "MatchIt at 10,000", large, expected, 10, None)


def generate_rows(_tables, directory):
    yield from generate_growth_rows()
    yield from generate_mahalanobis_rows()
    yield from generate_peer_rows(directory)
