"""The interface of `fullmatch`: options, exclusions, ties and invalid input."""

import numpy as np
import pandas as pd
import pytest

from rpsm_bridge import DataError, DesignError, LimitError, StudyError, fullmatch
from rpsm_bridge.matching import batches

RAW_CALIPER = {"std_caliper": False}


def list_set_sizes(match, treated):
    table = pd.crosstab(match.sets, np.asarray(treated, bool))
    return sorted(zip(table[True], table[False], strict=True))


def test_sets_follow_the_inputs_index_and_order():
    score = pd.Series([0.1, 0.9, 1.0, 0.2], index=[30, 10, 40, 20])
    match = fullmatch(score, pd.Series([0, 1, 0, 1], index=score.index))
    assert match.sets.index.tolist() == [30, 10, 40, 20]
    assert match.sets[30] == match.sets[20] != match.sets[10] == match.sets[40]


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 0, 2, 3]])
def test_nearest_pairs_at_any_scale(scale, order):
    score = pd.Series([0.0100, 0.0104, 0.0101, 0.0103])[order] * scale
    sets = fullmatch(score, [1, 1, 0, 0]).sets
    assert sets[0] == sets[2] != sets[1] == sets[3]


@pytest.mark.parametrize("as_matrix", [False, True])
def test_caliper_exclusions_have_a_reason(as_matrix):
    score = np.abs(np.subtract.outer([0, 9], [0.1, 5])) if as_matrix else [0, 9, 0.1, 5]
    match = fullmatch(score, [1, 1, 0, 0], caliper=0.5, **RAW_CALIPER)
    assert match.sets.isna().tolist() == [False, True, False, True]
    assert set(match.excluded.dropna()) == {"no partner within the caliper"}


def test_caliper_width_is_in_standard_deviations():
    score = np.arange(10.0)
    match = fullmatch(score, score % 2, caliper=0.5)
    assert match.caliper_width == pytest.approx(0.5 * score.std(ddof=1))


def test_infeasible_max_controls_error_names_a_feasible_value():
    score, treated = [0, 1, 0.1, 0.2, 0.3, 0.35, 0.4, 1.2], [1, 1, 0, 0, 0, 0, 0, 0]
    with pytest.raises(DesignError, match="`max_controls: 3` would hold"):
        fullmatch(score, treated, max_controls=2)
    with pytest.raises(DesignError, match="`max_controls: 5` would hold"):
        fullmatch(score, treated, max_controls=2, caliper=0.5, **RAW_CALIPER)
    match = fullmatch(score, treated, max_controls=2, drop_surplus=True)
    assert match.excluded.dropna().index.tolist() == [4, 5]


def test_infeasibility_error_names_the_stratum():
    with pytest.raises(DesignError, match=r"in stratum 'b'.*`min_controls: 1/2`"):
        fullmatch([0, 1, 2, 3, 4], [1, 0, 1, 1, 0], exact=list("aabbb"), min_controls=1)


def test_infeasible_min_controls_error_gives_counts():
    with pytest.raises(DesignError, match="4 controls are needed and 3 exist"):
        fullmatch([0, 1, 2, 3, 4], [1, 1, 0, 0, 0], min_controls=2)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_fractional_max_controls_makes_treated_units_share_a_control(as_matrix):
    score, treated = np.array([0, 1, 2, 9, 1, 8]), np.arange(6) < 4
    argument = np.abs(score[:4, None] - score[4:]) if as_matrix else score
    match = fullmatch(argument, treated, max_controls=0.5)
    assert (list_set_sizes(match, treated), match.total_distance) == ([(2, 1), (2, 1)], 8)


def test_infeasible_fractional_max_controls_error_names_the_right_group():
    with pytest.raises(DesignError, match=r"for 2 controls, 4 treated units .* `max_controls`"):
        fullmatch([0, 1, 2, 3, 4], [1, 1, 1, 0, 0], max_controls=0.5)


def test_single_treated_unit_gets_all_controls():
    assert fullmatch([0, 1, 2, 3, 4], [0, 0, 1, 0, 0], caliper=5).total_distance == 6


def test_unmatchable_unit_does_not_exclude_its_stratum():
    match = fullmatch([0, 50, 0.1, 0.2], [1, 1, 0, 0], exact=[7] * 4, caliper=1, **RAW_CALIPER)
    assert match.sets.isna().tolist() == [False, True, False, False]


def test_strata_exclusions_have_distinct_reasons():
    match = fullmatch([0, 1, 2, 3], [1, 0, 1, 0], exact=["a", "a", "b", None])
    assert match.excluded.tolist()[2:] == [
        "exact stratum has one treatment group",
        "exact-matching value is missing",
    ]


