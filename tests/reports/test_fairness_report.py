"""The fairness chapter on made-up folds of data sets that it has never heard of."""

from depbench.harness.store import Run
from depbench.reports.blocks import Table
from depbench.reports.fairness.chapter import fairness_chapter


def fold(task, method, weight, seed, scores):
    params = {"criterion": "odds", "lambda": weight, "batch": 100, "rounds": 5, "options": {}}
    metrics = scores | {f"{name}_last": value for name, value in scores.items()} | {"leak": 0.25 - 0.2 * weight}
    identity = {"kind": "fairness", "task": task, "method": method, "seed": seed, "status": "ok", "labels": {}}
    return identity | {"params": params, "metrics": metrics}


def test_a_task_is_a_regression_by_its_metrics_and_none_vanishes():
    records = []
    for seed in (0, 1):
        for method, weight in (("none", 0), ("my:Penalty", 1)):
            records.append(fold("rents", method, weight, seed, {"r2": 0.5, "odds_gap": 0.3 - 0.2 * weight}))
            records.append(fold("loans", method, weight, seed, {"accuracy": 0.8, "deo": 0.1 - 0.05 * weight}))
    sections = fairness_chapter(Run("fairness", "cpu", records)).sections
    tables = {block.title: block.rows for section in sections for block in section.blocks if isinstance(block, Table)}
    changes = {row[0]: row[7][:6] for row in tables["Every setting at the last round"] if row[2] == "my:Penalty"}
    assert changes == {"rents": "-0.200", "loans": "-0.050"}
    assert sections[2].text.startswith("On rents, the gaps are absolute correlations")
    assert tables["What the strongest probe reads of the attribute"][0] == ["rents, odds", "0.250", "0.050"]
