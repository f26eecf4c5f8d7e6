"""The findings on tasks with known truth, in words. Every number and every verdict comes from the records."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.reports.blocks import Finding, counted, number, percent, span_of
from depbench.reports.frames import matching
from depbench.reports.margins import a_few
from depbench.reports.style import by_label, in_order
from depbench.reports.truth.errors import (
    FAR_OFF,
    MEASURE_NAMES,
    Contest,
    at_reference,
    clearly_dependent,
    contests,
    is_behind,
    ranked_runs,
    summarize,
    with_proposals,
)

_NOTABLE_FLAGGED_SHARE = 0.1  # A leader that doubts more of its own estimates needs that said beside its win.
_LEAST_CLIPPED_DEPTH = 4  # At less, the clip leaves the code so little that the ratio is mostly noise.


def findings(runs: pd.DataFrame, cuts: pd.DataFrame) -> list[Finding]:
    reference = at_reference(runs)
    from_samples = defaultdict(list)
    for contest in contests(runs):
        if contest.access == "samples":
            from_samples[contest.measure].append(contest)
    sampled = matching(reference, access="samples")
    leaders = [_leaders(contest, sampled) for contest in from_samples.pop("chi2", [])]
    proposals = list(_proposals(reference))
    # One of each kind comes first: the hardest proposal, and the first family of tasks.
    return [
        *proposals[-1:],
        *leaders[:1],
        *_warnings(runs),
        *(_best_errors(measure, held, sampled) for measure, held in from_samples.items()),
        *_truncation(cuts),
        *_quadrature(reference),
        *leaders[1:],
        *proposals[:-1],
    ]


def _leaders(contest: Contest, reference: pd.DataFrame) -> Finding:
    errors = contest.errors
    leaders = [label for label in errors if not is_behind(errors, label)]
    if len(errors.columns) == 1:
        headline = f"only {leaders[0]} ran"
    elif len(errors) == 1:
        headline = f"{leaders[0]} has the lowest error, but one seed is too few to rank on"
    elif len(leaders) == 1:
        headline = f"{leaders[0]} is the most accurate"
    else:
        close = a_few(leaders[1:])
        headline = f"{leaders[0]} has the lowest error, but {len(errors)} seeds do not tell it from {close}"
    scores = ", ".join(f"{label} {percent(errors[label].mean())}" for label in errors)
    evidence = f"Mean relative error: {scores}."
    own = matching(ranked_runs(reference), family=contest.family, label=leaders[0])
    flagged = 1 - own["reliable"].mean()
    if flagged > _NOTABLE_FLAGGED_SHARE:
        evidence += f" Even so, {leaders[0]} marked {percent(flagged)} of those estimates unreliable."
    ground = f"{counted(own['size'].iloc[0], 'row')} of {counted(own['problem'].nunique(), 'task')} ({contest.family})"
    return f"For chi-square from {ground}, {headline}.", evidence


def _proposals(reference: pd.DataFrame) -> Iterator[Finding]:
    part = with_proposals(reference)
    rho = part["rho"].max()
    for (dim, method), group in matching(part, rho=rho).groupby(["dim", "method"]):
        adaptive = group[group["is_adaptive"]]
        marginal = group[~group["is_adaptive"]]
        if adaptive.empty or marginal.empty:
            continue
        ours = summarize(adaptive)
        theirs = summarize(marginal)
        gain = theirs["relative_rmse"] / ours["relative_rmse"]
        verdict = f"{number(gain, 2)} times smaller" if gain > 1 else "no smaller"
        yield (
            f"With {counted(adaptive['size'].iloc[0], 'draw')} from a known Gaussian (D={dim:g}, ρ={rho:g}), adapting "
            f"the proposal makes the error of {method} {verdict}.",
            f"After a pilot of {adaptive['pilot_draws'].median():,.0f} draws, "
            f"{method} has a relative RMSE of {percent(ours['relative_rmse'])}, and {percent(ours['coverage'])} of its "
            f"intervals hold the truth. The paper's marginal proposal has {percent(theirs['relative_rmse'])} and "
            f"{percent(theirs['coverage'])}, and is marked unreliable in {percent(theirs['flagged'])} of "
            f"{theirs['runs']} runs.",
        )


def _quadrature(reference: pd.DataFrame) -> Iterator[Finding]:
    part = matching(reference, is_gaussian=True, access="known", size_unit="nodes")
    for label, own in by_label(part[part["relative"].notna()]):
        yield (
            f"With {counted(own['size'].iloc[0], 'node')} on known scalar Gaussians, {label} is right to "
            f"{counted(_right_digits(own['relative']), 'digit')}.",
            f"That is by its largest relative error for ρ up to {own['rho'].max():g}, in "
            f"{number(1e3 * own['seconds'].median(), 2)} ms a run.",
        )


def _right_digits(relative: pd.Series) -> int:
    worst = max(relative.abs().max(), sys.float_info.epsilon)
    return max(0, math.floor(-math.log10(worst)))


def _best_errors(measure: str, held: Sequence[Contest], reference: pd.DataFrame) -> Finding:
    """Of one measure's contests, one for each family of tasks."""
    scores = defaultdict(list)
    for contest in held:
        for label, error in contest.errors.mean().items():
            scores[label].append(f"{percent(error)} ({contest.family})")
    evidence = "; ".join(f"{label}: {', '.join(scores[label])}" for label in in_order(scores))
    best = [contest.errors.mean().min() for contest in held]
    span = percent(min(best))
    if len(best) > 1:
        span += f" to {percent(max(best))}"
    own = matching(ranked_runs(reference), measure=measure)
    labels = in_order(scores)
    subject = labels[0] if len(labels) == 1 else "the best estimator"
    return (
        f"For {MEASURE_NAMES.get(measure, measure)} from {counted(own['size'].max(), 'row')} of "
        f"{counted(own['problem'].nunique(), 'task')}, {subject} is off by {span} on average.",
        f"Mean relative error of {evidence}.",
    )


