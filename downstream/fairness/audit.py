"""The dependence left in held-out predictions, by estimators and probes fitted afresh that training never saw."""

import numpy as np
import torch

from depbench.core.errors import InputError
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.splits import Part
from depbench.downstream.probes import MAX_LEAK_ROWS, leak_metrics
from depbench.estimators.api import estimate
from depbench.estimators.chi2.estimators import Chi2MonteCarlo

_DRAWS = 2048  # With scalar scores, their error is then small beside that of the test rows.


def _sides(scores: np.ndarray, part: Part, criterion: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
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
        result = estimate(Chi2MonteCarlo(samples=_DRAWS), *_sides(scores, part, criterion), seed=seed)
    except InputError:  # Too few rows.
        return {"audit_reliable": False}
    return {"audit_chi2": result.value, "audit_reliable": result.reliable}


def leak(scores: np.ndarray, part: Part, criterion: str, seed: int) -> dict[str, float]:
    """What the strongest probe reads of the attribute from the scores, conditioned in the same way."""
    code, s, given = _sides(scores, part, criterion)
    z = None if given is None else torch.tensor(given)
    return leak_metrics(torch.tensor(code), torch.tensor(s), z, MAX_LEAK_ROWS, seed)
