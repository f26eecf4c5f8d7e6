import math
import zipfile
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torch.distributions import Categorical as Classes
from torch.distributions import Normal, kl_divergence

import depbench
from depbench.downstream import training
from depbench.downstream.data import domains
from depbench.downstream.data.images import Images
from depbench.downstream.diva import evaluation
from depbench.downstream.diva.model import Diva, PrintedChi2
from depbench.downstream.diva.networks import Categorical, LogisticMixture, networks
from depbench.downstream.diva.trainer import CURVES, Budget, flip_and_turn, schedule, shift
from depbench.downstream.training import Checkpointing
from depbench.suites.diva import runners
from depbench.suites.diva.plan import diva_plan
from depbench.suites.diva.runners import noise_domains, trainer_of
from depbench.suites.selection import Request

BUDGET = Budget("light", 2, 4, 9, 2000.0, 4200.0, batch=50, probe_steps=20)


@pytest.fixture(scope="module")
def digits():
    data = domains.rotated_digits(0)
    return replace(
        data, labelled=data.labelled.take(slice(0, None, 8)), unlabelled=data.unlabelled.take(slice(0, None, 6))
    )


def trained(method, weight, data, budget=BUDGET, checkpointing=None):
    trainer = trainer_of(method, weight, data, budget, 0, "cpu")
    trainer.train(checkpointing)
    return trainer.run


def test_a_model_that_always_answers_the_common_class_is_selected_as_chance(digits):
    def uneven(images):
        return replace(images, y=(images.y == 0).long())

    parts = {name: uneven(getattr(digits, name)) for name in ("labelled", "unlabelled")}
    data = replace(digits, **parts, validation=None, audit=tuple(map(uneven, digits.audit)), prior=[0.9, 0.1])
    trainer = trainer_of("classifier", 0.0, data, replace(BUDGET, epochs=1, rate=0.0), 0, "cpu")
    *_, last_bias = trainer.run.model.parameters()
    last_bias.data = torch.tensor([100.0, -100.0])
    trainer.train()
    scores = evaluation.audit(trainer.run.best.eval(), data, 5, 0, "cpu", with_leak=False)
    assert scores["validation_accuracy"] > 0.8 and scores["validation_balanced_accuracy"] == 0.5
    assert scores["validation_merit"] <= trainer.run.curves[0, CURVES.index("accuracy")] == 0.5


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("is_labelled", [True, False])
def test_each_term_of_the_bound_matches_torch_distributions(is_labelled):
    model = Diva(networks("light", (1, 16, 16)), 5, [0.2, 0.3, 0.5], 7.0, 11.0).double().eval()
    x, d, y = torch.rand(6, 1, 16, 16).double(), torch.tensor([0, 1, 2, 3, 4, 0]), torch.tensor([0, 1, 2, 2, 1, 0])
    torch.manual_seed(1)
    terms = model.terms(x, d, y if is_labelled else None)
    torch.manual_seed(1)
    posteriors = [Normal(*q) for q in model.encode(x)]
    z_d, z_x, z_y = codes = [q.rsample() for q in posteriors]
    q_d, q_x, q_y = (q.log_prob(z).sum(1) for q, z in zip(posteriors, codes, strict=True))

    def prior(network, levels, level, code):
        return Normal(*network(torch.eye(levels).double()[level][None])).log_prob(code).sum()

    guess, on = Classes(logits=model.classifier.head(z_y)), model.decode(*codes).sigmoid()
    k_y = torch.tensor(
        [[float((q_y[i] - prior(model.prior_y, 3, c, z_y[i])).detach()) for c in range(3)] for i in range(6)],
        dtype=x.dtype,
    )
    expected = {
        "reconstruction": -(x * on.log() + (1 - x) * (1 - on).log()).sum(),
        "k_d": sum(q_d[i] - prior(model.prior_d, 5, d[i], z_d[i]) for i in range(6)),
        "k_x": q_x.sum() - Normal(0, 1).log_prob(z_x).sum(),
        "k_y": k_y[range(6), y].sum() if is_labelled else (guess.probs * k_y).sum(),
        "domain": -Classes(logits=model.head_d(z_d)).log_prob(d).sum(),
        "label": (
            -guess.log_prob(y) if is_labelled else kl_divergence(guess, Classes(torch.tensor([0.2, 0.3, 0.5])))
        ).sum(),
    }
    for name, value in expected.items():
        assert getattr(terms, name).item() == pytest.approx(value.item(), rel=1e-6), name
    weights = [1, 0.3, 0.3, 0.3, 7, 11 if is_labelled else 1]
    total = sum(weight * value.item() for weight, value in zip(weights, expected.values(), strict=True))
    assert model.loss(terms, 0.3, is_labelled).item() == pytest.approx(total, rel=1e-6)
    with_beta_y = total + 0.3 * 4 * expected["k_y"].item()
    assert model.loss(terms, 0.3, is_labelled, beta_y=5).item() == pytest.approx(with_beta_y, rel=1e-6)


