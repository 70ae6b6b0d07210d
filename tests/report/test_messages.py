from dataclasses import replace

import numpy as np
import pytest

from rpsm_bridge import run
from rpsm_bridge.report.methods import format_methods
from rpsm_bridge.report.text import format_overview
from tests.studies import build_demo_study, build_flat_study, generate_people


def run_flat_study(people, *confounders, **settings):
    return run(build_flat_study(people, ["x", "z", *confounders], **settings), diagnostics=False)


def join_lines(text):
    return " ".join(text.split())


@pytest.mark.parametrize(("effect", "direction"), [(5, "higher"), (-5, "lower")])
def test_summary_states_direction_of_effect(effect, direction):
    result = run_flat_study(generate_people(effect=effect))
    assert result.estimate == pytest.approx(effect, abs=1)
    assert f"P.y is {abs(result.estimate):.2f} {direction} among the treated" in result.summary()


@pytest.mark.parametrize("value", [1.0, "single level"])
def test_unused_confounder_is_warning_and_absent_from_methods(value):
    result = run_flat_study(generate_people().assign(site=value), "site")
    assert "! The confounder P.site was not used (constant)" in format_overview(result)
    assert "The confounder P.site was not used" in result._repr_html_()
    assert "The confounders were P.x and P.z." in format_methods(result)


def test_methods_state_that_supplied_scores_ignore_covariates():
    people = generate_people().assign(score=lambda table: 1 / (1 + np.exp(-table.x)))
    result = run_flat_study(people, propensity={"scores": "P.score"})
    for text in (format_methods(result), join_lines(result.summary())):
        assert "the covariates did not enter the score" in text


def test_methods_describe_paths_of_dictionary():
    result = run(build_demo_study(300), diagnostics=False)
    result = replace(result, study=result.study | {"hops": 0})
    assert "of up to 2 hops: " in format_methods(result)
    assert "[User, Friends, User]" in format_methods(result)


def test_report_does_not_depend_on_order_of_estimates():
    result = run_flat_study(generate_people(), effects={"estimands": "ATT"})
    reordered = replace(result, estimates=result.estimates[::-1])
    assert sorted(reordered.summary().splitlines()) == sorted(result.summary().splitlines())
    assert format_methods(reordered) == format_methods(result)
