import hashlib
import os
import shutil
import stat
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

import depbench
from depbench import InputError
from depbench.cli.main import app
from depbench.downstream.data.catalog import FILES, DataFile, data_folder, ensure, read_checked
from depbench.downstream.data.frames import load_frame
from depbench.downstream.data.tabular import LOADERS, load
from depbench.downstream.fairness.splits import make_split

CONTENT = b"1,2,3\r\n" * 50_000


class Handler(SimpleHTTPRequestHandler):
    """It answers with an error while it has ``failures`` left."""

    failures = 0

    def do_GET(self):
        if Handler.failures:
            Handler.failures -= 1
            self.send_error(503)
        else:
            super().do_GET()


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A file on a loopback server, and an empty data folder."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "toy.data").write_bytes(CONTENT)
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))  # Its wait between attempts.
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/toy.data"
        yield DataFile("toy/toy.data", url, len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
        server.shutdown()


def test_the_command_downloads_once_and_then_verifies(published, monkeypatch):
    monkeypatch.setitem(FILES, "toy", (published,))
    for word in ("downloaded", "verified"):
        result = CliRunner().invoke(app, ["data", "toy"])
        assert result.exit_code == 0 and word in result.output
    assert read_checked(published) == CONTENT


def test_a_download_is_tried_three_times(published, monkeypatch):
    monkeypatch.setattr(Handler, "failures", 5)
    with pytest.raises(InputError, match="HTTPError"):
        ensure(published)
    assert Handler.failures == 2
    assert ensure(published) and read_checked(published) == CONTENT


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_download_has_the_permissions_of_any_new_file(published, umask, mode):
    before = os.umask(umask)
    try:
        ensure(published)
    finally:
        os.umask(before)
    assert stat.S_IMODE((data_folder() / published.path).stat().st_mode) == mode


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda f: {"sha256": "0" * 64}, "wrong checksum"), (lambda f: {"url": f.url + "x"}, "HTTPError")],
)
def test_a_failed_download_says_what_to_put_where_and_leaves_nothing(published, change, cause):
    with pytest.raises(InputError, match=f"{cause}.*put it at .*toy.data"):
        ensure(replace(published, **change(published)))
    assert not [path for path in data_folder().rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("content", "fault"), [(CONTENT[:-7], "truncated"), (b"9" + CONTENT[1:], "altered")], ids=["cut", "edit"]
)
def test_a_wrong_file_is_named_and_neither_used_nor_overwritten(published, content, fault):
    path = data_folder() / published.path
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"toy.data is {fault}"):
        ensure(published)
    assert path.read_bytes() == content


def test_a_missing_file_is_named_with_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"german\.data is missing.*archive\.ics\.uci\.edu"):
        LOADERS["german"]()


def test_a_loader_refuses_a_truncated_real_file(real_data, tmp_path, monkeypatch):
    shutil.copytree(data_folder() / "german", tmp_path / "german", copy_function=shutil.copyfile)
    path = tmp_path / "german" / "german.data"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:900]))
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    with pytest.raises(InputError, match="truncated"):
        LOADERS["german"]()


@pytest.mark.parametrize(("suite", "task", "folder"), [("fairness", "german", "german"), ("erasure", "adult", "adult")])
def test_a_run_stops_before_its_stored_records_if_a_file_is_altered(
    real_data, tmp_path, monkeypatch, suite, task, folder
):
    shutil.copytree(data_folder() / folder, tmp_path / folder, copy_function=shutil.copyfile)
    path = tmp_path / folder / f"{folder}.data"
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    with pytest.raises(InputError, match="altered"):
        depbench.run(suite, tasks=[task], out=tmp_path / "out", quiet=True)


def test_published_counts(real_data):
    adult, compas, german, drug, crime = map(load, ("adult", "compas", "german", "drug", "crime"))
    assert np.bincount(adult.official_test).tolist() == [30162, 15060]
    assert 1 - adult.target[adult.official_test].mean() == pytest.approx(0.754, abs=5e-4)
    assert (len(compas.target), compas.target.sum()) == (4020, 652)
    assert (len(german.target), german.target.sum()) == (1000, 300)
    foreign_workers = german.sensitive == 1
    assert np.bincount(german.target[foreign_workers]).tolist() == [33, 4]
    assert np.bincount(drug.sensitive).tolist() == [1720, 165] and drug.target.mean() == pytest.approx(0.851, abs=5e-4)
    assert crime.features.shape == (1994, 121) and crime.is_regression
    assert (crime.target.mean(), crime.sensitive.mean()) == pytest.approx((0.24, 0.18), abs=0.005)


def test_frames_are_typed_copies(real_data):
    adult = load_frame("adult")
    assert list(adult.select_dtypes("number")) == [
        *("age", "fnlwgt", "education_years", "capital_gain", "capital_loss", "hours")
    ]
    assert adult.select_dtypes("category").shape == (45222, 9)
    adult["age"] = 0
    assert load_frame("adult")["age"].min() == 17
    with pytest.raises(InputError, match="Did you mean 'chamber'"):
        load_frame("chambre")


def test_cebab_and_the_light_tunnel_have_their_published_counts(real_data):
    reviews = load_frame("cebab")
    assert (len(reviews), reviews["original_id"].nunique()) == (15090, 2299)
    assert reviews.groupby("original_id")["split"].nunique().max() == 1
    assert reviews["rating"].groupby(reviews["food"] == "Positive").mean().diff().iloc[-1] > 1
    tunnel = load_frame("chamber")
    assert tunnel.shape == (10000, 20) and tunnel["pol_1"].corr(tunnel["angle_1"]) > 0.99


@pytest.mark.parametrize("name", ["adult", "compas", "german", "drug", "crime"])
def test_no_column_gives_the_label_away(real_data, name):
    part = make_split(load(name), name, 0, 0.3).train
    label = (part.target > np.median(part.target) if name == "crime" else part.target)[:2000]
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    scores = cross_val_predict(tree, part.features[:2000], label, cv=3, method="predict_proba")[:, 1]
    assert 0.55 < roc_auc_score(label, scores) < 0.92  # A leak such as COMPAS's is_recid scores 0.97.
