import json
import math
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
from scipy import signal, stats
from sklearn.metrics import mutual_info_score
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app
from depbench.core.inputs import check_samples
from depbench.estimators.cca.estimator import Cca
from depbench.estimators.testing.score import ScoreTest
from depbench.measurement import data, measuring
from depbench.reports.evidence import published_evidence

DEFAULTS = ("auto", "chi2-mc", "chi2-kde", "echo", "hsic")


@pytest.fixture
def loans(r):
    """The score depends on the group only through repayment."""
    group = r.integers(2, size=800)
    repaid = r.random(800) < 0.15 + 0.7 * group
    return pd.DataFrame(
        {"score": 2 * repaid + r.normal(size=800), "race": np.array(["a", "b"])[group], "repaid": repaid}
    )


def by_name(result):
    return {entry.estimator: entry for entry in result.estimates}


def test_it_finds_dependence_and_conditions_it_away(loans):
    plain, given = (depbench.measure(loans, "score", "race", z, permutations=99) for z in (None, "repaid"))
    assert list(by_name(plain)) == list(DEFAULTS) and plain.summary.startswith("They are dependent")
    assert plain.pvalue == depbench.independence_test("auto", loans["score"], loans["race"]).pvalue < 1e-6
    for entry in plain.estimates:
        expected = depbench.estimate(entry.estimator, loans["score"], loans["race"])
        assert (entry.value, entry.interval) == (expected.value, expected.interval)
        assert entry.pvalue == (0.01 if entry.estimator == "hsic" else plain.pvalue)
        assert abs(entry.shuffled) < 0.05 * entry.value
    assert all(entry.pvalue > 0.05 for entry in given.estimates) and "within the levels" in by_name(given)["hsic"].test
    assert given.summary.startswith("No dependence was found") and f"of {given.ruled_out:.2f}" in given.summary


def test_given_a_continuous_column_the_test_holds_its_level_and_finds_what_is_left(r):
    def measured(shared):
        z, first, second = r.normal(size=(3, 1000))
        frame = pd.DataFrame({"x": z + 0.5 * first, "y": z + np.sin(2 * z) + 0.5 * second + shared * first, "z": z})
        return depbench.measure(frame, "x", "y", "z", estimators=["cca", "hsic"])

    assert sum(measured(0).pvalue <= 0.05 for _ in range(10)) <= 2
    result = measured(0.2)
    assert result.pvalue < 1e-6 and "discrete z only" in result.skipped["hsic"] and "bands" not in str(result)


def test_unrelated_series_give_no_false_verdict_whether_or_not_they_are_declared(r):
    frames = [signal.lfilter([1], [1, -0.95], r.normal(size=(1000, 2)), axis=0) for _ in range(8)]
    for serial in (False, True):
        results = [depbench.measure(frame, 0, 1, estimators="cca", serial=serial) for frame in frames]
        assert sum(result.pvalue <= 0.05 for result in results) <= 2
        assert all("time series" in result.summary and not result.estimates[0].reliable for result in results)


