"""The base models. Each family is a function from a screening to the models that suit it.

==================  ===========================================================  ==================================
Family              Fitted to                                                    Suits
==================  ===========================================================  ==================================
``gaussians``       The best views                                               Many nats, many columns
``grids``           Each separate dependent pair of columns                      Curves, boards, counts, tables
``additive``        The columns of x, for each of a few columns of y             Mixed tables, few rows
``mixtures``        Narrow views, or the canonical variates                      Clusters, thin curves
``trees``           The columns of x, for a categorical y                        Thresholds, interactions
``networks``        Up to two views, then the directions that the best one uses  Tails, spirals, rotations
``latent_classes``  Kernel canonical variates of each pair of independent parts  Images, embeddings
==================  ===========================================================  ==================================

A family only decides where its time is worth spending. Held-out scores alone decide what the ensemble keeps.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable, joint_codes
from depbench.estimators.auto.estimate.additive import Cells, Conditional, Design, Probit, fit_classes, fit_hurdle
from depbench.estimators.auto.estimate.ensemble import BaseModel, Product, infonce_terms, race_folds
from depbench.estimators.auto.estimate.grids import fit_grid
from depbench.estimators.auto.estimate.latent import Features, KernelPair, features, independent_parts, shared_features
from depbench.estimators.auto.estimate.networks import MIN_FOCUSED_WIDTH, FoldInputs, Network, fit_focused, fit_networks
from depbench.estimators.auto.estimate.screening import Pair, Screening
from depbench.estimators.auto.estimate.views import View, centred_scores, common_categories
from depbench.estimators.models.mixtures import MixtureRatio, affordable_sizes, fit_mixture, search_mixtures
from depbench.estimators.models.validation import Fold, Folds, Trial

Family = Callable[[Screening, Random], Iterator[BaseModel]]
Fitted = TypeVar("Fitted")

# Fewer training rows leave a network or a kernel nothing to learn that the Gaussian lacks.
_MIN_FLEXIBLE_ROWS = 150
# A Gaussian with a lower bound, in nats, is no guide to where a network should look.
_NEGLIGIBLE_NATS = 0.05
# Trees and the additive model fit something for each class, so rarer classes are merged.
MAX_CLASSES = 10


def gaussians(screening: Screening, random: Random) -> Iterator[BaseModel]:
    """The Gaussian copula of low rank, on the views that the screening chose for it."""
    yield screening.gaussian.model


def grids(screening: Screening, random: Random, max_unraced: int = 4) -> Iterator[BaseModel]:
    """One for each separate pair of columns, and one for the categories of each variable taken together.

    A grid blends its tables best on all held-out rows at once, so a few are fitted to all folds without a race.
    """
    both = screening.search.views
    pairs = screening.search.separate
    if not pairs and both.x.width == both.y.width == 1:
        pairs = [Pair(0, 0, 0.0)]
    columns = {f"grid on {both.name} {x} and {y}": (both.x.columns[:, x], both.y.columns[:, y]) for x, y, _ in pairs}
    if both.x.codes.shape[1] * both.y.codes.shape[1] > 1:
        x_codes, y_codes = (common_categories(joint_codes(view.codes)) for view in both)
        columns["table of all categories"] = (x_codes, y_codes)
    for name, (x, y) in columns.items():
        model = BaseModel(name, partial(fit_grid, x, y, random=random))
        if len(columns) <= max_unraced:
            model.critics(screening.folds)
        yield model


def additive(
    screening: Screening, random: Random, max_responses: int = 3, max_width: int = 128, max_cells: int = 3_000_000
) -> Iterator[BaseModel]:
    """Regressions of each column of y on a table x. Its terms take about 100 bytes a cell, hence ``max_cells``."""
    x = screening.x_as_given
    y = screening.y
    if y.width > max_responses or x.width > max_width or x.width * len(x.continuous) > max_cells:
        return
    design = Design.of(x)
    is_ordered = [True] * y.continuous.shape[1] + (~y.is_text).tolist()
    for place, column in enumerate(y.columns().T):
        name = "additive model" if y.width == 1 else f"additive model of column {place}"
        cells = Cells.of(column)
        if is_ordered[place] or len(cells.shares) == 2:
            yield from _ordered_models(name, design, cells, screening.folds, random)
        is_categorical = place >= y.continuous.shape[1]
        if is_categorical and len(cells.shares) > 2 and (len(cells.shares) <= MAX_CLASSES or not is_ordered[place]):
            classes = Cells.of(common_categories(column, MAX_CLASSES))
            yield BaseModel.by_fold(f"{name} by class", partial(_on_rows, fit_classes, design, classes))


def _ordered_models(
    name: str, design: Design, cells: Cells, folds: Folds, random: Random, min_mass: float = 0.15
) -> Iterator[BaseModel]:
    """One regression; the same with boosted trees; and a hurdle, if the lowest value has ``min_mass`` of the rows."""
    regression = cache(partial(_on_rows, Probit.fit, design, cells))

    def boosted(fold: Fold) -> Conditional:
        return Conditional(regression(fold).boosted(design, cells, fold.train, random).probabilities, cells)

    yield BaseModel.by_fold(name, lambda fold: Conditional(regression(fold).probabilities, cells))
    if folds.train_size >= _MIN_FLEXIBLE_ROWS and design.columns.shape[1] > 1:
        yield BaseModel.by_fold(f"boosted {name}", boosted)
    has_mass = len(cells.shares) > 2 and cells.shares.max() > min_mass and cells.shares.argmax() == 0
    if has_mass and folds.train_size * (1 - cells.shares.max()) >= 50:
        yield BaseModel.by_fold(f"{name} with a hurdle", partial(_on_rows, fit_hurdle, design, cells))


def _on_rows(
    fit: Callable[[Design, Cells, Tensor], Fitted], design: Design, cells: Cells, fold: Fold, max_rows: int = 12_000
) -> Fitted:
    return fit(design, cells, fold.train[:max_rows])


def mixtures(screening: Screening, random: Random, max_columns: int = 12) -> Iterator[BaseModel]:
    """On the first views that are narrow enough, or else on the leading canonical variates.

    Beyond ``max_columns`` together, full covariances take too many rows and too long.
    """
    if not any(view.numbers.shape[1] for view in screening.plain):
        return
    folds = screening.folds
    choices = [screening.search.views, screening.screened or screening.gaussian.views]
    narrow = [both for both in choices if both.x.inputs.shape[1] + both.y.inputs.shape[1] <= max_columns]
    rank = min(max_columns // 2, len(screening.gaussian.of_fold(folds[0]).correlations))
    if narrow:
        yield from _mixture(narrow[0].name, lambda fold: (narrow[0].x.inputs, narrow[0].y.inputs), folds, random)
    elif rank:
        name = f"canonical variates of {screening.gaussian.views.name}"
        yield from _mixture(name, partial(screening.gaussian.variates, rank=rank), folds, random)


def _mixture(
    view_name: str, inputs: FoldInputs, folds: Folds, random: Random, max_rows: int = 12_000
) -> list[BaseModel]:
    """The mixture whose size does best on the first fold; none if the rows are too few for any."""

    @cache
    def fitted(size: int, fold: Fold) -> MixtureRatio:
        x, y = inputs(fold)
        rows = fold.train[:max_rows]
        return MixtureRatio(fit_mixture(torch.cat([x[rows], y[rows]], 1), size, random), x, y)

    def tried(size: int) -> Trial[int]:
        return Trial(size, infonce_terms(fitted(size, folds[0])(folds.test_blocks(160, max_rows=8000)[0])))

    width = sum(part.shape[1] for part in inputs(folds[0]))
    sizes = affordable_sizes((2, 5, 12, 28), folds.train_size, width, rows_per_parameter=3)
    if not sizes:
        return []
    size = search_mixtures(tried, sizes, patience=2).model
    return [BaseModel.by_fold(f"mixture on {view_name}", partial(fitted, size))]


def trees(screening: Screening, random: Random) -> Iterator[BaseModel]:
    """For a categorical y, T = log q(y | x) / p(y): on the plain columns of x, and on those that were screened."""
    if not screening.y.is_discrete:
        return
    classes = common_categories(screening.y.codes(), MAX_CLASSES)
    indicators = torch.nn.functional.one_hot(classes).float()
    inputs = {}
    if screening.strongest_columns:
        inputs["columns"] = screening.plain.x.columns[:, screening.strongest_columns]
    if screening.screened and screening.screened.x is not screening.plain.x:
        inputs[screening.screened.x.name] = screening.screened.x.columns
    for name, x in inputs.items():
        yield BaseModel.by_fold(f"trees on {name}", partial(_fit_trees, x, indicators, random=random), is_slow=True)


def _fit_trees(x: Tensor, indicators: Tensor, fold: Fold, random: Random, min_class_rows: int = 20) -> Product:
    """From columns (n, d) and indicators (n, classes). A class needs some rows, so that a part can say when to stop."""
    indicators = indicators[:, indicators[fold.train].sum(0) >= min_class_rows]
    if indicators.shape[1] < 2:
        return Product(x[:, :0], x[:, :0])
    rows = fold.train[indicators[fold.train].any(1)]
    rounds = min(120, 240 // indicators.shape[1])
    model = HistGradientBoostingClassifier(
        learning_rate=min(0.3, 12 / rounds),
        max_iter=rounds,
        max_leaf_nodes=12,
        l2_regularization=1.0,
        early_stopping=True,
        validation_fraction=0.12,
        n_iter_no_change=8,
        random_state=random.seed(),
    )
    model.fit(x[rows].numpy(), indicators[rows].argmax(1).numpy())
    # The fold's other training rows are never scored.
    scored = torch.cat([fold.test, fold.seen])
    probabilities = torch.ones_like(indicators)
    probabilities[scored] = torch.from_numpy(model.predict_proba(x[scored].numpy()).astype(np.float32))
    log_ratios = probabilities.clamp(min=1 / len(x) ** 2).log() - indicators[rows].mean(0).log()
    return Product(log_ratios, indicators)


def networks(screening: Screening, random: Random, max_count: int = 2, max_width: int = 128) -> Iterator[BaseModel]:
    """On the views that suit a Gaussian, the compact ones or the screened ones. A wider one is slow, and memorises."""
    if screening.folds.train_size < _MIN_FLEXIBLE_ROWS:
        return
    choices = [screening.compact, screening.screened or screening.compact]
    if screening.gaussian.bound > _NEGLIGIBLE_NATS:
        choices.insert(0, screening.gaussian.views)
    narrow = [both for both in dict.fromkeys(choices) if max(both.x.width, both.y.width) <= max_width]
    for both in narrow[:max_count]:
        yield _network(f"network on {both.name}", _with_radius(both.x), _with_radius(both.y), random)


def _network(name: str, x: Tensor, y: Tensor, random: Random) -> BaseModel:
    return BaseModel(name, partial(fit_networks, lambda fold: (x, y), random=random), is_slow=True)


def focused_networks(
    models: Sequence[BaseModel], screening: Screening, random: Random, min_share: float = 0.9
) -> Iterator[BaseModel]:
    """The best network again, on the few directions that it uses, if it beats the Gaussian and nears the leader."""
    folds = race_folds(screening.folds)
    critics = {model: model.critics(folds)[0] for model in models}
    widths = {model: critic.width for model, critic in critics.items() if isinstance(critic, Network)}
    if not widths:
        return
    bounds = {model: model.held_out_bound(folds) for model in models}
    best = max(widths, key=bounds.__getitem__)
    needed = max(0.01 + 1.03 * screening.gaussian.bound, min_share * max(bounds.values()))
    if bounds[best] > needed and widths[best] >= MIN_FOCUSED_WIDTH:
        yield BaseModel(f"focused {best.name}", partial(fit_focused, best, random=random), is_slow=True)


def _with_radius(view: View) -> Tensor:
    """A shared scale shows in a row's length, which a small network learns poorly from many columns."""
    if view.numbers.shape[1] < 2:
        return view.inputs
    return torch.cat([view.inputs, centred_scores(view.numbers.square().sum(1, keepdim=True))], 1)


