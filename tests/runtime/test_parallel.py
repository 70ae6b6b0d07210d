import os

import pytest
from distributed import Client, LocalCluster

from rpsm_bridge import RpsmError, StudyError
from rpsm_bridge.runtime.parallel import attach_client, map_tasks


@pytest.fixture
def client():
    with LocalCluster(
        n_workers=0,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield Client(cluster, set_as_default=False)


def test_closed_client_raises_study_error(client):
    client.close()
    with pytest.raises(StudyError, match="`client` is closed"), attach_client(client):
        pass


def test_client_closed_during_a_run_raises_rpsm_error(client):
    with attach_client(client):
        client.close()
        with pytest.raises(RpsmError, match="Dask cluster did not complete"):
            list(map_tasks(abs, [1], description="Test"))


def test_client_of_another_type_raises_study_error():
    with pytest.raises(StudyError, match="not int"), attach_client(4):
        pass


def test_terminated_worker_process_raises_rpsm_error():
    with pytest.raises(RpsmError, match="worker process ended"):
        list(map_tasks(os._exit, [1], description="Test", processes=2))
