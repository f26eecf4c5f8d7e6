"""``penalty("adversary")`` against known information, autograd, and its own other ways of reading a batch."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import depbench

from .batches import declared, draw, step


def trained(make_batch, updates=80, **options):
    penalty = depbench.penalty("adversary", **options)
    for _ in range(updates):
        penalty.update(*make_batch(256))
    return penalty


def test_it_nears_the_information_of_uneven_groups_in_a_thin_direction():
    def make_batch(rows):
        s = torch.rand(rows) < 0.2
        wide = torch.randn(rows)
        return torch.stack([wide, wide + 0.01 * (torch.randn(rows) + 2 * s)], 1), s

    grid = np.linspace(-8, 10, 4001)
    joint = np.stack([0.8 * norm.pdf(grid), 0.2 * norm.pdf(grid, 2)])
    information = np.sum(joint * np.log(joint / joint.sum(0) / [[0.8], [0.2]])) * (grid[1] - grid[0])
    assert trained(make_batch)(*make_batch(20_000)).item() == pytest.approx(information, abs=0.03)


@pytest.mark.parametrize("is_dependent", [False, True])
def test_a_skewed_quantity_is_read_as_its_eighths(is_dependent):
    def make_batch(rows):
        code, other = torch.randn(2, rows)
        return code, (5 * (0.8 * code + 0.6 * other if is_dependent else other)).exp()

    expected = -0.5 * math.log(1 - 0.8**2) - 0.06 if is_dependent else 0  # Cutting s into eighths loses about 0.06.
    assert trained(make_batch)(*make_batch(20_000)).item() == pytest.approx(expected, abs=0.05)


def test_a_continuous_s_has_a_gradient_of_zero():
    code, s, _ = draw(kind="quantity")
    assert not torch.autograd.grad(declared("adversary", "quantity")(code, s.requires_grad_()), s)[0].any()


def test_the_written_gradients_are_autograds():
    """An update adds 0.4 of its gradient to 0.6 of Adam's first moment."""
    code, s, _ = draw(width=2)
    penalty = declared("adversary", steps=1)
    for _ in range(3):
        penalty.update(code, s)
    before = {key: tensor.clone() for key, tensor in penalty.state_dict().items()}
    penalty.update(code, s)

    centred = code - code.mean(0)
    values = centred @ torch.linalg.cholesky(centred.T.cov(correction=0)).inverse().T
    layers = {name: before[name][0, 0].requires_grad_() for name in ("_first", "_second", "_head")}
    for name, layer in layers.items():
        values = (values if name == "_first" else values.relu()) @ layer[:, :-1].T + layer[:, -1]
    loss = torch.nn.functional.cross_entropy(values + s.long().bincount().double().log(), s.long())
    for name, gradient in zip(layers, torch.autograd.grad(-loss, list(layers.values())), strict=True):
        found = (penalty.state_dict()[name][0, 1] - 0.6 * before[name][0, 1]) / 0.4
        torch.testing.assert_close(found, gradient)


@pytest.mark.parametrize("kind", ["labels", "quantity", "mixed"])
def test_masks_and_whole_weights_are_as_split_and_repeated_rows(kind):
    code, s, z = draw(160, 2, kind)
    weight = torch.randint(3, (160,))
    rows = torch.repeat_interleave(weight)
    stacked, single = declared("adversary", kind, stack=1), declared("adversary", kind)
    for _ in range(3):
        found, _ = step(stacked, code[None], s[None], z[None], weight=weight[None])
        expected, _ = step(single, code[rows], s[rows], z[rows])
    assert expected > 0 and found.item() == pytest.approx(expected.item(), rel=1e-4)


def test_autocast_changes_nothing_and_validation_teaches_nothing():
    code, s, z = draw(width=2, dtype=torch.float32)
    plain, mixed = declared("adversary"), declared("adversary")
    with torch.autocast("cpu"):
        mixed.update(code, s, z)
        found = mixed(code, s, z)
    assert found == step(plain, code, s, z)[0]
    with torch.no_grad():
        mixed.eval().update(-code, s, z)
    assert mixed(code, s, z) == found


@pytest.mark.parametrize("name", ["auto", "adversary"])
@pytest.mark.parametrize(("kind", "width"), [("mixed", 2), ("labels", 70)])
def test_a_step_reads_no_value(name, kind, width):
    code, s, z = (side.to("meta") for side in draw(64, width, kind, torch.float32))
    value, gradient = step(declared(name, kind, validate=False), code, s, z, weight=torch.ones_like(z))
    assert value.shape == () and gradient.shape == code.shape
