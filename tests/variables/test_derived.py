"""Derived variables against brute force, and in each role."""

import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rpsm_bridge import DataError, Study, StudyError, covariate_table, run
from rpsm_bridge.relational.paths import enumerate_paths
from rpsm_bridge.relational.schema import Attribute
from tests.studies import build_flat_study, build_link, generate_people
from tests.variables.skeletons import SIZES, execute_study, find_terminal_set, generate_study

NAN = np.nan


def compute_any(flags):
    return 1.0 if 1 in flags else NAN if np.isnan(flags).any() else 0.0


def compare_values(values, threshold):
    return [NAN if np.isnan(value) else float(value > threshold) for value in values]


def summarize_observed(function, values):
    observed = [value for value in values if not np.isnan(value)]
    return function(observed) if observed else NAN


# Each template, with its value for the list of `x` in a terminal set.
AGGREGATES = {
    "degree({path})": len,
    "any({path})": bool,
    "any({x} > 1)": lambda xs: compute_any(compare_values(xs, 1)),
    "all({x} <= 1)": lambda xs: 1 - compute_any(compare_values(xs, 1)),
    "count({x} > 1)": lambda xs: sum(compare_values(xs, 1)),
    "count({path} where {x} > 1)": lambda xs: sum(compare_values(xs, 1)),
    "sum({x})": sum,
    "sum({x} where not is_missing({x}))": np.nansum,
    "sum(coalesce({x}, 7) * 2)": lambda xs: sum(14 if np.isnan(x) else 2 * x for x in xs),
    "mean({x})": lambda xs: summarize_observed(statistics.fmean, xs),
    "mean(1 / {x} where {x} > 0)": lambda xs: summarize_observed(
        statistics.fmean, [1 / x for x in xs if x > 0]
    ),
    "median({x})": lambda xs: summarize_observed(statistics.median, xs),
    "max({x}) - min({x})": lambda xs: summarize_observed(np.ptp, xs),
}


@pytest.mark.parametrize(
    ("base", "cutoff", "is_panel"),
    [("P", None, False), ("P", "P.day", False), ("Q", 6, False), ("P", None, True)],
)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_path_aggregates_equal_brute_force(base, cutoff, is_panel, seed):
    random = np.random.default_rng(seed)
    study, tables = generate_study(random, cutoff, is_panel, offsets=[0])
    expected, variables = {}, {}
    paths = enumerate_paths(study.relational_schema, base, 4)[1:]
    for path in (paths[index] for index in random.permutation(len(paths))[:3]):
        sets = [find_terminal_set(study, tables, path, row) for row in range(SIZES[base])]
        if cutoff and not any(sets):
            continue  # That is an error, which test_cutoffs.py covers.
        for template, function in AGGREGATES.items():
            name = f"{base}.v{len(variables)}"
            variables[name] = template.format(path=path, x=f"{path}.x")
            values = tables[path.terminal].x.to_numpy()
            expected[name] = [float(function(list(values[sorted(rows)]))) for rows in sets]
    dataset = execute_study(
        study.replace(variables=variables, confounders=["P.x", *variables], hops=0)
    ).dataset
    for name, values in expected.items():
        actual = dataset.attributes[Attribute(*name.split("."))]
        np.testing.assert_allclose(actual, values, atol=1e-12, err_msg=variables[name])


def build_school_study(**settings):
    schools = pd.DataFrame(
        {"id": [30, 10, 20], "size": [1.0, 5.0, 9.0], "area": ["east", "west", "east"]}
    )
    pupils = pd.DataFrame(
        {"id": range(5), "school": [10, 10, 30, 30, 30], "score": [1.0, 2.0, 4.0, NAN, 8.0]}
    )
    defaults = {
        "entities": {
            "School": {"table": schools, "key": "id"},
            "Pupil": {"table": pupils, "key": "id"},
        },
        "relationships": {
            "At": build_link(pupils, "Pupil", "id", "School", "school", cardinality="many-to-one")
        },
        "variables": {
            "School.Mean": "mean([School, At, Pupil].score)",
            "School.Band": "'large' if size > 4 else 'small'",
            "Pupil.Area": "[Pupil, At, School].area",
            "Pupil.Gap": "score - [Pupil, At, School].Mean",
        },
        "treatment": "School.Band",
        "treated": "large",
        "outcome": "School.Mean",
        "confounders": ["School.area"],
    }
    return Study(**defaults | settings)


