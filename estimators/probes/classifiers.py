"""The five classifiers that serve as probes: linear, quadratic, trees, neighbours and a network.

Each maps a ``Problem`` to log-probabilities of shape (queries, classes). It fits the training set, and uses the
validation set to choose its own regularisation or to stop early, so none has a setting that a caller must tune.

Example:
    >>> import numpy as np
    >>> points = np.random.default_rng(0).normal(size=(600, 2)).astype("float32")
    >>> outside = (np.square(points).sum(1) > 1.4).astype("int64")
    >>> problem = Problem(points[:400], outside[:400], points[400:], outside[400:500], classes=2, seed=0)
    >>> bool(np.mean(quadratic(problem).argmax(1) == outside[400:]) > 0.9)
    True
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from depbench.core.devices import full_precision

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Problem:
    """What a classifier may see. The labels of the test rows are not among it.

    Attributes:
        train: (n, d) features to fit on, in float32. Every class occurs in ``train_labels``.
        queries: (m, d) features to predict. The first ``len(validation_labels)`` are the validation set.
    """

    train: np.ndarray
    train_labels: np.ndarray
    queries: np.ndarray
    validation_labels: np.ndarray
    classes: int
    seed: int

    @property
    def width(self) -> int:
        return self.train.shape[1]

    @property
    def validation(self) -> np.ndarray:
        return self.queries[: len(self.validation_labels)]

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the training set."""
        return np.bincount(self.train_labels, minlength=self.classes) / len(self.train_labels)

    def score(self, log_probs: np.ndarray) -> float:
        """The mean log-likelihood of the validation set, whose predictions are the first rows of ``log_probs``."""
        rows = np.arange(len(self.validation_labels))
        return float(log_probs[rows, self.validation_labels].mean())


Classifier = Callable[[Problem], np.ndarray]


def linear(problem: Problem, inverse_ridges: tuple[float, ...] = (1e-3, 3e-2, 1.0, 100.0)) -> np.ndarray:
    """Logistic regression, with its ridge relaxed for as long as that helps.

    The first ridge suits a faint signal in many columns, and the last lets the classes separate.
    """
    model = LogisticRegression(max_iter=50, warm_start=True)
    best = _prior(problem)
    for step, inverse_ridge in enumerate(inverse_ridges):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # An unfinished fit is judged like any other.
            model.set_params(C=inverse_ridge).fit(problem.train, problem.train_labels)
        log_probs = _log_probs(model.decision_function(problem.queries))
        if step > 0 and problem.score(log_probs) <= problem.score(best):
            break
        best = log_probs
    return best


