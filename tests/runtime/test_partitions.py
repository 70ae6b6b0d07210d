import numpy as np
import pytest

from rpsm_bridge import run
from rpsm_bridge.runtime import partitions
from tests.studies import build_demo_study


def enable_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_ROWS", 10)
    monkeypatch.setattr(partitions, "MIN_PARTITION_COUNT", 3)


@pytest.mark.parametrize("seed", range(5))
def test_partitioned_matrix_equals_its_array(seed, monkeypatch):
    enable_partitions(monkeypatch)
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(generator.integers(11, 60), 4))
    # The first partition loses all its rows.
    rows = (generator.random(len(values)) < 0.8) & (np.arange(len(values)) > len(values) // 2)
    columns = np.array([True, False, True, True])
    actual = partitions.select_rows(partitions.partition_array(values), rows)
    actual, expected = partitions.select_columns(actual, columns), values[rows][:, columns]
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(actual @ expected.T, expected @ expected.T)
    np.testing.assert_allclose(expected.T @ actual, expected.T @ expected)


@pytest.mark.parametrize(
    "settings",
    [{"preset": "paper"}, {"spillover": {"path": "[User, Friends, User]"}}, {"hops": 4}],
    ids=str,
)
def test_partitions_change_no_estimate(settings, monkeypatch):
    study = build_demo_study(1500, **settings)
    expected = run(study).tidy()[["estimate", "std_error"]]
    enable_partitions(monkeypatch)
    np.testing.assert_allclose(run(study).tidy()[["estimate", "std_error"]], expected, rtol=1e-7)
