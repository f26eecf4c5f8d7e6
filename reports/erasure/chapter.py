"""The chapter on erasure records: which loss holds against an encoder that fights back."""

import numpy as np
import pandas as pd

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Finding, Pick, Section, Table, counted, fixed, listed, number
from depbench.reports.erasure import figures, tables
from depbench.reports.erasure.runs import (
    ADVERSARY,
    HOLDS_BELOW,
    by_arena,
    common_ground,
    erasure_runs,
    holds,
    losses,
    transport,
)
from depbench.reports.frames import matching
from depbench.reports.margins import a_few, lead
from depbench.reports.penalties.digest import shipped_digest
from depbench.reports.penalties.predictors import Score, agreement, published_scores
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import by_label

_LEVEL = 0.05  # It is shared out among the agreements that are tested.
_PROVEN_BELOW = 0.9  # Of the error ratio: further under 1 than sampling can take it.

_METHOD = (
    "An encoder must remove s from x and move x as little as it can. Every loss has the same networks, batches, steps "
    "and weights to choose from. The weight is the one with the least advantage within the allowed error, on "
    "validation rows. Advantage is the accuracy above chance of the best of six fresh probes, on equal groups; a "
    "quantity is read as its half and its quarter."
)
_ORIGINS = {
    "held-out": ("Tasks that auto was not designed on", _METHOD),
    "development": ("Tasks that auto was designed on", "These flatter auto, and no other loss."),
}


def erasure_chapter(run: Run) -> Chapter:
    runs = erasure_runs(run.records)
    common = common_ground(runs)
    fairness = matching(runs, setting="classify")
    sections = [_standings(common)]
    sections += [_transport(origin, matching(transport(runs), origin=origin)) for origin in _ORIGINS]
    sections += [_fairness(fairness), _real(matching(runs, origin="real")), _predictors(common, losses(fairness))]
    findings = [*_leader(common), *_reach(runs), *_proven_leaks(runs)]
    return Chapter(findings, sections, picks=_picks(common, runs))


def _picks(common: pd.DataFrame, runs: pd.DataFrame) -> list[Pick]:
    """Among the losses that a user can call, where the most of them ran."""
    offered = common[common["method"] != ADVERSARY]
    if offered.empty:
        return []
    table = offered.pivot_table("advantage", "arena", "label")
    found = lead(table, "task")
    own = matching(losses(runs), label=found.method)
    missed = [arena for arena, cells in by_arena(own) if not holds(cells)]
    total = own["arena"].nunique()
    scope = _scope(offered)
    held = f"Holds on {total - len(missed)} of {counted(total, 'task')}."
    pick = Pick(
        use="loss",
        subject="erasing an attribute",
        method=found.method if len(missed) < total else "",
        sure=f"Probes read {fixed(found.scores[found.method].value)} above chance on {scope}. {found.margin} {held}",
        breaks=f"Does not hold on {a_few(missed)}." if missed else "On no task of this run.",
        scores={label: Mean(*np.clip(score, 0, 1)) for label, score in found.scores.items()},
        axis=f"probes above chance, on {scope}",
    )
    return [pick]


def _leader(common: pd.DataFrame) -> list[Finding]:
    means = common.groupby("label")["advantage"].mean().sort_values()
    if len(means) < 2:
        return []
    followers = listed([f"{label} {fixed(value)}" for label, value in means.iloc[1:4].items()])
    arenas = listed([arena for arena, _ in by_arena(common)])
    ratio = matching(common, label=means.index[0])["error_ratio"].mean()
    evidence = (
        f"Its mean advantage on {arenas} is {fixed(means.iloc[0])}, at {fixed(ratio, 2)} of the optimal error. "
        f"Next: {followers}."
    )
    headline = f"On {_scope(common)}, {means.index[0]} leaves probes the least to read, of {len(means)} losses."
    return [(headline, evidence)]


def _scope(common: pd.DataFrame) -> str:
    return f"{counted(common['arena'].nunique(), 'task')} of {counted(common['probe_rows'].min(), 'test row')}"


