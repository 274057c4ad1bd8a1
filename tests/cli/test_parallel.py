import subprocess
import sys

import pytest

from sensed.lab.processes import Daemon, free_port, wait_for
from tests.helpers import NAME, run, write_packets


@pytest.fixture
def batch(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    write_packets(folder, "abcdefghijklmnop")
    (folder / f"c_{NAME}").write_bytes(b"")
    return folder


def test_jobs_change_nothing(batch, capfd):
    alone = run(capfd, "scan", batch)
    assert (alone[0], len(alone[1]) > 100) == (2, True)
    assert run(capfd, "scan", batch, "--jobs", 2) == alone


def test_a_cluster_changes_nothing_though_a_worker_is_killed_midway(batch, capfd, tmp_path):
    distributed = pytest.importorskip("distributed")
    address = f"tcp://127.0.0.1:{free_port()}"
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker = "worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *quiet], stderr=subprocess.DEVNULL)
        for command in (("scheduler", "--host", address), worker, worker)
    ]
    try:
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            with Daemon("scan", batch, "--scheduler", address) as scan:
                wait_for(lambda: sum(map(bool, client.processing().values())) == 2)
                processes[1].kill()
                assert scan.wait(120) == 2
            assert len(client.nthreads()) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert scan.records == run(capfd, "scan", batch)[1]
