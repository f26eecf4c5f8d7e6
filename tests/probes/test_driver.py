import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from depbench.estimators.probes import views
from depbench.estimators.probes.driver import PROBES, Split, accuracy, advantage, fit_probes

SPLIT = Split(*np.split(np.arange(900), [500, 650]))


@pytest.fixture
def ring(r):
    points = r.normal(size=(900, 2))
    return points, (np.square(points).sum(1) > 1.4).astype(int)


def test_each_curved_probe_tells_a_ring_from_its_inside_and_a_line_does_not(ring):
    points, labels = ring
    found = {name: accuracy(each.test, labels[SPLIT.test]) for name, each in fit_probes(points, labels, SPLIT).items()}
    assert found.pop("linear") < 0.7 and min(found.values()) > 0.9


def test_no_probe_sees_the_labels_of_the_test_rows(ring):
    points, labels = ring
    flipped = np.r_[labels[:650], 1 - labels[650:]]
    for first, second in zip(*(fit_probes(points, each, SPLIT).values() for each in (labels, flipped)), strict=True):
        np.testing.assert_array_equal(first.test, second.test)


def test_a_class_that_the_training_rows_lack_is_never_predicted(ring):
    points, labels = ring
    labels = 2 * labels
    labels[[510, 700]] = 1
    (found,) = fit_probes(points, labels, SPLIT, {"quadratic": PROBES["quadratic"]}).values()
    assert found.validation.shape == (150, 3) and set(found.test.argmax(1)) == {0, 2}


def test_the_advantage_is_the_balanced_accuracy_above_chance(r):
    labels = r.choice(3, 200, p=[0.7, 0.2, 0.1])
    scores = r.normal(size=(200, 3)) + np.eye(3)[labels]
    assert advantage(scores, labels) == pytest.approx(balanced_accuracy_score(labels, scores.argmax(1)) - 1 / 3)


@given(st.integers(1, 6), st.integers(0, 99))
def test_whitened_columns_are_white_and_free_of_z(width, seed):
    r = np.random.default_rng(seed)
    z = views.standardised(r.normal(size=(80, 1)))
    white = views.whitened(r.normal(size=(80, width)) @ r.normal(size=(width, width + 1)) + z, z)
    both = np.hstack([white, z])
    assert white.shape[1] == width
    np.testing.assert_allclose(both.T @ both / 80, np.eye(width + 1), atol=1e-3)
