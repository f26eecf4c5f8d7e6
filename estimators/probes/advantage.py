"""The advantage of a probe: its balanced accuracy above chance, on rows that it was neither fitted nor tuned on.

For K classes it is the mean of their recalls less 1/K. So it is 0 for any probe that ignores the representation,
however uneven the classes are, and at most 1 − 1/K. A probe answers with the class whose probability the
representation raises by the largest factor, which is the best rule for this score.

- **A continuous s, or several columns.** The advantage is the largest over the target's partitions (see ``targets``).
  A leak of one column thus counts in full, however many others are audited with it.
- **A categorical z.** It is the mean over z's levels, by their sizes, of the advantage within each.
- **A continuous z.** Rows are weighted by 1 / p(s | z), which balances the classes at each z. That is fitted, so chance
  is not taken to be 1/K. It is what the probe scores with the representation of each row's nearest neighbour in z.
- **Groups** are kept apart in training and tuning, and the standard error takes only them to be independent.

Example:
    >>> import numpy as np
    >>> points = np.random.default_rng(0).normal(size=(1000, 2))
    >>> s = points[:, 0] * points[:, 1] > 0
    >>> found = score_probes(points, s, np.arange(600), np.arange(600, 1000), probes=("linear", "quadratic"))
    >>> [score.advantage > 0.4 for score in found.values()]
    [False, True]
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.core.samples import Variable
from depbench.estimators.probes.driver import CLASSIFIERS, CrossFit, ModelSelection, Split
from depbench.estimators.probes.targets import Target, dealt_parts, is_ordered, label_table

PARTS = 5  # One of so many parts of the rows is the validation set.


@dataclass(frozen=True)
class ProbeScore:
    """One probe's result on held-out rows.

    Attributes:
        advantage: Its balanced accuracy above chance.
        error: The standard error of ``advantage``, for the sampling of the scored rows.
        accuracy: How often its likeliest class is right.
        view: The form of the representation in which it did best on the validation set.
    """

    advantage: float
    error: float
    accuracy: float
    view: str


def score_probes(
    representation: np.ndarray,
    s: np.ndarray | Variable,
    train: np.ndarray,
    test: np.ndarray,
    *,
    groups: np.ndarray | None = None,
    probes: Collection[str] = tuple(CLASSIFIERS),
    seed: int = 0,
) -> dict[str, ProbeScore]:
    """Train the audit's probes on some rows, and score each on others.

    A fifth of the training rows tunes the probes. A class that the other training rows lack is left out.

    Args:
        representation: (n, d) finite numbers.
        s: (n,) or (n, k). Floats are continuous, and anything else is categorical. A ``Variable`` may have both kinds.
        train, test: Row numbers. Keeping their groups apart is the caller's task.
        groups: (n,) the subject or other group of each row.
        probes: Some of ``"linear"``, ``"quadratic"``, ``"trees"``, ``"neighbours"`` and ``"network"``.
        seed: Fixes every random choice.

    Returns:
        Each probe's score, by name. The leak of the representation is the largest advantage among them.
    """
    for name in probes:
        check_choice("probes", name, list(CLASSIFIERS))
    s = s if isinstance(s, Variable) else _as_variable(s)
    table = label_table(s, max_bands=4)  # Finer bands cost more time, and seldom give the largest advantage.
    groups = np.arange(len(table)) if groups is None else numbered(groups)
    split = _with_validation(train, test, table[:, -1], groups, seed)
    rows = np.concatenate(split[:3])
    target = Target.of(table[rows], is_ordered(s))
    split = Split(*np.split(np.arange(len(rows)), np.cumsum([len(split.train), len(split.validation)])))

    shares = np.bincount(target.labels[split.train]) / len(split.train)
    baseline = np.tile(np.log(shares), (len(rows), 1))
    columns = representation[rows]
    fits = ModelSelection(columns, columns[:, :0], target, baseline, seed).cross_fit([split], probes)
    scored = ScoredRows(split.test, np.zeros(len(rows), dtype=np.int64), groups[rows])
    return {name: probe_score(fit, target, scored) for name, fit in fits.items()}


def _as_variable(s: np.ndarray) -> Variable:
    columns = s.reshape(len(s), -1)
    if np.issubdtype(columns.dtype, np.floating):
        return Variable.of_numbers(torch.tensor(columns))
    codes = torch.from_numpy(np.stack([numbered(column) for column in columns.T], axis=1))
    return Variable(codes[:, :0].double(), codes, codes.double())


def numbered(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct ones, from 0."""
    return np.unique(values, return_inverse=True)[1]


