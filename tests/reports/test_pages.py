"""What every report has: its first screen, its failures, a user's own method, and files that keep text as text."""

import gzip
import html
import json
import re
import shutil
from functools import cache

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.cbook import is_math_text
from matplotlib.text import Text
from typer.testing import CliRunner

from depbench.cli.main import app
from depbench.harness.cells import Alias
from depbench.harness.store import Run, Store
from depbench.reports import registry
from depbench.reports.blocks import Chapter, Pick, Section, Table
from depbench.reports.build import write_report
from depbench.reports.escaping import for_latex, for_markdown
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.statistics import Mean
from depbench.reports.style import look, plain


@pytest.fixture
def with_chapters(build, record, monkeypatch):
    """A report of these chapters, in a run that has one method of the user's."""

    def built(*chapters):
        readers = [registry.Reader(("any",), lambda _, own=own: own, f"{place}") for place, own in enumerate(chapters)]
        monkeypatch.setattr(registry, "READERS", readers)
        return build([record("any", "task", "my:f", {}, {})], aliases=[Alias("my:f", "Mine (v2)")])

    return built


def pick(use, subject, *labels):
    scores = {label: Mean(rank, rank - 0.5, rank + 0.5) for rank, label in enumerate(labels)}
    return Pick(use, subject, labels[0], "Sure.", "Breaks.", scores, "error")


def test_each_use_and_each_chapter_has_its_turn(with_chapters):
    estimates = [pick("number", subject, "a", "b") for subject in ("first", "second", "third")]
    report = with_chapters(
        Chapter([(f"n{rank}", "") for rank in range(6)], picks=[pick("number", "alone", "a"), *estimates]),
        Chapter([("l0", "")], picks=[pick("loss", "embedding", "c", "d")]),
        Chapter([("p0", ""), ("p1", "")]),
    )
    assert [list(row.values())[:3] for row in report.table("which-method-to-use")] == [
        ["As an estimate", "first", "a"],
        ["As an estimate", "second", "a"],
        ["As a loss", "embedding", "c"],
    ]
    assert re.findall(r"<li>(.*)</li>", report.html) == ["n0", "l0", "p0", "n1", "p1"] and len(report.findings) == 9


def test_an_own_method_stands_out_on_the_first_screen_wherever_it_ranks(with_chapters):
    picks = [pick("number", f"other {rank}", "a", "b") for rank in range(3)]
    report = with_chapters(Chapter(picks=[*picks, pick("number", "with mine", *"abcdefgh", "Mine (v2)")]))
    for figure in report.figures:
        weights = {text.get_text(): text.get_fontweight() for text in figure.findobj(Text)}
        assert (weights["Mine (v2)"], weights["a"]) == ("bold", "normal") and "h" not in weights
        first, *_, own = figure.axes[0].lines[1::2]
        assert own.get_markersize() > first.get_markersize() and own.get_markeredgecolor() == "black"


def test_each_estimator_keeps_one_colour():
    assert len({look(name)["color"] for name in ("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic")}) == 5
    assert look("chi2-kde (Mary)")["color"] == look("chi2-kde")["color"]


def test_labels_take_the_place_of_names(build, record):
    cells = [
        ("my:f", {}),
        ("dsf-my:f", {"penalty": "my:f"}),
        ("my:unlabelled", {}),
        ("ksg", {"options": {"neighbours": 3, "jitter": 0}}),
        ("ksg", {}),
        ("a:twin", {}),
        ("b:twin", {}),
    ]
    records = [record("future", f"{place}", method, params, {}) for place, (method, params) in enumerate(cells)]
    aliases = [Alias("my:f", "Mine"), Alias("ksg", "Plain", {"neighbours": 3, "jitter": 0}, ("neighbours",))]
    report = build(records, aliases=[*aliases, Alias("a:twin", "Twin"), Alias("b:twin", "Twin")])
    names = ["Mine", "dsf-Mine", "my:unlabelled", "Plain", "ksg", "Twin, a:twin", "Twin, b:twin"]
    assert [row["Method"] for row in report.table("by-metric")] == names
    assert report.html.count(' own">') == len(names) - 1
    assert list(pd.read_csv(report.folder / "results.csv")["method"]) == [method for method, _ in cells]


def test_a_label_keeps_only_the_swept_options(build, estimate):
    options = {"neighbours": 3, "jitter": 0}
    own = estimate("one", "ksg", 1, 1, params={"options": options})
    assert build([own], aliases=[Alias("ksg", "K", options, ("neighbours",))]).picks[0]["Method"] == "K (neighbours=3)"


