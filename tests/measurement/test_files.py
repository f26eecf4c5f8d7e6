"""A file as people save it gives the columns of the clean one, or a message that names the cause."""

import gzip
import json
import pickle
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save
from typer.testing import CliRunner

import depbench
from depbench import InputError
from depbench.cli.main import app
from depbench.downstream.data.catalog import data_folder
from depbench.io.selection import FieldReader, find_roles, open_for, select
from depbench.io.spreadsheets import read_text_table
from depbench.io.table import MAX_BYTES, Reading

ROWS = 40
FRAME = pd.DataFrame(
    {
        "id": np.arange(ROWS) + 100,
        "credit score": (np.random.default_rng(0).normal(size=ROWS) * 1000).round(2),
        "région": np.array(["Côte, est", "Zürich", "Île"])[np.arange(ROWS) % 3],
    }
)
CLEAN = FRAME.to_csv(index=False)


def choose(data, x="credit score", y="région", dropna=False, discrete=(), **options):
    """The columns that ``measure`` would work on, without the work."""
    roles = {"x": x, "y": y}
    reading = Reading(**options)
    table = open_for(data, roles, reading)
    return select(table, find_roles(table, roles), FieldReader(table, reading, discrete, None)).complete(dropna)


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        """``content`` is text or bytes, or an extension with those or with a function that writes to a file."""
        extension, content = content if isinstance(content, tuple) else (".csv", content)
        path = tmp_path / f"data{extension}"
        if callable(content):
            with path.open("wb") as file:
                content(file)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return choose(path, *columns, **options)

    return read


def cells(found):
    return [field.values.tolist() for field in found.fields]


def workbook(*sheets):
    book = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{index}")
        for row in rows:
            sheet.append(row)
    return ".xlsx", book.save


EXPECTED = [FRAME["credit score"].tolist(), FRAME["région"].tolist()]
GRID = [list(FRAME), *FRAME.to_numpy().tolist()]
SAVED = {
    "clean": CLEAN,
    "tabs, UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "decimal commas, Windows": FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "currency": FRAME.to_csv(index=False, sep="|", float_format="${:.2f}".format),
    "accounting": FRAME.to_csv(index=False, float_format=lambda value: f"({-value})" if value < 0 else value),
    "byte-order mark, CR": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "title": "Loans, 2024\nExported; by us\n\n" + CLEAN,
    "padded title": "Loans,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "names": CLEAN.replace("id,credit score,région", "ID , Credit_Score , RÉGION "),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "with the index": FRAME.to_csv(),
    "parquet": (".parquet", FRAME.to_parquet),
    "feather": (".feather", FRAME.to_feather),
    "gzip": (".CSV.gz", gzip.compress(CLEAN.encode())),
    "JSON lines": (".jsonl", FRAME.to_json(orient="records", lines=True)),
    "JSON lines, gzip": (".jsonl.gz", gzip.compress(FRAME.to_json(orient="records", lines=True).encode())),
    "JSON": (".json", FRAME.to_json(orient="records")),
    "torch": (".pt", lambda file: torch.save({**FRAME.to_dict("list"), "epoch": 3}, file)),
    "no extension": ("", CLEAN),
    "a column twice": FRAME[["credit score", "id", "région", "credit score"]].to_csv(index=False),
    "xlsx": workbook([["Notes"], ["none"]], [["Loans"], [], *GRID]),
    "npz": (".npz", lambda file: np.savez(file, **FRAME.to_dict("list"), spare=[print])),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_columns(read, name):
    found = read(SAVED[name])
    assert cells(found) == EXPECTED and [field.column.is_label for field in found.fields] == [False, True]


@pytest.mark.parametrize("name", ["clean", "tabs, UTF-16", "decimal commas, Windows", "padded title", "parquet"])
def test_positions_find_the_header_too(read, name):
    assert cells(read(SAVED[name], "1", "2")) == EXPECTED


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}])
def test_without_a_header_the_first_row_is_kept(read, options):
    found = read(FRAME.to_csv(index=False, header=False, **options), "1", "2")
    assert cells(found) == EXPECTED and "without a header" in found.notes[0]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=20), st.sampled_from(",;\t|"))
