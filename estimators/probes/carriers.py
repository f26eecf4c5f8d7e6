"""Where a leak lies: the single columns, and the directions, from which a probe predicts s.

Candidates are found on the training and validation rows of one split: the columns whose ranks follow s most clearly,
and the contrast directions of ``views``. A probe is then fitted to each candidate alone, and scored on the test rows.
Only those that beat chance there are reported, at a level of 1% for all candidates together.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.stats import norm

from depbench.core.progress import steps
from depbench.estimators.preprocessing import uniform_scores
from depbench.estimators.probes import views
from depbench.estimators.probes.advantage import ProbeScore, ScoredRows, probe_score
from depbench.estimators.probes.driver import ModelSelection, Split

MAX_COLUMNS = 5
MAX_DIRECTIONS = 3
_LEVEL = 0.01  # Stricter than the audit's own, since a user may drop a column that is named.
_MAX_ROWS = 5000  # Enough to rank the candidates.
_THIN = 1e-3  # A direction with less than this share of a column's variance is remarked on.


@dataclass(frozen=True)
class Carrier:
    """A column or a direction of the representation that gives s away by itself.

    Attributes:
        columns: Its one column. For a direction, those that hold 90% of its squared weights on standardised columns,
            the largest first.
        weights: By column, in the columns' own units. The weighted sum is what was probed.
        advantage: Of a probe that sees only this, on rows that had no part in finding it.
        error: The standard error of ``advantage``.
        variance: Along it, where that of each column is 1.
    """

    columns: tuple[Hashable, ...]
    weights: dict[Hashable, float] = field(hash=False, repr=False)
    advantage: float
    error: float
    variance: float = 1.0

    def __str__(self, max_listed: int = 3) -> str:
        listed = ", ".join(map(repr, self.columns[:max_listed]))
        if len(self.weights) == 1:
            return f"column {listed}"
        others = f" and {len(self.columns) - max_listed} more" if len(self.columns) > max_listed else ""
        thin = f", with {self.variance:.0e} of a column's variance" if self.variance < _THIN else ""
        return f"a direction along {listed}{others}{thin}"


def find_carriers(
    selection: ModelSelection, names: Sequence[Hashable], split: Split, scored: ScoredRows
) -> tuple[Carrier, ...]:
    """The confirmed candidates, with the largest advantage first.

    Args:
        names: Of the selection's columns. The indicators of one column of text share its name.
        split: Its test rows are those of ``scored``.
    """
    found_on = np.concatenate([split.train, split.validation])
    found_on = np.random.default_rng(selection.seed).permutation(found_on)[:_MAX_ROWS]
    candidates = _columns(selection, names, found_on) + _directions(selection, names, split, found_on)
    min_errors = norm.isf(_LEVEL / len(candidates))
    confirmed: list[tuple[Carrier, np.ndarray]] = []
    for carrier, values in steps(candidates, "locating the leak"):
        score = _probed(selection, values, split, scored)
        carrier = replace(carrier, advantage=score.advantage, error=score.error)
        is_repeat = len(carrier.weights) > 1 and any(_restates(carrier, values, *earlier) for earlier in confirmed)
        if score.advantage > min_errors * score.error and not is_repeat:
            confirmed.append((carrier, values))
    return tuple(sorted((carrier for carrier, _ in confirmed), key=lambda carrier: -carrier.advantage))


# Each candidate comes with its values (n, k). Only a column of text has several.


def _columns(
    selection: ModelSelection, names: Sequence[Hashable], rows: np.ndarray, harmonics: int = 4
) -> list[tuple[Carrier, np.ndarray]]:
    """Cosines of a column's ranks show a difference in its level, its spread or its shape."""
    uniform = uniform_scores(torch.from_numpy(selection.columns[rows])).float()
    contrasts = selection.target.contrasts(selection.baseline)[rows]
    strengths = np.zeros(len(names))
    for order in range(1, harmonics + 1):
        cosines = torch.cos(torch.pi * order * uniform)
        strengths = np.maximum(strengths, views.largest_scores((cosines - cosines.mean(0)).numpy(), contrasts))
    strongest = list(dict.fromkeys(names[place] for place in np.argsort(-strengths)))[:MAX_COLUMNS]
    return [
        (Carrier((name,), {name: 1.0}, 0.0, 0.0), selection.columns[:, [other == name for other in names]])
        for name in strongest
    ]


def _directions(
    selection: ModelSelection, names: Sequence[Hashable], split: Split, rows: np.ndarray, main_share: float = 0.9
) -> list[tuple[Carrier, np.ndarray]]:
    """The contrast directions are linear in the columns and z, so a regression gives their weights.

    Indicators of text have no weight that a user could apply, so a representation with any gets no directions.
    """
    if len(set(names)) < len(names) or selection.white.shape[1] < 2:
        return []
    columns = views.outliers_shrunk(selection.columns[rows])
    columns -= columns.mean(0)
    deviations = columns.std(0).clip(min=np.finfo(float).tiny)
    scores = columns / deviations
    design = np.hstack([scores, selection.given[rows], np.ones((len(rows), 1))])
    projections = selection.along_contrasts(split)[rows, :MAX_DIRECTIONS].astype(np.float64)
    found = []
    for coefficients in np.linalg.lstsq(design, projections, rcond=1e-11)[0][: len(names)].T:
        order = np.argsort(-np.abs(coefficients))
        unit = coefficients / np.linalg.norm(coefficients) * np.sign(coefficients[order[0]])
        main = order[: np.searchsorted(np.square(unit[order]).cumsum(), main_share) + 1]
        weights = unit / deviations
        carrier = Carrier(
            columns=tuple(names[place] for place in main),
            weights={names[place]: float(weights[place]) for place in order},
            advantage=0.0,
            error=0.0,
            variance=float(np.var(scores @ unit)),
        )
        found.append((carrier, selection.columns @ weights[:, None]))
    return found


def _probed(selection: ModelSelection, values: np.ndarray, split: Split, scored: ScoredRows) -> ProbeScore:
    """On one column, a Gaussian for each class and the neighbours see all that the other probes would."""
    alone = ModelSelection(values, selection.given, selection.target, selection.baseline, selection.seed)
    fits = alone.cross_fit([split], ("quadratic", "neighbours"))
    return probe_score(max(fits.values(), key=lambda fit: fit.score), selection.target, scored)


def _restates(
    carrier: Carrier, values: np.ndarray, earlier: Carrier, earlier_values: np.ndarray, min_correlation: float = 0.6
) -> bool:
    """Whether a direction is only a noisy copy of a carrier that is reported already."""
    correlation = np.mean(views.standardised(values) * views.standardised(earlier_values))
    return bool(abs(correlation) > min_correlation and carrier.advantage < earlier.advantage + 2 * carrier.error)
