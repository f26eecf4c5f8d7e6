"""The base models. Each family is a function from a screening to the fitted models that suit it.

===================  ===========================================================  ================================
Family               Fitted to                                                    Suits
===================  ===========================================================  ================================
``gaussians``        The best views                                               Many nats, many columns
``grids``            Each separate dependent pair of columns                      Curves, boards, counts, tables
``mixtures``         Narrow views, or the canonical variates                      Clusters, thin curves
``trees``            The columns of x, for a categorical y                        Thresholds, interactions
``networks``         Up to two views, then the directions that the best one uses  Tails, spirals, rotations
``kernel_networks``  Kernel canonical variates                                    Images
===================  ===========================================================  ================================

A family only decides where its time is worth spending. Held-out scores alone decide what the ensemble keeps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable, joint_codes
from depbench.estimators.auto.estimate.ensemble import BaseModel, Product, infonce_terms
from depbench.estimators.auto.estimate.grids import fit_grid
from depbench.estimators.auto.estimate.screening import GaussianFit, Pair, Screening
from depbench.estimators.auto.estimate.views import (
    MAX_Z_SCORE,
    View,
    centred_scores,
    common_categories,
    principal_axes,
)
from depbench.estimators.models.gaussian import LowRankGaussian
from depbench.estimators.models.mixtures import MixtureRatio, affordable_sizes, fit_mixture, search_mixtures
from depbench.estimators.models.validation import Folds, Trial
from depbench.estimators.neural.bounds import Contrastive
from depbench.estimators.neural.critics import Separable
from depbench.estimators.neural.fitting import BATCH, fit, training
from depbench.estimators.preprocessing import z_scores

Family = Callable[[Screening, Random], Iterator[BaseModel]]
# For each fold, its inputs x and y of all rows.
FoldInputs = Sequence[tuple[Tensor, Tensor]]

# Fewer training rows leave a network nothing to learn that its Gaussian start lacks.
_MIN_NETWORK_ROWS = 150
# A Gaussian with a lower bound, in nats, is no guide to where a network should look.
_NEGLIGIBLE_NATS = 0.05
# A network with fewer inputs gains nothing from dropping some.
_MIN_FOCUSED_WIDTH = 8


def gaussians(screening: Screening, random: Random) -> Iterator[BaseModel]:
    """The Gaussian copula of low rank, which the screening has fitted already."""
    yield screening.gaussian.model


def grids(screening: Screening, random: Random) -> Iterator[BaseModel]:
    """One for each separate pair of columns, and one for the categories of each variable taken together."""
    both = screening.search.views
    pairs = screening.search.separate
    if not pairs and both.x.width == both.y.width == 1:
        pairs = [Pair(0, 0, 0.0)]
    for pair in pairs:
        name = f"grid on {both.name} {pair.x} and {pair.y}"
        yield fit_grid(name, both.x.columns[:, pair.x], both.y.columns[:, pair.y], screening.folds, random)
    if both.x.codes.shape[1] * both.y.codes.shape[1] > 1:
        x_codes, y_codes = (common_categories(joint_codes(view.codes)) for view in both)
        yield fit_grid("table of all categories", x_codes, y_codes, screening.folds, random)


def mixtures(screening: Screening, random: Random, max_columns: int = 12) -> Iterator[BaseModel]:
    """On the first views that are narrow enough, or else on the leading canonical variates.

    Beyond ``max_columns`` together, full covariances take too many rows and too long.
    """
    if not any(view.numbers.shape[1] for view in screening.plain):
        return
    folds = screening.folds
    for both in (screening.search.views, screening.screened or screening.gaussian_views):
        if both.x.inputs.shape[1] + both.y.inputs.shape[1] <= max_columns:
            yield from _fit_mixture(both.name, [(both.x.inputs, both.y.inputs)] * len(folds), folds, random)
            return
    fits = screening.gaussian.folds
    rank = min(max_columns // 2, *(len(each.correlations) for each in fits))
    if rank:
        variates = [(each.x[:, :rank], each.y[:, :rank]) for each in fits]
        yield from _fit_mixture(f"canonical variates of {screening.gaussian_views.name}", variates, folds, random)


def _fit_mixture(
    view_name: str, inputs: FoldInputs, folds: Folds, random: Random, max_rows: int = 12_000
) -> list[BaseModel]:
    """The mixture whose size does best on the first fold; none if the rows are too few for any."""

    def fitted(fold: int, size: int) -> MixtureRatio:
        x, y = inputs[fold]
        scores = torch.cat([x, y], 1)[folds[fold].train[:max_rows]]
        return MixtureRatio(fit_mixture(scores, size, random), x, y)

    def tried(size: int) -> Trial[MixtureRatio]:
        critic = fitted(0, size)
        return Trial(critic, infonce_terms(critic(folds.test_blocks(160, max_rows=8000)[0])))

    width = sum(part.shape[1] for part in inputs[0])
    sizes = affordable_sizes((2, 5, 12, 28), folds.train_size, width, rows_per_parameter=3)
    if not sizes:
        return []
    first = search_mixtures(tried, sizes, patience=2).model
    others = [fitted(fold, len(first.model.weights)) for fold in range(1, len(folds))]
    return [BaseModel(f"mixture on {view_name}", [first, *others])]


def trees(screening: Screening, random: Random, max_classes: int = 10, min_class_rows: int = 20) -> Iterator[BaseModel]:
    """For a categorical y, T = log q(y | x) / p(y): on the plain columns of x, and on those that were screened.

    A round of boosting grows a tree for each class, so the classes are few. Each needs some training rows in every
    fold, so that a part of them can decide when to stop.
    """
    if not screening.y.is_discrete:
        return
    classes = common_categories(screening.y.codes(), max_classes)
    indicators = torch.nn.functional.one_hot(classes).float()
    class_rows = torch.stack([indicators[fold.train].sum(0) for fold in screening.folds])
    is_learned = (class_rows >= min_class_rows).all(0)
    if is_learned.sum() < 2:
        return
    for view in dict.fromkeys([screening.plain.x, (screening.screened or screening.plain).x]):
        critics = [_fit_trees(view.columns, indicators[:, is_learned], fold.train, random) for fold in screening.folds]
        yield BaseModel(f"trees on {view.name}", critics)


def _fit_trees(x: Tensor, indicators: Tensor, train: Tensor, random: Random) -> Product:
    """From columns (n, d) and the indicators (n, classes) of the classes to learn. A row may have none of them."""
    rows = train[indicators[train].any(1)]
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
    probabilities = torch.from_numpy(model.predict_proba(x.numpy()).astype(np.float32))
    log_ratios = probabilities.clamp(min=1 / len(x) ** 2).log() - indicators[rows].mean(0).log()
    return Product(log_ratios, indicators)


def networks(screening: Screening, random: Random, max_count: int = 2) -> Iterator[BaseModel]:
    """Separable critics, T = f(x) · g(y): on the views that suit a Gaussian, the compact ones or the screened ones.

    If the best of them clearly beats the Gaussian, it is trained again on the few directions that it uses.
    """
    folds = screening.folds
    if folds.train_size < _MIN_NETWORK_ROWS:
        return
    choices = [screening.compact, screening.screened or screening.compact]
    if screening.gaussian.bound > _NEGLIGIBLE_NATS:
        choices.insert(0, screening.gaussian_views)
    trained = []
    for both in list(dict.fromkeys(choices))[:max_count]:
        inputs = [(_with_radius(both.x), _with_radius(both.y))] * len(folds)
        trained.append(_Network.fit(f"network on {both.name}", inputs, folds, random))
        yield trained[-1].model

    best = max(trained, key=lambda network: network.bound)
    is_nonlinear = best.bound > 0.01 + 1.03 * screening.gaussian.bound
    if is_nonlinear and max(best.x.shape[2], best.y.shape[2]) >= _MIN_FOCUSED_WIDTH:
        yield _Network.fit(f"focused {best.model.name}", best.focused_inputs(folds), folds, random).model


def _with_radius(view: View) -> Tensor:
    """A shared scale shows in a row's length, which a small network learns poorly from many columns."""
    if view.numbers.shape[1] < 2:
        return view.inputs
    return torch.cat([view.inputs, centred_scores(view.numbers.square().sum(1, keepdim=True))], 1)


