"""Whether there is dependence: the ``auto`` test, and on wide data the audit too."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.core.results import TestResult
from depbench.core.samples import Samples
from depbench.estimators.auto.test import auto_test
from depbench.estimators.diagnostics.repeats import REPEATED_ROWS
from depbench.estimators.probes.leak import audit_checked
from depbench.estimators.probes.result import Audit
from depbench.estimators.testing.neighbours import NEIGHBOURING_ROWS
from depbench.measurement.chosen import Chosen
from depbench.measurement.findings import LEVEL
from depbench.measurement.power import ruled_out_correlation

# From this many columns on, what they do only together may well escape the test, so probes are trained too.
WIDE_COLUMNS = 5
# Rows in time order are held out in this many runs, so that a probe is seldom scored on a neighbour of its lesson.
_AUDITED_RUNS = 20
# Rows that were expanded from counts repeat, and stand side by side, by construction.
DOUBTS_OF_EXPANSION = (NEIGHBOURING_ROWS.code, REPEATED_ROWS.code)


@dataclass(frozen=True)
class Decision:
    """The tests that the verdict rests on.

    Attributes:
        test: The ``auto`` test, or None if it refused the data.
        how: Which test that was, or why there is none.
        audit: On wide data, the audit of the wider side.
        audit_counts: Whether the audit's p-value is valid here, and so shares the level with the test's.
        unaudited: Why wide data was not audited.
        ruled_out: If nothing was found and nothing is in doubt, the correlation that would have been.
    """

    test: TestResult | None
    how: str
    audit: Audit | None = None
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


def decide(chosen: Chosen, serial: bool, seed: int) -> Decision:
    samples = replace(chosen.samples, notes=())
    decision = _tested(samples, chosen, serial, seed)
    if samples.has_constant_side:
        return decision
    if max(samples.x.width, samples.y.width) >= WIDE_COLUMNS:
        decision = _audited(decision, samples, chosen, serial, seed)
    if decision.pvalue is None or decision.is_dependent or decision.doubts:
        return decision
    tests = 2 if decision.audit_counts else 1
    return replace(decision, ruled_out=ruled_out_correlation(samples, chosen.groups, serial, tests))


def _audited(decision: Decision, samples: Samples, chosen: Chosen, serial: bool, seed: int) -> Decision:
    wide_first = samples if x_is_wider(samples) else samples.swapped()
    try:
        audit = audit_checked(replace(wide_first, groups=_held_out_together(chosen, serial)), seed)
    except InputError as error:
        return replace(decision, unaudited=str(error))
    return replace(decision, audit=audit, audit_counts=not serial)


def x_is_wider(samples: Samples) -> bool:
    return samples.x.width >= samples.y.width


def _tested(samples: Samples, chosen: Chosen, serial: bool, seed: int) -> Decision:
    random = Random(seed, samples.x.continuous.device, samples.x.continuous.dtype)
    try:
        test = auto_test(samples, random, groups=chosen.groups, serial=serial).doubted(*chosen.doubts)
    except InputError as error:
        return Decision(None, f"There is no test: {error}")
    if chosen.is_counted:
        test = without_doubts_of_expansion(test)
    how = "The auto test, which needs no permutations"
    if chosen.groups is not None:
        how += ", with each group as one unit"
    if serial:
        how += ", allowing for the order in time"
    if len(samples) < len(chosen.selection):
        how += f", on {len(samples):,} random rows"
    return Decision(test, f"{how}.")


def without_doubts_of_expansion(test: TestResult) -> TestResult:
    dropped = [doubt.message for doubt in test.doubts if doubt.code in DOUBTS_OF_EXPANSION]
    doubts = tuple(doubt for doubt in test.doubts if doubt.message not in dropped)
    return replace(test, doubts=doubts, warnings=tuple(text for text in test.warnings if text not in dropped))


def _held_out_together(chosen: Chosen, serial: bool) -> Tensor | None:
    if chosen.groups is not None or not serial:
        return chosen.groups
    rows = len(chosen.samples)
    return torch.arange(rows) * _AUDITED_RUNS // rows
