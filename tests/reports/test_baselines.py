"""A user's method beside the stored baselines, and a coefficient that has no truth."""

import re

import pytest
from scipy.stats import spearmanr

from depbench.harness.store import Store

# A published suite, one of its tasks, and a method whose records stand in for the user's.
STAND_INS = [
    ("gaussian", "additive", "chi2-kde"),
    ("tests", "linear", "dcor"),
    ("penalties", "gradient", "cca"),
    ("erasure", "skew", "hsic"),
    ("fairness", "german", "cca"),
    ("dsf", "coil20", "dsf-h"),
    ("diva", "malaria", "hsic"),
]


@pytest.mark.parametrize(("suite", "task", "method"), STAND_INS)
def test_every_suite_shows_an_own_method_beside_its_baselines(build, root, suite, task, method):
    folders = [path.parent for path in (root / "results").glob(f"{suite}*/run.json")]
    records = [record for folder in folders for record in Store(folder).load().records if record["task"] == task]
    own = [record | {"method": "my:f"} for record in records if record["method"] == method and record["seed"] < 2]
    report = build(own, suite)
    tables = "".join(path.read_text(encoding="utf-8") for path in (report.folder / "tables").glob("*.csv"))
    assert own and "did not run here" in report.text
    assert "my:f" in report.summary and method in tables
    assert "did not run here" not in build(own, suite, preset="smoke").text


def test_an_own_method_that_covers_less_changes_no_other_score_and_cannot_lead(build, root):
    published = Store(root / "results" / "erasure").load().records
    exact = {"advantage": 0.0, "error_ratio": 1.0}
    (own,) = (record for record in published if (record["task"], record["method"]) == ("skew", "hsic"))
    own = own | {"method": "my:f", "metrics": own["metrics"] | exact}
    before, after = build(published, "erasure"), build([*published, own], "erasure")
    assert before.picks[0]["Method"] == after.picks[0]["Method"] != "my:f"
    assert before.picks[0]["How sure"].split(". ")[0] == after.picks[0]["How sure"].split(". ")[0]
    assert re.fullmatch(r"my:f \(1 of \d+ tasks\)", after.first_screen_rows()[0][1].replace("\n", " "))
    means = [report.column("all-losses-on-the-same-tasks", "Loss", "Mean advantage") for report in (before, after)]
    assert means[1] == means[0] | {"my:f": "0.000"}


def test_a_coefficient_is_scored_by_how_it_ranks_the_true_information(build, estimate, record):
    truths = [0.0, 0.1, 0.5, 0.9, 2.0]
    values = [0.02, 0.01, 0.3, 0.8, 0.6]
    params = {"family": "scalar", "parameters": {}, "size": 5000}
    records = []
    for task, truth, value in zip("abcde", truths, values, strict=True):
        records.append(record("coefficient", task, "my:xi", params, {"estimate": value, "true_mi": truth}))
        records.append(estimate(task, "ksg", truth, truth / 2))
    records.append(estimate("another", "ksg", 9, 0))  # The coefficient did not meet it.
    report = build(records)
    scores = report.column("on-the-tasks-of-my-xi", "Method", "Rank correlation with the true mi")
    assert scores == {"ksg": "1.00", "my:xi": f"{spearmanr(truths, values).statistic:.2f}"}
    assert report.picks[0]["For"] == "ranking dependence"