@dataclass(frozen=True)
class _Network:
    """One critic for each fold, with that fold's inputs ``x`` and ``y`` of all rows, and their held-out ``bound``."""

    critic: Separable
    weights: Tensor
    x: Tensor
    y: Tensor
    model: BaseModel
    bound: float

    @classmethod
    def fit(
        cls, name: str, inputs: FoldInputs, folds: Folds, random: Random, epochs: int = 20, max_steps: int = 2000
    ) -> "_Network":
        """It starts at the inputs' Gaussian, and some training rows decide when it stops."""
        steps = min(max_steps, math.ceil(epochs * folds.train_size / BATCH))
        with training():
            x, y = (torch.stack(part) for part in zip(*inputs, strict=True))
            critic = Separable(x.shape[2], y.shape[2])
            trains = [fold.train + index * x.shape[1] for index, fold in enumerate(folds)]
            weights = fit(critic, Contrastive(), x.flatten(0, 1), y.flatten(0, 1), trains, steps, True, random).weights
        model = BaseModel(name, list(map(Product, *critic.embed(weights, x, y))))
        return cls(critic, weights, x, y, model, model.held_out_bound(folds))

    def focused_inputs(self, folds: Folds, max_rows: int = 800) -> FoldInputs:
        """Each fold's inputs along the few directions that its score depends on: their active subspace.

        A network on many columns spends most of its rows on learning which to ignore. A second one is spared that.
        """
        count = min(max_rows, folds.train_size)
        with training():
            rows = torch.stack([fold.train[:count, None] for fold in folds])
            x = self.x.take_along_dim(rows, 1).requires_grad_()
            y = self.y.take_along_dim(rows, 1).requires_grad_()
            left, right = self.critic.embed(self.weights.clone(), x, y)
            slopes = torch.autograd.grad((left @ right.mT).log_softmax(2).diagonal(dim1=1, dim2=2).sum(), [x, y])
        return list(zip(_along(self.x, slopes[0]), _along(self.y, slopes[1]), strict=True))