def latent_classes(
    screening: Screening, random: Random, min_width: int = 6, max_rows: int = 100_000, max_shared_rows: int = 2000
) -> Iterator[BaseModel]:
    """For a wide x, and a y that is wide or categorical. Features take 2 kB a row and part, hence ``max_rows``.

    Features that serve both variables are tried up to ``max_shared_rows``. Beyond that they gain little for their time.
    """
    folds = screening.folds
    x = screening.x
    y = screening.y
    is_suited = x.continuous.shape[1] >= min_width and (y.is_discrete or y.continuous.shape[1] >= min_width)
    if not is_suited or folds.train_size < _MIN_FLEXIBLE_ROWS or len(x.continuous) > max_rows:
        return
    may_share = x.continuous.shape == y.continuous.shape and len(x.continuous) <= max_shared_rows
    first = race_folds(folds)
    x_whole, *x_parts = _whole_and_parts(x, screening.plain.x, random)
    y_whole, *y_parts = _whole_and_parts(y, screening.plain.y, random)
    # Few rows can make one picture look like several, so the wholes always compete.
    pairings = {"latent classes": (x_whole, y_whole)}
    if x_parts or y_parts:
        numbered = itertools.product(enumerate(x_parts or [x_whole]), enumerate(y_parts or [y_whole]))
        pairings |= {f"latent classes of parts {i} and {j}": (one, other) for (i, one), (j, other) in numbered}
    for name, (x_part, y_part) in pairings.items():
        pair = KernelPair.best(x_part.features, y_part.features, first)
        if may_share and torch.isin(x_part.places, y_part.places).float().mean() > 0.5:
            shared = shared_features(x.continuous[:, x_part.places], y.continuous[:, x_part.places], random)
            pair = max(pair, KernelPair.best(*shared, first, is_shared=True), key=lambda each: each.strength)
        if pair.rank:
            yield BaseModel.by_fold(name, partial(pair.fit, random=random))


class _Part(NamedTuple):
    """The ``places`` of some continuous columns, and their features of each kind."""

    places: Tensor
    features: list[Features]


def _whole_and_parts(variable: Variable, view: View, random: Random) -> list[_Part]:
    if variable.is_discrete:
        return [_Part(torch.arange(0), [Features.of(view.inputs)] * 2)]
    width = variable.continuous.shape[1]
    parts = [torch.arange(width), *independent_parts(view.numbers[:, :width])]
    return [_Part(places, features(variable.continuous[:, places], random)) for places in parts]


ALL_FAMILIES: tuple[Family, ...] = (gaussians, grids, additive, mixtures, trees, networks, latent_classes)
