"""Views: one variable in several coordinate systems, since each base model finds dependence only in some.

- **Columns**: each column's normal scores, and the codes of the categorical ones.
- **Sources**: independent components (Hyvärinen 1999). They undo a rotation of non-Gaussian columns, which normal
  scores cannot.
- **Principal components**: of a wide variable, the few directions whose variance stands out from noise.

No view reads the other variable, so all may be made from all rows without leaking into a held-out score.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable, joint_codes
from depbench.estimators.models.features import with_ties_of
from depbench.estimators.preprocessing import Whitening, normal_scores, z_scores

# Rarer categories are merged. What a merged one tells is lost, so the bound still holds.
MAX_CATEGORIES = 400
# Z-scores that are not ranked are clipped to this.
MAX_Z_SCORE = 6.0


@dataclass(frozen=True, eq=False)
class View:
    """A variable as ``numbers`` (n, a), each about standard normal, and the ``codes`` (n, b) of its categories.

    An ordinal column, such as a rating, is among both.
    """

    name: str
    numbers: Tensor
    codes: Tensor
    is_principal: bool = False

    @cached_property
    def inputs(self) -> Tensor:
        """The numbers, then centred indicators of the categories."""
        parts = [self.numbers]
        for column in self.codes.T:
            indicators = torch.nn.functional.one_hot(column).float()
            if indicators.shape[1] == 2:
                indicators = 2 * indicators[:, 1:]
            parts.append(indicators - indicators.mean(0))
        return torch.cat(parts, 1)

    @cached_property
    def columns(self) -> Tensor:
        """The numbers, then the codes in normal scores: one column for each."""
        return torch.cat([self.numbers, centred_scores(self.codes)], 1)

    @property
    def width(self) -> int:
        return self.numbers.shape[1] + self.codes.shape[1]


def views(variable: Variable, random: Random) -> list[View]:
    """The columns. Then, where they exist, the independent sources and the principal components."""
    codes = variable.discrete.clone()
    for column in codes.T:
        column.copy_(common_categories(column))
    is_ordinal = ~variable.is_text & (codes.amax(0) > 1)
    scores = centred_scores(torch.cat([variable.continuous, variable.discrete_values[:, is_ordinal]], 1))
    found = [View("columns", scores, codes)]

    sources = _sources(variable.continuous, random)
    if sources is not None:
        found.append(View("sources", centred_scores(with_ties_of(variable.continuous, sources)), codes))
    principal = _principal_components(scores)
    if principal is not None:
        # Only scaled, since ranks would bend the linear relations among them.
        components = z_scores(with_ties_of(scores, principal)).clamp(-MAX_Z_SCORE, MAX_Z_SCORE).float()
        found.append(View("principal components", components, codes, is_principal=True))
    return found


def centred_scores(columns: Tensor) -> Tensor:
    """Normal scores in float32. Equal values stay equal, which moves their mean, so it is taken out."""
    scores = normal_scores(columns)
    return (scores - scores.mean(0)).float().contiguous()


def common_categories(codes: Tensor, max_count: int = MAX_CATEGORIES) -> Tensor:
    """Codes (n,) renumbered from 0, with all but the commonest merged into one."""
    codes = joint_codes(codes[:, None])
    counts = codes.bincount()
    if len(counts) <= max_count:
        return codes
    places = counts.argsort(descending=True, stable=True).argsort()
    return places[codes].clamp(max=max_count - 1)


def principal_axes(centred: Tensor, min_share: float = 1e-10) -> tuple[Tensor, Tensor]:
    """The variances from the largest down, and their axes (columns, k). Below ``min_share`` of it is rounding."""
    centred = centred.double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > min_share * variances[-1]
    return variances[kept].flip(0), axes[:, kept].flip(1)


def _principal_components(
    scores: Tensor, min_width: int = 16, max_count: int = 24, above_noise: float = 1.2
) -> Tensor | None:
    """Those with ``above_noise`` times the largest variance that independent columns show (Marchenko and Pastur)."""
    rows, width = scores.shape
    if width < min_width:
        return None
    variances, axes = principal_axes(scores)
    noise = variances.median() * (1 + (width / rows) ** 0.5) ** 2
    count = min(max_count, int((variances > above_noise * noise).sum()))
    return scores.double() @ axes[:, :count] if count else None


def _sources(
    columns: Tensor, random: Random, max_count: int = 64, rows_per_source: int = 20, max_rows: int = 20_000
) -> Tensor | None:
    """By FastICA on the leading principal axes, fitted to at most ``max_rows``. None if fewer than two can be found."""
    rows, width = columns.shape
    count = min(width, max_count, rows // rows_per_source)
    if count < 2:
        return None
    white = Whitening.fit(columns, max_axes=count)(columns).float()
    if white.shape[1] < 2:
        return None
    unmixing = FastICA(whiten=False, max_iter=100, random_state=random.seed())
    with warnings.catch_warnings():
        # Gaussian columns have no sources, and any rotation serves.
        warnings.simplefilter("ignore", ConvergenceWarning)
        unmixing.fit(white[random.permutation(rows)[:max_rows]].numpy())
    return white @ torch.from_numpy(unmixing.components_).float().T
