"""The one probe driver: fit classifiers on a training set, tune them on a validation set, and predict a test set.

``fit_probes`` does that once, on rows that the caller has split, and returns every probe's predictions.
``ModelSelection`` picks each classifier's best view on the validation set, and cross-fits it so that every other row
gets a held-out prediction. Neither ever shows a probe the labels of the rows on which it is judged.

Example:
    >>> import numpy as np
    >>> points = np.random.default_rng(0).normal(size=(600, 2))
    >>> labels = (points[:, 0] * points[:, 1] > 0).astype(int)
    >>> split = Split(*np.split(np.arange(600), [300, 400]))
    >>> found = fit_probes(points, labels, split, {name: PROBES[name] for name in ("linear", "quadratic")})
    >>> [advantage(each.test, labels[split.test]) > 0.25 for each in found.values()]
    [False, True]
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.estimators.calls import computing
from depbench.estimators.probes import classifiers, views
from depbench.estimators.probes.classifiers import Classifier, Problem
from depbench.estimators.probes.targets import Target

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
        train=np.hstack([given[split.train], features[split.train]], dtype=np.float32),
        train_labels=labels[split.train],
        queries=np.hstack([given[split.queries], features[split.sources]], dtype=np.float32),
        validation_labels=labels[split.validation],
        classes=int(labels[split.train].max()) + 1,
        seed=seed,
    )


def _predict(classifier: Classifier, problem: Problem) -> np.ndarray:
    with computing(Random(problem.seed)):
        return classifier(problem)


class CrossFit(NamedTuple):
    """One probe's predictions for rows that it was not fitted on.

    Attributes:
        view: The name of the view that it was fitted on.
        score: Its log-likelihood on the validation set, by which probes are compared.
        baseline: (n, classes) log-probabilities without the representation.
        evidence: (n, classes) what the classifier adds to those.
        twin_evidence: The same from a twin's representation, or 0 for a row that has no twin.
        factors: (n, 1) the inverse temperature, by which the validation set scaled the evidence.
    """

    view: str
    score: float
    baseline: np.ndarray
    evidence: np.ndarray
    twin_evidence: np.ndarray
    factors: np.ndarray

    @staticmethod
    def empty(view: str, score: float, baseline: np.ndarray) -> "CrossFit":
        shape = baseline.shape
        return CrossFit(view, score, baseline, np.zeros(shape), np.zeros(shape), np.zeros((shape[0], 1)))

    @property
    def log_probs(self) -> np.ndarray:
        return _blend(self.baseline, self.factors * self.evidence)

    @property
    def swapped(self) -> np.ndarray:
        """The log-probabilities with a twin's representation."""
        return _blend(self.baseline, self.factors * self.twin_evidence)

    def fill(self, split: Split, fit: "_Fit") -> None:
        """Enter the predictions for one split's queries."""
        own = len(fit.evidence) - len(split.twins)
        self.evidence[split.queries[:own]] = fit.evidence[:own]
        self.twin_evidence[split.queries[own:]] = fit.evidence[own:]
        self.factors[split.queries] = fit.factor


class _Fit(NamedTuple):
    """A classifier on one split: its validation score at its best inverse temperature, and the queries' evidence."""

    score: float
    factor: float
    evidence: np.ndarray


# From a split to features (n, k). Only its training and validation rows may shape them.
View = Callable[[Split], np.ndarray]

RAW = "raw columns"
WHITENED = "whitened columns"
LEADING = "leading components"
CONTRASTS = "contrast directions"
LEADING_COMPONENTS = 32
# On more columns than that, a classifier gets only the views in which it can find what the others miss.
WIDE_VIEWS = {
    "linear": (RAW, WHITENED),
    "quadratic": (WHITENED, CONTRASTS),
    "trees": (RAW, WHITENED, CONTRASTS),
    "neighbours": (RAW, LEADING, CONTRASTS),
    "network": (RAW, LEADING, CONTRASTS),
}


