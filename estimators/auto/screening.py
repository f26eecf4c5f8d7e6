"""Many columns against one, or every pair: the test of ``auto``, as matrix products on bases that are made once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.bases import Basis, BasisBuilder, Columns, batch_size
from depbench.estimators.auto.scores import Exchangeable, Pairs, Uncorrelated
from depbench.estimators.auto.test import SMALLEST_PVALUE
from depbench.estimators.calls import computing
from depbench.estimators.conditioning.checks import FitCheck, conditioning_doubts
from depbench.estimators.conditioning.conditioner import Conditioner
from depbench.estimators.testing.cache import Cache
from depbench.estimators.testing.series import resembling_columns

# A pair that shares fewer rows gets no p-value.
MIN_SHARED_ROWS = 10
# Every pair costs the square of the functions of a column, so it gets fewer than a target does.
_TARGET_FUNCTIONS = 32
_PAIR_FUNCTIONS = 16
# The bases of all columns are kept if they have up to this many values, and otherwise made again for each batch.
_KEPT_ELEMENTS = 2**27
# Two batches of this many give a few million scores at a time.
_MAX_BATCH_COLUMNS = 64


@dataclass(frozen=True)
class Screened:
    """Arrays of shape (columns,) against a target, or symmetric ones of (columns, columns).

    Attributes:
        pvalue: NaN for a column against itself, and for a pair that shares too few rows.
        strength: From 0 to 1: about |ρ| for a Gaussian pair, and comparable across types. NaN where ``pvalue`` is.
        rows: How many rows the pair shares.
        doubts: Reasons to distrust the small p-values.
    """

    pvalue: np.ndarray
    strength: np.ndarray
    rows: np.ndarray
    doubts: tuple[Doubt, ...] = ()


def screen_pairs(
    values: Tensor,
    is_label: Sequence[bool],
    random: Random,
    *,
    target: int | None = None,
    z: Variable | None = None,
) -> Screened:
    """Test every column against a target, or every pair of columns.

    Args:
        values: (rows, columns), with NaN for a missing value, and labels as codes.
        is_label: For each column, whether its values have no order.
        target: The number of a column, or None for every pair.
        z: What is given. It has no missing values.
    """
    columns = values.T
    count = len(columns)
    partners = list(range(count)) if target is None else [target]
    present = columns.isnan().logical_not()
    rows = (present.float() @ present[partners].float().T).round().long().cpu().numpy()
    is_tested = rows >= MIN_SHARED_ROWS
    is_tested[partners, range(len(partners))] = False

    pvalue = np.full(rows.shape, np.nan)
    strength = np.full(rows.shape, np.nan)
    doubts: tuple[Doubt, ...] = ()
    if is_tested.any():
        with computing(random):
            table = _Table.of(columns, is_label, np.flatnonzero(is_tested.any(1)).tolist(), target, z, random)
            table.fill(pvalue, strength)
            doubts = table.doubts()
    pvalue = np.where(is_tested, pvalue.clip(min=SMALLEST_PVALUE), np.nan)
    strength = np.where(is_tested, strength, np.nan)
    if target is None:
        return Screened(pvalue, strength, rows, doubts)
    return Screened(pvalue[:, 0], strength[:, 0], rows[:, 0], doubts)


@dataclass(frozen=True)
class _Table:
    """The ``columns`` (columns, rows), of which ``members`` are tested against the target, or against each other.

    One ``conditioner`` serves all members. The target has ``partner_conditioner``; without one, the two are the same.
    """

    columns: Tensor
    is_label: Sequence[bool]
    members: list[int]
    target: int | None
    z: Variable
    conditioner: Conditioner
    partner_conditioner: Conditioner
    random: Random

    @classmethod
    def of(
        cls,
        columns: Tensor,
        is_label: Sequence[bool],
        members: list[int],
        target: int | None,
        z: Variable | None,
        random: Random,
    ) -> "_Table":
        if z is None:
            nothing = columns.new_empty(columns.shape[1], 0)
            z = Variable(nothing, nothing.long(), nothing)
        variables = [members]
        if target is not None:
            variables.append([target])
            if columns[target].isnan().any():
                known = columns[target].isnan().logical_not().nonzero()[:, 0]
                columns = columns[:, known]
                z = z.take(known)
        fits = [
            Conditioner.fit(z, [_responses(columns, is_label, variable)] if z.width else [], random)
            for variable in variables
        ]
        return cls(columns, is_label, members, target, z, fits[0], fits[-1], random)

    @property
    def _functions(self) -> int:
        return _PAIR_FUNCTIONS if self.target is None else _TARGET_FUNCTIONS

    def fill(self, pvalue: np.ndarray, strength: np.ndarray) -> None:
        """Write the results into arrays of shape (columns, partners)."""
        batches = self._batches()
        blocks = len(batches) * (len(batches) + 1) // 2 if self.target is None else len(batches)
        for first, second, pairs in steps(self._blocks(batches), "testing", blocks):
            wanted = np.ones(pairs.quick.shape, dtype=bool)
            if first is second:
                wanted = np.triu(wanted, 1)
            left, right = wanted.nonzero()
            places = (np.array(first)[left], np.array(second)[right])
            for results, found in ((pvalue, pairs.pvalues(wanted)), (strength, pairs.strengths)):
                results[places] = found[wanted]
                if self.target is None:
                    results.T[places] = found[wanted]

    def doubts(self) -> tuple[Doubt, ...]:
        cache = Cache()
        doubts = conditioning_doubts(FitCheck.of(self.conditioner, cache), FitCheck.of(self.partner_conditioner, cache))
        resembling = resembling_columns(self.columns.T, self.is_label, self.target, self.z)
        return (*doubts, resembling) if resembling else doubts

    def _blocks(self, batches: list[list[int]]) -> Iterator[tuple[list[int], list[int], Pairs]]:
        """The places of each block's pairs in the results, and their tests."""
        if self.target is not None:
            partner = self._basis([self.target])
            for batch in batches:
                yield batch, [0], self._pairs(self._basis(batch), partner)
            return
        kept = None
        if self.columns.numel() * self._functions <= _KEPT_ELEMENTS:
            kept = [self._basis(batch) for batch in batches]
        for index, batch in enumerate(batches):
            left = kept[index] if kept else self._basis(batch)
            yield batch, batch, self._pairs(left, left)
            for later in range(index + 1, len(batches)):
                right = kept[later] if kept else self._basis(batches[later])
                yield batch, batches[later], self._pairs(left, right)

    def _batches(self) -> list[list[int]]:
        """Columns that can be expanded together: of one type and, given z, with the same rows missing."""
        missing = self.columns.isnan().cpu().numpy()
        alike = defaultdict(list)
        for member in self.members:
            pattern = missing[member].tobytes() if self.z.width else missing[member].any()
            alike[self.is_label[member], pattern].append(member)
        size = min(_MAX_BATCH_COLUMNS, batch_size(self.columns.shape[1], self._functions))
        return [members[start : start + size] for members in alike.values() for start in range(0, len(members), size)]

    def _basis(self, batch: list[int], contrasts: int = 64) -> Basis:
        columns = self.columns[batch]
        conditioner = None
        if self.z.width:
            present = columns[0].isnan().logical_not()
            fit = self.partner_conditioner if batch == [self.target] else self.conditioner
            conditioner = fit if present.all() else fit.on(present)
        builder = BasisBuilder(conditioner, self._functions, contrasts, self.random)
        return builder.of_labels(columns) if self.is_label[batch[0]] else builder.of_numbers(columns)

    def _pairs(self, left: Basis, right: Basis) -> Pairs:
        """Where values are missing, the functions are not orthonormal on the rows that a pair shares."""
        if self.z.width == 0 and left.present is None and right.present is None:
            return Pairs(left, right, Exchangeable())
        return Pairs(left, right, Uncorrelated(self.conditioner.projection, self.partner_conditioner.projection))


def _responses(columns: Tensor, is_label: Sequence[bool], members: list[int]) -> Tensor:
    """The columns as numbers, with the median where one is missing."""
    numbers = [member for member in members if not is_label[member]]
    labels = [member for member in members if is_label[member]]
    responses = Columns(columns[numbers], columns[labels].nan_to_num(-1.0)).as_numbers()
    return torch.where(responses.isnan(), responses.nanmedian(1, keepdim=True).values, responses)
