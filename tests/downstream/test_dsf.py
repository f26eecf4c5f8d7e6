"""Each method's loss against its paper's formula, computed another way; and the scoring."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence

import depbench
from depbench.core.leakage import selection_score
from depbench.downstream import training
from depbench.downstream.data.digits import small_digits
from depbench.downstream.data.images import Benchmark, Images, as_input
from depbench.downstream.dsf import methods
from depbench.downstream.dsf.evaluation import encode, evaluate
from depbench.downstream.dsf.methods import Batch, EchoHead
from depbench.downstream.dsf.trainer import Budget, build, train, warm_start
from depbench.downstream.probes import distance_correlation, probe
from depbench.downstream.stacked_penalties import PenaltyByClass
from depbench.suites.registry import plan
from depbench.suites.selection import Request

BUDGET = Budget("light", 6, 32, 0.01, 0.05)
METHODS = {
    "none": dict,
    "dsf-e": lambda: {"weight": 0.1},
    "dsf-c": lambda: {"weight": 0.1, "gamma": 0.03},
    "dsf-h": lambda: {"weight": 0.1, "gamma": 7.0, "penalty": depbench.penalty("hsic", unbiased=False, bandwidth=1.0)},
    "dsf-chi2": lambda: {"weight": 0.1, "gamma": 0.1, "penalty": depbench.penalty("chi2-mc")},
    "vfae": lambda: {"weight": 2.0},
    "cai": lambda: {"weight": 3.0, "adversary_steps": 2},
    "cvib": lambda: {"weight": 0.01, "gamma": 1e-3},
    "uai": lambda: {"weight": 0.5, "adversary_steps": 2, "fresh_batches": True},
    "label": dict,
    "auto": lambda: {"weight": 1.0, "erase": "auto"},
    "cai strengthened": lambda: {"weight": 1.0, "adversary_steps": 2, "strengthened": True},
    "uai strengthened": lambda: {"weight": 3.0, "adversary_steps": 2, "strengthened": True},
}


@pytest.fixture(scope="module")
def data():
    return small_digits(0)


@pytest.fixture
def batch(data):
    rows = data.test.take(slice(40))
    return Batch(as_input(rows.pixels), rows.y, rows.s)


def model_of(method, data, budget=BUDGET):
    return build(method.split()[0], METHODS[method](), data, budget, 0)


def replayed(model, batch):
    """The loss, and then the generator as the loss found it."""
    torch.manual_seed(1)
    loss = model.loss(batch)
    torch.manual_seed(1)
    return loss


def log_p_y(model, code, batch):
    return Categorical(logits=model.predictor(code)).log_prob(batch.y).mean()


def log_p_x(model, codes, batch):
    """For each pixel."""
    return Bernoulli(logits=model.decoder(torch.cat(codes, 1)), validate_args=False).log_prob(batch.x).mean()


def normal(outputs):
    mean, log_variance = outputs.chunk(2, 1)
    return Normal(mean, log_variance.exp().sqrt())


def log_det_s(head, features):
    return (head.channel.max_log_s(len(features)) + head.linear(features).chunk(2, 1)[1].sigmoid().log()).sum(1).mean()


def test_dsf_c_is_equation_13(data, batch):
    model = model_of("dsf-c", data)
    loss, (z_p, z_n), features = replayed(model, batch), model.encode(batch.x, None), model.trunk(batch.x)
    objective = log_p_y(model, z_p.sample, batch) + 1.03 * log_p_x(model, [z_p.sample, z_n.sample], batch)
    objective += 0.13 * log_det_s(model.head, features) + 0.03 * log_det_s(model.nuisance_head, features)
    assert loss.item() == pytest.approx(-objective.item(), rel=1e-5)


def test_dsf_h_is_equation_15_and_dsf_e_its_bottleneck(data, batch):
    model = model_of("dsf-h", data)
    loss, (z_p, z_n) = replayed(model, batch), model.encode(batch.x, None)
    k, h = ((-torch.cdist(code.sample, code.sample).square() / 2).exp() for code in (z_p, z_n))
    hsic = (k * h).mean() + k.mean() * h.mean() - 2 * (k.mean(1) * h.mean(1)).mean()
    bottleneck = log_p_y(model, z_p.sample, batch) + 0.1 * log_det_s(model.head, model.trunk(batch.x))
    objective = bottleneck + log_p_x(model, [z_p.sample, z_n.sample], batch) - 7 * hsic
    assert loss.item() == pytest.approx(-objective.item(), rel=1e-4)
    assert replayed(model_of("dsf-e", data), batch).item() == pytest.approx(-bottleneck.item(), rel=1e-5)


def naive_mmd(code, s):
    scores = (code - code.mean(0)) / code.std(0, correction=0)
    distances = (scores[:, None] - scores).square().mean(2)
    kernel = sum((-distances / width).exp() for width in (2, 0.4, 0.08)).fill_diagonal_(torch.nan)
    groups = [s == level for level in s.unique() if (s == level).sum() > 1]
    terms = [kernel[rows][:, rows].nanmean() - 2 * kernel[rows].nanmean() + kernel.nanmean() for rows in groups]
    return sum(terms, code.new_zeros(()))


def naive_pairwise_kl(q):
    return kl_divergence(Normal(q.loc[:, None], q.scale[:, None]), q).sum(2).mean()


@given(st.integers(0, 10**6), st.integers(2, 20), st.integers(1, 5))
def test_mmd_and_pairwise_kl_match_their_definitions(seed, rows, width):
    torch.manual_seed(seed)
    outputs, s = torch.randn(rows, 2 * width, dtype=torch.float64) + 3, torch.randint(4, (rows,))
    assert torch.allclose(methods.pairwise_kl(*outputs.chunk(2, 1)), naive_pairwise_kl(normal(outputs)))
    members = torch.nn.functional.one_hot(s, 6).double()
    assert torch.allclose(methods.group_mmd(outputs, members), naive_mmd(outputs, s), atol=1e-7)


def test_vfae_is_its_bound(data, batch):
    model = model_of("vfae", data)
    loss, s, y = replayed(model, batch), torch.eye(5)[batch.s], torch.eye(10)[batch.y]
    first = normal(model.head(torch.cat([model.trunk(batch.x), s], 1)))
    second = normal(model.second_encoder(torch.cat([z1 := first.rsample(), y], 1)))
    prior = normal(model.first_prior(torch.cat([second.rsample(), y], 1)))
    divergence = (kl_divergence(first, prior) + kl_divergence(second, Normal(0, 1))).sum(1).mean()
    published = -256 * log_p_x(model, [z1, s], batch) + divergence - 256 * log_p_y(model, z1, batch)
    assert loss.item() == pytest.approx((published / 256 + 2 * naive_mmd(z1, batch.s)).item(), rel=1e-5)


def test_cvib_is_its_bound(data, batch):
    model = model_of("cvib", data)
    loss, q = replayed(model, batch), normal(model.head(model.trunk(batch.x)))
    z = q.rsample()
    rebuilding = -256 * log_p_x(model, [z, torch.eye(5)[batch.s]], batch)
    expected = -log_p_y(model, z, batch) + 1e-3 * rebuilding + 0.011 * naive_pairwise_kl(q)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_cai_maximises_what_its_discriminator_minimises(data, batch):
    model = model_of("cai", data)
    loss, code = model.loss(batch), model.encode(batch.x, None)[0].sample

    def guessing():
        return -Categorical(logits=model.discriminator(code)).log_prob(batch.s).mean().item()

    before = guessing()
    assert loss.item() == pytest.approx(-log_p_y(model, code, batch).item() - 3 * before, rel=1e-5)
    model.train_adversary(torch.optim.SGD(model.adversary_parameters(), 0.1), None)
    assert guessing() < before


def test_uai_has_the_published_loss_and_its_adversary_moves_only_itself(data, batch):
    model = model_of("uai", data)
    loss, (e1, e2) = replayed(model, batch), (code.sample for code in model.encode(batch.x, None))
    rebuilt = model.decoder(torch.cat([torch.nn.functional.dropout(e1), e2], 1)).sigmoid()
    (u1, u2), (d1, d2) = (2 * torch.rand_like(code) - 1 for code in (e1, e2)), model.disentanglers

    def guessing(first, second):
        return (d1(e1).tanh() - second).square().mean() + (d2(e2).tanh() - first).square().mean()

    published = -100 * log_p_y(model, e1, batch) + 0.1 * (rebuilt - batch.x).square().mean() + 50 * guessing(u1, u2)
    assert loss.item() == pytest.approx(published.item() / 100, rel=1e-5)
    before, error = {name: weights.clone() for name, weights in model.named_parameters()}, guessing(e1, e2).item()
    model.train_adversary(torch.optim.SGD(model.adversary_parameters(), 0.1), lambda: batch)
    moved = {name.partition(".")[0] for name, now in model.named_parameters() if not torch.equal(now, before[name])}
    assert moved == {"disentanglers"} and guessing(e1, e2).item() < error


def test_the_expected_echo_code_is_the_mean_of_its_samples():
    head, features = EchoHead(3, 2, "light"), torch.randn(400, 3) + 2
    with torch.no_grad():
        mean, code = torch.stack([head(features).sample for _ in range(300)]).mean(0), head(features)
    assert (mean - code.expected).abs().mean() < 0.02 < (mean - code.mean).abs().mean() / 5


@pytest.mark.parametrize(
    ("method", "style"),
    [*product(METHODS, ["light", "paper-multipie"]), ("dsf-c", "paper"), ("uai", "paper"), ("vfae", "light-bfloat16")],
)
def test_every_method_starts_alike_and_trains_all_its_weights(data, method, style):
    budget = replace(BUDGET, style=style, steps=2, batch=12, weight_decay=0)
    model, plain = model_of(method, data, budget), model_of("none", data, budget).state_dict()
    before = {name: weights.clone() for name, weights in model.named_parameters()}
    assert all(torch.equal(before[name], plain[name]) for name in before if name.startswith(("trunk", "predictor")))
    train(model, data, budget, 0)
    assert not [name for name, weights in model.named_parameters() if torch.equal(weights, before[name])]


@pytest.mark.parametrize(
    ("task", "layers"),
    [("mnist-rot", (2, 2, 3)), ("chairs", (2, 2, 2)), ("multipie-light", (1, 1, 2)), ("multipie-pose", (1, 1, 2))],
)
def test_the_published_networks_have_the_papers_depths(data, batch, task, layers):
    budget = plan(Request("dsf", "paper", tasks=[task], estimators=["dsf-c"])).cells[0].params["budget"]
    model = model_of("dsf-c", data, Budget(**budget))

    def depth(*parts):
        return sum(isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) for part in parts for layer in part.modules())

    assert (depth(model.trunk, model.head), depth(model.predictor), depth(model.decoder)) == layers
    assert model.loss(batch).isfinite()


@pytest.fixture(scope="module")
def toy():
    """Three classes and three levels of s. Each adds a pattern to the image, and those of s are twice as strong."""
    generator = torch.Generator().manual_seed(0)
    y, s = torch.randint(3, (2, 3000), generator=generator)
    patterns = torch.randn(2, 3, 1, 4, 4, generator=generator)
    noise = torch.randn(3000, 1, 4, 4, generator=generator)
    pixels = (128 + 15 * patterns[0, y] + 30 * patterns[1, s] + 18 * noise).clamp(0, 255).byte()
    images = Images(pixels, y, s, features=pixels.flatten(1) / 255)
    return Benchmark(*(images.take(slice(start, start + 1000)) for start in (0, 1000, 2000)), 3, "abc", "")


def toy_scores(method, settings, toy):
    budget = Budget("light", 160, 96, 0.01, 0, widths=(3, 3))
    train(model := build(method, settings, toy, budget, 0), toy, budget, 0)
    found, _ = evaluate(model, toy, 500, 60, 0)
    return found["y_accuracy"], found["s_accuracy"]


def test_a_plain_network_shows_the_toy_nuisance(toy):
    y, s = toy_scores("none", {}, toy)
    assert y > 0.95 and s > 0.46


@pytest.mark.parametrize(
    ("method", "settings", "weights"),
    [
        ("cai", {"adversary_steps": 4, "strengthened": True}, (0.5, 0.3, 1)),
        ("uai", {"adversary_steps": 4, "strengthened": True}, (0.5, 0.3, 1)),
        ("vfae", {}, (3, 1, 10)),
        ("cvib", {"gamma": 0.01}, (0.01, 0.1)),
        ("auto", {"erase": "auto"}, (1, 0.3)),
    ],
)
def test_each_method_removes_the_toy_nuisance_at_one_of_its_weights(method, settings, weights, toy):
    found = (toy_scores(method, settings | {"weight": weight}, toy) for weight in weights)
    assert any(y > 0.9 and s < 0.39 for y, s in found)  # Guessing gives 1/3.


def test_the_bottlenecks_noise_hides_the_angle_that_its_mean_code_shows(data):
    train(model := model_of("dsf-e", data), data, replace(BUDGET, steps=200, batch=64), 0)
    found, _ = evaluate(model, data, 64, 100, 0)
    assert found["y_accuracy"] > 0.75 and found["s_accuracy"] < 0.33 < found["s_accuracy_mean_code"]
    assert found["rate_p"] > 0 and found["leak"] < 0.05 and found["leak"] != found["leak_mean_code"]


def test_cutting_the_tails_leaves_nothing_in_them(data):
    networks = model_of("none", data, replace(BUDGET, tail_cut=0.1)).networks
    assert networks.squash(torch.tensor([-3.0, 0.0, 2.0, 3.0])).tolist() == [-1, 0, 1, 1]


def test_the_label_code_is_the_plain_networks_prediction(data, batch):
    label, plain = (model_of(method, data).eval() for method in ("label", "none"))
    code = label.encode(batch.x, None)[0].sample
    assert torch.equal(code, torch.eye(10)[plain.predictor(plain.encode(batch.x, None)[0].sample).argmax(1)])
    assert torch.equal(label.predict(code), code) and label.loss(batch) == plain.loss(batch)


def test_gathering_by_class_gives_the_penalty_given_the_class():
    y, s = torch.randint(3, (2, 120))
    code = (torch.randn(120, 2) + s[:, None] * (y[:, None] - 1)).requires_grad_()
    gathered, declared = PenaltyByClass("auto", 3, 3, 120), depbench.penalty("auto", levels={"s": 3, "z": 3})
    for _ in range(3):
        declared.update(code, s, y)
        found, expected = gathered(code, s, y), declared(code, s, y)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(value, code) for value in (found, expected)), rtol=0.01, atol=1e-4)


def test_every_method_continues_from_the_warm_starts_code(data):
    budget = replace(BUDGET, shared_steps=3)
    start = warm_start(data, budget, 0, "cpu")
    with torch.no_grad():
        expected = start.plain.encode(as_input(data.test.pixels), None)[0].mean
        for method in ("none", "dsf-c", "uai strengthened", "auto"):
            start.pass_on(model := model_of(method, start.data, budget).eval())
            torch.testing.assert_close(
                model.encode(start.data.test.inputs(), None)[0].mean, expected, rtol=0, atol=0.02
            )
    assert len(start.data.train) == 2 * len(data.train) and start.data.train.s.unique().tolist() == [0, 1, 2, 3, 4]


def test_merit_counts_a_leak_only_beyond_the_allowance():
    assert selection_score(0.9, 0.2, 0.2) == selection_score(0.9, 0.24, 0.2) == 0.9 and selection_score(
        0.9, 0.35, 0.2
    ) == pytest.approx(0.8)


def test_vfae_has_no_score_at_unseen_angles_and_the_margin_ignores_the_test_set(data):
    model = model_of("vfae", data)
    first, _ = evaluate(model, data, 64, 5, 0)
    assert "y_accuracy_kernel_2" in first and "y_accuracy_angle_55" not in first
    second, _ = evaluate(
        model, replace(data, test=replace(data.test, y=data.test.y.roll(1), s=data.test.s * 0)), 64, 5, 0
    )
    assert first["validation_margin"] == second["validation_margin"] and first["s_accuracy"] != second["s_accuracy"]


@pytest.mark.parametrize("rows", [9, 65, 128])
def test_every_image_is_encoded_once_at_the_rate_of_a_full_batch(data, rows):
    model, images = model_of("dsf-e", data).eval(), data.test.take(slice(rows))
    with torch.no_grad():
        found, whole = encode(model, images, 64), model.encode(as_input(data.test.pixels[:64]), None)[0]
    assert torch.equal(found.y.bincount(), images.y.bincount())
    assert abs(found.z_p.rate.mean() - whole.rate.mean()) < 0.02


def test_the_probe_finds_a_faint_nonlinear_label_and_invents_none():
    codes = torch.randn(3, 2000, 4)
    hidden = (codes[..., 0] * codes[..., 1] > 0).long()
    faint = codes * torch.tensor([1e-3, 1e-3, 1, 1]) @ torch.linalg.qr(torch.randn(4, 4)).Q + 5
    assert probe(*zip(faint, hidden, strict=True), 200, 0).test > 0.95
    assert probe(*zip(faint, torch.randint(2, (3, 2000)), strict=True), 200, 0).test == pytest.approx(0.5, abs=0.04)
    assert probe(*zip(codes * 0, hidden, strict=True), 5, 0).test == pytest.approx(0.5, abs=0.04)


def test_distance_correlation_is_its_u_statistic(r):
    """The reference sums over distinct indices directly, where the code centres a matrix."""
    x = r.normal(size=(30, 3))
    y = x[:, :2] ** 2 + r.normal(size=(30, 2))
    a, b = (np.linalg.norm((v[:, None] - v) / v.std(0), axis=2) for v in (x, y))

    def covariance(a, b, n=30):
        return (a * b).sum() - 2 * a.sum(1) @ b.sum(1) / (n - 2) + a.sum() * b.sum() / ((n - 1) * (n - 2))

    expected = covariance(a, b) / np.sqrt(covariance(a, a) * covariance(b, b))
    assert distance_correlation(torch.tensor(x), torch.tensor(y)) == pytest.approx(expected)
    assert abs(distance_correlation(torch.randn(500, 10), torch.randn(500, 20))) < 0.01
    assert distance_correlation(torch.tensor(x), torch.ones(30, 2)) == 0


@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_run_resumes_to_the_same_weights(data, method, tmp_path, monkeypatch):
    train(unbroken := model_of(method, data), data, BUDGET, 0)
    checkpointing, save, saved = training.Checkpointing(tmp_path / "run.pt", 0), training.save_checkpoint, []

    def save_then_stop(path, state):
        save(path, state)
        saved.append(state["steps"])
        if saved == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "save_checkpoint", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        train(model_of(method, data), data, BUDGET, 0, checkpointing=checkpointing)
    generator = torch.get_rng_state()
    train(resumed := model_of(method, data), data, BUDGET, 0, checkpointing=checkpointing)
    assert saved == [1, 2, 3, 4, 5, 6] and torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_divergence_is_an_error_with_its_step(data, method):
    with pytest.raises(ArithmeticError, match=r"Training diverged by step \d"):
        train(model_of(method, data), data, replace(BUDGET, rate=1e30), 0)


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_is_scored_on_cuda(data, method):
    budget = replace(BUDGET, steps=200, batch=64)
    train(model := model_of(method, data), data, budget, 0, "cuda")
    assert evaluate(model, data, 64, 50, 0, "cuda")[0]["y_accuracy"] > 0.4