@pytest.mark.parametrize(
    ("discard", "expected"), [("both", [0, 5]), ("treated", [5]), ("control", [0])]
)
def test_discard_excludes_units_outside_common_support(discard, expected):
    match = fullmatch([0, 1, 2, 3, 4, 5], [0, 1, 0, 1, 0, 1], discard=discard)
    assert match.excluded[match.excluded == "outside common support"].index.tolist() == expected


def test_arc_limit_is_checked_before_allocation():
    treated = np.arange(100_000) % 4 < 2
    with pytest.raises(LimitError, match=r"2,500,000,000 .* caliper or exact strata"):
        fullmatch(None, treated, mahvars=np.random.default_rng(0).random(100_000), method="pair")


def test_component_limit_raises_limit_error(monkeypatch):
    monkeypatch.setattr(batches, "MAX_CONNECTED_UNITS", 30)
    with pytest.raises(LimitError, match=r"40 units, .* exact strata"):
        fullmatch(np.arange(40), np.arange(40) < 20, method="pair")


@pytest.mark.parametrize("caliper", [None, 1.5])
@pytest.mark.parametrize("shape", ["three values", "barely overlapping"])
def test_ties_and_poor_overlap_stay_linear(solved_problems, shape, caliper):
    generator = np.random.default_rng(0)
    treated = np.arange(20_000) % 2
    tied = np.where(treated, 1, generator.choice([0, 2], 20_000))
    score = tied if shape == "three values" else generator.normal(size=20_000) + 5 * treated
    assert fullmatch(score, treated, caliper=caliper).sets.notna().mean() > 0.99
    assert sum(len(problem.rows) for problem in solved_problems) <= 3 * 20_000


@pytest.mark.parametrize("score", [[0] * 8, [0] * 2 + [1] * 6, np.ones((2, 6)), np.zeros((2, 6))])
@pytest.mark.parametrize("options", [{}, {"max_controls": 5}])
def test_tied_units_are_distributed_evenly(score, options):
    treated = [1, 1, 0, 0, 0, 0, 0, 0]
    assert list_set_sizes(fullmatch(score, treated, **options), treated) == [(1, 3), (1, 3)]


@pytest.mark.parametrize("options", [{}, {"method": "pair"}, {"max_controls": 2}])
def test_sets_are_independent_of_row_order(options):
    generator = np.random.default_rng(2)
    units = pd.DataFrame({"score": generator.integers(0, 9, 60), "treated": np.arange(60) % 5 < 2})
    expected = fullmatch(units.score, units.treated, **options).sets
    for seed in range(3):
        rows = units.sample(frac=1, random_state=seed)
        assert fullmatch(rows.score, rows.treated, **options).sets.sort_index().equals(expected)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([0, 1], [0, 1]), {"max_control": 2}, StudyError, "max_controls"),
        (([0, 1], [0, 1]), {"max_controls": 2.5}, StudyError, "whole number"),
        (([0, 1], [0, 1]), {"min_controls": 0.4}, StudyError, "whole number"),
        (([0, 1], [0, 1]), {"ratio": 2}, StudyError, "method: pair"),
        (([0, np.nan], [0, 1]), {}, DataError, "missing, infinite .* for 1 unit"),
        (([0, 1, 2], [0, 1]), {}, DataError, "one row for each"),
        (([0, 1], [1, 1]), {}, DataError, "holds both"),
        (([0, 1, 2], [0, 1, 2]), {}, DataError, "0 and 1"),
        ((pd.Series([0, 1]), pd.Series([0, 1], [1, 0])), {}, DataError, "different index"),
        (([0, 1], [0, 1]), {"max_controls": "1/0"}, StudyError, "divides by zero"),
        (([[1, 2], [3]],), {}, DataError, "must hold numbers"),
        (([[1, 1e308]],), {}, DataError, "Use infinity"),
        (([[1, -1]],), {}, DataError, "negative"),
        (([[1, 1]], [1, 1, 0]), {}, DataError, "1 by 2"),
        (([[1, 1]],), {"exact": [1, 1, 1]}, StudyError, "need scores"),
        (([0, 9], [0, 1]), {"caliper": 0.1}, DesignError, "No unit can be matched"),
    ],
)
def test_invalid_input_raises(arguments, options, error, message):
    with pytest.raises(error, match=message):
        fullmatch(*arguments, **options)


@pytest.mark.parametrize("method", ["nearest", "subclass", "cem", "entropy"])
def test_non_optimal_method_is_rejected(method):
    with pytest.raises(StudyError, match="'full' or 'pair'"):
        fullmatch([0, 1], [0, 1], method=method)