def test_any_numbers_survive_a_text_file(tmp_path_factory, numbers, separator):
    path = tmp_path_factory.mktemp("any") / "data"
    pd.DataFrame({"a": numbers, "b": 1}).to_csv(path, sep=separator)
    assert cells(choose(path, "a", "b", decimal="."))[0] == numbers


def test_embeddings_are_chosen_by_array_slice_or_pattern(read, r):
    codes, labels = r.normal(size=(ROWS, 6)).astype(">f2"), np.arange(ROWS) % 2
    found = read((".npz", lambda file: np.savez_compressed(file, code=codes, label=labels)), "code", "label")
    assert np.array_equal(np.transpose(cells(found)), np.c_[codes, labels])
    assert np.array_equal(
        np.transpose(cells(read((".npy", lambda file: np.save(file, codes)), ":2,3", "4:"))), codes[:, [0, 1, 3, 4, 5]]
    )
    frame = pd.DataFrame(codes.astype(float), columns=["e_1", "x, y", "E_2", "x", "y", "z"])
    assert [field.name for field in choose(frame, "e*", "x, y").fields] == ["e_1", "E_2", "x, y"]


def with_score(text, row=5):
    return FRAME.astype(object).assign(**{"credit score": lambda f: f["credit score"].mask(f.index == row, text)})


def test_missing_cells_are_counted_and_dropped_only_on_request(read):
    frame = with_score("NA")
    frame.iloc[[6, 7, 8, 9], 1], frame.iloc[[5, 20], 2] = ["?", "", "inf", "-999"], "?"
    message = r"5 of 40 rows.*'credit score' has 1 'NA', 1 '\?', 1 empty, 1 infinite; 'région' has 2 '\?'.*--dropna"
    with pytest.raises(InputError, match=message):
        read(frame.to_csv(index=False))
    found = read(frame.to_csv(index=False), dropna=True, missing=["-999"])
    assert cells(found)[0] == FRAME["credit score"].drop([5, 6, 7, 8, 9, 20]).tolist() and found.dropped == 6


def test_a_stray_word_is_never_silently_a_category(read):
    with pytest.raises(InputError, match=r"'credit score', line 7: 'pending' is not a number.*--missing.*--discrete"):
        read(with_score("pending").to_csv(index=False))
    with pytest.raises(InputError, match="'credit score', row 5: 'pending'"):
        choose(with_score("pending"), "credit score", "id")
    found = read(with_score("pending").to_csv(index=False), discrete=["credit score"])
    assert found.fields[0].column.is_label and "looks like an identifier" in found.notes[0]


def test_dates_are_quantities_and_large_integers_stay_apart(read):
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=ROWS), stamp=np.arange(ROWS) + 10**18)
    found = read(frame.to_csv(), "day", "stamp")
    assert found.fields[0].column.is_time and found.fields[0].values.diff().max() == pd.Timedelta(days=1)
    assert cells(found)[1] == frame["stamp"].tolist()
    assert cells(read(frame.to_csv(date_format="%d %b %Y"), "day", "stamp")) == cells(found)


