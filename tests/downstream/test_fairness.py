from dataclasses import astuple, replace

import numpy as np
import pytest
from fairlearn import metrics as peer
from sklearn.metrics import balanced_accuracy_score

from depbench.downstream.data.tabular import load
from depbench.downstream.fairness.baselines import Trees, fairlearn_reduction, fairlearn_thresholds, naive_svm
from depbench.downstream.fairness.metrics import classification_metrics, deo_evidence, metrics_on, regression_metrics
from depbench.downstream.fairness.pipeline import audit, leak
from depbench.downstream.fairness.recipes import CRITERIA
from depbench.downstream.fairness.splits import Part, Split, make_split, with_bins


@pytest.fixture(scope="module")
def split():
    return make_split(load("generated"), "generated", 0, 0.3)


@pytest.mark.parametrize("seed", range(4))
def test_metrics_match_fairlearn_and_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    predicted, target = rng.integers(2, size=(2, 120))
    group = rng.integers(2 + seed % 2, size=120)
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


def test_the_audit_sees_what_matching_means_hides(r):
    group = r.integers(2, size=800)
    part = Part(np.empty((800, 0)), r.integers(2, size=800), group, np.arange(800))
    scores = r.normal(size=800) * (1 + 3 * group)
    assert audit(scores, part, "odds", 0)["audit_chi2"] > 0.2
    assert leak(scores, part, "odds", 0)["leak"] > 0.08


def test_the_leak_is_conditioned_as_the_criterion_asks(r):
    target = r.integers(2, size=600)
    group = np.where(r.random(600) < 0.85, target, 1 - target)
    part = Part(np.empty((600, 0)), target, group, np.arange(600))
    scores = target + 0.1 * r.normal(size=600)  # They show the group only through the label.
    assert leak(scores, part, "parity", 0)["leak"] > 0.15
    assert max(leak(scores, part, criterion, 0)["leak"] for criterion in ("odds", "opportunity")) < 0.02
    assert leak(scores[:99], Part(np.empty((99, 0)), target[:99], group[:99], np.arange(99)), "parity", 0) == {}


def test_the_svm_is_accurate_and_fairlearns_methods_close_the_gap(split):
    parity = CRITERIA["parity"]
    svm = metrics_on(naive_svm(split, 2, 200, seed=0)[1], split.test)
    assert svm["accuracy"] > 0.76
    for _, decisions in (fairlearn_reduction(split, parity, 0.01, 0), fairlearn_thresholds(Trees(split, 0), parity, 0)):
        found = metrics_on(decisions, split.test)
        assert found["parity_gap"] < 0.3 * svm["parity_gap"] and found["accuracy"] > 0.7


@pytest.mark.parametrize(("criterion", "gap"), [("parity", "parity_gap"), ("odds", "odds_gap"), ("opportunity", "deo")])
def test_trees_meet_the_bound_and_never_read_the_test_rows_attribute(split, criterion, gap):
    trees = Trees(replace(split, test=replace(split.test, sensitive=None, target=None)), 0)
    free = metrics_on(trees.decisions(CRITERIA[criterion], 1.0)[1], split.test)
    draws = []
    for seed in range(12):  # The bound is on a mixture's expected gap, and one draw from it is noisy.
        trees._seed = seed
        draws.append(trees.decisions(CRITERIA[criterion], 0.01))
    validation, fair = (
        metrics_on(np.concatenate(decisions), Part(*(np.concatenate([column] * 12) for column in astuple(part))))
        for decisions, part in zip(zip(*draws, strict=True), (split.validation, split.test), strict=True)
    )
    assert validation[gap] <= 0.01 + 0.01
    assert fair[gap] < 0.6 * free[gap] and fair["accuracy"] > free["accuracy"] - 0.05


def test_bins_isolate_a_spike_and_leave_noise_alone(r):
    features = r.integers(100, size=(6000, 2)).astype(np.float32)
    target = ((features[:, 0] == 40) | (r.random(6000) < 0.1)).astype(np.int64)
    part = Part(features, target, target, np.arange(6000))
    added = with_bins(Split(part, part, replace(part, target=None))).test.features[:, 2:]
    assert added.shape[1] <= 5 and any((column == (features[:, 0] == 40)).all() for column in added.T)
