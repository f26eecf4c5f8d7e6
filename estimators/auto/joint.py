"""Functions of all the columns of a side together, for dependence that no single column shows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.estimators.auto.scoring.bases import RESOLUTIONS, Basis, bounded_scores
from depbench.estimators.auto.sides import Expander, Side, in_batches

# The principal axes are found on this many rows.
_AXIS_ROWS = 4096
# An axis leads if its variance is at least this share of the typical one, Σλ² / Σλ.
_LEADING_SHARE = 0.5
# An axis with less variance than this is rounding, or what z has left of nothing.
_LEAST_VARIANCE = 1e-3
# The products of more columns would not fit a basis, so those get only their squares.
_MOST_PRODUCT_COLUMNS = 20
_MOST_WAVE_COLUMNS = 4
_WAVES = 48
_WAVE_FREQUENCY = 1.5
# A basis leaves this many rows for each function, and has at most so many values.
_ROWS_PER_FUNCTION = 3
_MOST_ELEMENTS = 2**23


@dataclass(frozen=True)
class Joint:
    """A side of several columns as a whole.

    Attributes:
        basis: As of one column. Its resolutions add the leading principal axes, the other axes, the products of two
            columns, and then random waves.
        radius: Of the distance from the side's centre, which shows a scale that its columns share.
    """

    basis: Basis
    radius: Basis


def joint(side: Side, expander: Expander, most: int) -> Joint:
    """With up to ``most`` functions in its basis."""
    scores = _scores(side, expander)
    rows = len(scores)
    most = max(1, min(most, rows // _ROWS_PER_FUNCTION, _MOST_ELEMENTS // rows))
    functions, variances = _new_axes(scores, scores[:, :0], most, expander)
    typical = variances.square().sum() / variances.sum()
    ends = [int((variances >= _LEADING_SHARE * typical).sum()), functions.shape[1]]
    for block in (_second_order, _waves):
        if functions.shape[1] < most:
            more, _ = _new_axes(block(scores, expander), functions, most - functions.shape[1], expander)
            functions = torch.cat([functions, more], 1)
        ends.append(functions.shape[1])
    if functions.shape[1] == 0:  # z has left nothing. One dropped function keeps the shapes whole.
        functions = scores.new_zeros(rows, 1)
    ends += [ends[-1]] * (len(RESOLUTIONS) - len(ends))
    basis = Basis.of(functions[None], tuple(max(1, end) for end in ends))
    radius = torch.linalg.vector_norm(scores, dim=1)
    return Joint(basis, expander.of_numbers(radius[None]))


def _scores(side: Side, expander: Expander) -> Tensor:
    """The standardised score of each number, and the contrasts of each column of labels: (rows, any)."""
    scores = torch.empty(side.rows, len(side.numbers), dtype=torch.float32, device=side.numbers.device)
    done = 0
    for numbers in in_batches(side.numbers, functions=4):
        batch = bounded_scores(expander.ranks(numbers)).T
        scores[:, done : done + len(numbers)] = (batch - batch.mean(0)) / batch.std(0).clamp(min=1e-6)
        done += len(numbers)
    if len(side.labels) == 0:
        return scores
    contrasts = [expander.of_labels(column[None]).values[0] for column in side.labels]
    return torch.cat([scores, *contrasts], 1)


def _second_order(scores: Tensor, expander: Expander) -> Tensor:
    width = scores.shape[1]
    if width > _MOST_PRODUCT_COLUMNS:
        return scores.square()
    first, second = torch.triu_indices(width, width, device=scores.device)
    return scores[:, first] * scores[:, second]


def _waves(scores: Tensor, expander: Expander) -> Tensor:
    """Random Fourier features (Rahimi and Recht 2007), where the columns are few enough for them to see anything."""
    width = scores.shape[1]
    if width > _MOST_WAVE_COLUMNS:
        return scores[:, :0]
    frequencies = _WAVE_FREQUENCY * expander.random.normal(width, _WAVES).float()
    phases = 2 * math.pi * expander.random.uniform(_WAVES).float()
    return (scores @ frequencies + phases).cos()


def _new_axes(features: Tensor, known: Tensor, most: int, expander: Expander) -> tuple[Tensor, Tensor]:
    """Up to ``most`` principal axes of what features add to z and to the orthonormal ``known``, and their variances."""
    rows, width = features.shape
    if width == 0:
        return features, features.new_zeros(0)
    if width > most:
        seen = expander.random.permutation(rows)[:_AXIS_ROWS]
        sample = features[seen] - features[seen].mean(0)
        features = features @ _principal(sample, most)
    rest = expander.residuals(features[None])[0]
    rest = rest - known @ (known.T @ rest) / rows
    variances, axes = torch.linalg.eigh((rest.T @ rest).double() / rows)
    kept = (variances > _LEAST_VARIANCE).nonzero()[:, 0].flip(0)
    return rest @ (axes[:, kept] * variances[kept].rsqrt()).float(), variances[kept]


def _principal(sample: Tensor, count: int) -> Tensor:
    """The leading axes (width, count) of centred rows, from the smaller of their two Gram matrices."""
    rows, width = sample.shape
    if width <= rows:
        return torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -count:]
    return torch.nn.functional.normalize(
        sample.T @ torch.linalg.eigh(sample @ sample.T).eigenvectors[:, -count:], dim=0
    )
