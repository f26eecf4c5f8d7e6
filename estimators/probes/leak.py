"""The audit of checked rows: prepare them, hold the contest of probes, and score its winner."""

import math

import numpy as np
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import check_count
from depbench.core.randomness import derive_seed
from depbench.core.results import Z_95
from depbench.core.samples import Samples
from depbench.estimators.probes import significance
from depbench.estimators.probes.contest import Contest, Reading
from depbench.estimators.probes.features import features_of
from depbench.estimators.probes.result import Audit
from depbench.estimators.probes.splits import PARTS, make_splits
from depbench.estimators.probes.target import Target, class_codes
from depbench.estimators.probes.views import standardised
from depbench.estimators.testing.neighbours import resembling_rows

LEAST_ROWS = 40
MAX_CLASSES = 200
MAX_COLUMNS = 8192
# Beyond these, a random subset is audited, so that time and memory stay bounded.
MAX_ROWS = 50_000
MAX_VALUES = 2**24
PRIOR_ROWS = 0.01  # Of the overall shares, in each level of z: enough to keep every logarithm finite.
UNSEEN_ROWS = 3  # The rule of three: an event on this many rows may well have been missed.

FEW_ROWS = Doubt(
    "audit-few-rows",
    "With {rows} rows the probes learn little, so they may miss a leak. Give them at least {threshold}.",
    threshold=200,
)
MANY_COLUMNS = Doubt(
    "audit-many-columns",
    "{rows:,} rows are too few to search {columns:,} columns, so the probes may miss a leak.",
    threshold=3,  # Rows a column.
)
RARE_LABELS = Doubt(
    "audit-rare-labels",
    "Left out {rows:,} of the rows, because their label of s occurs fewer than {threshold} times.",
    threshold=PARTS,  # Each part needs a row of each label.
)
NEIGHBOURING_ROWS = Doubt(
    "audit-neighbouring-rows",
    "The rows are not independent: neighbours resemble each other in the code and in s, so a probe may read s by "
    "recognising a neighbour. Pass the subject, or a block of time, as groups.",
)
Z_FIXES_S = Doubt(
    "audit-z-fixes-s",
    "z explains nearly all of s, so little is left for the code to give away. If z is a quantity, declare it as one.",
    threshold=0.1,  # The share of s's entropy that z leaves.
)


def audit_checked(data: Samples, seed: int | None = 0, groups: Tensor | None = None) -> Audit:
    """How much of ``data.y`` the strongest probe reads from ``data.x``, given ``data.z``. It computes on the CPU.

    ``groups`` holds a code from 0 for each row. Rows with one code are never split between fitting and scoring.
    """
    if seed is not None:
        check_count("seed", seed, least=0)
    _check_size(data)
    generator = np.random.default_rng(None if seed is None else derive_seed(int(seed)))
    subset = _affordable_rows(data, generator)
    codes = class_codes(data.y)
    rows = _with_common_labels(subset, codes)
    target = _target(codes[rows], is_ordered=data.y.width == 1 and not data.y.is_discrete)

    used = torch.from_numpy(rows).to(data.x.continuous.device)
    z = data.z.take(used)
    given = features_of(z, as_labels=True)
    members = None if groups is None else groups.cpu().numpy()[rows]
    splits = make_splits(target.labels, members, generator)
    probe_seed = int(generator.integers(2**31))

    baseline = _shares_within(z.codes().cpu().numpy(), target)
    if not z.is_discrete:
        baseline = Contest(given, given[:, :0], target, baseline, probe_seed).run(splits).log_probs
        # This baseline has errors of its own, and a probe that merely mends them would seem to have evidence.
        # So the evidence is taken against the same probe, with the code of a row that has much the same z.
        splits = [split.with_twins(given) for split in splits]
    if z.width:  # So that a probe need not learn again what z tells.
        given = np.hstack([given, standardised(baseline[:, 1:] - baseline[:, :1])])
    code = features_of(data.x.take(used), as_labels=False)
    reading = Reading("none: the code is constant", baseline, baseline)
    if code.shape[1]:
        reading = Contest(code, given, target, baseline, probe_seed).run(splits)

    folds = [split.scored for split in splits]
    evidence = reading.log_probs - reading.without_code
    pvalue = significance.pvalue(target, baseline, evidence, folds, z, members, probe_seed)
    doubts = (
        RARE_LABELS.when(len(rows) < len(subset), rows=len(subset) - len(rows)),
        _unlike_independent_rows(data) if groups is None else None,
        FEW_ROWS.if_below(len(rows), rows=len(rows)),
        MANY_COLUMNS.if_below(len(rows) / max(1, code.shape[1]), rows=len(rows), columns=code.shape[1]),
        Z_FIXES_S.if_below(_entropy_left(target, baseline)),
    )
    found = _scored(reading, baseline, target, np.concatenate(folds), members, pvalue)
    return found.noted(*_notes(data, len(subset), target)).doubted(*doubts)


