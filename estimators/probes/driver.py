"""The one probe driver: fit classifiers on a training set, tune them on a validation set, and predict a test set.

``fit_probes`` does that once, on rows that the caller has split, and returns every probe's predictions.
``ModelSelection`` picks the best of all probes on the validation set, and cross-fits it so that every other row gets a
held-out prediction. Neither ever shows a probe the labels of the rows on which it is judged.

Example:
    >>> import numpy as np
    >>> points = np.random.default_rng(0).normal(size=(600, 2))
    >>> labels = (points[:, 0] * points[:, 1] > 0).astype(int)
    >>> split = Split(*np.split(np.arange(600), [300, 400]))
    >>> found = fit_probes(points, labels, split, {name: PROBES[name] for name in ("linear", "quadratic")})
    >>> [advantage(each.test, labels[split.test]) > 0.25 for each in found.values()]
    [False, True]
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from depbench.core.randomness import Random
from depbench.estimators.calls import computing
from depbench.estimators.probes import classifiers, views
from depbench.estimators.probes.classifiers import Classifier, Problem

CLASSIFIERS: dict[str, Classifier] = {  # The simple ones come first, since the earlier one wins a tie.
    "linear": classifiers.linear,
    "quadratic": classifiers.quadratic,
    "trees": classifiers.trees,
    "neighbours": classifiers.neighbours,
    "network": classifiers.network,
}
# How far a prediction may move from the baseline towards the probe. Under 1 tempers a probe that is too sure.
INVERSE_TEMPERATURES = (0.0, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.25, 1.6, 2.0, 3.0)


class Split(NamedTuple):
    """Row numbers: to fit on, to tune on, and to be judged on.

    With ``twins``, each test row is predicted a second time, with the representation of its twin in place of its own.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    twins: np.ndarray = np.empty(0, dtype=np.int64)

    @property
    def queries(self) -> np.ndarray:
        """The rows that a probe predicts."""
        return np.concatenate([self.validation, self.test, self.test[: len(self.twins)]])

    @property
    def sources(self) -> np.ndarray:
        """For each of the ``queries``, the row whose representation it has."""
        return np.concatenate([self.validation, self.test, self.twins])


class Probe(NamedTuple):
    """A classifier, and whether it sees whitened columns or raw ones."""

    classifier: Classifier
    whitened: bool = True


PROBES = {name: Probe(classifier) for name, classifier in CLASSIFIERS.items()} | {
    "trees": Probe(classifiers.trees, whitened=False),
    "trees, whitened": Probe(classifiers.trees),
}


class Predictions(NamedTuple):
    """One probe's log-probabilities, each of shape (rows, classes)."""

    validation: np.ndarray
    test: np.ndarray


def fit_probes(
    representation: np.ndarray,
    labels: np.ndarray,
    split: Split,
    probes: Mapping[str, Probe] = PROBES,
    given: np.ndarray | None = None,
    seed: int = 0,
) -> dict[str, Predictions]:
    """Fit each probe on the training rows, and predict the validation and the test rows.

    Args:
        representation: (n, d) numbers.
        labels: (n,) classes, numbered from 0. One that the training rows lack is never predicted.
        split: The rows of each set.
        probes: By name, such as some of ``PROBES``.
        given: (n, g) numbers that every probe gets as well.
        seed: Fixes every random choice.
    """
    given = views.standardised(representation[:, :0] if given is None else given)
    raw = views.standardised(representation)
    white = views.whitened(representation, given)
    if white.shape[1] == 0:  # A constant representation.
        white = raw
    known = np.unique(labels[split.train])
    tuning = split.validation[np.isin(labels[split.validation], known)]
    fitted = Split(split.train, tuning, np.concatenate([split.validation, split.test]))

    found = {}
    for name, probe in probes.items():
        log_probs = np.full((len(fitted.test), labels.max() + 1), -np.inf)
        log_probs[:, known] = -np.log(len(known))
        if len(known) > 1 and len(tuning):
            problem = _problem(white if probe.whitened else raw, given, np.searchsorted(known, labels), fitted, seed)
            log_probs[:, known] = _predict(probe.classifier, problem)[len(tuning) :]
        found[name] = Predictions(*np.split(log_probs, [len(split.validation)]))
    return found


def accuracy(log_probs: np.ndarray, labels: np.ndarray) -> float:
    """The share of the rows whose likeliest class is their label."""
    return float(np.mean(log_probs.argmax(1) == labels))


def advantage(log_probs: np.ndarray, labels: np.ndarray) -> float:
    """The balanced accuracy above chance. A probe that always gives one answer scores exactly 0."""
    recalls = [accuracy(log_probs[labels == label], label) for label in np.unique(labels)]
    return float(np.mean(recalls) - 1 / len(recalls))


def _problem(features: np.ndarray, given: np.ndarray, labels: np.ndarray, split: Split, seed: int) -> Problem:
    return Problem(
        train=np.hstack([features[split.train], given[split.train]], dtype=np.float32),
        train_labels=labels[split.train],
        queries=np.hstack([features[split.sources], given[split.queries]], dtype=np.float32),
        validation_labels=labels[split.validation],
        classes=int(labels[split.train].max()) + 1,
        seed=seed,
    )


def _predict(classifier: Classifier, problem: Problem) -> np.ndarray:
    with computing(Random(problem.seed)):
        return classifier(problem)


