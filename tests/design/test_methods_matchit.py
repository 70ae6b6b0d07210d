"""Nearest-neighbour matching, subclassification and coarsened exact matching against MatchIt."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.design.designs import build_flat_design, generate_people_with_scores, run_matchit

NEAREST_CASES = {
    "": {},
    "ratio = 2": {"ratio": 2},
    "ratio = 3, caliper = 0.1": {"ratio": 3, "caliper": 0.1},
    "caliper = 0.05, std.caliper = FALSE": {"caliper": 0.05, "std_caliper": False},
    "caliper = 0.1, discard = 'both'": {"caliper": 0.1, "discard": "both"},
    "replace = TRUE": {"replace": True},
    "replace = TRUE, ratio = 3, caliper = 0.05": {"replace": True, "ratio": 3, "caliper": 0.05},
    "estimand = 'ATC'": {"estimand": "ATC"},
    "estimand = 'ATC', replace = TRUE": {"estimand": "ATC", "replace": True},
    "m.order = 'smallest'": {"m_order": "smallest"},
    "m.order = 'data'": {"m_order": "data"},
    "m.order = 'closest'": {"m_order": "closest"},
    "m.order = 'closest', ratio = 2": {"m_order": "closest", "ratio": 2},
    "exact = ~site": {"exact": "P.site"},
    "mahvars = ~x + z": {"mahvars": ["P.x", "P.z"]},
    "mahvars = ~x + z, replace = TRUE, ratio = 2": {
        "mahvars": ["P.x", "P.z"],
        "replace": True,
        "ratio": 2,
    },
    "mahvars = ~x + z, caliper = 0.3, exact = ~site, ratio = 2": {
        "mahvars": ["P.x", "P.z"],
        "caliper": 0.3,
        "exact": "P.site",
        "ratio": 2,
    },
}
SUBCLASS_CASES = {
    "": {},
    "subclass = 10, estimand = 'ATE'": {"subclass": 10, "estimand": "ATE"},
    "estimand = 'ATC', discard = 'both'": {"estimand": "ATC", "discard": "both"},
    "subclass = c(0.1, 0.5, 0.8)": {"subclass": [0.1, 0.5, 0.8]},
    "subclass = 70": {"subclass": 70},
    "subclass = 70, min.n = 0": {"subclass": 70, "min_n": 0},
    "subclass = 30, min.n = 4, estimand = 'ATE'": {"subclass": 30, "min_n": 4, "estimand": "ATE"},
}
CEM_CASES = {
    "": {"cutpoints": "sturges"},
    "cutpoints = 'scott'": {"cutpoints": "scott"},
    "cutpoints = 'fd', estimand = 'ATC'": {"cutpoints": "fd", "estimand": "ATC"},
    "cutpoints = 'q5', estimand = 'ATE'": {"cutpoints": "q5", "estimand": "ATE"},
    "cutpoints = list(x = c(-1, 0, 0.5), z = 3)": {"cutpoints": {"P.x": [-1, 0, 0.5], "P.z": 3}},
    "cutpoints = list(x = 0, z = 1)": {"cutpoints": {"P.x": 0, "default": 1}},
    "cutpoints = 4, grouping = list(site = list(c('a', 'c')))": {
        "cutpoints": 4,
        "grouping": {"P.site": [["a", "c"]]},
    },
}
PEOPLE = generate_people_with_scores()
ROUNDED_PEOPLE = PEOPLE.round({"x": 1, "z": 1, "p": 2})
SUITES = {
    "nearest": (PEOPLE, "method = 'nearest', distance = s", NEAREST_CASES),
    "subclass": (PEOPLE, "method = 'subclass', distance = s", SUBCLASS_CASES),
    "cem": (ROUNDED_PEOPLE, "method = 'cem', formula = t ~ x + z + site", CEM_CASES),
}


@cache
def run_suite(method):
    table, prefix, cases = SUITES[method]
    calls = [f"{prefix}, {case}".removesuffix(", ") for case in cases]
    return dict(zip(cases, run_matchit(table, calls), strict=True))


def assert_same_design(design, expected, estimand="ATT"):
    np.testing.assert_allclose(design.weights[estimand], expected["weights"], atol=1e-12)
    assert np.array_equal(design.exclusions.indices < 0, design.weights[estimand] > 0)
    if expected["sets"]:
        actual_sets = np.where(design.matched, design.sets, np.nan)
        expected_sets = np.array(expected["sets"], float)
        assert np.array_equal(pd.factorize(actual_sets)[0], pd.factorize(expected_sets)[0])


@pytest.mark.parametrize(
    ("method", "case"), [(method, case) for method, suite in SUITES.items() for case in suite[2]]
)
def test_weights_and_sets_equal_matchit(method, case):
    table, _, cases = SUITES[method]
    design = build_flat_design(table, ("x", "z", "site"), method=method, **cases[case])
    assert_same_design(design, run_suite(method)[case], cases[case].get("estimand", "ATT"))


def test_equal_scores_are_resolved_as_in_matchit():
    cases = {
        "method = 'nearest'": {"method": "nearest"},
        "method = 'nearest', replace = TRUE": {"method": "nearest", "replace": True},
        "method = 'subclass'": {"method": "subclass"},
    }
    # These logits have no equal differences, which rounding would resolve differently in R.
    table = ROUNDED_PEOPLE.assign(p=ROUNDED_PEOPLE.p**1.1)
    results = run_matchit(table, [f"{case}, distance = s" for case in cases])
    for options, expected in zip(cases.values(), results, strict=True):
        assert_same_design(build_flat_design(table, **options), expected)
