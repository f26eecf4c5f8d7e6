"""The order of the sections on the named tasks, and what they find."""

import numpy as np
import pandas as pd

from depbench.reports.blocks import Chapter, Picture, Section, Table, listed, number, percent, slug
from depbench.reports.style import in_order
from depbench.reports.tasks import figures, summary, tables


def tasks_chapter(cells: pd.DataFrame) -> Chapter:
    runs, tests, chapter = summary.accuracy_runs(cells), summary.rejection_runs(cells), Chapter()
    if len(runs):
        main = summary.main_size(runs)
        is_bmi = main["family"].isin(summary.BMI_FAMILIES)
        chapter.findings += _accuracy_findings(main)
        boards = figures.leaderboard(main[is_bmi], "leaderboard-bmi", "The tasks of BMI")
        boards += figures.leaderboard(main[~is_bmi], "leaderboard-other", "Tasks outside BMI")
        text = (
            "Every estimator sees samples only, and is scored against the truth of its own measure, so measures never "
            "compete. An estimate is good within 25% of the truth. It is bad beyond 50% and beyond 0.05 (0.0005 for "
            "hsic), and any finite estimate of an infinite truth is bad."
        )
        sizes = [tables.score_table(part) for _, part in runs.groupby("size")]
        chapter.sections.append(Section("Leaderboard", text, [*sizes, *boards]))
    if len(tests):
        chapter.findings += _test_findings(tests)
        text = (
            f"The share of permutation tests that reject at the 5% level, each on {tests['size'].iloc[0]:.0f} fresh "
            f"rows with {tests['permutations'].iloc[0]:.0f} permutations. Tests of all measures compare here. "
            "Intervals are Wilson's."
        )
        chapter.sections.append(Section("Tests of independence", text, tables.rejection_tables(tests)))
    for label in summary.labels_of(runs) if len(runs) else ():
        own = runs[runs["label"] == label]
        method = own["method"].iloc[0]
        name = slug(method if (runs["method"] == method).sum() == len(own) else label)
        chapter.sections.append(_page(label, name, own, main["problem"].nunique(), tests))
    return chapter


def _accuracy_findings(runs: pd.DataFrame) -> list[tuple[str, str]]:
    found = []
    for measure, part in runs[runs["relative"].notna()].groupby("measure"):
        hits = {label: summary.scores(part[part["label"] == label]) for label in summary.labels_of(part)}
        order = sorted(hits, key=lambda label: -hits[label]["hits"])
        best, total = hits[order[0]]["hits"], part["problem"].nunique()
        leaders = listed([label for label in order if hits[label]["hits"] == best]) if best else "no estimator"
        tally = f"{best} of {total} tasks" if best else f"any of {total} tasks"
        evidence = ", ".join(f"{label} {hits[label]['hits']}" for label in order)
        evidence = f"Tasks within 25%, of those with a finite truth above 0: {evidence}." if len(order) > 1 else ""
        name = summary.MEASURE_NAMES.get(measure, measure)
        found.append((f"For {name}, {leaders} came within 25% on {tally}.", evidence))
    scored = {label: summary.scores(own) for label, own in runs.groupby("label") if own["bad"].any()}
    if scored:
        order = sorted(scored, key=lambda label: scored[label]["reliable_if_bad"])
        evidence = ", ".join(f"{label} {percent(1 - scored[label]['reliable_if_bad'])}" for label in order)
        warned = sum(score["reliable_if_bad"] < 0.5 for score in scored.values())
        headline = f"{warned} of {len(scored)} estimators flagged most of their own bad estimates."
        found.append((headline, f"Bad estimates that were marked unreliable: {evidence}."))
    return found


def _test_findings(tests: pd.DataFrame) -> list[tuple[str, str]]:
    found = []
    nulls, others = (
        {label: summary.rejection_rate(own) for label, own in part.groupby("label")}
        for part in (tests[tests["independent"] > 0], tests[tests["independent"] == 0])
    )
    if nulls:
        outside = [label for label in in_order(list(nulls)) if summary.level_verdict(nulls[label]) != "within"]
        evidence = "; ".join(f"{label} {tables.with_interval(nulls[label])}" for label in outside)
        headline = f"{len(nulls) - len(outside)} of {len(nulls)} tests rejected 3% to 7% of independent samples."
        if outside:
            clear = sum(summary.level_verdict(nulls[label]).startswith("too") for label in outside)
            headline += f" Of the others, {clear or 'none'} lay outside that by more than noise."
        found.append((headline, f"The others: {evidence}." if outside else ""))
    if len(others) > 1:
        best = []
        for problem, part in tests[tests["independent"] == 0].groupby("problem"):
            rates = {label: summary.rejection_rate(own) for label, own in part.groupby("label")}
            # By the interval's lower end: some tests ran far fewer times, and would win by luck.
            leader = max(rates.items(), key=lambda item: item[1].low)
            best.append(f"{problem}: {leader[0]} {tables.with_interval(leader[1])}")
        found.append(("The test with the most power shown, by task.", f"{'; '.join(best)}."))
    return found


def _page(label: str, name: str, runs: pd.DataFrame, tasks: int, tests: pd.DataFrame) -> Section:
    main = summary.main_size(runs)
    found, problems = summary.scores(main), summary.by_problem(main)
    broken = problems[problems["bad"] >= 0.5]
    sentences = [f"At {main['size'].iloc[0]:,.0f} rows it was scored on {len(problems)} of {tasks} tasks."]
    if found["tasks"]:
        sentences.append(f"It came within 25% on {found['hits']} of the {found['tasks']} with a finite truth above 0.")
    for is_silent, how in ((True, "It breaks without warning on"), (False, "It breaks, and says so, on")):
        if len(part := broken[(broken["flagged"] < 0.5) == is_silent]):
            sentences.append(f"{how}: {'; '.join(_family(own, problems) for _, own in part.groupby('family'))}.")
    if broken.empty:
        sentences.append("On none of them was it badly wrong in half the runs.")
    if len(rough := problems[(problems["off"] > summary.GOOD) & (problems["bad"] < 0.5)]):
        sentences.append(f"It is off by over 25%, but not badly, on {listed(list(rough['problem']))}.")
    if not np.isnan(found["coverage"]):
        sentences.append(f"Its 95% intervals held {percent(found['coverage'])} of the finite truths.")
    sentences.append(
        f"An estimate took {number(found['seconds'], 2)} s, and at most {number(main['seconds'].max(), 2)} s."
    )
    if len(tests):
        own = tests[tests["label"] == (label if label in set(tests["label"]) else runs["method"].iloc[0])]
        if len(nulls := own[own["independent"] > 0]):
            sentences.append(
                f"Its test rejected {tables.with_interval(summary.rejection_rate(nulls))} of null samples."
            )
    blocks: list[Table | Picture] = [*figures.against_truth(main, f"truth-{name}"), *tables.break_table(broken)]
    return Section(f"Where {label} breaks", " ".join(sentences), [*blocks, tables.problem_table(runs)], name)


def _family(broken: pd.DataFrame, problems: pd.DataFrame) -> str:
    family, low = broken["family"].iloc[0], broken["estimate"] < broken["truth"]
    direction = "too low" if low.all() else "either way" if low.any() else "too high"
    return f"{len(broken)} of {(problems['family'] == family).sum()} “{family}” tasks, {direction}"
