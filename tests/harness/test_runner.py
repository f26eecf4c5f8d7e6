import importlib
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from depbench import InputError
from depbench.harness import runner
from depbench.harness.cells import Sequel
from depbench.harness.manifest import Manifest
from depbench.harness.store import Store
from depbench.harness.workers import Worker, _may_have_broken_the_device, execute

HERE = Path(__file__).parent


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return importlib.import_module("toy_cells")


def values(folder):
    return [(record["key"], record["metrics"]["estimate"]) for record in Store(folder).load().records]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("gave up waiting")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.slow
def test_bad_cells_are_recorded_and_the_rest_go_on(toy, tmp_path):
    plan = toy.plan(["raises", "hangs", "dies", "exits", "nan", "skips", "fine", "slow"], timeout=4)
    runner.run(plan, Store(tmp_path), jobs=2)
    found = {record["method"]: record for record in Store(tmp_path).load().records}
    reasons = {"raises": "on purpose", "hangs": "Timed out", "dies": "died", "exits": "SystemExit", "nan": "NaN"}
    for method, reason in reasons.items():
        assert found[method]["status"] == "failed" and reason in found[method]["notes"][0]
    assert [found[method]["status"] for method in ("skips", "fine", "slow")] == ["skipped", "ok", "ok"]
    assert found["fine"]["metrics"]["threads"] == 1 and float(found["fine"]["metrics"]["truth"]) == float("inf")
    assert {"versions", "commit", "hardware", "threads", "format", "code", "data"} <= found["fine"].keys()
    assert {cell.method for cell in runner.backlog(plan, Store(tmp_path)).cells} == {*reasons, "skips"}


@pytest.mark.slow
def test_a_cuda_fault_ends_its_worker_and_no_other_failure_does(toy):
    fine, raises, faults = toy.plan(["fine", "raises", "faults"]).cells
    with closing(Worker()) as worker:
        results = [worker.run(cell, 120) for cell in (fine, raises, fine, faults, fine)]
    assert [result["status"] for result in results] == ["ok", "failed", "ok", "failed", "ok"]
    first, second, third = (result["metrics"]["pid"] for result in results[::2])
    assert first == second != third and not is_running(int(first))


@pytest.mark.parametrize(("device", "ends"), [("cuda:1", True), ("cpu", False)])
def test_any_failure_on_a_gpu_counts_as_a_fault(toy, device, ends):
    cell = replace(toy.plan(["raises"]).cells[0], device=device)
    assert _may_have_broken_the_device(cell, execute(cell)) == ends


def test_what_cannot_be_stored_fails_only_its_cell(toy):
    assert "not JSON serializable" in execute(toy.plan(["unstorable"]).cells[0])["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_resumes_to_the_table_of_a_serial_one(toy, tmp_path, how):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    # A shell starts background jobs with SIGINT ignored, and the child would inherit that.
    child = subprocess.Popen(
        [sys.executable, HERE / "toy_cells.py", broken],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: len(Store(broken).records()) >= 4)
    child.send_signal(how)
    child.wait(60)
    before = Store(broken).records()
    assert 4 <= len(before) < 30 and all(record["status"] == "ok" for record in before.values())
    wait_until(lambda: not any(is_running(int(record["metrics"]["pid"])) for record in before.values()))
    torch.randn(300, 300) @ torch.randn(300, 300)  # A forked worker would deadlock after this.
    runner.run(toy.plan(["slow"], 30), Store(broken), jobs=2)
    runner.run(toy.plan(["slow"], 30), Store(whole), jobs=1)
    assert values(broken) == values(whole) and len(values(whole)) == 30
    assert all(Store(broken).records()[key] == record for key, record in before.items())


def test_records_of_other_code_are_stale_and_other_cells_are_kept(toy, tmp_path, root):
    template = Store(root / "tests" / "fixtures" / "results-1").load().records[0] | {"status": "ok", "versions": {}}
    plan, store = toy.plan(["fine"], 3), Store(tmp_path)
    current, old, _ = plan.cells
    for key, code in ((current.key, runner.code_of(current)), (old.key, "other"), ("unrelated", "x")):
        store.add(template | {"key": key, "code": code})
    (tmp_path / "cells" / f"{plan.cells[2].key}.json").write_text('{"cut off')
    store.begin(Manifest("toy", "cpu", {cell.key: runner.code_of(cell) for cell in plan.cells}))
    store.pack()
    waiting, run = runner.backlog(plan, store), store.load()
    assert (len(waiting.cells), waiting.stale) == (2, ["other code"])
    assert (len(run.records), run.stale, run.missing) == (1, 1, 1) and "unrelated" in store.records()


def test_a_folder_in_use_or_of_another_kind_is_refused(tmp_path):
    store = Store(tmp_path)
    with store.locked(), pytest.raises(InputError, match="Another run"), Store(tmp_path).locked():
        pass
    (tmp_path / "results.csv").write_text("someone's work")
    with pytest.raises(InputError, match="did not write"):
        store.begin(Manifest("toy", "cpu", {}))
    (tmp_path / "results.csv").unlink()
    store.begin(Manifest("toy", "cpu", {}))
    with pytest.raises(InputError, match="suite 'toy'"):
        store.begin(Manifest("other", "cpu", {}))
    (tmp_path / "records.jsonl.gz").write_bytes(b"rubbish")
    with pytest.raises(InputError, match="damaged"):
        Store(tmp_path).load()
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        store.load()


@pytest.mark.slow
def test_a_second_stage_follows_the_first_and_a_retry_meets_its_checkpoint(toy, tmp_path):
    first, store, missing = toy.plan(["fine", "resumes"]), Store(tmp_path), []

    def choose(records):
        return [replace(first.cells[0], seed=10 + index) for index, _ in enumerate(records)]

    plan = replace(first, sequel=Sequel(2, choose))
    runner.run(plan, store, on_start=lambda _: missing.append(store.load().missing))
    assert missing == [4, 1] and len(list((tmp_path / "checkpoints").iterdir())) == 1
    assert [(r["seed"], r["status"]) for r in store.load().records] == [(0, "ok"), (0, "failed"), (10, "ok")]
    runner.run(plan, store)
    records = store.load().records
    assert [record["seed"] for record in records] == [0, 0, 10, 11] and not (tmp_path / "checkpoints").exists()
    assert (records[1]["metrics"], records[1]["arrays"]) == ({"estimate": 7}, {"codes": [[1, 2]]})
    assert store.checkpoint("key", "old code") != store.checkpoint("key", "new code")
