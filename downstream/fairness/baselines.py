"""Methods from outside the network: the naive SVM, and fairlearn's two. ``trees`` has a module of its own."""

import warnings
from types import ModuleType

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from depbench.core.errors import UnsupportedError
from depbench.downstream.fairness.criteria import Criterion
from depbench.downstream.fairness.metrics import label_weights
from depbench.downstream.fairness.splits import Split
from depbench.downstream.fairness.trees import Trees

Predictions = tuple[np.ndarray, np.ndarray]  # On the validation rows, and on the test rows.

# The search of Donini et al.'s code, from which the paper takes this baseline.
_LOG_COST_RANGE = (-4, 2)
_GAMMAS = [0.001, 0.01, 0.1, 1.0]
_SEARCH_FOLDS = 5
_CACHE_MB = 800  # Most of Adult's kernel rows then stay in memory.


def naive_svm(split: Split, costs: int, search_rows: int | None, seed: int) -> Predictions:
    """The most accurate linear or RBF machine by 5-fold search, with no regard for fairness.

    The search tries ``costs`` values of C in [1e-4, 1e2] on at most ``search_rows`` rows. The winner is
    refitted on all training rows.
    """
    linear = LinearSVR(random_state=seed) if split.is_regression else LinearSVC(random_state=seed)
    radial = SVR(cache_size=_CACHE_MB) if split.is_regression else SVC(cache_size=_CACHE_MB)
    values = np.logspace(*_LOG_COST_RANGE, costs)
    grid = [
        {"svm": [linear], "svm__C": values},
        {"svm": [radial], "svm__C": values, "svm__gamma": _GAMMAS},
    ]
    features = split.train.features
    target = split.train.target
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # At extreme costs, which the search then rejects.
        search = GridSearchCV(Pipeline([("svm", radial)]), grid, cv=_SEARCH_FOLDS, refit=False)
        best = search.fit(features[:search_rows], target[:search_rows]).best_params_
        model = Pipeline([("svm", radial)]).set_params(**best).fit(features, target)
    return model.predict(split.validation.features), model.predict(split.test.features)


def check_labels(split: Split, method: str) -> None:
    if split.is_regression or split.groups is None:
        raise UnsupportedError(f"{method} needs a discrete attribute and label.")


def _fairlearn() -> ModuleType:
    try:
        import fairlearn.postprocessing
        import fairlearn.reductions
    except ImportError as error:
        raise UnsupportedError("fairlearn is not installed. It is in depbench's `peers` extra.") from error
    return fairlearn


def fairlearn_reduction(
    split: Split, criterion: Criterion, bound: float, seed: int, is_balanced: bool = False
) -> Predictions:
    """Exponentiated gradient over logistic regressions. Its decisions are random."""
    reductions = _fairlearn().reductions
    constraint = getattr(reductions, criterion.moment)(difference_bound=bound)
    of_negative, of_positive = label_weights(split.train, is_balanced).tolist()
    errors = reductions.ErrorRate(costs={"fp": of_negative, "fn": of_positive})
    model = reductions.ExponentiatedGradient(LogisticRegression(solver="newton-cholesky"), constraint, objective=errors)
    model.fit(split.train.features.astype(float), split.train.target, sensitive_features=split.train.sensitive)
    validation, test = (
        model.predict(part.features.astype(float), random_state=seed).astype(np.int64)
        for part in (split.validation, split.test)
    )
    return validation, test


def fairlearn_thresholds(trees: Trees, criterion: Criterion, seed: int) -> Predictions:
    """A random threshold for each group on the trees' P(y = 1), fitted on the validation rows.

    Unlike every other method here, it reads the attribute of each test row.
    """
    optimizer = _fairlearn().postprocessing.ThresholdOptimizer
    split = trees.split
    held_out = split.validation
    cells = np.unique(2 * held_out.sensitive + held_out.target)
    if len(cells) < 2 * (split.groups or 0):
        raise UnsupportedError("fairlearn's thresholds need both labels in every group of the validation rows.")
    model = optimizer(
        estimator=trees.of_target,
        constraints=criterion.constraint,
        objective="balanced_accuracy_score" if trees.is_balanced else "accuracy_score",
        prefit=True,
        predict_method="predict_proba",
    )
    model.fit(held_out.features, held_out.target, sensitive_features=held_out.sensitive)
    validation, test = (
        model.predict(part.features, sensitive_features=part.sensitive, random_state=seed).astype(np.int64)
        for part in (held_out, split.test)
    )
    return validation, test