def _truncation(cuts: pd.DataFrame) -> Iterator[Finding]:
    if cuts.empty:
        return
    mean = cuts.groupby(["clip", "rho", "depth"])[["estimate", "measured"]].mean().reset_index()
    mean["ratio"] = mean["measured"] / mean["estimate"]
    bare = matching(mean, clip=False)
    clipped = matching(mean[mean["depth"] >= _LEAST_CLIPPED_DEPTH], clip=True)
    if bare.empty or clipped.empty:
        return
    worst = bare.loc[bare["ratio"].idxmax()]
    yield (
        f"On Gaussian data, an echo sum that is cut short holds up to {number(worst['ratio'], 2)} times the "
        "information that it claims.",
        f"At ρ={worst['rho']:g} and depth {worst['depth']:g} it holds {number(worst['measured'])} nats against "
        f"{number(worst['estimate'])}. With EchoChannel's clip, the two differ by at most "
        f"{percent((clipped['ratio'] - 1).abs().max())} from depth {_LEAST_CLIPPED_DEPTH} on.",
    )


def _warnings(runs: pd.DataFrame) -> Iterator[Finding]:
    part = clearly_dependent(runs)
    wrong = part[part["relative"].abs() > FAR_OFF]
    if wrong.empty:
        return
    said_so = (wrong["reliable"] == 0) | (wrong["covered"] == 1)
    evidence = "That is, they were marked unreliable or had an interval that held the truth."
    silent = wrong.loc[~said_so, "label"].value_counts()
    if len(silent):
        counts = ", ".join(f"{label} {count}" for label, count in silent.items())
        evidence += f" The rest, by estimator: {counts}."
    sizes = span_of(part["size"])
    headline = (
        f"{percent(said_so.mean())} of the {counted(len(wrong), 'estimate')} that were over {percent(FAR_OFF)} off "
        f"said so, on {counted(part['problem'].nunique(), 'task')} at {sizes} rows or draws."
    )
    yield headline, evidence
