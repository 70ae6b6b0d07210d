"""Published studies, from their own files. The expected values are least-squares estimates."""

import pytest

from rpsm_bridge import Study, run
from tests.spillover.studies import get_row, is_covered
from tests.studies import build_link


def check_agreement(study, term, expected):
    row = get_row(run(study.replace(alpha=0.05), diagnostics=False), term)
    assert is_covered(row, expected)
    return row


@pytest.mark.parametrize(("term", "expected"), [("direct", 0.0955), ("spillover", 0.0585)])
def test_nickerson_voters(public_data, term, expected):
    table = public_data / "nickerson_voters" / "voters.csv"
    link = {"table": table, "from": {"entity": "Voter"}, "cardinality": "many-to-one"}
    study = Study(
        entities={"Voter": {"table": table}, "House": {}},
        relationships={"In": link | {"to": {"entity": "House", "column": "family"}}},
        variables={"Voter.Message": "reached == 1 and treatment == 1"},
        treatment="Voter.Message",
        outcome="Voter.voted02p",
        population="reached == 1 or other == 1",
        confounders=["Voter.denver", "Voter.reached"],
        matching={"exact": ["Voter.reached"]},
        spillover="[Voter, In, House, In, Voter]",
    )
    assert check_agreement(study, term, expected)["std_error"] == pytest.approx(0.03, abs=0.003)


@pytest.mark.parametrize(
    ("attributes", "expected"), [([], 1.775), (["size", "acad", "discrm"], 0.887)]
)
def test_catholic_schools(public_data, attributes, expected):
    directory = public_data / "catholic_schools"
    students = directory / "students.csv"
    link = build_link(students, "Student", "student_id", "School", "school")
    study = Study(
        entities={
            "School": {"table": directory / "schools.csv", "key": "school"},
            "Student": {"table": students, "key": "student_id"},
        },
        relationships={"Attends": link | {"cardinality": "many-to-one"}},
        treatment="School.sector",
        outcome="Student.mathach",
        confounders=[
            *(f"Student.{name}" for name in ("ses", "female", "minority")),
            *(f"School.{name}" for name in attributes),
        ],
    )
    check_agreement(study, "adjusted", expected)


@pytest.mark.parametrize(
    ("population", "term", "expected"),
    [("delay == 0", "direct", 0.141), (None, "spillover", 0.041)],
)
def test_cai_insurance(public_data, population, term, expected):
    directory = public_data / "cai_insurance"
    link = build_link(directory / "0422allinforawnet.dta", "Farm", "id", "Farm", "network_id")
    options = {"symmetric": False, "dangling": "drop", "self_ties": "drop"}
    controls = ("male", "age", "agpop", "ricearea_2010", "literacy")
    survey = directory / "0422survey.dta"
    village = build_link(survey, "Farm", "id", "Village", "village", cardinality="many-to-one")
    study = Study(
        entities={"Farm": {"table": survey, "key": "id"}, "Village": {}},
        relationships={
            "Names": link | options | {"where": "not is_missing(network_id)"},
            "In": village,
        },
        treatment="Farm.intensive",
        outcome="Farm.takeup_survey",
        population=population,
        confounders=[f"Farm.{name}" for name in controls],
        cluster="Farm.address",
        aggregates="mean",
        effects={"imputations": 0},
        spillover="[Farm, Names:out, Farm]",
    )
    check_agreement(study, term, expected)


def test_cai_insurance_across_rounds(public_data):
    """The published 0.291 is for all of five nominations, so 0.058 for one."""
    directory = public_data / "cai_insurance"
    survey = {"table": directory / "0422survey.dta", "key": "id"}
    link = build_link(directory / "0422allinforawnet.dta", "Late", "id", "Early", "network_id")
    controls = ("male", "age", "agpop", "ricearea_2010", "literacy")
    study = Study(
        entities={
            "Early": survey | {"where": "delay == 0"},
            "Late": survey | {"where": "delay == 1 and info_none == 1"},
        },
        relationships={"Names": link | {"dangling": "drop", "where": "not is_missing(network_id)"}},
        treatment="Early.intensive",
        outcome="Late.takeup_survey",
        confounders=[f"{entity}.{name}" for entity in ("Early", "Late") for name in controls],
        aggregates="mean",
        effects={"imputations": 0},
        spillover={"exposure": "count"},
    )
    check_agreement(study, "spillover", 0.291 / 5)
