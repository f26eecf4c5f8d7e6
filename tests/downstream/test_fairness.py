from dataclasses import replace

import numpy as np
import pytest
import torch
from fairlearn import metrics as peer
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

import depbench
from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.audit import audit, leak
from depbench.downstream.fairness.baselines import fairlearn_reduction, naive_svm
from depbench.downstream.fairness.metrics import classification_metrics, deo_evidence, regression_metrics
from depbench.downstream.fairness.pipeline import evaluate_baseline, evaluate_network, stopping_round
from depbench.downstream.fairness.splits import Part, make_split
from depbench.downstream.fairness.training import Schedule, train


@pytest.fixture(scope="module")
def split():
    return make_split(load("generated"), "generated", 0, 0.3)


@given(st.integers(0, 1000))
def test_metrics_match_fairlearn_and_scikit_learn(seed):
    predicted, target, group = np.random.default_rng(seed).integers(2, size=(3, 80))
    found, arguments = classification_metrics(predicted, target, group), (target, predicted)
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*arguments))
    for name, function in (
        ("parity_gap", peer.demographic_parity_difference),
        ("odds_gap", peer.equalized_odds_difference),
        ("deo", peer.true_positive_rate_difference),
    ):
        assert found[name] == pytest.approx(function(*arguments, sensitive_features=group))


def test_an_undefined_deo_is_counted_not_zeroed():
    arguments = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1]])
    assert "deo" not in classification_metrics(*arguments) and deo_evidence(*arguments)["deo_undefined"]


def test_the_deo_floor_matches_a_simulated_fair_classifier(r):
    group = np.repeat([0, 1], [80, 10])
    simulated = np.abs(r.binomial(80, 2 / 3, 50_000) / 80 - r.binomial(10, 2 / 3, 50_000) / 10).mean()
    floor = deo_evidence((np.arange(90) % 3 > 0) * 1, np.ones(90, dtype=int), group)["deo_floor"]
    assert floor == pytest.approx(simulated, rel=0.02)


def test_regression_gaps_are_plain_and_partial_correlations(r):
    target, first, second = r.normal(size=(3, 20_000))
    found = regression_metrics(target + first, target, target + second)
    assert (found["parity_gap"], found["odds_gap"], found["r2"]) == pytest.approx((0.5, 0, 0), abs=0.03)


def test_the_stopping_rule():
    rounds = [{"balanced_accuracy": a, "deo": d} for a, d in ((0.5, 0.0), (0.7, 0.1), (0.7, 0.1), (0.8, 0.2))]
    assert stopping_round([*rounds, {"balanced_accuracy": 0.9}], "deo", 0.65) == 2
    assert stopping_round(rounds, "deo", 0.85) is None


def test_folds_partition_the_rows_and_preprocessing_sees_training_rows_only():
    data = replace(load("generated"), official_test=None)
    splits = [make_split(data, "toy", number, 0.3) for number in range(11)]
    assert sorted(np.concatenate([split.test.rows for split in splits[:10]])) == list(range(8000))
    first = splits[0]
    assert sorted(np.concatenate([first.train.rows, first.validation.rows, first.test.rows])) == list(range(8000))
    assert set(splits[10].test.rows) != set(first.test.rows)
    spoiled = data.features.copy()
    spoiled.iloc[np.concatenate([first.validation.rows, first.test.rows])] += 1000
    assert np.array_equal(
        make_split(replace(data, features=spoiled), "toy", 0, 0.3).train.features, first.train.features
    )


def test_the_schedule_and_what_each_criterion_passes(split):
    class Spy(depbench.Penalty):
        def update(self, code, s, z=None):
            calls.append(("update", len(code), z is not None))

        def forward(self, code, s, z=None):
            calls.append(("score", len(code), z is not None))
            return code.sum() * 0

    for criterion, whole, given_y in (("parity", True, False), ("odds", True, True), ("opportunity", False, False)):
        calls = []
        train(split, Spy(), Schedule(criterion, 1.0, 100, 2), seed=0)
        assert [kind for kind, *_ in calls] == (["update"] * 5 + ["score"] * 20) * 2
        assert {(rows == 100, has_z) for _, rows, has_z in calls} == {(whole, given_y)}


def test_training_is_paired_and_blind_to_the_test_rows(split):
    schedule, state = Schedule("odds", 0.0, 250, 2), torch.get_rng_state()
    plain = train(split, None, schedule, seed=1)
    assert np.array_equal(train(split, depbench.penalty("hsic"), schedule, seed=1).test, plain.test)
    other_test = replace(split, test=replace(split.test, features=split.test.features + 5))
    assert np.array_equal(train(other_test, None, schedule, seed=1).validation, plain.validation)
    assert torch.equal(state, torch.get_rng_state())


def test_a_penalty_lowers_the_gap_and_the_audit_agrees(split):
    plain, fair = (
        evaluate_network(split, penalty, Schedule("parity", 5.0, 250, 25), 0.65, seed=0)
        for penalty in (None, depbench.penalty("chi2-mc"))
    )
    assert fair["parity_gap_last"] < 0.3 * plain["parity_gap_last"]
    assert fair["audit_chi2_last"] < 0.3 * plain["audit_chi2_last"]
    assert fair["accuracy_last"] > fair["majority_rate"] + 0.15


def test_the_audit_sees_what_matching_means_hides(r):
    group = r.integers(2, size=3000)
    part = Part(np.empty((3000, 0)), r.integers(2, size=3000), group, np.arange(3000))
    scores = r.normal(size=3000) * (1 + 3 * group)
    assert audit(scores, part, "odds", 0)["audit_chi2"] > 0.2
    assert leak(scores, part, "odds", 0)["leak"] > 0.1


def test_the_leak_is_conditioned_as_the_criterion_asks(r):
    target = r.integers(2, size=600)
    group = np.where(r.random(600) < 0.85, target, 1 - target)
    part = Part(np.empty((600, 0)), target, group, np.arange(600))
    scores = target + 0.1 * r.normal(size=600)  # They show the group only through the label.
    assert leak(scores, part, "parity", 0)["leak"] > 0.15
    assert max(leak(scores, part, criterion, 0)["leak"] for criterion in ("odds", "opportunity")) < 0.02
    assert leak(scores[:99], Part(np.empty((99, 0)), target[:99], group[:99], np.arange(99)), "parity", 0) == {}


def test_baselines(split):
    svm = evaluate_baseline(split, naive_svm(split, 3, 300, seed=0), "parity", 0)
    reduction = evaluate_baseline(split, fairlearn_reduction(split, "parity", 0.01, seed=0), "parity", 0)
    assert svm["accuracy"] > 0.76 and reduction["parity_gap"] < 0.3 * svm["parity_gap"]
