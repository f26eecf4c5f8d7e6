"""The hard suite's cells, and its chapter on records whose scores can be worked out by hand."""

import io
import sys
from dataclasses import replace

import pandas as pd
import pytest

from depbench.harness.execution import execute
from depbench.harness.fingerprint import covered_files
from depbench.harness.store import Run
from depbench.reports.blocks import Table
from depbench.reports.hard.chapter import hard_chapter
from depbench.reports.truth.evidence import evidence_table
from depbench.suites.registry import plan
from depbench.suites.selection import Request


def record(task, method, truth, value, set_aside=True, options=None, **claims):
    params = {"family": task, "difficulty": "wide", "set_aside": set_aside, "parameters": {}, "size": 5000}
    metrics = {"estimate": value, "truth": truth, "seconds": 2, "columns": 3, "discrete_sides": 0, "conditional": 0}
    cell = {"kind": "hard", "task": task, "method": method, "seed": 0, "params": params | {"options": options or {}}}
    return cell | {"status": "ok", "metrics": metrics | claims, "labels": {"measure": "mi"}}


RECORDS = [
    record("close", "a", 1, 1.05, reliable=1, low=1.01, high=1.1),
    record("good", "a", 1, 0.8, reliable=0, low=0.7, high=0.9),
    record("misleading", "a", 1, 0.7, reliable=1, low=0.6, high=0.8),
    record("off, but held", "a", 1, 0.7, reliable=1, low=0.6, high=1.1),
    record("zero", "a", 0, -0.028, reliable=1, low=-0.1, high=0.1),
    record("not zero", "a", 0, 0.04, reliable=1),
    record("close", "a", 1, 0.1, options={"form": "published"}),
    record("close", "latentmi", 1, 0.5),
    record("practised", "a", 1, 1, set_aside=False),
]


@pytest.fixture(scope="module")
def chapter():
    return hard_chapter(Run("hard", "cpu", RECORDS))


def rows(section):
    tables = [block for block in section.blocks if isinstance(block, Table)]
    return [row[2:] for table in tables for row in table.rows if row[1] == "a"]


def test_scores_by_hand(chapter):
    accuracy, trust, kinds = rows(chapter.sections[0])
    assert accuracy == ["6", "1", "2 of 4 (50%)", "1 of 4 (25%)", "25%", "1 of 2 (50%)", "2", "2"]
    assert trust == ["4 of 5 (80%)", "2 of 5 (40%)", "2 of 5 (40%)", "2 of 3 (67%)"]
    assert kinds == ["3 of 6"]


def test_the_headline_is_of_the_families_set_aside_alone(chapter):
    assert "On 4 set-aside tasks at 5,000 rows, a read mutual information within 25% in 50%" in chapter.findings[0][0]
    (pick,) = chapter.picks
    assert pick.method == "a" and pick.scores["a"].value == 0.5 and "“misleading”" in pick.breaks
    assert rows(chapter.sections[-1])[0][2] == "1 of 1 (100%)"


def test_peers_are_compared_on_their_own_rows(chapter):
    assert rows(chapter.sections[1])[0][:3] == ["1", "1", "1 of 1 (100%)"]
    assert any("by a in 100% and latentmi in 0% of runs" in headline for headline, _ in chapter.findings)


def test_the_evidence_is_of_our_estimators_at_their_defaults():
    table = pd.read_csv(io.StringIO(evidence_table(Run("hard", "cpu", RECORDS))))
    assert set(table["estimator"]) == {"a"} and table.set_index("task")["error"]["close"] == 0.05


@pytest.mark.parametrize("preset", ["smoke", "development"])
def test_presets_for_development_show_nothing_that_is_set_aside(preset):
    assert not any(cell.params["set_aside"] for cell in plan(Request("hard", preset)).cells)


def test_an_own_method_meets_every_task_and_a_record_depends_on_its_family_alone():
    cells = plan(Request("hard", estimators=["depbench.estimators.ksg.estimator:Ksg"], seeds=1)).cells
    assert len(cells) == 51
    (cell,) = (cell for cell in cells if cell.task == "hard-ring-1")
    families = [name for name in covered_files(cell.loaded) if ".development." in name or ".aside." in name]
    assert families == ["depbench.tasks.hard.development.patterns"]
    found = execute(replace(cell, params=cell.params | {"size": 1000}))["metrics"]
    assert found["estimate"] == pytest.approx(found["truth"], rel=0.15)


def test_a_peer_that_is_not_installed_is_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "latentmi", None)
    cell = plan(Request("hard", estimators=["latentmi"])).cells[0]
    result = execute(replace(cell, params=cell.params | {"size": 50}))
    assert result["status"] == "skipped" and "docs/hard.md" in result["notes"][0]
