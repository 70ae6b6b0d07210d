"""What the summary, the report and the methods paragraph say about each design."""

import pytest

from rpsm_bridge import Result, run
from rpsm_bridge.report.methods import format_methods, list_references
from tests.studies import build_demo_study, build_flat_study, generate_people


@pytest.mark.parametrize(
    ("matching", "description", "has_sets"),
    [
        ({"method": "nearest", "caliper": 0.2}, "ATT without replacement within", True),
        ({"method": "nearest", "replace": True, "ratio": 2}, "gave weights, not sets", False),
        ({"method": "subclass", "estimand": "ATE"}, "for the ATE gave 6 subclasses", False),
        ({"method": "cem", "cutpoints": 3}, "cells with both groups", False),
        ({"method": "entropy", "moments": 2}, "same means and variances", False),
    ],
)
def test_report_shows_only_what_holds_for_design(matching, description, has_sets):
    result = run(build_flat_study(generate_people(), matching=matching))
    report, methods = result.report(), format_methods(result)
    assert description in methods
    assert "optmatch" not in methods
    assert not any("Klopfer" in reference for reference in list_references(result))
    assert ("Scores came from" in methods) == (matching["method"] not in ("cem", "entropy"))
    for text in ("Hidden bias", "Shapes of the matched sets", "Gastwirth"):
        assert (text in report) == has_sets
    assert "Balance under ATO" not in report


def test_refused_sweep_variant_retains_its_reason_code_when_saved(tmp_path):
    matching = {"mahvars": ["User.Age", "max([User, Friends, User].Age)"]}
    study = build_demo_study(hops=2, matching=matching, sensitivity={"sweep": True})
    run(study, diagnostics=False).save(tmp_path, report=False)
    codes = {row["change"]: row["reason_code"] for row in Result.load(tmp_path).sweep}
    assert codes["aggregates: mean"] == "invalid_setting"
    assert codes["degree: false"] != "invalid_setting"
