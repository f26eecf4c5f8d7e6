import copy
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import digamma
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

import depbench
from depbench import estimate, independence_test
from depbench.estimators.neural import bounds
from depbench.estimators.neural import estimator as neural

LOWER = ["mine", "nwj", "infonce", "smile"]
NEURAL = [*LOWER, "club"]
SEEDS = st.integers(0, 10**6)


def codes(result):
    return [doubt.code for doubt in result.doubts]


@pytest.mark.parametrize("k", [1, 3, 10])
def test_ksg_equals_scikit_learn(k, r):
    x, noise = r.normal(size=(2, 500))
    y, labels = np.sin(2 * x) + 0.5 * noise, np.digitize(x + noise, [-1, 0.5])
    for other, peer in ((y, mutual_info_regression), (labels, mutual_info_classif)):
        expected = peer(x[:, None], other, n_neighbors=k, random_state=0)[0]
        assert estimate("ksg", x, other, neighbours=k, margins="standard", second_opinion=False).value == pytest.approx(
            expected, abs=1e-9
        )


@given(SEEDS, st.lists(st.tuples(st.sampled_from([0, 1, 2, 7]), st.integers(2, 3)), min_size=3, max_size=3))
def test_ksg_equals_a_naive_count_for_any_mix_of_columns(seed, shapes):
    rng = np.random.default_rng(seed)
    frames, distances = [], []
    for width, levels in shapes:
        points, labels = rng.normal(size=(60, width)), rng.integers(levels, size=60)
        frames.append(pd.DataFrame(points).assign(label=labels.astype(str)))
        scores = points / points.std(0)
        apart = np.abs(scores[:, None] - scores).max(2, initial=0)
        distances.append(np.where(labels[:, None] == labels, apart, np.inf))
    x, y, z = distances
    joint = np.max([x, y, z], 0)
    radius = np.sort(joint)[:, 3, None] if any(width for width, _ in shapes) else np.inf
    in_xyz, in_xz, in_yz, in_z = ((part < radius).sum(1) for part in (joint, np.maximum(x, z), np.maximum(y, z), z))
    expected = np.mean(digamma(in_xyz) + digamma(in_z) - digamma(in_xz) - digamma(in_yz))
    assert estimate("ksg", *frames, margins="standard", second_opinion=False).value == pytest.approx(expected, abs=1e-9)


def test_ksg_on_vectors_and_where_it_gives_up(r):
    task = depbench.task("gaussian", dim=2, rho=0.6)
    found = estimate("ksg", *task.sample(3000))
    assert found.reliable and found.value == pytest.approx(task.truth("mi"), abs=0.05)
    assert not estimate("ksg", *depbench.task("gaussian", dim=12, rho=0.6).sample(500)).reliable
    assert "rare-labels" in codes(estimate("ksg", r.normal(size=300), [f"pair {row // 2}" for row in range(300)]))


def test_work_past_the_limits_is_refused_with_a_cheaper_way(r):
    with pytest.raises(depbench.UnsupportedError, match="use hsic"):
        estimate("dcor", r.normal(size=(2**17 + 1, 2)), r.normal(size=2**17 + 1))
    with pytest.raises(depbench.UnsupportedError, match="at most 100,000 rows"):
        estimate("ksg", *r.normal(size=(2, 100_001, 10)))
    with pytest.raises(depbench.UnsupportedError, match="more rows than columns"):
        estimate("cca", *r.normal(size=(2, 32, 64)))


def test_cca_equals_the_determinant_formula_less_its_bias(r):
    x, z = r.normal(size=(200, 3)), r.normal(size=(200, 1))
    y = x[:, :2] + z + r.normal(size=(200, 2))

    def entropy(*sides):
        columns = np.hstack(sides)
        bias = digamma((199 - np.arange(columns.shape[1])) / 2).sum()
        return (np.linalg.slogdet(np.atleast_2d(np.cov(columns.T)))[1] - bias) / 2

    assert estimate("cca", x, y, margins="standard", second_opinion=False).value == pytest.approx(
        entropy(x) + entropy(y) - entropy(x, y)
    )
    expected = entropy(x, z) + entropy(y, z) - entropy(x, y, z) - entropy(z)
    assert estimate("cca", x, y, z, margins="standard", second_opinion=False).value == pytest.approx(expected)
    assert estimate("cca", np.c_[x, 2 * x], y, z, margins="standard", second_opinion=False).value == pytest.approx(
        expected
    )


