"""From a trained stack to the metrics of each of its networks.

Accuracy and gaps judge the decisions. An audit also measures the dependence that is left in the held-out scores, by
estimators and probes that are fitted afresh.
"""

from collections.abc import Collection

import numpy as np
import torch
from scipy.special import expit

from depbench.core.errors import InputError
from depbench.downstream.fairness.metrics import deo_evidence, metrics_on, validation_metrics
from depbench.downstream.fairness.recipes import CRITERIA
from depbench.downstream.fairness.splits import Part, Split
from depbench.downstream.fairness.training import Stack
from depbench.downstream.probes import MAX_LEAK_ROWS, leak_metrics
from depbench.downstream.training import DivergedError
from depbench.estimators.api import estimate
from depbench.estimators.chi2.estimators import Chi2MonteCarlo

Metrics = dict[str, float]

_SAME_FOR_ANY_MODEL = ("majority_rate", "deo_undefined", "positives_0", "positives_1")


def evaluate(stack: Stack, fold: int, audited: Collection[int] = ()) -> list[Metrics | DivergedError]:
    """The metrics of a fold's networks, one for each weight, or the error of one that diverged.

    They are of the last round. With a stopping rule they are of the round that it picks, and those of the last round
    have the suffix ``_last``.

    Args:
        audited: The places of the weights whose test scores are audited too. That costs more than training them.
    """
    split, seed = stack.folds[fold]
    last = stack.networks.frozen()
    at_last = zip(stack.outputs(last, fold, split.validation), stack.outputs(last, fold, split.test), strict=True)
    has_diverged = stack.diverged()[fold]
    found: list[Metrics | DivergedError] = []
    for place, (validation, test) in enumerate(at_last):
        if has_diverged[place]:
            found.append(DivergedError("Training diverged: this network's loss or weights are not finite."))
            continue
        audit_with = (stack.schedule.criterion, seed) if place in audited else None
        metrics = _of_a_round(validation, test, split, stack.rule is not None, audit_with)
        if stack.rule is not None:
            of_last = {f"{name}_last": value for name, value in metrics.items() if name not in _SAME_FOR_ANY_MODEL}
            picked = int(stack.rule.rounds[fold, place])
            if picked:
                kept = list(stack.rule.kept)
                validation = stack.outputs(kept, fold, split.validation)[place]
                test = stack.outputs(kept, fold, split.test)[place]
                metrics = _of_a_round(validation, test, split, True, audit_with)
            metrics |= {"round": picked or stack.schedule.rounds, "rule_applied": picked > 0} | of_last
        if audit_with is not None:
            metrics |= leak(_scores(test, split), split.test, *audit_with)
        found.append(metrics)
    return found


def _of_a_round(
    validation: np.ndarray, test: np.ndarray, split: Split, with_evidence: bool, audit_with: tuple[str, int] | None
) -> Metrics:
    """From a network's outputs. ``audit_with`` is the audit's criterion and seed."""
    predicted = _predictions(test, split)
    metrics = metrics_on(predicted, split.test) | validation_metrics(_predictions(validation, split), split.validation)
    if with_evidence and split.groups == 2:
        metrics |= deo_evidence(predicted, split.test.target, split.test.sensitive)
    if audit_with is not None:
        metrics |= audit(_scores(test, split), split.test, *audit_with)
    return metrics


def _predictions(outputs: np.ndarray, split: Split) -> np.ndarray:
    """The likelier label, or a regression's own values."""
    return outputs if split.is_regression else (outputs > 0).astype(np.int64)


def _scores(outputs: np.ndarray, split: Split) -> np.ndarray:
    return outputs if split.is_regression else expit(outputs)


# The audit

_DRAWS = 2048  # With scalar scores, their error is then small beside that of the test rows.


def _variables(scores: np.ndarray, part: Part, criterion: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The scores, the attribute and what is given, as the criterion has them."""
    wanted = CRITERIA[criterion]
    rows = part.target == 1 if wanted.positives_only else slice(None)
    given = part.target[rows] if wanted.given_label else None
    return scores[rows], part.sensitive[rows], given


def audit(scores: np.ndarray, part: Part, criterion: str, seed: int) -> dict[str, float]:
    """Debiased chi-square information between the scores and the attribute, as the criterion conditions it.

    Its model is chosen by held-out likelihood from richer families than any penalty trains against.
    """
    try:
        result = estimate(Chi2MonteCarlo(samples=_DRAWS), *_variables(scores, part, criterion), seed=seed)
    except InputError:  # Too few rows.
        return {"audit_reliable": False}
    return {"audit_chi2": result.value, "audit_reliable": result.reliable}


def leak(scores: np.ndarray, part: Part, criterion: str, seed: int) -> dict[str, float]:
    """What the strongest probe finds of the attribute from the scores, conditioned in the same way."""
    embedding, s, given = _variables(scores, part, criterion)
    z = None if given is None else torch.tensor(given)
    return leak_metrics(torch.tensor(embedding), torch.tensor(s), z, MAX_LEAK_ROWS, seed)
