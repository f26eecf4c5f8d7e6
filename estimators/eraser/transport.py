"""Moving each class of s onto the distribution of all rows, without being told a row's class.

Each step finds, for every class c, a displacement v_c(z) that takes its rows towards the others. A row z then moves by

    Σ_c p(c | x) v_c(z),

where p comes from a classifier that did not see the row. That is the direction in which I(z; s) falls fastest, among
maps of x alone. The steps go from coarse to fine:

1. **Affine steps** equalise the means and then the covariances of the classes, as optimal transport between Gaussians
   would, to first order.
2. **Local steps** share the rows out among some centres, by a Gaussian kernel, and equalise the means of the classes
   at each. As the kernel narrows, that reaches skew, clusters and curved surfaces.

Without the affine steps no row moves much further than the widest kernel. That removes what is cheap to remove, and
leaves the rest.

Example:
    >>> import torch
    >>> from depbench.core.randomness import Random
    >>> random = Random(0, dtype=torch.float32)
    >>> s = torch.arange(1000) % 2
    >>> z = random.normal(1000, 2) * (1 + 2 * s[:, None]) + 5 * s[:, None]
    >>> known = torch.eye(2)[s]
    >>> moved = Transport.fit(z, s, known, random)(z, known)
    >>> round(float(moved[s == 1].std() / moved[s == 0].std()), 1)
    1.0
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.randomness import Random
from depbench.estimators.eraser.models import MIN_EXPONENT, TINY, Fitted, squared_distances
from depbench.estimators.penalties.network import with_ones


class Transport(Fitted):
    """Moves rows (n, r), given their probabilities (n, k) of the classes.

    Attributes:
        matrices: (affine steps, k, r + 1, r): each class's displacement, as a function of a row and a constant 1.
        centres: (local steps, m, r).
        widths: (local steps,) of the kernel exp(−distance² / width).
        shifts: (local steps, k, m, r): each class's displacement at each centre.
    """

    matrices: Tensor
    centres: Tensor
    widths: Tensor
    shifts: Tensor

    @staticmethod
    def fit(
        rows: Tensor,
        labels: Tensor,
        probabilities: Tensor,
        random: Random,
        reach: float | None = None,
        local_steps: int = 10,
        max_centres: int = 128,
    ) -> "Transport":
        """Fit the steps in turn, each on the rows as the earlier ones left them.

        Args:
            reach: If given, there are no affine steps, and the first kernel's width is this share of the variance.
        """
        classes = probabilities.shape[1]
        # Differences finer than this are left to the noise that follows.
        blur = 0.04 * rows.var(0).mean() + TINY
        matrices = rows.new_zeros(3 if reach is None else 0, classes, rows.shape[1] + 1, rows.shape[1])
        for step, matrix in enumerate(matrices):
            matrix += _moment_step(rows, labels, classes, blur) if step else _mean_step(rows, labels, probabilities)
            rows = _moved(rows, probabilities, with_ones(rows), matrix)

        widest = None if reach is None else reach * rows.var(0).sum()
        steps = []
        for step in range(local_steps):
            centres, spacing = _centres(rows, min(max_centres, len(rows) // 4), random)
            finest = spacing / 4 + 2 * blur
            ratio = 4.0 if widest is None else max(1.0, float(widest / finest))
            width = finest * ratio ** max(0.0, 1 - 2 * step / local_steps)
            weights = _kernel_weights(rows, centres, width)
            shifts = _local_shifts(rows, labels, classes, weights)
            rows = _moved(rows, probabilities, weights, shifts)
            steps.append((centres, width, shifts))
        centres, widths, shifts = map(torch.stack, zip(*steps, strict=True))
        return Transport(matrices=matrices, centres=centres, widths=widths, shifts=shifts)

    def forward(self, rows: Tensor, probabilities: Tensor) -> Tensor:
        for matrix in self.matrices:
            rows = _moved(rows, probabilities, with_ones(rows), matrix)
        for centres, width, shifts in zip(self.centres, self.widths, self.shifts, strict=True):
            rows = _moved(rows, probabilities, _kernel_weights(rows, centres, width), shifts)
        return rows


def _moved(rows: Tensor, probabilities: Tensor, features: Tensor, coefficients: Tensor) -> Tensor:
    """Each class's displacement is ``features`` (n, f) times its ``coefficients`` (k, f, r)."""
    for probability, own in zip(probabilities.T, coefficients, strict=True):
        rows = rows.addcmul(probability[:, None], features @ own)
    return rows


