"""All estimators side by side: the tables of their scores, and what those find."""

import pandas as pd

from depbench.reports.blocks import Finding, Section, Table, counted, listed, number, percent
from depbench.reports.tasks import figures
from depbench.reports.tasks.scores import BMI_FAMILIES, MEASURE_NAMES, by_estimator, main_size, scores
from depbench.reports.tasks.trust import misled_finding, trust_table

_RULES = (
    "Every estimator sees samples only, and is scored against the truth of its own measure, so measures never "
    "compete. An estimate is good within 25% of the truth, or within 0.03 of a truth of 0. It is bad beyond 50% and "
    "beyond 0.05, and any finite estimate of an infinite truth is bad. For hsic, 0.03 and 0.05 are divided by 100."
)


def leaderboard_section(runs: pd.DataFrame) -> Section:
    main = main_size(runs)
    is_bmi = main["family"].isin(BMI_FAMILIES)
    tables: list[Table] = []
    for _, part in runs.groupby("size"):
        tables.append(_score_table(part))
        tables += trust_table(part, f"Intervals and verdicts on {_scope(part)}").unless_empty()
    bmi = figures.leaderboard(main[is_bmi], "leaderboard-bmi", "The tasks of BMI")
    others = figures.leaderboard(main[~is_bmi], "leaderboard-other", "Tasks outside BMI")
    return Section("Leaderboard", _RULES, [*tables, *bmi, *others])


def _scope(runs: pd.DataFrame) -> str:
    return f"{counted(runs['problem'].nunique(), 'task')} at {counted(runs['size'].iloc[0], 'row')}"


def _score_table(runs: pd.DataFrame) -> Table:
    rows = [_score_row(label, own) for label, own in by_estimator(runs)]
    columns = ["Measure", "Estimator", "Tasks within 25%", "BMI tasks within 25%", "Median relative error"]
    columns += ["Reliable ones that are bad", "Bad ones marked reliable", "Seconds"]
    note = (
        "The counts and the median are over the tasks that an estimator covers and whose truth is finite and above 0. "
        "Seconds are the median time of one estimate."
    )
    without_verdict = [label for label, own in by_estimator(runs) if own["reliable"].isna().all()]
    if without_verdict:
        note += f" Estimates of {listed(without_verdict)} are bare numbers, marked neither reliable nor unreliable."
    return Table(f"At {runs['size'].iloc[0]:,.0f} rows", columns, rows, note, keys=2)


def _score_row(label: str, runs: pd.DataFrame) -> list[str]:
    found = scores(runs)
    return [
        runs["measure"].iloc[0],
        label,
        f"{found['hits']} of {found['tasks']}",
        f"{found['bmi_hits']} of {found['bmi_tasks']}",
        percent(found["off"]),
        percent(found["bad_if_reliable"]),
        percent(found["reliable_if_bad"]),
        number(found["seconds"], 2),
    ]


def leaderboard_findings(runs: pd.DataFrame) -> list[Finding]:
    main = main_size(runs)
    scored = main[main["relative"].notna()]
    most_hits = [_most_hits(measure, part) for measure, part in scored.groupby("measure")]
    return [*most_hits, *misled_finding(main, _scope(main))]


def _most_hits(measure: str, runs: pd.DataFrame) -> Finding:
    found = {label: scores(own) for label, own in by_estimator(runs)}
    hits = pd.Series({label: own["hits"] for label, own in found.items()})
    hits = hits.sort_values(ascending=False, kind="stable")
    name = MEASURE_NAMES.get(measure, measure)
    if hits.max() > 0:
        leaders = listed(list(hits.index[hits == hits.max()]))
        headline = f"For {name}, {leaders} came within 25% on {hits.max()} of {_scope(runs)}."
    else:
        headline = f"For {name}, no estimator came within 25% on any of {_scope(runs)}."
    if len(hits) == 1:
        return headline, ""
    counts = ", ".join(f"{label} {count} of {found[label]['tasks']}" for label, count in hits.items())
    return headline, f"Tasks within 25%, of those that it ran with a finite truth above 0: {counts}."
