"""Stacked training against torch's own layers, and against the same networks trained alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import depbench
from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.metrics import metrics_on
from depbench.downstream.fairness.networks import Batches, Networks, outputs
from depbench.downstream.fairness.pipeline import evaluate
from depbench.downstream.fairness.recipes import FRONTIER, RECIPES, Schedule
from depbench.downstream.fairness.splits import make_split
from depbench.downstream.fairness.training import Fold, Stack
from depbench.downstream.training import Checkpointing, DivergedError


@pytest.fixture(scope="module")
def folds():
    """Two small ones, of which the second has a column fewer."""
    data = load("generated")
    rows = slice(3500, 5500)
    data = replace(
        data, target=data.target[rows], sensitive=data.sensitive[rows], official_test=data.official_test[rows]
    )
    tables = (data.features[rows], data.features[rows].drop(columns="merit_3"))
    return [Fold(make_split(replace(data, features=each), "toy", seed, 0.4), seed) for seed, each in enumerate(tables)]


def trained(folds, penalty, weights, schedule, threshold=None, checkpointing=None):
    make_penalty = partial(depbench.penalty, penalty) if penalty else None
    stack = Stack(folds, make_penalty, weights, schedule, threshold)
    stack.run(checkpointing)
    return stack


def logits(stack, fold=0, part="test"):
    return stack.outputs(stack.networks.frozen(), fold, getattr(stack.folds[fold].split, part))


def test_a_network_of_a_stack_has_the_outputs_and_gradients_of_torchs_layers():
    stack = Networks([5, 5], 3, [np.random.default_rng(seed) for seed in (0, 1)])
    for weights in stack.parameters():
        nn.init.normal_(weights)
    hidden = [nn.Linear(5, 20, bias=False), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, 10, bias=False)]
    single = nn.Sequential(*hidden, nn.BatchNorm1d(10), nn.ReLU(), nn.Linear(10, 1), nn.Flatten(0))
    ours = [stack.first, *stack.first_norm.parameters(), stack.second, *stack.second_norm.parameters()]
    pairs = list(zip([*ours, stack.last, stack.bias], single.parameters(), strict=True))
    for stacked, own in pairs:
        own.data = stacked.data[1, 2].clone().view_as(own)
    features = torch.randn(2, 30, 5)
    stack(features).square().sum().backward()
    single(features[1]).square().sum().backward()
    for stacked, own in pairs:
        torch.testing.assert_close(stacked.grad[1, 2].view_as(own), own.grad, rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(
        outputs(stack.frozen(), 1, features[0])[2], single.eval()(features[0]), rtol=1e-4, atol=1e-3
    )


def test_batches_repeat_no_row_within_a_pass_and_drop_a_fifth_of_the_units(folds):
    part = folds[0].split.train
    batches = list(Batches([part], 100, 0.2, "cpu").draw(3, [np.random.default_rng(0)]))
    drawn = torch.cat([batch.features[0] for batch in batches])
    assert sorted(drawn[:, 0].tolist()) == sorted(part.features[:, 0].tolist())
    factors = torch.stack([batch.dropout for batch in batches])
    assert factors.unique().tolist() == [0, 1.25] and float(factors.mean()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("penalty", "unpenalised", "schedule"),
    [
        ("chi2-mc", "chi2-mc", Schedule("odds", 100, 1)),  # Its model's batches move the batch norms' means too.
        ("cca", None, Schedule("opportunity", 100, 1, RECIPES[FRONTIER])),
    ],
)
def test_a_network_trains_in_a_stack_as_it_does_alone(folds, penalty, unpenalised, schedule):
    together = logits(trained(folds, penalty, [0, 3], schedule), fold=1)
    alone = logits(trained(folds[1:], penalty, [3], schedule))[0]
    plain = logits(trained(folds[1:], unpenalised, [0], schedule))[0]
    effect = np.abs(alone - plain).max()
    assert np.abs(together[1] - alone).max() < 0.02 * effect and np.abs(together[0] - plain).max() < 0.02 * effect


@pytest.mark.parametrize("penalty", ["chi2-mc", "hsic", "auto", "infonce"])
def test_a_diverging_network_fails_alone(folds, penalty):
    schedule = Schedule("odds", 100, 1, RECIPES[FRONTIER])
    sound, diverged = evaluate(trained(folds[:1], penalty, [1, np.inf], schedule, threshold=0.5), 0)
    expected, _ = evaluate(trained(folds[:1], penalty, [1, 2], schedule, threshold=0.5), 0)
    assert isinstance(diverged, DivergedError) and sound == expected


def test_the_schedule_and_what_each_criterion_passes_to_a_users_penalty(folds):
    class Spy(depbench.Penalty):
        def update(self, code, s, z=None):
            calls.append(("update", code.shape, z is not None))

        def forward(self, code, s, z=None):
            calls.append(("score", code.shape, z is not None))
            return code.sum() * 0

    for criterion, whole, given_y in (("parity", True, False), ("odds", True, True), ("opportunity", False, False)):
        calls = []
        trained(folds, Spy, [1], Schedule(criterion, 100, 2))
        assert [kind for kind, *_ in calls] == (["update"] * 2 * 5 + ["score"] * 2 * 20) * 2
        assert {(shape == (100,), has_z) for _, shape, has_z in calls} == {(whole, given_y)}


def test_training_is_blind_to_the_test_rows_and_leaves_torchs_generator_alone(folds):
    state = torch.get_rng_state()
    split = folds[0].split
    spoilt = Fold(replace(split, test=None), 0)
    found = [
        logits(trained([fold], None, [0], Schedule("odds", 100, 1), 0.5), 0, "validation")
        for fold in (folds[0], spoilt)
    ]
    assert np.array_equal(*found) and torch.equal(state, torch.get_rng_state())


def test_a_killed_stack_resumes_with_the_same_result(folds, tmp_path, monkeypatch):
    train = partial(trained, folds, "chi2-mc", [1, 3], Schedule("odds", 100, 3), 0.5)
    whole = train()
    checkpointing = Checkpointing(tmp_path / "stack.pt", interval=0)
    one_round = Stack._round
    begun = []

    def dying_once(stack, number):
        begun.append(number)
        if begun == [1, 2, 3]:
            raise KeyboardInterrupt
        return one_round(stack, number)

    monkeypatch.setattr(Stack, "_round", dying_once)
    with pytest.raises(KeyboardInterrupt):
        train(checkpointing)
    resumed = train(checkpointing)
    assert begun == [1, 2, 3, 3]
    assert np.array_equal(logits(resumed), logits(whole)) and evaluate(resumed, 1) == evaluate(whole, 1)


def test_the_stopping_rule_picks_what_a_search_of_every_round_would(folds):
    split = folds[1].split
    rounds = [trained(folds, None, [0], Schedule("odds", 100, count)) for count in range(1, 5)]
    seen = [metrics_on((logits(stack, 1, "validation")[0] > 0) * 1, split.validation) for stack in rounds]
    threshold = seen[1]["balanced_accuracy"] - 1e-6
    _, best = min((found["deo"], -place) for place, found in enumerate(seen) if found["balanced_accuracy"] >= threshold)
    found = evaluate(trained(folds, None, [0], Schedule("odds", 100, 4), threshold), 1)[0]
    assert (found["round"], found["rule_applied"]) == (1 - best, True)
    assert found["accuracy"] == evaluate(rounds[-best], 1)[0]["accuracy"]
    assert found["accuracy_last"] == evaluate(rounds[-1], 1)[0]["accuracy"]
    unmet = evaluate(trained(folds, None, [0], Schedule("odds", 100, 2), 0.99), 1)[0]
    assert (unmet["round"], unmet["rule_applied"], unmet["deo"]) == (2, False, unmet["deo_last"])


def test_a_penalty_lowers_the_gap_and_the_audit_agrees(folds, monkeypatch):
    monkeypatch.setattr("depbench.downstream.fairness.pipeline.leak", lambda *_: {})
    stack = trained(folds[:1], "chi2-quad", [0, 3], Schedule("parity", 300, 6, RECIPES[FRONTIER]))
    plain, fair = evaluate(stack, 0, audited=(0, 1))
    assert fair["parity_gap"] < 0.4 * plain["parity_gap"] and fair["audit_chi2"] < 0.8 * plain["audit_chi2"]
    assert fair["accuracy"] > fair["majority_rate"] + 0.15