def lying_npy(file):
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"x": "credit scor"}, "no column 'credit scor'. Did you mean 'credit score'"),
        (CLEAN, {"x": "3"}, "positions run from 0 to 2"),
        (CLEAN, {"x": "2"}, "in both x and y"),
        (CLEAN.replace("id,", "Credit Score,"), {"x": "CREDIT SCORE"}, r"\[0, 1\] are all named.*values differ"),
        (CLEAN + "Source: us\n", {}, "line 42: 1 cells"),
        (CLEAN.replace('"', ""), {}, "line 2: 4 cells"),
        (CLEAN + '1,2,"open\n', {}, "line 42: a quote"),
        ("a,b\n" + "1,5,x\n" * 9, {"x": "a", "y": "b"}, "line 2: 3 cells under 2 column names"),
        ('a,b\n"1,234",x\n987,y\n', {"x": "a", "y": "b"}, "line 2: '1,234' may hold a decimal mark.*--decimal"),
        ("a;b\n1.234;x\n987;y\n", {"x": "a", "y": "b"}, "--decimal"),
        ("a,b\n$5,x\n€6,y\n", {"x": "a", "y": "b"}, "different units"),
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", {"x": "a", "y": "b"}, "either way round.*--dayfirst"),
        ("p,q\nr,s\nt,u\n", {"x": "0", "y": "1"}, "--header or --no-header"),
        ("", {}, "no rows"),
        (b"\0\1\2\xff" * 50, {}, "not text"),
        (("", FRAME.to_parquet), {}, "not text.*extension of its format: .parquet"),
        (CLEAN, {"encoding": "klingon"}, "Unknown encoding"),
        (CLEAN, {"encoding": "ascii"}, "not text in ascii"),
        ((".csv.gz", gzip.compress(CLEAN.encode())[:-9]), {}, "truncated or damaged"),
        ((".jsonl", '{"a": 1}\n{"a": '), {}, "truncated or damaged"),
        ((".safetensors", b"cut short"), {}, "truncated or damaged"),
        ((".pt", lambda file: torch.save({"frame": FRAME}, file)), {}, "Python objects, which are never loaded"),
        ((".pkl", pickle.dumps(FRAME)), {}, "pickle, which is never loaded"),
        (
            (".npy", lambda file: np.save(file, FRAME.to_numpy())),
            {"x": "0", "y": "1"},
            "Object arrays cannot be loaded",
        ),
        ((".npz", lambda file: np.savez(file, a=[1, 2], b=[1])), {"x": "a", "y": "b"}, "a has 2, b has 1"),
        ((".npz", lambda file: np.savez(file, a=np.ones((2, 2, 2)), b=[1, 2])), {"x": "a", "y": "b"}, "Reshape"),
        ((".npy", lying_npy), {"x": "0", "y": "1"}, "truncated or damaged"),
        ((".parquet", b"PAR1 cut short"), {}, "truncated or damaged"),
        ((".xlsx", b"PK\3\4 cut short"), {}, "truncated or damaged"),
        (workbook(GRID, GRID), {}, r"--sheet: one of \['s0', 's1'\]"),
        (workbook(GRID), {"sheet": "s9"}, "Unknown sheet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_faulty_or_ambiguous_file_names_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_flags_settle_what_is_ambiguous(read):
    text = 'a,b\n"1,234",x\n987,y\n'
    assert [cells(read(text, "a", "b", decimal=mark))[0] for mark in ".,"] == [[1234, 987], [1.234, 987]]
    assert [len(read("p,q\nr,s\nt,u\n", "0", "1", header=flag)) for flag in (True, False)] == [2, 3]
    assert cells(read(workbook(GRID[:9], GRID), sheet="s1")) == cells(
        read(CLEAN.replace(",", "~").replace("~ ", ", "), separator="~")
    )


def test_an_oversized_file_is_refused_unread_and_an_archive_writes_nothing(tmp_path, monkeypatch):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2,000,000,000"):
        choose(path, "a", "b")
    (inner := tmp_path / "inner").mkdir()
    monkeypatch.chdir(inner)
    path = path.rename(path.with_suffix(".npz"))
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("../a.npy", f"{tmp_path}/b.npy"):
            with archive.open(name, "w") as file:
                np.save(file, [1, 2])
    assert len(choose(path, "0", "1")) == 2
    assert set(tmp_path.rglob("*")) == {path, inner}


TOTAL = f"Total,{FRAME['credit score'].sum():.2f},\n"
HEADER, *LINES = CLEAN.splitlines(keepends=True)
STRAY_ROWS = {
    "a totals row": (CLEAN + TOTAL, "totals row.*line 42"),
    "a short one": (CLEAN + "Total: 40\n", "totals row.*line 42"),
    "one at the top": ("".join([HEADER, TOTAL, *LINES]), "totals row.*line 2"),
    "subtotals": ("".join([HEADER, *LINES[:9], "Subtotal,1,\n", *LINES[9:], "Subtotal,2,\n"]), "line 11, 43"),
    "in a sheet": (workbook([*GRID, ["TOTAL", 5]]), "totals row.*row 42"),
    "a repeated header": ("".join([HEADER, *LINES[:20], HEADER, *LINES[20:]]), "repeated header.*line 22"),
}


@pytest.mark.parametrize("name", STRAY_ROWS)
def test_a_row_that_is_no_data_is_left_out_and_named(read, name):
    content, note = STRAY_ROWS[name]
    found = read(content)
    assert cells(found) == EXPECTED and re.search(note, found.notes[0])


def test_a_totals_row_is_known_by_its_sums_or_its_index_too(read):
    found = read(CLEAN + f"{FRAME['id'].sum()},,\n", "id")
    assert cells(found)[0] == FRAME["id"].tolist() and "sum of the others: line 42" in found.notes[0]
    frame = pd.concat([FRAME, pd.DataFrame({"id": 7, "région": "Île"}, ["Total"])])
    assert len(choose(frame, "id", "région")) == ROWS


def test_labels_that_recur_are_no_stray_rows(read):
    found = read("a,b\n" + "a,b\na,c\nTotal,b\n" * 5, "a", "b")
    assert len(found) == 15 and "'Total' is taken as a label" in found.notes[0]


def test_columns_that_are_not_chosen_may_hold_anything():
    frame = FRAME.assign(raw=[b"\xff", "x"] * 20, lists=[[1, 2]] * ROWS)
    assert cells(choose(frame, "credit score", "région")) == EXPECTED


def test_a_real_label_na_is_kept_on_request(read):
    text = CLEAN.replace("Île", "NA")
    with pytest.raises(InputError, match="If 'NA' is a real label, pass --keep NA"):
        read(text)
    assert cells(read(text, keep="NA"))[1] == FRAME["région"].replace("Île", "NA").tolist()


def test_the_order_of_day_and_month_is_taken_from_the_column_or_the_option(read):
    def months(dates, **options):
        text = "a,b\n" + "".join(f"{date},{row}\n" for row, date in enumerate(dates))
        return [moment.month for moment in cells(read(text, "a", "b", **options))[0]]

    assert months(["01/02/2024", "16/03/2024", "2024-05-06"]) == [2, 3, 5]
    assert months(["01/02/2024", "03/16/2024"]) == [1, 3]
    assert months(["01/02/2024", "03/04/2024"], dayfirst=True) == [2, 4]
    assert months(["01/02/2024", "03/04/2024"], dayfirst=False) == [1, 3]


def test_units_and_indian_grouping_are_read_off(read):
    assert cells(read('a,b\n75 kg,"₹1,20,000.50"\n80.5 kg,₹120\n', "a", "b")) == [[75, 80.5], [120000.5, 120]]


def test_a_table_of_text_keeps_its_cells_as_they_are(tmp_path):
    (tmp_path / "labels").write_text("Labels\n\nFile; y\na.png; 007\nb.png;NA\n")
    found = read_text_table(tmp_path / "labels", ["file", "y"])
    assert found.to_dict("index") == {4: {"File": "a.png", "y": "007"}, 5: {"File": "b.png", "y": "NA"}}


def test_all_rows_are_kept_on_request(read):
    names = FRAME.assign(id=[*FRAME["id"][:-1], "Sum"])
    assert len(choose(names)) == ROWS - 1 and "--all-rows" in choose(names).notes[0]
    assert len(choose(names, all_rows=True)) == len(read(names.to_csv(), all_rows=True)) == ROWS
    assert len(read(CLEAN + f"{FRAME['id'].sum()},,Île\n", "id", all_rows=True)) == ROWS + 1


def test_a_file_that_is_not_in_utf8_says_how_it_was_read(read):
    content = CLEAN.replace("région", "region").replace("Île", "Казань").encode("cp1251", errors="replace")
    assert "Windows-1252" in read(content, y="region").notes[0]
    found = read(content, y="region", encoding="cp1251")
    assert cells(found)[1][2] == "Казань" and not found.notes and not read(CLEAN).notes


@pytest.mark.parametrize("form", ["%d-%b-%y", "%d/%m/%y %H:%M", "%b %d, %y"])
@pytest.mark.parametrize("first_year", [1925, 1955, 1990])
def test_years_of_two_digits_stay_together(form, first_year):
    days = pd.Series([pd.Timestamp(first_year + 2 * row, 3, 20) for row in range(ROWS)])
    found = choose(FRAME.assign(born=days.dt.strftime(form)), "born").fields[0].values
    assert (found.dt.year - found.dt.year[0]).tolist() == list(range(0, 2 * ROWS, 2))


def test_a_parquet_folder_is_one_table_with_its_partitions_as_a_column(tmp_path):
    FRAME.to_parquet(tmp_path / "loans", partition_cols=["région"])
    (tmp_path / "loans" / "_SUCCESS").touch()
    assert sorted(zip(*cells(choose(tmp_path / "loans")), strict=True)) == sorted(zip(*EXPECTED, strict=True))
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no Parquet files"):
        choose(tmp_path / "empty")


def test_merged_cells_fill_their_rows(read):
    ordered = FRAME.sort_values("région")
    found = read((".xlsx", lambda file: ordered.set_index(["région", "id"]).to_excel(file, merge_cells=True)))
    assert cells(found) == [ordered["credit score"].tolist(), ordered["région"].tolist()]


SORTED = FRAME.sort_values("credit score")
WITH_INDEX = {
    "CSV": (".csv", SORTED.to_csv()),
    "CSV, saved twice": (".csv", SORTED.rename_axis("Unnamed: 0").reset_index().to_csv()),
    "parquet": (".parquet", SORTED.to_parquet),
    "xlsx": (".xlsx", SORTED.to_excel),
}


@pytest.mark.parametrize("name", WITH_INDEX)
@pytest.mark.parametrize("everything", ["*", ":"])
def test_patterns_and_slices_pass_over_the_index_that_pandas_writes(read, name, everything):
    found = read(WITH_INDEX[name], everything, np.arange(ROWS) % 2)
    assert [field.name for field in found.fields_of("x")] == list(FRAME)


def test_the_index_keeps_its_position(read):
    assert cells(read(SORTED.to_csv(), 0, 1)) == [SORTED.index.tolist(), SORTED["id"].tolist()]


GROUP = np.arange(ROWS) % 2
VECTORS = np.random.default_rng(1).normal(size=(ROWS, 12)).round(3) + 3 * GROUP[:, None]


def embedded(form):
    return pd.DataFrame({"emb": [form(vector) for vector in VECTORS], "group": GROUP})


def as_csv(form):
    return embedded(form).to_csv(index=False)


EMBEDDINGS = {
    "parquet": (".parquet", embedded(list).to_parquet),
    "parquet of text": (".parquet", embedded(str).to_parquet),
    "feather": (".feather", embedded(list).to_feather),
    "JSON lines": (".jsonl", embedded(list).to_json(orient="records", lines=True)),
    "torch": (".pt", lambda file: torch.save({"emb": torch.tensor(VECTORS), "group": torch.tensor(GROUP)}, file)),
    "safetensors": (".safetensors", save({"emb": torch.tensor(VECTORS), "group": torch.tensor(GROUP)})),
    "a list as text": as_csv(np.ndarray.tolist),
    "a list of NumPy's numbers": as_csv(list),
    "a tuple": as_csv(lambda vector: tuple(vector.tolist())),
    "NumPy's print": as_csv(str),
    "NumPy's repr": as_csv(lambda vector: repr(vector.astype("f4"))),
    "torch's print": as_csv(lambda vector: str(torch.tensor(vector, requires_grad=True) * 1)),
    "a batch of one": as_csv(lambda vector: [vector.tolist()]),
    "PostgreSQL": as_csv(lambda vector: "{" + ",".join(map(str, vector)) + "}"),
    "joined by spaces": as_csv(lambda vector: " ".join(map(str, vector))),
    "xlsx": (".xlsx", embedded(np.ndarray.tolist).to_excel),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_an_embedding_reads_as_its_numbers(read, name):
    assert np.transpose(cells(read(EMBEDDINGS[name], "emb", "group"))) == pytest.approx(np.c_[VECTORS, GROUP])


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda vector: vector.reshape(3, 4)])
@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: frame.set_axis(frame.index + 5)])
def test_a_column_of_vectors_in_a_frame_keeps_its_one_position(form, wrap):
    assert np.array_equal(np.transpose(cells(choose(wrap(embedded(form)), 0, 1))), np.c_[VECTORS, GROUP])


