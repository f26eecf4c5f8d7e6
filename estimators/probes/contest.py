"""Choosing the strongest probe on rows that are never scored, and cross-fitting it on the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from depbench.estimators.probes import classifiers, views
from depbench.estimators.probes.lesson import Lesson, Probe
from depbench.estimators.probes.network import network
from depbench.estimators.probes.splits import Split
from depbench.estimators.probes.target import Target

# How far a prediction moves from the baseline towards the probe. Under 1 tempers a probe that is too sure.
TRUSTS = (0.0, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.25, 1.6, 2.0, 3.0)
BASELINE_SHARE = 1e-3  # Every prediction keeps this much of the baseline, so one row can cost at most 7 nats.
LEAST_LOG_PROB = -12.0  # A probe's certainty beyond this comes from its tails, and would swamp any tempering.
NARROW = 4  # Up to this many columns, a few directions of the code are no simpler than all of them.
MAX_QUADRATIC_WORK = 2**30  # Classes × columns³. Beyond it, only the contrasts get a quadratic probe.
MAX_INTERACTING = 12


class Reading(NamedTuple):
    """The winner's name, and its log-probabilities (n, classes) for rows that it was not fitted on.

    ``without_code`` holds those with a twin's code, or the baseline's for a row that has no twin.
    """

    probe: str
    log_probs: np.ndarray
    without_code: np.ndarray

    def fill(self, split: Split, answers: np.ndarray) -> None:
        own = len(answers) - len(split.twins)
        self.log_probs[split.asked[:own]] = answers[:own]
        self.without_code[split.asked[own:]] = answers[own:]


View = Callable[[Split], np.ndarray]


@dataclass(frozen=True)
class Contest:
    """Probes competing to predict a target better than a baseline does.

    Attributes:
        columns: (n, d) standardised columns to read the target from.
        given: (n, g) standardised columns that every probe gets as well.
        baseline: (n, classes) log-probabilities without ``columns``.
    """

    columns: np.ndarray
    given: np.ndarray
    target: Target
    baseline: np.ndarray
    seed: int

    def run(self, splits: list[Split]) -> Reading:
        """Every probe is fitted on the first split, and the best on the choosing rows is then fitted on the rest."""
        first = splits[0]
        best_score = -np.inf
        for name, probe, view, lesson in self._entrants(first):
            score, log_probs = self._tempered(probe(lesson), lesson, first)
            if score > best_score:
                best_score = score
                winner = (name, probe, view, log_probs)

        name, probe, view, log_probs = winner
        reading = Reading(name, self.baseline.copy(), self.baseline.copy())
        reading.fill(first, log_probs)
        for split in splits[1:]:
            lesson = self._lesson(view, split)
            reading.fill(split, self._tempered(probe(lesson), lesson, split)[1])
        return reading

    def _entrants(self, split: Split) -> Iterator[tuple[str, Probe, View, Lesson]]:
        """Simple probes come first, since the earlier one wins a tie."""
        for view_name, view in self._views().items():
            lesson = self._lesson(view, split)
            for probe_name, probe in self._probes(lesson).items():
                yield f"{probe_name} on {view_name}", probe, view, lesson

    def _views(self) -> dict[str, View]:
        found: dict[str, View] = {"raw columns": self._raw}
        if self.columns.shape[1] + self.given.shape[1] > 1 and self._white.shape[1] > 0:
            found["whitened columns"] = self._whitened
        if self._white.shape[1] > NARROW:
            found["contrast directions"] = self._contrasts
        return found

    def _probes(self, lesson: Lesson) -> dict[str, Probe]:
        probes: dict[str, Probe] = {
            "linear": classifiers.linear,
            "quadratic": classifiers.quadratic,
            "trees": classifiers.trees,
            "neighbours": classifiers.neighbours,
            "network": network,
        }
        if lesson.classes * lesson.width**3 > MAX_QUADRATIC_WORK:
            del probes["quadratic"]
        return probes

    @cached_property
    def _white(self) -> np.ndarray:
        return views.whitened(self.columns, self.given)

    @cached_property
    def _target_contrasts(self) -> np.ndarray:
        return self.target.contrasts(self.baseline)

    def _raw(self, split: Split) -> np.ndarray:
        return self.columns

    def _whitened(self, split: Split) -> np.ndarray:
        return self._white

    def _contrasts(self, split: Split) -> np.ndarray:
        """Directions that are found on the training rows, and kept if the choosing rows confirm them."""
        contrasts = self._target_contrasts
        interacting = self.given[:, :MAX_INTERACTING]
        train = split.train
        choosing = split.choosing
        directions = views.contrast_directions(self._white[train], contrasts[train], interacting[train])
        kept = views.confirmed_directions(directions, self._white[choosing], contrasts[choosing], interacting[choosing])
        return self._white @ kept

    def _lesson(self, view: View, split: Split) -> Lesson:
        features = view(split)
        return Lesson(
            train=np.hstack([features[split.train], self.given[split.train]], dtype=np.float32),
            train_labels=self.target.labels[split.train],
            asked=np.hstack([features[split.asked_codes], self.given[split.asked]], dtype=np.float32),
            choosing_labels=self.target.labels[split.choosing],
            classes=self.target.classes,
            seed=self.seed,
        )

    def _tempered(self, log_probs: np.ndarray, lesson: Lesson, split: Split) -> tuple[float, np.ndarray]:
        """The blend of probe and baseline that suits the choosing rows best, and its score there."""
        baseline = self.baseline[split.asked]
        evidence = log_probs.clip(min=LEAST_LOG_PROB) - baseline.clip(min=LEAST_LOG_PROB)
        choosing = slice(len(split.choosing))
        scores = [lesson.score(_blend(baseline[choosing], trust * evidence[choosing])) for trust in TRUSTS]
        best = int(np.argmax(scores))
        return scores[best], _blend(baseline, TRUSTS[best] * evidence)


def _blend(baseline: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    moved = log_softmax(baseline + evidence, axis=1)
    return np.logaddexp(np.log1p(-BASELINE_SHARE) + moved, np.log(BASELINE_SHARE) + baseline)