def _reach(runs: pd.DataFrame) -> list[Finding]:
    """For the losses that ran in the most arenas: where they held, and where not."""
    contenders = losses(runs)
    reach = contenders.groupby("label")["arena"].transform("nunique")
    findings = []
    for label, own in by_label(contenders[reach == reach.max()]):
        missed = [f"{arena} ({fixed(cells['advantage'].mean())})" for arena, cells in by_arena(own) if not holds(cells)]
        total = own["arena"].nunique()
        evidence = f"It holds if the advantage is at most {HOLDS_BELOW}, within the allowed cost."
        if missed:
            evidence += f" It does not hold on these, each with its advantage: {listed(missed)}."
        held = f"{total - len(missed)} of {counted(total, 'task')}"
        findings.append((f"{label} keeps probes within {HOLDS_BELOW} of chance on {held}.", evidence))
    return findings


def _proven_leaks(runs: pd.DataFrame) -> list[Finding]:
    """Where no probe finds much, and yet the error says that something is left."""
    means = losses(transport(runs)).groupby(["label", "arena"])[["error_ratio", "advantage"]].mean()
    unseen = means[(means["error_ratio"] < _PROVEN_BELOW) & (means["advantage"] <= HOLDS_BELOW)].reset_index()
    if unseen.empty:
        return []
    cases = listed([f"{row.label} on {row.arena} ({fixed(row.error_ratio, 2)})" for row in unseen.itertuples()])
    return [
        (
            "A code that no probe reads can still depend on the attribute.",
            f"An error under the optimum proves a leak for {cases}.",
        )
    ]


def _standings(common: pd.DataFrame) -> Section:
    if common["label"].nunique() < 2:
        return Section("Standings")
    return Section("Standings", "Where the most losses ran, on the seeds that they share.", [tables.standings(common)])


def _transport(origin: str, runs: pd.DataFrame) -> Section:
    title, text = _ORIGINS[origin]
    if runs.empty:
        return Section(title)
    overview = tables.overview(f"The {origin} tasks", runs)
    details = tables.details(f"Every method on the {origin} tasks", runs, tables.TRANSPORT, folded=True)
    return Section(title, text, [figures.frontiers(f"erasure-{origin}", runs), overview, details])


def _fairness(runs: pd.DataFrame) -> Section:
    title = "A fair classifier, beside the best possible"
    if runs.empty:
        return Section(title)
    text = "The classifier does not see s. The loss and the probes get its probability, and the gap is of its answers."
    table = tables.details("Parity, at the chosen weight", runs, tables.FAIRNESS)
    return Section(title, text, [figures.fair_frontier(runs), table])


def _real(runs: pd.DataFrame) -> Section:
    title = "Real codes"
    if runs.empty:
        return Section(title)
    text = (
        "The angle is removed from a plain classifier's codes of MNIST-ROT, and sex from its hidden layer on Adult. No "
        "optimum is known, so the allowance is on the accuracy of a fresh linear classifier of the label."
    )
    table = tables.details("Real codes, at the chosen weight", runs, tables.REAL)
    return Section(title, text, [figures.real_frontiers(runs), table])


def _predictors(common: pd.DataFrame, fairness: pd.DataFrame) -> Section:
    title = "Does a good estimator make a good loss?"
    effects = [_score("Erasure: mean\nadvantage left", common), _score("Fair score:\nadvantage left", fairness)]
    effects = [effect for effect in effects if effect.values]
    labels = [*common["label"], *fairness["label"]]
    causes = published_scores(shipped_digest(), ["tasks", "penalties"], labels)

    rows = []
    pvalues = []
    for effect in effects:
        for cause in causes:
            found = agreement(cause, effect)
            if found is not None:
                pvalues.append(found.pvalue)
                figures_shown = [str(found.estimators), fixed(found.tau, 2, "+"), number(found.pvalue, 2)]
                rows.append([effect.subject, cause.subject, *figures_shown])
    if not rows:
        return Section(title)
    text = "None of these agreements is more than chance would give."
    if min(pvalues) < _LEVEL / len(pvalues):
        text = f"The strongest of these {len(pvalues)} agreements is more than chance would give, but shows no cause."
    note = "Kendall's τ is positive if the better in one is the better in the other. Related losses count as separate."
    table = Table("Agreement of ranks", ["Result", "Score", "Losses", "τ", "p"], rows, note, keys=2)
    return Section(title, text, [figures.beside(causes, effects), table])


def _score(title: str, runs: pd.DataFrame) -> Score:
    """On the first seed, which every loss has."""
    first = runs[runs["seed"] == runs["seed"].min()]
    return Score(title, False, {label: mean_interval(own["advantage"]) for label, own in by_label(first)})