def test_cca_trusts_a_gaussian_copula_and_nothing_else():
    x, y = depbench.task("gaussian", dim=3, rho=0.6).sample(1000)
    found = estimate("cca", np.exp(x), y**3)
    assert found.reliable and found.value == estimate("cca", x, y).value
    assert "not-gaussian" in codes(estimate("cca", *depbench.task("cross", rho=0.8).sample(1000)))


@pytest.mark.slow
def test_dcor_equals_the_dcor_package(r, tmp_path):
    x = r.normal(size=(300, 3))
    y = x**2 + r.normal(size=(300, 3))
    pairs = [(x[:, 0], y[:, 0]), (x[:, 0].round(1), y[:, 0].round(1)), (x, y[:, :2]), (x, 1.0 * (y[:, 0] > 1))]
    np.savez(tmp_path / "pairs.npz", *(side for pair in pairs for side in pair))
    # In a process of its own, with numba stood in for: importing dcor otherwise compiles for a minute.
    script = """
import sys, unittest.mock, numpy
for name in ("numba", "numba.types"):
    sys.modules[name] = unittest.mock.MagicMock()
import dcor
sides = list(numpy.load(sys.argv[1]).values())
for x, y in zip(sides[::2], sides[1::2]):
    print(dcor.u_distance_correlation_sqr(x, y, method="naive"), dcor.distance_correlation(x, y, method="naive"))
"""
    lines = subprocess.check_output([sys.executable, "-c", script, tmp_path / "pairs.npz"], text=True)
    for pair, line in zip(pairs, lines.splitlines(), strict=True):
        squared, biased = map(float, line.split())
        found = estimate("dcor", *pair)
        assert (found.details["squared"], found.value) == pytest.approx((squared, math.sqrt(squared)), rel=1e-7)
        assert estimate("dcor", *pair, unbiased=False).value == pytest.approx(biased, rel=1e-7)


def double_centred(distances):
    return distances - distances.mean(0) - distances.mean(1)[:, None] + distances.mean()


def naive_squared_dcor(a, b):
    a, b = double_centred(a), double_centred(b)
    return (a * b).mean() / ((a * a).mean() * (b * b).mean()) ** 0.5


@given(SEEDS, st.integers(20, 300), st.lists(st.sampled_from(["labels", "scalar", "vector"]), min_size=2, max_size=2))
def test_dcor_equals_the_naive_formula_on_sorted_and_tiled_paths(seed, rows, kinds):
    rng, variables, matrices = np.random.default_rng(seed), [], []
    for kind in kinds:
        values = rng.normal(size=(rows, 2 if kind == "vector" else 1)).round(1)
        values = np.digitize(values, [-0.7, 0, 0.7]) if kind == "labels" else values
        matrices.append(cdist(values, values, "hamming" if kind == "labels" else "euclidean"))
        variables.append(values)
    discrete = {"x": kinds[0] == "labels", "y": kinds[1] == "labels"}
    found = estimate("dcor", *variables, unbiased=False, discrete=discrete)
    assert found.details["squared"] == pytest.approx(naive_squared_dcor(*matrices), rel=1e-6)


def test_the_dcor_penalty_is_the_estimates_square():
    x, s = torch.randn(2, 90).double()
    assert depbench.penalty("dcor")(x, s).item() == pytest.approx(estimate("dcor", x, s).details["squared"])


@pytest.mark.parametrize("rows", [90, 1100])
def test_the_dcor_penalty_has_the_naive_gradient_in_one_tile_and_in_several(rows):
    x, s = torch.randn(rows, 2).double().requires_grad_(), torch.randn(rows, 1).double()
    scores = x / x.std(0)
    naive = naive_squared_dcor(
        torch.cdist(scores, scores, compute_mode="donot_use_mm_for_euclid_dist"), (s - s.T).abs()
    )
    found = depbench.penalty("dcor", unbiased=False)(x, s)
    assert torch.allclose(*(torch.autograd.grad(value, x)[0] for value in (found, naive)), atol=1e-9)


