"""The timing suite's own checks, and its GPU branches as far as a CPU can take them."""

from dataclasses import replace

import pytest
import torch

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Outcome
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.timing import baselines, meters, methods, pipelines, plain
from depbench.suites.timing.meters import DisagreementError

SMOKE = plan(Request("timing", "smoke")).cells
COMPARISONS = {cell.task: cell for cell in SMOKE if cell.kind == "timing-duel"}
OF_HSIC = {(cell.kind, cell.params.get("mode")): cell for cell in reversed(SMOKE) if cell.method == "hsic"}
OF_HSIC["timing-step", None] = replace(OF_HSIC["timing-step", None], method="none")  # The cheapest step.
UNPROFILED = ("timing-duel", "timing-stack")
PROFILED = [(kind, mode) for kind, mode in OF_HSIC if kind not in UNPROFILED and mode in (None, "weighted")]


def test_a_comparison_fails_if_its_calls_compute_different_things(monkeypatch):
    echo = plain.echo
    monkeypatch.setattr(plain, "echo", lambda f, log_s, generator: echo(f, 1.01 * log_s, generator))
    with pytest.raises(DisagreementError, match="relative error"):
        baselines.time_comparison(COMPARISONS["echo"])


def test_a_comparison_without_its_baseline_is_skipped(monkeypatch):
    monkeypatch.setitem(baselines.COMPARISONS, "kde", replace(baselines.COMPARISONS["kde"], package="no-such-peer"))
    with pytest.raises(UnsupportedError, match=r"\.\[peers\]"):
        baselines.time_comparison(COMPARISONS["kde"])


def test_the_baseline_in_row_blocks_is_the_trace_formula(monkeypatch):
    monkeypatch.setattr(plain, "_CPU_BLOCK_ENTRIES", 7 * 50)  # The last block is short.
    x = torch.randn(50, 3, dtype=torch.float64)
    y = x + torch.randn_like(x)
    first, second = ((-0.5 * (torch.cdist(v, v) / torch.pdist(v).median()) ** 2).exp() for v in (x, y))
    centring = torch.eye(50, dtype=torch.float64) - 1 / 50
    assert plain.blocked_hsic(x, y, 50) == pytest.approx((first @ centring @ second @ centring).trace() / 50**2)


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """The runners take their GPU branches, with the CPU as the device and the one call that needs CUDA replaced."""
    for module in (methods, pipelines):
        monkeypatch.setattr(module, "is_cpu", lambda _: False)
    for name in ("get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: 0)


@pytest.fixture(scope="module", autouse=True)
def _end_the_profiler():
    yield
    meters._profiler().close()
    meters._profiler.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("work", PROFILED, ids=str)
def test_the_gpu_branch_splits_the_time_between_device_and_host(work, as_if_on_a_gpu):
    cell = OF_HSIC[work]
    outcome = load(cell.runner)(cell)
    assert outcome.metrics["device_seconds"] > 0, outcome.notes
    assert outcome.metrics["host_seconds"] == max(0, outcome.metrics["seconds"] - outcome.metrics["device_seconds"])
    assert outcome.metrics.keys() & {"error_against_cpu", "host_waits"}


@pytest.mark.slow
def test_a_cell_keeps_its_time_if_the_profiler_fails():
    cell = replace(OF_HSIC["timing-estimate", None], method="no-such-method")
    outcome = meters.with_device_share(Outcome({"seconds": 1.0}), cell, methods.profile_estimate)
    assert outcome.metrics == {"seconds": 1.0} and "no-such-method" in outcome.notes[0]
