"""The cells of the hard suite."""

import random
import sys
from dataclasses import replace

import pytest

from depbench.harness.fingerprint import covered_files
from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.tasks.hard.catalog import HELD_OUT, REGISTRY


def test_a_seeded_draw_held_out_half_of_each_kind_of_tables_and_images():
    draws = random.Random(0)
    drawn = []
    for names in (*REGISTRY["tables"].values(), *REGISTRY["images"].values()):
        shuffled = sorted(sorted(names), key=lambda _: draws.random())
        drawn += shuffled[: len(names) // 2]
    assert sorted(drawn) == sorted(HELD_OUT)


@pytest.mark.parametrize("preset", ["smoke", "development"])
def test_presets_for_development_show_nothing_that_is_set_aside(preset):
    assert not any(cell.params["set_aside"] for cell in plan(Request("hard", preset)).cells)


def test_an_own_method_meets_every_task_and_a_record_depends_on_its_family_alone():
    cells = plan(Request("hard", estimators=["depbench.estimators.ksg:Ksg"], seeds=1)).cells
    assert len(cells) == 51
    (cell,) = (cell for cell in cells if cell.task == "hard-ring-1")
    families = [name for name in covered_files(cell.loaded) if name.endswith((".synthetic", ".tables", ".held_out"))]
    assert families == ["depbench.tasks.hard.synthetic"]
    found = execute(replace(cell, params=cell.params | {"size": 1000}))["metrics"]
    assert found["estimate"] == pytest.approx(found["truth"], rel=0.15)


def test_a_peer_that_is_not_installed_is_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "latentmi", None)
    cell = plan(Request("hard", estimators=["latentmi"])).cells[0]
    result = execute(replace(cell, params=cell.params | {"size": 50}))
    assert result["status"] == "skipped" and "docs/hard.md" in result["notes"][0]
