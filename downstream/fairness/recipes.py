"""What a fairness run asks for: the criterion, the recipe by which the network trains, and its schedule.

With predictions ŷ, the attribute s and the label y, demographic parity asks that ŷ ⊥ s, equalised odds that ŷ ⊥ s | y,
and equal opportunity that ŷ ⊥ s | y = 1. A recipe is the same for every penalty.
"""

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


# All as in the paper.
MODEL_STEPS = 5
PREDICTOR_STEPS = 20
WARM_EPOCHS = 2


@dataclass(frozen=True)
class Recipe:
    """What a recipe decides.

    Attributes:
        rate: Adam's learning rate at the first step.
        decays: After the warm-up, the rate falls to 0 along a cosine.
        shrinkage: Each step shrinks the weights by this share of themselves, times the rate.
        dropout: The share of hidden units that a step leaves out.
        sharpness: The penalty sees sigmoid(sharpness × logit). At 1 that is P(ŷ = 1), and it tends to the decision.
        alternates: The penalty's model gets ``MODEL_STEPS`` batches of its own before each round. Otherwise it is
            updated on each step's batch.
        has_bins: Numbers also enter as the bins of ``splits.with_bins``.
        stops_early: The paper's stopping rule picks the round. Otherwise the last one counts.
    """

    rate: float
    decays: bool
    shrinkage: float
    dropout: float
    sharpness: float
    alternates: bool
    has_bins: bool
    stops_early: bool


PAPER = "paper"
FRONTIER = "frontier"
RECIPES = {
    PAPER: Recipe(
        1e-3, decays=False, shrinkage=0.0, dropout=0.2, sharpness=1.0, alternates=True, has_bins=False, stops_early=True
    ),
    FRONTIER: Recipe(
        1e-2, decays=True, shrinkage=1.0, dropout=0.0, sharpness=4.0, alternates=False, has_bins=True, stops_early=False
    ),
}


@dataclass(frozen=True)
class Schedule:
    """What the networks of one stack share. A round is ``PREDICTOR_STEPS`` steps.

    Attributes:
        is_balanced: The loss weighs the two labels alike, and so aims at balanced accuracy.
    """

    criterion: str
    batch: int
    rounds: int
    recipe: Recipe = RECIPES[PAPER]
    is_balanced: bool = False
