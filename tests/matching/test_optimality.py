import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rpsm_bridge import DesignError, fullmatch
from tests.live_r import run_r
from tests.matching import reference

seeds = st.integers(0, 2**32)


def assert_optimal(match, matrix, treated, optimum):
    assert match.total_distance == pytest.approx(optimum, rel=1e-6, abs=0)
    total = reference.sum_within_sets(matrix, treated, match.sets)
    assert total == pytest.approx(match.total_distance, rel=1e-9, abs=0)
    assert (match.sets.isna() == match.excluded.notna()).all()


@settings(max_examples=150)
@given(seeds)
def test_full_matching_reaches_the_exact_optimum(seed):
    score, treated, _ = reference.generate_problem(seed)
    matrix = reference.build_matrix(score, treated)
    match = fullmatch(score, treated)
    assert_optimal(match, matrix, treated, reference.solve_edge_cover(matrix))
    assert match.sets.notna().all()


@settings(max_examples=150)
@given(seeds)
def test_calipers_and_strata_lose_no_optimum_and_no_matchable_unit(seed):
    score, treated, generator = reference.generate_problem(seed)
    strata = generator.integers(0, generator.integers(1, 4), len(score))
    strata[:2] = 0
    differences = reference.build_matrix(score, treated, strata=strata)
    caliper = np.quantile(
        differences[np.isfinite(differences)], generator.random() ** 2, method="lower"
    )
    matrix = reference.build_matrix(score, treated, caliper, strata)
    match = fullmatch(score, treated, exact=strata, caliper=caliper, std_caliper=False)
    assert_optimal(match, matrix, treated, reference.solve_edge_cover(matrix))
    assert match.sets.notna().sum() == sum(reference.select_matchable(matrix).shape)


@given(seeds, st.booleans())
def test_dense_and_sparse_matrices_reach_the_optimum(seed, as_sparse):
    generator = np.random.default_rng(seed)
    matrix = np.round(generator.random(generator.integers(1, 25, 2)), generator.choice([1, 9]))
    matrix[1:][generator.random(matrix[1:].shape) < generator.random()] = np.inf
    finite = np.nonzero(np.isfinite(matrix))
    argument = sparse.csr_array((matrix[finite], finite), matrix.shape) if as_sparse else matrix
    treated = np.arange(sum(matrix.shape)) < len(matrix)
    assert_optimal(fullmatch(argument), matrix, treated, reference.solve_edge_cover(matrix))


@given(seeds, st.booleans())
def test_mahalanobis_matching_reaches_the_optimum(seed, within_caliper):
    generator = np.random.default_rng(seed)
    treated = np.arange(60) % 3 == 0
    points = np.round(generator.normal(size=(60, 3)), generator.choice([0, 9])) @ generator.random(
        (3, 3)
    )
    score = generator.normal(size=60)
    pooled = (19 * np.cov(points[treated].T) + 39 * np.cov(points[~treated].T)) / 58
    matrix = cdist(points[treated], points[~treated], "mahalanobis", VI=np.linalg.inv(pooled))
    if within_caliper:
        matrix[reference.build_matrix(score, treated) > 0.3 * score.std(ddof=1)] = np.inf
    match = fullmatch(score, treated, mahvars=points, caliper=0.3 if within_caliper else None)
    assert match.total_distance == pytest.approx(reference.solve_edge_cover(matrix), rel=1e-6)


LIMITS = [
    ({"max_controls": 2}, (1, 2), (1, np.inf)),
    ({"max_controls": 2, "drop_surplus": True}, (1, 2), (0, np.inf)),
    ({"min_controls": 1}, (1, np.inf), (1, 1)),
    ({"min_controls": 2, "max_controls": 4}, (2, 4), (1, 1)),
    ({"min_controls": 0.5, "max_controls": 3}, (1, 3), (1, 2)),
    ({"min_controls": 0.5, "max_controls": 2, "drop_surplus": True}, (0, 2), (0, 2)),
    ({"max_controls": 0.5}, (1, 1), (2, np.inf)),
    ({"min_controls": "1/3", "max_controls": "1/2", "drop_surplus": True}, (0, 1), (2, 3)),
    ({"method": "pair"}, (1, 1), (0, 1)),
    ({"method": "pair", "ratio": 2}, (2, 2), (0, 1)),
    ({"method": "pair", "drop_surplus": True}, (0, 1), (0, 1)),
]


