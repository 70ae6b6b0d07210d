"""Distances whose range exceeds optmatch's 25 bits."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rpsm_bridge import LimitError, fullmatch
from rpsm_bridge.bridge.optmatch import DegreeLimits
from rpsm_bridge.matching import distances, refinement
from rpsm_bridge.matching.arcs import Arcs
from rpsm_bridge.matching.certificate import find_uncertified_components
from rpsm_bridge.matching.euclidean import whiten_points
from tests.matching import reference

LIMITS = [
    ({}, (1, np.inf), (1, np.inf)),
    ({"method": "pair"}, (1, 1), (0, 1)),
    ({"min_controls": 1, "max_controls": 2}, (1, 2), (1, 1)),
    ({"min_controls": 0.5, "max_controls": 3}, (1, 3), (1, 2)),
]


def generate_matrix(seed=1):
    return np.random.default_rng(seed).random((15, 30))


@pytest.mark.parametrize(("options", "per_treated", "per_control"), LIMITS)
@pytest.mark.parametrize("large_distance", [1e6, 1e9, 1e30, 1e299])
def test_large_distance_equals_a_forbidden_pair(options, per_treated, per_control, large_distance):
    matrix = generate_matrix()
    matrix[0, 0] = np.inf
    expected, _ = reference.solve_integer_program(matrix, per_treated, per_control)
    matrix[0, 0] = large_distance
    assert fullmatch(matrix, **options).total_distance == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("options", [limits[0] for limits in LIMITS])
@pytest.mark.parametrize("seed", range(4))
def test_forced_large_distances_do_not_change_other_sets(options, seed):
    # Above 100, the outliers have the minimum number of partners, whatever the offset.
    def compute_sets(offset):
        matrix = generate_matrix(seed)
        matrix[0] += offset
        matrix[:, 0] += offset
        matrix[0, 0] = np.inf
        return fullmatch(matrix, **options).sets.tolist()

    assert compute_sets(1e8) == compute_sets(100)


@pytest.mark.parametrize("options", [{}, {"method": "pair"}, {"min_controls": 2}])
@pytest.mark.parametrize("seed", range(3))
def test_score_outlier_does_not_change_the_remaining_total(options, seed):
    score = np.random.default_rng(seed).normal(size=60)
    treated = np.arange(60) < 15

    def compute_remaining_total(outlier):
        score[0] = outlier
        sets = fullmatch(score, treated, **options).sets
        score[0] = 100
        return reference.sum_within_sets(reference.build_matrix(score, treated), treated, sets)

    assert compute_remaining_total(1e9) == pytest.approx(compute_remaining_total(100), rel=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_pairs_are_optimal_across_many_orders_of_magnitude(seed):
    matrix = 10.0 ** (40 * generate_matrix(seed))
    expected = matrix[linear_sum_assignment(matrix)].sum()
    assert fullmatch(matrix, method="pair").total_distance == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("max_direct_comparisons", [0, 10**9], ids=["pricing", "direct"])
def test_mahalanobis_matching_with_outliers_is_optimal(monkeypatch, max_direct_comparisons):
    monkeypatch.setattr(distances, "MAX_DIRECT_COMPARISONS", max_direct_comparisons)
    points, treated = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 2 == 0
    points[[0, 2, 4]] += np.diag([1e9, 1e9, 1e9])
    whitened = whiten_points(points, treated)
    matrix = cdist(whitened[treated], whitened[~treated])
    sets = fullmatch(None, treated, mahvars=points).sets
    # The other distances are below 1e-7, so each outlier still has one partner after this shift.
    matrix[:3] -= matrix[:3].min(axis=1, keepdims=True) - 1e-6
    actual = reference.sum_within_sets(matrix, treated, sets)
    assert actual == pytest.approx(reference.solve_edge_cover(matrix), rel=1e-6)


def test_tiny_scores_do_not_underflow():
    match = fullmatch(np.array([1, 4, 2, 3]) * 1e-200, [1, 1, 0, 0], method="pair")
    assert match.total_distance == pytest.approx(2e-200, rel=1e-9, abs=0)


def test_unresolved_range_raises_limit_error(monkeypatch):
    monkeypatch.setattr(refinement, "_MIN_RANGE_REDUCTION", 1e30)
    matrix = generate_matrix()
    matrix[0, 0] = 1e7
    with pytest.raises(LimitError, match="too coarse"):
        fullmatch(matrix, method="pair")


@pytest.mark.parametrize(("selected", "expected"), [([0, 3], []), ([1, 2], [0])])
def test_certificate_rejects_only_the_suboptimal_pairing(selected, expected):
    arcs = Arcs(np.array([0, 0, 1, 1]), np.array([2, 3, 2, 3]), np.array([1, 1, 1 + 1e-8, 1]))
    is_selected, component = np.isin(np.arange(4), selected), np.zeros(4, int)
    limits = DegreeLimits(1, 1, 1)
    actual = find_uncertified_components(arcs, arcs.distance, is_selected, component, limits)
    assert actual.tolist() == expected