def _with_validation(train: np.ndarray, test: np.ndarray, labels: np.ndarray, groups: np.ndarray, seed: int) -> Split:
    """The split, without the rows of a class that its training set lacks."""
    parts = dealt_parts(labels[train], numbered(groups[train]), PARTS, np.random.default_rng(seed))
    is_validation = parts == PARTS - 1
    fitted = train[~is_validation]
    validation, test = (rows[np.isin(labels[rows], labels[fitted])] for rows in (train[is_validation], test))
    if len(validation) == 0 or len(np.unique(labels[test])) < 2:
        raise InputError(
            f"Probes need {PARTS} training rows or groups, and two classes of s that both the training rows and the "
            "scored rows have."
        )
    return Split(fitted, validation, test)


class ScoredRows(NamedTuple):
    """Which rows are scored, and what is known of all n rows.

    Attributes:
        rows: Row numbers.
        strata: (n,) the level of z's categorical columns.
        groups: (n,) the group.
        has_twins: Whether z has continuous columns, so that each row was predicted from its twin's representation too.
    """

    rows: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    has_twins: bool = False


def probe_score(fit: CrossFit, target: Target, scored: ScoredRows) -> ProbeScore:
    """A cross-fitted probe's score, at the partition of the classes where its advantage is largest."""
    advantage, error = max(_advantage(fit, partition, target, scored) for partition in target.partitions)
    is_right = fit.log_probs[scored.rows].argmax(1) == target.labels[scored.rows]
    return ProbeScore(advantage, error, float(is_right.mean()), fit.view)


def _advantage(
    fit: CrossFit, partition: np.ndarray, target: Target, scored: ScoredRows, max_weight: float = 10.0
) -> tuple[float, float]:
    """The advantage and its standard error.

    No row outweighs the average one of its class by over ``max_weight``, which only a continuous z can ask for.
    """
    rows = scored.rows
    labels = partition[target.labels[rows]]
    merging = np.eye(partition.max() + 1)[partition]
    strata = numbered(scored.strata[rows])
    cells = strata * merging.shape[1] + labels
    sizes = np.bincount(cells, minlength=(strata.max() + 1) * merging.shape[1]).reshape(-1, merging.shape[1])
    is_possible = sizes[strata] > 0
    classes = is_possible.sum(1)

    prior = np.exp(fit.baseline[rows])
    expected = prior @ merging
    if scored.has_twins:
        expected = expected.clip(min=sizes[strata] / sizes[strata].sum(1, keepdims=True) / max_weight)

    def is_right(evidence: np.ndarray) -> np.ndarray:
        ratios = (prior * np.exp(evidence[rows])) @ merging / expected
        return np.where(is_possible, ratios.round(9), -1).argmax(1) == labels  # Rounding must not break a tie.

    chance = is_right(fit.twin_evidence) if scored.has_twins else 1 / classes
    gains = is_right(fit.evidence).astype(np.float64) - chance

    within = 1 / expected[np.arange(len(rows)), labels]
    within /= np.bincount(cells, within)[cells]
    weights = within * sizes.sum(1)[strata] / (len(rows) * classes)
    # A cell's mean is taken with one more row at chance, so that a lone row adds to the error too.
    cell_sizes = sizes.ravel()[cells]
    means = np.bincount(cells, within * gains)[cells] * cell_sizes / (cell_sizes + 1)
    by_group = np.bincount(numbered(scored.groups[rows]), weights * (gains - means))
    variance = np.square(by_group).sum() * len(by_group) / max(1, len(by_group) - 1)
    return float(weights @ gains), float(np.sqrt(variance))
