"""The verdict of ``measure``: whether there is dependence, how strong it is, or how weak it must be.

The decision is the ``auto`` test's. On wide data the audit shares the level with it, since a test of fixed functions
can miss what many columns do together. A finding comes with its strength on scales that people know: a correlation, a
share of the entropy, an accuracy. No finding comes with the size of effect that it rules out.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from scipy.special import chdtri, chndtrinc

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.auto.test import LITTLE_POWER, auto_test
from depbench.estimators.probes.audit import Audit, audit_checked
from depbench.estimators.testing.series import NEIGHBOURING_ROWS
from depbench.measurement.data import Assumption, Chosen
from depbench.measurement.estimates import Entry
from depbench.measurement.text import percent, shown_interval, shown_pvalue

# Dependence is found where the p-value is at most this.
LEVEL = 0.05


@dataclass(frozen=True)
class Decision:
    """The tests that the verdict rests on.

    Attributes:
        test: The ``auto`` test, or None if it refused the data.
        how: Which test that was, or why there is none.
        assumption: What it took to be independent. It may have found a time series that was not declared.
        audit: On wide data, the audit of the wider variable.
        audited: The role that the audit predicted, and the role that it predicted it from.
        audit_counts: Whether the audit's p-value is valid here, and so shares the level with the test's.
        unaudited: Why wide data was not audited.
        ruled_out: If nothing was found and nothing is in doubt, the correlation that would have been.
    """

    test: TestResult | None
    how: str
    assumption: Assumption
    audit: Audit | None = None
    audited: tuple[str, str] = ("y", "x")
    audit_counts: bool = False
    unaudited: str | None = None
    ruled_out: float | None = None

    @property
    def pvalue(self) -> float | None:
        """Of two p-values the smaller, doubled (Bonferroni)."""
        if self.test is None:
            return None
        if self.audit is None or not self.audit_counts:
            return self.test.pvalue
        return min(1.0, 2 * min(self.test.pvalue, self.audit.pvalue))

    @property
    def is_dependent(self) -> bool:
        return self.pvalue is not None and self.pvalue <= LEVEL

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        return () if self.test is None else self.test.doubts


def decide(chosen: Chosen, thinned: Samples, seed: int, wide_columns: int = 5) -> Decision:
    """Test the ``thinned`` rows of what was chosen, and audit them too if a variable has ``wide_columns``."""
    samples = replace(thinned, notes=())
    decision = _tested(samples, chosen, seed)
    serial = decision.assumption.serial
    if samples.has_constant_side:
        return decision
    if max(samples.x.width, samples.y.width) >= wide_columns:
        decision = _audited(decision, samples, serial, seed)
    if decision.test is None:
        return decision
    if decision.is_dependent:  # The audit may have found what the test had too little power for.
        return replace(decision, test=_without(decision.test, LITTLE_POWER))
    if decision.doubts:
        return decision
    ruled_out = _ruled_out_correlation(samples, serial, tests=1 + decision.audit_counts)
    # The rows alone overstate the power where values are rare, or where z leaves little to compare.
    if ruled_out is not None and ruled_out < decision.test.details.get("detectable", 0.0):
        return decision
    return replace(decision, ruled_out=ruled_out)


def _without(test: TestResult, dropped: Doubt) -> TestResult:
    messages = [doubt.message for doubt in test.doubts if doubt.code == dropped.code]
    doubts = tuple(doubt for doubt in test.doubts if doubt.code != dropped.code)
    return replace(test, doubts=doubts, warnings=tuple(text for text in test.warnings if text not in messages))


def _tested(samples: Samples, chosen: Chosen, seed: int) -> Decision:
    assumption = chosen.assumption
    random = Random(seed, samples.x.continuous.device, samples.x.continuous.dtype)
    try:
        test = auto_test(samples, random, groups=samples.groups, serial=assumption.serial, find_copies=False)
    except InputError as error:
        return Decision(None, f"There is no test: {error}", assumption)
    if chosen.is_counted:  # The cases of one count stand side by side by construction.
        test = _without(test, NEIGHBOURING_ROWS)
    how = "The auto test, which needs no permutations"
    if samples.groups is not None:
        how += ", with each group as one unit"
    if assumption.serial or test.details.get("serial"):
        assumption = replace(assumption, serial=True)
        how += ", allowing for the order in time"
    if len(samples) < len(chosen.samples):
        how += f", on {len(samples):,} random rows"
    return Decision(test.doubted(*samples.doubts), f"{how}.", assumption)


def _audited(decision: Decision, samples: Samples, serial: bool, seed: int, runs: int = 20) -> Decision:
    """Rows in time order are held out in ``runs``, so that a probe is seldom scored next to a row that it knows."""
    if serial and samples.groups is None:
        samples = replace(samples, groups=torch.arange(len(samples)) * runs // len(samples))
    if samples.x.width < samples.y.width:
        samples = samples.swapped()
        decision = replace(decision, audited=("x", "y"))
    try:
        audit = audit_checked(samples, seed)
    except InputError as error:
        return replace(decision, unaudited=str(error))
    return replace(decision, audit=audit, audit_counts=not serial)


# The effect that is ruled out.


def _ruled_out_correlation(data: Samples, serial: bool, tests: int, power: float = 0.95) -> float | None:
    """The least correlation between a column of x and one of y that the test finds with this power, if any.

    A score on n rows is noncentral chi-square with λ = n·ρ²/(1 − ρ²). Where its variance is read from the data, as
    given z or with dependent rows, λ = n·ρ²/(1 + 2ρ²). For labels, ρ is the correlation that has the same chi2.

    Args:
        tests: How many tests shared the level.
    """
    # The test spends its level on many shapes of dependence, and at least a tenth of it on a straight line.
    level = 0.1 * LEVEL / (tests * data.x.width * data.y.width)
    freedom = _freedom(data.x) * _freedom(data.y)
    needed = float(chndtrinc(chdtri(freedom, level), freedom, 1 - power))
    rows = _independent_rows(data, serial)
    if rows <= 3 * needed:  # The second formula then passes 1, and the first no longer holds.
        return None
    if data.z.width == 0 and data.groups is None and not serial:
        return math.sqrt(needed / (rows + needed))
    return math.sqrt(needed / (rows - 2 * needed))


def _freedom(variable: Variable) -> int:
    """Of the column with most: one for numbers, which have an order, and for text one less than its labels."""
    texts = variable.discrete[:, variable.is_text]
    return max([1, *(level_count(codes) - 1 for codes in texts.T)])


def _independent_rows(data: Samples, serial: bool) -> float:
    """At worst, a group is worth one row. For a time order it is Bartlett's n(1 − ab)/(1 + ab)."""
    # Each continuous column that is given costs about ten rows, for the curve that is fitted to it.
    rows: float = len(data) - level_count(data.z.codes()) - 10 * data.z.continuous.shape[1]
    if serial:
        shared = _persistence(data.x) * _persistence(data.y)
        rows *= (1 - shared) / (1 + shared)
    if data.groups is not None:
        rows = min(rows, level_count(data.groups))
    return rows


