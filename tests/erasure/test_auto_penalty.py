"""``penalty("auto")``: its formulas against plain references, its memory, and what it does to an encoder."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import depbench


def batch(seed, rows=128, columns=3, strength=1.0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    s = torch.randint(3, (rows,), generator=generator)
    z = torch.randint(2, (rows,), generator=generator)
    code = torch.randn(rows, columns, generator=generator, dtype=dtype)
    code[:, 0] *= 1 + strength * s
    return code, s, z


def trained(steps=3, uses_z=False, **options):
    penalty = depbench.penalty("auto", **options)
    for seed in range(steps):
        penalty.update(*batch(seed, dtype=torch.float64)[: 2 + uses_z])
    return penalty


def white(columns, ridge=0.0):
    centred = columns - columns.mean(0)
    covariance = centred.T @ centred / len(columns)
    root = torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance)))
    return centred @ root.inverse().T


def contrasts_of(s):
    indicators = torch.eye(3, dtype=torch.float64)[s]
    return (indicators - indicators.mean(0)) / (indicators.mean(0) + 1e-3).sqrt()


def cosines_of(code, frames):
    uniform = torch.sigmoid(1.3 * code @ torch.cat(list(frames), 1))
    return torch.cat([order**-0.15 * torch.cos(torch.pi * order * uniform) for order in range(1, 11)], 1)


def through(values, *layers):
    for layer in layers:
        values = (values @ layer[:, :-1].T + layer[:, -1]).relu()
    return values


def information(features, contrasts):
    """The squared cross-covariance, less the terms that pair a row with itself."""
    rows = len(features)
    centred = features - features.mean(0)
    pairs = (centred @ centred.T) * (contrasts @ contrasts.T) / rows**2
    return pairs.sum() - pairs.trace() * rows / (rows - 1)


def test_a_first_value_is_that_of_the_features_written_out():
    code, s, _ = batch(0, rows=60, dtype=torch.float64)
    penalty = depbench.penalty("auto")
    found = penalty(code, s)
    state = penalty.state_dict()
    code = white(code)
    products = (code[:, :, None] * code[:, None, :]).flatten(1) / 2
    units = through(code, state["_first"][0, 0], state["_second"][0, 0])
    sets = [
        torch.cat([code, products], 1),
        cosines_of(code, state["_frames"][0, 0]),
        white(units, units.var(0, correction=0).mean()),
    ]
    gains = [0.8 * 1.08 / 4.08, 1.25 * 1.08 / 11.08, 1.08 / 2.08]
    expected = 0.1 * sum(gain * information(each, contrasts_of(s)) for gain, each in zip(gains, sets, strict=True))
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_written_gradients_are_autograds():
    """An update adds 0.4 of its gradient to 0.6 of Adam's first moment."""
    penalty = trained()
    before = copy.deepcopy(penalty.state_dict())
    before["_rows"].zero_()  # So that the batch is whitened by itself alone.
    before["_recent_waves"].zero_()  # So that the frames follow the multiplier alone.
    penalty.load_state_dict(before)
    code, s, _ = batch(7, dtype=torch.float64)
    penalty.update(code, s)
    after = penalty.state_dict()
    names = ("_frames", "_first", "_second", "_head")
    frames, first, second, head = (after[name][0, 0].clone().requires_grad_() for name in names)

    contrasts = contrasts_of(s)
    delta = contrasts.T @ cosines_of(white(code), frames) / len(s)
    predicted = through(white(code), first, second) @ head[:, :-1].T + head[:, -1]
    objective = 9e-4 * (before["_past_waves"][0] * delta).sum() - (predicted - contrasts).square().sum(1).mean() / 2
    by_frames, *by_layers = torch.autograd.grad(objective, [frames, first, second, head])
    overlap = frames.mT @ by_frames
    expected = [by_frames - frames @ (overlap + overlap.mT) / 2, *by_layers]
    for name, gradient in zip(names, expected, strict=True):
        found = (after[name][0, 1] - 0.6 * before[name][0, 1]) / 0.4
        assert (found - gradient).norm() < 1e-6 * gradient.norm(), name


