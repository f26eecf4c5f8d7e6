"""Latent classes, for two wide variables that show the same thing: two pictures of one object, two texts on one topic.

If x and y are independent given their classes, the density ratio is a small table between two classifiers:

    r(x, y) = Σ_kl P(k, l) × q(k | x) / q(k) × q(l | y) / q(l).

No class is ever seen, so the classifiers are found in three steps.

1. ``features`` describes each row twice. One description is its likeness to some other rows, smoothed over its nearest
   neighbours: classes tend to be clusters, and all rows show where those are, at no cost in pairs. The other is its
   principal components, for classes that differ in directions of little variance.
2. ``KernelPair`` finds the functions of those features that correlate across x and y (Bach and Jordan 2002).
   There is one fewer than there are classes.
3. Its ``fit`` gives the two classifiers on those variates, and the table, by maximum likelihood.

Where x and y have the same columns, as two embeddings from one encoder do, one description may serve both
(``shared_features``). Each row then teaches both classifiers, which is worth twice the rows.

Several such pairs side by side have as many classes as the product of theirs, which no sample could learn. So
``independent_parts`` first splits a variable's columns. Each pair of parts gets a model, and the ensemble adds them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.nn.functional import pad

from depbench.core.randomness import Random
from depbench.estimators.auto.estimate.views import principal_components
from depbench.estimators.models.features import cluster_centres
from depbench.estimators.models.validation import Fold, Folds
from depbench.estimators.neural.fitting import training
from depbench.estimators.preprocessing import z_scores

# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -20
# Neighbours are searched among so many coordinates.
_MAX_SEARCHED_WIDTH = 48


def independent_parts(scores: Tensor, max_count: int = 6, over_chance: float = 2.0, work: float = 4e8) -> list[Tensor]:
    """The column numbers of each large set of columns that is unrelated to the others; none, unless there are two.

    Two columns are related if they or their sizes correlate. Sets are joined for as long as the mean of those squared
    correlations is ``over_chance`` times what independence gives.
    """
    width = scores.shape[1]
    rows = min(len(scores), max(500, int(work / width**2)))
    both = z_scores(torch.cat([scores[:rows], scores[:rows].abs()], 1))
    # The cap keeps two rare values that meet in one row from joining two sets.
    statistics = ((both.T @ both).square_() / rows).clamp_(max=25).view(2, width, 2, width).mean((0, 2))
    merges = linkage(squareform(25 - statistics.numpy(), checks=False), "average")
    labels = torch.from_numpy(fcluster(merges, 25 - over_chance, "distance")).long()
    sizes, largest = labels.bincount().sort(descending=True, stable=True)
    large = largest[sizes >= max(4, width / (2 * max_count))][:max_count]
    return [(labels == label).nonzero()[:, 0] for label in large] if len(large) > 1 else []


class Features(NamedTuple):
    """Uncorrelated ``columns`` (n, k) and their ``variances``, from the largest down: from smooth to rough."""

    columns: Tensor
    variances: Tensor

    @classmethod
    def of(cls, columns: Tensor) -> "Features":
        centred = columns - columns.mean(0)
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        return cls(centred @ axes.flip(1), variances.flip(0))

    def whitened(self, count: int) -> Tensor:
        """The first ``count`` at about unit variance. A ridge fades out the rest."""
        ridge = self.variances[min(count, len(self.variances) - 1)].clamp(min=1e-5 * float(self.variances[0]) + 1e-30)
        is_kept = self.variances >= min(0.15 * ridge, self.variances[0])
        return self.columns[:, is_kept] / (self.variances[is_kept] + ridge).sqrt()


def features(columns: Tensor, random: Random, max_components: int = 160, sampled_rows: int = 1500) -> list[Features]:
    """Of kernels, and linear.

    A column is scaled by its range, which takes out units and leaves pixels as they are.
    """
    ends = columns[:sampled_rows].quantile(columns.new_tensor([0.001, 0.999]), dim=0)
    points = ((columns.clamp(*ends) - ends[0]) / ends.diff(dim=0)).nan_to_num_(0.0).float()
    points -= points.mean(0)
    if points.shape[1] <= _MAX_SEARCHED_WIDTH:
        return [_kernel_features(_weighted_by_smoothness(points, random), random), Features.of(points)]
    components = principal_components(points, min(max_components, *points.shape), random)
    return [_kernel_features(components[:, :_MAX_SEARCHED_WIDTH], random), Features.of(components)]


def shared_features(x: Tensor, y: Tensor, random: Random) -> tuple[list[Features], list[Features]]:
    """The same ``features`` for x and for y, from the rows of both together."""
    both = features(torch.cat([x - x.mean(0), y - y.mean(0)]), random)
    of_x = [each._replace(columns=each.columns[: len(x)]) for each in both]
    of_y = [each._replace(columns=each.columns[len(x) :]) for each in both]
    return of_x, of_y


def _kernel_features(
    points: Tensor, random: Random, max_landmarks: int = 300, bandwidth: float = 0.8, smoothings: int = 4
) -> Features:
    """Gaussian kernels at random rows, averaged so many times over each row's neighbours."""
    count = min(max_landmarks, len(points) // 4)
    distances = torch.cdist(points, points[random.permutation(len(points))[:count]]).square_()
    # The bandwidth goes by the squared distance within which a typical row has a tenth of the landmarks.
    reach = distances[:max_landmarks].quantile(0.1, dim=1).median().clamp(min=1e-5 * float(distances.mean()))
    kernels = (-distances / (bandwidth * reach)).clamp_(min=_MIN_EXPONENT).exp_()
    kernels /= kernels.sum(1, keepdim=True).sqrt()
    average = _neighbour_average(points, random)
    smoothed = kernels.numpy()
    for _ in range(smoothings):
        smoothed = average @ smoothed
    return Features.of(torch.from_numpy(smoothed))


def _weighted_by_smoothness(points: Tensor, random: Random, sampled_rows: int = 1500) -> Tensor:
    """Each column by how little it changes between neighbours. One of noise changes as much as between any two rows."""
    sample = z_scores(points[random.permutation(len(points))[:sampled_rows]])
    average = _neighbour_average(sample, random)
    smoothness = torch.from_numpy(average @ (average @ sample.numpy())).std(0)
    return z_scores(points) * smoothness.square()


def _neighbour_average(points: Tensor, random: Random, count: int = 8, max_searched: int = 5000) -> csr_array:
    """The sparse matrix (n, n) that averages over each row's near rows, and over those that it is near to."""
    rows = len(points)
    # In random order, so that a tie is not settled by the row's number, which x and y share.
    searched = random.permutation(rows)[:max_searched]
    found = [torch.cdist(batch, points[searched]).topk(count + 1, largest=False) for batch in points.split(500)]
    distances = torch.cat([each.values for each in found])
    neighbours = searched[torch.cat([each.indices for each in found])]
    distances[:, 0] = distances[:, 1]  # The nearest is the row itself, which counts as one more neighbour.
    scales = distances[:, count // 2].clamp(min=1e-6)
    weights = (-2 * distances.square() / (scales[:, None] * scales[neighbours])).clamp_(min=_MIN_EXPONENT).exp_()
    starts = np.arange(0, weights.numel() + 1, count + 1)
    links = csr_array((weights.flatten().numpy(), neighbours.flatten().numpy(), starts), shape=(rows, rows))
    links = links + links.T
    return links.multiply(1 / links.sum(1)[:, None]).tocsr()


class KernelPair(NamedTuple):
    """White features of x and y.

    Attributes:
        is_shared: Whether both have the same features, and are to have the same variates.
        rank: How many variates correlate on held-out rows.
        strength: The sum of the squares of those correlations.
    """

    x: Tensor
    y: Tensor
    is_shared: bool
    rank: int = 0
    strength: float = 0.0

    @classmethod
    def best(
        cls,
        x: Sequence[Features],
        y: Sequence[Features],
        folds: Folds,
        is_shared: bool = False,
        counts: Sequence[int] = (15, 40, 120),
    ) -> "KernelPair":
        """Of each kind of features, and so many of them. A weak dependence can bear only a few."""
        pairs = [
            cls(of_x.whitened(count), of_y.whitened(count), is_shared).tested(folds)
            for of_x, of_y in zip(x, y, strict=True)
            for count in counts
        ]
        return max(pairs, key=lambda pair: pair.strength)

    def tested(self, folds: Folds, max_rank: int = 40, min_share: float = 0.35) -> "KernelPair":
        """A variate counts if it has ``min_share`` of the best correlation, which must be well beyond chance."""
        held_out = []
        for fold in folds:
            u, v = self.variates(fold.train, min(max_rank, self.x.shape[1], self.y.shape[1]))
            held_out.append(torch.cosine_similarity(u[fold.test], v[fold.test], 0))
        correlations = torch.stack(held_out).mean(0)
        best = float(correlations.max())
        rows = sum(len(fold.test) for fold in folds)
        error = 1 / math.sqrt(rows)
        # Two held-out rows of different folds each train the other's model, so their chance likeness counts twice.
        by_chance = 4 * error * math.sqrt(1 + rows / len(self.x))
        kept = correlations[(correlations > max(2 * error, min_share * best)) & (best > by_chance)]
        return self._replace(rank=len(kept), strength=float(kept.square().sum()))

    def variates(self, train: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Canonical variates (n, count). A training row gets those that it would have if it were left out."""
        return (_shared_variates if self.is_shared else _own_variates)(self.x, self.y, train, count)

    def fit(self, fold: Fold, random: Random, max_rows: int = 8000) -> "LatentClasses":
        return _fit_latent_classes(*self.variates(fold.train, self.rank), fold.train[:max_rows], random)


def _shared_variates(x: Tensor, y: Tensor, train: Tensor, count: int) -> tuple[Tensor, Tensor]:
    cross = x[train].T @ y[train] / len(train)
    sizes, axes = torch.linalg.eigh(cross + cross.T)
    totals = len(train) * sizes[-count:].clamp(min=1e-2)
    u = x @ axes[:, -count:]
    v = y @ axes[:, -count:]
    between = (x[train] * y[train]).sum(1, keepdim=True)
    own_of_u = (x[train].square().sum(1, keepdim=True) * v[train] + between * u[train]) / totals
    own_of_v = (y[train].square().sum(1, keepdim=True) * u[train] + between * v[train]) / totals
    u[train] -= own_of_u
    v[train] -= own_of_v
    return z_scores(u), z_scores(v)


def _own_variates(x: Tensor, y: Tensor, train: Tensor, count: int) -> tuple[Tensor, Tensor]:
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


@dataclass(frozen=True)
class LatentClasses:
    """The critic T = log left(x) · right(y), from two positive matrices (n, classes)."""

    left: Tensor
    right: Tensor

    def __call__(self, blocks: Tensor) -> Tensor:
        return (self.left[blocks] @ self.right[blocks].mT).log_()


def _fit_latent_classes(
    u: Tensor, v: Tensor, train: Tensor, random: Random, spare_classes: int = 3, steps: int = 40, ridge: float = 0.25
) -> LatentClasses:
    """Two softmax classifiers of the variates (n, rank) and their table, from a start at the variates' clusters."""
    count = min(u.shape[1] + spare_classes, len(train))
    inputs = pad(torch.stack([u.T, v.T]), (0, 0, 0, 1), value=1.0)
    seen = inputs[..., train]
    points = (u[train] + v[train])[:2000] / 2
    seeds, _ = kmeans_plusplus(points.numpy(), count, random_state=random.seed())
    centres = cluster_centres(points, torch.from_numpy(seeds))
    nearest_centre = 0.7 * torch.column_stack([centres, -0.5 * centres.square().sum(1)])
    start = torch.cat([nearest_centre.flatten().repeat(2), 3 * torch.eye(count, dtype=torch.float32).flatten()])

    def factors(parameters: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        classifiers, table = parameters.split([2 * nearest_centre.numel(), count**2])
        logits = classifiers.view(2, count, -1) @ rows
        chances = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=_MIN_EXPONENT).softmax(1)
        left, right = chances / chances.mean(2, keepdim=True)
        return table.softmax(0).view(count, count) @ left, right

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        left, right = factors(parameters, seen.clone())
        loss = -(left * right).sum(0).log().mean() + ridge * (parameters - start.clone()).square().sum() / len(train)
        return float(loss.detach()), torch.autograd.grad(loss, parameters)[0].double().numpy()

    with training():
        best = minimize(
            loss_and_gradient, start.double().numpy(), jac=True, method="L-BFGS-B", options={"maxfun": steps}
        )
    left, right = factors(torch.from_numpy(best.x).float(), inputs)
    return LatentClasses(left.T.contiguous(), right.T.contiguous())
