"""The linear, quadratic, tree and neighbour probes. Each maps a ``Lesson`` to log-probabilities (asked, classes)."""

import warnings

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from depbench.estimators.probes.lesson import Lesson
from depbench.estimators.probes.views import telling_columns

# Inverse ridge strengths, from one that suits a faint signal in many columns to one that lets classes separate.
INVERSE_RIDGES = (1e-3, 3e-2, 1.0, 100.0)
LINEAR_ITERATIONS = 50
# A class's covariance is mixed with the pooled one, which counts as this many rows for each column.
POOLED_ROWS_PER_COLUMN = (0.05, 1.0, 10.0)
COVARIANCE_FLOOR = 1e-6  # Columns have unit variance, and some may be constant within a class.
# Boosting goes on to the next size while the choosing rows gain from it.
BOOSTING_ROUNDS = (15, 40, 100, 250)
TREE_WORK = 512  # Columns × trees a round. Beyond it, the trees get the columns that tell most by themselves.
LEAST_TREE_COLUMNS = 16
ROWS_PER_LEAF = (5, 20)  # On few rows and on many.
NEIGHBOUR_COUNTS = (5, 15, 50, 150)


def linear(lesson: Lesson) -> np.ndarray:
    """Logistic regression, with its ridge relaxed for as long as that helps."""
    model = LogisticRegression(max_iter=LINEAR_ITERATIONS, warm_start=True)
    best = _uninformed(lesson)
    for step, inverse_ridge in enumerate(INVERSE_RIDGES):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # An unfinished fit is judged like any other.
            model.set_params(C=inverse_ridge).fit(lesson.train, lesson.train_labels)
        log_probs = _log_probs(model.decision_function(lesson.asked))
        if step > 0 and lesson.score(log_probs) <= lesson.score(best):
            break
        best = log_probs
    return best


def quadratic(lesson: Lesson) -> np.ndarray:
    """Quadratic discriminant analysis: a Gaussian for each class."""
    train = lesson.train.astype(np.float64)
    groups = [train[lesson.train_labels == label] for label in range(lesson.classes)]
    means = [group.mean(0) for group in groups]
    scatters = [_scatter(group) for group in groups]
    pooled = np.sum(scatters, axis=0) / len(train)
    floor = COVARIANCE_FLOOR * np.eye(lesson.width)

    fits = []
    for rows_per_column in POOLED_ROWS_PER_COLUMN:
        borrowed = rows_per_column * lesson.width
        log_densities = []
        for group, mean, scatter in zip(groups, means, scatters, strict=True):
            covariance = (scatter + borrowed * pooled) / (len(group) + borrowed)
            log_densities.append(_gaussian_log_density(lesson.asked - mean, covariance + floor))
        joint = np.stack(log_densities, axis=1) + np.log(lesson.shares)
        fits.append(log_softmax(joint, axis=1))
    return max(fits, key=lesson.score)


def trees(lesson: Lesson) -> np.ndarray:
    """Gradient-boosted trees."""
    trees_a_round = 1 if lesson.classes == 2 else lesson.classes
    most_columns = max(LEAST_TREE_COLUMNS, TREE_WORK // trees_a_round)
    if lesson.width > most_columns:
        lesson = lesson.on_columns(telling_columns(lesson.train, lesson.train_labels, most_columns))
    model = HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_leaf_nodes=12,
        min_samples_leaf=int(np.clip(len(lesson.train) // 50, *ROWS_PER_LEAF)),
        l2_regularization=1.0,
        max_bins=127,
        early_stopping=False,
        warm_start=True,
        random_state=lesson.seed,
    )
    best = _uninformed(lesson)
    for rounds in BOOSTING_ROUNDS:
        model.set_params(max_iter=rounds).fit(lesson.train, lesson.train_labels)
        log_probs = _log_probs(model.decision_function(lesson.asked))
        if lesson.score(log_probs) <= lesson.score(best):
            # Trees that overfit from the start may still rank the rows well, so they are never thrown away.
            return log_probs if rounds == BOOSTING_ROUNDS[0] else best
        best = log_probs
    return best


def neighbours(lesson: Lesson) -> np.ndarray:
    """The shares of the classes among the nearest rows, with one more row's worth of the overall shares."""
    counts = [count for count in NEIGHBOUR_COUNTS if count <= len(lesson.train) // 2]
    search = NearestNeighbors(n_neighbors=max(counts), algorithm="brute").fit(lesson.train)
    nearest_labels = lesson.train_labels[search.kneighbors(lesson.asked, return_distance=False)]
    asked = np.arange(len(lesson.asked))

    votes = np.tile(lesson.shares, (len(asked), 1))
    fits = []
    for count, labels in enumerate(nearest_labels.T, start=1):
        votes[asked, labels] += 1
        if count in counts:
            fits.append(np.log(votes / (count + 1)))
    return max(fits, key=lesson.score)


def _uninformed(lesson: Lesson) -> np.ndarray:
    return np.tile(np.log(lesson.shares), (len(lesson.asked), 1))


def _log_probs(decisions: np.ndarray) -> np.ndarray:
    """From scikit-learn's decision values, which for two classes are one column of log-odds."""
    if decisions.ndim == 1:
        decisions = np.stack([np.zeros_like(decisions), decisions], axis=1)
    return log_softmax(decisions.astype(np.float64), axis=1)


def _scatter(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0)
    return centred.T @ centred


def _gaussian_log_density(centred: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Up to a constant that depends on the dimension alone."""
    root = np.linalg.cholesky(covariance)
    white = solve_triangular(root, centred.T, lower=True)
    return -0.5 * np.square(white).sum(0) - np.log(root.diagonal()).sum()
