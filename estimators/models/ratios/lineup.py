"""The kinds of model, each as a function from a survey to the members that suit it. Only held-out scores rank them."""

from collections.abc import Callable, Iterator

from depbench.core.randomness import Random
from depbench.core.samples import joint_codes
from depbench.estimators.models.ratios.critics import FOLDS, Member
from depbench.estimators.models.ratios.grids import grid
from depbench.estimators.models.ratios.mixtures import MOST_COLUMNS, mixture
from depbench.estimators.models.ratios.screening import Pair
from depbench.estimators.models.ratios.survey import Survey
from depbench.estimators.models.ratios.trees import trees
from depbench.estimators.models.ratios.views import common_labels

# A kind may yield None for a model that the rows turned out too few for.
Kind = Callable[[Survey, Random], Iterator[Member | None]]


def gaussians(survey: Survey, random: Random) -> Iterator[Member]:
    yield survey.linear.member


def grids(survey: Survey, random: Random) -> Iterator[Member]:
    """One for each separate pair of columns, and one for the labels of each side taken together."""
    both = survey.screen.views
    pairs = survey.screen.separate
    if not pairs and both.x.width == both.y.width == 1:
        pairs = [Pair(0, 0, 0.0)]
    x = both.x.columns
    y = both.y.columns
    for pair in pairs:
        yield grid(f"grid on {both.name} {pair.x} and {pair.y}", x[:, pair.x], y[:, pair.y], survey.folds, random)
    if both.x.labels.shape[1] * both.y.labels.shape[1] > 1:
        x_codes, y_codes = (common_labels(joint_codes(side.labels)) for side in both)
        yield grid("table of all labels", x_codes, y_codes, survey.folds, random)


def mixtures(survey: Survey, random: Random) -> Iterator[Member | None]:
    """On the first views that are narrow enough, or else on the leading canonical variates."""
    if not survey.plain.x.numbers.shape[1] + survey.plain.y.numbers.shape[1]:
        return
    for both in (survey.screen.views, survey.screened or survey.linear_views):
        x, y = both.inputs()
        if x.shape[1] + y.shape[1] <= MOST_COLUMNS:
            yield mixture(f"mixture on {both.name}", [(x, y)] * FOLDS, survey.folds, random)
            return
    fits = survey.linear.fits
    rank = min(MOST_COLUMNS // 2, *(len(fit.correlations) for fit in fits))
    if rank:
        sides = [(fit.x[:, :rank], fit.y[:, :rank]) for fit in fits]
        yield mixture(f"mixture on canonical variates of {survey.linear_views.name}", sides, survey.folds, random)


def label_trees(survey: Survey, random: Random) -> Iterator[Member | None]:
    """For a discrete y: on the plain columns of x, and on those that were screened."""
    if not survey.y.is_discrete:
        return
    for view in dict.fromkeys([survey.plain.x, (survey.screened or survey.plain).x]):
        yield trees(f"trees on {view.name}", view.columns, survey.y.codes(), survey.folds, random)
