import gzip
import json
import shutil
import tempfile
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import depbench
from depbench import InputError
from depbench.cli.main import app
from depbench.harness import runner, workers
from depbench.harness.cells import Cell, Plan
from depbench.harness.formats import parse_record
from depbench.harness.manifest import Manifest, machine_id
from depbench.harness.merge import merge
from depbench.harness.provenance import hardware
from depbench.harness.store import Store
from depbench.reports.frames import long_frame, machines

HERE, SERVER = hardware("cpu"), {"cpu": "=Xeon", "cores": 16, "system": "Linux x86_64", "gpu": "H100"}


def cell(seed, suite="toy", device="cpu"):
    return Cell(suite, "task", "method", {}, seed, "depbench.core.errors:unused", device)


def record(seed, machine, suite="toy", value=1.0, status="ok", code=None, device="cpu"):
    each = cell(seed, suite, device)
    names = {name: getattr(each, name) for name in ("suite", "task", "method", "params", "seed", "device", "key")}
    result = {"status": status, "metrics": {"seconds": value}, "labels": {}, "notes": [], "versions": {}}
    origin = {"code": code or runner.code_of(each), "hardware": machine, "commit": None, "threads": 1}
    return {"format": 3, "kind": "other", **names, **result, **origin}


def folder(path, records, preset="cpu", later=0):
    """As an interrupted run leaves it, with its records in cells/."""
    path.mkdir()
    store, suite, codes = Store(path), records[0]["suite"], {r["key"]: r["code"] for r in records}
    machines = {machine_id(records[0]["hardware"]): codes} if suite == "timing" else {}
    store.begin(Manifest(suite, preset, codes, later, machines))
    for each in records:
        store.add(each)
    return store


def contents(*stores):
    return {path: path.read_bytes() for store in stores for path in store.folder.rglob("*") if path.is_file()}


def texts(records):
    return {json.dumps(each) for each in records}


@pytest.fixture
def instant(monkeypatch):
    """Cells end at once, without a process."""
    result = {"status": "ok", "metrics": {"seconds": 9.0}, "labels": {}, "notes": [], "data": None}
    monkeypatch.setattr(workers.Worker, "run", lambda *_: result)


RECORDS = st.tuples(st.sampled_from([1.0, 2.0]), st.sampled_from(["ok", "failed"]), st.sampled_from(["old", "new"]))
FOLDERS = st.tuples(st.sampled_from([HERE, SERVER]), st.dictionaries(st.integers(0, 2), RECORDS, min_size=1))


@given(st.lists(FOLDERS, min_size=1, max_size=3), st.sampled_from(["toy", "timing"]))
def test_merging_loses_nothing_counts_nothing_twice_and_is_idempotent(folders, suite):
    with tempfile.TemporaryDirectory() as name:
        made = [[record(seed, machine, suite, *rest) for seed, rest in cells.items()] for machine, cells in folders]
        sources, target = [folder(Path(name, str(n)), each) for n, each in enumerate(made)], Store(Path(name, "out"))
        before, everything = contents(*sources), [each for records in made for each in records]
        merge(sources, target)
        once, run = contents(target), Store(target.folder).load()
        merge(sources, target)
        merge([target], target)
        assert contents(target) == once and contents(*sources) == before
        assert texts(target.every()) == texts(everything) and len(target.every()) == len(texts(everything))
        slots = [
            [(r["seed"], suite == "timing" and str(r["hardware"])) for r in rs] for rs in (run.records, everything)
        ]
        assert len(set(slots[0])) == len(slots[0]) == len(set(slots[1])) - run.stale and run.missing == 0


def test_a_result_beats_a_failure_and_the_last_folders_code_decides(tmp_path):
    a = folder(tmp_path / "a", [record(0, HERE, status="failed"), record(1, HERE)])
    b = folder(tmp_path / "b", [record(0, SERVER), record(1, SERVER)])
    merge([a, b], target := Store(tmp_path / "out"))
    assert target.load().records == [record(0, SERVER), record(1, HERE)]
    merge([folder(tmp_path / "c", [record(0, HERE, code="newer")])], target)
    run = target.load()
    assert (run.records, run.stale, len(target.every())) == ([record(0, HERE, code="newer")], 1, 5)


