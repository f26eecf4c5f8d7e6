"""`depbench erase`. Most tests apply the stored eraser, since reading and writing need no fit."""

import json
import os
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

from depbench import Eraser, InputError
from depbench.cli.main import app
from depbench.io.opening import open_table
from depbench.io.table import Reading

CODE = list("abc")


def erase(line):
    return CliRunner().invoke(app, ["erase", *line.split()], catch_exceptions=False).stdout


@pytest.fixture
def table(root, tmp_path, monkeypatch, r):
    """in.csv, and the eraser saved.pt for its columns a, b and c, which was fitted against "site"."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(root / "tests" / "fixtures" / "eraser-1.pt", "saved.pt")
    frame = pd.DataFrame(r.normal(size=(300, 3)).round(4), columns=CODE)
    frame.insert(0, "id", [f"{row:04d}" for row in range(300)])
    frame["site"] = np.where(frame["a"] > 0, "<b>north</b>", "$x^$")
    frame["text"] = '=SUM(1), "é"'
    frame["age"] = np.arange(300)
    frame.to_csv("in.csv", index=False)
    return frame


def expected(table):
    return Eraser.load("saved.pt").transform(table[CODE]).to_numpy()


def test_it_fits_writes_and_saves(table, without_pdfs, tmp_path):
    table.assign(site=table["site"].mask(table.index < 5)).to_csv("in.csv", index=False)
    found = json.loads(erase("in.csv --code a,b,c --s site --limit 0.2 --out out/clean.csv --save new.pt --json"))
    written = pd.read_csv("out/clean.csv", dtype={"id": str})
    assert list(written) == ["id", *CODE, "text", "age"] and len(written) == found["rows"] == 300
    pd.testing.assert_frame_equal(written[["id", "text", "age"]], table[["id", "text", "age"]])
    assert np.allclose(written[CODE], Eraser.load("new.pt").transform(table[CODE]))
    assert found["audit"]["advantage"] <= 0.2 < np.abs(written["a"] - table["a"]).mean()
    assert (tmp_path / "out" / "clean.html").read_text(encoding="utf-8").count("<img") == 2


@pytest.mark.parametrize(
    "extension", ["csv", "tsv", "csv.gz", "parquet", "feather", "jsonl", "json", "xlsx", "npz", "pt"]
)
def test_every_format_reads_back_with_the_other_columns_intact(extension, table):
    erase(f"in.csv --load saved.pt --with-s --out clean.{extension}")
    written = open_table(f"clean.{extension}", CODE, Reading())
    assert written.names == list(table)
    columns = dict(zip(written.names, written.load(range(len(table.columns))), strict=True))
    assert np.allclose(np.column_stack([columns[name].astype(float) for name in CODE]), expected(table))
    for name in ("id", "site", "text", "age"):
        assert list(columns[name].astype(str)) == list(table[name].astype(str))


def test_a_workbook_holds_no_formula_and_no_attribute(table):
    erase("in.csv --load saved.pt --out clean.xlsx")
    header, first = openpyxl.load_workbook("clean.xlsx").active[1:2]
    assert [cell.value for cell in header] == ["id", *CODE, "text", "age"]
    assert "".join(cell.data_type for cell in first) == "snnnsn"


def test_semicolons_and_decimal_commas_come_back_and_columns_are_found_by_name(table):
    table[["c", "id", "a", "b", "site"]].rename(columns=str.upper).to_csv("in.csv", sep=";", decimal=",", index=False)
    erase("in.csv --code C,A,B --load saved.pt --out clean.csv")
    written = pd.read_csv("clean.csv", sep=";", decimal=",").rename(columns=str.lower)
    assert list(written) == ["c", "id", "a", "b"] and np.allclose(written[CODE], expected(table))


def test_a_column_of_vectors_stays_one_beside_lists_and_large_numbers(table):
    stored = pa.table(
        {
            "emb": list(table[CODE].to_numpy("float32")),
            "tokens": [list(range(row % 3 + 1)) for row in range(300)],
            "pair": [[row, 2] for row in range(300)],
            "key": [None, *range(2**60, 2**60 + 299)],
        }
    )
    parquet.write_table(stored, "in.parquet")
    erase("in.parquet --code emb --load saved.pt --out clean.parquet")
    erase("clean.parquet --code emb --load saved.pt --out twice.jsonl")
    erase("twice.jsonl --code emb --load saved.pt --out thrice.parquet")
    written = parquet.read_table("clean.parquet")
    assert written.schema.types == stored.schema.types
    assert np.allclose(written["emb"].to_pylist(), expected(table), atol=1e-2)
    assert parquet.read_table("thrice.parquet").drop("emb").to_pydict() == stored.drop("emb").to_pydict()


def test_an_array_file_gives_an_array_file(table):
    np.save("emb.npy", table[CODE].to_numpy())
    erase("--code emb.npy --load saved.pt --out clean.npy")
    assert np.allclose(np.load("clean.npy"), expected(table))


def test_a_row_without_its_representation_is_refused_or_left_out(table):
    table.assign(b=table["b"].mask(table.index == 7)).to_csv("in.csv", index=False)
    with pytest.raises(InputError, match="--dropna"):
        erase("in.csv --load saved.pt --out clean.csv")
    erase("in.csv --load saved.pt --out clean.csv --dropna")
    written = pd.read_csv("clean.csv")
    assert np.allclose(written[CODE], expected(table)[written["age"]]) and len(written) == 299


FIT = "in.csv --code a,b,c --s site"
REFUSED = {
    f"{FIT} --out in.csv": "part of the input",
    f"{FIT} --out link.csv": "part of the input",
    f"{FIT} --out hard.csv": "part of the input",
    f"{FIT} --out page.csv": "part of the input",
    f"{FIT} --out clean.csv --save ./in.csv": "part of the input",
    f"{FIT} --out clean.pt --save clean.pt": "both write",
    "in.csv --load saved.pt --out saved.pt": "part of the input",
    "--code in.csv --load saved.pt --out in.csv": "part of the input",
    f"{FIT} --out clean.doc": "format",
    f"{FIT} --out clean.npy": "one array of numbers",
    f"{FIT} --out clean.csv --limit 5": "--limit",
    "in.csv --code a,text --s site --out clean.csv": "takes numbers",
    "in.csv --code a --out clean.csv": "--s",
    "in.csv --load saved.pt --limit 0.1 --out clean.csv": "--limit",
    "in.csv --load saved.pt --code a,b --out clean.csv": "3 columns",
    "in.csv --load saved.pt --code a,b,age --out clean.csv": "no column 'c'",
}


@pytest.mark.parametrize("line", REFUSED)
def test_what_is_refused_writes_nothing(line, table, tmp_path):
    (tmp_path / "link.csv").symlink_to("in.csv")
    (tmp_path / "page.html").symlink_to("in.csv")
    os.link("in.csv", "hard.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=REFUSED[line]):
        erase(line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
