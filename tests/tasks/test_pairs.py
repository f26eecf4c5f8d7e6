"""Same-class pairs, and the hard suite's images, held out or not. No estimator runs here."""

import math

import numpy as np
import pytest
from scipy import stats

import depbench
from depbench.downstream.data.catalog import MissingDataError
from depbench.tasks.hard.catalog import FAMILIES
from depbench.tasks.pairs import ClassPairs

from .second_routes import of_labels

IMAGES = [name for family in FAMILIES.values() if family.module == "images" for name in family.tasks()]


def numbered(task):
    """The same task on the rows' numbers, so that each row's class can be looked up."""
    return ClassPairs(np.arange(len(task.rows)), task.classes, task.flip, task.pairs)


def of_classes(task, rows=40_000):
    """From the classes of sampled rows. Pairs side by side are independent, so each is counted alone."""
    samples = [numbered(task).sample(len(task.rows), seed) for seed in range(math.ceil(rows / len(task.rows)))]
    x, y = (task.classes[np.vstack(side).astype(int)] for side in zip(*samples, strict=True))
    if task.pairs > 1:
        assert of_labels(x[:, 0], y[:, 1])[0] < 0.01
    mi, chi2 = np.transpose([of_labels(first, second) for first, second in zip(x.T, y.T, strict=True)])
    return mi.sum(), np.prod(1 + chi2) - 1


@pytest.mark.parametrize(("flip", "pairs"), [(0, 1), (0.3, 2), (1, 1)])
def test_uneven_classes_have_their_truth_and_no_row_repeats_or_meets_itself(r, flip, pairs):
    task = ClassPairs(r.normal(size=3000), r.choice(["a", "b", "c"], 3000, p=[0.7, 0.2, 0.1]), flip, pairs)
    assert (task.truth("mi"), task.truth("chi2")) == pytest.approx(of_classes(task), rel=0.03, abs=0.001)
    x, y = task.sample(3000)
    assert all(len(np.unique(column)) == 3000 for column in np.hstack([x, y]).T) and (x != y).all()


def test_a_lone_flipped_row_does_not_meet_itself():
    task = ClassPairs(np.arange(6), [0, 0, 1, 1, 1, 1], flip=0.2)
    assert all(np.not_equal(*task.sample(6, seed)).all() for seed in range(50))


def test_the_lower_bound_shows_that_classes_overlap(r):
    """At a distance of 2, the best classifier is right with the probability Φ(1)."""
    labels = np.arange(4000) % 2
    task = ClassPairs(2 * labels + r.normal(size=4000), labels)
    agree = stats.norm.cdf(1) ** 2 + stats.norm.cdf(-1) ** 2
    assert task.truth("mi") == pytest.approx(math.log(2))
    assert task.lower_bound() == pytest.approx(math.log(2) - stats.bernoulli.entropy(agree), abs=0.035)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ClassPairs(np.arange(4), [0, 0, 1]), "one label"),
        (lambda: ClassPairs(np.arange(3), [0, 0, 1]), "class 1 has one row"),
        (lambda: ClassPairs(np.arange(2), [0, 0], flip=1.5), "flip"),
        (lambda: ClassPairs(np.arange(2), [0, 0]).sample(3), "2 rows to draw from"),
    ],
)
def test_what_cannot_be_paired_is_refused(make, cause):
    with pytest.raises(depbench.InputError, match=cause):
        make()


@pytest.mark.parametrize("name", IMAGES)
def test_images_have_their_truth_and_a_classifier_shows_that_it_is_tight(name):
    try:
        task = depbench.task(name)
    except MissingDataError as error:
        pytest.skip(str(error))
    truth = task.truth("mi")
    assert (truth, task.truth("chi2")) == pytest.approx(of_classes(task), rel=0.03)
    assert truth == pytest.approx(float(name.rpartition("-")[2]), rel=0.04)
    assert 0.9 * truth < task.lower_bound(max_rows=3000) < truth + 1e-9
