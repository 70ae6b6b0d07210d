"""A real Dask scheduler and worker processes, on loopback."""

import os
import signal
import threading
import time

import pandas as pd
import pytest
from distributed import Client, LocalCluster

from rpsm_bridge import LimitError, Simulator, World, run
from rpsm_bridge.pipeline import execute
from rpsm_bridge.pipeline.execute import execute_plan
from rpsm_bridge.plan.build import build_plan
from rpsm_bridge.runtime.cluster import is_remote
from rpsm_bridge.runtime.parallel import attach_client, connect_scheduler
from tests.studies import build_demo_study


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as connected_client,
    ):
        yield connected_client


def count_finished_tasks(client):
    def count_by_prefix(dask_scheduler):
        prefixes = dask_scheduler.task_prefixes
        return {name: prefix.state_counts["memory"] for name, prefix in prefixes.items()}

    return client.run_on_scheduler(count_by_prefix)


def test_cluster_result_equals_local_result(client, monkeypatch):
    monkeypatch.setattr("rpsm_bridge.matching.batches.BATCH_ARCS", 300)
    study = build_demo_study(600, hops=4, sensitivity={"sweep": True})
    expected = run(study)
    with connect_scheduler(client.scheduler.address):
        actual = run(study)
    assert_same_result(actual, expected)
    assert [row["n_matched"] for row in actual.sweep] == [
        row["n_matched"] for row in expected.sweep
    ]
    prefixes = count_finished_tasks(client).keys()
    assert {"solve_problem", "run_variant"} <= prefixes
    assert any(prefix.endswith("chunk") for prefix in prefixes)


@pytest.fixture
def partitioned_study(tmp_path, monkeypatch):
    """A study in directories of Parquet parts, with thresholds that make it a large one."""
    monkeypatch.setattr("rpsm_bridge.runtime.partitions.MAX_UNPARTITIONED_ROWS", 500)
    monkeypatch.setattr("rpsm_bridge.runtime.partitions.MIN_PARTITION_COUNT", 3)
    monkeypatch.setattr("rpsm_bridge.variables.evaluate.MIN_REMOTE_CELLS", 10_000)
    monkeypatch.setattr("rpsm_bridge.variables.evaluate._CELLS_PER_CHUNK", 10_000)
    monkeypatch.setattr("rpsm_bridge.models.selection.MAX_SELECTION_ROWS", 1000)
    study, sections = build_demo_study(1500, hops=4), {}
    for section in ("entities", "relationships"):
        sections[section] = {}
        for name, spec in getattr(study, section).items():
            (directory := tmp_path / name).mkdir()
            table = spec.table.sample(frac=1, random_state=0)
            for index in range(2):
                table.iloc[index::2].to_parquet(directory / f"part-{index}.parquet", index=False)
            sections[section][name] = spec.model_copy(update={"table": str(directory)})
    return study.replace(**sections)


def assert_same_result(actual, expected):
    assert (actual.estimates, actual.n_sets) == (expected.estimates, expected.n_sets)
    for name in ("units", "covariates", "balance"):
        pd.testing.assert_frame_equal(
            getattr(actual, name), getattr(expected, name), check_exact=True
        )


def test_workers_retain_the_links_and_the_model_matrix(client, partitioned_study):
    with attach_client(client):
        state = execute_plan(build_plan(partitioned_study), until="sample")
        assert state.dataset.is_remote
        assert state.sample.matrix.values.is_remote
        assert all(is_remote(column.vector) for column in state.covariates.columns)


def test_worker_with_other_files_leaves_the_reading_to_the_driver(
    client, partitioned_study, monkeypatch
):
    monkeypatch.setattr("rpsm_bridge.pipeline.remote_dataset._list_files", lambda _: [])
    with attach_client(client):
        dataset = execute_plan(build_plan(partitioned_study), until="dataset").dataset
    assert (dataset.is_remote, dataset.size("User")) == (False, 1500)


def test_killed_worker_does_not_change_a_partitioned_study(client, partitioned_study, monkeypatch):
    expected, compute_scores = run(partitioned_study), execute.compute_scores

    def kill_worker_and_compute_scores(sample, spec):
        ((address, *_),) = client.who_has([sample.matrix.values.partitions[0].future]).values()
        os.kill(client.run(os.getpid)[address], signal.SIGKILL)
        return compute_scores(sample, spec)

    monkeypatch.setattr(execute, "compute_scores", kill_worker_and_compute_scores)
    assert_same_result(run(partitioned_study, client=client), expected)
    client.wait_for_workers(2)


def test_killed_worker_does_not_change_trials(client):
    simulator, world = Simulator(build_demo_study(600, preset="paper")), World(strength=0.3)
    process_id, counts_at_kill = next(iter(client.run(os.getpid).values())), []

    def kill_worker():
        while (finished_count := count_finished_tasks(client).get("run_trial", 0)) < 2:
            time.sleep(0.02)
        os.kill(process_id, signal.SIGKILL)
        counts_at_kill.append(finished_count)

    threading.Thread(target=kill_worker, daemon=True).start()
    actual = simulator.trials(world, trials=16, client=client)
    assert counts_at_kill[0] < 16
    pd.testing.assert_frame_equal(actual, simulator.trials(world, trials=16), check_exact=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper"},
        {"propensity": {"classifier": "sklearn.linear_model.LogisticRegression"}},
    ],
)
def test_setting_that_collects_the_matrix_has_the_limit_of_one_machine(settings, monkeypatch):
    monkeypatch.setattr("rpsm_bridge.variables.features.MAX_CELLS", 100)
    with pytest.raises(LimitError, match="covariate values in one process"):
        run(build_demo_study(**settings))
