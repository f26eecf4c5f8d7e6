"""The page over all published suites."""

import csv
import re
import shutil

import pytest
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app
from depbench.harness.cells import Alias
from depbench.harness.store import Run, Store
from depbench.reports import published
from depbench.reports.overview import write_overview


@pytest.fixture
def few_suites(root, tmp_path, monkeypatch, without_pdfs):
    """A declared suite of each use, and one that gives its first pick."""
    for suite in ("hard", "tests", "timing", "erasure"):
        shutil.copytree(root / "results" / suite, tmp_path / "published" / suite)
    monkeypatch.setattr(published, "FOLDER", tmp_path / "published")


def rows_of(path):
    return {row["Method"]: row for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())}


def test_a_method_has_one_row_with_the_figures_of_its_records(few_suites, root, tmp_path):
    assert CliRunner().invoke(app, ["leaderboard", "--out", str(tmp_path / "out")]).exit_code == 0
    page = (tmp_path / "out" / "leaderboard.html").read_text(encoding="utf-8")
    assert page.count('scope="row">hsic<') == 1 and not re.search(r"(?:src|href)=\"(?!data:)", page)

    hard = depbench.load(root / "results" / "hard").query("method == 'ksg' and set_aside and truth > 0")
    within = ((hard["estimate"] / hard["truth"] - 1).abs() <= 0.25).mean()
    assert rows_of(tmp_path / "out/tables/as-an-estimate.csv")["ksg"]["hard: Within 25% ↑"] == f"{within:.0%}"
    nulls = depbench.load(root / "results" / "tests").query("method == 'rcit' and kind == 'test-rates'")
    nulls = nulls.query("told == True and dependent == False")
    level = rows_of(tmp_path / "out/tables/as-a-test.csv")["rcit"]["tests: Level"]
    assert float(level.rstrip("%")) == pytest.approx(100 * nulls["rejected"].sum() / nulls["draws"].sum(), abs=0.5)


def test_an_own_method_joins_as_text_and_changes_no_other_row(few_suites, root, tmp_path):
    records = [each for each in Store(root / "results" / "hard").load().records if each["method"] == "ksg"]
    own = Run("hard", "cpu", [each | {"method": "my:f"} for each in records], aliases=[Alias("my:f", "<i>Mine")])
    page = write_overview([own], tmp_path / "with").read_text(encoding="utf-8")
    write_overview([], tmp_path / "without")
    after, before = (rows_of(tmp_path / name / "tables/as-an-estimate.csv") for name in ("with", "without"))
    assert "<i>" not in page and '<tr class="own"><th class="key" scope="row">&lt;i&gt;Mine' in page
    assert after.pop("<i>Mine")["hard: Bias"] == before["ksg"]["hard: Bias"] and after == before
    with pytest.raises(depbench.InputError, match="smoke"):
        write_overview([Run("hard", "smoke", [])], tmp_path / "refused")