def _persistence(variable: Variable) -> float:
    """The largest correlation of a column with itself one row on, and at least 0."""
    largest = 0.0
    for column in (*variable.continuous.T, *variable.discrete.T):
        lagged = torch.stack([column[1:], column[:-1]]).double()
        largest = max(largest, float(lagged.corrcoef()[0, 1].nan_to_num()))
    return largest


# The strength.


@dataclass(frozen=True)
class EntropyShare:
    """The share of the entropy of a discrete variable, ``"x"`` or ``"y"``, that the other tells. It may be a bound."""

    variable: str
    share: float
    is_upper_bound: bool = False


def _information(entry: Entry) -> float | None:
    """In nats: mi itself, or log(1 + chi2), which mi never exceeds. None for a measure without a scale."""
    value = max(0.0, entry.value)
    return {"mi": value, "chi2": math.log1p(value)}.get(entry.measure)


def _as_correlation(entry: Entry) -> float | None:
    """The correlation of two Gaussian variables with this value: chi2 = ρ²/(1 − ρ²), and mi = −½ log(1 − ρ²)."""
    value = max(0.0, entry.value)
    squared = {"mi": -math.expm1(-2 * value), "chi2": value / (1 + value)}.get(entry.measure)
    return None if squared is None else math.sqrt(squared)


def entropy_share(entries: Sequence[Entry], data: Samples, best: Entry | None) -> EntropyShare | None:
    """From a reliable estimate of mi, ``best`` if it is one, or else chi2's bound. None unless x or y is discrete."""
    discrete = [name for name, variable in (("y", data.y), ("x", data.x)) if variable.is_discrete and variable.width]
    usable = [entry for entry in entries if entry.is_trusted and _information(entry) is not None]
    if not discrete or not usable:
        return None
    entry = min(usable, key=lambda entry: (entry.measure != "mi", entry is not best))
    shares = getattr(data, discrete[0]).codes().bincount() / len(data)
    entropy = float(torch.special.entr(shares).sum())
    share = min(1.0, (_information(entry) or 0.0) / entropy)
    return EntropyShare(discrete[0], share, is_upper_bound=entry.measure != "mi")


