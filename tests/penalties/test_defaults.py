"""What a penalty does with no option set: without ``update``, given a continuous z, and in loops that blunt it."""

import copy
import warnings

import pytest
import torch

import depbench

from .batches import FIXED, NEURAL, assert_same_step, declared, draw, step, width_for


def spread_batch(rows=128):
    """The groups differ in spread alone, which a critic's Gaussian start does not see."""
    s = torch.randint(2, (rows,))
    return (torch.randn(rows, 2) * (1 + 3 * s[:, None])).requires_grad_(), s


def same_state(first, second):
    ignored = ("_counts", "_updates_itself")
    first, second = (
        {key: part for key, part in each.state_dict().items() if key not in ignored} for each in (first, second)
    )
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize("name", ["auto", "adversary", *NEURAL])
def test_a_loop_without_update_learns_as_one_with_it(name):
    alone, updated = (depbench.penalty(name) for _ in range(2))
    for _ in range(16):
        alone(*spread_batch(32))
    for _ in range(4):
        batch = spread_batch(32)
        updated.update(*batch)
        assert alone(*batch) == updated(*batch)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad"])
def test_the_chi_square_penalties_need_no_update_for_their_strength(name):
    batch = spread_batch(512)
    value, gradient = step(depbench.penalty(name), *batch)
    alone = depbench.penalty(name)(*batch)
    assert alone.item() == pytest.approx(value.item(), rel=0.01)
    assert torch.cosine_similarity(torch.autograd.grad(alone, batch[0])[0].flatten(), gradient.flatten(), 0) > 0.5


def test_a_stack_without_update_learns_as_its_models_would():
    stack, single = (depbench.penalty("auto", levels={"s": 2}, stack=size) for size in (2, None))
    for _ in range(19):
        code, s = spread_batch(32)
        values = stack(code.expand(2, -1, -1), s.expand(2, -1)), single(code, s)
    torch.testing.assert_close(values[0], values[1].expand(2))


def test_a_graph_without_update_learns_as_eager_calls_do():
    torch.compiler.reset()
    traced, eager = (depbench.penalty("auto", levels={"s": 2}) for _ in range(2))
    traced.validate = False
    traced.compile(fullgraph=True, backend="eager")
    for number in range(19):
        batch = spread_batch(32)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            torch.testing.assert_close(traced(*batch), eager(*batch))
    assert traced.state_dict()["_steps"] == 3
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["auto", "nwj"])
@pytest.mark.parametrize("is_updated", [False, True])
def test_only_training_calls_learn_and_only_in_a_loop_without_update(name, is_updated):
    first = depbench.penalty(name)
    if is_updated:
        first.update(*spread_batch(32))
    for _ in range(17):
        first(*spread_batch(32))
    resumed = depbench.penalty(name)
    resumed.load_state_dict(first.state_dict())
    with torch.no_grad():
        resumed(*spread_batch(32))
    resumed.eval()(*spread_batch(32))
    assert same_state(resumed, first)
    resumed.train()(*spread_batch(32))
    assert same_state(resumed, first) == is_updated


SCALES = {"rising": lambda z: (0.6 * z).exp(), "both ways": lambda z: 0.2 + z.abs(), "step": lambda z: 1 + 2 * (z > 0)}


def mean_given_z(name, scale, strength, is_labelled=False, batches=8, rows=256):
    z, first, second = torch.randn(3, batches, rows, generator=torch.Generator().manual_seed(0))
    second = strength * first + (1 - strength**2) ** 0.5 * second
    s = z + second > 0 if is_labelled else z + scale(z) * second
    options = {"debias": True} if name in ("chi2-quad", "echo") else {}
    penalty = depbench.penalty(name, levels={"s": 2 if is_labelled else None}, stack=batches, **options)
    return penalty(z + scale(z) * first, s, z).mean().item()


