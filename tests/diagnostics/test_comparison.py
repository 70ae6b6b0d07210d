import numpy as np
import pytest

from rpsm_bridge.diagnostics.comparison import compare_groups

DISTRIBUTIONS = {
    "normal": lambda generator, size: generator.normal(size=size),
    "skewed": lambda generator, size: generator.lognormal(0, 6, size),
    "ties": lambda generator, size: generator.normal(size=size).round(1),
    "outlier": lambda generator, size: np.append(generator.normal(size=size - 1), 1e150),
    "offset": lambda generator, size: 1e9 + generator.integers(0, 500, size),
    "constant": lambda generator, size: np.full(size, 0.1),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_comparison_equals_the_definitions(name):
    for seed in range(20):
        generator = np.random.default_rng(seed)
        size = int(generator.integers(20, 1500))
        values, treated = DISTRIBUTIONS[name](generator, size), np.arange(size) % 3 == 0
        weights = generator.exponential(size=size) * (generator.random(size) > 0.1)
        actual, groups = compare_groups(values, treated, weights, False), (~treated, treated)
        control_cdf, treated_cdf = (
            np.average(values[group] <= values[:, None], axis=1, weights=weights[group])
            for group in groups
        )
        assert actual.ks == pytest.approx(np.abs(treated_cdf - control_cdf).max(), abs=1e-12)
        assert actual.variances == pytest.approx(
            [float(np.cov(values[group], aweights=weights[group])) for group in groups],
            rel=1e-8,
            abs=1e-20,
        )
        assert actual.counts.tolist() == [(weights[group] > 0).sum() for group in groups]
