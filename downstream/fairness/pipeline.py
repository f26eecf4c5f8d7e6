"""From a split and a method to the metrics of one fold."""

import numpy as np

from depbench.downstream.fairness.audit import audit, leak
from depbench.downstream.fairness.baselines import Predictor
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.metrics import classification_metrics, deo_evidence, regression_metrics
from depbench.downstream.fairness.splits import Part, Split
from depbench.downstream.fairness.training import Schedule, train
from depbench.estimators.penalty import Penalty

_SAME_FOR_ANY_MODEL = ("majority_rate", "deo_undefined", "positives_0", "positives_1")
_VALIDATED = ("accuracy", "r2", "deo", "parity_gap", "odds_gap")
_DECISION_THRESHOLD = 0.5  # On P(y = 1): the likelier label is predicted.


def evaluate_network(
    split: Split,
    penalty: Penalty | None,
    schedule: Schedule,
    threshold: float,
    seed: int,
    device: str = "cpu",
) -> dict[str, float]:
    """Metrics at the round that the paper's rule picks, and at the last round under the suffix ``_last``."""
    history = train(split, penalty, schedule, seed, device)
    rounds = [_metrics(_decided(scores, split), split.validation) for scores in history.validation]

    def at_round(index: int) -> dict[str, float]:
        scores = history.test[index]
        return _tested(_decided(scores, split), scores, rounds[index], split, schedule.criterion, seed)

    last = len(rounds) - 1
    by_rule = stopping_round(rounds, CRITERIA[schedule.criterion].gap, threshold)
    picked = last if by_rule is None else by_rule
    at_last = at_round(last)
    at_picked = at_last if picked == last else at_round(picked)
    metrics = at_picked | {"round": picked + 1, "rule_applied": by_rule is not None}
    metrics |= {f"{name}_last": value for name, value in at_last.items() if name not in _SAME_FOR_ANY_MODEL}
    metrics |= leak(history.test[picked], split.test, schedule.criterion, seed)
    if penalty is not None:
        metrics |= {name: count for name, count in penalty.counts.items() if name != "batches"}
    metrics["seconds_per_step"] = history.seconds_per_step
    return metrics


def evaluate_baseline(split: Split, predict: Predictor, criterion: str, seed: int) -> dict[str, float]:
    validation_predicted, _ = predict(split.validation.features)
    validation = _metrics(validation_predicted, split.validation)
    predicted, scores = predict(split.test.features)
    metrics = _tested(predicted, scores, validation, split, criterion, seed)
    return metrics | leak(scores, split.test, criterion, seed)


def stopping_round(rounds: list[dict[str, float]], gap: str, threshold: float) -> int | None:
    """The paper's rule: the lowest validation gap among rounds whose balanced accuracy reaches the threshold.

    Ties go to the later round. None if no round qualifies, or the gap is undefined.
    """
    gaps = {}
    for index, found in enumerate(rounds):
        if gap in found and found.get("balanced_accuracy", 0) >= threshold:
            gaps[index] = found[gap]
    return min(reversed(gaps), key=gaps.__getitem__, default=None)


def _decided(scores: np.ndarray, split: Split) -> np.ndarray:
    if split.is_regression:
        return scores
    return (scores > _DECISION_THRESHOLD).astype(np.int64)


def _metrics(predicted: np.ndarray, part: Part) -> dict[str, float]:
    measure = regression_metrics if part.is_regression else classification_metrics
    return measure(predicted, part.target, part.sensitive)


def _tested(
    predicted: np.ndarray,
    scores: np.ndarray,
    validation: dict[str, float],
    split: Split,
    criterion: str,
    seed: int,
) -> dict[str, float]:
    """The metrics on the test rows, with the main ones on validation."""
    metrics = _metrics(predicted, split.test) | audit(scores, split.test, criterion, seed)
    if not split.is_regression:
        metrics |= deo_evidence(predicted, split.test.target, split.test.sensitive)
    return metrics | {f"validation_{name}": validation[name] for name in _VALIDATED if name in validation}
