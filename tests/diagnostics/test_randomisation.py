import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.diagnostics.randomisation import (
    compute_permutation_p_value,
    compute_rosenbaum_bounds,
)
from tests.estimation.matched_sets import draw_matched_sets


def enumerate_statistics(sets, outcome):
    """Return the observed statistic, and its value under each assignment, with an axis per set."""
    statistics, observed = np.zeros(()), 0.0
    for label in range(sets.set_count):
        values, treated = outcome[sets.sets == label], sets.treated[sets.sets == label]
        values = values - values.mean()
        observed += values[treated].sum()
        statistics = np.add.outer(statistics, values if treated.sum() == 1 else -values)
    return observed, statistics


@pytest.mark.parametrize("seed", range(3))
def test_permutation_p_value_approximates_full_enumeration(seed):
    generator = np.random.default_rng(seed)
    sets = draw_matched_sets(generator, 6)
    outcome = generator.normal(size=len(sets.sets)) + sets.treated / 2
    observed, statistics = enumerate_statistics(sets, outcome)
    expected = np.mean(np.abs(statistics) >= abs(observed) - 1e-9)
    actual = compute_permutation_p_value(sets, outcome, 100_000, seed)
    assert actual == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("gamma", [1, 1.5, 3])
@pytest.mark.parametrize("seed", range(3))
def test_rosenbaum_bound_approximates_maximum_over_hidden_confounders(seed, gamma):
    generator = np.random.default_rng(seed)
    sets = draw_matched_sets(generator, 7, max_size=3)
    outcome = generator.normal(size=len(sets.sets)) + sets.treated
    observed, statistics = enumerate_statistics(sets, outcome)
    statistics *= np.sign(observed)
    # The normal approximation corresponds to the mid-p-value, in which a tie counts half.
    tail = (statistics > abs(observed) + 1e-9) + 0.5 * np.isclose(statistics, abs(observed))
    for size in sets.sizes:
        odds = np.array(list(itertools.product([1, gamma], repeat=size)))[:-1]
        tail = np.tensordot(tail, odds / odds.sum(axis=1, keepdims=True), axes=(0, 1))
    (actual,) = compute_rosenbaum_bounds(sets, outcome, (gamma,), 0.01).p_values
    assert actual / 2 == pytest.approx(min(0.5, tail.max()), abs=0.05)


@given(st.integers(0, 2**32))
def test_critical_gamma_is_where_bound_reaches_alpha(seed):
    generator = np.random.default_rng(seed)
    sets = draw_matched_sets(generator, 150)
    outcome = generator.normal(size=len(sets.sets)) + sets.treated
    gamma = compute_rosenbaum_bounds(sets, outcome, (1,), 0.01).critical_gamma
    below, above = compute_rosenbaum_bounds(sets, outcome, (gamma, gamma * 1.01), 0.01).p_values
    assert below < 0.01 < above
