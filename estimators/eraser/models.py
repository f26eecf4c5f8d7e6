"""Classifiers in closed form, each with a prediction for every row from the folds that it is not in.

There are two: ridge regression of the class indicators on Gaussian bumps, which approximates a kernel machine (Williams
and Seeger 2001), and a Gaussian for each class. A fold's model comes from sums over the other folds, so all folds
together cost little more than one fit. ``Classifier`` combines the two into calibrated probabilities.

Example:
    >>> import torch
    >>> from depbench.core.randomness import Random
    >>> random = Random(0, dtype=torch.float32)
    >>> x, new = random.normal(600, 2), random.normal(600, 2)
    >>> classifier = Classifier.fit(x, (x.prod(1) > 0).long(), torch.arange(600) % 5, random)
    >>> bool((classifier(new).argmax(1) == (new.prod(1) > 0)).float().mean() > 0.9)
    True
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from depbench.core.randomness import Random

MIN_EXPONENT = -30.0  # Below this, products of exponentials are denormal numbers, which are slow.
TINY = 1e-12


class Fitted(nn.Module):
    """A module whose whole state is the tensors that it is made from: ``type(m)(**m.state_dict())`` is a copy."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.clone(memory_format=torch.contiguous_format))


def squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    """(n, d) and (m, d) to (n, m)."""
    squares = rows.square().sum(1, keepdim=True) + others.square().sum(1)
    return torch.addmm(squares, rows, others.T, alpha=-2).clamp(min=0)


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (d,), largest first, and their axes as columns (d, d)."""
    precise = centred.double()
    variances, axes = torch.linalg.eigh(precise.T @ precise / len(precise))
    return variances.flip(0).clamp(min=0).to(centred), axes.flip(1).to(centred)


class Bumps(NamedTuple):
    """Features whose inner products approximate the kernel 1 + ⟨a, b⟩ + exp(−‖a − b‖² / width).

    The rows are to be centred, with a total variance of 1.
    """

    centres: Tensor
    width: Tensor
    mixing: Tensor

    @staticmethod
    def fit(rows: Tensor, count: int, random: Random) -> "Bumps":
        """Bumps on ``count`` random rows, each wide enough to reach an eighth of the others."""
        centres = rows[random.permutation(len(rows))[:count]]
        distances = squared_distances(centres, centres)
        width = distances.kthvalue(len(centres) // 8 + 1).values.mean().clamp(min=1e-3)
        identity = torch.eye(len(centres), dtype=torch.float64, device=rows.device)
        root = torch.linalg.cholesky((-distances / width).double().exp() + 1e-2 * identity)
        mixing = torch.linalg.solve_triangular(root, identity, upper=False).T
        return Bumps(centres, width, mixing.to(rows))

    def __call__(self, rows: Tensor) -> Tensor:
        bumps, others = bump_features(rows, self.centres, self.width).tensor_split([len(self.centres)], 1)
        return torch.cat([bumps @ self.mixing, others], 1)

    def regression(self, weights: Tensor) -> dict[str, Tensor]:
        """What a fitted regression must store: its ``weights`` act on ``bump_features``, and need no mixing."""
        of_bumps, others = weights.tensor_split([len(self.centres)])
        return {"centres": self.centres, "width": self.width, "weights": torch.cat([self.mixing @ of_bumps, others])}


def bump_features(rows: Tensor, centres: Tensor, width: Tensor) -> Tensor:
    """A Gaussian bump at each centre, the rows themselves, and a constant."""
    exponents = -squared_distances(rows, centres) / width
    return with_intercept(torch.cat([exponents.clamp(min=MIN_EXPONENT).exp(), rows], 1))


def with_intercept(features: Tensor) -> Tensor:
    """With a last column that is constant, and large enough for a ridge to leave it alone."""
    return torch.cat([features, torch.full_like(features[:, :1], 10.0)], 1)


def ridge_fits(features: Tensor, targets: Tensor, folds: Tensor, ridges: Sequence[float]) -> tuple[Tensor, Tensor]:
    """For each ridge, the weights (ridges, f, k) from all rows, and the out-of-fold predictions (ridges, n, k)."""
    members = [folds == fold for fold in folds.unique()]
    parts = [features[rows].double() for rows in members]
    grams = torch.stack([part.T @ part for part in parts])
    products = torch.stack([part.T @ targets[rows].double() for part, rows in zip(parts, members, strict=True)])
    penalties = torch.stack([ridge * torch.eye(features.shape[1]).to(grams) for ridge in ridges])

    def solved(gram: Tensor, product: Tensor) -> Tensor:
        return torch.cholesky_solve(product, torch.linalg.cholesky(gram + penalties))

    gram, product = grams.sum(0), products.sum(0)
    held_out = features.new_empty(len(ridges), *targets.shape)
    for fold, rows in enumerate(members):
        held_out[:, rows] = (parts[fold] @ solved(gram - grams[fold], product - products[fold])).to(features)
    return solved(gram, product).to(features), held_out


class Gaussians(NamedTuple):
    """A Gaussian for each of k classes: ``means`` (k, r), and ``roots`` (k, r, r) that whiten its rows."""

    means: Tensor
    roots: Tensor

    @staticmethod
    def fit(rows: Tensor, labels: Tensor, classes: int, shrinkage: float = 2.0) -> "Gaussians":
        """Each covariance borrows ``shrinkage`` rows a column from the pooled one, scaled to the class's own size.

        The columns are to have about unit variance. One more row at the origin gives an absent class a Gaussian too.
        """
        width = rows.shape[1]
        members = [rows[labels == label] for label in range(classes)]
        counts = rows.new_tensor([len(own) + 1 for own in members])[:, None, None]
        means = torch.stack([own.sum(0) for own in members]) / counts[:, 0]
        centred = [own - mean for own, mean in zip(members, means, strict=True)]
        identity = torch.eye(width).to(rows)
        scatters = torch.stack([own.T @ own for own in centred]) + identity
        pooled = scatters.sum(0) / counts.sum()
        sizes = (scatters * identity).sum((1, 2), keepdim=True) / counts / pooled.trace()
        borrowed = shrinkage * width
        covariances = (scatters + borrowed * sizes * pooled) / (counts + borrowed) + 1e-4 * identity
        roots = torch.linalg.solve_triangular(torch.linalg.cholesky(covariances), identity, upper=False)
        return Gaussians(means, roots.mT)

    def __call__(self, rows: Tensor) -> Tensor:
        """The log-densities (n, k), less their mean over the classes."""
        squares = [((rows - mean) @ root).square().sum(1) for mean, root in zip(*self, strict=True)]
        log_densities = self.roots.diagonal(dim1=1, dim2=2).log().sum(1) - torch.stack(squares, 1) / 2
        return log_densities - log_densities.mean(1, keepdim=True)


def held_out_densities(rows: Tensor, labels: Tensor, classes: int, folds: Tensor) -> Tensor:
    """What ``Gaussians`` of the other folds give each row: (n, classes)."""
    found = rows.new_empty(len(rows), classes)
    for fold in folds.unique():
        is_held_out = folds == fold
        found[is_held_out] = Gaussians.fit(rows[~is_held_out], labels[~is_held_out], classes)(rows[is_held_out])
    return found


class Classifier(Fitted):
    """Probabilities (n, k) of the classes, from centred rows (n, d) with a total variance of about 1.

    A row that it was fitted on, or one within rounding of it, gets the prediction of the other folds. The map that uses
    these probabilities is tuned to their errors on new rows. With the surer ones that a model gives its own rows, it
    would overshoot, and write s back into the very rows that it was fitted on.
    """

    view: Tensor
    centres: Tensor
    width: Tensor
    weights: Tensor
    leading: Tensor
    means: Tensor
    roots: Tensor
    slopes: Tensor
    offsets: Tensor
    sketching: Tensor
    sketches: Tensor
    held_out: Tensor

    @staticmethod
    def fit(
        rows: Tensor,
        labels: Tensor,
        folds: Tensor,
        random: Random,
        bumps: int = 512,
        ridges: Sequence[float] = (0.003, 0.03, 0.2, 1.0),
        max_leading: int = 64,
    ) -> "Classifier":
        """From labels (n,) that are numbered from 0, and the fold (n,) of each row."""
        indicators = one_hot(labels).to(rows)
        classes = indicators.shape[1]
        variances, axes = principal_axes(rows)
        # The largest axes are shrunk to a few times the average, or they would be all that distances see.
        view = axes * (variances + 3 * variances.mean()).rsqrt()
        view /= (rows @ view).var(0).sum().sqrt().clamp(min=TINY)
        features = Bumps.fit(rows @ view, bumps, random)
        weights, regressed = ridge_fits(features(rows @ view), indicators, folds, ridges)
        best = (regressed - indicators).square().sum((1, 2)).argmin()

        leading = (axes * (variances + 1e-6).rsqrt())[:, :max_leading]
        densities = held_out_densities(rows @ leading, labels, classes, folds)
        scores = _scores(regressed[best], densities)
        slopes, offsets = _calibration(scores, labels)

        sketching = random.normal(rows.shape[1], 8)
        sketches = rows @ sketching
        order = sketches[:, 0].argsort()
        return Classifier(
            view=view,
            **features.regression(weights[best]),
            leading=leading,
            **Gaussians.fit(rows @ leading, labels, classes)._asdict(),
            slopes=slopes,
            offsets=offsets,
            sketching=sketching,
            sketches=sketches[order],
            held_out=(scores @ slopes + offsets).softmax(1)[order],
        )

    def forward(self, rows: Tensor) -> Tensor:
        regressed = bump_features(rows @ self.view, self.centres, self.width) @ self.weights
        densities = Gaussians(self.means, self.roots)(rows @ self.leading)
        probabilities = (_scores(regressed, densities) @ self.slopes + self.offsets).softmax(1)
        is_known, places = self._recognised(rows.detach())
        # The difference is a constant, so that a gradient still reaches a known row.
        return probabilities + is_known[:, None] * (self.held_out[places] - probabilities).detach()

    def _recognised(self, rows: Tensor, window: int = 16, tolerance: float = 1e-3) -> tuple[Tensor, Tensor]:
        """Whether each row is a fitted one, and its place among them. They are sorted by their first projection."""
        sketches = rows @ self.sketching
        middle = torch.searchsorted(self.sketches[:, 0].contiguous(), sketches[:, 0].contiguous())
        near = middle[:, None] + torch.arange(-window, window, device=rows.device)
        near = near.clamp(0, len(self.sketches) - 1)
        gaps, nearest = (self.sketches[near] - sketches[:, None]).abs().mean(2).min(1)
        return gaps < tolerance, near.gather(1, nearest[:, None])[:, 0]


def _scores(regressed: Tensor, log_densities: Tensor) -> Tensor:
    """(n, 2k). A Gaussian's certainty grows without bound in its tails, so it is compressed."""
    return torch.cat([4 * regressed, log_densities.log_softmax(1).clamp(min=-8) / 2], 1)


