"""What real tables hold, through ``measure``, ``screen`` and ``audit``: vectors, fill values, indexes and any types."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::depbench.DepbenchWarning")


def command(*arguments):
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout)


@pytest.fixture
def embedded(r):
    group = r.integers(2, size=200)
    vectors = {"emb": list(r.normal(size=(200, 3)) + 2 * group[:, None]), "idle": list(r.normal(size=(200, 3)))}
    return pd.DataFrame({**vectors, "age": r.normal(size=200), "group": group})


def test_a_column_of_vectors_is_one_candidate_or_the_target(embedded):
    found = depbench.screen(embedded, "group")
    assert found["selected"].to_dict() == {"emb": True, "idle": False, "age": False}
    assert found.loc["emb", "pvalue"] == depbench.independence_test("auto", embedded["emb"], embedded["group"]).pvalue
    assert depbench.screen(embedded, "emb")["selected"].to_dict() == {"group": True, "idle": False, "age": False}
    pairs = depbench.screen(embedded)
    assert len(pairs) == 6 and list(pairs.index[pairs["selected"]]) == [("emb", "group")]


@pytest.mark.parametrize("kind", ["parquet", "csv", "pt", "safetensors", "npy"])
def test_the_commands_read_an_embedding_from_each_kind_of_file(embedded, tmp_path, kind):
    tensors = {name: torch.tensor(np.stack(embedded[name])) for name in ("emb", "group")}
    path = tmp_path / f"data.{kind}"
    source, code, s = [path], "emb", "group"
    if kind == "npy":
        source, code, s = [], tmp_path / "emb.npy", tmp_path / "group.npy"
        np.save(code, tensors["emb"].numpy())
        np.save(s, tensors["group"].numpy())
    elif kind in ("pt", "safetensors"):
        (torch.save if kind == "pt" else save_file)(tensors, path)
    else:
        getattr(embedded, f"to_{kind}")(path)
    assert command("audit", *source, "--code", code, "--s", s)["accuracy"] > 0.9
    assert (
        command("measure", *source, "--x", code, "--y", s, "--estimator", "cca", "--permutations", 9)["pvalue"] < 1e-6
    )
    assert {row["selected"] for row in command("screen", *source, "--x", code, "--y", s)["results"]} == {True}


def test_text_that_no_probe_can_learn_from_is_refused_and_not_cleared(r):
    with pytest.raises(depbench.InputError, match="no probe can learn"):
        depbench.audit([r.bytes(12).hex() + "==" for _ in range(100)], np.arange(100) % 2)


def test_values_in_place_of_a_name_are_used_as_values(r):
    site = r.integers(2, size=300)
    frame = pd.DataFrame(r.normal(size=(300, 3)) + 3 * site[:, None], columns=["a", "b", "c"])
    assert not depbench.screen(frame, "a", given=site)["selected"].any()
    assert depbench.screen(frame, site)["selected"].all()
    assert depbench.measure(frame, "a", "b", site, estimators="cca", permutations=9).pvalue > 0.01


def test_a_shared_fill_value_is_doubted_until_it_is_named(r):
    frame = pd.DataFrame(r.normal(20, 3, (400, 2)), columns=["a", "b"])
    frame.iloc[r.permutation(400)[:30]] = -999
    result = depbench.measure(frame, "a", "b", estimators="cca", permutations=9)
    assert "fill-value" in [doubt.code for doubt in result.doubts] and "They are" not in result.summary
    assert depbench.screen(frame).attrs["doubts"] == depbench.screen(frame, "a").attrs["doubts"] == ["fill-value"]
    assert "fill-value" in [doubt.code for doubt in depbench.audit(frame["a"], frame["b"]).doubts]
    assert not depbench.screen(frame, missing=-999)["selected"].any()
    assert depbench.measure(frame, "a", "b", missing=-999, dropna=True, estimators="cca", permutations=9).pvalue > 0.05


def test_the_index_that_pandas_saved_is_not_screened(r, tmp_path):
    frame = pd.DataFrame({"noise": r.normal(size=200), "target": np.sort(r.normal(size=200))})
    frame.to_csv(path := tmp_path / "sorted.csv")
    assert list(depbench.screen(path, "target").index) == list(depbench.screen(pd.read_csv(path), "target").index)
    assert list(depbench.screen(path).index) == [("noise", "target")]


COLUMNS = {
    "continuous": lambda r, rows: r.normal(size=rows),
    "0/1": lambda r, rows: r.integers(2, size=rows),
    "flag": lambda r, rows: r.random(rows) < 0.1,
    "count": lambda r, rows: r.poisson(8, rows),
    "code": lambda r, rows: r.integers(25, size=rows),
    "text": lambda r, rows: r.choice(["a", "b", "c"], rows),
    "category": lambda r, rows: pd.Categorical(r.integers(4, size=rows)),
    "date": lambda r, rows: pd.Timestamp("2020") + pd.to_timedelta(r.integers(40, size=rows), unit="D"),
    "constant": lambda r, rows: np.ones(rows),
    "vector": lambda r, rows: list(r.normal(size=(rows, 2))),
}


@given(st.lists(st.tuples(st.sampled_from(list(COLUMNS)), st.booleans()), min_size=2, max_size=4), st.integers(12, 150))
def test_any_mix_of_column_types_can_be_screened(kinds, rows):
    r = np.random.default_rng(rows)
    frame = pd.DataFrame({f"c{place}": COLUMNS[kind](r, rows) for place, (kind, _) in enumerate(kinds)})
    frame = frame.mask((r.random(frame.shape) < 0.15) & [is_holed for _, is_holed in kinds])
    pairs = depbench.screen(frame)
    against_last = depbench.screen(frame, frame.columns[-1])
    assert len(pairs) == len(kinds) * (len(kinds) - 1) // 2 and len(against_last) == len(kinds) - 1
    for found in (pairs, against_last):
        tested = found[found["rows"] >= 10]
        assert tested[["strength", "pvalue", "qvalue"]].stack().between(0, 1).all() and tested["pvalue"].notna().all()
        assert found["selected"].dtype == bool
