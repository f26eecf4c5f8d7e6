"""Faults of the disk or the folder get a clear message, and leave finished records whole."""

import errno
import gzip
import json
import os
import shutil

import pytest
from typer.testing import CliRunner

from depbench import InputError
from depbench.cli.main import app
from depbench.harness.manifest import Manifest
from depbench.harness.store import Store


@pytest.fixture
def store(root, tmp_path):
    return Store(shutil.copytree(root / "tests" / "fixtures" / "results-1", tmp_path / "copy"))


def contents(store):
    return {path: path.read_bytes() for path in store.folder.rglob("*") if path.is_file()}


def test_a_full_disk_is_named_and_changes_nothing(store, monkeypatch):
    first = next(iter(store.records().values()))
    store.add(first | {"key": "loose"})
    before = contents(store)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for write in (lambda: store.add(first | {"key": "new"}), store.pack):
        with pytest.raises(InputError, match=r"No space left.*stored before is whole"):
            write()
    assert "No space left" in str(CliRunner().invoke(app, ["report", str(store.folder)]).exception)
    assert contents(store) == before


@pytest.mark.parametrize("bad", [b'{"format": 1, "key": "cut', b"[]", b'{"format": 1, "key": "k"}', b"\xff\xfe\0"])
def test_a_corrupt_record_is_named_and_set_aside(store, bad):
    path, before, run = store.folder / "records.jsonl.gz", store.records(), store.load()
    lost, *rest = gzip.decompress(path.read_bytes()).splitlines()
    path.write_bytes(gzip.compress(b"\n".join([bad, *rest])))
    (store.folder / "cells").mkdir()
    (store.folder / "cells" / "k.json").write_bytes(bad)
    store = Store(store.folder)
    del before[json.loads(lost)["key"]]
    assert store.damaged() == ["line 1 of records.jsonl.gz", "cells/k.json"] and store.load().missing == 1
    store.begin(Manifest(run.suite, run.preset, {}))
    assert store.records() == before and not store.damaged()
    assert (store.folder / "damaged.txt").read_bytes() == (bad + b"\n") * 2
    if bad == b"[]":
        (store.folder / "cells").mkdir()
        (store.folder / "cells" / "k.json").write_bytes(bad)
        assert "damaged records" in CliRunner().invoke(app, ["report", str(store.folder)]).output


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("records.jsonl.gz", lambda old: old[:-9], "is damaged"),
        ("records.jsonl.gz", lambda _: gzip.compress(b'{"format": 99}'), "Upgrade depbench"),
        ("run.json", lambda _: b'{"format": 99}', "Upgrade depbench"),
        ("run.json", lambda _: b'{"format": 1}', "is damaged"),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_left_as_it_is(store, name, change, message):
    suite, path = store.load().suite, store.folder / name
    path.write_bytes(change(path.read_bytes()))
    before, store = contents(store), Store(store.folder)
    for action in (store.load, lambda: store.begin(Manifest(suite, "cpu", {}))):
        with pytest.raises(InputError, match=message):
            action()
    assert contents(store) == before
