import numpy as np
import pytest

from rpsm_bridge import DataError, StudyError, within_set_test
from rpsm_bridge.design.weights import MatchedSets
from rpsm_bridge.estimation.estimators.weighted import fit_weighted_difference
from rpsm_bridge.estimation.estimators.within_sets import fit_within_set_effect
from rpsm_bridge.estimation.types import EffectFit
from rpsm_bridge.estimation.variance import build_estimate
from tests.estimation.matched_sets import draw_matched_sets

THREE_PAIRS = [3, 1, 5, 2, 9, 5], [1, 0] * 3, [*"aabbcc"]


@pytest.mark.parametrize("set_count", [6, 10, 25])
@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_false_positive_rate_does_not_exceed_alpha_with_few_sets(set_count, distribution):
    generator, trial_count, rejection_count = np.random.default_rng(set_count), 600, 0
    for _ in range(trial_count):
        sets = draw_matched_sets(generator, set_count)
        outcome = getattr(generator, distribution)(size=len(sets.sets))
        fit = fit_within_set_effect(sets, outcome, False)
        rejection_count += build_estimate(fit, 0.05).p_value < 0.05
    assert rejection_count / trial_count < 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / trial_count)


def test_within_set_test_gives_no_p_value_for_three_sets():
    test = within_set_test(*THREE_PAIRS)
    assert (test.estimate, test.p_value) == (pytest.approx(3), None)
    assert "6 matched sets" in test.note


def test_within_set_test_rejects_set_with_one_group():
    with pytest.raises(DataError, match="both groups"):
        within_set_test([1, 2, 3], [1, 0, 1], [1, 1, 2])


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("preset", "Paper "), *(("alpha", value) for value in (-0.5, 0, 1, 95, np.nan, "0.05"))],
)
def test_within_set_test_rejects_invalid_argument(parameter, value):
    with pytest.raises(StudyError, match=f"`{parameter}`"):
        within_set_test(*THREE_PAIRS, **{parameter: value})


def test_degrees_of_freedom_are_low_under_concentrated_weights():
    labels = np.repeat(np.arange(50), [31] * 4 + [2] * 46)
    sets = MatchedSets(labels, np.diff(labels, prepend=-1) == 0)
    outcome = np.random.default_rng(0).normal(size=len(labels))

    def compute_degrees_of_freedom(estimand):
        coefficient = fit_weighted_difference(sets, outcome, estimand)
        fit = EffectFit(
            term=estimand, estimand=estimand, measure="difference", coefficient=coefficient
        )
        return build_estimate(fit, 0.05).degrees_of_freedom

    assert compute_degrees_of_freedom("ATT") == 4
    assert compute_degrees_of_freedom("ATC") > 45
