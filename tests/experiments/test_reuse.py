"""A stored result is reused only while its libraries and data files are unchanged, and it names no local path."""

import gzip
import json
import sys
from importlib import metadata

import pytest

import depbench
from depbench.harness import workers
from depbench.harness.files import without_folders

PLUG_INS = """
from pathlib import Path

import filelock
import numpy as np

HERE = Path(__file__).parent

class FromFile:
    def __init__(self, weights):
        self.weights = weights

    def sample(self, n, seed):
        x = np.random.default_rng(seed).normal(size=(n, 1))
        return x, x + np.random.default_rng(seed + 1).normal(size=(n, 1))

    def truth(self, measure):
        return float(np.loadtxt(HERE / "truth.txt"))

def constant(x, y):
    with open(HERE / "calls.log", "a") as log:
        print("called", file=log)
    return 0.5

def lost(x: np.ndarray, y):
    return open(HERE / "no such folder" / "weights.txt")
"""

SUITE = """
seeds = 1
rows = 50
tasks = [{name = "reused:FromFile", parameters = {weights = %s}}]
estimators = ["cca", "reused:lost"]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "reused.py").write_text(PLUG_INS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("depbench.reports.registry.READERS", ())  # Figures cost seconds.
    yield folder
    sys.modules.pop("reused", None)


def stored(folder):
    return [json.loads(line) for line in gzip.decompress((folder / "records.jsonl.gz").read_bytes()).splitlines()]


@pytest.mark.parametrize(
    ("library", "rerun"),
    [("torch", 2), ("scikit-learn", 2), ("filelock", 1), ("hyppo", 0), ("typer", 0)],
)
def test_an_upgrade_reruns_the_cells_that_use_the_library_and_loses_nothing(project, monkeypatch, library, rerun):
    ran = []
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *rest: ran.append(cell) or workers.execute(cell))

    def run():
        ran.clear()
        return depbench.run("tasks", "smoke", estimators=["cca", "reused:constant"], tasks="cross-0.9", jobs=1)

    before = stored(run())
    version = metadata.version
    with monkeypatch.context() as upgrade:
        upgrade.setattr(metadata, "version", lambda name: "99" if name == library else version(name))
        after = stored(run())
        assert len(ran) == rerun and len(after) == 2 + rerun and all(record in after for record in before)
        assert len(depbench.load(run())) == 2 and not ran
    assert len(depbench.load(run())) == 2 and not ran  # Back at the old version, its results count again.


def test_a_stale_result_does_not_hide_a_new_failure(project, monkeypatch):
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *rest: workers.execute(cell))
    arguments = {"estimators": "cca", "tasks": "cross-0.9", "jobs": 1}
    depbench.run("tasks", "smoke", **arguments)
    monkeypatch.setattr(metadata, "version", lambda name: "99")
    monkeypatch.setattr(workers.Worker, "run", lambda *_: workers.without_result("failed", "Broken by the upgrade."))
    with pytest.warns(depbench.DepbenchWarning, match="Broken by the upgrade"):
        assert depbench.load(depbench.run("tasks", "smoke", **arguments))["status"].tolist() == ["failed"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:1 of 2 cells failed")
def test_a_plug_ins_data_file_is_watched_and_no_path_is_stored(project, tmp_path):
    data = project / "truth.txt"
    unopened = project / "unopened.bin"
    unopened.touch()
    (project / "mine.toml").write_text(SUITE % json.dumps(str(unopened)))

    def truth(*methods):
        return depbench.load(depbench.run(project / "mine.toml", estimators=methods, jobs=1))["truth"][0]

    data.write_text("0.25")
    assert truth() == truth("cca") == 0.25 and len(stored(tmp_path / "runs" / "mine")) == 2
    data.write_text("0.75")
    assert truth() == 0.75

    records = stored(tmp_path / "runs" / "mine")
    assert [file["name"] for file in records[0]["files"]] == ["truth.txt", "unopened.bin"] and len(records) == 3
    assert "weights.txt" in records[-1]["notes"][0]
    texts = [json.dumps(records).encode(), *(path.read_bytes() for path in tmp_path.glob("runs/mine/*.*"))]
    assert not any(word.encode() in text for text in texts for word in (tmp_path.name, project.name))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot read /srv/ann/x.csv: denied.", "Cannot read x.csv: denied."),
        (r"No file 'C:\\Users\\ann\\x.csv' or D:/ann/y.csv", "No file 'x.csv' or y.csv"),
        ("/srv/my data/x.csv is empty", "x.csv is empty"),
        *((text, text) for text in ("(a + b)/c/d is 1/2/3", "see https://example.org/a/b", "<b>few</b></i>", "a / b")),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, expected):
    assert without_folders(text, ["/srv/my data/x.csv"]) == expected
