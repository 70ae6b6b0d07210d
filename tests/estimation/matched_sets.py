"""Random matched sets for the tests."""

import numpy as np

from rpsm_bridge.design.weights import MatchedSets


def draw_matched_sets(generator, set_count, max_size=4):
    """In each set, the first unit is the only treated unit or the only control."""
    sets = np.repeat(np.arange(set_count), generator.integers(2, max_size + 1, set_count))
    is_first = np.diff(sets, prepend=-1) > 0
    return MatchedSets(sets, is_first == (generator.random(set_count) < 0.7)[sets])
