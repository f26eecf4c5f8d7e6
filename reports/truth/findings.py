"""The findings on tasks with known truth, in words. Every number and every verdict comes from the records."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import number, percent
from depbench.reports.style import in_order
from depbench.reports.truth.summary import CLEAR_RHO, FAR_OFF, at_reference, contests, is_behind, ranked_runs, summarize

Finding = tuple[str, str]


def findings(runs: pd.DataFrame, cuts: pd.DataFrame) -> list[Finding]:
    reference = at_reference(runs)
    found = [*_from_samples(runs), *_proposals(reference), *_quadrature(reference), *_other_measures(runs)]
    return [*found, *_truncation(cuts), *_warnings(runs)]


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _from_samples(runs: pd.DataFrame) -> Iterator[Finding]:
    reference = at_reference(runs[runs["access"] == "samples"])
    for (access, measure, family), errors in contests(runs).items():
        if access == "samples" and measure == "chi2":
            leaders = [label for label in errors if not is_behind(errors, label)]
            claim = "is the most accurate" if len(leaders) == 1 else "lead, and cannot be told apart"
            headline = f"{_listed(leaders)} {claim}" if errors.shape[1] > 1 else f"only {leaders[0]} ran"
            scores = ", ".join(f"{label} {percent(errors[label].mean())}" for label in errors)
            evidence = f"Mean relative error at {reference['size'].max():,.0f} rows: {scores}."
            own = ranked_runs(reference).query("family == @family and label == @leaders[0]")
            if (flagged := 1 - own["reliable"].mean()) > 0.1:
                evidence += f" Even so, {leaders[0]} marked {percent(flagged)} of those estimates unreliable."
            yield f"Chi-square from samples ({family}): {headline}.", evidence


def _proposals(reference: pd.DataFrame) -> Iterator[Finding]:
    part = reference[(reference["access"] == "known") & (reference["task"] == "gaussian") & (reference["rho"] <= 0.9)]
    for dim, group in part[part["rho"] == part["rho"].max()].groupby("dim"):
        adaptive, marginal = (group[group["label"] == label] for label in ("chi2-mc", "chi2-mc (marginal)"))
        if adaptive.empty or marginal.empty:
            continue
        ours, theirs = summarize(adaptive), summarize(marginal)
        gain = theirs["relative_rmse"] / ours["relative_rmse"]
        verdict = f"{number(gain, 2)} times smaller" if gain > 1 else "no smaller"
        yield (
            f"Known conditionals (D={dim:g}, ρ={group['rho'].iloc[0]:g}): adapting the proposal makes the error "
            f"{verdict}.",
            f"With {adaptive['size'].iloc[0]:,.0f} draws after a pilot of {adaptive['pilot_draws'].median():,.0f}, "
            f"chi2-mc has a relative RMSE of {percent(ours['relative_rmse'])}, and {percent(ours['coverage'])} of its "
            f"intervals hold the truth. The paper's marginal proposal has {percent(theirs['relative_rmse'])} and "
            f"{percent(theirs['coverage'])}, and is marked unreliable in {percent(theirs['flagged'])} of "
            f"{theirs['runs']} runs.",
        )


def _quadrature(reference: pd.DataFrame) -> Iterator[Finding]:
    part = reference[(reference["access"] == "known") & (reference["label"] == "chi2-quad")]
    if len(part := part[(part["task"] == "gaussian") & part["relative"].notna()]):
        yield (
            f"With a scalar side and known conditionals, chi2-quad is right to {part['relative'].abs().max():.0e}.",
            f"That is its largest relative error for ρ up to {part['rho'].max():g}, in "
            f"{number(1e3 * part['seconds'].median(), 2)} ms a run.",
        )


def _other_measures(runs: pd.DataFrame) -> Iterator[Finding]:
    results = {key[1:]: errors for key, errors in contests(runs).items() if key[0] == "samples" and key[1] != "chi2"}
    for measure in dict.fromkeys(measure for measure, _ in results):
        own = {family: errors for (kind, family), errors in results.items() if kind == measure}
        labels = in_order([label for errors in own.values() for label in errors])
        evidence = [
            f"{label}: "
            + ", ".join(f"{percent(e[label].mean())} ({family})" for family, e in own.items() if label in e)
            for label in labels
        ]
        best = [errors.iloc[:, 0].mean() for errors in own.values()]
        span = f"{percent(min(best))} to {percent(max(best))}" if len(best) > 1 else percent(best[0])
        name = {"mi": "Mutual information", "hsic": "HSIC"}.get(measure, measure)
        yield (
            f"{name} from samples: the best estimator is off by {span}, by the kind of task.",
            f"Mean relative error of {'; '.join(evidence)}.",
        )


def _truncation(cuts: pd.DataFrame) -> Iterator[Finding]:
    if cuts.empty:
        return
    mean = cuts.groupby(["clip", "rho", "depth"])[["estimate", "measured"]].mean().reset_index()
    mean = mean.assign(ratio=mean["measured"] / mean["estimate"])
    bare, clipped = mean[mean["clip"].eq(False)], mean[mean["clip"].eq(True) & (mean["depth"] >= 4)]
    if len(bare) and len(clipped):
        worst = bare.loc[bare["ratio"].idxmax()]
        yield (
            f"An echo sum cut short holds up to {number(worst['ratio'], 2)} times the information that it claims.",
            f"At ρ={worst['rho']:g} and depth {worst['depth']:g} it holds {number(worst['measured'])} nats against "
            f"{number(worst['estimate'])}. With EchoChannel's clip, the two differ by at most "
            f"{percent((clipped['ratio'] - 1).abs().max())} from depth 4 on.",
        )


def _warnings(runs: pd.DataFrame) -> Iterator[Finding]:
    part = runs[(runs["task"] != "gaussian") | (runs["rho"] >= CLEAR_RHO)]
    if (wrong := part[part["relative"].abs() > FAR_OFF]).empty:
        return
    silent = wrong[(wrong["reliable"] == 1) & (wrong["covered"] != 1)]
    counts = ", ".join(f"{label} {count}" for label, count in silent["label"].value_counts().items())
    yield (
        f"{percent(1 - len(silent) / len(wrong))} of the estimates that were over {percent(FAR_OFF)} off said so.",
        f"That is, they were marked unreliable or had an interval that held the truth ({len(wrong):,} runs in all)."
        + (f" The rest, by estimator: {counts}." if counts else ""),
    )
