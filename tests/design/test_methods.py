"""Options, exclusions and errors of the design methods."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge import DesignError, LimitError, StudyError
from rpsm_bridge.design.methods import DESIGN_METHODS
from rpsm_bridge.design.methods.greedy import GreedyProblem, match_greedily
from rpsm_bridge.runtime.reasons import ReasonCode
from rpsm_bridge.study.matching import METHOD_OPTIONS, MatchingOptions, OptimalMatchingOptions
from tests.design.designs import (
    build_flat_design,
    compute_weighted_difference,
    count_reasons,
    generate_people_with_scores,
    run_design,
)
from tests.studies import build_demo_study, build_flat_study

PEOPLE = generate_people_with_scores()
VALID_OPTIONS = [
    {"method": "nearest", "caliper": 0.1, "mahvars": "User.Age"},
    {"method": "nearest", "ratio": 2, "replace": True, "estimand": "atc"},
    {"method": "nearest", "m_order": "random", "exact": "[User, From, Hometown].id"},
    {"method": "subclass", "subclass": ["0.25", "0.5"], "discard": "both"},
    {"method": "cem", "cutpoints": {"default": "1", "User.Age": ["30", "40"]}},
    {"method": "entropy", "estimand": "ATE"},
]


def test_registry_lists_the_methods_that_have_options():
    assert DESIGN_METHODS.keys() == METHOD_OPTIONS.keys()


@pytest.mark.parametrize("options", VALID_OPTIONS)
def test_options_survive_json_round_trip(options):
    parsed = MatchingOptions(**options)
    assert MatchingOptions.model_validate_json(parsed.model_dump_json()) == parsed


@pytest.mark.parametrize("options", VALID_OPTIONS)
def test_relational_unit_has_either_a_weight_or_a_reason(options):
    state = run_design(build_demo_study(1500, matching=options))
    design, treated = state.design, state.sample.treated
    assert design.primary_estimand == options.get("estimand", "ATT").upper()
    assert design.weights.keys() == {"ATT", "ATC", "ATE", "ATO"}
    assert np.array_equal(design.matched, design.exclusions.indices < 0)
    for estimand, weights in design.weights.items():
        reason = design.unsupported.get(estimand)
        if reason and reason.code == ReasonCode.ESTIMAND_NOT_TARGETED:
            assert not weights.any()
            continue
        assert np.array_equal(weights > 0, design.matched)
        for group in (treated, ~treated):
            assert weights[group & design.matched].mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "genetic"}, "should be one of full, pair, nearest"),
        ({"estimand": "ATT"}, "`estimand` does not apply to `method: full`.*effects.estimands"),
        ({"method": "pair", "replace": True}, "`replace` does not apply"),
        ({"method": "cem", "caliper": 0.2}, "`caliper` does not apply"),
        ({"method": "entropy", "exact": "P.x"}, "`exact` does not apply"),
        ({"method": "subclass", "cutpoints": 3}, "`cutpoints` does not apply"),
        ({"method": "nearest", "max_controls": 3}, "`max_controls` does not apply"),
        ({"method": "nearest", "estimand": "ATE"}, "targets the ATT or the ATC"),
        ({"method": "nearest", "replace": True, "m_order": "data"}, "`m_order` has no effect"),
        *(
            ({"method": "subclass", "subclass": value}, "matching.subclass: must be a number")
            for value in (1, 2.5, "many", [], [0, 1], [0.5, 2], [float("nan")], 10**9)
        ),
        *(
            ({"method": "cem", "cutpoints": value}, "matching.cutpoints: .* number of bins")
            for value in (-1, 2.5, True, "q1", "wide", [], [1, "inf"], 10**9, {"P.x": {"a": 1}})
        ),
        ({"method": "cem", "grouping": {"P.site": ["a", "b"]}}, "a list for each group"),
        ({"method": "cem", "grouping": {"P.site": [["a"], ["a"]]}}, "a level twice"),
    ],
)
def test_invalid_option_raises_study_error(options, message):
    with pytest.raises(StudyError, match=message):
        build_flat_study(PEOPLE, matching=options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "cem", "cutpoints": {"P.xx": 3}}, StudyError, r"Did you mean '\[P\].x'"),
        ({"method": "cem", "cutpoints": {"P.site": 3}}, StudyError, "not a numeric covariate"),
        ({"method": "cem", "grouping": {"P.site": [["a", "e"]]}}, StudyError, "lists 'e'"),
        ({"method": "cem", "cutpoints": {"P.z": 0}}, DesignError, r"split by \[P\].z"),
        ({"method": "cem", "cutpoints": 90}, DesignError, r"Only \d+ units are in a cell"),
        ({"method": "nearest", "replace": True, "ratio": 200}, DesignError, "logits still differ"),
        ({"method": "nearest", "caliper": 0}, DesignError, "Widen `matching.caliper`"),
        ({"method": "nearest", "exact": "P.x"}, DesignError, "stratum has one treatment group"),
        ({"method": "subclass", "min_n": 50}, DesignError, "need 300 treated units"),
    ],
)
def test_infeasible_design_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        build_flat_design(PEOPLE, ("x", "z", "site"), **options)


def read_cem_table(path):
    return pd.read_csv(path).rename(columns={"treated": "t", "re78": "y"})


def test_cem_default_reproduces_published_effect(public_data):
    table = read_cem_table(public_data / "lalonde" / "cem_ll.csv")
    design = build_flat_design(table, table.columns.drop(["id", "t", "y"]), method="cem")
    assert np.bincount(table.t[design.matched]).tolist() == [222, 163]
    effect = compute_weighted_difference(table.y, table.t, design.weights["ATT"])
    assert (design.primary_estimand, round(effect, 6)) == ("ATT", 550.962564)


def test_cem_default_reproduces_published_counts_with_a_category(public_data):
    table = read_cem_table(public_data / "lalonde" / "cem_lelonde.csv").dropna()
    design = build_flat_design(table, table.columns.drop(["id", "t", "y"]), method="cem")
    assert np.bincount(table.t[design.matched]).tolist() == [95, 84]


def test_cem_matches_undefined_values_only_together():
    table = PEOPLE.assign(x=PEOPLE.x.where(PEOPLE.id % 5 > 0))
    design = build_flat_design(table, ["x"], method="cem", cutpoints=3)
    assert np.array_equal(design.sets == design.sets[0], table.x.isna())


def test_cem_cut_points_of_a_variable_apply_to_its_aggregates():
    variable = "[User, Friends, User].Age"
    cutpoints = {"default": 1, variable: [35], f"max({variable})": 1}
    study = build_demo_study(hops=2, blocking=False, aggregates=["mean", "min", "max"])
    state = run_design(study.replace(matching={"method": "cem", "cutpoints": cutpoints}))
    frame = pd.DataFrame({column.name: column.values for column in state.covariates.columns})
    is_uniform = (frame >= 35)[state.design.matched].groupby(
        state.design.sets[state.design.matched]
    ).nunique().max() == 1
    assert [is_uniform[f"{name}({variable})"] for name in ("mean", "min", "max")] == [1, 1, 0]


def test_nearest_gives_every_unmatched_unit_its_reason():
    logit = np.array([0, 0.01, 0.03, 1, 1.01, 1.03, 3, -3, 0, 0])
    table = pd.DataFrame({"id": range(10), "t": [1, 0, 0, 1, 1, 0, 1, 0, 1, 0], "x": logit})
    table = table.assign(y=table.id, p=1 / (1 + np.exp(-logit)), site=[*"aaaaaaaab", None])
    options = {"caliper": 0.1, "std_caliper": False, "exact": "P.site"}
    design = build_flat_design(table, ["x"], method="nearest", **options)
    reasons = design.exclusions.reasons
    assert [reasons[index].code if index >= 0 else None for index in design.exclusions.indices] == [
        *(None, None, ReasonCode.UNPAIRED, ReasonCode.SURPLUS, None, None),
        *(ReasonCode.OUTSIDE_CALIPER, ReasonCode.OUTSIDE_CALIPER),
        *(ReasonCode.ONE_GROUP_STRATUM, ReasonCode.STRATUM_MISSING),
    ]
    assert design.total_distance == pytest.approx(0.03)


def test_nearest_random_order_depends_only_on_the_seed():
    study = build_flat_study(PEOPLE, matching={"method": "nearest", "m_order": "random"})
    first, second, third = (run_design(study.replace(seed=seed)).design.sets for seed in (1, 1, 2))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, third)


def test_nearest_past_comparison_limit_raises_limit_error(monkeypatch):
    monkeypatch.setattr("rpsm_bridge.design.methods.greedy.MAX_COMPARISONS", 10_000)
    with pytest.raises(LimitError, match="Add a caliper"):
        build_flat_design(PEOPLE, method="nearest", mahvars=["P.x", "P.z"])


@given(st.integers(0, 10_000), st.integers(1, 4), st.booleans(), st.booleans(), st.booleans())
def test_greedy_search_equals_brute_force(seed, ratio, with_replacement, has_points, has_caliper):
    random = np.random.default_rng(seed)
    score, points = random.normal(size=30), random.normal(size=(30, 3))
    is_focal, stratum = np.arange(30) < 10, random.integers(0, 3, 30)
    caliper, order = 0.5 if has_caliper else np.inf, random.permutation(10)
    gaps = np.abs(score[:, None] - score)
    distances = np.linalg.norm(points[:, None] - points, axis=2) if has_points else gaps.copy()
    distances[(gaps > caliper) | (stratum[:, None] != stratum) | is_focal] = np.inf
    expected = set()
    for unit in np.tile(order, ratio):
        if np.isfinite(distances[unit, partner := distances[unit].argmin()]):
            expected.add((unit, partner))
            distances[unit if with_replacement else slice(None), partner] = np.inf
    problem = GreedyProblem(
        score=score,
        points=points if has_points else None,
        is_focal=is_focal,
        stratum=stratum,
        caliper=caliper,
    )
    match = match_greedily(problem, order, ratio, with_replacement=with_replacement)
    assert set(zip(match.focal, match.partner, strict=True)) == expected


@pytest.mark.parametrize("order", [None, np.arange(100)], ids=["closest first", "given order"])
def test_greedy_match_is_independent_of_the_kernel_call_length(monkeypatch, order):
    problem = GreedyProblem(
        score=np.random.default_rng(0).normal(size=300).round(2),
        points=None,
        is_focal=np.arange(300) < 100,
        stratum=np.zeros(300, int),
        caliper=0.2,
    )
    expected = match_greedily(problem, order, 2, with_replacement=False)
    monkeypatch.setattr("rpsm_bridge.design.methods.greedy.STEPS_PER_CALL", 1)
    actual = match_greedily(problem, order, 2, with_replacement=False)
    np.testing.assert_equal(vars(actual), vars(expected))


def test_subclass_with_one_group_is_excluded_without_min_n():
    design = build_flat_design(PEOPLE, method="subclass", subclass=70, min_n=0)
    assert count_reasons(design) == {"subclass has one treatment group": (~design.matched).sum()}


@pytest.mark.parametrize("method", ["nearest", "subclass", "cem", "entropy"])
def test_optimal_options_reject_other_methods(method):
    with pytest.raises(ValueError, match="'full' or 'pair'"):
        OptimalMatchingOptions(method=method)
