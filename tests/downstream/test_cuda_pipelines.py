"""Every smoke cell of every pipeline, on a GPU."""

import math
from contextlib import suppress

import pytest

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Cell
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.timing.steps import time_step

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("suite", ["fairness", "dsf", "diva", "penalties", "tasks", "gaussian"])
def test_smoke_cells_run(suite):
    ran = 0
    for cell in plan(Request(suite, "smoke", "cuda", seeds=1)).cells:
        with suppress(UnsupportedError):
            assert not any(math.isnan(value) for value in load(cell.runner)(cell).metrics.values()), cell
            ran += 1
    assert ran >= 5


@pytest.mark.parametrize(("task", "method"), [("dsf", "dsf-h"), ("rotated-mnist", "none"), ("malaria", "hsic")])
def test_a_training_step_does_not_wait_for_the_device(task, method):
    """Only the end of an epoch does."""
    assert time_step(Cell("timing", task, method, {"style": "light"}, 0, "", "cuda")).metrics["host_waits"] < 0.2
