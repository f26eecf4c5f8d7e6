"""The opening sentences of a measurement: whether there is dependence, and what its strength means."""

from collections.abc import Mapping
from dataclasses import dataclass

from depbench.measurement.decision import Decision
from depbench.measurement.findings import Entry
from depbench.measurement.plain_text import percent, shown_interval, shown_pvalue
from depbench.measurement.strength import EntropyShare, as_correlation


@dataclass(frozen=True)
class Verdict:
    """It rests on one decision and one estimate, so that running more estimators finds dependence no more often.

    Attributes:
        names: The columns of ``"x"``, ``"y"`` and ``"given"``, in words.
        audited: The role that the audit read, and the role that it read it from.
    """

    names: Mapping[str, str]
    decision: Decision
    best: Entry | None
    share: EntropyShare | None
    audited: tuple[str, str]

    def __str__(self) -> str:
        if self.decision.is_dependent and not self.decision.doubts:
            sentences = [self._finding(), self._reading(), self._scale(), self._share(), self._accuracy()]
        else:
            sentences = [self._finding(), self._ruled_out(), self._accuracy(), self._reading()]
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
            return f"The test reads {pvalue}, but that cannot be taken as dependence here. {decision.doubts[0]}"
        return f"No dependence was found ({pvalue}), but the test is in doubt here. {decision.doubts[0]}"

    def _reading(self) -> str:
        best = self.best
        if best is None:
            return "No estimate of the strength is reliable here: see the warnings."
        interval = f" ({shown_interval(best.interval)})" if best.interval else ""
        return f"{best.estimator} reads {best.measure} = {best.value:.3g}{interval}."

    def _scale(self) -> str:
        """By the best estimate if it has a scale and clears zero, and otherwise by what the test saw."""
        best = self.best
        correlation = None
        if best is not None and best.interval is not None and best.interval[0] > 0:
            correlation = as_correlation(best)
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
        told = self.names[self.share.side]
        known = self.names["x" if self.share.side == "y" else "y"]
        bound = "at most " if self.share.is_upper_bound else ""
        beyond = f", beyond what {self.names['given']} tells" if self.names["given"] else ""
        return f"Knowing {known} removes {bound}{percent(self.share.share)} of the entropy of {told}{beyond}."

    def _accuracy(self) -> str:
        audit = self.decision.audit
        if audit is None:
            return ""
        target, code = (self.names[role] for role in self.audited)
        text = (
            f"The strongest probe reads {target} from {code} with an accuracy of {audit.accuracy:.1%} on held-out "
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