@cache
def stored(folder):
    return [record for record in Store(folder).load().records if record["status"] == "ok"]


def test_an_own_estimator_is_shown_beside_the_published_ones(build, root):
    name = "<b>$\\x{$:../f"
    first = next(record for record in stored(root / "results" / "tasks") if record["kind"] == "accuracy")
    report = build([first | {"method": name}], "tasks")
    assert "did not run here" in report.text and "<b>" not in report.html
    assert {name, "ksg", "cca"} <= {row["Estimator"] for row in report.table("accuracy-on-1-task-at-5-000-rows")}
    assert set(pd.read_csv(report.folder / "results.csv")["method"]) == {name}
    assert {re.sub(r"-\w{8}$", "", path.stem) for path in (report.folder / "pages").iterdir()} >= {"b-x-f", "chi2-mc"}
    assert "did not run here" not in build([first], "tasks").text


# A kind of record, a published suite that has it, and a metric that its chapter cannot do without.
NEEDED = [
    ("accuracy", "tasks", "estimate"),
    ("hard", "hard", "estimate"),
    ("truth", "gaussian", "estimate"),
    ("truncation", "gaussian", "measured"),
    ("rejections", "tasks", "rejected"),
    ("test-rates", "tests", "rejected"),
    ("test-cost", "tests", "seconds"),
    ("gradient", "penalties", "cosine"),
    ("gaming", "penalties", "true_mi"),
    ("erasure", "erasure", "advantage"),
    ("fairness", "fairness", "accuracy"),
    ("dsf", "dsf", "y_accuracy"),
    ("diva", "diva", "accuracy"),
    ("timing-estimate", "timing", "seconds"),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("kind", "suite", "metric"), NEEDED)
def test_a_stored_metric_that_is_no_number_is_a_failure_and_costs_no_other_result(build, root, kind, suite, metric):
    records = [each for each in stored(root / "results" / suite) if each["kind"] == kind and metric in each["metrics"]]
    sound = records[-2:]
    others = {name: value for name, value in sound[0]["metrics"].items() if name != metric}
    faulty = [others, *(others | {metric: value} for value in ("inf", "-inf", "nan", float("nan"), None, 1e308))]
    report = build([*sound, *(sound[0] | {"method": "my:f", "metrics": metrics} for metrics in faulty)])
    failures = report.table("by-reason")
    assert {row["Status"] for row in failures} == {"failed"} and all(metric in row["Reason"] for row in failures)
    assert "7 cells failed (7 of my:f)" in report.text and report.findings == build(sound).findings


def test_the_command_reports_on_a_folder_with_an_infinite_estimate(root, tmp_path, without_pdfs):
    folder = shutil.copytree(root / "tests" / "fixtures" / "results-2", tmp_path / "copy")
    path = folder / "records.jsonl.gz"
    records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    for record in records:
        if record["kind"] == "truth":
            record["metrics"]["estimate"] = "inf"
    path.write_bytes(gzip.compress("".join(json.dumps(record) + "\n" for record in records).encode()))
    assert CliRunner().invoke(app, ["report", str(folder)]).exception is None
    assert "16 cells failed" in (folder / "summary.md").read_text(encoding="utf-8")


def test_a_kind_without_a_chapter_is_listed(build, record):
    report = build(record("future", "new task", "mine", {}, {"cosine": seed + 1}, seed) for seed in (0, 1))
    assert list(report.table("by-metric")[0].values()) == ["future", "new task", "mine", "cosine", "1.5", "2"]
    assert "2 cells are of a kind" in report.text


def test_a_run_without_records_still_has_a_page(build):
    report = build([], "quick", missing=5)
    assert "Too few cells" in report.text and "Too few cells" in report.summary and "5 cells have not" in report.text


def test_each_part_of_a_record_has_its_own_columns(record):
    params = {"size": 10, "options": {"size": "mine", "estimate": 7, "task": "other", "depth": 3}}
    records = [record(kind, "gaussian", "a", params, {"estimate": 1}) for kind in ("truth", "else")]
    frame = cell_frame(records, "truth", Columns(params=["size"], options=["depth"], metrics=["estimate", "low"]))
    assert frame[["task", "size", "estimate", "depth"]].values.tolist() == [["gaussian", 10, 1.0, 3]]
    assert frame["low"].isna().all()
    with pytest.raises(ValueError, match="'size'"):
        Columns(params=["size"], metrics=["size"])


