from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpsm_bridge.design.shocks import build_instrument, compute_cap_factors, compute_exposure
from rpsm_bridge.variables.operators import build_operator
from tests.spillover.studies import (
    FRIENDS,
    HOUSEMATES,
    build_matrix,
    build_network_study,
    generate_network,
)
from tests.studies import load_study_dataset

SIZE = 40


def load_operator(path):
    """Return the operator of `path`, and its matrix by brute force."""
    people, pairs = generate_network(SIZE)
    people = people.assign(house=people.house.mask(people.id % 7 == 0).astype("Int64"))
    study = build_network_study(people, pairs, spillover=HOUSEMATES)
    study = study.replace(spillover=path)
    ties = build_matrix(pairs, (SIZE, SIZE))
    ties, houses = ties + ties.T, people.house.to_numpy(float, na_value=np.nan)
    matrices = {FRIENDS: ties > 0, HOUSEMATES: np.equal.outer(houses, houses)}
    matrix = matrices.get(path, (ties @ ties > 0) & (ties == 0)) * (1 - np.eye(SIZE))
    dataset = load_study_dataset(study)
    order = dataset.keys["P"].id.to_numpy()
    return build_operator(dataset, study.exposure.path), matrix[np.ix_(order, order)]


@pytest.mark.parametrize("path", [FRIENDS, HOUSEMATES, "[P, Friends, P, Friends, P]"])
def test_operator_and_transpose_equal_the_brute_force_matrix(path):
    operator, matrix = load_operator(path)
    assert matrix.any()
    np.testing.assert_allclose(operator.apply_matrix(np.eye(SIZE)), matrix)
    np.testing.assert_allclose(operator.apply_transpose(np.eye(SIZE)), matrix.T)


@pytest.mark.parametrize("measure", ["share", "count", "any"])
def test_exposure_shocks_average_zero_over_all_permutations_within_sets(measure):
    operator, _ = load_operator(FRIENDS)
    sets = np.append(np.repeat(np.arange(4), 3), np.full(SIZE - 12, -1))
    design, shocks = SimpleNamespace(sets=sets, matched=sets >= 0), []
    for blocks in product(set(permutations((1.0, 0.0, 0.0))), repeat=4):
        treated = np.append(np.ravel(blocks), np.arange(SIZE - 12) % 5 == 0)
        instrument = build_instrument(operator, measure, design, treated, np.ones(SIZE, bool))
        shocks.append(instrument.compute_exposure_shocks())
    assert np.abs(shocks).max() > 0.1
    np.testing.assert_allclose(np.mean(shocks, axis=0), 0, atol=1e-12)


def test_share_counts_a_missing_treatment_in_its_denominator():
    operator, matrix = load_operator(FRIENDS)
    treated = np.resize([1.0, np.nan, 0.0], SIZE)
    expected = matrix @ (treated == 1) / matrix.sum(axis=1).clip(1)
    np.testing.assert_allclose(compute_exposure(operator, "share", treated), expected)


@given(st.lists(st.floats(0.01, 1e6), min_size=1, max_size=600))
def test_capped_sizes_respect_the_variance_share(sizes):
    squares = (compute_cap_factors(np.array(sizes)) * sizes) ** 2
    assert squares.max() <= max(0.01, 4 / len(sizes)) * squares.sum() * (1 + 1e-9)
