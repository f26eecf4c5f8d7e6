"""A rehearsal of scripts/gpu-report on the CPU, as a borrowed machine would run it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from depbench.cli import gpu_report
from depbench.estimators import registry
from depbench.harness.cells import Cell, Plan
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.suites.registry import plan
from depbench.suites.selection import Request

pytestmark = pytest.mark.slow

# The optional packages, and those required ones that the script must do without.
HIDDEN = (
    *("fairlearn", "hyppo", "dcor", "maxcorr", "causallearn", "concept_erasure", "distributed", "dask", "numba"),
    *("openpyxl", "pooch", "typer", "matplotlib", "jinja2"),
)
SLOPPY = """
from dataclasses import dataclass

import torch

from depbench.core.results import Estimate
from depbench.estimators.base import Estimator


@dataclass(frozen=True)
class Sloppy(Estimator):
    def from_samples(self, data, random):
        return Estimate(1.0 if random.dtype == torch.float64 else 1.1, "mi")
"""


@pytest.fixture(scope="module")
def copy(root, tmp_path_factory):
    """The code without .git, with each link as git writes it where there are none: a file that holds its target."""
    folder = tmp_path_factory.mktemp("copy")
    for name in ("depbench", "estimators", "downstream", "reports", "scripts"):
        shutil.copytree(root / name, folder / name, symlinks=True)
    for link in filter(lambda path: path.is_symlink(), list((folder / "depbench").iterdir())):
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    (folder / "estimators" / "sloppy.py").write_text(SLOPPY)
    table = folder / "estimators" / "registry.py"
    table.write_text(table.read_text().replace('    "ksg":', '    "sloppy": {"number": "sloppy:Sloppy"},\n    "ksg":'))
    return folder


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment in which no process, workers included, can import the hidden packages or find a data set."""
    folder = tmp_path_factory.mktemp("bare")
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({HIDDEN}))\n")
    return os.environ | {"PYTHONPATH": str(folder), "DEPBENCH_DATA": str(folder / "none"), "TMPDIR": str(folder)}


def start(copy, bare, *arguments):
    command = [sys.executable, copy / "scripts" / "gpu-report", *arguments, "--device", "cpu", "--preset", "smoke"]
    return subprocess.Popen(command, env=bare, cwd=bare["TMPDIR"], stdout=subprocess.PIPE, text=True)


def test_every_method_is_compared_and_a_new_one_that_disagrees_fails_alone(copy, bare, tmp_path):
    with start(copy, bare, tmp_path, "--part", "tests", "--commit", "abc123") as script:
        output = script.stdout.read()
    records = [json.loads(line) for line in (tmp_path / "tests.jsonl").read_text().splitlines()]
    failed = [(record["method"], record["notes"]) for record in records if record["status"] == "failed"]
    assert [method for method, _ in failed] == ["sloppy"], failed
    assert "relative error is 0.1" in failed[0][1][0]
    assert script.returncode == 1 and "1 failed, 0 not run" in output

    def passed(check):
        return {r["method"] for r in records if r["status"] == "ok" and r["params"].get("check") == check}

    assert passed("estimate") == set(registry.ESTIMATORS)
    assert passed("penalty") == set(registry.PENALTIES)
    steps = Counter(r["kind"] for r in records if r["status"] == "ok" and "compared" in r["params"])
    assert steps["fairness"] > len(registry.PENALTIES) and steps["dsf"] >= 9 and steps["diva"] >= 5
    assert {record["commit"] for record in records} == {"abc123"}


def test_timing_that_is_killed_keeps_its_records_resumes_and_merges(copy, bare, root, tmp_path):
    arguments = (tmp_path / "out", "--part", "timing", "--estimator", "dcor")
    with start(copy, bare, *arguments) as script:
        announced = [script.stdout.readline() for _ in range(3)]
        script.send_signal(signal.SIGKILL)
    assert [line.split()[0] for line in announced] == ["ok"] * 3
    kept = Store(tmp_path / "out").load()
    assert len(kept.records) >= 3 and kept.missing > 0

    with start(copy, bare, *arguments) as script:
        output = script.stdout.read()
    assert script.returncode == 0 and "0 failed, 0 not run" in output, output
    assert announced[0] not in output
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".lock", "records.jsonl.gz", "run.json"}
    records = Store(tmp_path / "out").load().records
    assert {record["status"] for record in records if record["task"] == "dcor-scalars"} == {"skipped"}
    assert all(record["precision"]["matmul"] == "highest" for record in records)

    published = Store(root / "results" / "timing")
    merge([published, Store(tmp_path / "out")], Store(tmp_path / "both"))
    assert len(Store(tmp_path / "both").every()) == len(published.every()) + len(records)


def test_a_cell_that_hangs_is_cut_off_at_the_deadline_and_that_is_no_pass(tmp_path, monkeypatch, capsys):
    (tmp_path / "hanging.py").write_text("import threading\n\ndef forever(cell):\n    threading.Event().wait()\n")
    monkeypatch.syspath_prepend(tmp_path)
    work = Plan("agreement", "smoke", [Cell("agreement", "task", "method", {}, 0, "hanging:forever")])
    monkeypatch.setattr(gpu_report, "agreement_plan", lambda *_: work)
    assert not gpu_report.run_tests(gpu_report.Order(tmp_path, "cpu", "smoke", ()), time.monotonic() + 1)
    assert "0 failed, 1 not run" in capsys.readouterr().out


def test_each_gpu_cell_is_timed_beside_the_cpus_and_the_usual_sizes_come_first(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    on_gpu = plan(Request("timing", "cpu", "cuda:1")).cells
    ordered = gpu_report.timing_order(on_gpu, plan(Request("timing", "cpu")).cells)
    too_large = [cell for cell in ordered if cell.params["work"] == "stack" and cell.params["size"] == 5000]
    assert {cell.device for cell in too_large} == {"cuda:1"}
    cells = [cell for cell in ordered if cell not in too_large]
    assert [cell.device for cell in cells] == ["cuda:1", "cpu"] * (len(cells) // 2)
    assert all(gpu.params == cpu.params for gpu, cpu in zip(cells[::2], cells[1::2], strict=True))
    sizes = [cell.params["size"] for cell in cells if cell.params["work"] == "estimate"]
    assert (sizes[0], sizes[-1]) == (5000, 1_000_000)


def test_the_cuda_tests_are_collected_without_the_optional_packages(bare, root):
    command = [sys.executable, "-m", "pytest", "-m", "cuda", "--collect-only", "-q", "-p", "no:cacheprovider"]
    collected = subprocess.run(command, env=bare, cwd=root, capture_output=True, text=True)
    assert collected.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED), collected.stdout
    assert "test_cuda.py" in collected.stdout or "deselected" in collected.stdout