@dataclass(frozen=True)
class ModelSelection:
    """Classifiers on several views, each trying to predict a target better than a baseline does.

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
    _contrast_views: dict[bytes, np.ndarray] = field(default_factory=dict)

    def cross_fit(self, splits: list[Split], names: Collection[str] = tuple(CLASSIFIERS)) -> dict[str, CrossFit]:
        """By name, each classifier on every split, in the view that has its best validation score on the first."""
        return {
            name: self._completed(name, *self._best_view(name, splits[0]), splits) for name in steps(names, "probes")
        }

    def cross_fit_best(self, splits: list[Split]) -> CrossFit:
        """The same for the one classifier with the best validation score."""
        firsts = {name: self._best_view(name, splits[0]) for name in CLASSIFIERS}
        best = max(firsts, key=lambda name: firsts[name][1].score)
        return self._completed(best, *firsts[best], splits)

    def _best_view(self, name: str, split: Split) -> tuple[str, _Fit]:
        views = [view for view in self._views if LEADING not in self._views or view in WIDE_VIEWS[name]]
        fits = {view: self._fit(name, view, split) for view in steps(views)}
        return max(fits.items(), key=lambda item: item[1].score)

    def _completed(self, name: str, view: str, first: _Fit, splits: list[Split]) -> CrossFit:
        found = CrossFit.empty(view, first.score, self.baseline)
        found.fill(splits[0], first)
        for split in splits[1:]:
            found.fill(split, self._fit(name, view, split))
        return found

    @cached_property
    def _views(self, narrow: int = 4) -> dict[str, View]:
        """Up to ``narrow`` columns, a few directions are no simpler than all of them."""
        raw = views.standardised(self.columns).astype(np.float32)
        found: dict[str, View] = {RAW: lambda split: raw}
        if not raw.any():
            return found
        if self.columns.shape[1] + self.given.shape[1] > 1 and self.white.shape[1] > 0:
            found[WHITENED] = lambda split: self.white
        if self.white.shape[1] > LEADING_COMPONENTS:
            found[LEADING] = lambda split: self.white[:, :LEADING_COMPONENTS]
        if self.white.shape[1] > narrow:
            found[CONTRASTS] = self.along_contrasts
        return found

    @cached_property
    def white(self) -> np.ndarray:
        """The whitened columns, less what ``given`` explains linearly."""
        return views.whitened(self.columns, self.given)

    def along_contrasts(self, split: Split, max_interacting: int = 12) -> np.ndarray:
        """The rows along directions that are found on the training set, and confirmed on the validation set."""
        key = split.train.tobytes()
        if key not in self._contrast_views:
            interacting = self.given[:, :max_interacting].astype(np.float32)
            parts = (self.white, self.target.contrasts(self.baseline), interacting)
            directions = views.contrast_directions(*(part[split.train] for part in parts))
            confirmed = views.confirmed_directions(directions, *(part[split.validation] for part in parts))
            self._contrast_views[key] = self.white @ confirmed
        return self._contrast_views[key]

    def _fit(self, name: str, view: str, split: Split, min_log_prob: float = -12.0) -> _Fit:
        """Certainty beyond ``min_log_prob`` comes from a model's tails, and would swamp any tempering."""
        features = self._views[view](split)
        problem = _problem(features, self.given, self.target.labels, split, self.seed)
        baseline = self.baseline[split.queries]
        if not features.any():  # A constant representation.
            return _Fit(problem.score(baseline), 0.0, np.zeros_like(baseline))
        log_probs = _predict(CLASSIFIERS[name], problem)
        evidence = log_probs.clip(min=min_log_prob) - baseline.clip(min=min_log_prob)
        rows = slice(len(split.validation))
        scores = [problem.score(_blend(baseline[rows], factor * evidence[rows])) for factor in INVERSE_TEMPERATURES]
        best = int(np.argmax(scores))
        return _Fit(scores[best], INVERSE_TEMPERATURES[best], evidence)


def _blend(baseline: np.ndarray, evidence: np.ndarray, baseline_share: float = 1e-3) -> np.ndarray:
    """Every prediction keeps a share of the baseline, so that one row can cost at most 7 nats."""
    if not evidence.any():
        return baseline
    moved = log_softmax(baseline + evidence, axis=1)
    return np.logaddexp(np.log1p(-baseline_share) + moved, np.log(baseline_share) + baseline)
