"""Views: one variable in several coordinate systems, since each base model finds dependence only in some.

- **Columns**: each column's normal scores, and the codes of the categorical ones.
- **Sources**: independent components (Hyvärinen 1999). They undo a rotation of non-Gaussian columns, which normal
  scores cannot.
- **Principal components**: of a wide variable, the few directions whose variance stands out from noise.

No view reads the other variable, so all may be made from all rows without leaking into a held-out score.
"""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd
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
    plain = columns_view(variable)
    scores = plain.numbers
    codes = plain.codes
    found = [plain]
    sources = _sources(variable.continuous, random)
    if sources is not None:
        found.append(View("sources", centred_scores(with_ties_of(variable.continuous, sources)), codes))
    principal = _above_noise(scores, random)
    if principal is not None:
        # Only scaled, since ranks would bend the linear relations among them.
        components = z_scores(with_ties_of(scores, principal)).clamp(-MAX_Z_SCORE, MAX_Z_SCORE).float()
        found.append(View("principal components", components, codes, is_principal=True))
    return found


def columns_view(variable: Variable) -> View:
    """Each number in normal scores, and each category with its rarest levels merged."""
    codes = variable.discrete.clone()
    for column in codes.T:
        column.copy_(common_categories(column))
    is_ordinal = ~variable.is_text & (codes.amax(0) > 1)
    scores = centred_scores(torch.cat([variable.continuous, variable.discrete_values[:, is_ordinal]], 1))
    return View("columns", scores, codes)


def with_categories(variable: Variable) -> Variable:
    """With each run of two-valued columns that exclude each other, as a one-hot code does, made one category."""
    is_on = variable.continuous > variable.continuous.amin(0)
    is_flag = (is_on == (variable.continuous == variable.continuous.amax(0))).all(0)
    runs: list[list[int]] = []
    for place in is_flag.nonzero()[:, 0].tolist():
        if runs and runs[-1][-1] == place - 1 and not is_on[:, runs[-1]][is_on[:, place]].any():
            runs[-1].append(place)
        else:
            runs.append([place])
    runs = [run for run in runs if len(run) > 1]
    if not runs:
        return variable
    codes = torch.stack([(is_on[:, run] * torch.arange(1, len(run) + 1)).sum(1) for run in runs], 1)
    is_kept = torch.ones_like(is_flag)
    is_kept[[place for run in runs for place in run]] = False
    no_values = torch.full(codes.shape, math.nan, dtype=variable.discrete_values.dtype)
    return Variable(
        variable.continuous[:, is_kept],
        torch.cat([variable.discrete, codes], 1),
        torch.cat([variable.discrete_values, no_values], 1),
    )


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


def principal_components(centred: Tensor, count: int, random: Random) -> Tensor:
    """The leading components (n, count), by a randomised SVD, whose time is linear in the width."""
    *_, axes = randomized_svd(centred.numpy(), count, n_iter=4, random_state=random.seed())
    return centred @ torch.from_numpy(axes).T


def _above_noise(
    scores: Tensor, random: Random, min_width: int = 16, max_count: int = 24, above_noise: float = 1.2
) -> Tensor | None:
    """The components with ``above_noise`` times the largest variance of independent columns (Marchenko and Pastur)."""
    rows, width = scores.shape
    if width < min_width:
        return None
    components = principal_components(scores, min(max_count, width // 2, rows // 2), random)
    variances = components.var(0)
    of_the_rest = (scores.var(0).sum() - variances.sum()) / (width - len(variances))
    # A component with a millionth of the largest variance is rounding.
    noise = max(of_the_rest * (1 + (width / rows) ** 0.5) ** 2, 1e-6 * variances[0])
    count = int((variances > above_noise * noise).sum())
    return components[:, :count] if count else None


def _sources(
    columns: Tensor, random: Random, max_count: int = 64, rows_per_source: int = 20, max_rows: int = 20_000
) -> Tensor | None:
    """By FastICA on the leading principal axes, fitted to at most ``max_rows``. None if fewer than two can be found."""
    rows, width = columns.shape
    count = min(width, max_count, rows // rows_per_source)
    if count < 2:
        return None
    leading = columns if count == width else principal_components(z_scores(columns), count, random)
    white = Whitening.fit(leading)(leading).float()
    if white.shape[1] < 2:
        return None
    # Where columns outnumber sources, there seldom are any to converge on.
    unmixing = FastICA(whiten=False, max_iter=100 if width <= max_count else 30, random_state=random.seed())
    with warnings.catch_warnings():
        # Gaussian columns have no sources, and any rotation serves.
        warnings.simplefilter("ignore", ConvergenceWarning)
        unmixing.fit(white[random.permutation(rows)[:max_rows]].numpy())
    return white @ torch.from_numpy(unmixing.components_).float().T
