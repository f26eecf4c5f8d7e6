"""The cells of the hard suite."""

import random
import sys
from collections import Counter
from dataclasses import replace

import pytest

import depbench
from depbench.downstream.data import digits, frames, tabular
from depbench.downstream.data.catalog import checksum
from depbench.harness.fingerprint import covered_files
from depbench.harness.workers import execute
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.tasks.hard import images
from depbench.tasks.hard.catalog import FAMILIES, HELD_OUT, REGISTRY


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


def problem(cell):
    return cell.task, cell.params["size"]


def test_the_published_preset_starts_with_the_held_out_cells_and_has_three_seeds_and_two_sizes():
    cells = plan(Request("hard")).cells
    held_out = plan(Request("hard", "held-out")).cells
    assert cells[: len(held_out)] == held_out and all(cell.params["set_aside"] for cell in held_out)
    assert {cell.params["family"] for cell in held_out} == set(HELD_OUT)
    assert {cell.params["difficulty"] for cell in cells[len(held_out) :]} == {each.kind for each in FAMILIES.values()}
    runs = Counter((cell.task, cell.method, str(cell.params["options"])) for cell in cells)
    assert min(runs.values()) >= 6 and not {"latentmi", "diffusion-mi"} & {cell.method for cell in cells}


def first_cell(task):
    return plan(Request("hard", "development", estimators=["cca"], tasks=[task])).cells[0]


def test_a_record_has_the_checksum_of_its_data(real_data):
    assert execute(first_cell("hard-german_x-count"))["data"] == checksum("german")
    assert execute(first_cell("hard-grades-6"))["data"] is None


def test_without_data_smoke_runs_and_real_tasks_skip_with_their_command(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    for reader in (tabular.load, frames._remembered, digits.load_mnist, images.mnist, images.collection):
        reader.cache_clear()
    assert all(depbench.task(cell.task).checksum is None for cell in plan(Request("hard", "smoke")).cells)
    needs = {"german_x-count": "german", "chamber_z-0": "chamber", "mnist_pixels-0.3": "mnist", "coil_pcs-6": "coil20"}
    for task, name in needs.items():
        result = execute(first_cell(f"hard-{task}"))
        assert result["status"] == "skipped" and f"`depbench data {name}`" in result["notes"][0]


def test_an_own_method_meets_every_task_and_a_record_depends_on_its_family_alone():
    cells = plan(Request("hard", estimators=["depbench.estimators.ksg:Ksg"], seeds=1)).cells
    assert {problem(cell) for cell in cells} == {problem(cell) for cell in plan(Request("hard")).cells}
    cell = plan(Request("hard", estimators=["depbench.estimators.ksg:Ksg"], tasks=["hard-ring-1"])).cells[0]
    families = [
        name for name in covered_files(cell.loaded) if name.endswith(("hard.synthetic", "hard.tables", ".held_out"))
    ]
    assert families == ["depbench.tasks.hard.synthetic"]
    found = execute(replace(cell, params=cell.params | {"size": 1000}))["metrics"]
    assert found["estimate"] == pytest.approx(found["truth"], rel=0.15)


def test_a_peer_that_is_not_installed_is_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "latentmi", None)
    cell = plan(Request("hard", estimators=["latentmi"], tasks=["hard-ring-1"])).cells[0]
    result = execute(replace(cell, params=cell.params | {"size": 50}))
    assert result["status"] == "skipped" and "results/hard/README.md" in result["notes"][0]