@pytest.mark.parametrize(("options", "per_treated", "per_control"), LIMITS)
@settings(max_examples=25)
@given(seed=seeds)
def test_limits_on_set_size_equal_an_integer_program(options, per_treated, per_control, seed):
    generator = np.random.default_rng(seed)
    treated = generator.random(24) < generator.choice([0.25, 0.5, 0.75])
    treated[:2] = True, False
    score = np.round(generator.normal(size=24) + treated / 2, generator.choice([1, 6]))
    strata = generator.integers(0, generator.integers(1, 3), 24)
    strata[:2], score[1] = 0, score[0] + 0.1
    caliper = generator.choice([0.55, 99])
    matrix = reference.build_matrix(score, treated, caliper, strata)
    expected = reference.solve_integer_program(matrix, per_treated, per_control)
    arguments = {"exact": strata, "caliper": caliper, "std_caliper": False, **options}
    if expected is None:
        with pytest.raises(DesignError, match="infeasible"):
            fullmatch(score, treated, **arguments)
        return
    match = fullmatch(score, treated, **arguments)
    total = reference.sum_within_sets(matrix, treated, match.sets)
    assert total == pytest.approx(expected[0], abs=1e-5)
    assert match.sets.notna().sum() == sum(reference.select_matchable(matrix).shape) - expected[1]


def test_many_batches_reach_the_optimum(monkeypatch, solved_problems):
    monkeypatch.setattr("rpsm_bridge.matching.batches.BATCH_ARCS", 5)
    generator = np.random.default_rng(0)
    score, treated = generator.standard_cauchy(3000), generator.random(3000) < 0.5
    optimum = reference.solve_edge_cover(reference.build_matrix(score, treated))
    assert fullmatch(score, treated).total_distance == pytest.approx(optimum, rel=1e-7)
    assert len(solved_problems) > 2


def test_long_chain_of_forced_pairs_is_feasible():
    treated = np.arange(1200) % 2 == 0
    score = np.cumsum(np.where(treated, 0.01, 1.0))
    match = fullmatch(score, treated, method="pair", caliper=1.005, std_caliper=False)
    matrix = reference.build_matrix(score, treated, 1.005)
    assert match.total_distance == pytest.approx(matrix[linear_sum_assignment(matrix)].sum())


def test_totals_equal_dense_optmatch_under_every_option():
    generator = np.random.default_rng(1)
    problems = [reference.generate_problem(seed)[:2] for seed in range(25)]
    actual = [fullmatch(*problem).total_distance for problem in problems]
    treated = np.arange(150) % 3 == 0
    score, strata = generator.normal(size=150) + treated / 2, np.arange(150) % 2
    points = generator.normal(size=(150, 3))
    for options in (
        {"caliper": 0.1, "std_caliper": False},
        {"exact": strata},
        {"max_controls": 3},
        {"min_controls": 1},
        {"method": "pair"},
        {"mahvars": points},
        {"mahvars": points, "caliper": 0.3, "std_caliper": False},
    ):
        actual.append(fullmatch(score, treated, **options).total_distance)
    expected = run_r(
        """
        library(optmatch)
        sum_distances <- function(d, solve = fullmatch, ...) {
          d <- as.matrix(d)
          top <- max(d[is.finite(d)], 1e-300)
          sets <- suppressWarnings(solve(d / top, tol = 1e-9, ...))
          sum(d[which(outer(sets[rownames(d)], sets[colnames(d)], "=="))])
        }
        build_distances <- function(score, z) match_on(setNames(score, seq_along(z)), z = z)
        d <- build_distances(score, z)
        m <- match_on(z ~ points, method = "mahalanobis")
        c(
          sapply(problems, function(p) sum_distances(build_distances(p$score + 0, p$z))),
          sum_distances(d + caliper(d, 0.1)), sum_distances(d + exactMatch(z ~ strata)),
          sum_distances(d, max.controls = 3), sum_distances(d, min.controls = 1),
          sum_distances(d, pairmatch), sum_distances(m),
          sum_distances(m + caliper(d, 0.3))
        )
        """,
        problems=[{"score": values, "z": group} for values, group in problems],
        score=score,
        z=treated,
        strata=strata,
        points=points,
    )
    # Heavy tails cost dense optmatch some precision, so it may be slightly worse, never better.
    assert np.all(np.array(actual) <= np.array(expected) * (1 + 1e-7))
    assert actual == pytest.approx(expected, rel=1e-6)


@settings(max_examples=100)
@given(seeds)
def test_score_windows_equal_the_dense_matrix(seed):
    score, treated, generator = reference.generate_problem(seed)
    score = score / np.abs(score).max(initial=1e-300)
    min_controls = generator.choice([0, 0, 1 / 3, 0.5, 1, 2])
    options = {
        "min_controls": min_controls,
        "max_controls": generator.choice([None, *range(max(1, int(min_controls)), 6)]),
        "drop_surplus": generator.random() < 0.6,
    }
    strata = generator.integers(0, generator.integers(1, 3), len(score))
    strata[:2] = 0
    caliper = generator.choice([abs(score[0] - score[1]), 9])
    matrix = reference.build_matrix(score, treated, caliper, strata)

    def summarize_match(*arguments, **keywords):
        try:
            match = fullmatch(*arguments, **options, **keywords)
        except DesignError as error:
            return str(error).partition(":")[2]
        return match.sets.count(), match.total_distance

    expected = summarize_match(matrix, treated)
    actual = summarize_match(score, treated, exact=strata, caliper=caliper, std_caliper=False)
    assert actual == pytest.approx(expected, abs=1e-4)
