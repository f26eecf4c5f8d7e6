"""Against a real `dask scheduler` and `dask worker` processes, on loopback.

The tests share one cluster, since each process costs seconds to start. Those that end a part of it come last.
"""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Timer

import pandas as pd
import psutil
import pytest
from distributed import Client
from typer.testing import CliRunner

from depbench import InputError
from depbench.cli.main import app
from depbench.experiments.running import RunProgress
from depbench.harness import cluster, fingerprint, runner, workers
from depbench.harness.cells import Cell, Plan
from depbench.harness.stacks import Stackable
from depbench.harness.store import Store
from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request

# Only this process can import it, so it must travel to the workers.
OWN = {
    "__init__.py": "from cluster_own.value import VALUE\n",
    "value.py": "VALUE = 7\n",
    "cells.py": """
import os, time, pathlib, torch, cluster_own
from depbench.harness.cells import Outcome

def act(cell):
    if "started" in cell.params:
        pathlib.Path(cell.params["started"]).write_text(str(os.getpid()))
    time.sleep(cell.params.get("sleep", 0))
    metrics = {"value": cluster_own.VALUE, "threads": torch.get_num_threads(), "pid": os.getpid()}
    return Outcome(metrics, labels={"checkpoint": str(cell.checkpoint)})

def act_together(stack):
    return [act(cell) for cell in stack.members]
""",
}

# Stands in for other hardware, in every process of a worker.
OTHER_MACHINE = "import os\nos.cpu_count = lambda: 77\n"


def wait_until(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("gave up waiting")


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        (folder / "sitecustomize.py").write_text(OTHER_MACHINE)
        file = folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", file)

        def address():
            with suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        self.address = wait_until(address)

    def start(self, *arguments):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        path = os.pathsep.join([str(self.folder), str(Path(__file__).parents[2])])
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": str(self.folder), "OMP_NUM_THREADS": "2"}
        environment["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "1"
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log, start_new_session=True)
        self.processes.append(process)
        return process

    def add_worker(self, nanny="--no-nanny"):
        return self.start("worker", self.address, "--nthreads", "1", nanny)

    def kill(self, process):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def workers(self):
        return [process for process in self.processes[1:] if process.returncode is None]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"))
    started.add_worker("--nanny")
    yield started
    for process in started.processes:
        started.kill(process)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Makes plans whose runner is a user's own package."""
    (package := tmp_path_factory.mktemp("own") / "cluster_own").mkdir()
    for name, source in OWN.items():
        (package / name).write_text(source)

    def plan_of(*params, **options):
        cells = [Cell("toy", "task", "own", each, seed, "cluster_own.cells:act") for seed, each in enumerate(params)]
        return Plan("toy", "cpu", cells, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        importlib.invalidate_caches()
        yield plan_of


def run_command(*arguments):
    return CliRunner().invoke(app, ["run", *map(str, arguments)])


@pytest.mark.slow
def test_a_users_own_cells_run_on_a_cluster_of_one_thread(dask, own, tmp_path, monkeypatch):
    store, started = Store(tmp_path / "out"), tmp_path / "pid"
    with cluster.connect(dask.address) as connected:
        runner.run(own({}), store, cluster=connected)
        [record] = store.load().records
        assert record["metrics"]["value"] == 7 and record["metrics"]["threads"] == 1
        assert record["hardware"]["cores"] == 77 and record["labels"]["checkpoint"].startswith(str(store.folder))

        with monkeypatch.context() as patch:  # The worker now finds nothing at the result folder's path.
            patch.setattr(cluster, "write_atomically", lambda *_: None)
            runner.run(own({"other": "disk"}), store, cluster=connected)
        assert store.load().records[0]["labels"]["checkpoint"] == "None"

        with monkeypatch.context() as patch, pytest.raises(InputError, match="other code for own"):
            patch.setattr(cluster, "fingerprint", lambda _: "newer")
            runner.run(own({"other": "code"}), store, cluster=connected)
        work = own({})
        with pytest.raises(InputError, match=r"On a Dask worker.*no such CUDA device"):
            runner.run(replace(work, cells=[replace(work.cells[0], device="cuda:99")]), store, cluster=connected)
        assert len(store.every()) == 2

        together = {"stack": "all", "stack_runner": "cluster_own.cells:act_together"}
        stackable = Stackable("toy", "task", "own", {"in": "a stack"}, 0, "cluster_own.cells:act", **together)
        runner.run(Plan("toy", "cpu", stackable.repeated(2)), store, cluster=connected)
        assert [record["metrics"]["value"] for record in store.load().records] == [7, 7]

        runner.run(own({"sleep": 600, "started": str(started)}, timeout=1), store, cluster=connected)
        [record] = store.load().records
        assert "Timed out" in record["notes"][0] and record["hardware"]["cores"] == 77
        wait_until(lambda: is_gone(int(started.read_text())))
    assert {path.name for path in store.folder.iterdir()} <= {".lock", "records.jsonl.gz", "run.json"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*have been cancelled")
def test_an_interrupt_stops_the_cell_on_its_worker_and_keeps_the_finished_ones(dask, own, tmp_path):
    store, started = Store(tmp_path / "out"), tmp_path / "pid"

    def interrupt(_):
        wait_until(lambda: started.exists() and started.read_text())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), cluster.connect(dask.address) as connected:
        work = own({}, {"sleep": 600, "started": str(started)}, {"sleep": 600})
        runner.run(work, store, on_record=interrupt, cluster=connected)
    wait_until(lambda: is_gone(int(started.read_text())))
    assert [record["status"] for record in store.every()] == ["ok"]
    with Client(dask.address, set_as_default=False) as client:
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))


