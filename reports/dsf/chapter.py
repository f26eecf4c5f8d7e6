"""The findings and the order of the sections on DSF."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Chapter, Section, difference, fixed
from depbench.reports.dsf import claims, figures, summary, tables
from depbench.reports.dsf.paper import FIGURES
from depbench.reports.style import in_order

Finding = tuple[str, str]


def dsf_chapter(cells: pd.DataFrame) -> Chapter:
    if (runs := summary.dsf_runs(cells)).empty:
        return Chapter()
    chapter = Chapter()
    for task in summary.tasks_of(runs):
        own, best = runs[runs["task"] == task], summary.chosen(runs, task)
        blocks = [tables.main_table(best), *tables.beside_the_paper(best), *tables.verdicts(best)]
        pictures = [figures.frontier(own), *figures.embeddings(best)]
        rest = [*tables.against_plain(best), tables.every_setting(own)]
        chapter.sections.append(Section(f"DSF on {summary.TITLES[task]}", _scale(own), [*blocks, *pictures, *rest]))
        chapter.findings += [*_best_model(best), *(_in_depth(best) if task in FIGURES or task == "images" else ())]
    if set(runs["task"]) - {"digits-rot", "images"}:
        chapter.sections.append(Section("DSF: data sets that were not run", "", tables.not_run(runs)))
    return chapter


def _scale(runs: pd.DataFrame) -> str:
    budget = runs["budget"].iloc[0]
    networks = "the published networks" if budget["style"] == "paper" else "light networks, not the published ones"
    return (
        f"Every method has the same encoder and {budget['steps']:,} steps of {budget['batch']} images, on {networks}. "
        "Its setting is the one with the best validation margin: y-accuracy, less what a probe reads of s from the "
        "sampled code beyond the majority rate. The probes are two-layer networks, trained afterwards."
    )


def _best_model(runs: pd.DataFrame) -> Iterator[Finding]:
    if (best := summary.best_dsf(runs)).empty:
        return
    task, method, mean = best["task"].iloc[0], best["method"].iloc[0], best.mean(numeric_only=True)
    evidence = f"Without its noise, the code gives s away at {fixed(mean['s_accuracy_mean_code'])}."
    if len(plain := runs[runs["method"] == "none"]):
        evidence += (
            f" The plain network has y {fixed(plain['y_accuracy'].mean())} and s {fixed(plain['s_accuracy'].mean())};"
            f" the change in y is {difference(summary.paired(runs, method, 'none', 'y_accuracy'))}."
        )
    margins = runs.groupby("method")["validation_margin"].mean()
    if (winner := margins.idxmax()) == "none":
        evidence += " No method validates better than it."
    elif winner != method:
        other = runs[runs["method"] == winner]
        evidence += (
            f" {winner} validates better still, with y {fixed(other['y_accuracy'].mean())} and s "
            f"{fixed(other['s_accuracy'].mean())} ({fixed(other['s_accuracy_mean_code'].mean())} without noise)."
        )
    yield (
        f"On {summary.TITLES[task]}, the DSF model that validates best is {method} ({best['setting'].iloc[0]}): "
        f"y-accuracy {fixed(mean['y_accuracy'])}, with s-accuracy {fixed(mean['s_accuracy'])} against a majority rate "
        f"of {fixed(mean['s_majority'])}.",
        evidence,
    )


def _in_depth(runs: pd.DataFrame) -> Iterator[Finding]:
    task, best = runs["task"].iloc[0], summary.best_dsf(runs)
    if task == "mnist-rot" and len(best) and "none" in set(runs["method"]):
        here, plain = (
            " and ".join(fixed(part[name].mean()) for name in summary.ANGLES)
            for part in (best, runs[runs["method"] == "none"])
        )
        theirs = " and ".join(fixed(FIGURES[task][name]["dsf-h"]) for name in summary.ANGLES)
        yield (
            f"At the unseen angles ±55° and ±65° it scores {here}.",
            f"The paper's best is {theirs}. The plain network with the same encoder scores {plain}: only the "
            "difference from that is due to the method.",
        )
    if judged := list(claims.claims(runs)):
        verdicts = [verdict for _, verdict, _ in judged]
        failed = "; ".join(f"“{claim}”" for claim, verdict, _ in judged if verdict == claims.FAILS)
        counts = ", ".join(f"{word}: {verdicts.count(word)}" for word in (claims.HOLDS, claims.FAILS, claims.OPEN))
        yield (
            f"The paper's {len(judged)} claims on {summary.TITLES[task]}. {counts.capitalize()}.",
            (f"These fail: {failed}." if failed else ""),
        )
    if len(separated := runs[runs["audit_dcor"].notna()]):
        means = separated.groupby("method")[["audit_dcor", "s_accuracy_nuisance_code"]].mean()
        yield (
            f"On {summary.TITLES[task]}, {means['audit_dcor'].idxmin()} leaves the least dependence between its two "
            "sampled codes.",
            "dCor², and in brackets the s-accuracy from z_n, which shows whether z_n holds anything: "
            + ", ".join(
                f"{name} {fixed(means.iloc[:, 0][name])} ({fixed(means.iloc[:, 1][name])})"
                for name in in_order(list(means.index))
            )
            + ".",
        )
