"""The baselines that use no penalty: a plain SVM, fairlearn's two methods, and boosted trees with fair thresholds.

The trees never see the attribute of a test row. The most accurate classifier within limits on its groups' rates
predicts 1 where

    2 P(y = 1 | x) − 1 > Σ_c price_c P(c | x) / P(c),

over the cells c that the criterion compares: the groups, or the groups within a label. So trees estimate those
probabilities from the training rows, and the prices are searched for on the validation rows. Equal odds can need random
decisions in one group, so the result is a mixture of such rules.
"""

import warnings
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy.optimize import linprog
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from depbench.core.errors import UnsupportedError
from depbench.downstream.fairness.metrics import label_weights
from depbench.downstream.fairness.recipes import Criterion
from depbench.downstream.fairness.splits import Part, Split

# Boosted trees

_MAX_TREES = 300
_LEAF_COUNTS = (4, 31)  # The fewest and the most of a tree. The most is scikit-learn's default.
_ROWS_A_LEAF = 500
# Early stopping needs a few rows of each label in its own held-out share. Without them, few trees are grown.
_MIN_ROWS_TO_STOP = 20
_TREES_WITHOUT_STOPPING = 20
_STOPPING_SHARE = 0.15

_SEARCH_STEPS = 200
_FIRST_STEP = 0.5  # In units of the smaller cell's share, by which a price moves that cell's threshold by 1.
_NO_EXCESS = 1e-12


def _boosted(features: np.ndarray, labels: np.ndarray, seed: int) -> HistGradientBoostingClassifier:
    can_stop = bool(np.unique(labels, return_counts=True)[1].min() >= _MIN_ROWS_TO_STOP)
    model = HistGradientBoostingClassifier(
        max_iter=_MAX_TREES if can_stop else _TREES_WITHOUT_STOPPING,
        max_leaf_nodes=int(np.clip(len(labels) // _ROWS_A_LEAF, *_LEAF_COUNTS)),
        early_stopping=can_stop,
        validation_fraction=_STOPPING_SHARE,
        random_state=seed,
    )
    return model.fit(features, labels)


class Trees:
    """The models of one split. Each is fitted when it is first needed, and serves every criterion and bound.

    Args:
        is_balanced: Aim at balanced accuracy.
    """

    def __init__(self, split: Split, seed: int, is_balanced: bool = False) -> None:
        self.split = split
        self.is_balanced = is_balanced
        self._seed = seed

    @cached_property
    def of_target(self) -> HistGradientBoostingClassifier:
        return _boosted(self.split.train.features, self.split.train.target, self._seed)

    @cached_property
    def _joint(self) -> tuple[np.ndarray, np.ndarray]:
        """P(y, s | x) on the validation and on the test rows, each (rows, label, group)."""
        train = self.split.train
        of_group = _boosted(np.column_stack([train.features, train.target]), train.sensitive, self._seed)

        def on(features: np.ndarray) -> np.ndarray:
            joint = np.zeros((len(features), 2, self.split.groups or 0))
            for label in (0, 1):
                with_label = np.column_stack([features, np.full(len(features), label)])
                joint[:, label, of_group.classes_] = of_group.predict_proba(with_label)
            return joint * self.of_target.predict_proba(features)[..., None]

        return on(self.split.validation.features), on(self.split.test.features)

    def decisions(self, criterion: Criterion, bound: float) -> tuple[np.ndarray, np.ndarray]:
        """On the validation and the test rows. Each of the criterion's expected validation gaps is within ``bound``."""
        validation, test = self._joint
        costs = label_weights(self.split.train, self.is_balanced)
        search = _Search(validation, self.split.validation, costs, criterion, bound)
        rules = search.candidates()
        chances = search.best_mixture(rules)
        rng = np.random.default_rng(self._seed)

        def decided(joint: np.ndarray) -> np.ndarray:
            drawn = rules[rng.choice(len(rules), len(joint), p=chances)]
            return ((joint * drawn).sum((1, 2)) > 0).astype(np.int64)

        return decided(validation), decided(test)


class _Search:
    """For fair rules on the validation rows.

    A rule is what predicting 1 gains for a row of each label and group, (label, group). It predicts 1 where the
    expected gain is positive.
    """

    def __init__(self, joint: np.ndarray, part: Part, costs: np.ndarray, criterion: Criterion, bound: float) -> None:
        self._joint = joint
        self._target = part.target
        self._costs = costs
        self._bound = bound
        self._priced = slice(1, None) if criterion.positives_only else slice(None)
        members = np.zeros_like(joint)
        members[np.arange(len(joint)), part.target, part.sensitive] = 1
        members = members[:, self._priced]
        if not criterion.given_label:
            members = members.sum(1, keepdims=True)
        sizes = members.sum(0)  # (stratum, group)
        self._row_weights = members / np.maximum(sizes, 1)
        self._shares = np.maximum(sizes, 1) / len(joint)
        self._is_compared = (sizes[:, :, None] > 0) & (sizes[:, None, :] > 0)

    def _tried(self, rule: np.ndarray) -> tuple[float, np.ndarray]:
        """Its error, and by how much each group's rate exceeds each other's beyond the bound, in each stratum."""
        decisions = (np.tensordot(self._joint, rule) > 0).astype(float)
        rates = np.tensordot(decisions, self._row_weights, 1)
        excess = np.where(self._is_compared, rates[:, :, None] - rates[:, None, :] - self._bound, 0)
        return float(np.mean(self._costs[self._target] * (decisions != self._target))), excess

    def candidates(self) -> np.ndarray:
        """The two constant rules, and the steps of a dual ascent by AdaGrad with a multiplier for each excess."""
        ones = np.ones(self._joint.shape[1:])
        scales = _FIRST_STEP * np.minimum(self._shares[:, :, None], self._shares[:, None, :])
        multipliers = np.zeros_like(scales)
        squares = np.full_like(scales, _NO_EXCESS)
        rules = [ones, -ones]
        for _ in range(_SEARCH_STEPS):
            rule = ones * (self._costs * [-1, 1])[:, None]
            rule[self._priced] -= (multipliers.sum(2) - multipliers.sum(1)) / self._shares
            rules.append(rule)
            _, excess = self._tried(rule)
            slopes = np.where(multipliers > 0, excess, np.maximum(excess, 0))
            if not slopes.any():
                break
            squares += slopes**2
            multipliers = np.maximum(multipliers + scales * slopes / np.sqrt(squares), 0)
        return np.stack(rules)

    def best_mixture(self, rules: np.ndarray) -> np.ndarray:
        """The chance of each rule. The constant rules have no gap, so some mixture meets the bound."""
        errors, excesses = zip(*map(self._tried, rules), strict=True)
        by_limit = np.stack(excesses).reshape(len(rules), -1).T
        found = linprog(errors, by_limit, np.zeros(len(by_limit)), np.ones((1, len(rules))), [1])
        chances = np.maximum(found.x, 0)
        return chances / chances.sum()


# The SVM and fairlearn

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

    Unlike every other method here, it uses the attribute of each test row.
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
