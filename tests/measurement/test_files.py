"""A file as people save it gives the columns of the clean one, or a message that names the cause."""

import pickle
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depbench import InputError
from depbench.io.delimited import read_text_table
from depbench.io.names import Names
from depbench.io.reading import Reading
from depbench.io.table import MAX_BYTES
from depbench.measurement.chosen import choose

ROWS = 40
FRAME = pd.DataFrame(
    {
        "id": np.arange(ROWS) + 100,
        "credit score": (np.random.default_rng(0).normal(size=ROWS) * 1000).round(2),
        "région": np.array(["Côte, est", "Zürich", "Île"])[np.arange(ROWS) % 3],
    }
)
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(content, x="credit score", y="région", dropna=False, discrete=(), **reading):
        path = tmp_path / "data"
        if callable(content):
            with path.open("wb") as file:
                content(file)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return choose(path, {"x": x, "y": y}, Reading(**reading), discrete=discrete, dropna=dropna)

    return read


def cells(found):
    return [field.values.tolist() for field in found.selection.fields]


def workbook(*sheets):
    book = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{index}")
        for row in rows:
            sheet.append(row)
    return book.save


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
    "parquet": FRAME.to_parquet,
    "xlsx": workbook([["Notes"], ["none"]], [["Loans"], [], *GRID]),
    "npz": lambda file: np.savez(file, **{name: np.array(FRAME[name].tolist()) for name in FRAME}, spare=[print]),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_columns(read, name):
    found = read(SAVED[name])
    assert cells(found) == EXPECTED and [column["discrete"] for column in found.columns] == [False, True]


@pytest.mark.parametrize("name", ["clean", "tabs, UTF-16", "decimal commas, Windows", "padded title", "parquet"])
def test_positions_find_the_header_too(read, name):
    assert cells(read(SAVED[name], "1", "2")) == EXPECTED


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}])
def test_without_a_header_the_first_row_is_kept(read, options):
    found = read(FRAME.to_csv(index=False, header=False, **options), "1", "2")
    assert cells(found) == EXPECTED and "without a header" in found.samples.notes[0]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=20), st.sampled_from(",;\t|"))
def test_any_numbers_survive_a_text_file(tmp_path_factory, numbers, separator):
    path = tmp_path_factory.mktemp("any") / "data"
    pd.DataFrame({"a": numbers, "b": 1}).to_csv(path, sep=separator)
    assert cells(choose(path, {"x": ["a"], "y": ["b"]}, Reading(decimal=".")))[0] == numbers


def test_embeddings_are_chosen_by_array_slice_or_pattern(read, r):
    codes, labels = r.normal(size=(ROWS, 6)).astype(">f2"), np.arange(ROWS) % 2
    found = read(lambda file: np.savez_compressed(file, code=codes, label=labels), "code", "label")
    assert np.array_equal(np.transpose(cells(found)), np.c_[codes, labels])
    assert np.array_equal(
        np.transpose(cells(read(lambda file: np.save(file, codes), ":2,3", "4:"))), codes[:, [0, 1, 3, 4, 5]]
    )
    assert Names(["e_1", "x, y", "E_2", "x"]).find(["e*"]) == [0, 2]
    assert Names(["x", "x, y", "y"]).find(["x, y"]) == [1]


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
        choose(with_score("pending"), {"x": ["credit score"], "y": ["id"]}, Reading())
    found = read(with_score("pending").to_csv(index=False), discrete=["credit score"])
    assert found.columns[0]["discrete"] and "looks like an identifier" in found.samples.notes[0]


def test_dates_are_quantities_and_large_integers_stay_apart(read):
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=ROWS), stamp=np.arange(ROWS) + 10**18)
    found = read(frame.to_csv(), "day", "stamp")
    assert not found.columns[0]["discrete"] and found.selection.fields[0].values.diff().max() == pd.Timedelta(days=1)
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
        (CLEAN.replace("id,", "Credit Score,"), {"x": "CREDIT SCORE"}, r"positions \[0, 1\] are all named"),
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
        (pickle.dumps(FRAME), {}, "pickle, which is never loaded"),
        (lambda file: np.save(file, FRAME.to_numpy()), {"x": "0", "y": "1"}, "Object arrays cannot be loaded"),
        (lambda file: np.savez(file, a=[1, 2], b=[1]), {"x": "a", "y": "b"}, "a has 2, b has 1"),
        (lambda file: np.savez(file, a=np.ones((2, 2, 2)), b=[1, 2]), {"x": "a", "y": "b"}, "Reshape"),
        (lying_npy, {"x": "0", "y": "1"}, "truncated or damaged"),
        (b"PAR1 cut short", {}, "truncated or damaged"),
        (b"PK\3\4 cut short", {}, "truncated or damaged"),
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
    assert [len(read("p,q\nr,s\nt,u\n", "0", "1", header=flag).samples) for flag in (True, False)] == [2, 3]
    assert cells(read(workbook(GRID[:9], GRID), sheet="s1")) == cells(
        read(CLEAN.replace(",", "~").replace("~ ", ", "), separator="~")
    )


def test_an_oversized_file_is_refused_unread_and_an_archive_writes_nothing(tmp_path, monkeypatch):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2,000,000,000"):
        choose(path, {"x": ["a"], "y": ["b"]}, Reading())
    (inner := tmp_path / "inner").mkdir()
    monkeypatch.chdir(inner)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("../a.npy", f"{tmp_path}/b.npy"):
            with archive.open(name, "w") as file:
                np.save(file, [1, 2])
    assert len(choose(path, {"x": ["0"], "y": ["1"]}, Reading()).samples) == 2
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
    assert cells(found) == EXPECTED and re.search(note, found.samples.notes[0])


def test_a_totals_row_is_known_by_its_sums_or_its_index_too(read):
    found = read(CLEAN + f"{FRAME['id'].sum()},,\n", "id")
    assert cells(found)[0] == FRAME["id"].tolist() and "sum of the others: line 42" in found.samples.notes[0]
    frame = pd.concat([FRAME, pd.DataFrame({"id": 7, "région": "Île"}, ["Total"])])
    assert len(choose(frame, {"x": "id", "y": "région"}, Reading()).samples) == ROWS


def test_labels_that_recur_are_no_stray_rows(read):
    found = read("a,b\n" + "a,b\na,c\nTotal,b\n" * 5, "a", "b")
    assert len(found.samples) == 15 and "'Total' is taken as a label" in found.samples.notes[0]


def test_columns_that_are_not_chosen_may_hold_anything():
    frame = FRAME.assign(raw=[b"\xff", "x"] * 20, lists=[[1, 2]] * ROWS)
    assert cells(choose(frame, {"x": "credit score", "y": "région"}, Reading())) == EXPECTED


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