def test_a_pixels_logits_are_its_own_channels():
    logits, levels = torch.randn(2, 256, 3, 4), torch.randint(256, (2, 1, 3, 4))
    expected = -logits.log_softmax(1).gather(1, levels).sum()
    assert Categorical().loss(logits, levels / 255).item() == pytest.approx(expected.item(), rel=1e-5)
    assert torch.allclose(Categorical().mean(logits.scatter(1, levels, 60.0)), levels / 255)


@given(pixel=st.tuples(*[st.sampled_from([0, 1, 77, 200, 254, 255])] * 3), seed=st.integers(0, 99))
def test_the_logistic_mixture_matches_scipy(pixel, seed):
    output, x = np.random.default_rng(seed).normal(size=(10, 10)), np.array(pixel) / 255
    logits, means, scales, (a, b, c) = output[0], output[1:4], np.exp(output[4:7]), np.tanh(output[7:])
    law = stats.logistic([means[0], means[1] + a * x[0], means[2] + b * x[0] + c * x[1]], scales)
    upper, lower = np.where(x == 1, np.inf, x + 0.5 / 255), np.where(x == 0, -np.inf, x - 0.5 / 255)
    masses = (law.cdf(upper[:, None]) - law.cdf(lower[:, None])).prod(0)
    expected = -math.log(masses @ np.exp(logits) / np.exp(logits).sum())
    found = LogisticMixture().loss(torch.tensor(output).view(1, 100, 1, 1), torch.tensor(x).view(1, 3, 1, 1))
    assert found.item() == pytest.approx(expected, rel=1e-6)


def test_the_logistic_mixture_has_a_gradient_far_out_in_its_tails():
    output = torch.full((1, 100, 1, 1), -7.0, requires_grad=True)
    loss = LogisticMixture().loss(output, torch.full((1, 3, 1, 1), 0.6))
    assert loss.isfinite() and (gradient := torch.autograd.grad(loss, output)[0]).isfinite().all() and gradient.any()


@pytest.mark.parametrize(
    ("task", "encoder", "output"), [("rotated-mnist", 183_392, (256, 28, 28)), ("malaria", None, (100, 64, 64))]
)
def test_the_published_networks_take_real_steps(task, encoder, output):
    data, budget = noise_domains(task, "paper", 3), Budget("paper", 2, 100, 9, 2000.0, 4200.0, batch=3)
    trainer = trainer_of("none", 0.0, data, budget, 0, "cpu")
    model = trainer.run.model
    before = [weights.detach().clone() for weights in model.parameters()]
    trainer.train()
    assert trainer.run.curves[1, 0] < trainer.run.curves[0, 0]
    assert not any(map(torch.equal, before[-6:], list(model.parameters())[-6:]))
    assert all(weights.grad is not None for weights in model.parameters())
    assert model.decode(*torch.randn(3, 2, 64)).shape[1:] == output
    # Two 5 × 5 convolutions with batch norm, then two heads of 64 on 1,024 features.
    assert encoder in (None, sum(weights.numel() for weights in model.encoder_d.parameters()))
    assert [sheet.shape[1] for sheet in evaluation.swaps(model, data, "cpu")] == [5 * output[1]] * 2


