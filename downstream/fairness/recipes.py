"""The two ways in which the network is trained. A recipe is the same for every penalty."""

from dataclasses import dataclass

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
        has_bins: Numbers also enter as the bins of ``bins.with_bins``.
    """

    rate: float
    decays: bool
    shrinkage: float
    dropout: float
    sharpness: float
    alternates: bool
    has_bins: bool


PAPER = "paper"
FRONTIER = "frontier"
RECIPES = {
    PAPER: Recipe(1e-3, decays=False, shrinkage=0.0, dropout=0.2, sharpness=1.0, alternates=True, has_bins=False),
    FRONTIER: Recipe(1e-2, decays=True, shrinkage=1.0, dropout=0.0, sharpness=4.0, alternates=False, has_bins=True),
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
