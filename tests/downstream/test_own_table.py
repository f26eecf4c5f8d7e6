"""``depbench run fairness --table``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench.downstream.data.own_table import load_table
from depbench.harness.workers import Worker, execute
from depbench.suites.own_table import own_table
from depbench.suites.registry import plan
from depbench.suites.selection import Request


@pytest.fixture
def frame(r):
    rows = 400
    region = r.choice(["north", "south", "east"], rows, p=[0.5, 0.3, 0.2])
    income = r.normal(size=rows) + (region == "north")
    columns = {"row": np.arange(rows), "name": [f"p{number}" for number in range(rows)], "region": region}
    columns |= {"income": np.where(r.random(rows) < 0.1, np.nan, income), "job": r.choice(["a", "b", None], rows)}
    columns |= {"age": r.integers(18, 80, rows), "repaid": np.where(income + r.normal(size=rows) > 1, "yes", "no")}
    return pd.DataFrame(columns)


def saved(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "loans.csv", index=False, **options)
    return str(tmp_path / "loans.csv")


def test_mixed_columns_with_gaps_are_read_alike_in_another_spelling(frame, tmp_path):
    data = load_table(saved(frame, tmp_path), "repaid", "region")
    assert data.target.tolist() == (frame["repaid"] == "yes").tolist()
    assert data.sensitive.tolist() == frame["region"].map({"north": 0, "south": 1, "east": 2}).tolist()
    income, is_missing, job, _ = (column for _, column in data.features.items())
    assert income.tolist() == pytest.approx(frame["income"].tolist(), nan_ok=True)
    assert is_missing.tolist() == frame["income"].isna().tolist() and job.nunique() == 3
    assert any("'row', 'name'" in note for note in data.notes)
    other = saved(frame, tmp_path, sep=";", decimal=",", na_rep="unknown")
    assert load_table(other, "repaid", "region", reading={"missing": "unknown"}).checksum == data.checksum


@pytest.mark.parametrize(
    ("target", "attribute", "options", "message"),
    [
        ("repayed", "region", {}, "Did you mean 'repaid'"),
        ("repaid", "repaid", {}, "both --target and --attribute"),
        ("repaid,age", "region", {}, "one column"),
        ("region", "age", {}, "has 3 labels.*--positive"),
        ("repaid", "region", {"positive": "maybe"}, "no value of 'repaid'"),
        ("repaid", "name", {}, "400 groups"),
        ("repaid", "job", {}, "--dropna"),
        ("repaid", "region", {"exclude": ["income,job,age"]}, "no column to predict from"),
        ("repaid", "region", {"checksum": "other"}, "has changed"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_its_cause(frame, tmp_path, target, attribute, options, message):
    with pytest.raises(depbench.InputError, match=message):
        load_table(saved(frame, tmp_path), target, attribute, **options)


def test_a_saved_index_is_no_feature(frame, tmp_path):
    expected = load_table(saved(frame, tmp_path), "repaid", "region").checksum
    frame.set_axis(np.random.default_rng(0).permutation(len(frame))).to_csv(tmp_path / "indexed.csv")
    assert load_table(str(tmp_path / "indexed.csv"), "repaid", "region").checksum == expected


def test_the_flags_need_each_other_and_the_fairness_suite():
    with pytest.raises(depbench.InputError, match="--target needs --table"):
        own_table(None, "y", None, {})
    with pytest.raises(depbench.InputError, match="needs --attribute"):
        own_table(Path("a.csv"), "y", None, {})
    with pytest.raises(depbench.InputError, match="for the suite fairness"):
        plan(Request("dsf", table=own_table(Path("a.csv"), "y", "s", {})))


@pytest.mark.parametrize(
    ("target", "attribute", "skipped"),
    [("repaid", "region", set()), ("repaid", "age", {"trees"}), ("age", "region", {"trees"})],
)
def test_any_kind_of_target_and_attribute_gets_frontiers(frame, tmp_path, monkeypatch, target, attribute, skipped):
    monkeypatch.setattr(Worker, "run", lambda _, cell, *rest: execute(cell))
    arguments = {"table": saved(frame, tmp_path), "target": target, "attribute": attribute, "out": tmp_path / "out"}
    cells = depbench.load(
        depbench.run("fairness", "smoke", estimators=["cca", "trees"], quiet=True, jobs=1, **arguments)
    )
    assert set(cells.loc[cells["status"] != "ok", "method"]) == skipped
    networks = cells[cells["method"] != "trees"]
    assert len(networks) == 6 and networks[["parity_gap", "odds_gap", "validation_parity_gap"]].notna().all(axis=None)
    stored = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(str(tmp_path).encode() in content for content in stored)


def test_records_follow_a_tables_content_and_not_its_place(frame, tmp_path):
    def keys(frame, folder):
        folder.mkdir(exist_ok=True)
        table = own_table(Path(saved(frame, folder)), "repaid", "region", {})
        return {cell.key for cell in plan(Request("fairness", "smoke", table=table)).cells}

    first = keys(frame, tmp_path / "here")
    assert keys(frame, tmp_path / "there") == first
    frame.loc[7, "age"] += 1
    assert not keys(frame, tmp_path / "here") & first