def test_the_printed_eq_11_is_its_formula_and_its_model_learns():
    penalty, code = PrintedChi2(2, 50), torch.randn(200, 2)
    s = code.flip(1) + 1
    network = torch.nn.Sequential(torch.nn.Linear(2, 20), torch.nn.ReLU(), torch.nn.Linear(20, 2))
    torch.nn.utils.vector_to_parameters(penalty.weights.clone(), network.parameters())
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(20):
        penalty.update(code, s)
        optimizer.zero_grad()
        (-Normal(network(code), 1).log_prob(s).sum(1).mean()).backward()
        optimizer.step()
    expected = 50 * Normal(network(code), 1).log_prob(s).sum(1).exp().mean() - 1
    assert penalty(code, s).item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_printed_eq_11_changes_nothing_and_a_large_weight_does(digits):
    plain, printed, large = (trained(*arm, digits) for arm in (("none", 0), ("chi2-eq11", 1.0), ("hsic", 1e8)))
    ratio = CURVES.index("gradient_ratio")
    assert same_weights(plain.model, printed.model) and printed.curves[:, ratio].max() < 1e-20
    assert not same_weights(plain.model, large.model) and large.curves[:, ratio].min() > 1e-2


def test_the_gradient_ratio_is_proportional_to_the_weight(digits):
    first, second = (trained("hsic", w, digits, replace(BUDGET, epochs=1)).curves[0, 3].item() for w in (1e-3, 1e-2))
    assert second == pytest.approx(10 * first, rel=0.05) and first > 0


@pytest.mark.parametrize("arm", [("none", 0), ("auto", 1e4)])
def test_training_reads_neither_the_test_domain_nor_the_unlabelled_classes(digits, arm):
    hidden = Images(digits.unlabelled.pixels, digits.unlabelled.y.flip(0), digits.unlabelled.s)
    blind = replace(digits, unlabelled=hidden, test=None, other_tests=None, audit=None)
    assert same_weights(trained(*arm, digits), trained(*arm, blind))


def test_a_shared_start_only_saves_time(digits):
    budget = replace(BUDGET, style="lean", shared_epochs=1, shift=1)
    start = trainer_of("none", 0.0, digits, budget, 0, "cpu")
    start.train_shared()
    continued = {}
    for arm in (("none", 0.0), ("auto", 1e5)):
        trainer = trainer_of(*arm, digits, budget, 0, "cpu")
        trainer.train(start=start)
        continued[arm] = trainer.run
    plain, erasing = continued.values()
    assert same_weights(erasing, trained("auto", 1e5, digits, budget))
    assert torch.equal(plain.curves[0], erasing.curves[0]) and not same_weights(plain.best, erasing.best)
    assert same_weights(erasing.best, erasing.model)


@pytest.mark.parametrize("method", ["chi2-mc", "chi2-eq11", "auto", "classifier"])
def test_a_run_resumes_mid_epoch_with_the_same_result(method, digits, tmp_path, monkeypatch):
    checkpointing, save = Checkpointing(tmp_path / "run.pt", interval=0), training.save_checkpoint

    def save_and_die(path, state):
        if state["steps"] == 5:
            save(path, state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "save_checkpoint", save_and_die)
        trained(method, 1e3, digits, checkpointing=checkpointing)
    assert training.load_checkpoint(checkpointing.path)["steps"] == 5
    resumed = trained(method, 1e3, digits, checkpointing=Checkpointing(checkpointing.path))
    assert same_weights(resumed, trained(method, 1e3, digits))


