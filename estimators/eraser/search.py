"""Choosing the map that keeps most within the limit.

What a candidate keeps is cheap to compute, and its leak is not. So each family is first measured at the last setting
of its dial at which it would still beat the best candidate so far. If it leaks too much even there, it is dropped.
Otherwise bisection finds its first setting within the limit.

The winner then faces an ``audit`` of its real output, by other probes than those that chose it. If that finds more than
the limit, the search goes on among candidates that keep less.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.eraser.candidates import Candidate, Families, Family, Shape
from depbench.estimators.eraser.decoding import Curved, Decoder, Decoding, curved
from depbench.estimators.eraser.leak import Leak, Probes
from depbench.estimators.eraser.maps import Label, Map, Noise, with_labels
from depbench.estimators.eraser.models import TINY, Classifier, principal_axes
from depbench.estimators.eraser.rows import Split, column_scales
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.probes.audit import Audit, audit_checked
from depbench.estimators.probes.targets import label_table

# Those that usually win come first, so that the others can be dropped after one measurement.
SHAPES = (Shape(64, 0.5), Shape(32, 0.5, reach=0.3), Shape(128, 1.0), Shape(128, 0.0), Shape(16, 0.25), Shape(6, 0.0))
SHAPES_TO_KEEP_LABELS = (
    Shape(64, 0.5, emphasis=3.0),
    Shape(32, 0.5, reach=0.3, emphasis=3.0),
    Shape(32, 0.5, emphasis=10.0),
    Shape(128, 0.0, emphasis=3.0),
    Shape(32, 0.5),
    Shape(6, 0.0),
)
STRENGTHS = (0.9, 0.75, 0.6, 0.4)
# With fewer, a transport would be tuned to a classifier that is clearly worse than the one that new rows meet.
CLASSIFIER_FOLDS = 10
# A label to keep has so many times the variance of x's first axis in the code, and so many times x's say in the choice.
KEEP_VARIANCE = 4.0
KEEP_WEIGHT = 10.0
# A smaller share of the variance is not worth another measurement, or another part in the map.
MIN_GAIN = 0.004


class Measured(NamedTuple):
    """A row of the frontier. ``Eraser`` describes it."""

    kind: str
    rank: int = 0
    strength: float = 1.0
    noise: float = 0.0
    clusters: int = 0
    leak: float = 0.0
    bound: float = 0.0
    audit: float = math.nan
    kept: float = 0.0
    kept_label: float = math.nan
    chosen: bool = True


class Choice(NamedTuple):
    map: Map
    audit: Audit | None
    frontier: pd.DataFrame


def without_search(mean: Tensor) -> Choice:
    """Every row becomes this mean (d,), which is the one map that needs no measuring."""
    return Choice(Map.constant(mean), None, pd.DataFrame([Measured("constant")]))


class Search:
    """What all candidates share, and what has been found about each."""

    def __init__(self, split: Split, limit: float, random: Random) -> None:
        self.limit = limit
        self.random = random
        self.fitted = split.fitted
        self.held_out = split.held_out()
        self.folds = torch.from_numpy(split.rows.parts(CLASSIFIER_FOLDS, random)).to(random.device)
        self.labels = torch.from_numpy(split.rows.target.labels[: self.fitted]).to(random.device)

        x = split.rows.x.to(random.device, torch.float64)
        self.mean = x[: self.fitted].mean(0)
        self.scale = column_scales(x[: self.fitted])
        self.rows = random.place((x - self.mean) / self.scale)
        self.width = self.rows.shape[1]

        self.kept_labels = [self._label(column) for column in split.rows.keep]
        self.targets = torch.cat([self.rows, *(random.place(_values(column)) for column in split.rows.keep)], 1)
        self.targets -= self.targets[: self.fitted].mean(0)
        self.families = Families(with_labels(self.rows, self.kept_labels), self.width, self.labels, random)
        self.noise = Noise.fit(self.rows[: self.fitted], self.families.features.shape[1], random)
        self.probes = Probes(self.held_out, self.families.features[self.fitted :], len(self.rows), random)

        self._decodings: dict[tuple[Family, int], Decoding] = {}
        self._scores: dict[Candidate, float] = {}
        self._corrections: dict[Candidate, Curved] = {}
        self._leaks: dict[Candidate, Leak] = {}
        self._audits: dict[Candidate, Audit] = {}

    def choose(self) -> Choice:
        """The map that keeps most, of those that pass an audit. A constant always does."""
        nothing = Candidate(self.families.constant())
        self._leaks[nothing] = Leak(0.0, 0.0)
        unchanged = Candidate(self.families.unchanged())
        best = unchanged if self._passes(unchanged) else nothing
        ceiling = math.inf
        while True:
            if best is not unchanged:
                best = self._searched(best, ceiling)
            found = self._map(best)
            audit = self._audited(best, found)
            if audit.advantage <= self.limit or best is nothing:
                break
            # Each failure costs twice as much as the last, so that there are few.
            ceiling = self._score(best) * (1 - 0.01 * 2 ** len(self._audits))
            best = nothing
        self._trace(best)
        return Choice(found, audit, self._frontier(best))

    def _searched(self, best: Candidate, ceiling: float) -> Candidate:
        for family in steps([*self._transports, *self._projections], "trying maps"):
            best = self._improved(best, family, ceiling)

        transport = best.family if best.family.transport else self._transports[0]
        for strength in steps(STRENGTHS, "trying weaker maps"):
            previous = best
            best = self._improved(best, replace(transport, strength=strength), ceiling)
            if best is previous and strength < STRENGTHS[0]:
                break

        # A cluster is decoded as well as it can be. To be fair to noise, that is judged with its curved decoder.
        for family in steps(self._transports[:2], "trying clusters"):
            margin = 0.0 if best.clusters else self._correction(best).gain
            best = self._improved(best, replace(family, is_clustered=True), ceiling, margin)
        return best

    @cached_property
    def _transports(self) -> list[Family]:
        probabilities = self._router(self.families.features)
        shapes = SHAPES_TO_KEEP_LABELS if self.kept_labels else SHAPES
        distinct = dict.fromkeys(shape._replace(rank=min(shape.rank, self.width)) for shape in shapes)
        return [self.families.transport(probabilities, shape) for shape in steps(distinct, "fitting maps")]

    @cached_property
    def _projections(self) -> list[Family]:
        return list(self.families.projections())

    @cached_property
    def _router(self) -> Classifier:
        features = self.families.features[: self.fitted]
        return Classifier.fit(features, self.labels, self.folds[: self.fitted], self.random)

    def _label(self, column: Variable) -> Label:
        """Its classifier learns from both halves, since it never sees s. Each row gets the other folds' prediction."""
        classes = torch.from_numpy(label_table(column)[:, -1]).to(self.rows.device)
        members = one_hot(classes).to(self.rows)
        values = members.T @ self.random.place(_values(column)) / members.sum(0)[:, None]
        label = Label(Classifier.fit(self.rows, classes, self.folds, self.random), values)
        of_x, of_label = (principal_axes(columns)[0][0] for columns in (self.rows, label(self.rows)))
        # A label that can hardly be predicted is not blown up to the same size.
        label.values *= (KEEP_VARIANCE * of_x / of_label.clamp(min=0.05 / values.shape[1])).sqrt()
        return label

    # One family's dial.

    def _improved(self, best: Candidate, family: Family, ceiling: float, margin: float = 0.0) -> Candidate:
        """The family's first candidate within the limit, if it beats ``best`` by the margin and not the ceiling."""
        candidates = family.candidates()
        first, end = (
            bisect_left(candidates, True, key=lambda candidate: self._score(candidate) <= score)
            for score in (ceiling, self._score(best) + margin + MIN_GAIN)
        )
        candidates = candidates[first:end]
        if not candidates or not self._passes(candidates[-1]):
            return best
        return candidates[bisect_left(candidates, True, hi=len(candidates) - 1, key=self._passes)]

    def _trace(self, best: Candidate, offsets: tuple[int, ...] = (-14, -7, 7)) -> None:
        """Measure the winner's family at other settings, to show what other limits would keep."""
        candidates = best.family.candidates()
        for place in (candidates.index(best) + offset for offset in offsets):
            if 0 <= place < len(candidates) and best.family.kind != "constant":
                self._passes(candidates[place])

    def _passes(self, candidate: Candidate) -> bool:
        if candidate not in self._leaks:
            self._leaks[candidate] = self.probes.leak(candidate, self._decoder(candidate).weights)
        return self._leaks[candidate].bound <= self.limit

    def _score(self, candidate: Candidate) -> float:
        if candidate not in self._scores:
            decoder = self._decoder(candidate)
            self._scores[candidate] = max(0.0, decoder.kept) + KEEP_WEIGHT * max(0.0, decoder.kept_label)
        return self._scores[candidate]

    def _decoder(self, candidate: Candidate) -> Decoder:
        key = (candidate.family, candidate.clusters)
        if key not in self._decodings:
            self._decodings[key] = Decoding.of(candidate.signal(), self.targets, self.fitted, self.width)
        decoding = self._decodings[key]
        if candidate.family.kind != "none":
            return decoding.decoder(candidate.deviation)
        # A regression would lose the directions that the fitted rows happen to lack.
        return decoding.decoder(0.0)._replace(weights=candidate.family.axes[: self.width].T, kept=1.0)

    # The result.

    def _map(self, candidate: Candidate) -> Map:
        family = candidate.family
        if family.kind == "none":
            return Map.identity(self.mean)
        decoder = self._decoder(candidate)
        found = Map(
            self.noise.leading(family.axes.shape[1]),
            self.kept_labels,
            self._router if family.transport else None,
            family.transport,
            self._correction(candidate).module,
            mean=self.mean,
            scale=self.scale,
            axes=family.axes,
            strength=self.mean.new_tensor(family.strength),
            centres=candidate.centres(),
            deviation=self.mean.new_tensor(candidate.deviation),
            decoder=decoder.weights,
            intercept=decoder.intercept,
        )
        return Map.from_state(found.state_dict()).double()  # A copy, so that the search's own parts stay in float32.

    def _correction(self, candidate: Candidate) -> Curved:
        if candidate not in self._corrections:
            found = curved(candidate, self._decoder(candidate), self.rows, self.random)
            self._corrections[candidate] = found if found.gain > MIN_GAIN else Curved(None, 0.0)
        return self._corrections[candidate]

    def _audited(self, candidate: Candidate, found: Map) -> Audit:
        output = found(self.held_out.x.to(self.rows.device)).cpu()
        self._audits[candidate] = audit_checked(self.held_out.samples(output), self.random.seed())
        return self._audits[candidate]

    def _frontier(self, chosen: Candidate) -> pd.DataFrame:
        return pd.DataFrame(self._measured(chosen)).sort_values(["leak", "kept"], ignore_index=True)

    def _measured(self, chosen: Candidate) -> Iterator[Measured]:
        for candidate, leak in self._leaks.items():
            family = candidate.family
            decoder = self._decoder(candidate)
            yield Measured(
                kind=family.kind,
                rank=min(self.width, int(family.axes.any(0).sum())),
                strength=family.strength,
                noise=candidate.noise,
                clusters=candidate.clusters,
                leak=leak.advantage,
                bound=leak.bound,
                audit=self._audits[candidate].advantage if candidate in self._audits else math.nan,
                kept=decoder.kept + (self._corrections[candidate].gain if candidate in self._corrections else 0.0),
                kept_label=decoder.kept_label if self.kept_labels else math.nan,
                chosen=candidate == chosen,
            )


def _values(column: Variable) -> Tensor:
    """A column to keep as centred numbers (n, k) with a total variance of 1: indicators, or z-scores."""
    values = one_hot(column.codes()).double() if column.is_discrete else z_scores(column.continuous)
    return (values - values.mean(0)) / values.var(0).sum().sqrt().clamp(min=TINY)
