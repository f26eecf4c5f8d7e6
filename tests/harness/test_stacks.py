"""Cells that run together, with this process as the worker."""

import pytest

from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.stacks import Stackable
from depbench.harness.store import Store
from depbench.harness.workers import Worker, execute

RUNNERS = """
from pathlib import Path
from depbench.harness.cells import Outcome

def one(cell):
    return Outcome({"value": cell.seed, "together": 1})

def many(stack):
    Path(stack.checkpoint).parent.mkdir(exist_ok=True)
    Path(stack.checkpoint).touch()
    if stack.method == "broken":
        raise ValueError("No good.")
    if stack.method == "uneven":
        return [one(stack), ArithmeticError("Diverged.")]
    return [Outcome({"value": cell.seed, "together": len(stack.members)}) for cell in stack.members]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "stack_runners.py").write_text(RUNNERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Worker, "run", lambda _, cell, *rest: execute(cell))

    def run(method, seeds):
        cell = Stackable("toy", "toy", method, {}, 0, "stack_runners:one", stack="a", stack_runner="stack_runners:many")
        runner.run(Plan("toy", "cpu", cell.repeated(seeds)), Store(tmp_path / "out"))
        return Store(tmp_path / "out").load().records

    return run


def test_each_member_has_its_own_record_and_only_the_missing_ones_run_again(run, tmp_path):
    run("fine", 3)
    run("fine", 5)
    found = [tuple(record["metrics"].values()) for record in run("fine", 6)]
    assert found == [(0, 3), (1, 3), (2, 3), (3, 2), (4, 2), (5, 1)]
    assert not list(tmp_path.glob("out/checkpoints/*"))


def test_a_failed_stack_fails_every_member_and_keeps_its_checkpoint(run, tmp_path):
    assert [(record["status"], "No good." in record["notes"][0]) for record in run("broken", 2)] == [
        ("failed", True)
    ] * 2
    assert len(list(tmp_path.glob("out/checkpoints/*"))) == 1


def test_an_exception_in_the_place_of_an_outcome_fails_one_member(run):
    found = [(record["status"], record["notes"]) for record in run("uneven", 2)]
    assert found == [("ok", []), ("failed", ["ArithmeticError: Diverged."])]