@dataclass(frozen=True)
class Target:
    """``labels`` (n,) run from 0 to ``classes - 1``. If ``is_ordered``, they are bands of one continuous variable."""

    labels: np.ndarray
    classes: int
    is_ordered: bool

    @property
    def indicators(self) -> np.ndarray:
        """One-hot labels, of shape (n, classes)."""
        return np.eye(self.classes)[self.labels]

    def contrasts(self, log_probs: np.ndarray) -> np.ndarray:
        """Centred functions of s (n, classes − 1), the most useful first: slow cosines, or the commonest labels."""
        residuals = (self.indicators - np.exp(log_probs)).astype(np.float32)
        if not self.is_ordered:
            commonest = np.argsort(-np.bincount(self.labels), kind="stable")
            return residuals[:, commonest[:-1]]
        centres = (np.arange(self.classes) + 0.5) / self.classes
        cosines = np.cos(np.pi * np.outer(centres, np.arange(1, self.classes)))
        return residuals @ cosines.astype(np.float32)


class CrossFit(NamedTuple):
    """The selected probe's name, and its log-probabilities (n, classes) for rows that it was not fitted on.

    ``swapped`` holds those with a twin's representation, or the baseline's for a row that has no twin.
    """

    probe: str
    log_probs: np.ndarray
    swapped: np.ndarray

    def fill(self, split: Split, log_probs: np.ndarray) -> None:
        """Enter the predictions for one split's queries."""
        own = len(log_probs) - len(split.twins)
        self.log_probs[split.queries[:own]] = log_probs[:own]
        self.swapped[split.queries[own:]] = log_probs[own:]


# From a split to features (n, k). Only its training and validation rows may shape them.
View = Callable[[Split], np.ndarray]


@dataclass(frozen=True)
class ModelSelection:
    """Every classifier on every view, competing to predict a target better than a baseline does.

    Attributes:
        columns: (n, d) the representation.
        given: (n, g) standardised columns that every probe gets as well.
        baseline: (n, classes) log-probabilities without ``columns``.
    """

    columns: np.ndarray
    given: np.ndarray
    target: Target
    baseline: np.ndarray
    seed: int

    def cross_fit(self, splits: list[Split]) -> CrossFit:
        """Fit every probe on the first split, and the one with the best validation score on the others too."""
        if self.columns.shape[1] == 0:
            return CrossFit("none: the representation is constant", self.baseline, self.baseline)
        first = splits[0]
        best_score = -np.inf
        for name, classifier, view, problem in self._candidates(first):
            score, log_probs = self._tempered(classifier, problem, first)
            if score > best_score:
                best_score = score
                best = (name, classifier, view, log_probs)

        name, classifier, view, log_probs = best
        found = CrossFit(name, self.baseline.copy(), self.baseline.copy())
        found.fill(first, log_probs)
        for split in splits[1:]:
            _, log_probs = self._tempered(classifier, self._problem(view, split), split)
            found.fill(split, log_probs)
        return found

    def _candidates(self, split: Split, max_work: int = 2**30) -> Iterator[tuple[str, Classifier, View, Problem]]:
        """A Gaussian for each class costs classes × columns³, and is left out beyond ``max_work``."""
        for view_name, view in self._views().items():
            problem = self._problem(view, split)
            for name, classifier in CLASSIFIERS.items():
                if classifier is not classifiers.quadratic or problem.classes * problem.width**3 <= max_work:
                    yield f"{name} on {view_name}", classifier, view, problem

    def _views(self, narrow: int = 4) -> dict[str, View]:
        """Up to ``narrow`` columns, a few directions are no simpler than all of them."""
        raw = views.standardised(self.columns).astype(np.float32)
        found: dict[str, View] = {"raw columns": lambda split: raw}
        if self.columns.shape[1] + self.given.shape[1] > 1 and self._white.shape[1] > 0:
            found["whitened columns"] = lambda split: self._white
        if self._white.shape[1] > narrow:
            found["contrast directions"] = self._along_contrasts
        return found

    @cached_property
    def _white(self) -> np.ndarray:
        return views.whitened(self.columns, self.given)

    def _along_contrasts(self, split: Split, max_interacting: int = 12) -> np.ndarray:
        """Directions that are found on the training set, and kept if the validation set confirms them."""
        parts = (self._white, self.target.contrasts(self.baseline), self.given[:, :max_interacting].astype(np.float32))
        directions = views.contrast_directions(*(part[split.train] for part in parts))
        return self._white @ views.confirmed_directions(directions, *(part[split.validation] for part in parts))

    def _problem(self, view: View, split: Split) -> Problem:
        return _problem(view(split), self.given, self.target.labels, split, self.seed)

    def _tempered(
        self, classifier: Classifier, problem: Problem, split: Split, min_log_prob: float = -12.0
    ) -> tuple[float, np.ndarray]:
        """The best validation score of a blend of classifier and baseline, and that blend's predictions.

        Certainty beyond ``min_log_prob`` comes from a model's tails, and would swamp any tempering.
        """
        baseline = self.baseline[split.queries]
        evidence = _predict(classifier, problem).clip(min=min_log_prob) - baseline.clip(min=min_log_prob)
        rows = slice(len(split.validation))
        scores = [problem.score(_blend(baseline[rows], factor * evidence[rows])) for factor in INVERSE_TEMPERATURES]
        best = int(np.argmax(scores))
        return scores[best], _blend(baseline, INVERSE_TEMPERATURES[best] * evidence)


def _blend(baseline: np.ndarray, evidence: np.ndarray, baseline_share: float = 1e-3) -> np.ndarray:
    """Every prediction keeps a share of the baseline, so that one row can cost at most 7 nats."""
    moved = log_softmax(baseline + evidence, axis=1)
    return np.logaddexp(np.log1p(-baseline_share) + moved, np.log(baseline_share) + baseline)
