"""``penalty("auto")`` beyond 64 columns, on data with the traits of a real embedding: few rows, and uneven variance."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import depbench

COLUMNS = 80


def embeddings(rows, seed, shift=0.6, dtype=torch.float32):
    """Variances fall as 1 / rank, and s moves the eight largest components."""
    generator = torch.Generator().manual_seed(seed)
    s = torch.randint(2, (rows,), generator=generator)
    hidden = torch.randn(rows, COLUMNS, generator=generator)
    hidden[:, :8] += shift * (2 * s[:, None] - 1)
    axes = torch.linalg.qr(torch.randn(COLUMNS, COLUMNS, generator=torch.Generator().manual_seed(0))).Q
    return (hidden / torch.arange(1, COLUMNS + 1).sqrt() @ axes).to(dtype), s


def linear_accuracy(x, s):
    probe = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[::2].numpy(), s[::2].numpy())
    return probe.score(x[1::2].numpy(), s[1::2].numpy())


def test_a_linear_map_ends_nearly_as_clean_as_the_projection_of_the_mean_difference():
    x, s = embeddings(2000, seed=1)
    change = torch.zeros(COLUMNS, COLUMNS, requires_grad=True)
    penalty = depbench.penalty("auto")
    optimizer = torch.optim.Adam([change], 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for rows in torch.randint(2000, (400, 256), generator=torch.Generator().manual_seed(0)):
        clean = x[rows] + x[rows] @ change
        penalty.update(clean, s[rows])
        error = (clean - x[rows]).square().sum(1).mean() / x.var(0).mean()
        optimizer.zero_grad()
        (error + 16 * penalty(clean, s[rows])).backward()
        optimizer.step()
        schedule.step()

    difference = torch.nn.functional.normalize(x[s == 1].mean(0) - x[s == 0].mean(0), dim=0)
    new_x, new_s = embeddings(4000, seed=2)
    removed = (new_x @ difference).outer(difference)
    moved = new_x @ change.detach()
    assert linear_accuracy(new_x, new_s) > 0.93
    assert linear_accuracy(new_x + moved, new_s) < linear_accuracy(new_x - removed, new_s) + 0.08
    assert moved.square().sum() < 1.3 * removed.square().sum()


def test_under_independence_nothing_is_projected_out():
    penalty = depbench.penalty("auto")
    for seed in range(100):
        penalty.update(*embeddings(16, seed, shift=0))
    state = penalty.state_dict()
    batch = embeddings(256, 100, shift=0)
    value = penalty(*batch)
    penalty.load_state_dict(state | {"_means": torch.zeros_like(state["_means"])})
    assert penalty(*batch) == value


def test_the_multiplier_of_the_moments_has_the_gradient_of_its_value():
    """It is computed from one matrix product, outside autograd."""
    penalty = depbench.penalty("auto")
    for seed in range(3):
        penalty.update(*embeddings(256, seed, dtype=torch.float64))
    state = penalty.state_dict()
    penalty.load_state_dict(state | {"_past_moments": 1e4 * state["_past_moments"]})
    x, s = embeddings(64, 3, dtype=torch.float64)
    step = 1e-6 * torch.randn_like(x) * x.std(0)
    (gradient,) = torch.autograd.grad(penalty(x.requires_grad_(), s), x)
    change = penalty(x + step, s) - penalty(x - step, s)
    assert change.item() == pytest.approx(2 * (gradient * step).sum().item(), rel=0.02)


@pytest.mark.parametrize("name", ["auto", "adversary"])
def test_a_dead_column_and_an_outlier_leave_the_gradient_in_bounds(name):
    penalty = depbench.penalty(name)
    for seed in range(5):
        x, s = embeddings(128, seed)
        x[:, -1] *= 1e-12
        penalty.update(x, s)
    x[0, 0] = 1e25
    (gradient,) = torch.autograd.grad(penalty(x.requires_grad_(), s), x)
    assert gradient[:, -1].norm() < 200 * gradient.norm(dim=0).median()


@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_stack_with_z_is_its_models_one_by_one_once_the_projection_is_on(is_continuous):
    levels = {"s": None if is_continuous else 2, "z": 2}
    stacked, single = (depbench.penalty("auto", levels=levels, stack=size) for size in (1, None))
    for seed in range(24):
        x, s = embeddings(96, seed, shift=3, dtype=torch.float64)
        batch = (x, s + x[:, 0] if is_continuous else s, torch.arange(96) % 2)
        stacked.update(*(each[None] for each in batch))
        single.update(*batch)
    assert single.state_dict()["_means"][:, 0].norm(dim=-1).max() > 100
    torch.testing.assert_close(stacked(*(each[None] for each in batch))[0], single(*batch))
