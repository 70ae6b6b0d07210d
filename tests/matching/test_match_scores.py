import numpy as np
import pytest

from rpsm_bridge.matching.match import match_scores
from rpsm_bridge.study.matching import MatchingOptions

SCORE = np.array([0.0, 1, 2, 3, -40, 40])
TREATED = np.array([False, True, False, True, True, False])
CALIPER_UNITS = np.arange(6) < 4


def test_caliper_units_define_the_standard_deviation():
    match = match_scores(SCORE, TREATED, MatchingOptions(caliper=2), caliper_units=CALIPER_UNITS)
    assert match.caliper_width == pytest.approx(2 * np.sqrt(5 / 3))


def test_caliper_units_define_the_common_support():
    options = MatchingOptions(discard="both")
    match = match_scores(SCORE, TREATED, options, caliper_units=CALIPER_UNITS)
    assert np.flatnonzero(match.sets >= 0).tolist() == [1, 2]