@pytest.mark.parametrize("name", ["ksg", "cca", "dcor"])
@pytest.mark.parametrize("rho", [0.0, 0.6])
def test_intervals_cover_the_truth(name, rho):
    # Theorem 7 of Székely, Rizzo and Bakirov (2007).
    above = rho * (math.asin(rho) - math.asin(rho / 2)) + math.sqrt(1 - rho**2) - math.sqrt(4 - rho**2) + 1
    task = depbench.task("gaussian", rho=rho)
    truth = math.sqrt(above / (1 + math.pi / 3 - math.sqrt(3))) if name == "dcor" else task.truth("mi")
    found = [estimate(name, *task.sample(300, seed), seed=seed) for seed in range(40)]
    assert sum(low <= truth <= high for low, high in (each.interval for each in found)) >= 34


def test_each_bound_has_its_published_form():
    scores = 2 * torch.randn(9, 9).double()
    real, others = scores.diagonal().mean(), scores[~torch.eye(9, dtype=torch.bool)]
    expected = {
        bounds.DonskerVaradhan(): real - others.exp().mean().log(),
        bounds.NguyenWainwrightJordan(): (1 + real) - ((1 + others) - 1).exp().mean(),
        bounds.Contrastive(): real - scores.exp().mean(1).log().mean(),
        bounds.Smoothed(2.0): real - others.exp().clamp(math.exp(-2), math.exp(2)).mean().log(),
        bounds.LogRatio(): real - others.mean(),
    }
    for bound, value in expected.items():
        assert float(bound.terms(scores).mean()) == pytest.approx(float(value))
        # Centred, where MINE's hold on the shift of its critic is slack.
        centred = (scores - others.exp().mean().log()).requires_grad_()
        (slope,) = torch.autograd.grad(bound.loss(centred), centred)
        assert torch.allclose(bound.slope(centred.detach(), torch.zeros(()).double()), slope)


@pytest.mark.parametrize("name", LOWER)
def test_a_critic_learns_dependence_that_has_no_correlation(name):
    task = depbench.task("cross", rho=0.9)
    found = estimate(name, *task.sample(1500), steps=80, second_opinion=False)
    assert found.value == pytest.approx(task.truth("mi"), abs=0.1)


@pytest.mark.parametrize("name", LOWER)
def test_a_published_form_starts_from_nothing_and_learns(name):
    task = depbench.task("gaussian", rho=0.8)
    x, y = task.sample(600)
    assert abs(estimate(name, x, y, form="published", steps=1, second_opinion=False).value) < 0.1
    assert estimate(name, x, y, form="published", steps=60, second_opinion=False).value == pytest.approx(
        task.truth("mi"), abs=0.12
    )
    assert independence_test(name, x, y, np.arange(600) % 2, form="published", steps=9, permutations=19).pvalue == 0.05


def test_club_reads_its_closed_form_and_says_that_it_is_loose():
    task = depbench.task("gaussian", rho=0.7)
    found = estimate("club", *task.sample(2000), steps=40)
    assert found.value == pytest.approx(0.49 / 0.51, rel=0.15) and not found.reliable
    assert found.interval[0] < task.truth("mi") < found.value


def test_a_cold_start_and_a_continuous_z(r):
    z, x, y = r.normal(size=(3, 1500))
    assert estimate("nwj", x, x + y, warm_start=False, steps=60).value == pytest.approx(0.347, abs=0.06)
    assert estimate("nwj", x + z, x + y - z, z, steps=20, second_opinion=False).value == pytest.approx(0.347, abs=0.06)
    assert abs(estimate("nwj", x + z, y + z, z, steps=20, second_opinion=False).value) < 0.03