def test_a_missing_vector_is_a_missing_row(read):
    frame = embedded(list)
    frame.loc[[0, 7], "emb"] = None
    for content in (frame.to_csv(), (".parquet", frame.to_parquet)):
        assert read(content, "emb", "group", dropna=True).dropped == 2
    assert choose(pyarrow.table(frame), "emb", "group", dropna=True).dropped == 2


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda vector: str(np.tile(vector, 100)), "line 2.*cut short"),
        (lambda vector: str(torch.tensor(np.tile(vector, 100))), "cut short"),
        (lambda vector: str(vector.tolist())[:60], "cut short"),
        (lambda vector: vector[vector > 0].tolist(), "unequal length"),
        (lambda vector: "timed out" if vector[0] == VECTORS[30, 0] else vector.tolist(), "line 32 cannot be read"),
    ],
)
def test_vectors_that_cannot_be_read_whole_are_refused_once_chosen(read, form, message):
    with pytest.raises(InputError, match=message):
        read(as_csv(form), "emb", "group")
    assert len(read(as_csv(form), "group", VECTORS)) == ROWS


@pytest.mark.parametrize("form", ["({}, 99]", "[{}, 99)", "+33 6 12 34 {}", "[{}-99]", "room [{}]"])
def test_intervals_and_phone_numbers_are_no_vectors(form):
    assert (
        len(choose(FRAME.assign(band=[form.format(row) for row in range(ROWS)]), "band", discrete="band").fields) == 2
    )