def test_subjects_side_by_side_give_no_false_verdict_whether_or_not_they_are_named(r):
    draws = [np.repeat(r.normal(size=(30, 2)), 30, axis=0) + 0.3 * r.normal(size=(900, 2)) for _ in range(8)]
    unaware = [depbench.measure(draw, 0, 1, estimators="cca", permutations=9) for draw in draws]
    aware = [depbench.measure(draw, 0, 1, estimators="cca", groups=np.arange(900) // 30) for draw in draws]
    assert all(result.doubts or "the rows are independent" not in result.summary for result in unaware)
    assert sum(result.pvalue <= 0.05 for result in aware) <= 2 and not any(result.doubts for result in aware)


ADMISSIONS = pd.MultiIndex.from_product(
    [list("ABC"), ["men", "women"], ["in", "out"]], names=["unit", "sex", "result"]
).to_frame(index=False)
ADMISSIONS["Freq"] = [90, 30, 31, 80, 70, 35, 28, 95, 0, 12, 9, 20]


def test_counts_give_the_answer_of_the_expanded_rows(tmp_path):
    ADMISSIONS.to_csv(path := tmp_path / "admissions.csv", index=False)
    counted = depbench.measure(path, "sex", "result", counts="Freq", permutations=19)
    rows = ADMISSIONS.loc[ADMISSIONS.index.repeat(ADMISSIONS["Freq"])]
    expanded = depbench.measure(rows, "sex", "result", permutations=19)
    assert counted.estimates == expanded.estimates and counted.rows == 500
    assert counted.summary.startswith("They are dependent") and counted.warnings == ()
    table = pd.crosstab(rows["sex"].to_numpy(), rows["result"].to_numpy())
    information = mutual_info_score(None, None, contingency=table)
    assert counted.entropy_share == pytest.approx(information / stats.entropy(table.sum()), abs=0.01)
    assert f"removes {counted.entropy_share:.0%} of the entropy of result" in counted.summary


@pytest.mark.parametrize("name", ["Freq", "applicants"])
def test_a_table_of_counts_is_noticed_though_a_cell_is_absent(name):
    table = ADMISSIONS[ADMISSIONS["Freq"] > 0].rename(columns={"Freq": name})
    result = depbench.measure(table, "sex", "result", estimators="hsic", permutations=9)
    assert f"--counts {name}" in result.summary and "unclaimed-counts" in [doubt.code for doubt in result.doubts]
    assert result.ruled_out is None
    cases = pd.concat([table] * 3)
    doubts = depbench.measure(cases, "sex", "result", estimators="hsic", permutations=9).doubts
    assert "unclaimed-counts" not in [doubt.code for doubt in doubts]


def test_counts_are_checked_and_huge_ones_are_sampled():
    for wrong, message in ((0.5, "whole numbers"), (-1, "whole numbers"), (0, "add up to 0"), ("many", "be numbers")):
        with pytest.raises(depbench.InputError, match=message):
            depbench.measure(ADMISSIONS.assign(Freq=wrong), "sex", "result", counts="Freq")
    census = ADMISSIONS.assign(Freq=ADMISSIONS["Freq"] * 10**9)
    result = depbench.measure(census, "sex", "result", counts="Freq", estimators="chi2-kde")
    table = census.pivot_table("Freq", "sex", "result", "sum")
    assert result.estimates[0].value == pytest.approx(stats.contingency.association(table) ** 2, abs=0.004)
    assert "500,000,000,000 rows" in result.warnings[0]


def test_wide_data_is_audited_whichever_side_it_is_on(r):
    s = r.random(600) < 0.5
    code = r.normal(size=(600, 12))
    code[:, 7] = 0.01 * (s + 0.28 * code[:, 7])  # One threshold on one small column reads s at 96%.
    result = depbench.measure(np.c_[s, code], 0, "1:", estimators="hsic", permutations=9)
    assert result.summary.startswith("They are dependent") and result.audit.accuracy > 0.9
    assert "predicts column 0 from column 1 … column 12 (12 columns)" in result.summary
    assert "far more columns" in result.evidence
    assert f"accuracy of {result.audit.accuracy:.1%}" in result.summary
    assert json.loads(json.dumps(result.to_dict()))["audit"]["accuracy"] == result.audit.accuracy


@pytest.mark.parametrize(("rows", "given"), [(100, False), (1000, False), (500, True)])
def test_the_effect_that_is_ruled_out_is_found_and_half_of_it_often_is_not(r, rows, given):
    def draw(correlation):
        z, x, noise = r.normal(size=(3, rows))
        y = correlation * x + math.sqrt(1 - correlation**2) * noise
        return (x + z, y + z, z) if given else (x, y)

    size = depbench.measure(
        np.transpose(draw(0)), 0, 1, 2 if given else None, estimators="cca", permutations=9
    ).ruled_out
    found = [
        np.mean([depbench.independence_test("auto", *draw(effect)).pvalue <= 0.05 for _ in range(30)])
        for effect in (size, size / 2)
    ]
    assert found[0] >= 0.9 and found[1] <= 0.8


def test_slow_work_is_cut_and_said_to_be_unless_it_is_named(loans, monkeypatch):
    traits = replace(Cca.traits, cost=depbench.Cost(estimate_rows=lambda data: 500))
    monkeypatch.setattr(Cca, "traits", traits)
    monkeypatch.setattr(measuring, "DEFAULTS", ("cca",))
    (entry,) = depbench.measure(loans, "score", "race", permutations=9).estimates
    assert entry.rows == 500 and "500 random rows" in entry.warnings[-1]
    assert depbench.measure(loans, "score", "race", estimators="cca", permutations=9).estimates[0].rows == 800


def test_large_data_is_held_in_float32_and_thinned_except_for_a_named_estimator(loans, monkeypatch):
    loans = loans.assign(subject=np.arange(800) // 4)
    whole = depbench.measure(loans, "score", "race", estimators="cca", groups="subject")
    monkeypatch.setattr(data, "precision", lambda cells: torch.float32)
    monkeypatch.setattr(measuring, "MAX_WORKED_CELLS", 800)
    (entry,) = depbench.measure(loans, "score", "race", estimators="cca", groups="subject").estimates
    assert entry.rows == 800 and entry.value == pytest.approx(whole.estimates[0].value, rel=1e-4)
    assert "on 400 random rows" in entry.test and entry.pvalue < 1e-6


def test_an_arrow_table_with_periods_and_site_numbers_reads_as_the_plain_frame(r):
    site = r.permutation(np.repeat(np.arange(60), 10))
    a, b = r.normal(size=60)[site] + r.normal(size=(2, 600))
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(300 * a, unit="D"))
    frame = pd.DataFrame({"a": days.dt.to_period("D"), "b": b, "site": site})
    for table in (frame, pyarrow.table({"a": days, "b": b, "site": site})):
        plain, given = (depbench.measure(table, "a", "b", z, estimators="hsic", permutations=9) for z in (None, "site"))
        assert plain.pvalue < 1e-6 and given.pvalue > 0.05
        assert [column["discrete"] for column in given.columns] == [False, False, True]


def test_measure_and_estimate_agree_on_what_is_discrete(r):
    frame = pd.DataFrame({"level": r.integers(30, size=1200), "y": r.normal(size=1200)})
    result = depbench.measure(frame, "level", "y", estimators="hsic", permutations=9)
    assert result.columns[0]["discrete"] and "--continuous level" in result.warnings[0]
    assert result.estimates[0].value == depbench.estimate("hsic", frame["level"], frame["y"]).value


def test_the_recommendation_follows_the_records_and_avoids_unreliable_answers(r):
    x, noise = r.normal(size=(2, 600))
    frame = pd.DataFrame({"x": x, "y": 0.6 * x + 0.8 * noise, "copy": x**3})
    default = depbench.measure(frame, "x", "y", permutations=9)
    assert default.recommended == "auto" and "auto estimates mi = " in default.summary
    result = depbench.measure(frame, "x", "y", estimators=DEFAULTS[1:], permutations=9)
    assert result.recommended == "chi2-mc"
    assert re.search(r"gaussian[^;]* tasks at 1,000 rows; additive, cross[^;]* tasks at 5,000 rows", result.evidence)
    assert float(re.search(r"correlation of (\d\.\d\d)", result.to_dict()["summary"])[1]) == pytest.approx(
        0.6, abs=0.06
    )
    assert depbench.measure(frame, "x", "copy", estimators=["echo", "hsic"], permutations=9).recommended == "hsic"
    assert depbench.measure(frame, "x", "copy", estimators="echo", permutations=9).recommended is None


def test_given_a_column_the_recommendation_comes_from_records_that_condition(loans):
    result = depbench.measure(loans, "score", "race", "repaid", estimators=["chi2-kde", "hsic"], permutations=9)
    assert result.recommended == "chi2-kde" and "None of them conditions" not in result.evidence


def test_the_shipped_evidence_is_that_of_the_published_records(root):
    shipped = (root / "depbench" / "measurement" / "evidence.csv").read_text(encoding="utf-8")
    assert shipped == published_evidence(root / "results")


def test_constant_tiny_and_identifier_columns(loans):
    frame = loans.assign(one=1, name=[f"n{row}" for row in range(800)])
    assert {(e.value, e.pvalue) for e in depbench.measure(frame, "one", "score").estimates} == {(0, 1)}
    named = depbench.measure(frame, "name", "race", permutations=9)
    assert "looks like an identifier" in " ".join(named.warnings) and named.recommended is None
    with pytest.raises(depbench.InputError, match="at least 4 rows"):
        depbench.measure(frame[:3], "score", "race")


def test_the_command_prints_the_call_as_json_and_obeys_overrides(loans, tmp_path):
    loans.assign(score=loans["score"].round()).to_csv(path := tmp_path / "loans.csv")
    arguments = ["measure", str(path), "--x", "Score", "--y", "race", "--estimator", "hsic", "--permutations", "19"]
    plain, forced = (
        json.loads(CliRunner().invoke(app, [*arguments, "--json", *more]).stdout)
        for more in ([], ["--continuous", "score"])
    )
    assert plain == depbench.measure(pd.read_csv(path), "score", "race", estimators="hsic", permutations=19).to_dict()
    assert {"estimator", "measure", "value", "interval", "pvalue", "reliable", "warnings"} <= plain["estimates"][
        0
    ].keys()
    assert [found["columns"][0]["discrete"] for found in (plain, forced)] == [True, False]
    assert plain["estimates"][0]["value"] != forced["estimates"][0]["value"]


@pytest.mark.parametrize("columns", [(0, 1, None), (1, 2, 0), (0, 3, 2)], ids=["boxes", "shares", "scatter"])
def test_names_stay_text_and_a_page_replaces_only_its_own(loans, tmp_path, columns):
    frame = loans.assign(
        race=loans["race"].map({"a": r"$\bad{$", "b": "<script>"}), day=pd.date_range("2020", periods=800)
    )
    frame.columns = [f"<img src=x>${name}^{{$\x1b[2J" for name in frame]
    result = depbench.measure(frame, *columns, estimators="chi2-kde", permutations=9)
    page = result.write_page(tmp_path / "new").read_text(encoding="utf-8")
    assert "<script" not in page and "<img src=x" not in page and "&lt;img src=x&gt;" in page
    assert "\x1b" not in page + str(result) and page.count("data:image/png") == 2
    if columns[2] is None:
        assert result.write_page(tmp_path / "new" / "measure.html").exists()
        (theirs := tmp_path / "index.html").write_text("mine")
        with pytest.raises(depbench.InputError, match="did not write it"):
            result.write_page(theirs)
        assert theirs.read_text() == "mine"


def test_help_and_the_file_reader_do_not_import_torch():
    code = "import sys, depbench.cli.main, depbench.io.selection; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(hasattr(depbench, name) for name in depbench.__all__)


def test_the_score_statistic_of_a_table_is_pearsons(r):
    x = r.integers(4, size=300)
    y = (x + r.integers(3, size=300)) % 5
    pearson = stats.chi2_contingency(pd.crosstab(x, y)).statistic * 299 / 300
    found = ScoreTest().test_statistic(check_samples(x, y), depbench.Random(0))[1](torch.arange(300))
    assert found == pytest.approx((pearson - 12) / 24**0.5)


def test_the_score_test_holds_its_level_within_strata_and_sees_more_than_correlation(r):
    def pvalue(*sides):
        return depbench.independence_test(ScoreTest(), *sides, permutations=19, seed=int(r.integers(10**6))).pvalue

    z = np.arange(60) % 2
    rejections = sum(pvalue(*(r.normal(size=(2, 60)) + 5 * z), z) <= 0.05 for _ in range(200))
    assert 3 <= rejections <= 19
    x, noise = r.normal(size=(400, 2)), r.normal(size=400)
    for y in (x[:, 0] * noise, x[:, 0] * x[:, 1] > 0, np.sin(6 * x[:, 0]) + 0.3 * noise):
        assert pvalue(x, y) == 0.05
