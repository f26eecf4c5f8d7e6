"""The rule by which the image pipelines choose a method's weight, so that methods meet at equal leakage."""

# The accuracy above guessing at which a probe may still read the nuisance: 0.25 for five equal levels.
ALLOWED_LEAK = 0.05


def selection_score(accuracy: float, probe_accuracy: float, guessing: float) -> float:
    """Accuracy on the task, less what a probe reads beyond the allowed leak.

    Within the allowance only accuracy counts, so no method is pushed to hide more than the others.
    """
    return accuracy - max(0.0, probe_accuracy - guessing - ALLOWED_LEAK)
