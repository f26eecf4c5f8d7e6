"""Ways to look at one side. None reads the other side, so all may be made from all rows."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable, joint_codes
from depbench.estimators.models.margins import standard_scores
from depbench.estimators.ranks import mid_ranks

# Rarer labels are merged. What a merged label tells is lost, so the bound still holds.
MOST_LABELS = 400
# A side is wide from here on. Then its few directions of large variance are a view of their own, if it has any.
_WIDE = 16
_MOST_PRINCIPAL = 24
_LARGEST_SCORE = 6.0
# A direction stands out if its variance is so many times the largest that independent columns would show.
_ABOVE_NOISE = 1.2
# Sources are sought among so many directions at most, with so many rows for each, and from a bounded sample.
_MOST_SOURCES = 64
_ROWS_PER_SOURCE = 20
_UNMIXED_ROWS = 20_000
_UNMIXING_STEPS = 100
# A direction with under this share of the largest variance is rounding.
_LEAST_VARIANCE_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class View:
    """A side as ``numbers`` (n, a), each about standard normal, and the codes of its discrete ``labels`` (n, b).

    A rating is among both.
    """

    name: str
    numbers: Tensor
    labels: Tensor
    is_principal: bool = False

    @cached_property
    def inputs(self) -> Tensor:
        """The numbers, then centred indicators of the labels."""
        parts = [self.numbers]
        for column in self.labels.T:
            indicators = torch.nn.functional.one_hot(column).float()
            if indicators.shape[1] == 2:
                indicators = 2 * indicators[:, 1:]
            parts.append(indicators - indicators.mean(0))
        return torch.cat(parts, 1)

    @cached_property
    def columns(self) -> Tensor:
        """The numbers, then the codes in normal scores: one column for each."""
        return torch.cat([self.numbers, tied_scores(self.labels)], 1)

    @property
    def width(self) -> int:
        return self.numbers.shape[1] + self.labels.shape[1]


def column_ranks(columns: Tensor) -> Tensor:
    """``mid_ranks`` of numbers or codes (n, d)."""
    return mid_ranks(columns.T.double()).T.contiguous()


def tied_scores(columns: Tensor) -> Tensor:
    """Centred normal scores in float32. Equal values stay equal."""
    scores = torch.special.ndtri(column_ranks(columns))
    return (scores - scores.mean(0)).float()


def unit_scores(columns: Tensor) -> Tensor:
    """Z-scores in the columns' own precision. Unlike ``standard_scores``, it takes a constant column, as zeros."""
    return torch.nn.functional.normalize(columns - columns.mean(0), dim=0) * math.sqrt(len(columns))


def common_labels(codes: Tensor, most: int = MOST_LABELS) -> Tensor:
    """Codes (n,) renumbered from 0, with all but the commonest merged into one."""
    codes = joint_codes(codes[:, None])
    counts = codes.bincount()
    if len(counts) <= most:
        return codes
    places = counts.argsort(descending=True, stable=True).argsort()
    return places[codes].clamp(max=most - 1)


def views(side: Variable, random: Random) -> list[View]:
    """The columns as they are. Then, where they exist, its independent sources and its principal components."""
    labels = side.discrete.clone()
    for column in labels.T:
        column.copy_(common_labels(column))
    is_rating = ~side.is_text & (labels.amax(0) > 1)
    scores = tied_scores(torch.cat([side.continuous, side.discrete_values[:, is_rating]], 1))
    found = [View("columns", scores, labels)]
    sources = _sources(side.continuous, random)
    if sources is not None:
        sources = _with_ties_of(side.continuous, sources)
        found.append(View("sources", tied_scores(sources), labels))
    principal = _principal(scores)
    if principal is not None:
        principal = _with_ties_of(scores, principal)
        # Only scaled, since ranks would bend the linear relations among them.
        components = standard_scores(principal).clamp(-_LARGEST_SCORE, _LARGEST_SCORE).float()
        found.append(View("principal components", components, labels, is_principal=True))
    return found


def _with_ties_of(columns: Tensor, projected: Tensor) -> Tensor:
    """``projected``, with one value for all the rows that are equal in ``columns``.

    A matrix product rounds a row by its place in the matrix. Ranks would turn that into a code for the row's number,
    which both sides share, so independent sides would seem dependent.
    """
    _, firsts, groups = np.unique(columns.numpy(), axis=0, return_index=True, return_inverse=True)
    return projected[firsts[groups.ravel()]]


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances from the largest down, and the components (n, k) that have them."""
    centred = centred.double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > _LEAST_VARIANCE_SHARE * variances[-1]
    return variances[kept].flip(0), centred @ axes[:, kept].flip(1)


def _principal(scores: Tensor) -> Tensor | None:
    """The components that stand out from the Marchenko–Pastur law of independent columns."""
    rows, width = scores.shape
    if width < _WIDE:
        return None
    variances, components = principal_axes(scores)
    noise = variances.median() * (1 + (width / rows) ** 0.5) ** 2
    count = min(_MOST_PRINCIPAL, int((variances > _ABOVE_NOISE * noise).sum()))
    return components[:, :count] if count else None


def _sources(columns: Tensor, random: Random) -> Tensor | None:
    """Independent components (Hyvärinen 1999). They undo a rotation of bent columns, which normal scores cannot."""
    rows, width = columns.shape
    if width < 2:
        return None
    variances, components = principal_axes(standard_scores(columns))
    count = min(len(variances), _MOST_SOURCES, rows // _ROWS_PER_SOURCE)
    if count < 2:
        return None
    white = (components / variances.sqrt())[:, :count].float().numpy()
    unmixing = FastICA(whiten=False, max_iter=_UNMIXING_STEPS, random_state=random.seed())
    with warnings.catch_warnings():
        # Gaussian columns have no sources, and any rotation serves.
        warnings.simplefilter("ignore", ConvergenceWarning)
        unmixing.fit(white[random.permutation(rows)[:_UNMIXED_ROWS].numpy()])
    return torch.from_numpy(unmixing.transform(white))
