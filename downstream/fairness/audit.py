"""The dependence left in held-out predictions, by estimators fitted afresh that training never saw."""

import numpy as np

from depbench.core.errors import InputError
from depbench.downstream.fairness.splits import Part
from depbench.estimators.api import estimate
from depbench.estimators.chi2.estimators import Chi2MonteCarlo


def audit(scores: np.ndarray, part: Part, criterion: str, seed: int) -> dict[str, float]:
    """Debiased chi-square information between the scores and the attribute, as the criterion conditions it.

    Its model is chosen by held-out likelihood from richer families than any penalty trains against.
    """
    rows = part.target == 1 if criterion == "opportunity" else np.full(len(scores), True)
    given = part.target if criterion == "odds" else None
    try:
        result = estimate(Chi2MonteCarlo(samples=2048), scores[rows], part.sensitive[rows], given, seed=seed)
    except InputError:  # Too few rows.
        return {"audit_reliable": False}
    return {"audit_chi2": result.value, "audit_reliable": result.reliable}