def test_the_first_moments_of_a_binary_code_give_pearsons_statistic():
    _, s, z = batch(1, rows=300)
    z = torch.where(s == 0, 0, z)
    penalty = depbench.penalty("auto")
    penalty.update(z.float(), s)
    of_mean = penalty.state_dict()["_past_moments"][0, :, 1:3]
    table = torch.eye(3)[s].T @ torch.eye(2)[z]
    assert 300 * of_mean.square().sum() == pytest.approx(chi2_contingency(table).statistic, rel=0.01)


def test_the_gradient_is_that_of_the_value_in_the_code_and_in_a_quantity():
    code, s, _ = batch(0, rows=24, dtype=torch.float64)
    quantity = s + code[:, 1]
    penalty = depbench.penalty("auto")
    penalty.update(code, quantity)
    assert torch.autograd.gradcheck(penalty, (code.requires_grad_(), quantity.requires_grad_()), fast_mode=True)


def test_it_reads_zero_on_average_under_independence():
    penalty = depbench.penalty("auto").eval()
    values = torch.stack([penalty(*batch(seed, rows=64, strength=0)[:2]) for seed in range(150)])
    assert values.mean().abs() < 3 * values.std() / 150**0.5
    assert penalty(*batch(0, rows=512, strength=2)[:2]) > 2 * values.std()


@pytest.mark.parametrize(("steps", "times"), [(150, 5.5), (300, 10), (5000, 10)])
def test_the_value_is_warmed_up(steps, times):
    penalty = trained()
    state = penalty.state_dict()
    values = []
    for count in (0, steps):
        penalty.load_state_dict(state | {"_steps": torch.full_like(state["_steps"], count)})
        values.append(penalty(*batch(7, dtype=torch.float64)[:2]).item())
    assert values[1] == pytest.approx(times * values[0])


@pytest.mark.parametrize(("columns", "strength", "counts"), [(12, 2, True), (12, 0, False), (8, 2, False)])
def test_the_readout_counts_only_where_it_reads_s_from_a_wide_code(columns, strength, counts):
    penalty = depbench.penalty("auto")
    for seed in range(25):
        code, s, _ = batch(seed, columns=columns, strength=0)
        code[:, 1] += strength * s
        penalty.update(code, s)
    whole = penalty(code, s)
    state = penalty.state_dict()
    penalty.load_state_dict(state | {"_explained": torch.zeros_like(state["_explained"])})
    assert bool(whole > penalty(code, s)) == counts


def test_a_thin_direction_hides_nothing():
    code, s, _ = batch(0, rows=256, columns=2, dtype=torch.float64)
    hidden = torch.stack([code[:, 1], code[:, 1] + 1e-3 * code[:, 0]], 1)
    penalty = depbench.penalty("auto")
    assert penalty(hidden, s).item() == pytest.approx(penalty(code.flip(1), s).item(), rel=0.01)


def test_updates_find_a_shape_that_one_axis_of_eight_has():
    generator = torch.Generator().manual_seed(0)
    axis = torch.full((8,), 8**-0.5)
    penalty = depbench.penalty("auto")
    for _ in range(150):
        s = torch.randint(2, (256,), generator=generator)
        code = torch.randn(256, 8, generator=generator)
        along = code @ axis
        peaks = 0.95 * along.sign() + 0.31 * torch.randn(256, generator=generator)
        penalty.update(code + (s * (peaks - along))[:, None] * axis, s)
    frames = penalty.state_dict()["_frames"][0, 0]
    assert (axis @ frames).abs().max() > 0.97
    torch.testing.assert_close(frames.mT @ frames, torch.eye(8).expand(2, 8, 8), atol=1e-3, rtol=0)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.floats(0.01, 100), st.floats(-50, 50))
