"""The audit: how well the best of many probes predicts s from a representation r, beyond what z tells.

For any predictor q and a baseline p(s | z) that is right,

    I(r; s | z) ≥ E[log q(s | r, z) − log p(s | z)]

(Barber and Agakov 2003), so a probe's held-out gain in log-likelihood is a lower bound on the leak. The steps:

1. The rows are dealt into five parts, a group's rows into one. One part is the validation set.
2. The baseline is the share of each class at each level of z, or for a continuous z the best probe of z alone.
3. Each probe is cross-fitted on the other four parts, and only those are scored. That gives its ``advantage``.
4. The probe with the best validation score gives the leak. The p-value tests the covariance of its evidence with s,
   once z is regressed out of both.
5. If there is a leak, ``carriers`` looks for the columns and directions that hold it.

A fitted baseline has errors, and a representation that merely restates z can mend them. So given a continuous z, the
evidence is what a row's own representation adds over that of its twin, the nearest row in z. It decides the p-value.
Its covariance with s estimates the symmetrised Kullback–Leibler divergence, which is twice the mutual information for a
faint leak and more for a strong one. So the leak is the smaller of the gain and half of that covariance.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import norm
from sklearn.neighbors import NearestNeighbors

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import check_count
from depbench.core.randomness import Random, derive_seed
from depbench.core.results import Z_95, Remarked
from depbench.core.samples import Samples, Variable
from depbench.estimators.conditioning.conditioner import Conditioner
from depbench.estimators.probes import views
from depbench.estimators.probes.advantage import PARTS, ProbeScore, ScoredRows, probe_score
from depbench.estimators.probes.carriers import Carrier, find_carriers
from depbench.estimators.probes.driver import CrossFit, ModelSelection, Split, accuracy
from depbench.estimators.probes.targets import Target, dealt_parts, groups_a_label, is_ordered, label_table
from depbench.estimators.testing.series import resembling_rows

FOLDS = PARTS - 1
LEVEL = 0.05  # A smaller p-value is reported as a leak.
MIN_ROWS = 40
MIN_GROUPS = 2 * PARTS
MIN_GROUPS_A_LABEL = 3  # Two parts are always held out, and the training set needs the label too.
MAX_COLUMNS = 8192
# Beyond these, a random subset is audited, so that time and memory stay bounded.
MAX_ROWS = 50_000
MAX_VALUES = 2**24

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
    "Left out {rows:,} of the rows, because their label of s occurs fewer than {threshold} times, or in fewer than "
    f"{MIN_GROUPS_A_LABEL} groups.",
    threshold=PARTS,  # Each part needs a row of each label.
)
NEIGHBOURING_ROWS = Doubt(
    "audit-neighbouring-rows",
    "The rows are not independent: neighbours resemble each other in the representation and in s, so a probe may "
    "predict s by recognising a neighbour. Pass the subject, or a block of time, as groups.",
)
Z_FIXES_S = Doubt(
    "audit-z-fixes-s",
    "z explains nearly all of s, so little is left to leak. If z is continuous, declare it so.",
    threshold=0.1,  # The share of s's entropy that z leaves.
)


@dataclass(frozen=True)
class Audit(Remarked):
    """How well the strongest probe predicts s from a representation, on rows that it was neither fitted nor chosen on.

    ``str(audit)`` says it in words.

    Attributes:
        leak: The probe's gain in log-likelihood over a prediction without the representation, in nats a row. It
            estimates a lower bound on the mutual information, and can be slightly negative.
        interval: 95% bounds on ``leak``, for sampling noise alone. A better probe may find more than the upper one.
        share: ``leak`` over the entropy of s that z leaves.
        accuracy: How often the probe's likeliest class is right.
        chance: The same without the representation: the commonest class, or the best guess from z.
        pvalue: For the hypothesis that the representation and s are independent, given z.
        probe: The strongest probe, and the columns that it saw.
        rows: How many rows were scored.
        classes: How many labels s has, or bands if it is continuous.
        warnings: The messages of the doubts, then anything else worth knowing.
        doubts: Reasons to distrust the result.
        groups: How many independent groups the rows form, named or detected. None if each row stood for itself.
        advantage: The best probe's balanced accuracy above chance, which is the unit of an ``Eraser``'s limit.
        probes: Each probe's ``advantage``, its standard ``error``, ``accuracy`` and ``view``, by name.
        carriers: If there is a leak, the columns and directions that give s away by themselves, the strongest first.
            Each has its ``columns``, their ``weights``, an ``advantage`` and its ``error``.

    Example:
        >>> import numpy as np, depbench
        >>> s = np.arange(200) % 2
        >>> found = depbench.audit(s + np.linspace(0, 0.5, 200), s)
        >>> found.accuracy, found.chance, found.reliable
        (1.0, 0.5, True)
    """

    leak: float
    interval: tuple[float, float]
    share: float
    accuracy: float
    chance: float
    pvalue: float
    probe: str
    rows: int
    classes: int
    warnings: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    groups: int | None = None
    advantage: float = 0.0
    probes: dict[str, ProbeScore] = field(default_factory=dict, hash=False)
    carriers: tuple[Carrier, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether there is no doubt."""
        return not self.doubts

    @property
    def summary(self) -> str:
        """The finding and its assumption, in a few sentences."""
        low, high = self.interval
        # The normal approximation says little about the digits of a smaller p-value.
        pvalue = "p < 1e-06" if self.pvalue < 1e-6 else f"p = {self.pvalue:.2g}"
        right = f"{self.accuracy:.1%} of {self.rows:,} held-out rows, against {self.chance:.1%} by chance"
        units = "the rows" if self.groups is None else f"the {self.groups:,} groups of rows"
        if self.pvalue > LEVEL:
            return (
                f"No probe read more than {max(0.0, high):.2g} nats of s from the representation ({pvalue}). "
                f"The strongest was right on {right}. Another probe, or more rows, may still find more."
            )
        return (
            f"A probe reads s from the representation ({pvalue}): {self.leak:.3g} nats ({low:.3g} to {high:.3g}), "
            f"or {self.share:.1%} of its entropy. The strongest by that measure, {self.probe}, was right on "
            f"{right}. This assumes that {units} are independent of each other."
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that ``json.dumps`` takes."""
        return {"summary": self.summary, "reliable": self.reliable, **asdict(self)}

    def __str__(self) -> str:
        lines = [self.summary, f"Advantage, or balanced accuracy above chance: {self.advantage:z.3f}. By probe:"]
        lines += [_scored_line(score, f"{name} on {score.view}") for name, score in self.probes.items()]
        if self.carriers:
            lines += ["What carries it, each by itself:", *(_scored_line(each, str(each)) for each in self.carriers)]
        return "\n".join([*lines, *(f"Note: {warning}" for warning in self.warnings)])


def _scored_line(score: ProbeScore | Carrier, name: str) -> str:
    return f"  {score.advantage:z6.3f} ± {score.error:.3f}  {name}"


def audit_checked(data: Samples, seed: int | None = 0, labels: Mapping[str, Hashable] | None = None) -> Audit:
    """How well the strongest probe predicts ``data.y`` from ``data.x``, given ``data.z``. It computes on the CPU.

    No probe is scored on a row of a group in ``data.groups`` that it was fitted or chosen on. With ``labels``, which
    say for ``data.x.names`` what the user calls those columns, the carriers of a leak are looked for too.
    """
    if seed is not None:
        check_count("seed", seed, least=0)
    _check_size(data)
    generator = np.random.default_rng(None if seed is None else derive_seed(int(seed)))
    groups = np.arange(len(data)) if data.groups is None else data.groups.cpu().numpy()
    table = label_table(data.y)
    subset, notes = _audited_rows(groups, data.x.width, generator)
    rows = _with_common_labels(subset, table[:, -1], groups)
    target = Target.of(table[rows], is_ordered(data.y))
    groups = np.unique(groups[rows], return_inverse=True)[1]
    splits = _splits(target.labels, groups, generator)
    used = data.take(torch.from_numpy(rows).to(data.x.continuous.device))
    probe_seed = int(generator.integers(2**31))

    selection, splits = _against_baseline(used, target, groups, splits, probe_seed)
    folds = [split.test for split in splits]
    scored = ScoredRows(np.concatenate(folds), used.z.codes().cpu().numpy(), groups, has_twins=not used.z.is_discrete)
    found = _scored(selection.cross_fit(splits), target, used.z, folds, scored, probe_seed)
    if labels is not None and found.pvalue <= LEVEL and used.x.width > 1:
        names = [labels.get(name, name) for name in views.matrix_names(used.x)]
        halves = _halves(splits)
        found = replace(found, carriers=find_carriers(selection, names, halves, scored._replace(rows=halves.test)))

    if not data.y.is_discrete:
        notes.append(f"s is continuous, so the probes predicted which of {target.classes} bands it lies in.")
    return found.noted(*data.notes, *notes).doubted(
        *data.doubts,
        RARE_LABELS.when(len(rows) < len(subset), rows=len(subset) - len(rows)),
        NEIGHBOURING_ROWS.when(data.groups is None and resembling_rows(data) is not None),
        FEW_ROWS.if_below(len(rows), rows=len(rows)),
        MANY_COLUMNS.if_below(len(rows) / max(1, used.x.width), rows=len(rows), columns=used.x.width),
        Z_FIXES_S.if_below(_entropy_left(target, selection.baseline)),
    )


# The rows, the classes and the splits.


def _check_size(data: Samples) -> None:
    if len(data) < MIN_ROWS:
        raise InputError(f"An audit needs at least {MIN_ROWS} rows, but got {len(data)}.")
    if data.y.width == 0:
        raise InputError(" ".join(["s is constant, so there is nothing for a probe to predict.", *data.notes]))
    if data.x.width > MAX_COLUMNS:
        raise UnsupportedError(
            f"A representation of {data.x.width:,} columns is above the limit of {MAX_COLUMNS:,}. Audit it in parts."
        )
    if data.groups is not None and (count := len(data.groups.unique())) < MIN_GROUPS:
        raise InputError(" ".join([f"An audit needs at least {MIN_GROUPS} groups, but got {count}.", *data.notes]))


def _audited_rows(groups: np.ndarray, width: int, generator: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """Random rows in their order, and a note on each reason for which others are left out.

    A group that dwarfs the others would be all that a probe learns from, and all that its score rests on. So none
    keeps over twice the rows of the fifth largest, or 20.
    """
    notes = []
    sizes = np.bincount(groups)
    max_size = max(20, 2 * np.sort(sizes)[-PARTS])
    shuffled = generator.permutation(len(groups))
    by_group = np.argsort(groups[shuffled], kind="stable")
    place_in_group = np.empty_like(shuffled)
    place_in_group[by_group] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    rows = shuffled[place_in_group < max_size]
    if len(rows) < len(groups):
        notes.append(f"So that no group outweighs the others, it used at most {max_size:,} random rows of each.")
    affordable = min(MAX_ROWS, MAX_VALUES // max(1, width))
    if affordable < len(rows):
        notes.append(f"To bound time and memory, it used {affordable:,} random rows of {len(groups):,}.")
    return np.sort(rows[:affordable]), notes


def _with_common_labels(rows: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes[rows])
    is_common = (counts >= RARE_LABELS.limit) & (groups_a_label(codes[rows], groups[rows]) >= MIN_GROUPS_A_LABEL)
    kept = rows[is_common[codes[rows]]]
    if is_common.sum() < 2 or len(kept) < MIN_ROWS:
        raise InputError(
            f"An audit needs two labels of s that occur at least {RARE_LABELS.limit} times each, in "
            f"{MIN_GROUPS_A_LABEL} groups if there are any, and on {MIN_ROWS} rows in all. Of its "
            f"{np.count_nonzero(counts):,} labels, {is_common.sum()} do. Merge rare labels."
        )
    return kept


def _splits(labels: np.ndarray, groups: np.ndarray, generator: np.random.Generator) -> list[Split]:
    """All splits share the validation set, and test each other row once."""
    part = dealt_parts(labels, groups, PARTS, generator)
    is_validation = part == FOLDS
    splits = []
    for fold in range(FOLDS):
        is_test = part == fold
        train = np.flatnonzero(~is_validation & ~is_test)
        if groups.max() + 1 < MIN_GROUPS or not np.isin(labels, labels[train]).all():
            raise InputError("A label of s occurs in too few groups to be both learned and scored. Merge rare labels.")
        splits.append(Split(train, np.flatnonzero(is_validation), np.flatnonzero(is_test)))
    return splits


def _halves(splits: list[Split]) -> Split:
    """One split that tests on two of the folds, and trains on the other two."""
    first, second, *_ = splits
    test = np.concatenate([first.test, second.test])
    return Split(np.setdiff1d(first.train, test), first.validation, test, np.concatenate([first.twins, second.twins]))


# The baseline and the probe.


def _against_baseline(
    data: Samples, target: Target, groups: np.ndarray, splits: list[Split], seed: int
) -> tuple[ModelSelection, list[Split]]:
    """The probes' problem, with its baseline fitted; and the splits, with twins if z is continuous."""
    z = views.as_matrix(data.z, categorical=True)
    given = views.standardised(z)
    baseline = _log_shares_within(data.z.codes().cpu().numpy(), target)
    if not data.z.is_discrete:
        baseline = ModelSelection(z, z[:, :0], target, baseline, seed).cross_fit_best(splits).log_probs
        positions = views.whitened(z, z[:, :0])
        splits = [split._replace(twins=_twins(split.test, positions, groups)) for split in splits]
    if data.z.width:  # So that a probe need not learn again what z tells.
        given = np.hstack([given, views.standardised(baseline[:, 1:] - baseline[:, :1])])
    representation = views.as_matrix(data.x, categorical=False)
    return ModelSelection(representation, given, target, baseline, seed), splits


def _log_shares_within(strata: np.ndarray, target: Target, prior_rows: float = 0.01) -> np.ndarray:
    """The log of each class's share in a row's level of z: (n, classes). The prior keeps every logarithm finite.

    A row counts towards its own shares. No function of z can then do better, so no probe gains by restating z.
    """
    counts = _sums_within(target.indicators, strata)
    counts += prior_rows * counts.sum(0) / len(strata)
    return np.log(counts / counts.sum(1, keepdims=True))[strata]


def _twins(rows: np.ndarray, positions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each of ``rows``, the nearest other one. With groups it is sought in the other half of the groups."""
    distinct, members = np.unique(groups[rows], return_inverse=True)
    if len(distinct) == len(rows):
        return rows[NearestNeighbors(n_neighbors=1).fit(positions[rows]).kneighbors(return_distance=False)[:, 0]]
    twins = np.empty_like(rows)
    for half in (members % 2 == 0, members % 2 == 1):
        others = rows[~half]
        search = NearestNeighbors(n_neighbors=1).fit(positions[others])
        twins[half] = others[search.kneighbors(positions[rows[half]], return_distance=False)[:, 0]]
    return twins


def _entropy_left(target: Target, baseline: np.ndarray) -> float:
    """The baseline's log-loss, as a share of the entropy of s."""
    shares = np.bincount(target.labels) / len(target.labels)
    loss = -baseline[np.arange(len(baseline)), target.labels].mean()
    return float(loss / -(shares @ np.log(shares)))


# The leak and its p-value.


class _Covariance(NamedTuple):
    """Of a probe's evidence with s, beyond z: each test row's term (m,), and the variance of their sum if it is 0."""

    terms: np.ndarray
    variance: float


def _scored(
    fits: dict[str, CrossFit], target: Target, z: Variable, folds: list[np.ndarray], scored: ScoredRows, seed: int
) -> Audit:
    rows = scored.rows
    groups = scored.groups
    probes = {name: probe_score(fit, target, scored) for name, fit in fits.items()}
    best = max(fits, key=lambda name: fits[name].score)
    fit = fits[best]
    baseline = fit.baseline
    labels = target.labels[rows]
    evidence = fit.log_probs - fit.swapped
    entropy = -float(baseline[rows, labels].mean())
    gains = fit.log_probs[rows, labels] - baseline[rows, labels]
    chance = accuracy(baseline[rows], labels)
    if not z.is_discrete:
        over_twins = _covariance(evidence, baseline, target, z, folds, groups, seed).terms / 2
        gains = min(gains, over_twins, key=np.mean)
        chance = max(chance, accuracy(fit.swapped[rows], labels))
    leak = float(gains.mean())
    # By the rule of three, an event on three rows may well have been missed.
    margin = (Z_95 * math.sqrt(_variance_by_group(gains - leak, groups[rows])) + 3) / len(rows)
    return Audit(
        leak=leak,
        interval=(leak - margin, leak + margin),
        share=leak / entropy,
        accuracy=probes[best].accuracy,
        chance=chance,
        pvalue=evidence_pvalue(evidence, baseline, target, z, folds, groups, seed),
        probe=f"{best} on {fit.view}",
        rows=len(rows),
        classes=target.classes,
        groups=int(groups.max()) + 1 if groups.max() + 1 < len(groups) else None,
        advantage=max(score.advantage for score in probes.values()),
        probes=probes,
    )


def evidence_pvalue(
    evidence: np.ndarray,
    baseline: np.ndarray,
    target: Target,
    z: Variable,
    folds: list[np.ndarray],
    groups: np.ndarray,
    seed: int,
    max_evidence: float = 3.0,
) -> float:
    """One-sided, for the covariance of a cross-fitted probe's evidence with what z leaves of s.

    Args:
        evidence: (n, classes) what a row's own representation adds to the probe's log-probabilities.
        baseline: (n, classes) log-probabilities from z alone.
        target: The classes of s.
        z: What is given.
        folds: The test rows of each fitted probe.
        groups: (n,) each row's group.
        seed: For the regression on z.
        max_evidence: In nats. The normal approximation needs that no single row can decide.
    """
    terms, variance = _covariance(evidence.clip(-max_evidence, max_evidence), baseline, target, z, folds, groups, seed)
    if variance < 1e-12:  # The evidence is a function of z.
        return 1.0
    # Each fold is scored by a probe that learned from the others, so every pair of rows counts twice. Under
    # independence that doubles the variance of the sum.
    return float(norm.sf(terms.sum() / math.sqrt(2 * variance)))


def _covariance(
    evidence: np.ndarray,
    baseline: np.ndarray,
    target: Target,
    z: Variable,
    folds: list[np.ndarray],
    groups: np.ndarray,
    seed: int,
) -> _Covariance:
    """What z explains is taken out of both the evidence and s.

    A representation that only restates z can then add no more than the product of two fitting errors, as in the
    generalised covariance measure (Shah and Peters 2020).
    """
    tested = np.sort(np.concatenate(folds))
    if np.ptp(evidence) < 1e-9:  # The probe was tempered to nothing, so its predictions are the baseline's.
        return _Covariance(np.zeros(len(tested)), 0.0)
    residuals = target.indicators - np.exp(baseline)
    if not z.is_discrete:
        evidence = evidence.copy()
        evidence[tested], residuals[tested] = _without_z([evidence, target.indicators], z, tested, seed)

    strata = z.codes().cpu().numpy()
    terms = []
    variance = 0.0
    for rows in folds:
        levels = strata[rows]
        centred = evidence[rows] - _sums_within(evidence[rows], levels)[levels] / np.bincount(levels)[levels, None]
        chances = np.exp(baseline[rows])
        expected = np.sum(chances * centred, axis=1, keepdims=True)
        terms.append(np.sum(residuals[rows] * centred, axis=1))
        by_rows = float(np.sum(chances * np.square(centred - expected)))
        is_grouped = len(np.unique(groups[rows])) < len(rows)
        variance += max(by_rows, _variance_by_group(terms[-1], groups[rows])) if is_grouped else by_rows
    return _Covariance(np.concatenate(terms), variance)


def _without_z(matrices: list[np.ndarray], z: Variable, rows: np.ndarray, seed: int) -> list[np.ndarray]:
    """Some rows of each matrix (n, classes), less their projection on functions of z."""
    device = z.continuous.device
    columns = [torch.from_numpy(matrix[rows].T).to(device) for matrix in matrices]
    contrasts = [each[1:] - each[:1] for each in columns]
    conditioner = Conditioner.fit(z.take(torch.from_numpy(rows).to(device)), contrasts, Random(seed, device))
    return [(each - conditioner.fitted(each[:, :, None])[:, :, 0]).T.cpu().numpy() for each in columns]


def _variance_by_group(terms: np.ndarray, groups: np.ndarray) -> float:
    """Of the sum of terms whose mean is 0, when only the groups are independent."""
    return float(np.square(np.bincount(groups, terms)).sum())


def _sums_within(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    sums = np.zeros((strata.max() + 1, values.shape[1]))
    np.add.at(sums, strata, values)
    return sums
