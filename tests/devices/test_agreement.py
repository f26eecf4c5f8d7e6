"""The comparisons of a device with the CPU notice what they are there for."""

from dataclasses import replace

import device_agreement
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from depbench.core.options import load
from depbench.estimators.penalty import Penalty
from depbench.suites.timing.meters import DisagreementError, relative_error

CELLS = device_agreement.agreement_rounds("cpu", "smoke")[0]
STEPS = {(cell.kind, cell.method): cell for cell in CELLS if "compared" in cell.params}


@pytest.mark.parametrize("found", [1.2, float("nan"), float("inf")])
def test_a_number_that_is_off_or_undefined_disagrees(found):
    with pytest.raises(DisagreementError):
        relative_error(found, 1.0, 0.1, "It")


def test_a_penalty_with_a_wrong_gradient_in_float32_disagrees(monkeypatch):
    forward = Penalty.forward

    def steeper(self, *arguments, **options):
        value = forward(self, *arguments, **options)
        return value + 0.1 * (value - value.detach()) * (value.dtype == torch.float32)

    monkeypatch.setattr(Penalty, "forward", steeper)
    cell = next(cell for cell in CELLS if (cell.method, cell.params.get("check")) == ("hsic", "penalty"))
    with pytest.raises(DisagreementError, match="gradient"):
        load(cell.runner)(cell)


@pytest.mark.parametrize("step", [("fairness", "chi2-mc"), ("dsf", "dsf-chi2"), ("diva", "hsic")])
def test_the_compared_steps_reach_the_penalty(step, monkeypatch):
    """The CPU's run comes first. In the second, which stands for the device, the penalty is far too strong."""
    forward = Penalty.forward
    first_gradients = device_agreement._first_gradients

    def then_spoil(*arguments):
        gradients = first_gradients(*arguments)
        monkeypatch.setattr(Penalty, "forward", lambda *given, **options: 100 * forward(*given, **options))
        return gradients

    monkeypatch.setattr(device_agreement, "_first_gradients", then_spoil)
    with pytest.raises(DisagreementError, match="gradient of step"):
        device_agreement.compare_steps(STEPS[step])


def test_a_draw_for_another_device_is_the_cpus_draw():
    def next_draw_after(device):
        torch.manual_seed(0)
        with device_agreement.DrawsOnCpu():
            assert torch.randperm(5, device=device).device.type == device
        return torch.rand(1)

    assert next_draw_after("meta") == next_draw_after("cpu")


class GlobalDraws(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded in func.tags and (kwargs or {}).get("generator") is None:
            self.seen.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def test_the_image_pipelines_draw_only_in_ways_that_are_moved_to_the_cpu():
    """Any other would differ on a GPU, and fail a comparison that nothing here could have shown to be wrong."""
    with GlobalDraws() as draws:
        for (kind, _), cell in STEPS.items():
            if kind != "fairness":  # Its dropout is NumPy's.
                device_agreement._first_gradients(replace(cell, runner=cell.params["compared"]["runner"]), 1)
    moved = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "bernoulli_"}
    initial_weights = {"uniform_", "normal_"}  # Networks are built on the CPU.
    assert "randn_like" in draws.seen and draws.seen <= moved | initial_weights
