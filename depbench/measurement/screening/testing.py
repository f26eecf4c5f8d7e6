"""The p-value and the strength of each pair in a screen."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from depbench.core.columns import Column, take_rows
from depbench.core.discreteness import choose_kinds
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import build_samples, build_variable, group_codes
from depbench.core.randomness import Random
from depbench.estimators.auto.screening import screen_pairs
from depbench.estimators.auto.test import auto_test
from depbench.io.selection import GIVEN, GROUPS
from depbench.measurement.progress import Meter
from depbench.measurement.screening.candidates import SCREENED, TARGET, Candidates, as_matrix, is_unordered

_WORK = "Screening"


@dataclass(frozen=True)
class Pairs:
    """Tested pairs, each array of shape (pairs,). ``first`` and ``second`` count screened columns, then the target.

    A pair with too few shared rows has NaN for its p-value and its strength.
    """

    first: np.ndarray
    second: np.ndarray
    strength: np.ndarray
    pvalue: np.ndarray
    rows: np.ndarray
    doubts: tuple[Doubt, ...] = ()


def screened_pairs(candidates: Candidates, serial: bool, random: Random, meter: Meter) -> Pairs:
    """Each screened column against the target, or each pair of them."""
    screened = candidates.columns(SCREENED)
    columns = [*screened, *candidates.columns(TARGET)]
    if len(columns) > len(screened):
        first = np.arange(len(screened))
        second = np.full(len(screened), len(screened))
    else:
        first, second = np.triu_indices(len(screened), 1)
    untested = np.full(len(first), np.nan)
    pairs = Pairs(first, second, untested, untested, np.zeros(len(first), dtype=int))
    if serial or candidates.columns(GROUPS):
        return _one_by_one(pairs, columns, candidates, serial, random, meter)
    return _all_at_once(pairs, columns, candidates, random, meter)


def _all_at_once(pairs: Pairs, columns: list[Column], candidates: Candidates, random: Random, meter: Meter) -> Pairs:
    given = candidates.columns(GIVEN)
    z = None
    if given:
        kinds, _ = choose_kinds({GIVEN: given})
        z = build_variable(given, kinds[GIVEN], len(candidates.selection), random.device, random.dtype)
    has_target = bool(candidates.columns(TARGET))
    found = screen_pairs(
        torch.from_numpy(as_matrix(columns)).to(random.device),
        [is_unordered(column) for column in columns],
        random,
        target=len(columns) - 1 if has_target else None,
        z=z,
        progress=partial(meter.show, _WORK),
    )
    at = pairs.first if has_target else (pairs.first, pairs.second)
    return replace(
        pairs, strength=found.strength[at], pvalue=found.pvalue[at], rows=found.rows[at], doubts=found.doubts
    )


def _one_by_one(
    pairs: Pairs, columns: list[Column], candidates: Candidates, serial: bool, random: Random, meter: Meter
) -> Pairs:
    """Rows that depend on each other need the whole test for each pair, on the rows that the pair shares."""
    strength = pairs.strength.copy()
    pvalue = pairs.pvalue.copy()
    rows = pairs.rows.copy()
    doubts: dict[str, Doubt] = {}
    for place, (first, second) in enumerate(zip(pairs.first, pairs.second, strict=True)):
        meter.show(_WORK, place, len(pvalue))
        shared = ~(columns[first].missing | columns[second].missing)
        rows[place] = shared.sum()
        if not shared.any():
            continue
        sides = {"x": [columns[first]], "y": [columns[second]], GIVEN: candidates.columns(GIVEN)}
        complete = {name: take_rows(side, shared) for name, side in sides.items()}
        samples, _ = build_samples(complete, (), random.device, random.dtype)
        groups = group_codes(take_rows(candidates.columns(GROUPS), shared), random.device)
        try:
            test = auto_test(samples, random, groups=groups, serial=serial)
        except InputError:
            if shared.all():  # Then it is no fault of this pair's missing cells.
                raise
            continue
        strength[place] = test.statistic
        pvalue[place] = test.pvalue
        doubts = {doubt.code: doubt for doubt in test.doubts} | doubts
    return replace(pairs, strength=strength, pvalue=pvalue, rows=rows, doubts=tuple(doubts.values()))