def _kernel_weights(rows: Tensor, centres: Tensor, width: Tensor) -> Tensor:
    exponents = -squared_distances(rows, centres) / width
    return (exponents - exponents.amax(1, keepdim=True)).clamp(min=MIN_EXPONENT).softmax(1)


def _mean_step(rows: Tensor, labels: Tensor, probabilities: Tensor, ridge: float = 3e-3) -> Tensor:
    """The shifts that give all classes one mean, although rows are moved by their guessed classes: (k, r + 1, r).

    Guessing waters a shift down, so it is solved for. The ridge is for classes that the guesses cannot tell apart.
    """
    indicators = one_hot(labels, probabilities.shape[1]).to(rows)
    roots = indicators.mean(0).clamp(min=TINY).sqrt()
    contrasts = (indicators - indicators.mean(0)) / roots
    effects = contrasts.T @ (probabilities / roots) / len(rows)
    gaps = contrasts.T @ rows / len(rows)
    identity = torch.eye(len(roots)).to(rows)
    shifts = -torch.linalg.solve(effects.T @ effects + ridge * identity, effects.T @ gaps) / roots[:, None]
    shifts -= probabilities.mean(0) @ shifts
    return torch.cat([rows.new_zeros(len(roots), rows.shape[1], rows.shape[1]), shifts[:, None]], 1)


def _moment_step(rows: Tensor, labels: Tensor, classes: int, blur: Tensor) -> Tensor:
    """Each class's affine displacement towards the mean and the covariance C of all rows: (k, r + 1, r).

    Its matrix A solves A C + C A = C − C_class, which along the axes of C is a division.
    """
    mean = rows.mean(0)
    centred = rows - mean
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(rows))
    variances = variances.clamp(min=0) + blur
    white = centred @ axes / variances.sqrt()
    pooled = white.T @ white / len(rows)
    gains = variances.outer(variances).sqrt() / (variances[:, None] + variances)
    matrices = []
    for label in range(classes):
        is_own = labels == label
        excess = _credible_excess(white[is_own], pooled, len(rows))
        linear = -axes @ (excess * gains) @ axes.T
        constant = -centred[is_own].mean(0) - mean @ linear
        matrices.append(torch.cat([linear, constant[None]]))
    return torch.stack(matrices)


def _credible_excess(own: Tensor, pooled: Tensor, all_rows: int, caution: float = 0.7) -> Tensor:
    """A class's covariance less the pooled one. Beyond their ratio of sizes, that is shrunk by its share of noise.

    In many columns it is mostly sampling noise, and a map that followed it would write s into new rows. It is also kept
    within the range where a first-order step is right.
    """
    moments = own.T @ own / len(own)
    squares = own.square().sum(1)
    noise = (squares.square().mean() - moments.square().sum()) * (1 / len(own) - 1 / all_rows)
    excess = moments - pooled
    in_size = pooled * excess.trace() / pooled.trace().clamp(min=TINY)
    in_shape = excess - in_size
    trust = (1 - caution * noise / in_shape.square().sum().clamp(min=TINY)).clamp(0, 1)
    sizes, axes = torch.linalg.eigh(in_size + trust * in_shape)
    return axes * (2 - 2 * (1 + sizes).clamp(min=0.25).rsqrt()) @ axes.T


def _centres(rows: Tensor, count: int, random: Random) -> tuple[Tensor, Tensor]:
    """One round of k-means from random rows, and the mean squared distance from a row to its second nearest centre."""
    seeds = rows[random.permutation(len(rows))[:count]]
    members = one_hot(squared_distances(rows, seeds).argmin(1), count).to(rows)
    centres = (members.T @ rows + 0.01 * seeds) / (members.sum(0)[:, None] + 0.01)
    return centres, squared_distances(rows, centres).topk(2, largest=False).values[:, 1].mean()


def _local_shifts(rows: Tensor, labels: Tensor, classes: int, weights: Tensor, prior_rows: float = 5.0) -> Tensor:
    """At each centre, from each class's mean to that of all rows: (k, m, r). A few rows earn only a part of it."""
    members = [labels == label for label in range(classes)]
    counts = torch.stack([weights[is_own].sum(0) for is_own in members])[:, :, None]
    sums = torch.stack([weights[is_own].T @ rows[is_own] for is_own in members])
    means = sums.sum(0) / counts.sum(0).clamp(min=TINY)
    return (counts * means - sums) / (counts + prior_rows)