def test_a_second_stage_is_owed_until_some_folder_has_run_it(tmp_path):
    cut = folder(tmp_path / "cut", [record(0, HERE)], later=2)
    merge([cut, folder(tmp_path / "other", [record(5, HERE)])], target := Store(tmp_path / "out"))
    assert target.load().missing == 2
    merge([cut, folder(tmp_path / "whole", [record(0, HERE), record(1, HERE)])], target := Store(tmp_path / "done"))
    assert target.load().missing == 0


@pytest.mark.parametrize("suite", ["toy", "timing"])
def test_a_run_into_a_merged_folder_only_adds(tmp_path, instant, suite):
    a = folder(tmp_path / "a", [record(0, HERE, suite, code="old")])
    b = folder(tmp_path / "b", [record(1, SERVER, suite), record(2, SERVER, suite)])
    merge([a, b], target := Store(tmp_path / "out"))
    before = texts(target.every())
    runner.run(plan := Plan(suite, "cpu", [cell(0, suite), cell(1, suite)], alone=suite == "timing"), target)
    run = Store(target.folder).load()
    found = sorted((each["seed"], each["metrics"]["seconds"]) for each in run.records)
    assert found == ([(0, 9), (1, 1), (1, 9), (2, 1)] if suite == "timing" else [(0, 9), (1, 1), (2, 1)])
    assert before < texts(target.every()) and (run.missing, run.stale) == (0, 0)
    assert not runner.backlog(plan, target).cells
    if suite == "toy":
        with pytest.raises(InputError, match="merged results of the preset cpu"):
            runner.run(replace(plan, preset="smoke"), target)


def test_timing_in_another_machines_folder_keeps_its_records_and_names_other_code(tmp_path, instant):
    store = folder(tmp_path / "a", [theirs := record(0, SERVER, "timing", code="old")])
    runner.run(Plan("timing", "cpu", [cell(0, "timing"), cell(1, "timing")], alone=True), store)
    runner.run(Plan("timing", "cpu", [cell(0, "timing")], alone=True), store)
    run = store.load()
    assert len(run.records) == 2 and theirs in run.records and (run.stale, run.mixed) == (0, 1)


def test_an_ordinary_rerun_keeps_its_stale_record_unused(tmp_path, instant):
    (store := folder(tmp_path / "a", [record(0, HERE, code="old")])).pack()
    runner.run(Plan("toy", "cpu", [cell(0)]), store)
    assert [each["metrics"] for each in Store(store.folder).every()] == [{"seconds": 9}, {"seconds": 1}]
    assert depbench.load(store.folder)["seconds"].tolist() == [9]


def test_what_cannot_be_merged_is_named_and_nothing_is_written(tmp_path):
    toy, other = folder(tmp_path / "a", [record(0, HERE)]), folder(tmp_path / "b", [record(0, HERE, "other")])
    smoke, target = folder(tmp_path / "c", [record(0, HERE)], "smoke"), Store(tmp_path / "out")
    for second, message in ((other, "suite 'toy'.*'other'"), (smoke, "one preset"), (target, "no depbench results")):
        with pytest.raises(InputError, match=message):
            merge([toy, second], target)
    assert not target.folder.exists()
    with pytest.raises(InputError, match="one suite"):
        merge([toy], other)
    assert other.every() == [record(0, HERE, "other")]
    target.folder.mkdir()
    (target.folder / "results.csv").write_text("someone's work")
    with pytest.raises(InputError, match="did not write"):
        merge([toy], target)


