"""Choosing the map that keeps most within the limit.

A *family* is a way to make a code: its kind, how many axes it has, and how they are weighted. Its *dial* is the noise,
which goes from next to none up to where nothing is left. What a candidate keeps is cheap to compute, and its leak is
not. So a family is first measured at the most noise with which it would still beat the best candidate so far. If it
leaks too much even there, it is dropped. Otherwise bisection finds its least noise within the limit.

The winner then faces an ``audit`` of its real output, by probes of other kinds than those that chose it. If that finds
more than the limit, the search goes on among candidates that keep less.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.eraser.leace import Leace
from depbench.estimators.eraser.leak import Leak, Probed, measure_leak
from depbench.estimators.eraser.maps import Label, Map, Noise, rounded, with_labels
from depbench.estimators.eraser.models import TINY, Classifier, principal_axes
from depbench.estimators.eraser.rows import FOLDS, Split, column_scales
from depbench.estimators.eraser.transport import Transport
from depbench.estimators.preprocessing import whitener, z_scores
from depbench.estimators.probes.audit import Audit, audit_checked
from depbench.estimators.probes.targets import label_table

# The noise, as a multiple of the spread of a code's typical axis.
DIAL = (0.0, *(0.02 * 1.12**step for step in range(56)))
# A label to keep has this many times the variance of x in the code, and counts so many times as much in the choice.
KEEP_VARIANCE = 4.0
KEEP_WEIGHT = 10.0
FRONTIER_COLUMNS = ["kind", "rank", "strength", "noise", "leak", "bound", "audit", "kept", "kept_label", "chosen"]


@dataclass(frozen=True, eq=False)
class Family:
    """One way to make a code.

    Attributes:
        kind: What the frontier calls it.
        axes: (f, r) from the features to the code.
        start: (n, r) every row's code before the transport, and ``end`` after it.
        strength: How much of that way the rows go.
        is_rounded: The dial rounds the code in place of adding noise.
    """

    kind: str
    axes: Tensor
    start: Tensor
    end: Tensor
    transport: Transport | None = None
    strength: float = 1.0
    is_rounded: bool = False
    decoders: dict[int, "Decoder"] = field(default_factory=dict, init=False)
    moments: dict = field(default_factory=dict, init=False)

    @cached_property
    def signal(self) -> Tensor:
        return self.start.lerp(self.end, self.strength)

    @cached_property
    def unit(self) -> float:
        """The spread of the axis on which a random part of the variance lies."""
        variances = self.signal.var(0)
        return float((variances.square().sum() / variances.sum().clamp(min=TINY)).sqrt())

    @property
    def settings(self) -> range:
        """Its places on the dial. A transport can be undone, however hard that is to learn, so it needs some noise."""
        return range(0 if self.transport is None and not self.is_rounded else 1, len(DIAL))


class Candidate(NamedTuple):
    family: Family
    setting: int

    @property
    def deviation(self) -> float:
        return 0.0 if self.family.is_rounded else DIAL[self.setting] * self.family.unit

    @property
    def step(self) -> float:
        """Of the grid. Its rounding error has the variance that the noise would."""
        return 12**0.5 * DIAL[self.setting] * self.family.unit if self.family.is_rounded else 0.0


class Decoder(NamedTuple):
    """The regression of x on a code, and the held-out shares of the variance of x and of ``keep`` that a code keeps."""

    weights: Tensor
    intercept: Tensor
    kept: float
    kept_label: float

    @property
    def score(self) -> float:
        return max(0.0, self.kept) + KEEP_WEIGHT * max(0.0, self.kept_label)


class Choice(NamedTuple):
    map: Map
    audit: Audit | None
    frontier: pd.DataFrame


def without_search(mean: Tensor) -> Choice:
    """The map that gives every row this mean (d,). It is the one map that is known not to leak."""
    zeros = torch.zeros_like(mean)
    noise = Noise(frequencies=zeros[:, None], phases=zeros[:1])
    numbers = dict.fromkeys(("strength", "deviation", "step"), zeros[0])
    tensors = {"axes": zeros[:, None], "decoder": zeros[None], "intercept": zeros, "scale": zeros + 1, **numbers}
    row = ["constant", 0, 1.0, 0.0, 0.0, 0.0, torch.nan, 0.0, torch.nan, True]
    return Choice(Map(noise, mean=mean, **tensors), None, pd.DataFrame([row], columns=FRONTIER_COLUMNS))


class Search:
    """What all candidates share: the scaled rows, the classifiers, and the noise."""

    def __init__(self, split: Split, limit: float, random: Random) -> None:
        self.split = split
        self.limit = limit
        self.random = random
        self.seed = random.seed()
        self.leaks: dict[Candidate, Leak] = {}
        self.audits: dict[Candidate, Audit] = {}

        x = split.rows.x.to(random.device, torch.float64)
        self.mean = x[split.fitting].mean(0)
        self.scale = column_scales(x[split.fitting])
        self.rows = random.place((x - self.mean) / self.scale)
        self.labels = torch.from_numpy(split.rows.target.labels).to(random.device)
        self.folds = torch.from_numpy(split.rows.parts(FOLDS, random)).to(random.device)
        self.noise = Noise.fit(self.rows[split.fitting], self.rows.shape[1], random)

        self.kept_labels = [self._label(column) for column in split.rows.keep]
        self.features = with_labels(self.rows, self.kept_labels)
        self.targets = torch.cat([self.rows, *(random.place(_values(column)) for column in split.rows.keep)], 1)
        self.targets -= self.targets[split.fitting].mean(0)

        self.held_out = split.held_out()
        groups = torch.from_numpy(self.held_out.groups)
        folds = torch.from_numpy(self.held_out.parts(FOLDS, random)).to(random.device)
        self.probed = Probed(self.held_out.target, groups, folds)

    def choose(self) -> Choice:
        """The audited map that keeps most. A code without any axis, which gives every row the mean, always passes."""
        nothing = Candidate(self._linear("constant", self.features.new_zeros(self.features.shape[1], 1)), 0)
        self.leaks[nothing] = Leak(0.0, 0.0)
        best = nothing
        for family in steps(self._families(), "trying maps", total=16):
            best = self._improved(best, family)
            if best.family.kind == "none":
                break
        for family in steps(self._variants(best.family), "trying variants", total=4):
            best = self._improved(best, family)

        while (audit := self._audit(best)).advantage > self.limit and best is not nothing:
            # Each failure costs twice as much as the last, so that there are few.
            ceiling = self._score(best) * (1 - 0.01 * 2 ** len(self.audits))
            families = dict.fromkeys(candidate.family for candidate in self.leaks)
            previous, best = best, nothing
            for family in steps(dict.fromkeys([previous.family, *families]), "trying maps that keep less"):
                best = self._improved(best, family, ceiling)
        self._trace(best)
        return Choice(self._map(best), audit, self._frontier(best))

    # The families.

    def _families(self) -> Iterator[Family]:
        """Those that usually win come early, so that the others can be dropped after one measurement."""
        width = self.rows.shape[1]
        fitted = self.features[self.split.fitting]
        labels = self.labels[self.split.fitting]
        self.unchanged = self._linear("none", _padded(principal_axes(fitted[:, :width])[1], fitted.shape[1]))
        yield self.unchanged

        means = torch.stack([fitted[labels == label].mean(0) for label in labels.unique()])
        within = principal_axes(fitted - means[labels])
        shapes = dict.fromkeys((min(rank, width), tilt) for rank, tilt in SHAPES)
        for rank, tilt in shapes:
            yield self._transported("transport", _weighted_axes(*within, rank, tilt), None)
        for reach in REACHES:
            yield self._transported("local transport", _weighted_axes(*within, min(32, width), 0.5), reach)
        for projection in _projections(fitted, labels, self.random):
            remaining = principal_axes((fitted - fitted.mean(0)) @ projection)
            for rank, tilt in dict.fromkeys([(width, 0.0), (min(64, width), 0.5)]):
                yield self._linear("projection", projection @ _weighted_axes(*remaining, rank, tilt))

    def _variants(self, family: Family) -> Iterator[Family]:
        if family.transport is not None:
            for strength in (0.9, 0.75, 0.5):
                yield replace(family, strength=strength)
        if self.has_repeats:
            for each in dict.fromkeys(candidate.family for candidate in tuple(self.leaks)):
                if each.transport is not None and each.strength == 1:
                    yield replace(each, is_rounded=True)

    def _linear(self, kind: str, axes: Tensor) -> Family:
        code = self.features @ axes
        return Family(kind, axes, code, code)

    def _transported(self, kind: str, axes: Tensor, reach: float | None) -> Family:
        fitting = self.split.fitting
        start = self.features @ axes
        transport = Transport.fit(start[fitting], self.labels[fitting], self.probabilities[fitting], self.random, reach)
        return Family(kind, axes, start, transport(start, self.probabilities), transport)

    @cached_property
    def router(self) -> Classifier:
        fitting = self.split.fitting
        return Classifier.fit(self.rows[fitting], self.labels[fitting], self.folds[fitting], self.random)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.router(self.rows)

    def _label(self, column: Variable) -> Label:
        """Its classifier learns from both halves, since it never sees s. Each row gets the other folds' prediction."""
        classes = torch.from_numpy(label_table(column)[:, -1]).to(self.rows.device)
        members = one_hot(classes).to(self.rows)
        values = members.T @ self.random.place(_values(column)) / members.sum(0)[:, None]
        label = Label(Classifier.fit(self.rows, classes, self.folds, self.random), values)
        label.values *= (KEEP_VARIANCE / label(self.rows).var(0).sum().clamp(min=0.05)).sqrt()
        return label

    # One family's dial.

    def _improved(self, best: Candidate, family: Family, ceiling: float = torch.inf) -> Candidate:
        """The family's candidate with the least noise within the limit, if it beats ``best`` and not the ceiling."""

        def first_at_most(score: float) -> int:
            return bisect_left(family.settings, True, key=lambda place: self._score(Candidate(family, place)) <= score)

        def passes(setting: int) -> bool:
            return self._leak(Candidate(family, setting)).bound <= self.limit

        settings = family.settings[first_at_most(ceiling) : first_at_most(max(0.005, self._score(best) * 1.005))]
        if family.kind == "none":
            settings = [setting for setting in settings if setting == 0]
        if not settings or not passes(settings[-1]):
            return best
        return Candidate(family, settings[bisect_left(settings, True, hi=len(settings) - 1, key=passes)])

    def _trace(self, best: Candidate) -> None:
        """Measure the winner's family with less noise and with more, to show what other limits would keep."""
        for offset in (-12, -6, 6):
            if best.setting > 0 and best.setting + offset in best.family.settings:
                self._leak(best._replace(setting=best.setting + offset))

    def _score(self, candidate: Candidate) -> float:
        return self._decoder(candidate).score

    def _decoder(self, candidate: Candidate) -> Decoder:
        decoders = candidate.family.decoders
        if candidate.setting not in decoders:
            decoders[candidate.setting] = self._fitted_decoder(candidate)
        return decoders[candidate.setting]

    def _fitted_decoder(self, candidate: Candidate) -> Decoder:
        """The noise is not drawn: its variance is the regression's ridge, and is added to the held-out error."""
        family = candidate.family
        if candidate.step not in family.moments:
            family.moments[candidate.step] = self._moments(rounded(family.signal, candidate.step))
        mean, (covariance, products), (held_out_covariance, held_out_products) = family.moments[candidate.step]
        ridge = candidate.deviation**2 + 1e-5 * covariance.diagonal() + TINY**2
        weights = torch.linalg.solve(covariance + ridge.diag(), products)
        width = self.rows.shape[1]
        if family.kind == "none":
            weights[:, :width] = family.axes[:width].T
        predicted = held_out_covariance @ weights + candidate.deviation**2 * weights
        explained = (weights * (2 * held_out_products - predicted)).sum(0)
        variances = self.targets[self.split.measuring].square().mean(0)
        kept, kept_label = (
            float(explained[part].sum() / variances[part].sum().clamp(min=TINY))
            for part in (slice(width), slice(width, None))
        )
        return Decoder(weights[:, :width], -mean.double() @ weights[:, :width], kept, kept_label)

    def _moments(self, code: Tensor) -> tuple:
        mean = code[self.split.fitting].mean(0)
        found = []
        for half in (self.split.fitting, self.split.measuring):
            centred = code[half] - mean
            found.append([(centred.T @ other).double() / len(centred) for other in (centred, self.targets[half])])
        return mean, *found

    def _leak(self, candidate: Candidate) -> Leak:
        if candidate not in self.leaks:
            signal = candidate.family.signal[self.split.measuring]
            noise = self.draws[:, :, : signal.shape[1]] if candidate.deviation else self.draws[:1, :, :1]
            codes = rounded(signal + candidate.deviation * noise, candidate.step)
            self.leaks[candidate] = measure_leak(codes, self.probed, Random(self.seed, signal.device, signal.dtype))
        return self.leaks[candidate]

    @cached_property
    def distinct(self) -> Tensor:
        """A number (held-out rows,) that equal rows share."""
        return self.rows[self.split.measuring].unique(dim=0, return_inverse=True)[1]

    @property
    def has_repeats(self) -> bool:
        return int(self.distinct.max()) + 1 < 0.9 * (self.held_out.groups.max() + 1)

    @cached_property
    def draws(self) -> Tensor:
        """Noise (draws, held-out rows, d) that every candidate shares. As with the real noise, equal rows get the same."""
        count = min(8, max(1, round(4000 / len(self.distinct))))
        return self.random.normal(count, *self.rows[self.split.measuring].shape)[:, self.distinct]

    # The result.

    def _map(self, candidate: Candidate) -> Map:
        family = candidate.family
        decoder = self._decoder(candidate)
        numbers = {"strength": family.strength, "deviation": candidate.deviation, "step": candidate.step}
        found = Map(
            self.noise.leading(family.axes.shape[1]),
            self.kept_labels,
            None if family.transport is None else self.router,
            family.transport,
            mean=self.mean,
            scale=self.scale,
            axes=family.axes,
            decoder=decoder.weights,
            intercept=decoder.intercept,
            **{name: self.mean.new_tensor(number) for name, number in numbers.items()},
        )
        return Map.from_state(found.state_dict()).double()

    def _audit(self, candidate: Candidate) -> Audit:
        output = self._map(candidate)(self.held_out.x.to(self.rows.device))
        self.audits[candidate] = audit_checked(self.held_out.samples(output.cpu()), self.seed)
        return self.audits[candidate]

    def _frontier(self, chosen: Candidate) -> pd.DataFrame:
        records = []
        for candidate, leak in self.leaks.items():
            family, decoder = candidate.family, self._decoder(candidate)
            audit = self.audits.get(candidate)
            records.append(
                {
                    "kind": f"{family.kind}, rounded" if family.is_rounded else family.kind,
                    "rank": int(family.axes.any(0).sum()),
                    "strength": family.strength,
                    "noise": DIAL[candidate.setting],
                    "leak": leak.advantage,
                    "bound": leak.bound,
                    "audit": torch.nan if audit is None else audit.advantage,
                    "kept": decoder.kept,
                    "kept_label": decoder.kept_label if self.kept_labels else torch.nan,
                    "chosen": candidate == chosen,
                }
            )
        return pd.DataFrame(records).sort_values("bound", ignore_index=True)


