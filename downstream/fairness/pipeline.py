"""From a split and a method to the metrics of one fold."""

import numpy as np

from depbench.downstream.fairness.audit import audit
from depbench.downstream.fairness.baselines import Predictor
from depbench.downstream.fairness.metrics import (
    GAP_OF,
    classification_metrics,
    deo_evidence,
    regression_metrics,
)
from depbench.downstream.fairness.splits import Part, Split
from depbench.downstream.fairness.training import Schedule, train
from depbench.estimators.penalty import Penalty

_SAME_FOR_ANY_MODEL = ("majority_rate", "deo_undefined", "positives_0", "positives_1")
_VALIDATED = ("accuracy", "r2", "deo", "parity_gap", "odds_gap")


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

    def decide(scores: np.ndarray) -> np.ndarray:
        return scores if split.is_regression else (scores > 0.5).astype(np.int64)

    rounds = [_metrics(decide(scores), split.validation) for scores in history.validation]
    chosen, last = stopping_round(rounds, GAP_OF[schedule.criterion], threshold), len(rounds) - 1
    picked = last if chosen is None else chosen
    results = {
        index: _tested(decide(history.test[index]), history.test[index], rounds[index], split, schedule.criterion, seed)
        for index in {picked, last}
    }
    metrics = results[picked] | {"round": picked + 1, "rule_applied": chosen is not None}
    metrics |= {f"{name}_last": value for name, value in results[last].items() if name not in _SAME_FOR_ANY_MODEL}
    if penalty is not None:
        metrics |= {name: count for name, count in penalty.counts.items() if name != "batches"}
    return metrics | {"seconds_per_step": history.seconds_per_step}


def evaluate_baseline(split: Split, predict: Predictor, criterion: str, seed: int) -> dict[str, float]:
    validation = _metrics(predict(split.validation.features)[0], split.validation)
    return _tested(*predict(split.test.features), validation, split, criterion, seed)


def stopping_round(rounds: list[dict[str, float]], gap: str, threshold: float) -> int | None:
    """The paper's rule: the lowest validation gap among rounds whose balanced accuracy reaches the threshold.

    Ties go to the later round. None if no round qualifies, or the gap is undefined.
    """
    eligible = [i for i, found in enumerate(rounds) if found.get("balanced_accuracy", 0) >= threshold and gap in found]
    return min(reversed(eligible), key=lambda index: rounds[index][gap], default=None)


def _metrics(predicted: np.ndarray, part: Part) -> dict[str, float]:
    measure = regression_metrics if part.target.dtype.kind == "f" else classification_metrics
    return measure(predicted, part.target, part.sensitive)


def _tested(
    predicted: np.ndarray,
    scores: np.ndarray,
    validation: dict[str, float],
    split: Split,
    criterion: str,
    seed: int,
) -> dict[str, float]:
    metrics = _metrics(predicted, split.test) | audit(scores, split.test, criterion, seed)
    if not split.is_regression:
        metrics |= deo_evidence(predicted, split.test.target, split.test.sensitive)
    return metrics | {f"validation_{name}": validation[name] for name in _VALIDATED if name in validation}