@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, torch.tensor, pd.Categorical, lambda v: v[:, None] == 1])
def test_values_in_place_of_a_name_are_used_as_values(wrap):
    assert cells(choose(FRAME, "id", wrap(GROUP))) == [FRAME["id"].tolist(), GROUP.tolist()]
    with pytest.raises(InputError, match=r"39 (values|rows)"):
        choose(FRAME, "id", wrap(GROUP[1:]))
    with pytest.raises(InputError, match="discrete got an array of 40 values"):
        choose(FRAME, discrete=wrap(GROUP))


def test_values_are_matched_with_the_table():
    assert [field.name for field in choose(FRAME, FRAME[["id"]], FRAME["id"] > 110).fields] == ["id", "id (as y)"]
    with pytest.raises(InputError, match="in both x and y"):
        choose(FRAME, "id", FRAME["id"])
    with pytest.raises(InputError, match=r"indexes .* differ"):
        choose(FRAME, "id", SORTED["région"])


@pytest.mark.parametrize("wrap", [list, tuple, np.array, pd.Index, pd.Series, torch.tensor])
def test_positions_are_still_positions(wrap):
    assert [field.name for field in choose(FRAME, wrap([1, 0]), 2).fields] == ["credit score", "id", "région"]


def test_an_array_that_could_be_values_or_positions_is_refused(r):
    square = r.normal(size=(ROWS, ROWS + 1))
    assert len(choose(square, list(range(ROWS)), ROWS).fields) == ROWS + 1
    with pytest.raises(InputError, match="a value for each row or the positions"):
        choose(square, r.permutation(ROWS), ROWS)
    with pytest.raises(InputError, match="array of 39 values"):
        choose(square, r.integers(ROWS, size=ROWS - 1), ROWS)