def test_the_best_epoch_is_kept_and_patience_ends_training(digits):
    run = trained(
        "classifier", 0, replace(digits, validation=digits.audit[1]), replace(BUDGET, epochs=60, patience=2, rate=0.05)
    )
    epochs, chosen = run.progress.tolist()
    accuracies = run.curves[:epochs, CURVES.index("accuracy")].tolist()
    assert epochs == chosen + 2 < 60
    assert chosen == max(range(epochs), key=lambda epoch: (accuracies[epoch], epoch)) + 1
    assert evaluation.class_scores(run.best, digits.audit[1])["balanced_accuracy"] == pytest.approx(
        accuracies[chosen - 1]
    )


@given(labelled=st.integers(1, 50), unlabelled=st.integers(0, 50))
def test_an_epoch_holds_every_batch_once(labelled, unlabelled):
    expected = [(False, index) for index in range(unlabelled)] + [(True, index) for index in range(labelled)]
    assert sorted(schedule(labelled, unlabelled)) == expected


def test_unlabelled_steps_fall_as_published():
    def steps(*batches):
        return [step for step, (is_labelled, _) in enumerate(schedule(*batches)) if not is_labelled]

    assert steps(40, 10) == list(range(1, 50, 5)) and steps(39, 6) == list(range(1, 42, 7))


def test_cells_are_drawn_in_all_eight_symmetries():
    square = torch.arange(4).view(2, 2)
    drawn = flip_and_turn(square.expand(200, 1, 2, 2)).flatten(1).unique(dim=0).tolist()
    assert drawn == sorted(side.rot90(k).flatten().tolist() for side in (square, square.T) for k in range(4))


def test_a_shift_moves_all_channels_of_an_image_to_one_of_nine_places():
    dot = torch.zeros(200, 2, 5, 7)
    dot[:, :, 2, 3] = 1
    moved = shift(dot, 1)
    places = moved[:, 0].nonzero()[:, 1:].unique(dim=0).tolist()
    assert places == [[row, column] for row in (1, 2, 3) for column in (2, 3, 4)]
    assert torch.equal(moved[:, 0], moved[:, 1])


@pytest.mark.parametrize("angle", [0, 15, 75, 90])
def test_digits_turn_as_pillow_turns_them(angle, r):
    image = r.integers(256, size=(28, 28), dtype=np.uint8)
    found = domains.turn(torch.from_numpy(image)[None, None], angle)[0, 0].numpy()
    assert (found == np.asarray(Image.fromarray(image).rotate(angle))).all()
    assert angle != 90 or (found == np.rot90(image)).all()


@pytest.mark.usefixtures("real_data")
def test_rotated_mnist_has_the_same_digits_in_every_domain():
    data = domains.rotated_mnist(0)
    upright = data.labelled.take(data.labelled.s == 0)
    assert upright.y.bincount().tolist() == [100] * 10 and data.labelled.s.bincount().tolist() == [1000] * 4
    assert torch.equal(domains.turn(upright.pixels, 75), data.test.pixels) and (data.unlabelled.s == 4).all()
    assert len(data.other_tests["fresh"]) == 10_000
    assert not torch.equal(data.test.pixels, domains.rotated_mnist(1).test.pixels)


def test_the_malaria_cells_split_by_patient():
    if domains.MALARIA.source() is None:
        pytest.skip("needs the malaria cells: see results/diva/README.md")
    data = domains.malaria(0)
    assert (data.test.y.bincount().tolist(), data.unlabelled.y.bincount().tolist()) == ([68, 414], [68, 507])
    assert (len(data.labelled), len(data.validation)) == (3838, 959) and data.labelled.pixels.shape[1:] == (3, 64, 64)
    assert data.labelled.s.unique().tolist() == list(range(8)) and data.unlabelled.s.unique().tolist() == [8]


