"""A rehearsal of scripts/gpu-report on the CPU, as a borrowed machine would run it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest

import depbench
from depbench.estimators import registry
from depbench.experiments.gpu_job import CORE_METHODS, stages
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.suites.registry import plan
from depbench.suites.selection import Request

pytestmark = pytest.mark.slow

# The optional packages, and those required ones that the script must do without.
HIDDEN = (
    *("fairlearn", "hyppo", "dcor", "maxcorr", "causallearn", "concept_erasure", "distributed", "dask", "numba"),
    *("openpyxl", "pooch", "typer", "matplotlib", "jinja2", "rich"),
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
STUCK = """
import threading

import depbench


class Stuck(depbench.Estimator):
    def from_samples(self, data, random):
        threading.Event().wait()
"""


@pytest.fixture(scope="module")
def copy(root, tmp_path_factory):
    """The code without .git, with each link as git writes it where there are none: a file that holds its target."""
    folder = tmp_path_factory.mktemp("copy")
    for name in ("depbench", "estimators", "downstream", "reports", "results", "scripts", "tests/devices"):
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
    hidden = f"[*{HIDDEN}, *os.environ.get('ALSO_HIDDEN', '').split()]"
    (folder / "sitecustomize.py").write_text(f"import os, sys\nsys.modules.update(dict.fromkeys({hidden}))\n")
    (folder / "stuck.py").write_text(STUCK)
    return os.environ | {"PYTHONPATH": str(folder), "DEPBENCH_DATA": str(folder / "none"), "TMPDIR": str(folder)}


def start(copy, bare, *arguments):
    command = [sys.executable, copy / "scripts" / "gpu-report", *arguments, "--device", "cpu", "--preset", "smoke"]
    without_pytest = bare | {"ALSO_HIDDEN": "pytest"}
    return subprocess.Popen(command, env=without_pytest, cwd=bare["TMPDIR"], stdout=subprocess.PIPE, text=True)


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
    assert announced[0].partition(" (next")[0] not in output
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".lock", "records.jsonl.gz", "run.json"}
    records = Store(tmp_path / "out").load().records
    assert {record["status"] for record in records if record["task"] == "dcor-scalars"} == {"skipped"}
    assert all(record["precision"]["matmul"] == "highest" for record in records)

    published = Store(root / "results" / "timing")
    merge([published, Store(tmp_path / "out")], Store(tmp_path / "both"))
    assert len(Store(tmp_path / "both").every()) == len(published.every()) + len(records)


def test_slots_go_on_from_a_position_or_a_folder_and_never_repeat_a_hung_cell(copy, bare, tmp_path):
    """Each slot has a fresh folder, on a machine of another name. The first is killed once the hang is recorded."""
    methods = ("--estimator", "stuck:Stuck", "--estimator", "cka", "--timeout", "10")
    first, second, third, joined = (tmp_path / name for name in ("1", "2", "3", "all"))
    with start(copy, bare | {"DEPBENCH_MACHINE": "a"}, first, *methods) as script:
        line = next(line for line in script.stdout if "Timed out" in line)
        script.send_signal(signal.SIGKILL)
    position = line.split()[-1].rstrip(")")

    with start(copy, bare | {"DEPBENCH_MACHINE": "b"}, second, *methods, "--start", position) as script:
        output = script.stdout.read()
    assert script.returncode == 0 and "Timed out" not in output and "Not tried: stuck:Stuck" in output, output

    with start(copy, bare | {"DEPBENCH_MACHINE": "c"}, third, *methods, "--after", first, second) as script:
        output = script.stdout.read()
    assert "(next:" not in output and "1 failed, 0 not run" in output and script.returncode == 1, output

    merge([Store(first), Store(second)], Store(joined))
    cells = depbench.load(joined)
    assert cells["machine"].nunique() == 1 and {r["hardware"]["id"] for r in Store(joined).every()} == {"a"}
    assert dict(cells[["method", "status"]].values) == {"cka": "ok", "stuck:Stuck": "skipped"}
    assert cells.equals(depbench.load(third)) and b"Timed out" in (joined / "tests.jsonl").read_bytes()
    assert (joined / "tests.jsonl").read_bytes() == (third / "tests.jsonl").read_bytes()


def test_a_slot_ends_at_its_deadline_and_comparisons_not_reached_are_no_pass(copy, bare, tmp_path):
    with start(copy, bare, tmp_path, "--part", "tests", "--estimator", "stuck:Stuck", "--seconds", "1") as script:
        output = script.stdout.read()
    assert script.returncode == 1 and "0 failed, 1 not run" in output and "--start 0:" in output, output


def test_core_methods_come_first_then_baselines_and_compiling_last(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    cells = [cell for stage in stages("cuda:1", "cpu", (), [[], [], []]) for cell in stage.cells]
    on_gpu, on_host = (plan(Request("timing", "cpu", device)).cells for device in ("cuda:1", "cpu"))
    assert len(cells) == len({cell.key for cell in cells}) and all(cell in cells for cell in on_gpu)
    assert all(cell in on_host for cell in cells if cell.device == "cpu")
    assert {cell.method for cell in cells[:5]} == set(CORE_METHODS)
    kinds = [cell.kind.removeprefix("timing-") for cell in cells[:19] if cell.device == "cuda:1"]
    assert kinds == ["estimate"] * 5 + ["penalty"] * 10 + ["duel"] * 4
    compiles = [cell.params.get("mode") == "compiled" for cell in cells]
    assert any(compiles) and compiles == sorted(compiles)


def test_the_cuda_tests_are_collected_without_the_optional_packages(bare, root):
    command = [sys.executable, "-m", "pytest", "-m", "cuda", "--collect-only", "-q", "-p", "no:cacheprovider"]
    collected = subprocess.run(command, env=bare, cwd=root, capture_output=True, text=True)
    assert collected.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED), collected.stdout
    assert "test_cuda.py" in collected.stdout or "deselected" in collected.stdout