def test_the_command_reports_the_published_timings_of_two_machines(root, tmp_path):
    ours = Store(root / "results" / "timing")
    copy = shutil.copytree(ours.folder, tmp_path / "server")
    records = list({each["key"]: each | {"hardware": SERVER} for each in ours.load().records}.values())
    (copy / "records.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    manifest = {"format": 1, "suite": "timing", "preset": "cpu", "cells": {r["key"]: r["code"] for r in records}}
    (copy / "run.json").write_text(json.dumps(manifest))
    result = CliRunner().invoke(app, ["merge", str(ours.folder), str(copy), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert (table["machine"] == "'=Xeon, 16 cores, H100").sum() == len(long_frame(records))
    assert len(table) == len(long_frame([*records, *ours.load().records]))
    assert "=Xeon" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_machines_have_short_names_that_tell_them_apart():
    small = {"cpu": "M1", "cores": 1, "system": "Darwin"}
    names = machines([record(0, each) for each in (SERVER, small, small | {"system": "Linux"})])
    assert names == ["=Xeon, 16 cores, H100", "M1, 1 core, Darwin", "M1, 1 core, Linux"]


def test_a_run_parses_each_record_once(tmp_path, instant, monkeypatch):
    folder(tmp_path / "a", [record(seed, HERE) for seed in range(5)]).pack()
    parsed, store = [], Store(tmp_path / "a")
    monkeypatch.setattr("depbench.harness.store.parse_record", lambda *each: parsed.append(each) or parse_record(*each))
    runner.run(Plan("toy", "cpu", [cell(seed) for seed in range(7)]), store)
    assert len(store.load().records) == len(parsed) == 7


@pytest.mark.parametrize("suite", ["toy", "timing"])
def test_a_gpus_records_go_stale_as_others_do_but_an_older_folder_keeps_its_report(tmp_path, suite):
    on_gpu = [record(seed, SERVER, suite, code="old", device="cuda") for seed in (0, 1)]
    again = record(0, SERVER, suite, code="new", device="cuda")
    sources = [folder(tmp_path / "gpu", on_gpu), folder(tmp_path / "again", [again])]
    conflicts = merge(sources, target := Store(tmp_path / "out"))
    assert (target.load().records, target.load().stale, len(target.every())) == ([again], 1, 3)
    assert len(conflicts) == 2

    manifest = target.folder / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    assert Store(target.folder).load().records == [again, on_gpu[1]]


def test_merge_names_each_conflicting_record_but_no_repeat_that_only_took_longer(tmp_path):
    def estimated(seed, value, seconds):
        return record(seed, HERE) | {"metrics": {"seconds": seconds, "estimate": value}}

    folder(tmp_path / "a", [estimated(0, 0.5, 1), estimated(1, 0.5, 1), record(2, HERE, code="old")])
    folder(tmp_path / "b", [estimated(0, 0.5, 2), estimated(1, 0.7, 2), record(2, HERE)])
    arguments = [str(tmp_path / "a"), str(tmp_path / "b"), "--out", str(tmp_path / "out")]
    warning = CliRunner().invoke(app, ["merge", *arguments]).stderr
    stale, different = (tmp_path / "out" / "conflicts.txt").read_text().splitlines()
    assert stale in warning and different in warning
    assert all(word in stale for word in (cell(2).key, " of a:", "stale"))
    assert all(word in different for word in (cell(1).key, " of b:", "0.7", "0.5"))


def test_two_machines_of_one_make_both_count_in_timing(tmp_path, instant, monkeypatch):
    for name in ("a", "b"):
        monkeypatch.setattr("socket.gethostname", lambda name=name: f"secret-{name}")
        runner.run(Plan("timing", "cpu", [cell(0, "timing")], alone=True), Store(tmp_path / name))
    assert not merge([Store(tmp_path / "a"), Store(tmp_path / "b")], target := Store(tmp_path / "out"))
    assert len(target.load().records) == 2 and "secret" not in json.dumps(target.every())


def test_an_ordered_plan_keeps_its_order(tmp_path, instant):
    seen = []
    runner.run(Plan("toy", "cpu", [cell(2), cell(0), cell(1)], ordered=True), Store(tmp_path), on_record=seen.append)
    assert [each["seed"] for each in seen] == [2, 0, 1]


def test_cells_run_seed_by_seed_and_shuffled_within_one(tmp_path, instant):
    cells, seen = [replace(cell(seed), method=method) for method in "abcdefgh" for seed in (2, 0, 1)], []
    runner.run(Plan("toy", "cpu", cells), Store(tmp_path), on_record=seen.append)
    repeats = [(seed, "".join(r["method"] for r in group)) for seed, group in groupby(seen, lambda r: r["seed"])]
    assert [seed for seed, _ in repeats] == [0, 1, 2]
    assert all("".join(sorted(methods)) == "abcdefgh" != methods for _, methods in repeats)
