import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.cbook import is_math_text

from depbench.harness.store import Run
from depbench.reports.build import write_report
from depbench.reports.escaping import for_markdown
from depbench.reports.fairness.paper import verdict
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.registry import READERS
from depbench.reports.statistics import Mean, log_slope, mean_interval
from depbench.reports.style import look, plain
from depbench.reports.truth.error_tables import rankings
from depbench.reports.truth.errors import is_behind, summarize, truncation_runs, truth_runs
from depbench.reports.truth.findings import findings
from depbench.suites.registry import SUITES

ORIGIN = {"suite": "toy", "device": "cpu", "hardware": {"cpu": "any"}, "threads": 1, "commit": None, "versions": {}}


def record(method, seed, metrics, params, task="gaussian", status="ok", notes=(), kind="truth"):
    own = {"task": task, "method": method, "seed": seed, "params": params, "status": status, "notes": list(notes)}
    return ORIGIN | own | {"kind": kind, "metrics": metrics, "labels": {"measure": "chi2", "size_unit": "rows"}}


def truth_records(errors):
    params = {"dim": 1, "rho": 0.5, "access": "samples", "size": 100, "options": {}}
    return [
        record(method, seed, {"estimate": 2 + error, "truth": 2, "reliable": 1, "seconds": 0.1}, params)
        for method, values in errors.items()
        for seed, error in enumerate(values)
    ]


def test_bias_spread_and_rmse():
    found = summarize(truth_runs(truth_records({"a": [0.1, 0.3, 0.5]})))
    expected = (0.3, 0.2, np.sqrt(0.35 / 3), 0.15)
    assert (found["bias"], found["spread"], found["rmse"], found["median_relative"]) == pytest.approx(expected)
    assert log_slope([10, 100, 1000], [1, 0.1**0.5, 0.1]) == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("errors", "claim"),
    [
        ({"a": [0.1, 0.11, 0.12], "b": [0.5, 0.6, 0.55]}, "a is the most accurate"),
        ({"a": [0.5, 0.6, 0.55], "b": [0.1, 0.11, 0.12]}, "b is the most accurate"),
        ({"a": [0.1, 0.3, 0.2], "b": [0.3, 0.1, 0.21]}, "a has the lowest error, but 3 seeds do not tell it from b"),
        ({"a": [0.8], "b": [0.1]}, "b has the lowest error, but one seed is too few"),
    ],
)
def test_findings_follow_the_records(errors, claim):
    assert claim in findings(truth_runs(truth_records(errors)), truncation_runs([]))[0][0]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"a": [0.82], "b": [0.044]}, "too few seeds"),
        ({"a": [1.5, 0.14], "b": [0.03, 0.058]}, "unsettled"),
        ({"a": [0.82, 0.8], "b": [0.044, 0.045]}, "behind"),
        ({"a": [0.1, 0.21, 0.3], "b": [0.102, 0.2, 0.3]}, "level"),
    ],
)
def test_only_errors_that_are_shown_to_be_close_are_level(errors, expected):
    (table,) = rankings(truth_runs(truth_records(errors)))
    assert (table.rows[1][2], table.rows[1][-1]) == ("a", expected)


def test_a_wrong_bare_number_did_not_say_so():
    records = truth_records({"doubter": [1.0], "bare": [1.0]})
    records[0]["metrics"]["reliable"] = 0
    del records[1]["metrics"]["reliable"]
    headline, evidence = findings(truth_runs(records), truncation_runs([]))[-1]
    assert headline.startswith("50% of the 2 estimates") and "1 task at 100 rows" in headline
    assert "by estimator: bare 1." in evidence


def test_quadrature_is_known_by_its_nodes_and_not_by_its_name():
    (own,) = truth_records({"my:Quadrature": [4e-9]})
    own |= {"params": own["params"] | {"access": "known"}, "labels": {"measure": "chi2", "size_unit": "nodes"}}
    ((headline, _),) = findings(truth_runs([own]), truncation_runs([]))
    assert "my:Quadrature is right to 8 digits" in headline


def test_equal_methods_on_five_seeds_rarely_have_a_winner(r):
    draws = np.abs(r.normal(size=(600, 5, 2, 3))).mean(3) * r.lognormal(size=(600, 5, 1))
    ranked = [pd.DataFrame(errors[:, np.argsort(errors.mean(0))]) for errors in draws]
    assert 0.02 < np.mean([is_behind(errors, 1) for errors in ranked]) < 0.08
    intervals = [mean_interval(differences) for differences in r.normal(size=(600, 5))]
    assert 0.02 < np.mean([not mean.low < 0 < mean.high for mean in intervals]) < 0.08