def test_malaria_reads_alike_from_a_zip_and_a_folder_at_any_size(tmp_path, monkeypatch, r):
    (tmp_path / "a/malaria").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "a/malaria/cell_images.zip", "w") as archive:
        archive.writestr("cell_images/Uninfected/Thumbs.db", b"not an image")
        for patient in [*domains.PATIENTS, "C39P41"]:  # The last only starts as one of ours does.
            for number in range(10):
                pixels = r.integers(256, size=(*r.integers(20, 90, 2), 3), dtype=np.uint8)
                Image.fromarray(pixels).save(content := BytesIO(), "PNG")
                kind = ("Parasitized", "Uninfected")[number % 2]
                archive.writestr(f"cell_images/{kind}/{patient}ThinF_IMG_1_cell_{number}.png", content.getvalue())
        archive.extractall(tmp_path / "b/malaria")

    def read(folder):
        monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path / folder))
        return domains.load_cells()

    (cells, packed), (_, unpacked) = read("a"), read("b")
    assert packed == unpacked and len(cells) == 100
    first = tmp_path / "b/malaria/cell_images/Parasitized/C116P77ThinF_IMG_1_cell_0.png"
    assert (
        cells.pixels[0].permute(1, 2, 0).numpy() == np.asarray(Image.open(first).resize((64, 64), Image.BILINEAR))
    ).all()
    planned = domains.MALARIA.signature()
    first.unlink()
    with pytest.raises(depbench.InputError, match="malaria has changed since this run began"):
        domains.malaria(0, copy=planned)
    with pytest.raises(depbench.InputError, match="4 parasitised cells of the patient C116P77"):
        read("b")
    with pytest.raises(depbench.InputError, match=r"malaria is missing.*cell_images\.zip"):
        read("c")


def test_the_estimated_cost_is_the_steps_of_a_run_times_a_timed_step(monkeypatch):
    cell = diva_plan(Request("diva", "smoke")).cells[1]
    assert runners.seconds_needed(cell) > 0
    monkeypatch.setattr(runners, "_step_seconds", lambda *_: 1.0)
    trainer = trainer_of("none", 0, domains.rotated_digits(0), Budget(**cell.params["budget"]), 0, "cpu")
    assert runners.seconds_needed(cell) == trainer.budget.epochs * len(trainer.plan)


def test_every_penalty_gets_one_search_and_only_its_best_acting_weight_more_seeds():
    plan = diva_plan(Request("diva", tasks=["rotated-mnist"]))
    for method in ("chi2-mc", "hsic", "auto"):
        searched = np.array([cell.params["lambda"] for cell in plan.cells if cell.method == method])[-3:]
        assert (searched / searched[0]).tolist() == [1, 5, 25]
    records = []
    for cell in plan.cells:
        weight = cell.params["lambda"]
        metrics = {
            "inert": weight == 1,
            "validation_merit": -weight,
            "validation_balanced_accuracy": 0.9,
            "accuracy": weight,
        }
        records.append({"key": cell.key, "metrics": metrics})
    later = plan.sequel.choose(records)
    arms = {(cell.method, cell.params["lambda"]) for cell in later}
    assert arms == {("classifier", 0), ("none", 0), ("chi2-mc", 2e3), ("hsic", 1e8), ("auto", 1e4)}
    assert len(later) == 5 * len({cell.seed for cell in later}) <= plan.sequel.count


@pytest.mark.parametrize(
    ("accuracies", "chosen"),
    [((0.97, 0.96, 0.96), 5e4), ((0.97, 0.96, 0.87), 1e4), ((0.92, 0.9, 0.87), 2e3)],
    ids=["all keep the task", "the largest only guesses", "none keeps the task"],
)
def test_a_weight_that_hides_the_domain_by_losing_the_task_is_not_chosen(accuracies, chosen):
    plan = diva_plan(Request("diva", tasks=["rotated-mnist"], estimators=["chi2-mc"]))
    by_weight = dict(zip((2e3, 1e4, 5e4), accuracies, strict=True))
    records = []
    for cell in plan.cells:
        weight = cell.params["lambda"]
        metrics = {
            "inert": weight == 1,
            "validation_merit": weight,
            "validation_balanced_accuracy": by_weight.get(weight, 0.98),
        }
        records.append({"key": cell.key, "metrics": metrics})
    assert {cell.params["lambda"] for cell in plan.sequel.choose(records) if cell.method == "chi2-mc"} == {chosen}