def test_a_role_may_be_a_file_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("emb.npy", VECTORS)
    np.save("group.npy", GROUP)
    np.save("short.npy", GROUP[1:])
    np.savez("both.npz", emb=VECTORS, group=GROUP)
    embedded(len).to_csv("meta.csv")
    forms = [(None, "emb.npy", "group.npy"), ("emb.npy", ":", "group.npy"), ("meta.csv", "emb.npy", "group")]
    for form in forms:
        assert np.array_equal(np.transpose(cells(choose(*form))), np.c_[VECTORS, GROUP])
    for y, message in [("short.npy", "has 39 rows"), ("both.npz", "several arrays"), ("absent.npy", "no file")]:
        with pytest.raises(InputError, match=message):
            choose(None, "emb.npy", y)


def test_the_commands_read_two_arrays_and_pass_over_the_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("emb.npy", np.tile(VECTORS[:, :2], (3, 1)) + np.random.default_rng(0).normal(size=(3 * ROWS, 2)))
    np.save("group.npy", np.tile(GROUP, 3))
    embedded(list).sort_values("group", ignore_index=True).to_csv("sorted.csv")
    audited = CliRunner().invoke(app, ["audit", "--code", "emb.npy", "--s", "group.npy", "--json"])
    assert json.loads(audited.stdout)["accuracy"] > 0.8
    with pytest.warns(depbench.DepbenchWarning):
        assert list(depbench.screen("sorted.csv", y="group", progress=False).index) == ["emb"]


def test_the_publishers_compas_file_repeats_a_column(real_data):
    found = choose(data_folder() / "compas" / "compas-scores-two-years.csv", "decile_score", "sex")
    assert len(found) == 7214 and found.fields[0].column.levels == 10
