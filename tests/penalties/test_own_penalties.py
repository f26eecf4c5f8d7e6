"""Subclasses and functions written for release 4737c6a get the shared options too."""

import pytest
import torch

import depbench

from .batches import assert_same_step, declared, draw, step


class Running(depbench.Penalty):
    """It treats columns one by one, keeps a model, and knows nothing of weights."""

    def __init__(self, rate=0.5, strata="frequency"):
        super().__init__(strata)
        self.rate = rate
        self.register_buffer("gap", torch.zeros(()))

    def update(self, code, s, z=None):
        assert s.ndim == 1 and not s.is_floating_point()
        self.gap += self.rate * (code.detach()[s == 0].mean() - self.gap)

    def score(self, stratum):
        return (stratum.code[stratum.s[:, 0] == 0].mean(0) - self.gap).abs().sum()


class Derived(Running):
    def update(self, code, s, z=None):
        super().update(code, s, z)


def covariance(x, y):
    return ((x - x.mean(0)) * (y - y.mean(0))).mean(0).abs().sum()


@pytest.fixture(params=[Running, Derived, covariance])
def own(request):
    return request.param


def test_levels_and_weights_reach_score_and_update(own):
    code, s, z = draw(100, 2)
    weight = torch.randint(3, (100,))
    rows = torch.repeat_interleave(weight)
    expected = step(depbench.penalty(own), code[rows], s[rows].long(), z[rows].long())[0]
    value, gradient = step(declared(own), code, s.masked_fill(weight == 0, torch.nan), z, weight=weight)
    assert value.item() == pytest.approx(expected.item()) and not gradient[weight == 0].any()


def test_whitening_makes_them_invariant(own):
    code, s, z = draw(100, 3)
    plain, mapped = (
        step(declared(own, whiten=True), each, s, z)[0] for each in (code, code @ torch.randn(3, 3).double())
    )
    assert mapped.item() == pytest.approx(plain.item())


def test_their_model_is_spared_a_bad_batch():
    code, s, _ = draw()
    penalty = depbench.penalty(Running)
    penalty.validate = False
    penalty.update(code * torch.nan, s.long())
    assert_same_step(step(penalty, code, s.long()), step(depbench.penalty(Running), code, s.long()))


def test_their_model_is_spared_a_validation_loop():
    code, s, _ = draw()
    penalty = depbench.penalty(Running).eval()
    with torch.no_grad():
        penalty.update(code, s.long())
    assert penalty.gap == 0
    penalty.update(code, s.long())
    assert penalty.gap != 0


def test_a_stack_is_scored_model_by_model_unless_they_would_share_one():
    code, s, _ = draw()
    found = declared(covariance, stack=2)(torch.stack([code, 2 * code]), s.expand(2, -1))
    assert found.tolist() == pytest.approx([covariance(code, s[:, None]).item() * scale for scale in (1, 2)])
    with pytest.raises(depbench.InputError, match="one model"):
        depbench.penalty(Running, stack=2)


def test_an_own_option_of_a_shared_name_stays_its_own():
    def scaled(x, y, levels=1):
        return levels * covariance(x, y)

    code, s, _ = draw(kind="quantity")
    assert depbench.penalty(scaled, levels=3)(code, s) == 3 * covariance(code, s[:, None])