@pytest.mark.slow
def test_the_table_is_the_local_one_although_a_worker_is_killed(dask, tmp_path, monkeypatch):
    victim, advance, seen = dask.add_worker(), RunProgress.advance, []
    arguments = ("gaussian", "--preset", "smoke", "--estimator", "hsic")
    monkeypatch.setattr("depbench.reports.registry.READERS", ())  # Figures cost seconds.
    # The local cells run in this process, which saves starting another.
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *others: execute(cell))
    assert run_command(*arguments, "--out", tmp_path / "local", "--jobs", 1).exit_code == 0

    with Client(dask.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        address = next(name for name, pid in client.run(os.getpid).items() if pid == victim.pid)

        def kill_once(progress, record):
            if not seen:
                seen.append(client.processing()[address])
                dask.kill(victim)
            advance(progress, record)

        monkeypatch.setattr(RunProgress, "advance", kill_once)
        result = run_command(*arguments, "--out", tmp_path / "dask", "--scheduler", dask.address)
    assert result.exit_code == 0 and "threads on the cluster: 2" in result.output, result.output
    assert seen[0], "the worker held no cell when it was killed"
    local, remote = (pd.read_csv(tmp_path / name / "results.csv", dtype=str) for name in ("local", "dask"))
    assert remote.pop("machine").str.contains("77 cores").all() and not local.pop("machine").str.contains("77 c").any()
    assert len(local) > 50
    pd.testing.assert_frame_equal(*(table[table["metric"] != "seconds"] for table in (local, remote)))


@pytest.mark.slow
def test_a_cell_that_outlives_every_worker_fails_and_a_lost_scheduler_is_named(dask, own, tmp_path):
    store = Store(tmp_path)
    dask.add_worker()
    with cluster.connect(dask.address) as connected:
        connected.client.wait_for_workers(2, timeout=120)

        def kill_each_taker():
            while dask.workers():
                busy = wait_until(lambda: [name for name, keys in connected.client.processing().items() if keys])
                wait_until(lambda busy=busy: connected.client.call_stack().get(busy[0]))
                group = os.getpgid(connected.client.run(os.getpid, workers=busy)[busy[0]])
                dask.kill(next(process for process in dask.workers() if process.pid == group))
                wait_until(lambda busy=busy: busy[0] not in connected.client.nthreads())

        (killer := Timer(0, kill_each_taker)).start()
        runner.run(own({"sleep": 600}), store, cluster=connected)
        killer.join()
        assert "Every Dask worker" in store.load().records[0]["notes"][0]
        with pytest.raises(InputError, match="scheduler was lost"):
            runner.run(own({}), store, 1, lambda _: Timer(1, dask.kill, [dask.scheduler]).start(), cluster=connected)


@pytest.mark.parametrize("address", ["closed", "silent", "", "nonsense://127.0.0.1:{port}", "tcp://127.0.0.1:port"])
def test_an_unreachable_scheduler_is_named_and_nothing_is_written(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if address == "silent":
            held.listen()
        address = "tcp://127.0.0.1:{port}" if address in ("closed", "silent") else address
        address = address.format(port=held.getsockname()[1])
        error = run_command("gaussian", "--preset", "smoke", "--out", tmp_path / "o", "--scheduler", address).exception
    assert isinstance(error, InputError) and address in str(error) and "tcp://HOST:8786" in str(error)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_and_the_timing_suite_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for suite, message in (("gaussian", ".[cluster]"), ("timing", "depbench merge")):
        error = run_command(suite, "--preset", "smoke", "--out", tmp_path / "o", "--scheduler", "unused").exception
        assert isinstance(error, InputError) and message in str(error)
    assert not list(tmp_path.iterdir())


def test_cuda_cells_are_planned_on_a_machine_without_a_gpu(monkeypatch):
    request = Request("dsf", "cpu", "cuda:99", tasks=("mnist-rot",))
    planned = plan(replace(request, on_cluster=True))
    monkeypatch.setattr("depbench.core.devices.check_device", lambda device: device)
    assert planned.cells == plan(request).cells and planned.sequel.count == plan(request).sequel.count


def test_only_a_users_own_files_travel(own):
    assert set(fingerprint.own_sources(own({}).cells[0].loaded)) == {f"cluster_own/{name}" for name in OWN}
    assert not fingerprint.own_sources(plan(Request("gaussian", "smoke")).cells[0].loaded)