def _along(inputs: Tensor, slopes: Tensor, min_share: float = 0.08, max_count: int = 6) -> Tensor:
    """Inputs (folds, n, d), with unit spread, on the axes whose squared slope is ``min_share`` of the steepest's."""
    if inputs.shape[2] < _MIN_FOCUSED_WIDTH:
        return inputs
    sizes, axes = torch.linalg.eigh(slopes.double().mT @ slopes.double())
    sizes = sizes.mean(0)
    count = int((sizes >= min_share * sizes[-1]).sum())
    projected = inputs @ axes[..., -min(count, max_count) :].float()
    return torch.nn.functional.normalize(projected, dim=1) * math.sqrt(inputs.shape[1])


def kernel_networks(screening: Screening, random: Random, max_rows: int = 100_000) -> Iterator[BaseModel]:
    """A network on kernel canonical variates (Bach and Jordan 2002), for a variable whose many columns move together.

    They find the classes of images, which no few linear directions separate. The network is trained only if their
    Gaussian comes near the best one. Their features take 3 kB a row and variable, hence ``max_rows``.
    """
    folds = screening.folds
    has_components = screening.compact != screening.plain
    if not has_components or folds.train_size < _MIN_NETWORK_ROWS or len(screening.x.continuous) > max_rows:
        return
    x = _kernel_features(screening.x, screening.plain.x, random)
    y = _kernel_features(screening.y, screening.plain.y, random)
    gaussian = GaussianFit.of("kernel variates", _kernel_variates(x, y, folds), folds)
    if gaussian.bound > max(_NEGLIGIBLE_NATS, 0.8 * screening.gaussian.bound):
        inputs = [(each.x, each.y) for each in gaussian.folds]
        yield _Network.fit("network on kernel variates", inputs, folds, random).model


def _kernel_features(
    variable: Variable, view: View, random: Random, max_landmarks: int = 800, max_components: int = 32
) -> Tensor:
    """Nearly white features (n, landmarks): Gaussian kernels at random rows, along the leading principal axes."""
    points = view.inputs
    if not variable.is_discrete:
        points = z_scores(variable.continuous).clamp(-MAX_Z_SCORE, MAX_Z_SCORE).float()
    points = points - points.mean(0)
    points = points @ principal_axes(points)[1][:, :max_components].float()
    count = min(max_landmarks, len(points) // 4)
    distances = torch.cdist(points, points[random.permutation(len(points))[:count]]).square_()
    # The bandwidth goes by the squared distance within which a typical row has a tenth of the landmarks.
    reach = distances[:max_landmarks].quantile(0.1, dim=1).median()
    squared_bandwidth = 0.35 * reach.clamp(min=1e-5 * float(distances.mean()))
    features = (-distances / squared_bandwidth).clamp_(min=-30).exp_()
    features /= features.sum(1, keepdim=True).sqrt()
    features -= features.mean(0)
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    # The ridge halves the weight of the feature that is 30% of the way down the spectrum.
    ridge = variances[-1 - int(0.3 * count)].clamp(min=1e-5 * float(variances[-1]))
    return features @ (axes / (variances.clamp(min=0) + ridge).sqrt())


def _kernel_variates(x: Tensor, y: Tensor, folds: Folds, min_share: float = 0.6) -> list[LowRankGaussian]:
    """Each fold's leading pairs: those whose held-out correlation is ``min_share`` of the best one's."""
    fits = [_leave_one_out_variates(x, y, fold.train) for fold in folds]
    held_out = [
        torch.cosine_similarity(u[fold.test], v[fold.test], 0) for (u, v), fold in zip(fits, folds, strict=True)
    ]
    correlations = torch.stack(held_out).mean(0).clamp(0, 0.995)
    kept = correlations >= min_share * correlations.max()
    return [LowRankGaussian(u[:, kept], v[:, kept], correlations[kept].double()) for u, v in fits]


def _leave_one_out_variates(x: Tensor, y: Tensor, train: Tensor, count: int = 12) -> tuple[Tensor, Tensor]:
    """Canonical variates of white features. A training row gets those that it would have if it were left out."""
    cross = x[train].T @ y[train] / len(train)
    squares, right = torch.linalg.eigh(cross.T @ cross)
    sizes = squares[-count:].flip(0).clamp(min=1e-5).sqrt()
    right = right[:, -count:].flip(1)
    u = x @ (cross @ right / sizes)
    v = y @ right
    own_of_u = x[train].square().sum(1, keepdim=True) * v[train] / (len(train) * sizes)
    own_of_v = y[train].square().sum(1, keepdim=True) * u[train] / (len(train) * sizes)
    u[train] -= own_of_u
    v[train] -= own_of_v
    return z_scores(u), z_scores(v)


ALL_FAMILIES: tuple[Family, ...] = (gaussians, grids, mixtures, trees, networks, kernel_networks)
QUICK_FAMILIES: tuple[Family, ...] = (gaussians, grids, trees)
