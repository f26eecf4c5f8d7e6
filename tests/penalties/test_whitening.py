"""``whiten=True``: no linear map of the code hides anything."""

import pytest
import torch

import depbench

from .batches import EVERY, FIXED, NEURAL, declared, draw, step, width_for


def linear_map(width, condition):
    first, second = torch.linalg.qr(torch.randn(2, width, width, dtype=torch.float64)).Q
    return -5 * first * condition ** -torch.linspace(0, 1, width) @ second


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    ("kind", "dtype", "condition", "tolerance"),
    [("labels", torch.float32, 1e3, 0.02), ("quantity", torch.float64, 1e7, 1e-4)],
)
def test_an_invertible_map_changes_nothing(name, kind, dtype, condition, tolerance):
    width = width_for(name, 4)
    mixing = linear_map(width, condition)
    plain, mapped = (declared(name, kind, whiten=True) for _ in range(2))
    for _ in range(2):
        code, s, z = draw(200, width, kind)
        code[:, -1] *= 1 + s.abs()
        expected = step(plain, code.to(dtype), s.to(dtype), z)[0]
        found = step(mapped, (code @ mixing + 3).to(dtype), s.to(dtype), z)[0]
        assert found.item() == pytest.approx(expected.item(), rel=max(tolerance, 2e-3 * (name in NEURAL)))


@pytest.mark.parametrize("name", ["hsic", "dcor", "chi2-mc", "echo", "infonce"])
def test_a_thin_direction_is_no_hiding_place(name):
    s = torch.arange(256) % 2
    wide = torch.randn(256)
    code = torch.stack([wide, wide + 1e-3 * (s + 0.5 * torch.randn(256))], 1)
    white, plain = (step(depbench.penalty(name, whiten=whiten), code, s)[0] for whiten in (True, False))
    assert white > 0.01 and white > 5 * plain.abs()


@pytest.mark.parametrize("name", [*FIXED, "mine", "club"])
def test_a_collapsed_code_has_modest_gradients_and_no_lasting_effect(name):
    code, s, z = draw(64, width_for(name), dtype=torch.float32)
    penalty = declared(name, whiten=True)
    line = code[:, :1] * torch.tensor([1, -0.3, 0.7])[: code.shape[1]] + 1
    for collapsed in (torch.zeros_like(code), line, code[:2].repeat(32, 1), code):
        value, gradient = step(penalty, collapsed, s, z)
        assert value.isfinite() and gradient.abs().max() < 1e3
    assert gradient.any()
    assert step(declared(name, whiten=True), torch.randn(6, width_for(name, 9)), s[:6])[1].isfinite().all()


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("is_updated", [False, True])
def test_the_gradient_is_that_of_the_value(name, is_updated):
    code, s, z = draw(48, width_for(name))
    penalty = declared(name, whiten=True)
    if is_updated:
        penalty.update(code, s, z)
    assert torch.autograd.gradcheck(lambda leaf: penalty(leaf, s, z), code.requires_grad_(), fast_mode=True)


def test_a_model_keeps_its_axes_from_batch_to_batch_and_saves_them():
    penalty, restored = (declared("chi2-mc", whiten=True) for _ in range(2))
    for _ in range(6):
        penalty.update(*draw(200, 4))
        penalty(*draw(200, 4))
    assert penalty.counts["stale_batches"] <= 1
    restored.load_state_dict(penalty.state_dict())
    batch = draw(200, 4)
    assert restored(*batch) == penalty(*batch)
