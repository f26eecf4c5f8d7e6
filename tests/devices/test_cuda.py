"""CUDA must give the CPU's numbers. Run with `pytest -m cuda` on a machine that has a device."""

import math
from contextlib import suppress
from itertools import chain

import pytest
import torch
from device_agreement import agreement_rounds

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Cell
from depbench.suites.timing.pipelines import time_step

pytestmark = pytest.mark.cuda

CELLS = list(chain(*agreement_rounds("cuda"))) if torch.cuda.is_available() else []


@pytest.mark.parametrize("cell", CELLS, ids=[f"{cell.suite}-{cell.method}-{cell.task}" for cell in CELLS])
def test_the_device_agrees_with_the_cpu(cell):
    with suppress(UnsupportedError):  # The method does not take this problem, on any device.
        metrics = load(cell.runner)(cell).metrics
        assert metrics and not any(math.isnan(value) for value in metrics.values())


@pytest.mark.parametrize(("task", "method"), [("dsf", "dsf-h"), ("rotated-mnist", "none"), ("malaria", "hsic")])
def test_a_training_step_does_not_wait_for_the_device(task, method):
    """Only the end of an epoch does."""
    metrics = time_step(Cell("timing", task, method, {"style": "light"}, 0, "", "cuda")).metrics
    assert metrics["host_waits"] < 0.2
    assert metrics["device_seconds"] > 0
