"""All estimators side by side: the tables of their scores, and what those find."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Finding, Section, Table, listed, number, percent
from depbench.reports.tasks import figures
from depbench.reports.tasks.scores import BMI_FAMILIES, MEASURE_NAMES, USUALLY, by_estimator, main_size, scores

_RULES = (
    "Every estimator sees samples only, and is scored against the truth of its own measure, so measures never "
    "compete. An estimate is good within 25% of the truth. It is bad beyond 50% and beyond 0.05 (0.0005 for "
    "hsic), and any finite estimate of an infinite truth is bad."
)


def leaderboard_section(runs: pd.DataFrame) -> Section:
    main = main_size(runs)
    is_bmi = main["family"].isin(BMI_FAMILIES)
    tables = [_score_table(part) for _, part in runs.groupby("size")]
    bmi = figures.leaderboard(main[is_bmi], "leaderboard-bmi", "The tasks of BMI")
    others = figures.leaderboard(main[~is_bmi], "leaderboard-other", "Tasks outside BMI")
    return Section("Leaderboard", _RULES, [*tables, *bmi, *others])


def _score_table(runs: pd.DataFrame) -> Table:
    rows = [_score_row(label, own) for label, own in by_estimator(runs)]
    columns = ["Measure", "Estimator", "Tasks within 25%", "BMI tasks within 25%", "Median relative error", "Covered"]
    columns += ["Reliable ones that are bad", "Bad ones marked reliable", "Good ones marked unreliable", "Seconds"]
    note = (
        "The counts and the median are over the tasks that an estimator covers and whose truth is finite and above 0. "
        "Coverage is of 95% intervals, where the truth is finite. Seconds are the median time of one estimate."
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
        percent(found["coverage"]),
        percent(found["bad_if_reliable"]),
        percent(found["reliable_if_bad"]),
        percent(1 - found["reliable_if_good"]),
        number(found["seconds"], 2),
    ]


def leaderboard_findings(runs: pd.DataFrame) -> list[Finding]:
    main = main_size(runs)
    scored = main[main["relative"].notna()]
    return [*(_most_hits(measure, part) for measure, part in scored.groupby("measure")), *_self_knowledge(main)]


def _most_hits(measure: str, runs: pd.DataFrame) -> Finding:
    hits = pd.Series({label: scores(own)["hits"] for label, own in by_estimator(runs)})
    hits = hits.sort_values(ascending=False, kind="stable")
    name = MEASURE_NAMES.get(measure, measure)
    total = runs["problem"].nunique()
    if hits.max() > 0:
        leaders = listed(list(hits.index[hits == hits.max()]))
        headline = f"For {name}, {leaders} came within 25% on {hits.max()} of {total} tasks."
    else:
        headline = f"For {name}, no estimator came within 25% on any of {total} tasks."
    if len(hits) == 1:
        return headline, ""
    counts = ", ".join(f"{label} {count}" for label, count in hits.items())
    return headline, f"Tasks within 25%, of those with a finite truth above 0: {counts}."


def _self_knowledge(runs: pd.DataFrame) -> Iterator[Finding]:
    flagged = runs[runs["bad"]].groupby("label")["flagged"].mean().sort_values(ascending=False, kind="stable")
    if flagged.empty:
        return
    shares = ", ".join(f"{label} {percent(share)}" for label, share in flagged.items())
    yield (
        f"{(flagged > USUALLY).sum()} of {len(flagged)} estimators flagged most of their own bad estimates.",
        f"Bad estimates that were marked unreliable: {shares}.",
    )
