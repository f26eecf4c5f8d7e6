"""The three criteria of fairness, and what each asks of the penalty, the stopping rule and the baseline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Criterion:
    """Which independence of the scores and the attribute is wanted.

    Attributes:
        positives_only: It is wanted only among the rows with the positive label.
        given_label: It is wanted within each label.
        stopping_gap: The metric that the paper's stopping rule looks at.
        moment: The class of ``fairlearn.reductions`` that stands for it.
        constraint: Its name in fairlearn's ``ThresholdOptimizer``.
    """

    positives_only: bool
    given_label: bool
    stopping_gap: str
    moment: str
    constraint: str


CRITERIA = {
    "parity": Criterion(
        positives_only=False,
        given_label=False,
        stopping_gap="parity_gap",
        moment="DemographicParity",
        constraint="demographic_parity",
    ),
    "odds": Criterion(
        positives_only=False,
        given_label=True,
        stopping_gap="deo",  # The paper judges equalised odds by DEO.
        moment="EqualizedOdds",
        constraint="equalized_odds",
    ),
    "opportunity": Criterion(
        positives_only=True,
        given_label=False,
        stopping_gap="deo",
        moment="TruePositiveRateParity",
        constraint="true_positive_rate_parity",
    ),
}
