import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app
from depbench.core.inputs import check_samples
from depbench.estimators.testing.score import ScoreTest
from depbench.measurement.api import DEFAULTS
from depbench.reports.truth.evidence import published_evidence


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
    assert list(by_name(plain)) == list(DEFAULTS) and "They are dependent" in str(plain)
    for entry in plain.estimates:
        expected = depbench.estimate(entry.estimator, loans["score"], loans["race"])
        assert (entry.value, entry.interval, entry.pvalue) == (expected.value, expected.interval, 0.01)
        assert abs(entry.shuffled) < 0.05 * entry.value
    assert all(entry.pvalue > 0.05 and "within the levels" in entry.test for entry in given.estimates)
    assert "No dependence was found" in str(given)


def test_given_a_continuous_column_there_is_no_test_and_it_says_so(loans):
    result = depbench.measure(loans, "repaid", "race", "score", estimators=["chi2-kde", "hsic"])
    (entry,) = result.estimates
    assert entry.pvalue is entry.shuffled is None and "no valid permutation test" in entry.test
    assert "discrete z only" in result.skipped["hsic"]


def test_the_recommendation_follows_the_records_and_avoids_unreliable_answers(r):
    x, noise = r.normal(size=(2, 600))
    frame = pd.DataFrame({"x": x, "y": 0.6 * x + 0.8 * noise, "copy": x**3})
    result = depbench.measure(frame, "x", "y", permutations=9)
    assert result.recommended == "chi2-mc"
    assert "gaussian tasks at 1,000 rows; additive, cross, scalar, uncorrelated tasks at 5,000 rows" in result.evidence
    assert float(re.search(r"correlation of (\d\.\d\d)", result.to_dict()["summary"])[1]) == pytest.approx(
        0.6, abs=0.06
    )
    assert depbench.measure(frame, "x", "copy", estimators=["echo", "hsic"], permutations=9).recommended == "hsic"
    assert depbench.measure(frame, "x", "copy", estimators="echo", permutations=9).recommended is None


def test_the_shipped_evidence_is_that_of_the_published_records(root):
    shipped = (root / "depbench" / "measurement" / "evidence.csv").read_text(encoding="utf-8")
    assert shipped == published_evidence(root / "results")


def test_constant_tiny_and_identifier_columns(loans):
    frame = loans.assign(one=1, name=[f"n{row}" for row in range(800)])
    assert {(e.value, e.pvalue) for e in depbench.measure(frame, "one", "score").estimates} == {(0, 1)}
    named = depbench.measure(frame, "name", "race", permutations=9)
    assert "looks like an identifier" in named.warnings[0] and named.recommended is None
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
    code = "import sys, depbench.cli.main, depbench.measurement.selection; sys.exit('torch' in sys.modules)"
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