SHAPES = ((64, 0.5), (128, 1.0), (24, 0.5), (128, 0.0), (8, 0.0), (3, 0.0))
REACHES = (0.5, 0.1)


def _values(column: Variable) -> Tensor:
    """A column to keep as centred numbers (n, k) with a total variance of 1: indicators, or z-scores."""
    values = one_hot(column.codes()).double() if column.is_discrete else z_scores(column.continuous)
    return (values - values.mean(0)) / values.var(0).sum().sqrt().clamp(min=TINY)


def _padded(axes: Tensor, rows: int) -> Tensor:
    return torch.cat([axes, axes.new_zeros(rows - len(axes), axes.shape[1])])


def _weighted_axes(variances: Tensor, axes: Tensor, rank: int, tilt: float) -> Tensor:
    """The first ``rank`` axes that hold any variance, each scaled by its spread to the power ``tilt``.

    All axes get the same noise. So a tilt keeps the large ones sharp, and lets the many small ones fade.
    """
    rank = max(1, min(rank, int((variances > 1e-6 * variances[0]).sum())))
    return axes[:, :rank] * (variances[:rank] / variances[0].clamp(min=TINY)) ** (tilt / 2)


def _projections(rows: Tensor, labels: Tensor, random: Random) -> Iterator[Tensor]:
    """Matrices (f, f) that remove the directions in which the classes' means differ, and then their spreads too."""
    leace = Leace.fit(rows, labels)
    projection = torch.eye(rows.shape[1]).to(rows) - leace.readers @ leace.writers
    yield projection

    rest = (rows - leace.mean) @ projection
    white = rest @ whitener(rest.T @ rest / len(rest))[:, -128:]
    differences, directions = _spread_differences(white, labels)
    by_chance, _ = _spread_differences(white, labels[random.permutation(len(labels))])
    found = white @ directions[:, differences > 1.2 * by_chance[-1]]
    if found.shape[1]:
        readers = projection @ whitener(rest.T @ rest / len(rest))[:, -128:] @ directions[:, -found.shape[1] :]
        yield projection - readers @ (found.T @ rest / len(rest))


def _spread_differences(white: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, rising, and the directions of the mean of (C_class − I)² (Cook and Weisberg 1991)."""
    pooled = white.T @ white / len(white)
    total = torch.zeros_like(pooled)
    for label in labels.unique():
        own = white[labels == label]
        excess = own.T @ own / len(own) - pooled
        total += excess @ excess * len(own) / len(white)
    return torch.linalg.eigh(total)