@pytest.mark.filterwarnings("error:constrained_layout")
def test_users_text_stays_text_and_the_page_stands_alone(build, estimate):
    name = "=cmd|<script>$\\bad{$ \x1b[31m\u202e\x07 ~~a~~ https://a.test {0}"
    reason = "@SUM(A1) <img src=x>"
    failed = estimate("one", name, 1, 1) | {"status": "failed", "metrics": {}, "notes": [reason]}
    report = build([estimate(name, name, 1, 1.1), estimate(name, "ksg", 1, 1), failed], name, draw=True)
    assert "<script>" not in report.html and html.escape(reason) in report.html
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|srcset|href)="([^"]*)"', report.html))

    assert all(line.isprintable() for line in (report.html + report.summary).split("\n"))
    assert not re.search(r"(?<!\\)([$~]|://)", report.summary)
    shown = r"=cmd|&lt;script&gt;$\bad{$ \x1b[31m\u202e\x07 ~~a~~"
    assert f"<td>{shown}" in MarkdownIt().enable("table").render(report.summary)

    table = pd.read_csv(report.folder / "results.csv")
    assert set(table["method"]) == {f"'{name}", "ksg"} and table["note"].iloc[-1] == f"'{reason}"
    (row,) = pd.read_csv(report.folder / "tables" / "skipped-and-failed-cells-by-reason.csv").itertuples()
    assert row.Method.startswith("'=cmd") and row.Reason == f"'{reason}"


@given(st.text(st.sampled_from(r"\`*_[]()<>|&$~#!:/.;wa1"), min_size=1))
def test_markdown_shows_any_name_as_it_is(name):
    (inline,) = MarkdownIt().enable("strikethrough").parseInline(for_markdown(name))
    assert [(token.type, token.content) for token in inline.children] == [("text", name)]
    assert not is_math_text(plain(name))


@given(st.text(st.sampled_from("\\&%$#_{}~^[]*<>|-`\n\x1b a1★")))
def test_no_text_becomes_a_latex_command(text):
    harmless = r"\\text(backslash|ascii(tilde|circum|grave))\{\}|\\[&%$#_{}]|\{[\[\]*]?\}|\$[<>|-]\$"
    assert re.fullmatch(r"[ \w+-]*", re.sub(harmless, " ", for_latex(text)), re.ASCII)
    assert "--" not in for_latex(text) and "_" not in for_latex(text).replace(r"\_", "")


def test_a_table_as_latex_and_csv(with_chapters):
    rows = [["[my_f] & co", "-0.5 ± 1", "5%"], ["=1+1", "+0.2 (-0.1 to +0.5)", "-1,200"]]
    table = Table("Two\nlines", ["Method", "ρ = 0.5", "λ = 10⁸"], rows, "A note.")
    folder = with_chapters(Chapter(sections=[Section("S", "", [table])])).folder / "tables"
    assert (folder / "s-two-lines.tex").read_text(encoding="utf-8").splitlines()[1:] == [
        "% Two lines",
        "% A note.",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}%",
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Method & $\rho$ = 0.5 & $\lambda$ = 10$^{8}$ \\",
        r"\midrule",
        r"{[}my\_f{]} \& co & $-$0.5 $\pm$ 1 & 5\% \\",
        r"=1+1 & +0.2 ($-$0.1 to +0.5) & $-$1,200 \\",
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    assert (folder / "s-two-lines.csv").read_text(encoding="utf-8-sig").splitlines() == [
        "Method,ρ = 0.5,λ = 10⁸",
        "[my_f] & co,'-0.5 ± 1,5%",
        "'=1+1,'+0.2 (-0.1 to +0.5),\"-1,200\"",
    ]


def test_tables_of_one_name_all_survive_and_a_new_report_clears_only_its_own(with_chapters):
    tables = [Table("T", ["A"], [[str(rank)]]) for rank in range(3)]
    folder = with_chapters(Chapter(sections=[Section("../S", "", tables)])).folder
    assert {path.stem for path in (folder / "tables").glob("s-*")} == {"s-t", "s-t-2", "s-t-3"}
    (folder / "tables" / "s-mine.tex").write_text("mine")
    write_report(Run("toy", "cpu", []), folder)
    assert [path.name for path in (folder / "tables").glob("s-*")] == ["s-mine.tex"]
