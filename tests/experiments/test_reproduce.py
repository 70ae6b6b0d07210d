from dataclasses import replace

import pytest
from scipy.stats import binomtest

from rpsm_bridge import StudyError
from rpsm_bridge.experiments.reproduce import Protocol, reproduce_experiments


def test_small_run_supports_three_conclusions_of_paper(tmp_path):
    protocol = Protocol(trials=8, complexities=(1,), users=3000)
    rates = reproduce_experiments(tmp_path, protocol, None, 1)
    cells = rates[rates.error == "false positive"].drop_duplicates(["world", "method"])
    cells = cells.set_index(["world", "method"])

    def compare_with_alpha(*labels):
        rows = cells.loc[list(labels)]
        return binomtest(rows.errors.sum(), (rows.trials - rows.refused).sum(), 0.01, "greater")

    correct = compare_with_alpha(
        ("World2", "RPSM2"),
        ("World2", "RPSM4"),
        ("World4", "RPSM4"),
        ("World2-", "RPSM2-"),
        ("World4-", "RPSM4"),
        ("World2 latent", "RPSM2+"),
    )
    too_few_hops = compare_with_alpha(("World4", "RPSM2"), ("World4-", "RPSM2-"))
    means_only = compare_with_alpha(("World2", "RPSM2-"), ("World4", "RPSM4-"))
    no_identifiers = compare_with_alpha(("World2 latent", "RPSM2"), ("World2 latent", "RPSM4"))
    assert correct.pvalue > 0.01
    assert correct.statistic < 0.1
    assert max(too_few_hops.pvalue, means_only.pvalue, no_identifiers.pvalue) < 1e-6
    # Without identifiers this small run stays under 40%; docs/fidelity.md has the full run.
    assert min(too_few_hops.statistic, means_only.statistic) > 0.4
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_checkpoint_resumes_only_under_equal_settings(tmp_path, monkeypatch):
    # The figures take most of the time, and the test above covers them.
    monkeypatch.setattr("rpsm_bridge.experiments.reproduce._write_figures", lambda *_: None)
    protocol = Protocol(trials=1, complexities=(2,), users=400)
    reproduce_experiments(tmp_path, protocol, None, 1)
    expected = (tmp_path / "trials.csv").read_bytes()
    retained_file, *deleted_files = sorted((tmp_path / "trials").glob("World*"))
    modification_time = retained_file.stat().st_mtime_ns
    for file in deleted_files:
        file.unlink()
    reproduce_experiments(tmp_path, protocol, None, 2)
    assert (tmp_path / "trials.csv").read_bytes() == expected
    assert retained_file.stat().st_mtime_ns == modification_time
    with pytest.raises(StudyError, match="other data, settings"):
        reproduce_experiments(tmp_path, replace(protocol, seed=1), None, 1)
