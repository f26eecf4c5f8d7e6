"""With ``levels=`` and ``validate = False``: whole graphs, no read of a value, and stacks of models."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import depbench
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.transforms import clip_outliers

from .batches import FIXED, assert_same_step, declared, draw, step, width_for


@pytest.fixture
def compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def check_compiled(name, kind, has_z, backend, **options):
    """The third batch lacks a group, and the fourth meets a stale model."""
    penalty, eager = (declared(name, kind, validate=False, **options) for _ in range(2))
    update = torch.compile(penalty.update, fullgraph=True, backend=backend)
    score = torch.compile(penalty, fullgraph=True, backend=backend)
    for number, sign in enumerate([1, 1, 1, -1]):
        code, s, z = draw(96, width_for(name, 2), kind, torch.float32)
        sides = (s * z if number == 2 else s, z if has_z else None)
        scored = (sign * code).requires_grad_()
        eager.update(code, *sides)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            update(code, *sides)
            values = score(scored, *sides), eager(scored, *sides)
        assert_same_step(*((value, torch.autograd.grad(value, scored)[0]) for value in values), 2e-3)
    assert penalty.counts == eager.counts


@pytest.mark.parametrize(
    ("name", "kind", "has_z", "backend"),
    [(name, "labels", True, "aot_eager") for name in ("hsic", "chi2-mc")]
    + [(name, "labels", True, "eager") for name in ("chi2-kde", "echo", "cca", "dcor")]
    + [(name, "quantity", False, "eager") for name in ("hsic", "chi2-mc", "chi2-quad")]
    + [("adversary", "quantity", False, "eager")],
)
def test_a_step_compiles_whole_and_once(name, kind, has_z, backend, compiler):
    """Tracing the backward pass too takes as long again, so it is done where a graph has operators of our own."""
    check_compiled(name, kind, has_z, backend)


def test_removing_a_continuous_z_compiles_whole(compiler):
    z, code, s = torch.randn(3, 200)
    batch = (code * z.exp(), (s + code) * z.exp(), z)
    penalty = declared("cca", "quantity", validate=False, z=None)
    assert_same_step(step(torch.compile(penalty, fullgraph=True, backend="eager"), *batch), step(penalty, *batch), 1e-3)


@pytest.mark.slow
def test_inductor_gives_the_same_step(compiler):
    check_compiled("cca", "quantity", False, "inductor")


@pytest.mark.slow
def test_inductor_gives_the_kde_its_gradient_over_strata(compiler):
    """In float32, and at a size where Inductor vectorises the product that the strata share."""
    code, s, z = draw(256, 1, "labels", torch.float32)
    penalty = declared("chi2-kde", validate=False)
    _, expected = step(penalty, code, s, z)
    _, found = step(torch.compile(penalty, fullgraph=True), code, s, z)
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_an_undeclared_penalty_runs_outside_the_graph(compiler):
    code, s, z = draw()
    for name in ("hsic", "chi2-mc"):
        compiled = torch.compile(depbench.penalty(name), backend="eager")
        assert_same_step(step(compiled, code, s.long(), z.long()), step(declared(name), code, s, z))


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("kind", ["labels", "quantity", "mixed"])
@pytest.mark.parametrize("is_plain", [True, False])
def test_a_step_reads_no_value(name, kind, is_plain):
    """A meta tensor has no values, so whatever would wait for a GPU raises."""
    code, s, z = (side.to("meta") for side in draw(64, width_for(name) if kind == "labels" else 1, kind, torch.float32))
    penalty = declared(name, kind, validate=False, whiten=not is_plain)
    more = {} if is_plain else {"z": z, "weight": torch.ones_like(z)}
    value, gradient = step(penalty, code, s, **more)
    assert value.shape == () and gradient.shape == code.shape


@pytest.mark.parametrize("name", [*FIXED, "infonce"])
@pytest.mark.parametrize(("kind", "whiten"), [("labels", False), ("quantity", True), ("mixed", False)])
def test_a_stack_is_so_many_separate_penalties(name, kind, whiten):
    width = width_for(name) if kind != "mixed" else 1
    stack = declared(name, kind, stack=3, whiten=whiten)
    singles = [declared(name, kind, whiten=whiten) for _ in range(3)]
    for _ in range(2):
        batches = [(*draw(80, width, kind), torch.randint(3, (80,))) for _ in singles]
        batches[1][0].neg_()
        batches[2][2].zero_()  # This model's batch lacks a level of z.
        found = step(stack, *map(torch.stack, zip(*batches, strict=True)))
        expected = [step(single, *batch) for single, batch in zip(singles, batches, strict=True)]
        assert_same_step(found, [torch.stack(part) for part in zip(*expected, strict=True)], 1e-4)
    assert stack.counts == {key: sum(single.counts[key] for single in singles) for key in stack.counts}


def test_a_stack_needs_its_axis_in_every_tensor():
    code, s, _ = draw()
    with pytest.raises(depbench.InputError, match=r"s must be real with shape \(2, rows\)"):
        declared("cca", stack=2)(code.expand(2, -1, -1), s)


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("kind", ["labels", "quantity"])
def test_the_call_maps_over_codes(name, kind):
    code, s, z = draw(80, width_for(name), kind)
    codes = torch.stack([code, -code, torch.randn_like(code)]).requires_grad_()
    penalty = declared(name, kind, validate=False)
    penalty.update(code, s, z)
    found = torch.func.vmap(penalty, in_dims=(0, None, None))(codes, s, z)
    expected = torch.stack([penalty(each, s, z) for each in codes])
    assert_same_step(*((value, torch.autograd.grad(value.sum(), codes)[0]) for value in (found, expected)))


def test_vmap_says_what_it_needs():
    code, s, _ = draw()
    with pytest.raises(depbench.InputError, match="levels="):
        torch.func.vmap(depbench.penalty("hsic"), in_dims=(0, None))(code[None], s.long())


@pytest.mark.parametrize("name", ["hsic", "dcor", "chi2-mc"])
def test_masks_serve_a_batch_of_several_tiles(name, request):
    code, s, z = draw(1100, 2, "quantity")
    expected = step(declared(name, "quantity"), code, s, z)
    request.getfixturevalue("blind")
    found = step(declared(name, "quantity"), code, s, z)
    if name == "chi2-mc":  # Its mixtures are then of blocks of the batch, and not of whole strata.
        assert found[0].item() == pytest.approx(expected[0].item(), rel=0.03)
    else:
        assert_same_step(found, expected)


@given(st.integers(0, 99), st.integers(8, 600), st.sampled_from([3, 1000]), st.booleans())
def test_a_graph_pulls_in_the_absurd_values_that_a_sort_does(seed, rows, distinct, is_masked):
    generator = torch.Generator().manual_seed(seed)
    columns = torch.randint(distinct, (rows, 2), generator=generator).double()
    columns[: 1 + seed % 5] *= (-1) ** seed * 1e6
    kept = (torch.rand(rows, 1, generator=generator) < 0.7).double()
    weights = RowWeights.of(kept, is_mask=True) if is_masked else RowWeights.equal(rows)
    with mock.patch("torch.compiler.is_compiling", return_value=True):
        found = clip_outliers(columns, weights)
    assert torch.equal(found, clip_outliers(columns, weights))