def test_verdicts_allow_for_noise_and_rounding():
    assert verdict(Mean(0.85, 0.848, 0.852), 0.84, True) == "better"
    assert verdict(Mean(0.05, 0.04, 0.06), 0.02, False) == "worse"
    assert verdict(Mean(0.843, 0.842, 0.844), 0.84, True) == "matches"
    assert verdict(Mean(0.8, 0.7, 0.9), 0.84, True) == "within noise"
    assert verdict(mean_interval([0.8]), 0.84, True) == "too few runs"


def test_each_estimator_keeps_one_colour():
    names = ("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic")
    assert len({look(name)["color"] for name in names}) == 5
    assert look("chi2-kde (Mary)")["color"] == look("chi2-kde")["color"]


def test_users_text_stays_text_and_the_page_stands_alone(tmp_path):
    name = "=cmd|<script>$\\bad{$ \x1b[31m\u202e\x07 ~~a~~ https://a.test"
    reason = "@SUM(A1) <img src=x>"
    records = [*truth_records({name: [0.1, 0.2]}), record(name, 9, {}, {}, status="failed", notes=[reason])]
    page = write_report(Run(name, "cpu", records, missing=2), tmp_path).read_text(encoding="utf-8")
    assert "<script>" not in page and html.escape(reason) in page and "2 cells have not run" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|srcset|href)="([^"]*)"', page))

    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert all(line.isprintable() for line in (page + summary).split("\n"))
    assert not re.search(r"(?<!\\)([$~]|://)", summary)
    shown = r"=cmd|&lt;script&gt;$\bad{$ \x1b[31m\u202e\x07 ~~a~~"
    assert f"<td>{shown}" in MarkdownIt().enable("table").render(summary)

    table = pd.read_csv(tmp_path / "results.csv")
    assert set(table["method"]) == {f"'{name}"} and table["note"].iloc[-1] == f"'{reason}"
    (failed,) = pd.read_csv(tmp_path / "tables" / "skipped-and-failed-cells-by-reason.csv").itertuples()
    assert failed.Method.startswith("'=cmd") and failed.Reason == f"'{reason}"


def test_a_run_without_records_still_has_a_page(tmp_path):
    assert "Too few cells" in Path(write_report(Run("quick", "cpu", [], 5), tmp_path)).read_text(encoding="utf-8")
    assert "Too few cells" in (tmp_path / "summary.md").read_text(encoding="utf-8")


@given(st.text(st.sampled_from(r"\`*_[]()<>|&$~#!:/.;wa1"), min_size=1))
def test_markdown_shows_any_name_as_it_is(name):
    (inline,) = MarkdownIt().enable("strikethrough").parseInline(for_markdown(name))
    assert [(token.type, token.content) for token in inline.children] == [("text", name)]
    assert not is_math_text(plain(name))


def test_each_part_of_a_record_has_its_own_columns():
    params = {"size": 10, "options": {"size": "mine", "estimate": 7, "task": "other", "depth": 3}}
    records = [record("a", 0, {"estimate": 1}, params), record("b", 0, {"estimate": 2}, params, kind="else")]
    frame = cell_frame(records, "truth", Columns(params=["size"], options=["depth"], metrics=["estimate", "low"]))
    assert frame[["task", "size", "estimate", "depth"]].values.tolist() == [["gaussian", 10, 1.0, 3]]
    assert frame["low"].isna().all()
    with pytest.raises(ValueError, match="'size'"):
        Columns(params=["size"], metrics=["size"])


def test_a_kind_without_a_chapter_is_listed(tmp_path):
    records = [record("mine", seed, {"cosine": seed + 1}, {}, "new task", kind="future") for seed in (0, 1)]
    write_report(Run("toy", "cpu", records), tmp_path)
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert "| future | new task | mine | cosine | 1.5 | 2 |" in summary and "2 cells are of a kind" in summary


def test_every_kind_of_a_suite_has_one_chapter():
    read = [kind for reader in READERS for kind in reader.kinds]
    assert len(read) == len(set(read))
    assert {kind for suite in SUITES.values() for kind in suite.kinds} <= set(read)
