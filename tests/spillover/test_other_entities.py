import numpy as np
import pytest

from rpsm_bridge import (
    DesignError,
    Simulator,
    StudyError,
    World,
    estimate_effects,
    fit_design,
    run,
)
from rpsm_bridge.plan.build import build_plan
from tests.spillover.studies import (
    build_place_study,
    build_school_study,
    generate_schools,
    get_row,
    is_covered,
)


@pytest.fixture(scope="module")
def school_result():
    return run(build_school_study(*generate_schools()))


def test_cluster_design_matches_schools_and_takes_errors_from_them(school_result):
    row = get_row(school_result, "adjusted")
    assert school_result.n_units == 60
    assert is_covered(row, 1)
    assert row["degrees_of_freedom"] < 60
    assert 0.09 < row["std_error"] < 0.25
    assert "Treatment was assigned by School" in school_result.report()


@pytest.mark.parametrize("settings", [{}, {"blocking": False}])
def test_constant_treatment_switches_to_the_cluster_design(school_result, settings):
    result = run(build_school_study(*generate_schools(), treatment="Student.t", **settings))
    assert result.exposure["detected"]
    assert result.estimate == pytest.approx(school_result.estimate)
    assert result.ci == pytest.approx(school_result.ci)
    assert "is constant within each School" in result.summary()


def test_detected_clusters_take_cluster_level_settings():
    schools, students = generate_schools()
    students = students.assign(region=np.where(students.school % 2, "north", "south"))
    study = build_school_study(
        schools,
        students,
        treatment="Student.t",
        cluster="[Student, Attends, School].id",
        matching={"exact": ["Student.region"]},
        sensitivity={"sweep": True},
    )
    result = run(study, diagnostics=False)
    assert (result.units.school % 2).groupby(result.units.matched_set).nunique().max() == 1
    assert {row["n_matched"] for row in result.sweep} - {None} == {60}


def test_detected_clusters_reject_a_stratum_that_varies_within_them():
    study = build_school_study(
        *generate_schools(), treatment="Student.t", matching={"exact": ["Student.x"]}
    )
    with pytest.raises(StudyError, match="varies within them"):
        run(study)


def test_paper_preset_does_not_switch():
    with pytest.raises(DesignError, match="no overlap"):
        run(build_school_study(*generate_schools(), treatment="Student.t", preset="paper"))


def test_cluster_effect_weights_each_member_equally():
    schools, students = generate_schools(300)
    sizes = students.groupby("school").t.transform("size")
    effects = 1 + 6 * (sizes > 30)
    students = students.assign(y=students.y + (effects - 1) * students.t)
    study = build_school_study(schools, students, effects={"estimands": ["ATE"]})
    row = get_row(run(study, diagnostics=False), "ATE")
    assert is_covered(row, effects.mean())
    assert not is_covered(row, effects.groupby(students.school).mean().mean())


@pytest.mark.parametrize("treatment", ["School.t", "Student.t"])
def test_excluded_members_are_counted(treatment):
    schools, students = generate_schools()
    students = students.assign(y=students.y.mask(students.id % 10 == 0))
    study = build_school_study(schools, students, treatment=treatment, population="x < 1")
    counts = {row["step"]: row["rows"] for row in run(study, diagnostics=False).exposure["flow"]}
    assert counts["outside the population"] == (students.x >= 1).sum()
    assert counts["analysed"] == ((students.x < 1) & students.y.notna()).sum()


def test_population_can_select_clusters():
    schools, students = generate_schools()
    study = build_school_study(schools, students, population="School.wealth < 1")
    assert run(study, diagnostics=False).n_matched == (schools.wealth < 1).sum()


def test_derived_binary_outcome_of_members_gives_a_risk_difference():
    study = build_school_study(
        *generate_schools(),
        variables={"Student.grade": "'pass' if y > 0.5 else 'fail'"},
        outcome="Student.grade",
        event="pass",
    )
    row = get_row(run(study, diagnostics=False), "adjusted")
    assert row["measure"] == "risk difference"
    assert 0.1 < row["estimate"] < 0.4


@pytest.mark.parametrize("treatment", ["School.t", "Student.t"])
def test_saved_cluster_design_gives_the_same_effect(school_result, treatment):
    study = build_school_study(*generate_schools(), treatment=treatment)
    design = fit_design(study)
    assert "No outcome was read" in design.summary()
    assert estimate_effects(design, study).ci == pytest.approx(school_result.ci)


@pytest.mark.parametrize("treatment", ["School", "Student"])
def test_causal_check_finds_a_latent_cause_of_the_cluster(treatment):
    path = "[School]" if treatment == "School" else "[Student, Attends, School]"
    study = build_school_study(
        *generate_schools(),
        treatment=f"{treatment}.t",
        dependencies=[
            f"{path}.u -> [{treatment}].t",
            "[Student, Attends, School].u -> [Student].y",
        ],
        latent=["School.u"],
    )
    assert run(study, diagnostics=False).causal_check["latent_open"] == ["School.u"]


def test_treated_places_give_the_effect_on_visitors():
    result = run(build_place_study())
    assert [row["term"] for row in result.estimates] == ["spillover"]
    assert is_covered(result.estimates[0], 2)
    assert result.naive_difference > result.ci[1]
    assert result.n_units == 300
    assert "Excluded: linked to no Place" in result.report()


def test_several_paths_need_a_choice():
    visits = build_place_study().relationships["Visits"]
    relationships = {"Visits": visits, "Likes": visits}
    with pytest.raises(StudyError, match="Several paths lead from P to Place"):
        build_place_study(relationships=relationships)
    study = build_place_study(relationships=relationships, spillover="[P, Likes, Place]")
    assert str(build_plan(study).exposure.exposure.path) == "[P, Likes, Place]"


@pytest.mark.parametrize(
    ("study", "term"),
    [(build_place_study(), "spillover"), (build_school_study(*generate_schools()), "adjusted")],
)
def test_simulator_draws_the_outcome_on_the_other_entity(study, term):
    trials = Simulator(study).trials(World(strength=0.1), effect=5, trials=2)
    rows = trials[trials.term == term]
    assert (rows.p_with_effect < 1e-3).all()
    assert (rows.error.abs() < 4 * rows.std_error).all()


def test_cluster_design_imputes_and_estimates_other_outcomes():
    schools, students = generate_schools()
    students = students.assign(
        x=students.x.mask(students.id % 9 == 0), later=(2 * students.y).mask(students.school < 3)
    )
    study = build_school_study(
        schools, students, other_outcomes=["Student.later"], effects={"imputations": 2}
    )
    result = run(study, diagnostics=False)
    first, second = (row for row in result.estimates if row["term"] == "adjusted")
    assert result.imputed
    assert is_covered(first, 1)
    assert is_covered(second, 2)