def quadratic(problem: Problem, shrinkages: tuple[float, ...] = (0.05, 1.0, 10.0), max_work: int = 2**21) -> np.ndarray:
    """Quadratic discriminant analysis: a Gaussian for each class, calibrated on the validation set.

    A class's covariance is mixed with the pooled one, scaled to the class's own size, which counts as ``shrinkage``
    rows for each column. The model also tries the first 16, 32, 64, ... columns alone, which in a whitened view have
    the most variance. That is free, since a Cholesky factor holds those of its leading blocks. It takes as many
    columns as keep classes × columns² within ``max_work``.
    """
    width = min(problem.width, math.isqrt(max_work // problem.classes))
    cuts = [2**power for power in range(4, width.bit_length()) if 2**power < width] + [width]
    train = problem.train[:, :width].astype(np.float64)
    members = [train[problem.train_labels == label] for label in range(problem.classes)]
    scatters = [_scatter(rows) for rows in members]
    pooled = np.sum(scatters, axis=0) / len(train)
    floor = 1e-6 * np.eye(width)  # Columns have unit variance, and some may be constant within a class.

    fits = []
    for shrinkage in shrinkages:
        borrowed = shrinkage * width
        log_densities = []
        for rows, scatter in zip(members, scatters, strict=True):
            size = scatter.trace() / len(rows) / (pooled + floor).trace()
            covariance = (scatter + borrowed * size * pooled) / (len(rows) + borrowed) + floor
            log_densities.append(_gaussian_log_densities(problem.queries[:, :width], rows.mean(0), covariance, cuts))
        fits += [_calibrated(scores, problem) for scores in np.stack(log_densities, axis=2)]
    return max(fits, key=problem.score)


def _calibrated(scores: np.ndarray, problem: Problem, ridge: float = 1e-3) -> np.ndarray:
    """Log-probabilities from log-likelihoods (queries, classes), by one slope and an offset for each class.

    In many columns a class with fewer rows has the worse Gaussian, and would never be predicted without its offset.
    """
    labels = problem.validation_labels
    centred = scores - scores.mean(1, keepdims=True)
    centred -= centred[: len(labels)].mean(0)
    centred /= centred[: len(labels)].std() or 1.0
    tuning = centred[: len(labels)]
    indicators = np.eye(problem.classes)[labels]
    log_shares = np.log(indicators.sum(0) + problem.shares)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(log_shares + parameters[0] * tuning + parameters[1:], axis=1)
        errors = np.exp(log_probs) - indicators
        gradient = np.append(np.vdot(errors, tuning), errors.sum(0))
        return ridge * parameters @ parameters / 2 - np.vdot(indicators, log_probs), gradient + ridge * parameters

    start = np.append(1.0, np.zeros(problem.classes))
    limits = [(1e-3, None)] + [(None, None)] * problem.classes  # A slope of 0 would lose the ranking of the rows.
    slope, *offsets = minimize(loss, start, jac=True, bounds=limits, tol=1e-5).x
    return log_softmax(np.log(problem.shares) + slope * centred + offsets, axis=1)


def trees(problem: Problem, sizes: tuple[int, ...] = (15, 40, 100, 250), max_work: int = 32) -> np.ndarray:
    """Gradient-boosted trees, grown to the next of ``sizes`` for as long as that helps.

    Where columns × trees a round exceed ``max_work``, they get the columns that are most informative by themselves.
    """
    trees_a_round = 1 if problem.classes == 2 else problem.classes
    max_columns = max(16, max_work // trees_a_round)
    if problem.width > max_columns:
        columns = _informative_columns(problem, max_columns)
        problem = replace(problem, train=problem.train[:, columns], queries=problem.queries[:, columns])
    model = HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_leaf_nodes=12,
        min_samples_leaf=int(np.clip(len(problem.train) // 50, 5, 20)),
        l2_regularization=1.0,
        max_bins=127,
        early_stopping=False,
        warm_start=True,
        random_state=problem.seed,
    )
    best = _prior(problem)
    for rounds in sizes:
        model.set_params(max_iter=rounds).fit(problem.train, problem.train_labels)
        log_probs = _log_probs(model.decision_function(problem.queries))
        if problem.score(log_probs) <= problem.score(best):
            # Trees that overfit from the start may still rank the rows well, so they are never thrown away.
            return log_probs if rounds == sizes[0] else best
        best = log_probs
    return best


def neighbours(problem: Problem, sizes: tuple[int, ...] = (5, 15, 50, 150)) -> np.ndarray:
    """The shares of the classes among the nearest rows, with one more row's worth of the overall shares."""
    counts = [count for count in sizes if count <= len(problem.train) // 2] or [1]
    nearest_labels = problem.train_labels[_nearest(problem.train, problem.queries, max(counts))]
    queries = np.arange(len(problem.queries))

    votes = np.tile(problem.shares, (len(queries), 1))
    fits = []
    for count, labels in enumerate(nearest_labels.T, start=1):
        votes[queries, labels] += 1
        if count in counts:
            fits.append(np.log(votes / (count + 1)))
    return max(fits, key=problem.score)


def _nearest(rows: np.ndarray, queries: np.ndarray, count: int, block: int = 256) -> np.ndarray:
    """(queries, count) row numbers, the nearest first. In float32 this takes a third of scikit-learn's time."""
    half_squares = np.square(rows).sum(1) / 2
    found = []
    for start in range(0, len(queries), block):
        distances = half_squares - queries[start : start + block] @ rows.T  # Less a term that a query's rows share.
        nearest = distances.argpartition(count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, nearest, axis=1).argsort(1)
        found.append(np.take_along_axis(nearest, order, axis=1))
    return np.vstack(found)


def network(problem: Problem, max_steps: int = 1500) -> np.ndarray:
    """A perceptron with two hidden layers, trained by AdamW and stopped on the validation set.

    It leaves the global generators and the caller's autograd modes alone.
    """
    with torch.inference_mode(False), torch.enable_grad(), full_precision(CPU):
        weights = _trained_weights(problem, max_steps)
        return _predict(weights, problem.queries)


def _trained_weights(
    problem: Problem,
    max_steps: int,
    steps_a_check: int = 20,
    min_gain: float = 3e-3,
    max_loss: float = 0.25,
    averaging: float = 0.1,
) -> list[Tensor]:
    """The running mean of the weights, which removes the noise of the last steps, at its best validation score.

    A gain of under ``min_gain`` nats a row is kept, but earns no more patience. A loss of ``max_loss`` shows
    that the rows have been memorised, and ends the training.
    """
    generator = torch.Generator().manual_seed(problem.seed)
    features = torch.from_numpy(problem.train)
    labels = torch.from_numpy(problem.train_labels)
    weights = _initial_weights(problem, generator)
    # The decay is strong enough to prune the columns that carry no information.
    optimizer = torch.optim.AdamW(weights, lr=0.015, weight_decay=0.6, fused=True)
    averaged = [weight.detach().clone() for weight in weights]
    batch = min(256, len(labels))
    # An interaction of several columns shows no gain at first, so the patience is long. Few rows are memorised
    # long before it ends, so it is also at most 40 epochs.
    patience = min(200, 40 * len(labels) // batch)

    best = averaged
    best_score = -math.inf
    last_gain = 0
    for step in range(1, max_steps + 1):
        rows = torch.randint(len(labels), (batch,), generator=generator, device=CPU)
        optimizer.zero_grad()
        functional.cross_entropy(_logits(weights, features[rows]), labels[rows]).backward()
        optimizer.step()
        for mean, weight in zip(averaged, weights, strict=True):
            mean.lerp_(weight.detach(), averaging)
        if step % steps_a_check and step < max_steps:
            continue
        score = problem.score(_predict(averaged, problem.validation))
        if score > best_score + min_gain:
            last_gain = step
        if score > best_score:
            best_score = score
            best = [mean.clone() for mean in averaged]
        if step - last_gain >= patience or score < best_score - max_loss:
            break
    return best


def _initial_weights(problem: Problem, generator: torch.Generator, hidden: tuple[int, ...] = (96, 48)) -> list[Tensor]:
    """A matrix and a bias for each layer. The last bias starts at the shares of the classes."""
    weights = []
    for inputs, outputs in pairwise((problem.width, *hidden, problem.classes)):
        matrix = torch.randn(outputs, inputs, generator=generator, dtype=torch.float32, device=CPU) / math.sqrt(inputs)
        weights += [matrix, torch.zeros(outputs, dtype=torch.float32, device=CPU)]
    weights[-1] = torch.tensor(np.log(problem.shares), dtype=torch.float32, device=CPU)
    return [weight.requires_grad_() for weight in weights]


def _logits(weights: list[Tensor], features: Tensor) -> Tensor:
    *hidden, last = zip(weights[::2], weights[1::2], strict=True)
    for matrix, bias in hidden:
        features = functional.linear(features, matrix, bias).relu()
    return functional.linear(features, *last)


def _predict(weights: list[Tensor], features: np.ndarray) -> np.ndarray:
    return _logits(weights, torch.from_numpy(features)).double().log_softmax(1).numpy()


def _prior(problem: Problem) -> np.ndarray:
    return np.tile(np.log(problem.shares), (len(problem.queries), 1))


def _log_probs(decisions: np.ndarray) -> np.ndarray:
    """From scikit-learn's decision values, which for two classes are one column of log-odds."""
    if decisions.ndim == 1:
        decisions = np.stack([np.zeros_like(decisions), decisions], axis=1)
    return log_softmax(decisions.astype(np.float64), axis=1)


def _scatter(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0)
    return centred.T @ centred


def _gaussian_log_densities(rows: np.ndarray, mean: np.ndarray, covariance: np.ndarray, cuts: list[int]) -> np.ndarray:
    """(cuts, rows): of the first so many columns, up to a constant that depends on their number alone."""
    root = np.linalg.cholesky(covariance)
    white = solve_triangular(
        root.astype(np.float32), (rows - mean.astype(np.float32)).T, lower=True, check_finite=False
    )
    is_within = (np.arange(len(mean)) < np.array(cuts)[:, None]).astype(np.float32)
    return -0.5 * is_within @ np.square(white) - (is_within @ np.log(root.diagonal()))[:, None]


def _informative_columns(problem: Problem, count: int, bins: int = 8) -> np.ndarray:
    """The ``count`` columns whose quantile bins have the largest Pearson statistic against the labels."""
    columns = problem.train.T.copy()
    edges = np.sort(columns)[:, np.arange(1, bins) * len(problem.train) // bins]
    indicators = np.eye(problem.classes, dtype=np.float32)[problem.train_labels]
    up_to_edges = [(columns <= edge[:, None]).astype(np.float32) @ indicators for edge in edges.T]
    totals = np.broadcast_to(indicators.sum(0), (1, problem.width, problem.classes))
    tables = np.diff(up_to_edges, axis=0, prepend=0, append=totals)
    expected = tables.sum(2, keepdims=True) * problem.shares
    statistics = (np.square(tables - expected) / expected.clip(min=1e-9)).sum((0, 2))
    return np.argsort(statistics, kind="stable")[-count:]