def test_units_and_rows_of_weight_zero_change_nothing(extra, scale, shift):
    code, s, z = batch(9, dtype=torch.float64)
    penalty = trained(uses_z=True)
    padded = [torch.cat([side, side[:extra].flip(0) * 0 - 1]) for side in (code * scale + shift, s, z)]
    weight = torch.arange(128 + extra) < 128
    assert penalty(*padded, weight=weight).item() == pytest.approx(penalty(code, s, z).item(), rel=1e-6)


def test_labels_that_arrive_late_under_any_numbers_are_as_declared_ones():
    declared = depbench.penalty("auto", levels={"s": 3, "z": 2})
    undeclared = depbench.penalty("auto")
    for seed in range(4):
        code, s, z = batch(seed, dtype=torch.float64)
        if seed < 2:
            s = s.clamp(min=1)
            z = torch.ones_like(z)
        declared.update(code, s, z)
        undeclared.update(code, 7 - 100 * s, 5 * z)
    assert undeclared(code, 7 - 100 * s, 5 * z).item() == pytest.approx(declared(code, s, z).item(), rel=1e-6)


def test_a_stack_is_its_models_one_by_one():
    levels = {"s": 3, "z": 2}
    stacked = depbench.penalty("auto", levels=levels, stack=2)
    singles = [depbench.penalty("auto", levels=levels) for _ in range(2)]
    for step in range(3):
        batches = [batch(10 * step + model, dtype=torch.float64) for model in range(2)]
        sides = [torch.stack(side) for side in zip(*batches, strict=True)]
        stacked.update(*sides)
        for single, own in zip(singles, batches, strict=True):
            single.update(*own)
    expected = torch.stack([single(*own) for single, own in zip(singles, batches, strict=True)])
    torch.testing.assert_close(stacked(*sides), expected)


@pytest.mark.parametrize("stack", [None, 1])
def test_a_batch_with_nan_leaves_no_trace(stack):
    penalty = depbench.penalty("auto", levels={"s": 3}, stack=stack)
    penalty.validate = False
    code, s = (side[None] if stack else side for side in batch(0)[:2])
    penalty.update(code, s)
    before = copy.deepcopy(penalty)
    spoilt = code.clone()
    spoilt[..., 5, 1] = torch.nan
    penalty.update(spoilt, s)
    for each in (penalty, before):
        each.update(code, s)
    assert torch.equal(penalty(code, s), before(code, s))


def test_in_a_code_wider_than_the_batch_the_gradient_is_on_the_column_that_differs():
    penalty = depbench.penalty("auto")
    for seed in range(30):
        code, s, _ = batch(seed, rows=64, columns=96, strength=0)
        code[:, 7] += 2 * s
        penalty.update(code, s)
    (gradient,) = torch.autograd.grad(penalty(code.requires_grad_(), s), code)
    assert ((s - 1.0) @ gradient).argmax() == 7


@pytest.mark.parametrize("change", ["columns", "kind of s"])
def test_other_variables_are_refused_and_nothing_is_lost(change):
    penalty = trained()
    code, s, _ = batch(5, dtype=torch.float64)
    before = penalty(code, s)
    changed = (code[:, :2], s) if change == "columns" else (code, code[:, 0])
    with pytest.raises(depbench.InputError, match="Use a new penalty"):
        penalty.update(*changed)
    assert penalty(code, s) == before


def test_it_draws_on_no_global_generator():
    before = torch.get_rng_state()
    trained()
    assert torch.equal(torch.get_rng_state(), before)


def test_update_and_call_trace_whole_and_equal_the_eager_ones():
    eager, traced = (depbench.penalty("auto", levels={"s": 3, "z": 2}) for _ in range(2))
    traced.validate = False

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(code, s, z):
        traced.update(code, s, z)
        return traced(code, s, z)

    for seed in range(3):
        code, s, z = batch(seed, dtype=torch.float64)
        eager.update(code.requires_grad_(), s, z)
        values = [step(code, s, z), eager(code, s, z)]
        gradients = [torch.autograd.grad(value, code) for value in values]
        torch.testing.assert_close(*values)
        torch.testing.assert_close(*gradients)
