"""Methods from outside the network: the naive SVM, and fairlearn's reduction."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from depbench.core.errors import UnsupportedError
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.splits import Split

# Features -> (predictions, the scores behind them).
Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# The search of Donini et al.'s code, from which the paper takes this baseline.
_LOG_COST_RANGE = (-4, 2)
_GAMMAS = [0.001, 0.01, 0.1, 1.0]
_SEARCH_FOLDS = 5


def naive_svm(split: Split, costs: int, search_rows: int | None, seed: int) -> Predictor:
    """The most accurate linear or RBF machine by 5-fold search, with no regard for fairness.

    The search tries ``costs`` values of C in [1e-4, 1e2] on at most ``search_rows`` rows. The winner is
    refitted on all training rows.
    """
    linear = LinearSVR(random_state=seed) if split.is_regression else LinearSVC(random_state=seed)
    radial = SVR() if split.is_regression else SVC()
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

    def predict(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if split.is_regression:
            predicted = model.predict(features)
            return predicted, predicted
        scores = model.decision_function(features)
        return (scores > 0).astype(np.int64), scores

    return predict


def fairlearn_reduction(split: Split, criterion: str, bound: float, seed: int) -> Predictor:
    """Exponentiated gradient over logistic regressions. It outputs random decisions, and no score."""
    if split.is_regression:
        raise UnsupportedError("fairlearn's reduction needs a discrete attribute and label.")
    try:
        from fairlearn import reductions
    except ImportError as error:
        raise UnsupportedError("fairlearn is not installed. It is in depbench's `peers` extra.") from error
    constraint = getattr(reductions, CRITERIA[criterion].moment)(difference_bound=bound)
    model = reductions.ExponentiatedGradient(LogisticRegression(solver="newton-cholesky"), constraint)
    model.fit(split.train.features.astype(float), split.train.target, sensitive_features=split.train.sensitive)

    def predict(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        decisions = model.predict(features.astype(float), random_state=seed).astype(np.int64)
        return decisions, decisions

    return predict