# The words.


@dataclass(frozen=True)
class Verdict:
    """It rests on one decision and one estimate, so that running more estimators finds dependence no more often.

    Attributes:
        names: The columns of ``"x"``, ``"y"`` and ``"given"``, in words.
        best: The recommended estimate.
        first_choice: That of ``auto``, if it ran. Even where it is unreliable, its lower end is a confidence bound.
    """

    names: Mapping[str, str]
    decision: Decision
    best: Entry | None
    first_choice: Entry | None
    share: EntropyShare | None

    def __str__(self) -> str:
        if self.decision.is_dependent and not self.decision.doubts:
            sentences = [self._finding(), self._estimate(), self._lower_bound() or self._scale()]
            sentences += [self._share(), self._accuracy()]
        else:
            sentences = [self._finding(), self._ruled_out(), self._accuracy(), self._estimate()]
        if self.decision.test is not None:
            sentences.append(str(self.decision.assumption))
        return " ".join(sentence for sentence in sentences if sentence)

    def _finding(self) -> str:
        decision = self.decision
        if decision.pvalue is None:
            return decision.how
        shown = shown_pvalue(decision.pvalue)
        pvalue = f"p {shown}" if shown.startswith("<") else f"p = {shown}"
        if not decision.doubts:
            found = "They are dependent" if decision.is_dependent else "No dependence was found"
            return f"{found} ({pvalue})."
        if decision.is_dependent:
            return f"The test gives {pvalue}, but that cannot be taken as dependence here. {decision.doubts[0]}"
        return f"No dependence was found ({pvalue}), but the test is in doubt here. {decision.doubts[0]}"

    def _estimate(self) -> str:
        best = self.best
        if best is None:
            return "No estimate of the strength is known to be reliable here."
        interval = f" ({shown_interval(best.interval)})" if best.interval else ""
        return f"{best.estimator} estimates {best.measure} = {best.value:.3g}{interval}."

    def _lower_bound(self) -> str:
        """Where ``auto`` cannot say how strong the dependence is, it may still say how strong at least."""
        entry = self.first_choice
        if entry is None or entry.reliable or entry.interval is None or self.decision.assumption.serial:
            return ""
        least = entry.interval[0]
        if least <= 0:
            return ""
        correlation = _as_correlation(replace(entry, value=least))
        return (
            f"On held-out rows {entry.estimator} shows that {entry.measure} is at least {least:.3g}, which is as "
            f"strong as a correlation of {correlation:.2f} between two Gaussian variables."
        )

    def _scale(self) -> str:
        """By the best estimate if it has a scale and clears zero, and otherwise by what the test saw."""
        best = self.best
        correlation = None
        if best is not None and best.interval is not None and best.interval[0] > 0:
            correlation = _as_correlation(best)
        subject = "That is"
        if correlation is None and self.decision.test is not None and self.decision.audit is None:
            correlation = self.decision.test.statistic
            subject = "What the test saw is"
        if correlation is None:
            return ""
        return (
            f"{subject} as strong as a correlation of {correlation:.2f} between two Gaussian variables, where one "
            f"explains {percent(correlation**2)} of the other's variance."
        )

    def _share(self) -> str:
        if self.share is None:
            return ""
        told = self.names[self.share.variable]
        known = self.names["x" if self.share.variable == "y" else "y"]
        bound = "at most " if self.share.is_upper_bound else ""
        beyond = f", beyond what {self.names['given']} tells" if self.names["given"] else ""
        return f"Knowing {known} removes {bound}{percent(self.share.share)} of the entropy of {told}{beyond}."

    def _accuracy(self) -> str:
        audit = self.decision.audit
        if audit is None:
            return ""
        target, source = (self.names[role] for role in self.decision.audited)
        text = (
            f"The strongest probe predicts {target} from {source} with an accuracy of {audit.accuracy:.1%} on held-out "
            f"rows, against {audit.chance:.1%} by chance"
        )
        if audit.interval[0] > 0:
            return f"{text}: {percent(audit.share)} of its entropy."
        return f"{text}, and at most {max(0.0, audit.interval[1]):.2g} nats of it."

    def _ruled_out(self) -> str:
        if self.decision.pvalue is None or self.decision.doubts:
            return ""
        if self.decision.ruled_out is None:
            return "These rows rule out no size of effect."
        return (
            "That rules out a trend, or a shift between groups, as strong as a correlation of "
            f"{self.decision.ruled_out:.2f}, which the test would have detected 19 times in 20. A weaker or more "
            "intricate dependence may remain."
        )
