"""The functions of x and y that the ``auto`` test correlates, with z removed.

Two variables are independent exactly when every function of one is uncorrelated with every function of the other. The
test takes an orthonormal basis of each, ordered from coarse to fine, so that its first few functions hold smooth
dependence and the later ones hold oscillation:

- Of a number with the rank u: its normal score without the tails, the square of that, and then cos(kπu).
- Of a categorical column: contrasts between its labels.
- Of several columns together: their principal axes, the products of pairs, random Fourier features, and their radius.

Given z, a number is first replaced by its standardised error, and every function is then projected off z. The
error alone hides a curve of the number itself: h(m + e) is about h(m) + h′(m) e, and a slope h′ that changes sign with
the mean m averages to nothing. So the error times cosines of the rank of m are added, as its *turning* functions.

Example:
    >>> import torch
    >>> values = number_basis(torch.arange(100.0)[None], 4).values[0]
    >>> torch.allclose(values.T @ values / 100, torch.eye(4), atol=1e-5)
    True
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.conditioning.conditioner import Conditioner
from depbench.estimators.conditioning.regression import indicators
from depbench.estimators.preprocessing import uniform_scores

# How many functions of a number each resolution uses.
RESOLUTIONS = (1, 2, 4, 8, 16, 32, 64)
# The spans of functions that are tested together, as (after, up to). Only the first holds the first function, so that
# the test of a monotone relation is independent of the others. A wave lies well within one of the last three.
SPANS = ((0, 1), (1, 2), (1, 4), (1, 8), (1, 16), (4, 16), (8, 32), (16, 64))
# Two further spans hold so many of the turning functions.
TURNING_SPANS = (1, 6)

# A column has heavy ties if two rows are tied with more than this probability. Its residuals would be a function of z
# on each tied value, and fine functions of them would be as rough in z.
_HEAVY_TIES = 0.02

# The columns of a wide variable have fewer functions than this, and no turning ones.
_MIN_FUNCTIONS_FOR_TURNING = 32

_WAVE_FREQUENCY = 1.5
# A basis leaves this many rows for each function, and has at most so many values.
_ROWS_PER_JOINT_FUNCTION = 3
_MAX_ELEMENTS = 2**23


@dataclass(frozen=True)
class Basis:
    """Centred functions of several columns, orthonormal within each column. A dropped function is all zeros.

    Attributes:
        values: (columns, rows, functions), float32, with mean square 1 over the rows that are present.
        ends: For each resolution, how many of the leading functions it uses.
        is_live: (columns, functions), False for a dropped one.
        spans: (columns, spans, functions), 1 for the live functions of each span. Where a column has none, as a flag
            has no second function, the span before stands in; for a turning span, the first.
        norm_variance: (columns, spans), the variance over rows of their sum of squares. Rare values raise it.
        present: (columns, rows), or None if no value is missing. The functions are 0 on missing rows.
    """

    values: Tensor
    ends: tuple[int, ...]
    is_live: Tensor
    spans: Tensor
    norm_variance: Tensor
    present: Tensor | None = None

    @classmethod
    def of(cls, values: Tensor, ends: tuple[int, ...], present: Tensor | None = None, turning: int = 0) -> "Basis":
        """The last ``turning`` functions are the turning ones."""
        squares = values.square()
        is_live = squares.sum(1) > 0
        spans = _spans(ends, is_live, turning).to(values.dtype)
        norm_variance = (squares @ spans.mT).var(1, correction=0)
        return cls(values, ends, is_live, spans, norm_variance.double(), present)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def rows(self) -> int:
        return self.values.shape[1]

    @property
    def sizes(self) -> Tensor:
        """(columns, spans), how many functions each span has."""
        return self.spans.sum(2).double()


def _spans(ends: tuple[int, ...], is_live: Tensor, turning: int = 0) -> Tensor:
    plain = ends[-1] - turning
    edges = {0: 0} | {resolution: min(end, plain) for resolution, end in zip(RESOLUTIONS, ends, strict=True)}
    limits = [(edges[start], edges[stop]) for start, stop in SPANS] + [(plain, plain + size) for size in TURNING_SPANS]
    bounds = torch.tensor(limits, device=is_live.device)
    positions = torch.arange(ends[-1], device=is_live.device)
    spans = (positions >= bounds[:, :1]) & (positions < bounds[:, 1:]) & is_live[:, None]
    stand_ins = spans.any(2) * torch.arange(len(limits), device=is_live.device)
    stand_ins[:, : len(SPANS)] = stand_ins[:, : len(SPANS)].cummax(1).values
    return spans.take_along_dim(stand_ins[:, :, None], 1)


def used_functions(ends: tuple[int, ...], like: Tensor) -> Tensor:
    """Which functions each resolution uses, as zeros and ones of shape (resolutions, functions)."""
    positions = torch.arange(ends[-1], device=like.device)
    return (positions < torch.tensor(ends, device=like.device)[:, None]).to(like.dtype)


def nested_ends(count: int) -> tuple[int, ...]:
    """The ``ends`` of a number that has ``count`` functions."""
    return tuple(min(resolution, count) for resolution in RESOLUTIONS)


def bounded_scores(ranks: Tensor, trimmed_share: float = 0.03) -> Tensor:
    """Normal scores without their tails: Φ⁻¹(a + (1 − 2a) u) for ranks u."""
    # Scores end at the normal quantiles of ``trimmed_share``, so that no row has much weight and p-values hold far out.
    return torch.special.ndtri(trimmed_share + (1 - 2 * trimmed_share) * ranks)


def number_basis(columns: Tensor, count: int, table_steps: int = 2**14) -> Basis:
    """The functions of numbers (columns, rows): the bounded score, its square, then cos(kπu) of the rank u."""
    # Ranks are rounded to ``table_steps`` steps, far finer than any function.
    steps = min(columns.shape[1], table_steps)
    ranks = uniform_scores(columns.T).T
    table = _function_table(steps, count, columns.device)
    places = (2 * steps * ranks).round().nan_to_num(len(table) - 1).long()
    ends = nested_ends(count)
    if not _are_untied(ranks):
        return _tied_basis(places, table, ends, presence(columns))
    # Every column then holds the table's own values, which are orthonormal already.
    values = torch.nn.functional.embedding(places, table)
    one = Basis.of(table[None, 1:-1:2], ends)
    is_live, spans, norm_variance = (
        part.expand(len(values), *part.shape[1:]) for part in (one.is_live, one.spans, one.norm_variance)
    )
    return Basis(values, ends, is_live, spans, norm_variance, presence(columns))


def _are_untied(ranks: Tensor, harmless_ties: float = 1e-7) -> bool:
    """Whether each column has enough values, and no ties that matter: they lower the mean square of the ranks."""
    rows = ranks.isnan().logical_not().sum(1).double()
    shortfall = 1 / 3 - 1 / (12 * rows.square()) - ranks.square().nanmean(1)
    # The shortfall is Σ share³ / 12 over the values. A thousand equally common values give ``harmless_ties``.
    return bool((shortfall < harmless_ties).all() and 2 * rows.min() > ranks.shape[1])


def _tied_basis(
    places: Tensor, table: Tensor, ends: tuple[int, ...], present: Tensor | None, rounding_variance: float = 1e-10
) -> Basis:
    """Orthonormalised on the distinct values, which may be far fewer than the rows. ``places`` point into the table."""
    columns = len(places)
    counts = table.new_zeros(columns, len(table)).scatter_add_(1, places, table.new_ones(places.shape))
    counts[:, -1] = 0
    # Each value that occurs gets a slot from 1 on. Slot 0, which has no weight, takes the rest and the missing.
    slots = (counts > 0).cumsum(1) * (counts > 0)
    width = int(slots.max()) + 1
    every_place = torch.arange(len(table), device=places.device).expand_as(slots)
    slot_places = slots.new_zeros(columns, width).scatter_(1, slots, every_place)
    shares = counts.new_zeros(columns, width).scatter_(1, slots, counts) / counts.sum(1, keepdim=True).clamp(min=1)

    levels = table[slot_places].double()
    weights = shares[:, :, None].double()
    levels = (levels - weights.mT @ levels) * (weights > 0)
    # Below ``rounding_variance`` a function is constant but for rounding.
    levels = (levels @ _gram_schmidt(levels.mT @ (weights * levels), rounding_variance)).float()

    is_live = levels.any(1)
    spans = _spans(ends, is_live).float()
    norm_variance = (weights * (levels.square() @ spans.mT - spans.sum(2)[:, None]).square()).sum(1)
    offsets = width * torch.arange(columns, device=places.device)[:, None]
    values = torch.nn.functional.embedding(slots.gather(1, places) + offsets, levels.flatten(0, 1))
    return Basis(values, ends, is_live, spans, norm_variance, present)


@lru_cache(maxsize=4)
def _function_table(rows: int, count: int, device: torch.device) -> Tensor:
    """The functions at the ranks j / (2 rows), made orthonormal over odd j, and last zeros for a missing value."""
    ranks = torch.linspace(0, 1, 2 * rows + 1, dtype=torch.float64, device=device)
    table = (math.pi * ranks[:, None] * torch.arange(count + 1, device=device)).cos()
    scores = bounded_scores(ranks)
    table[:, 1:3] = torch.stack([scores, scores.square()], 1)[:, :count]
    untied = table[1::2]
    factor = torch.linalg.cholesky(untied.T @ untied / rows, upper=True)
    functions = torch.linalg.solve_triangular(factor, table, upper=True, left=False)[:, 1:]
    return torch.nn.functional.pad(functions.float(), (0, 0, 0, 1)).contiguous()


def label_basis(columns: Tensor, most: int, random: Random) -> Basis:
    """Contrasts between the labels of each column (columns, rows): all of them, or ``most`` random ones."""
    contrasts = [_contrasts(column, most, random) for column in columns]
    count = max(1, *(each.shape[1] for each in contrasts))
    padded = [torch.nn.functional.pad(each, (0, count - each.shape[1])) for each in contrasts]
    return Basis.of(torch.stack(padded), (count,) * len(RESOLUTIONS), presence(columns))


def _contrasts(column: Tensor, most: int, random: Random, min_label_rows: int = 3) -> Tensor:
    """Each contrast involves every label, so that no product of two of them rests on one cell of the table."""
    present = ~column.isnan()
    _, codes, counts = column[present].unique(return_inverse=True, return_counts=True)
    # Labels with fewer rows say next to nothing one by one, and are pooled.
    pooled = codes.masked_fill(counts[codes] < min_label_rows, -1)
    _, codes, counts = pooled.unique(return_inverse=True, return_counts=True)
    count = max(0, min(most, len(counts) - 1))
    root_shares = (counts.double() / len(codes)).sqrt()[:, None]
    directions = torch.cat([root_shares, random.normal(len(counts), count).double()], 1)
    table = torch.linalg.qr(directions).Q[:, 1:] / root_shares
    values = torch.zeros(len(column), count, dtype=torch.float32, device=column.device)
    values[present] = table.float()[codes]
    return values


def presence(columns: Tensor) -> Tensor | None:
    """Which values are present, or None if all are."""
    present = ~columns.isnan()
    return None if present.all() else present


def orthonormalised(values: Tensor, present: Tensor | None, least_variance: float) -> Tensor:
    """Centred functions (columns, rows, functions) made orthonormal within each column."""
    gram = (values.mT @ values).double()
    gram /= values.shape[1] if present is None else present.sum(1).clamp(min=1)[:, None, None]
    return values @ _gram_schmidt(gram, least_variance).to(values.dtype)


def _gram_schmidt(gram: Tensor, least_variance: float, min_new_share: float = 0.1) -> Tensor:
    """The triangular matrices that orthonormalise functions with these covariances, dropping any that adds little."""
    columns, count, _ = gram.shape
    # A function is dropped if the coarser ones leave less than ``min_new_share`` of its variance.
    needed = (min_new_share * gram.diagonal(dim1=1, dim2=2)).clamp(min=least_variance)
    identity = torch.eye(count, dtype=gram.dtype, device=gram.device)
    # Mostly only functions that are zero need dropping, and one factorisation does the rest.
    is_zero = gram.diagonal(dim1=1, dim2=2) == 0
    factor, failures = torch.linalg.cholesky_ex(gram + torch.diag_embed(is_zero.to(gram.dtype)), upper=True)
    if not failures.any() and (factor.diagonal(dim1=1, dim2=2).square() > needed).all():
        return torch.linalg.solve_triangular(factor, identity, upper=True) * ~is_zero[:, None]
    mixing = identity.repeat(columns, 1, 1)
    for index in range(count):
        variance = gram[:, index, index]
        scale = torch.where(variance > needed[:, index], variance.rsqrt(), 0.0)[:, None]
        overlaps = gram[:, index] * scale
        direction = mixing[:, :, index] * scale
        gram = gram.baddbmm(overlaps[:, :, None], overlaps[:, None, :], alpha=-1)
        mixing[:, :, index] = direction
        mixing[:, :, index + 1 :] -= direction[:, :, None] * overlaps[:, None, index + 1 :]
    return mixing


@dataclass(frozen=True)
class Columns:
    """Columns as (columns, rows), NaN where missing: ``numbers`` have an order, and ``labels`` are codes."""

    numbers: Tensor
    labels: Tensor

    @classmethod
    def of(cls, variable: Variable) -> "Columns":
        """Discrete numbers, such as ratings and counts, keep their order."""
        is_text = variable.is_text
        numbers = variable.continuous
        if not is_text.all():
            numbers = torch.cat([numbers, variable.discrete_values[:, ~is_text]], 1)
        return cls(numbers.T, variable.discrete[:, is_text].T.double())

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.labels)

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def as_numbers(self, response_labels: int = 4) -> Tensor:
        """The numbers, and flags of the commonest labels."""
        if len(self.labels) == 0:
            return self.numbers
        flags = [indicators(column, response_labels).T for column in self.labels]
        return torch.cat([self.numbers.double(), *flags])


@dataclass(frozen=True)
class BasisBuilder:
    """Makes bases.

    Attributes:
        conditioner: Takes z out; None if there is no z.
        functions: The most functions of a number.
        contrasts: The most contrasts between the labels of a column.
    """

    conditioner: Conditioner | None
    functions: int
    contrasts: int
    random: Random

    def batches(self, variable: Columns) -> Iterator[Basis]:
        """The variable's columns in order, numbers first, a bounded amount at a time."""
        for numbers in in_batches(variable.numbers, self.functions):
            yield self.of_numbers(numbers)
        for labels in in_batches(variable.labels, self.contrasts):
            yield self.of_labels(labels)

    def of_numbers(self, numbers: Tensor, tied_functions: int = 4, rows_per_function: int = 6) -> Basis:
        # With fewer rows for each, a sum of squared scores strays from its distribution.
        count = max(2, min(self.functions, numbers.shape[1] // rows_per_function))
        if self.conditioner is None:
            return number_basis(numbers, count)
        is_tied = _have_heavy_ties(numbers)
        is_coarse = is_tied & (not self.conditioner.is_exact)
        if is_coarse.all():
            # The functions of a column with heavy ties given a continuous z: finer ones have means that the regression
            # has not followed.
            count = min(count, tied_functions)
        basis = number_basis(self._errors(numbers, is_tied), count)
        basis.values[is_coarse, :, tied_functions:] = 0
        if self.functions < _MIN_FUNCTIONS_FOR_TURNING:
            return self._without_z(basis)
        return self._without_z(basis, self._turning(numbers, basis))

    def of_labels(self, labels: Tensor, rows_per_contrast: int = 4) -> Basis:
        basis = label_basis(labels, min(self.contrasts, labels.shape[1] // rows_per_contrast), self.random)
        return basis if self.conditioner is None else self._without_z(basis)

    def ranks(self, numbers: Tensor) -> Tensor:
        """Those that the functions of (columns, rows) are made from."""
        if self.conditioner is None:
            return uniform_scores(numbers.T).T
        return uniform_scores(self._errors(numbers, _have_heavy_ties(numbers)).T).T

    def residuals(self, functions: Tensor) -> Tensor:
        """Of functions (columns, rows, functions)."""
        if self.conditioner is None:
            return functions - functions.mean(1, keepdim=True)
        return functions - self.conditioner.fitted(functions)

    def _errors(self, numbers: Tensor, is_tied: Tensor) -> Tensor:
        assert self.conditioner is not None
        errors = numbers.to(torch.float64, copy=True)
        if not is_tied.all():
            errors[~is_tied] = self.conditioner.errors(numbers[~is_tied])
        return errors

    def _turning(self, numbers: Tensor, basis: Basis, min_explained: float = 0.1) -> Tensor:
        """(columns, rows, functions); zeros where z explains less than ``min_explained`` of a number beyond chance."""
        assert self.conditioner is not None
        scores = bounded_scores(uniform_scores(numbers.T).T).nan_to_num().float()
        first = basis.values[:, :, 0]
        means, first_means = self.conditioner.fitted(torch.stack([scores, first], 2)).unbind(2)
        explained = means.var(1) / scores.var(1) - self.conditioner.projection.leverage.mean()
        errors = (first - first_means) * (explained > min_explained)[:, None]
        orders = torch.arange(1, TURNING_SPANS[-1] + 1, device=numbers.device)
        # Rounded, so that rows with the same z keep the same rank.
        ranks = uniform_scores(means.round(decimals=4).T).T.float()
        return errors[:, :, None] * (math.pi * ranks[:, :, None] * orders).cos()

    def _without_z(self, basis: Basis, turning: Tensor | None = None, min_left_by_z: float = 0.005) -> Basis:
        functions = basis.values if turning is None else torch.cat([basis.values, turning], 2)
        # A function is dropped if z leaves less than ``min_left_by_z`` of its variance: the rest may be the
        # regression's error.
        values = orthonormalised(self.residuals(functions), basis.present, min_left_by_z)
        count = functions.shape[2]
        return Basis.of(values, (*basis.ends[:-1], count), basis.present, count - basis.ends[-1])


def batch_size(rows: int, functions: int, batch_elements: int = 2**21) -> int:
    """How many columns can be expanded at once in so many functions."""
    # Columns go through in batches of about ``batch_elements`` function values.
    return max(1, batch_elements // (rows * functions))


def in_batches(columns: Tensor, functions: int) -> Iterator[Tensor]:
    """Contiguous batches of (columns, rows), each of the ``batch_size``."""
    size = batch_size(columns.shape[1], functions)
    for start in range(0, len(columns), size):
        yield columns[start : start + size].contiguous()


def _have_heavy_ties(numbers: Tensor) -> Tensor:
    shares = []
    for column in numbers:
        counts = column[~column.isnan()].unique(return_counts=True)[1].double()
        shares.append((counts * (counts - 1)).sum() / counts.sum().square())
    return torch.stack(shares) > _HEAVY_TIES


@dataclass(frozen=True)
class Joint:
    """A variable of several columns as a whole.

    Attributes:
        basis: As of one column. Its resolutions add the leading principal axes, the other axes, the products of two
            columns, and then random waves.
        radius: Of the distance from the variable's centre, which shows a scale that its columns share.
    """

    basis: Basis
    radius: Basis


def joint(variable: Columns, builder: BasisBuilder, most: int, leading_share: float = 0.5) -> Joint:
    """With up to ``most`` functions in its basis."""
    scores = _scores(variable, builder)
    rows = len(scores)
    most = max(1, min(most, rows // _ROWS_PER_JOINT_FUNCTION, _MAX_ELEMENTS // rows))
    functions, variances = _new_axes(scores, scores[:, :0], most, builder)
    typical = variances.square().sum() / variances.sum()
    # An axis leads if its variance is at least ``leading_share`` of the typical one, Σλ² / Σλ.
    ends = [int((variances >= leading_share * typical).sum()), functions.shape[1]]
    for block in (_second_order, _waves):
        if functions.shape[1] < most:
            more, _ = _new_axes(block(scores, builder), functions, most - functions.shape[1], builder)
            functions = torch.cat([functions, more], 1)
        ends.append(functions.shape[1])
    if functions.shape[1] == 0:  # z has left nothing. One dropped function keeps the shapes whole.
        functions = scores.new_zeros(rows, 1)
    ends += [ends[-1]] * (len(RESOLUTIONS) - len(ends))
    basis = Basis.of(functions[None], tuple(max(1, end) for end in ends))
    radius = torch.linalg.vector_norm(scores, dim=1)
    return Joint(basis, builder.of_numbers(radius[None]))


def _scores(variable: Columns, builder: BasisBuilder) -> Tensor:
    """The standardised score of each number, and the contrasts of each column of labels: (rows, any)."""
    scores = torch.empty(variable.rows, len(variable.numbers), dtype=torch.float32, device=variable.numbers.device)
    done = 0
    for numbers in in_batches(variable.numbers, functions=4):
        batch = bounded_scores(builder.ranks(numbers)).T
        scores[:, done : done + len(numbers)] = (batch - batch.mean(0)) / batch.std(0).clamp(min=1e-6)
        done += len(numbers)
    if len(variable.labels) == 0:
        return scores
    contrasts = [builder.of_labels(column[None]).values[0] for column in variable.labels]
    return torch.cat([scores, *contrasts], 1)


def _second_order(scores: Tensor, builder: BasisBuilder, max_product_columns: int = 20) -> Tensor:
    width = scores.shape[1]
    # The products of more columns would not fit a basis, so those get only their squares.
    if width > max_product_columns:
        return scores.square()
    first, second = torch.triu_indices(width, width, device=scores.device)
    return scores[:, first] * scores[:, second]


def _waves(scores: Tensor, builder: BasisBuilder, max_wave_columns: int = 4, waves: int = 48) -> Tensor:
    """Random Fourier features (Rahimi and Recht 2007), where the columns are few enough for them to see anything."""
    width = scores.shape[1]
    if width > max_wave_columns:
        return scores[:, :0]
    frequencies = _WAVE_FREQUENCY * builder.random.normal(width, waves).float()
    phases = 2 * math.pi * builder.random.uniform(waves).float()
    return (scores @ frequencies + phases).cos()


def _new_axes(
    features: Tensor, known: Tensor, most: int, builder: BasisBuilder, axis_rows: int = 4096, min_variance: float = 1e-3
) -> tuple[Tensor, Tensor]:
    """Up to ``most`` principal axes of what features add to z and to the orthonormal ``known``, and their variances."""
    rows, width = features.shape
    if width == 0:
        return features, features.new_zeros(0)
    if width > most:
        # The principal axes are found on ``axis_rows`` rows.
        seen = builder.random.permutation(rows)[:axis_rows]
        sample = features[seen] - features[seen].mean(0)
        features = features @ _principal(sample, most)
    rest = builder.residuals(features[None])[0]
    rest = rest - known @ (known.T @ rest) / rows
    variances, axes = torch.linalg.eigh((rest.T @ rest).double() / rows)
    # An axis with less variance than ``min_variance`` is rounding, or what z has left of nothing.
    kept = (variances > min_variance).nonzero()[:, 0].flip(0)
    return rest @ (axes[:, kept] * variances[kept].rsqrt()).float(), variances[kept]


def _principal(sample: Tensor, count: int) -> Tensor:
    """The leading axes (width, count) of centred rows, from the smaller of their two Gram matrices."""
    rows, width = sample.shape
    if width <= rows:
        return torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -count:]
    return torch.nn.functional.normalize(
        sample.T @ torch.linalg.eigh(sample @ sample.T).eigenvectors[:, -count:], dim=0
    )
