"""What every model of the ratio comes to: for each fold, a function that scores all pairs within blocks of rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random

FOLDS = 4
# A clamped critic is a critic too. Beyond this a score only risks overflow, or slow underflow.
_LARGEST_SCORE = 40.0
# More training rows would cost more time than they remove error.
_MOST_TRAINING_ROWS = 40_000
# A quick comparison of members uses so many rows, in blocks that tell several nats apart.
_TRIAL_ROWS = 2560
_TRIAL_BLOCK = 640

# From row numbers (blocks, size) to scores (blocks, size, size): x of the i-th row against y of the j-th.
Critic = Callable[[Tensor], Tensor]


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """New tensors are made on the CPU. That slows every call, so it is set only against another default device."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@dataclass(frozen=True)
class Product:
    """T = left(x) · right(y), from the embeddings of all rows, each (n, rank)."""

    left: Tensor
    right: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return self.left[rows] @ self.right[rows].mT


class Folds(NamedTuple):
    """Row numbers in random order, with one line for each fold. Up to three rows are in no test."""

    tests: Tensor
    trains: Tensor

    @classmethod
    def of(cls, rows: int, random: Random) -> "Folds":
        tests = random.permutation(rows)[: rows - rows % FOLDS].view(FOLDS, -1)
        trains = [tests.roll(-fold - 1, 0)[:-1].flatten() for fold in range(FOLDS)]
        return cls(tests, torch.stack(trains)[:, :_MOST_TRAINING_ROWS])

    def blocks(self, size: int, most_rows: float = math.inf) -> Tensor:
        """Held-out rows as (folds, blocks, about that size). Fewer than a row for each block are left over."""
        return _in_blocks(self.tests, size, most_rows)

    def seen_blocks(self, size: int, most_rows: float = math.inf) -> Tensor:
        """The same shape, of rows that each fold was fitted to. Over all folds they are much the same rows."""
        return _in_blocks(self.trains[:, -self.tests.shape[1] :], size, most_rows)


def _in_blocks(rows: Tensor, size: int, most_rows: float) -> Tensor:
    length = int(min(rows.shape[1], most_rows / FOLDS))
    count = math.ceil(length / size)
    return rows[:, : length - length % count].unflatten(1, (count, -1))


@dataclass(frozen=True, eq=False)
class Member:
    """One model, fitted once for each fold. Its ``name`` is what a user is told if it wins."""

    name: str
    critics: Sequence[Critic]

    def scores(self, blocks: Tensor) -> Tensor:
        """From rows (folds, blocks, size) to (folds × blocks, size, size)."""
        return torch.cat([bounded(critic(rows)) for critic, rows in zip(self.critics, blocks, strict=True)])


def bounded(scores: Tensor) -> Tensor:
    return scores.float().nan_to_num_(0.0).clamp_(-_LARGEST_SCORE, _LARGEST_SCORE)


@dataclass(frozen=True)
class Pool:
    """T = Σ weight × a member's T. With no member it is independence."""

    members: Sequence[Member] = ()
    weights: Sequence[float] = ()

    def scores(self, blocks: Tensor) -> Iterator[Tensor]:
        """One (size, size) matrix after another, so that memory does not grow with the rows."""
        for fold, own_blocks in enumerate(blocks):
            for rows in own_blocks:
                yield self._total(fold, rows[None])[0]

    def as_member(self, name: str) -> Member:
        return Member(name, [partial(self._total, fold) for fold in range(FOLDS)])

    def _total(self, fold: int, rows: Tensor) -> Tensor:
        total = torch.zeros(*rows.shape, rows.shape[-1], dtype=torch.float32)
        for member, weight in zip(self.members, self.weights, strict=True):
            total.add_(bounded(member.critics[fold](rows)), alpha=weight)
        return total


def real_pairs(scores: Tensor) -> Tensor:
    return scores.diagonal(dim1=-2, dim2=-1)


def log_chances(scores: Tensor) -> Tensor:
    """For each x, the log chance of each y of its block, kept above the range where exp is slow."""
    below_best = scores - scores.amax(-1, keepdim=True)
    return below_best.clamp_(min=-_LARGEST_SCORE).log_softmax(-1)


def contrast(scores: Tensor) -> float:
    """The InfoNCE bound of these blocks: mean_i [T_ii − log mean_j e^(T_ij)]."""
    return float(real_pairs(log_chances(scores)).mean()) + math.log(scores.shape[-1])


def trial_bound(member: Member, folds: Folds) -> float:
    return contrast(member.scores(folds.blocks(_TRIAL_BLOCK, _TRIAL_ROWS)))
