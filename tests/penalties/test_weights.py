"""``weight=``, against batches whose rows are dropped or repeated by hand, and against sums over all tuples."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import depbench
from depbench.estimators.dcor.distances import Metric
from depbench.estimators.dcor.penalty import sorted_sums
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.penalties.pairs import PairWeights, tiled_sums

from .batches import EVERY, FIXED, NEURAL, assert_same_step, declared, draw, step, width_for

BIASED = [
    ("hsic", {"unbiased": False}),
    ("hsic", {"unbiased": False, "normalize": True, "bandwidth": 0.8}),
    ("dcor", {"unbiased": False}),
    ("chi2-mc", {}),
    ("chi2-mc", {"debias": True}),
    ("chi2-quad", {}),
    ("chi2-kde", {}),
    ("chi2-kde", {"variant": "mary"}),
    ("echo", {}),
    ("cca", {"strata": "uniform"}),
    ("echo", {"whiten": True}),
    ("infonce", {}),
]


@pytest.fixture(params=["split", "masked"])
def either_path(request):
    if request.param == "masked":
        request.getfixturevalue("blind")


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(("kind", "missing"), [("labels", -1), ("labels", torch.nan), ("quantity", torch.nan)])
def test_a_row_of_weight_0_counts_for_nothing(name, kind, missing, either_path):
    code, s, z = draw(150, width_for(name), kind)
    is_known = torch.rand(150) < 0.7
    expected = step(declared(name, kind), code[is_known], s[is_known], z[is_known])
    code[~is_known] = torch.inf
    s[~is_known] = missing
    value, gradient = step(declared(name, kind), code, s, z, weight=is_known.double())
    assert_same_step((value, gradient[is_known]), expected)
    assert not gradient[~is_known].any()


def test_an_undeclared_label_of_weight_0_makes_no_group():
    code, s, _ = draw()
    s = s.long().masked_fill(torch.arange(120) < 30, -1)
    found = depbench.penalty("cca")(code, s, weight=s >= 0)
    assert found == depbench.penalty("cca")(code[30:], s[30:])


@pytest.mark.parametrize(("name", "options"), BIASED)
@pytest.mark.parametrize(("kind", "z_levels", "rows"), [("labels", 2, 200), ("quantity", 2, 50), ("labels", None, 60)])
def test_whole_weights_are_repeated_rows(name, options, kind, z_levels, rows, either_path):
    code, s, z = draw(rows, width_for(name), kind)
    code[0] = 1e5  # It is pulled in to a quantile, which the weights must move too.
    z = z if z_levels else torch.randn_like(z)
    weight = torch.randint(4, (rows,)).index_fill(0, torch.tensor(0), 1)
    repeats = torch.repeat_interleave(weight)
    value, gradient = step(declared(name, kind, z=z_levels, **options), code[repeats], s[repeats], z[repeats])
    expected = value, torch.zeros_like(code).index_add(0, repeats, gradient)
    found = step(declared(name, kind, z=z_levels, **options), code, s, z, weight=weight)
    assert_same_step(found, expected, 1e-3 if name in NEURAL else 1e-5)


@pytest.mark.parametrize("name", [*FIXED, "nwj"])
def test_other_weights_are_relative(name, either_path):
    code, s, z = draw(100, width_for(name))
    assert_same_step(
        step(declared(name), code, s, z, weight=torch.full((100,), 0.01)), step(declared(name), code, s, z)
    )
    weight = torch.rand(100, dtype=torch.float64)
    small, large = (step(declared(name), code, s, z, weight=scale * weight) for scale in (1e-4, 1e3))
    assert_same_step(small, large)


@pytest.mark.parametrize("name", [*FIXED, "infonce"])
def test_weights_that_undo_a_selection_undo_its_dependence(name):
    code = torch.randn(1000)
    chance = (2 * code).sigmoid().clamp(0.2, 0.8)
    s = torch.rand(1000) < chance
    weight = 1 / torch.where(s, chance, 1 - chance)
    assert step(depbench.penalty(name), code, s, weight=weight)[0] < 0.1 * step(depbench.penalty(name), code, s)[0]


@pytest.mark.parametrize("name", [*FIXED, "mine"])
@pytest.mark.parametrize("counted", [0, 3])
def test_a_batch_with_too_little_weight_is_tiny(name, counted, either_path):
    code, s, z = draw(40)
    penalty = declared(name)
    value, gradient = step(penalty, code, s, z, weight=torch.arange(40) < counted)
    assert value == 0 and not gradient.any() and list(penalty.counts.values()) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (torch.tensor([1.0, -1, 1, 1, 1]), "at least 0.* 1 of 5"),
        (torch.tensor([1, torch.nan, torch.inf, 1, 1]), "2 of 5"),
        (torch.ones(4), "5 rows but weight has 4"),
        (torch.ones(5, 2), "one number a row"),
        ([1, 1, 1, 1, 1], "weight is a list"),
    ],
)
def test_bad_weights_are_refused(weight, message):
    penalty = depbench.penalty("chi2-mc")
    for call in (penalty, penalty.update):
        with pytest.raises(depbench.InputError, match=message):
            call(torch.randn(5), torch.randn(5), weight=weight)


def test_the_weighted_u_statistic_is_a_mean_over_distinct_rows():
    x, y, weight = torch.rand(3, 7, 1, dtype=torch.float64)
    a, b = (x - x.T).abs(), (y - y.T).abs()

    def mean(size, term):
        tuples = list(itertools.permutations(range(7), size))
        weights = torch.stack([weight[list(rows)].prod() for rows in tuples])
        return weights @ torch.stack([term(*rows) for rows in tuples]) / weights.sum()

    expected = (
        mean(2, lambda i, j: a[i, j] * b[i, j])
        - 2 * mean(3, lambda i, j, k: a[i, j] * b[i, k])
        + mean(4, lambda i, j, k, m: a[i, j] * b[k, m])
    )
    pairs = PairWeights.of(RowWeights.of(weight), unbiased=True)
    found = pairs.covariances(tiled_sums(Metric(x).tile, Metric(y).tile, 7, 3, pairs))[0]
    assert float(found) == pytest.approx(float(expected), rel=1e-9)


@given(st.integers(5, 70), st.booleans(), st.booleans(), st.booleans(), st.sampled_from([1, 1000]))
def test_sorted_sums_are_those_of_all_pairs_even_with_ties(rows, x_is_label, y_is_label, is_weighted, resolution):
    torch.manual_seed(rows)
    numbers = ((resolution * torch.randn(2, rows, dtype=torch.float64)).round() / resolution).requires_grad_()
    sides = [
        side.long() if is_label else side for side, is_label in zip(numbers, (x_is_label, y_is_label), strict=True)
    ]
    weights = RowWeights.of(torch.rand(rows, 1, dtype=torch.float64)) if is_weighted else RowWeights.equal(rows)
    pairs = PairWeights.of(weights, unbiased=True)
    metrics = [Metric(side[:, None]) if side.is_floating_point() else Metric(numbers.T[:, :0], side) for side in sides]
    found = pairs.covariances(sorted_sums(*sides, pairs, torch.float64))
    expected = pairs.covariances(tiled_sums(metrics[0].tile, metrics[1].tile, rows, 32, pairs))
    torch.testing.assert_close(found, expected)
    if not (x_is_label and y_is_label):
        ours, theirs = (torch.autograd.grad(each.sum(), numbers, retain_graph=True)[0] for each in (found, expected))
        torch.testing.assert_close(ours, theirs)


def test_the_scalar_dcor_penalty_keeps_no_matrix_of_pairs():
    code, sizes = torch.randn(4096, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()) or tensor, lambda t: t):
        value = depbench.penalty("dcor")(code, s := code.detach().square() + torch.randn(4096))
    assert max(sizes) < 20 * 4096
    assert value.item() == pytest.approx(depbench.estimate("dcor", code.detach(), s).details["squared"], rel=1e-3)
