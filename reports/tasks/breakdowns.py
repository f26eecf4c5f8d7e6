"""A page for each estimator, on where it breaks."""

import math
from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Section, Table, listed, number, percent, slug
from depbench.reports.frames import matching
from depbench.reports.tasks import figures
from depbench.reports.tasks.rejections import rejection_rate, with_interval
from depbench.reports.tasks.scores import GOOD, USUALLY, by_estimator, by_problem, main_size, scores


def breakdown_sections(runs: pd.DataFrame, tests: pd.DataFrame) -> list[Section]:
    tasks = main_size(runs)["problem"].nunique()
    variants = runs.groupby("method")["label"].nunique()
    sections = []
    for label, own in by_estimator(runs):
        method = own["method"].iloc[0]
        page = slug(method if variants[method] == 1 else label)
        # A test may have been run without the options that the estimates needed.
        own_tests = matching(tests, label=label if label in set(tests["label"]) else method)
        sections.append(_section(label, page, own, tasks, own_tests))
    return sections


def _section(label: str, page: str, runs: pd.DataFrame, tasks: int, tests: pd.DataFrame) -> Section:
    main = main_size(runs)
    problems = by_problem(main)
    broken = problems[problems["bad"] >= USUALLY]
    found = scores(main)
    sentences = [f"At {main['size'].iloc[0]:,.0f} rows it was scored on {len(problems)} of {tasks} tasks."]
    if found["tasks"]:
        sentences.append(f"It came within 25% on {found['hits']} of the {found['tasks']} with a finite truth above 0.")
    sentences += _failures(problems, broken)
    if main["reliable"].isna().all():
        sentences.append("It returns bare numbers, so none of its estimates is marked reliable or unreliable.")
    if not math.isnan(found["coverage"]):
        sentences.append(f"Its intervals held {percent(found['coverage'])} of the finite truths.")
    longest = main["seconds"].max()
    sentences.append(f"An estimate took {number(found['seconds'], 2)} s, and at most {number(longest, 2)} s.")
    nulls = matching(tests, independent=1)
    if len(nulls):
        sentences.append(f"Its test rejected {with_interval(rejection_rate(nulls))} of null samples.")
    pictures = figures.against_truth(main, f"truth-{page}")
    tables = [*_break_table(broken).unless_empty(), _problem_table(runs)]
    return Section(f"Where {label} breaks", " ".join(sentences), [*pictures, *tables], page)


def _failures(problems: pd.DataFrame, broken: pd.DataFrame) -> Iterator[str]:
    warns = broken["flagged"] >= USUALLY
    if not warns.all():
        yield f"It breaks without warning on: {_by_family(broken[~warns], problems)}."
    if warns.any():
        yield f"It breaks, and says so, on: {_by_family(broken[warns], problems)}."
    if broken.empty:
        yield "On none of them was it badly wrong in half the runs."
    rough = problems[(problems["off"] > GOOD) & (problems["bad"] < USUALLY)]
    if len(rough):
        yield f"It is off by over 25%, but not badly, on {listed(list(rough['problem']))}."


def _by_family(broken: pd.DataFrame, problems: pd.DataFrame) -> str:
    sizes = problems["family"].value_counts()
    parts = []
    for family, own in broken.groupby("family"):
        parts.append(f"{len(own)} of {sizes[family]} “{family}” tasks, {_direction(own)}")
    return "; ".join(parts)


def _direction(problems: pd.DataFrame) -> str:
    is_low = problems["estimate"] < problems["truth"]
    if is_low.all():
        return "too low"
    if is_low.any():
        return "either way"
    return "too high"


def _break_table(broken: pd.DataFrame) -> Table:
    rows = [
        [row.family, row.problem, number(row.truth), number(row.estimate), percent(row.flagged)]
        for row in broken.itertuples()
    ]
    columns = ["Family", "Task", "Truth", "Median estimate", "Marked unreliable"]
    return Table("Badly wrong in half the runs or more", columns, rows, keys=2)


def _problem_table(runs: pd.DataFrame) -> Table:
    rows = []
    for row in by_problem(runs).itertuples():
        errors = map(number, (row.truth, row.bias, row.rmse, row.miss))
        shares = map(percent, (row.off, row.covered, row.flagged))
        rows.append([row.problem, f"{row.size:,.0f}", *errors, *shares, number(row.seconds, 2), f"{row.runs}"])
    columns = ["Task", "Rows", "Truth", "Bias", "RMSE", "Median error", "Median relative error", "Covered", "Flagged"]
    return Table("Every task", [*columns, "Seconds", "Runs"], rows, keys=2, folded=True)
