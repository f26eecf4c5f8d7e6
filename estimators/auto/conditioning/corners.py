"""Jumps along one coordinate whose height depends on another, as in "over 65 and in arrears"."""

import torch
from torch import Tensor

from depbench.estimators.auto.conditioning.smoothers import Smoother
from depbench.estimators.auto.conditioning.terms import standardised

# The squared score that a corner needs. Its smooth part is fitted already, so noise seldom comes near.
_LEAST_SCORE = 12.0
_PLACING_ROUNDS = 2


def corner_blocks(coordinates: Tensor, targets: Tensor, smooth: Smoother) -> list[Tensor]:
    """For each of the targets (rows, any), the best jump whose height is a slope, and the best whose height jumps.

    ``smooth`` should be a stiff regression: a supple one rounds a corner off, and makes it hard to place.
    """
    columns = coordinates.T.contiguous()
    orders = columns.argsort(1)
    first, second = (~torch.eye(len(columns), dtype=torch.bool, device=columns.device)).nonzero().T
    halves = (columns > columns.median(1, keepdim=True).values).double()
    blocks = []
    for residual in standardised(targets - smooth.curve(targets)).T:
        scores, steps = _best_steps(columns[first], orders[first], residual, columns[second])
        best = scores.argmax()
        if scores[best] > _LEAST_SCORE:
            height = columns[second[best]]
            blocks.append(_terms(_placed(columns[first[best]], steps[best], height, residual, smooth), height))

        _, steps = _best_steps(columns[first], orders[first], residual, halves[second])
        scores, heights = _best_steps(columns[second], orders[second], residual, steps)
        best = scores.argmax()
        if scores[best] > _LEAST_SCORE:
            step = steps[best]
            height = heights[best]
            for _ in range(_PLACING_ROUNDS):
                step = _placed(columns[first[best]], step, height, residual, smooth)
                height = _placed(columns[second[best]], height, step, residual, smooth)
            blocks.append(_terms(step, height))
    return blocks


def _terms(step: Tensor, height: Tensor) -> Tensor:
    return torch.stack([step * height, step, height], 1)


def _best_steps(columns: Tensor, orders: Tensor, residual: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (pairs, rows), the best step to multiply its centred height by, after its squared score."""
    centred = (heights - heights.mean(1, keepdim=True)).gather(1, orders)
    below = centred.square().cumsum(1)
    shares = (below / below[:, -1:]).nan_to_num()
    sums = (residual[orders] * centred).cumsum(1)
    best = ((sums - shares * sums[:, -1:]).square() / (below * (1 - shares)).clamp(min=1)).max(1, keepdim=True)
    edges = columns.gather(1, orders.gather(1, best.indices))
    return best.values[:, 0], (columns > edges).double()


def _placed(column: Tensor, step: Tensor, height: Tensor, residual: Tensor, smooth: Smoother) -> Tensor:
    """The step moved to where the squared error is least, with the size of its jump held as fitted."""
    terms = _terms(step, height)
    unfitted = terms - smooth.fitted(terms)
    coefficients = torch.linalg.pinv(unfitted.T @ unfitted, hermitian=True) @ (unfitted.T @ residual)
    jump = coefficients[0] * height + coefficients[1]
    without_step = residual - unfitted @ coefficients + jump * step
    order = column.argsort()
    # What each row would gain from lying above the step.
    gains = (2 * without_step * jump - jump.square())[order]
    return (column > column[order[gains.cumsum(0).argmin()]]).double()
