import copy
import io
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import depbench

FORMS = {
    "chi2-mc": ("chi2-mc", {}),
    "debiased": ("chi2-mc", {"debias": True}),
    "chi2-quad": ("chi2-quad", {}),
    "chi2-kde": ("chi2-kde", {}),
    "mary": ("chi2-kde", {"variant": "mary"}),
    "echo": ("echo", {}),
    "hsic": ("hsic", {}),
    "normalised": ("hsic", {"normalize": True}),
    "cca": ("cca", {}),
    "dcor": ("dcor", {}),
}


@pytest.fixture(params=FORMS)
def make(request):
    name, options = FORMS[request.param]
    return lambda: depbench.penalty(name, **options)


def batch(rows=256, dim=1, kind="binary", dtype=torch.float32):
    code = torch.randn(rows, dim, dtype=dtype)
    noisy = code[:, 0] + 0.7 * torch.randn(rows, dtype=dtype)
    s = {
        "binary": noisy > 0,
        "classes": 7 * torch.bucketize(noisy, torch.tensor([-0.5, 0.5], dtype=dtype)) - 3,
        "continuous": noisy,
        "vector": torch.stack([noisy, torch.randn(rows, dtype=dtype)], 1),
    }[kind]
    return code, s


def fitted(penalty, *data):
    penalty.update(*data)
    return penalty(*data)


def is_supported(penalty, dim, kind):
    name = type(penalty).__name__
    if name == "Chi2KdePenalty":
        return dim == 1 and kind != "vector"
    return name != "Chi2QuadraturePenalty" or dim == 1 or kind != "vector"


@pytest.mark.parametrize(
    ("dim", "kind"), list(itertools.product((1, 3), ("binary", "classes", "continuous", "vector")))
)
def test_gradcheck_and_sensitivity_for_every_kind_of_attribute(make, dim, kind):
    code, s = batch(48, dim, kind, torch.float64)
    if not is_supported(make(), dim, kind):
        with pytest.raises(depbench.InputError, match="scalar"):
            fitted(make(), code, s)
        return
    for z, updated in itertools.product((None, torch.arange(48) % 2, torch.randn(48).double()), (False, True)):
        penalty = make()
        if updated:
            penalty.update(code, s, z=z)
        assert torch.autograd.gradcheck(lambda c, p=penalty, z=z: p(c, s, z=z), code.requires_grad_(), fast_mode=True)
    code, s = batch(512, dim, kind)
    assert fitted(make(), code, s) > 4 * abs(fitted(make(), code, s[torch.randperm(512)]))


@pytest.mark.parametrize(
    ("name", "options", "extra"),
    [
        ("hsic", {}, {}),
        ("hsic", {"bandwidth": 0.7, "unbiased": False}, {}),
        ("chi2-kde", {"variant": "mary"}, {}),
        ("chi2-kde", {}, {"tuned": False}),
    ],
)
@pytest.mark.parametrize("kind", ["classes", "continuous"])
def test_model_free_penalties_equal_their_estimates(name, options, extra, kind):
    code, s = batch(200, 1, kind, torch.float64)
    for z in (None, torch.arange(200) % 3 == 0):
        expected = depbench.estimate(name, code, s, z, **options, **extra).value
        assert float(depbench.penalty(name, **options)(code, s, z=z)) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("form", ["chi2-mc", "debiased", "chi2-quad", "echo"])
@pytest.mark.parametrize("problem", [depbench.task("gaussian", rho=0.4), depbench.task("groups", share=0.3, shift=1.0)])
def test_model_based_penalties_find_the_truth(form, problem):
    code, s = map(torch.tensor, problem.sample(8000))
    s = s.long() if len(s.unique()) == 2 else s
    name, options = FORMS[form]
    truth = problem.truth("mi" if name == "echo" else "chi2")
    assert float(fitted(depbench.penalty(name, **options), code, s)) == pytest.approx(truth, rel=0.15)


def test_conditioning_removes_what_z_explains(make):
    for z in (torch.arange(1000) % 2, torch.randn(1000)):
        code, s = 2 * z + torch.randn(1000), 2 * z + torch.randn(1000)
        assert abs(fitted(make(), code, s, z)) < 0.35 * fitted(make(), code, s)


def test_units_offsets_and_precision(make):
    code, s = batch()
    penalty = make()
    expected = float(fitted(penalty, code, s))
    for changed in (code * 1e-9, code * 1e9, code + 1e4, code.half(), code.bfloat16(), code.double()):
        assert float(penalty(changed, s)) == pytest.approx(expected, rel=0.02)
    with torch.autocast("cpu"):
        assert float(penalty(code, s)) == expected


@pytest.mark.parametrize("form", [form for form in FORMS if form != "mary"])
def test_an_outlier_does_not_hide_dependence(form):
    name, options = FORMS[form]
    code, s = batch()
    expected = float(fitted(depbench.penalty(name, **options), code, s))
    code[0] = 1e20
    assert float(fitted(depbench.penalty(name, **options), code, s)) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_collapsed_codes_have_finite_gradients(make, kind):
    code, s = batch(32, 1, kind)
    for collapsed, limit in ((torch.full_like(code, 7.0), 1e-4), (code[:2].repeat(16, 1), 1.0)):
        value = fitted(make(), collapsed.requires_grad_(), s)
        value.backward()
        assert abs(value) < limit and collapsed.grad.isfinite().all()


def test_a_constant_column_changes_nothing():
    code, s = batch()
    for name in ("chi2-mc", "hsic"):
        padded = torch.cat([code, torch.full_like(code, 3.0)], 1)
        expected = float(fitted(depbench.penalty(name), code, s))
        assert float(fitted(depbench.penalty(name), padded, s)) == pytest.approx(expected, rel=1e-3)