def test_derived_treatment_and_one_to_many_outcome_follow_input_order():
    units = execute_study(build_school_study()).dataset.units
    assert units.treated[units.input_order].tolist() == [0, 1, 1]
    np.testing.assert_array_equal(units.outcomes[0][units.input_order], [6, 1.5, NAN])


def test_to_one_references_read_categories_and_other_derived_variables():
    study = build_school_study(
        treatment="Pupil.Area", treated="east", outcome="Pupil.Gap", confounders=["School.size"]
    )
    units = execute_study(study).dataset.units
    assert units.treated.tolist() == [0, 0, 1, 1, 1]
    np.testing.assert_array_equal(units.outcomes[0], [-0.5, 0.5, -2, NAN, 2])


def test_derived_treatment_raises_if_not_binary():
    study = build_school_study(
        variables={"School.T": "size * 2", "School.Mean": "degree([School, At, Pupil])"},
        treatment="School.T",
        treated=None,
    )
    with pytest.raises(DataError, match=r"School\.T.*must be binary"):
        execute_study(study)


def test_identifier_comparison_keeps_every_digit():
    people = generate_people(4).assign(id=2**60 + np.arange(4))
    study = build_flat_study(people, ["first"], variables={"P.first": f"id == {2**60 + 1}"})
    assert covariate_table(study)["[P].first"].tolist() == [0, 1, 0, 0]


def test_derived_roles_give_same_result_as_stored_columns():
    people = generate_people(300).assign(site=np.arange(300) % 60, dose=lambda rows: 3 + 9 * rows.t)
    people.loc[:4, "z"] = NAN
    stored = people.assign(gain=people.y - people.x, high=1 * (people.x > 0), pair=people.site // 2)
    roles = {"outcome": "gain", "cluster": "P.pair", "matching": {"exact": ["P.high"]}}
    expected = run(build_flat_study(stored[stored.z < 1], **roles), diagnostics=False)
    variables = {"P.gain": "y - x", "P.high": "P.x > 0", "P.pair": "floor(site / 2)"}
    study = build_flat_study(
        people, treatment="dose >= 10", variables=variables, population="z < 1", **roles
    )
    actual = run(study, diagnostics=False)
    assert (actual.estimate, actual.std_error) == pytest.approx(
        (expected.estimate, expected.std_error)
    )
    reasons = actual.units.excluded.value_counts()
    assert reasons["outside the population"] == (people.z >= 1).sum()
    assert reasons["an input of `population` is missing"] == 5
    assert actual.study["variables"] == variables


def test_units_outside_population_remain_neighbours():
    study, _ = generate_study(np.random.default_rng(0), None, offsets=[0])
    pd.testing.assert_frame_equal(
        covariate_table(study.replace(population="id < 3")), covariate_table(study)
    )


def test_unknown_column_error_marks_text_and_suggests_name():
    people = generate_people(9).assign(income=1.0)
    study = build_flat_study(people, ["v"], variables={"P.v": "2 * incme"})
    with pytest.raises(DataError, match=r"(?s)P\.v: .*'income'.*\n    2 \* incme\n        \^{5}$"):
        covariate_table(study)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[School, At, Pupil].score", "reaches many instances"),
        ("mean([School, Att, Pupil].score)", "Did you mean 'At'"),
        ("mean([Pupil, At, School].size)", "must start at School"),
        ("mean([School, At, Pupil].score - size)", "every column must be written"),
        ("mean([School, At, Pupil])", "name a column"),
        ("mean(size)", "aggregates over a path"),
        ("degree([School, At, Pupil].score)", "a path alone"),
        ("mean(max([School, At, Pupil].score))", "cannot be nested"),
        ("Pupil.score", "reach Pupil by a path"),
        ("lag(size)", "needs `panel"),
        ("Mean + 1", "cycle"),
    ],
)
def test_invalid_definition_raises_before_reading_data(expression, message):
    with pytest.raises(StudyError, match=message):
        build_school_study(variables={"School.Mean": expression})


def test_derived_binary_outcome_uses_event():
    variables = {"School.Band": "id > 10", "School.Mean": "'high' if size > 6 else 'low'"}
    study = build_school_study(variables=variables, treated=None, event="low")
    units = execute_study(study).dataset.units
    assert units.outcomes[0][units.input_order].tolist() == [1, 1, 0]