@pytest.mark.parametrize("name", ["hsic", "dcor", "auto"])
@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_a_scale_that_z_sets_is_no_dependence_and_hides_none(name, scale):
    with_constant_scale = mean_given_z(name, torch.ones_like, 0.5)
    assert abs(mean_given_z(name, scale, 0)) < 0.06 * with_constant_scale
    assert mean_given_z(name, scale, 0.5) > 0.7 * with_constant_scale


@pytest.mark.parametrize("name", ["hsic", "auto", "chi2-quad", "echo"])
def test_groups_that_z_predicts_do_not_differ_in_the_spread_that_z_sets(name):
    dependent = mean_given_z(name, SCALES["rising"], 0.5, is_labelled=True)
    assert abs(mean_given_z(name, SCALES["rising"], 0, is_labelled=True)) < 0.1 * dependent


@pytest.mark.parametrize("name", ["hsic", "auto", "echo"])
def test_removing_the_scale_has_a_true_gradient_on_both_paths(name, request):
    z, code, s = torch.randn(3, 90, 2, dtype=torch.float64)
    code, s = (side * (0.8 * z[:, :1]).exp() for side in (code, s))
    z[:, 1] = z[:, 1] > -0.5
    weight = torch.rand(90, dtype=torch.float64) * (torch.arange(90) > 5)
    penalty = declared(name, "quantity", z=[None, 2]).eval()
    assert torch.autograd.gradcheck(lambda leaf: penalty(leaf, s, z, weight), code.requires_grad_(), fast_mode=True)
    masked = copy.deepcopy(penalty)
    expected = step(penalty, code, s, z, weight)
    request.getfixturevalue("blind")
    assert_same_step(step(masked, code, s, z, weight), expected)
    assert step(masked, 0 * code, s, z, weight)[1].isfinite().all()


@pytest.mark.parametrize("name", [*FIXED, "auto", "nwj"])
def test_whole_survey_weights_are_relative(name):
    code, s, z = draw(100, width_for(name))
    weight = torch.randint(5000, 90_000, (100,))
    assert_same_step(step(declared(name), code, s, z, weight), step(declared(name), code, s, z, weight / 40_000.5))


def warnings_in_training(penalty, make_batch, calls=70):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number in range(calls):
            penalty(*make_batch(number))
    assert all(item.category is depbench.DepbenchWarning for item in caught)
    return [str(item.message) for item in caught]


def independent(rows, columns=1, share=0.5):
    return lambda _: (torch.randn(rows, columns), torch.rand(rows) < share)


def test_batches_of_one_group_get_one_warning_if_they_persist():
    def sorted_by_group(number):
        return torch.randn(64), torch.full((64,), number // 40)

    (message,) = warnings_in_training(depbench.penalty("hsic"), sorted_by_group)
    assert "one group" in message
    assert not warnings_in_training(depbench.penalty("hsic").eval(), sorted_by_group)
    assert not warnings_in_training(depbench.penalty("hsic"), independent(32, share=0.05))


@pytest.mark.parametrize("name", ["chi2-kde", "chi2-quad", "echo", "cca"])
def test_training_on_the_bias_of_small_batches_gets_one_warning(name):
    (message,) = warnings_in_training(depbench.penalty(name), independent(32), 33)
    assert "debias=True" in message
    assert not warnings_in_training(depbench.penalty(name, debias=True), independent(32), 17)
    assert not warnings_in_training(depbench.penalty(name), independent(128), 17)


@pytest.mark.parametrize("name", ["hsic", "dcor", "chi2-mc", "echo", "cca", "nwj"])
def test_a_leak_in_a_low_variance_direction_gets_one_warning(name):
    def thin(leak):
        def make_batch(_):
            wide, noise = torch.randn(2, 128)
            s = torch.randint(2, (128,))
            return torch.stack([wide, wide + 1e-3 * (leak * s + noise)], 1), s

        return make_batch

    (message,) = warnings_in_training(depbench.penalty(name), thin(3), 17)
    assert "whiten=True" in message
    assert not warnings_in_training(depbench.penalty(name), thin(0), 17)
    assert not warnings_in_training(depbench.penalty(name, whiten=True), thin(3), 17)
