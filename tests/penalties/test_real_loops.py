"""Small batches, bad batches, and devices without float64."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import depbench

from .batches import EVERY, FIXED, assert_same_step, declared, draw, step, width_for


def mean_over_batches(name, kind, strength, rows, batches, width=1, **options):
    code = torch.randn(batches, rows, width)
    noisy = strength * code[..., 0] + torch.randn(batches, rows)
    penalty = depbench.penalty(name, levels={"s": 2 if kind == "labels" else None}, stack=batches, **options)
    return penalty(code, noisy > 0 if kind == "labels" else noisy).mean().item()


@pytest.mark.parametrize(
    ("name", "width"), [("chi2-kde", 1), ("chi2-quad", 1), ("echo", 1), ("cca", 1), ("echo", 6), ("cca", 6)]
)
@pytest.mark.parametrize("kind", ["labels", "quantity"])
def test_debiased_batches_of_32_read_what_batches_of_512_do(name, width, kind):
    large = mean_over_batches(name, kind, 0.4, 512, 60, width, debias=True)
    assert mean_over_batches(name, kind, 0.4, 512, 60, width) == pytest.approx(large, rel=0.3)
    assert mean_over_batches(name, kind, 0.4, 32, 1000, width, debias=True) == pytest.approx(large, rel=0.25)
    by_chance = mean_over_batches(name, kind, 0, 32, 1000, width)
    assert abs(mean_over_batches(name, kind, 0, 32, 1000, width, debias=True)) < 0.2 * by_chance


@pytest.mark.parametrize("name", ["chi2-kde", "chi2-quad", "echo", "cca"])
@pytest.mark.parametrize(("kind", "z_levels"), [("labels", 3), ("quantity", None)])
def test_debiased_forms_have_one_value_and_gradient_on_both_paths(name, kind, z_levels, request):
    code, s, z = draw(60, 1, kind)
    z = z if z_levels else torch.randn_like(z)
    weight = torch.rand_like(z)
    penalty = declared(name, kind, z=z_levels, debias=True)
    assert torch.autograd.gradcheck(lambda leaf: penalty(leaf, s, z, weight), code.requires_grad_(), fast_mode=True)
    expected = step(penalty, code, s, z, weight)
    request.getfixturevalue("blind")
    assert_same_step(step(penalty, code, s, z, weight), expected)
    assert step(penalty, 0 * code, s, z)[1].isfinite().all()


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    ("kind", "whiten", "is_masked"), [("labels", False, False), ("quantity", True, False), ("labels", True, True)]
)
def test_a_bad_batch_leaves_no_trace(name, kind, whiten, is_masked, request):
    if is_masked:
        request.getfixturevalue("blind")
    spoilt, spared = (declared(name, kind, validate=False, whiten=whiten) for _ in range(2))
    for fault in (torch.nan, torch.inf):  # The first meets a penalty that has no model yet.
        code, s, z = draw(64, width_for(name), kind, torch.float32)
        step(spoilt, code.index_fill(0, torch.arange(30), fault), s, z)
        assert_same_step(step(spoilt, code, s, z), step(spared, code, s, z))


class Dtypes(TorchDispatchMode):
    """Collects the operators that make a float64 tensor."""

    def __init__(self):
        super().__init__()
        self.wide = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(result)):
            self.wide.add(operator)
        return result


@pytest.mark.parametrize("name", EVERY)
def test_float32_input_makes_no_float64_tensor(name):
    code, s, z = draw(300, width_for(name), "labels", torch.float32)
    with Dtypes() as dtypes:
        step(depbench.penalty(name), code, s.long(), z.long())
        step(depbench.penalty(name), code, code[:, 0] + s)
        step(depbench.penalty(name), code[:, 0], code[:, 0] + s, torch.randn_like(z))
        step(declared(name, whiten=True), code, s, z, weight=torch.rand_like(z))
        if name in FIXED:
            step(declared(name, validate=False), *(side.to("meta") for side in (code, s, z)))
        assert not dtypes.wide
        code.double()
    assert dtypes.wide
