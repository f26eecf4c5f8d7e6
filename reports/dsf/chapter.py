"""The order of the sections on DSF."""

import pandas as pd

from depbench.core.leakage import ALLOWED_LEAK
from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Picture, Section, Table
from depbench.reports.dsf import equal_leakage, figures, method_tables
from depbench.reports.dsf.findings import findings
from depbench.reports.dsf.settings import chosen, dsf_runs, tasks_of, title_of
from depbench.reports.frames import matching

_SCALED_DOWN = (
    "This is a scaled-down run of the paper's protocol: light networks, short training, and a few settings a "
    "method on one seed, then more seeds for the chosen one."
)
_TRIAL_TASKS = {"digits-rot", "images"}  # A run of only these does not set out to repeat the paper.


def dsf_chapter(run: Run) -> Chapter:
    runs = dsf_runs(run.records)
    chapter = Chapter(scale="" if run.preset == "paper" else _SCALED_DOWN)
    for task in tasks_of(runs):
        best = chosen(runs, task)
        chapter.sections.append(_section(task, matching(runs, task=task), best))
        chapter.findings += findings(best, task)
        chapter.picks += equal_leakage.picks(best, task)
    if set(runs["task"]) - _TRIAL_TASKS:
        chapter.sections.append(Section("DSF: data sets that were not run", "", method_tables.not_run(runs)))
    return chapter


def _section(task: str, runs: pd.DataFrame, best: pd.DataFrame) -> Section:
    blocks: list[Table | Picture] = [
        method_tables.main_table(best),
        *equal_leakage.tables(best),
        *method_tables.leaks(best),
        *method_tables.beside_the_paper(best),
        *method_tables.verdicts(best),
        figures.frontier(runs),
        *figures.embeddings(best),
        *method_tables.against_plain(best),
        method_tables.every_setting(runs),
    ]
    return Section(f"DSF on {title_of(task)}", _protocol(runs), blocks)


def _protocol(runs: pd.DataFrame) -> str:
    budget = runs["budget"].iloc[0]
    is_light = budget["style"].startswith("light")
    networks = "light networks, not the published ones" if is_light else "the published networks"
    text = (
        f"Every method has the same encoder and {budget['steps']:,} steps of {budget['batch']} images, on {networks}."
    )
    if budget.get("shared_steps"):
        text += (
            f" Under one seed, all continue from one plain network that has had {budget['shared_steps']:,} steps, and "
            "its convolutions stay frozen."
        )
    allowance = f" and an allowance of {ALLOWED_LEAK}" if runs["validation_merit"].notna().any() else ""
    return (
        f"{text} A method's setting is the one with the best validation merit: y-accuracy, less what a probe reads of "
        f"s from the sampled code beyond the majority rate{allowance}. The probes are two-layer networks, trained "
        "afterwards."
    )