def test_tiny_batches_and_missing_groups_give_zero_and_are_counted(make):
    penalty, (code, s) = make(), batch(32)
    code.requires_grad_()
    for rows in (0, 1, 2, 3):
        value = fitted(penalty, code[:rows], s[:rows])
        value.backward()
        assert value == 0
    value = fitted(penalty, code, torch.zeros(32, dtype=torch.long))
    value.backward()
    assert value == 0 and not code.grad.any()
    z = torch.arange(32) % 2
    fitted(penalty, code, s * z, z).backward()
    assert code.grad.isfinite().all()
    assert list(penalty.counts.values())[:3] == [6, 4, 2]


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic"])
def test_a_stratum_without_a_group_adds_zero(name):
    code, s = batch(200)
    z = torch.arange(200) < 50
    whole = fitted(depbench.penalty(name), code, s & z, z)
    assert float(whole) == pytest.approx(0.25 * float(fitted(depbench.penalty(name), code[:50], s[:50])), rel=1e-4)


@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("debias", [False, True])
def test_a_stale_model_does_not_report_independence(kind, debias):
    code, s = batch(256, 2, kind)
    penalty = depbench.penalty("chi2-mc", debias=debias)
    current = float(fitted(penalty, code, s))
    assert penalty.counts["stale_batches"] == 0
    for moved in (-code, code.flip(1)):
        assert float(penalty(moved, s)) == pytest.approx(current, rel=0.1)
    assert penalty.counts["stale_batches"] == 2


def test_the_papers_frozen_model_can_be_had():
    code, s = batch()
    penalty = depbench.penalty("chi2-mc", refit_stale=False)
    penalty.update(code, s)
    assert penalty(-code, s) < 0 and penalty.counts["stale_batches"] == 1


def test_classes_and_strata_may_first_appear_later():
    penalty = depbench.penalty("chi2-mc")
    code, s = batch(600, 1, "classes")
    penalty.update(code[s < 10], s[s < 10], torch.zeros_like(s[s < 10]))
    z = 5 * (torch.arange(600) % 2)
    for _ in range(3):
        penalty.update(code, s, z)
    assert float(penalty(code, s, z)) == pytest.approx(float(fitted(depbench.penalty("chi2-mc"), code, s, z)), rel=0.05)
    with pytest.raises(depbench.InputError, match="first batch"):
        penalty(code.repeat(1, 2), s, z)


@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_it_is_a_well_behaved_module(make, kind):
    penalty, (code, s), z = make(), batch(64, 1, kind), torch.arange(64) % 2
    state = torch.get_rng_state()
    penalty.update(code.requires_grad_(), s, z=z)
    value = penalty(code, s, z=z)
    assert code.grad is None and list(penalty.parameters()) == [] and torch.equal(state, torch.get_rng_state())
    saved = io.BytesIO()
    torch.save(nn.Sequential(penalty).state_dict(), saved)
    restored = nn.Sequential(make())
    restored.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert restored[0].counts == penalty.counts and restored[0](code, s, z=z) == value
    for dtype in (torch.float64, torch.float16):
        moved = copy.deepcopy(penalty).to("cpu", dtype)
        assert float(moved(code.detach().to(dtype), s, z=z)) == pytest.approx(value.item(), rel=0.02)
        moved.update(code.to(dtype), s, z=z)
    later = batch(64, 1, kind)
    assert fitted(restored[0], *later, z) == fitted(penalty, *later, z)
    value.backward()  # The later update must not have disturbed the earlier graph.


def test_validation_in_inference_mode_does_not_break_training(make):
    penalty, (code, s) = make(), batch(77)
    with torch.inference_mode():
        fitted(penalty, code, s)
    fitted(penalty, code.requires_grad_(), s).backward()
    assert code.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("code", "s", "message"),
    [
        (torch.zeros(5), torch.zeros(6), "5 rows but s has 6"),
        (np.zeros(5), torch.zeros(5), "torch tensors"),
        (torch.zeros(5, 2, 2), torch.zeros(5), "shape"),
        (torch.tensor([1, 2, torch.nan, 4, torch.inf]), torch.zeros(5), "2 of 5 rows"),
    ],
)
def test_bad_batches_are_refused(make, code, s, message):
    with pytest.raises(depbench.InputError, match=message):
        make()(code, s)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic"])
def test_training_settles_with_one_update_a_step(name):
    s, features = torch.rand(4000) < 0.4, torch.randn(4000, 4)
    features[:, 0] += 2 * s
    y = (features[:, :2].sum(1) + torch.randn(4000) > 0.8).float()
    model, penalty = nn.Linear(4, 1), depbench.penalty(name)
    optimizer, gaps = torch.optim.Adam(model.parameters(), 2e-2), []
    for _ in range(300):
        rows = torch.randint(4000, (256,))
        scores = model(features[rows])[:, 0].sigmoid()
        unfairness = (40 if name == "hsic" else 8) * fitted(penalty, scores, s[rows])
        optimizer.zero_grad()
        (nn.functional.binary_cross_entropy(scores, y[rows]) + unfairness).backward()
        optimizer.step()
        decisions = (model(features)[:, 0] > 0).float()
        gaps.append(abs(decisions[s].mean() - decisions[~s].mean()))
    assert y[s].mean() - y[~s].mean() > 0.4 and max(gaps[150:]) < 0.15
    assert (decisions == y).float().mean() > 0.65


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic"])
def test_a_large_batch_keeps_few_numbers_a_row_for_its_gradient(name):
    code, kept = torch.randn(6000, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()) or tensor, lambda t: t):
        value = depbench.penalty(name)(code, noise := code.detach() + torch.randn(6000))
    value.backward()
    assert sum(kept) < 500 * len(code) and (code.grad * (noise - code.detach())).sum() > 0
