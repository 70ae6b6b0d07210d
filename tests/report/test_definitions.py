"""The unit flow and the methods paragraph account for filters and derived variables."""

import pytest

from rpsm_bridge import run
from rpsm_bridge.report.methods import format_methods
from tests.studies import build_flat_study, generate_people

PEOPLE = generate_people()


@pytest.fixture(scope="module")
def result():
    study = build_flat_study(PEOPLE).replace(
        entities={"P": {"table": PEOPLE, "key": "id", "where": "x > -1"}},
        variables={"P.doubled": "2 * y"},
        treatment="not P.t",
        outcome="P.doubled",
        population="z < 1",
    )
    return run(study, diagnostics=False)


def test_unit_flow_counts_filtered_rows_and_the_population(result):
    is_read = PEOPLE.x > -1
    assert [(row["reason_code"], row["units"]) for row in result.unit_flow] == [
        (None, len(PEOPLE)),
        ("filtered", (~is_read).sum()),
        ("outside_population", (is_read & (PEOPLE.z >= 1)).sum()),
        (None, (is_read & (PEOPLE.z < 1)).sum()),
    ]


def test_methods_paragraph_gives_the_definitions(result):
    paragraph = format_methods(result)
    for text in ("P.doubled as 2 * y", "rows of P with x > -1", "units with z < 1"):
        assert text in paragraph


def test_report_renders_for_a_treatment_that_starts_with_an_operator(result):
    assert "Effect of not P.t on P.doubled" in result.report()
