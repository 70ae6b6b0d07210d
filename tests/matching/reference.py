"""Exact optima that share no logic with the package."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp


def build_matrix(score, treated, caliper=np.inf, strata=None):
    matrix = np.abs(score[treated][:, None] - score[~treated])
    matrix[matrix > caliper] = np.inf
    if strata is not None:
        matrix[strata[treated][:, None] != strata[~treated]] = np.inf
    return matrix


def select_matchable(matrix):
    finite = np.isfinite(matrix)
    return matrix[finite.any(axis=1)][:, finite.any(axis=0)]


def solve_edge_cover(matrix):
    matrix = select_matchable(matrix)
    rows, columns = matrix.min(axis=1), matrix.min(axis=0)
    savings = np.maximum(0, rows[:, None] + columns - matrix)
    return rows.sum() + columns.sum() - savings[linear_sum_assignment(savings, maximize=True)].sum()


def solve_integer_program(matrix, per_treated, per_control):
    """The total and the label of units excluded, by integer programming; None if infeasible.

    A lower bound of 0 lets units be excluded, at a penalty above any distance.
    """
    matrix = select_matchable(matrix)
    rows, columns = np.nonzero(np.isfinite(matrix))
    incidence = np.vstack(
        [
            rows == np.arange(matrix.shape[0])[:, None],
            columns == np.arange(matrix.shape[1])[:, None],
        ]
    )
    low, high = np.repeat([per_treated, per_control], matrix.shape, axis=0).T
    unit_count, penalty = len(low), 1 + matrix[rows, columns].sum()
    solution = milp(
        np.concatenate([matrix[rows, columns], np.full(unit_count, penalty)]),
        constraints=LinearConstraint(
            np.hstack([incidence, np.eye(unit_count)]), np.maximum(low, 1), high
        ),
        bounds=Bounds(0, np.concatenate([np.ones(len(rows)), low == 0])),
        integrality=1,
        options={"mip_rel_gap": 0},
    )
    if not solution.success:
        return None
    return matrix[rows, columns] @ solution.x[: len(rows)], round(solution.x[len(rows) :].sum())


def sum_within_sets(matrix, treated, sets):
    """Check that every set is a star, and sum the distances of its pairs."""
    sets = sets.to_numpy(float, na_value=np.nan)
    for label in np.unique(sets[~np.isnan(sets)]):
        assert min((sets[treated] == label).sum(), (sets[~treated] == label).sum()) == 1
    return matrix[sets[treated][:, None] == sets[~treated]].sum()


def generate_problem(seed, max_unit_count=80):
    """Scores of many shapes: ties, heavy tails, poor overlap, one treated unit, any scale."""
    generator = np.random.default_rng(seed)
    unit_count = int(generator.integers(2, max_unit_count))
    treated = generator.random(unit_count) < generator.choice([0, 0.1, 0.5, 0.5, 0.8])
    treated[:2] = True, False
    score = [
        generator.normal(size=unit_count) + treated * generator.choice([0, 1, 4]),
        generator.standard_cauchy(unit_count),
        generator.integers(0, 6, unit_count) + 0.0,
        np.round(generator.normal(size=unit_count) + treated, 1),
        generator.permutation(unit_count) + 0.0,
    ][seed % 5]
    return score * 10.0 ** generator.integers(-8, 9), treated, generator
