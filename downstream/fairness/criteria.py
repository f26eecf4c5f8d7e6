"""The three criteria of fairness, and what each asks of the penalty, the stopping rule and the baseline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Criterion:
    """Which independence of the scores and the attribute is wanted.

    Attributes:
        positives_only: It is wanted only among the rows with the positive label.
        given_label: It is wanted within each label.
        gap: The metric that validation looks at.
        moment: The class of ``fairlearn.reductions`` that stands for it.
    """

    positives_only: bool
    given_label: bool
    gap: str
    moment: str


CRITERIA = {
    "parity": Criterion(positives_only=False, given_label=False, gap="parity_gap", moment="DemographicParity"),
    # The paper judges equalised odds by DEO.
    "odds": Criterion(positives_only=False, given_label=True, gap="deo", moment="EqualizedOdds"),
    "opportunity": Criterion(positives_only=True, given_label=False, gap="deo", moment="TruePositiveRateParity"),
}