def _check_size(data: Samples) -> None:
    if len(data) < LEAST_ROWS:
        raise InputError(f"An audit needs at least {LEAST_ROWS} rows, but got {len(data)}.")
    if data.y.width == 0:
        raise InputError("s is constant, so there is nothing for a probe to read.")
    if data.x.width > MAX_COLUMNS:
        raise UnsupportedError(
            f"A code of {data.x.width:,} columns is above the limit of {MAX_COLUMNS:,}. Audit it in parts."
        )


def _affordable_rows(data: Samples, generator: np.random.Generator) -> np.ndarray:
    most = min(MAX_ROWS, MAX_VALUES // max(1, data.x.width))
    return np.sort(generator.permutation(len(data))[:most])


def _with_common_labels(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes[rows])
    is_common = counts >= RARE_LABELS.limit
    kept = rows[is_common[codes[rows]]]
    if is_common.sum() < 2 or len(kept) < LEAST_ROWS:
        raise InputError(
            f"An audit needs two labels of s that occur at least {RARE_LABELS.limit} times each, on {LEAST_ROWS} rows "
            f"in all. Of its {np.count_nonzero(counts):,} labels, {is_common.sum()} do. Merge rare labels."
        )
    return kept


def _target(codes: np.ndarray, is_ordered: bool) -> Target:
    distinct, labels = np.unique(codes, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise UnsupportedError(
            f"s has {len(distinct):,} labels, and the limit is {MAX_CLASSES}. Merge some, audit its columns one at a "
            "time, or declare it a quantity."
        )
    return Target(labels.astype(np.int64), len(distinct), is_ordered)


def _shares_within(strata: np.ndarray, target: Target) -> np.ndarray:
    """The log of each class's share in a row's level of z: (n, classes).

    A row counts towards its own shares. No function of z can then do better, so no probe gains by restating z.
    """
    counts = np.zeros((strata.max() + 1, target.classes))
    np.add.at(counts, (strata, target.labels), 1)
    counts += PRIOR_ROWS * counts.sum(0) / len(strata)
    return np.log(counts / counts.sum(1, keepdims=True))[strata]


def _entropy_left(target: Target, baseline: np.ndarray) -> float:
    """The baseline's log-loss, as a share of the entropy of s."""
    shares = np.bincount(target.labels) / len(target.labels)
    loss = -baseline[np.arange(len(baseline)), target.labels].mean()
    return float(loss / -(shares @ np.log(shares)))


def _unlike_independent_rows(data: Samples) -> Doubt | None:
    return NEIGHBOURING_ROWS.when(resembling_rows(data) is not None)


def _notes(data: Samples, audited: int, target: Target) -> list[str]:
    notes = list(data.notes)
    if audited < len(data):
        notes.append(f"To bound time and memory, it used {audited:,} random rows of {len(data):,}.")
    if not data.y.is_discrete:
        notes.append(f"s is a quantity, so the probes predicted which of {target.classes} bands it lies in.")
    if not data.z.is_discrete:
        notes.append("Given a continuous z, a code that restates z can add a little to the leak. Go by the p-value.")
    return notes


def _scored(
    reading: Reading,
    baseline: np.ndarray,
    target: Target,
    rows: np.ndarray,
    groups: np.ndarray | None,
    pvalue: float,
) -> Audit:
    labels = target.labels[rows]
    without_code = baseline[rows, labels]
    gains = reading.log_probs[rows, labels] - without_code
    leak = float(gains.mean())
    variance = significance.variance_by_group(gains - leak, rows if groups is None else groups[rows])
    margin = (Z_95 * math.sqrt(variance) + UNSEEN_ROWS) / len(rows)
    return Audit(
        leak=leak,
        interval=(leak - margin, leak + margin),
        share=leak / -float(without_code.mean()),
        accuracy=float(np.mean(reading.log_probs[rows].argmax(1) == labels)),
        chance=float(np.mean(baseline[rows].argmax(1) == labels)),
        pvalue=pvalue,
        probe=reading.probe,
        rows=len(rows),
        classes=target.classes,
    )