def test_no_scored_row_trains_or_stops_its_critic(r, monkeypatch):
    """Early stopping would hide such a leak from the value, so this watches the rows themselves."""
    met, scored, fit, scoring = [], [], neural.fit, neural._Trained.scoring
    monkeypatch.setattr(neural, "fit", lambda *given: met.extend(given[4]) or fit(*given))
    monkeypatch.setattr(neural._Trained, "scoring", lambda *given: scored.append(given[-1]) or scoring(*given))
    with torch.inference_mode():
        estimate("infonce", *r.normal(size=(2, 103)), steps=2)
    tests = scored[:4]  # Then come the in-sample scores, for the interval.
    assert sorted(torch.cat(tests).tolist()) == list(range(103))
    assert not any(torch.isin(test, subset).any() for test, subset in zip(tests, met, strict=True))


def test_a_warm_start_is_the_gaussian_log_ratio():
    task = depbench.task("gaussian", dim=2, rho=0.7)
    x, y = task.sample(5000)
    warm, cold = (estimate("nwj", x, y, steps=1, warm_start=on, second_opinion=False).value for on in (True, False))
    assert warm == pytest.approx(task.truth("mi"), abs=0.04) and cold < 0.05


@pytest.mark.parametrize("name", ["ksg", "cca", "dcor", *NEURAL])
def test_a_permutation_test_finds_dependence_and_stays_within_strata(name, r):
    options, z = {"steps": 3} if name in NEURAL else {}, np.arange(200) % 2
    x, noise = r.normal(size=(2, 200))
    assert independence_test(name, x, x + 0.5 * noise, z, permutations=49, **options).pvalue == 0.02
    assert independence_test(name, x + 5 * z, noise + 5 * z, z, permutations=49, **options).pvalue > 0.02


def test_a_trained_critics_p_values_are_uniform_under_independence(r):
    found = [independence_test("nwj", *r.normal(size=(2, 40)), permutations=19, steps=2).pvalue for _ in range(100)]
    assert 0.43 < np.mean(found) < 0.62 and np.mean(np.array(found) <= 0.1) < 0.19


def batch(rows=128, width=1, labels=False):
    code = torch.randn(rows, width)
    s = code[:, :1] + torch.randn(rows, 1)
    return code, (s > 0).long() * 10**12 - 3 if labels else s


@pytest.mark.parametrize("name", NEURAL)
@pytest.mark.parametrize("labels", [False, True])
def test_a_neural_penalty_finds_the_one_telling_column_of_64(name, labels):
    penalty = depbench.penalty(name)
    for _ in range(20):
        penalty.update(*batch(128, 64, labels))
    code, s = batch(256, 64, labels)
    (value := penalty(code.requires_grad_(), s)).backward()
    assert value > 0.05 and code.grad.square().sum(0).argmax() == 0


def test_each_level_of_z_has_its_own_critic_and_a_stale_one_is_counted():
    penalty, (code, s), z = depbench.penalty("infonce"), batch(600), torch.arange(600) % 2
    penalty.update(code[:300], s[:300], 0 * z[:300])
    flipped = s * (1 - 2 * z[:, None])
    penalty.update(code, flipped, z)
    assert penalty(code, flipped, z).item() == pytest.approx(0.347, abs=0.1) and penalty.counts["stale_batches"] == 0
    assert penalty(-code, flipped, z) < -0.1 and penalty.counts["stale_batches"] == 1
    with pytest.raises(depbench.InputError, match="first batch"):
        penalty(code.repeat(1, 2), s, z)


def test_a_neural_penalty_survives_inference_mode_half_precision_and_large_batches():
    penalty, (code, s) = depbench.penalty("mine"), batch(1100)
    with torch.inference_mode():
        penalty.update(code * 1, s)
    halved = copy.deepcopy(penalty).half()
    for each in (penalty, halved):
        each.update(code, s)
    assert halved(code, s) == penalty(code, s)
    assert penalty(code * 1e-9, s).item() == pytest.approx(0.347, abs=0.1)
    penalty(code.requires_grad_(), s).backward()
    assert code.grad.any()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ksg", {"neighbours": 0}),
        ("cca", {"margins": "rank"}),
        ("mine", {"steps": 0}),
        ("smile", {"clip": -1}),
        ("nwj", {"form": "cold"}),
    ],
)
def test_bad_options_are_named(name, options, r):
    with pytest.raises(depbench.InputError, match=next(iter(options))):
        estimate(name, *r.normal(size=(2, 50)), **options)
