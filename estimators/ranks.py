"""Ranks, for the methods that must not depend on a column's scale."""

import math

import torch
from torch import Tensor


def mid_ranks(columns: Tensor) -> Tensor:
    """Each value's place between 0 and 1 among those present, shared by ties: (columns, rows) in and out."""
    missing = columns.isnan()
    ordered, order = columns.masked_fill(missing, math.inf).sort(dim=1)
    rows = columns.shape[1]
    places = torch.arange(rows, device=columns.device).expand_as(order)
    centres = places + 0.5
    is_tied = ordered[:, 1:] == ordered[:, :-1]
    if is_tied.any():
        edge = is_tied.new_zeros(len(columns), 1)
        first = places.masked_fill(torch.cat([edge, is_tied], 1), 0).cummax(1).values
        last = places.masked_fill(torch.cat([is_tied, edge], 1), rows).flip(1).cummin(1).values.flip(1)
        centres = (first + last + 1) / 2
    ranks = torch.empty_like(columns, dtype=torch.float64).scatter_(1, order, centres.double())
    return (ranks / (~missing).sum(1, keepdim=True)).masked_fill(missing, math.nan)