def _calibration(scores: Tensor, labels: Tensor, ridge: float = 2.0) -> tuple[Tensor, Tensor]:
    """The slopes (2k, k) and offsets (k,) of a softmax regression.

    Each model has one slope for a class's own score. Those for the other classes' scores, which help where classes are
    ordered or alike, are held back by the ridge.
    """
    classes = scores.shape[1] // 2
    with torch.inference_mode(False), torch.enable_grad():
        scores, labels = scores.clone(), labels.clone()  # The caller's may be inference tensors.
        identity = torch.eye(classes).to(scores)
        own = scores.new_tensor([1.0, 0.0]).requires_grad_()
        others = scores.new_zeros(2 * classes, classes, requires_grad=True)
        offsets = scores.new_zeros(classes, requires_grad=True)
        optimizer = torch.optim.LBFGS([own, others, offsets], max_iter=30, line_search_fn="strong_wolfe")

        def slopes() -> Tensor:
            return torch.kron(own[:, None], identity) + others / classes

        def loss() -> Tensor:
            optimizer.zero_grad()
            penalty = ridge * others.square().sum() / classes + 0.5 * own.square().sum()
            value = cross_entropy(scores @ slopes() + offsets, labels) + penalty / len(labels)
            value.backward()
            return value

        optimizer.step(loss)
        return slopes().detach(), offsets.detach()
