"""The findings on tasks with known truth, in words. Every number and every verdict comes from the records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.reports.blocks import Finding, listed, number, percent
from depbench.reports.frames import matching
from depbench.reports.style import by_label, in_order
from depbench.reports.truth.errors import (
    FAR_OFF,
    Contest,
    at_reference,
    clearly_dependent,
    contests,
    is_behind,
    ranked_runs,
    summarize,
    with_proposals,
)

_MEASURE_NAMES = {"mi": "Mutual information", "hsic": "HSIC"}
_NOTABLE_FLAGGED_SHARE = 0.1  # A leader that doubts more of its own estimates needs that said beside its win.
_LEAST_CLIPPED_DEPTH = 4  # At less, the clip leaves the code so little that the ratio is mostly noise.


def findings(runs: pd.DataFrame, cuts: pd.DataFrame) -> list[Finding]:
    reference = at_reference(runs)
    from_samples = defaultdict(list)
    for contest in contests(runs):
        if contest.access == "samples":
            from_samples[contest.measure].append(contest)
    chi_square = from_samples.pop("chi2", [])
    return [
        *(_leaders(contest, matching(reference, access="samples")) for contest in chi_square),
        *_proposals(reference),
        *_quadrature(reference),
        *(_best_errors(measure, held) for measure, held in from_samples.items()),
        *_truncation(cuts),
        *_warnings(runs),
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
        headline = f"{listed(leaders)} lead, and cannot be told apart"
    scores = ", ".join(f"{label} {percent(errors[label].mean())}" for label in errors)
    evidence = f"Mean relative error at {reference['size'].max():,.0f} rows: {scores}."
    own = matching(ranked_runs(reference), family=contest.family, label=leaders[0])
    flagged = 1 - own["reliable"].mean()
    if flagged > _NOTABLE_FLAGGED_SHARE:
        evidence += f" Even so, {leaders[0]} marked {percent(flagged)} of those estimates unreliable."
    return f"Chi-square from samples ({contest.family}): {headline}.", evidence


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
            f"Known conditionals (D={dim:g}, ρ={rho:g}): adapting the proposal makes the error {verdict}.",
            f"With {adaptive['size'].iloc[0]:,.0f} draws after a pilot of {adaptive['pilot_draws'].median():,.0f}, "
            f"{method} has a relative RMSE of {percent(ours['relative_rmse'])}, and {percent(ours['coverage'])} of its "
            f"intervals hold the truth. The paper's marginal proposal has {percent(theirs['relative_rmse'])} and "
            f"{percent(theirs['coverage'])}, and is marked unreliable in {percent(theirs['flagged'])} of "
            f"{theirs['runs']} runs.",
        )


def _quadrature(reference: pd.DataFrame) -> Iterator[Finding]:
    part = matching(reference, is_gaussian=True, access="known", size_unit="nodes")
    for label, own in by_label(part[part["relative"].notna()]):
        yield (
            f"With a scalar side and known conditionals, {label} is right to {own['relative'].abs().max():.0e}.",
            f"That is its largest relative error for ρ up to {own['rho'].max():g}, in "
            f"{number(1e3 * own['seconds'].median(), 2)} ms a run.",
        )


def _best_errors(measure: str, held: Sequence[Contest]) -> Finding:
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
    name = _MEASURE_NAMES.get(measure, measure)
    return (
        f"{name} from samples: the best estimator is off by {span}, by the kind of task.",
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
        f"An echo sum cut short holds up to {number(worst['ratio'], 2)} times the information that it claims.",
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
    evidence = (
        f"That is, they were marked unreliable or had an interval that held the truth ({len(wrong):,} runs in all)."
    )
    silent = wrong.loc[~said_so, "label"].value_counts()
    if len(silent):
        counts = ", ".join(f"{label} {count}" for label, count in silent.items())
        evidence += f" The rest, by estimator: {counts}."
    yield f"{percent(said_so.mean())} of the estimates that were over {percent(FAR_OFF)} off said so.", evidence
