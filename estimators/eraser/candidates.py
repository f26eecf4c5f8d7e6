"""The maps that an eraser tries.

A *family* is one way to turn a row into a code. Its *dial* then blurs that code, from not at all until nothing is left,
so that every family can reach any limit. A *candidate* is a family at one setting of its dial.

| Kind | The code | Where it wins |
|---|---|---|
| none | x itself | x is within the limit already |
| transport | The leading axes, with each class of s moved onto the others | s is strong, and is everywhere |
| local transport | The same, by short moves only | s is weak, or is tied to the large axes |
| projection | x without the directions in which the classes' means or spreads differ | s lies in a few directions |

The dial adds noise, or merges the rows into fewer and fewer clusters. Clusters suit tight classes, and rows that recur,
which noise cannot hide.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from scipy.cluster.hierarchy import fcluster, ward
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.randomness import Random
from depbench.estimators.eraser.leace import Leace
from depbench.estimators.eraser.maps import snapped
from depbench.estimators.eraser.models import TINY, principal_axes
from depbench.estimators.eraser.transport import Transport
from depbench.estimators.preprocessing import whitener

# The settings of the two dials. Noise is a multiple of the spread of a code's typical axis.
NOISES = (0.0, *(0.01 * 1.1**step for step in range(70)))
CLUSTERS = tuple(dict.fromkeys(round(512 / 1.15**step) for step in range(40)))


@dataclass(frozen=True, eq=False)
class Family:
    """One way to make a code.

    Attributes:
        axes: (f, r) from the features to the code.
        start: (n, r) every row's code before any transport, and ``end`` after it. The first ``fitted`` rows may be
            learned from.
        strength: How much of that way the rows go.
        is_clustered: Whether the dial makes clusters, or adds noise.
    """

    kind: str
    axes: Tensor
    start: Tensor
    end: Tensor
    fitted: int
    transport: Transport | None = None
    strength: float = 1.0
    is_clustered: bool = False

    @cached_property
    def signal(self) -> Tensor:
        return self.end if self.strength == 1 else self.start.lerp(self.end, self.strength)

    @cached_property
    def unit(self) -> float:
        """The spread of the axis on which a random part of the variance lies."""
        variances = self.signal[: self.fitted].var(0)
        return float((variances.square().sum() / variances.sum().clamp(min=TINY)).sqrt())

    @cached_property
    def most_moved(self) -> Tensor:
        """The directions (r, up to 3) in which the transport moves rows most. What it fails to remove lies there."""
        moves = (self.end - self.start)[: self.fitted]
        return principal_axes(moves)[1][:, : 3 if self.transport else 0]

    def candidates(self) -> list["Candidate"]:
        """From the one that keeps most to the one that keeps least."""
        if self.is_clustered:
            return [Candidate(self, clusters=count) for count in CLUSTERS if count <= self.fitted // 3]
        if self.kind == "none":
            return [Candidate(self)]
        # A transport can be undone, however hard that is to learn, so it needs some noise.
        return [Candidate(self, noise) for noise in NOISES if noise or self.transport is None]

    def centres(self, count: int) -> Tensor:
        """The means (up to count, r) of Ward's clusters."""
        rows, tree = self._tree
        members = one_hot(torch.from_numpy(fcluster(tree, count, "maxclust") - 1).long()).to(rows)
        return members.T @ rows / members.sum(0)[:, None]

    @cached_property
    def _tree(self, max_rows: int = 3000) -> tuple[Tensor, object]:
        rows = self.signal[: self.fitted : self.fitted // max_rows + 1]
        return rows, ward(rows.cpu().numpy())


class Candidate(NamedTuple):
    family: Family
    noise: float = 0.0
    clusters: int = 0

    @property
    def deviation(self) -> float:
        """The noise's standard deviation, in the units of the code."""
        return self.noise * self.family.unit

    def centres(self) -> Tensor:
        return self.family.centres(self.clusters) if self.clusters else self.family.signal[:0]

    def signal(self) -> Tensor:
        """Every row's code (n, r), before the noise."""
        return snapped(self.family.signal, self.centres())


class Shape(NamedTuple):
    """The code that a transport works on.

    Attributes:
        rank, tilt: How many axes of x it has, and how much the large ones are favoured.
        reach: That of a local transport.
        emphasis: A factor on the predictions of the labels to keep, which shields them from the noise.
    """

    rank: int
    tilt: float
    reach: float | None = None
    emphasis: float = 1.0


@dataclass(frozen=True)
class Families:
    """Fits the families.

    Attributes:
        features: (n, f) the ``width`` scaled columns of x, then the predictions of any labels to keep.
        labels: (fitted,) the classes of s of the first rows, which are the ones to learn from.
    """

    features: Tensor
    width: int
    labels: Tensor
    random: Random

    @property
    def _fitted(self) -> Tensor:
        return self.features[: len(self.labels)]

    def constant(self) -> Family:
        return self._linear("constant", torch.zeros_like(self.features[:1].T))

    def unchanged(self) -> Family:
        """x on its principal axes, which is how the probes expect a code."""
        _, axes = principal_axes(self._fitted[:, : self.width])
        return self._linear("none", torch.cat([axes, axes.new_zeros(self.features.shape[1] - self.width, self.width)]))

    def transport(self, probabilities: Tensor, shape: Shape) -> Family:
        """On the axes along which the rows of a class vary most. ``probabilities`` (n, k) are those of the classes."""
        of_labels = shape.emphasis * torch.eye(self.features.shape[1] - self.width).to(self.features)
        of_x = _weighted_axes(*self._axes_within_classes, shape.rank, shape.tilt)
        axes = torch.block_diag(of_x, of_labels).roll(len(of_labels), 1)  # The largest come first.
        start = self.features @ axes
        fitted = len(self.labels)
        transport = Transport.fit(start[:fitted], self.labels, probabilities[:fitted], self.random, shape.reach)
        kind = "transport" if shape.reach is None else "local transport"
        return Family(kind, axes, start, transport(start, probabilities), fitted, transport)

    def projections(self, tilted_rank: int = 64) -> Iterator[Family]:
        """Without the directions of the means, and then of the spreads too. Each whole, and cut to its leading axes."""
        centred = self._fitted - self._fitted.mean(0)
        leace = Leace.fit(centred, self.labels)
        of_means = torch.eye(centred.shape[1]).to(centred) - leace.readers @ leace.writers
        of_spreads = _spread_projection(centred @ of_means, self.labels, self.random)
        for projection in [of_means] if of_spreads is None else [of_means, of_means @ of_spreads]:
            remaining = principal_axes(centred @ projection)
            yield self._linear("projection", projection @ _weighted_axes(*remaining, self.width, 0.0))
            yield self._linear("projection", projection @ _weighted_axes(*remaining, min(tilted_rank, self.width), 0.5))

    @cached_property
    def _axes_within_classes(self) -> tuple[Tensor, Tensor]:
        members = one_hot(self.labels).to(self.features)
        x = self._fitted[:, : self.width]
        means = members.T @ x / members.sum(0)[:, None]
        return principal_axes(x - means[self.labels])

    def _linear(self, kind: str, axes: Tensor) -> Family:
        code = self.features @ axes
        return Family(kind, axes, code, code, len(self.labels))


def _weighted_axes(variances: Tensor, axes: Tensor, rank: int, tilt: float, min_variance: float = 2e-6) -> Tensor:
    """The first ``rank`` axes, each scaled by its spread to the power ``tilt``. One column of zeros if none varies.

    All axes get the same noise. So a tilt keeps the large ones sharp, and lets the many small ones fade. An axis
    under ``min_variance`` may be the rounding error of a direction that was projected out, and would bring that back.
    """
    rank = min(rank, int((variances > min_variance).sum()))
    if rank == 0:
        return torch.zeros_like(axes[:, :1])
    return axes[:, :rank] * (variances[:rank] / variances[0]) ** (tilt / 2)


def _spread_projection(centred: Tensor, labels: Tensor, random: Random, max_axes: int = 256) -> Tensor | None:
    """The matrix (f, f) that regresses out the directions in which the classes' spreads differ. None if there are none.

    A direction counts if it stands out from the strongest one for shuffled labels.
    """
    whitening = whitener(centred.T @ centred / len(centred))[:, -min(max_axes, len(centred) // 8) :]
    white = centred @ whitening
    differences, directions = _spread_differences(white, labels)
    by_chance, _ = _spread_differences(white, labels[random.permutation(len(labels))])
    readers = whitening @ directions[:, differences > 1.2 * by_chance[-1]]
    if readers.shape[1] == 0:
        return None
    writers = (centred @ readers).T @ centred / len(centred)
    return torch.eye(centred.shape[1]).to(centred) - readers @ writers


def _spread_differences(white: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, rising, and the eigenvectors of the mean of (C_class − C)² (Cook and Weisberg 1991)."""
    pooled = white.T @ white / len(white)
    total = torch.zeros_like(pooled)
    for label in labels.unique():
        own = white[labels == label]
        excess = own.T @ own / len(own) - pooled
        total += excess @ excess * len(own) / len(white)
    return torch.linalg.eigh(total)
