"""The reductions for large problems, applied to problems small enough for a dense reference."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rpsm_bridge import DesignError, fullmatch
from rpsm_bridge.matching import distances, restricted_scores
from tests.matching import reference


@pytest.fixture(autouse=True)
def enable_reductions(monkeypatch):
    monkeypatch.setattr(distances, "MAX_DIRECT_COMPARISONS", 0)
    monkeypatch.setattr(distances, "MAX_DIRECT_WINDOW_SIZE", 0)


def draw_limits(generator):
    if generator.random() < 0.25:
        return {"method": "pair", "ratio": int(generator.choice([1, 1, 2, 3]))}
    min_controls = generator.choice([0, 0, 1 / 3, 0.5, 1, 2])
    max_controls = generator.choice([None, *range(max(1, int(min_controls)), 6)])
    return {"min_controls": min_controls, "max_controls": max_controls}


def summarize_match(*arguments, **options):
    try:
        match = fullmatch(*arguments, **options)
    except DesignError as error:
        return str(error).partition(":")[2]
    return match.sets.count(), match.total_distance


def compare_with_dense_optmatch(seed):
    score, treated, generator = reference.generate_problem(seed, 120)
    if seed % 3 == 0:  # The treated share oscillates, so that flows have both directions.
        rank = score.argsort().argsort()
        share = generator.uniform(0.1, 0.5) * (1 + np.sin(rank / generator.uniform(2, 15)))
        treated[2:] = (generator.random(len(score)) < share)[2:]
    options = draw_limits(generator) | {"drop_surplus": generator.random() < 0.7}
    strata = generator.integers(0, generator.integers(1, 3), len(score))
    strata[:2] = 0
    caliper = None if generator.random() < 0.7 else abs(score[0] - score[1])
    matrix = reference.build_matrix(score, treated, np.inf if caliper is None else caliper, strata)
    actual = summarize_match(
        score, treated, exact=strata, caliper=caliper, std_caliper=False, **options
    )
    expected = summarize_match(matrix, treated, **options)
    is_error = isinstance(expected, str)
    assert actual == (expected if is_error else pytest.approx(expected, rel=1e-9, abs=0))


@pytest.mark.parametrize("first_seed", range(0, 150, 30))
def test_stack_arcs_equal_dense_optmatch(first_seed):
    for seed in range(first_seed, first_seed + 30):
        compare_with_dense_optmatch(seed)


@pytest.mark.parametrize("decimals", [1, 9])
@pytest.mark.parametrize(
    "options",
    [{"method": "pair"}, {"max_controls": 2}, {"min_controls": 0.5, "max_controls": 3}],
    ids=str,
)
def test_splitting_at_a_binding_caliper_equals_dense_optmatch(monkeypatch, options, decimals):
    split_counts, split_at_violations = [], restricted_scores.split_at_violations

    def record_split(segments, *arguments):
        split_counts.append(len(np.unique(segments.label)))
        return split_at_violations(segments, *arguments)

    monkeypatch.setattr(restricted_scores, "split_at_violations", record_split)
    generator = np.random.default_rng(0)
    score = np.sort(generator.uniform(0, 6, (60, 80))).round(decimals)
    treated = generator.random(score.shape) < 0.4 + 0.35 * np.sin(3 * score)
    score, treated, strata = score.ravel(), treated.ravel(), np.arange(score.size) // 80
    matrix = reference.build_matrix(score, treated, strata=strata)
    options = options | {"drop_surplus": True, "caliper": 0.45, "std_caliper": False}
    actual = summarize_match(score, treated, exact=strata, **options)
    assert actual == pytest.approx(summarize_match(matrix, **options), rel=1e-9)
    assert sum(split_counts) > 0


@pytest.mark.parametrize("options", [{"method": "pair"}, {"max_controls": 5}], ids=str)
def test_binding_caliper_produces_few_arcs(solved_problems, options):
    generator = np.random.default_rng(0)
    score = generator.normal(0, 2, 10_000)
    treated = generator.logistic(size=10_000) < score
    match = fullmatch(score, treated, caliper=0.2, drop_surplus=True, **options)
    assert match.sets.count() < 9_500
    assert 0 < sum(len(problem.rows) for problem in solved_problems) < 2 * 10_000


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(
    "options", [{"min_controls": 2}, {"max_controls": 6}, {"method": "pair"}], ids=str
)
def test_limits_produce_few_arcs_in_small_batches(solved_problems, options, decimals):
    generator = np.random.default_rng(0)
    score = generator.normal(-1.4, 1, 20_000)
    fullmatch(score.round(decimals), generator.logistic(size=20_000) < score, **options)
    assert sum(len(problem.rows) for problem in solved_problems) < 2 * 20_000
    assert max(len(problem.rows) for problem in solved_problems) < 10_000


def test_restricted_pairs_preserve_score_order():
    sets = fullmatch([0, 1, 2, 3], [1, 1, 0, 0], method="pair").sets
    assert sets.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("seed", range(24))
def test_column_generation_reaches_the_optimum(seed):
    generator = np.random.default_rng(seed)
    treated = generator.random(400) < [0.2, 0.5, 0.8][seed % 3]
    points = generator.normal(size=(400, generator.choice([2, 5, 20]))) + treated[:, None] / 2
    points = points.round(generator.choice([0, 9]))
    score, strata = generator.normal(size=400), generator.integers(0, 1 + seed % 2, 400)
    caliper = generator.choice([0.05, 0.5, 99])
    pooled = sum((group.sum() - 1) * np.cov(points[group].T) for group in (treated, ~treated)) / 398
    matrix = cdist(points[treated], points[~treated], "mahalanobis", VI=np.linalg.inv(pooled))
    matrix[np.isinf(reference.build_matrix(score, treated, caliper, strata))] = np.inf
    match = fullmatch(
        score, treated, mahvars=points, exact=strata, caliper=caliper, std_caliper=False
    )
    assert match.total_distance == pytest.approx(reference.solve_edge_cover(matrix), rel=1e-9)
