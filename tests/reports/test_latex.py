"""Tables for a paper, as pdfLaTeX sets them."""

import re
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from depbench import InputError
from depbench.cli.main import app
from depbench.harness.cells import Alias
from depbench.harness.store import Store


@pytest.fixture
def typeset(tmp_path):
    """Sets each piece of LaTeX in an article, and returns by how many points any line is too wide."""
    if shutil.which("pdflatex") is None:
        pytest.skip("needs pdflatex, with the package booktabs")

    def overflows(pieces):
        body = "".join(f"\\begin{{center}}\n{piece}\\end{{center}}\n\\clearpage\n" for piece in pieces)
        source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}\n"
        (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return re.findall(r"Overfull \\hbox \((.*?)pt too wide", done.stdout)

    return overflows


def table_command(*arguments):
    return CliRunner().invoke(app, ["table", *map(str, arguments)], catch_exceptions=False).stdout


def test_the_check_sees_a_line_that_is_too_wide(typeset):
    assert len(typeset([r"\mbox{" + "wide " * 40 + "}"])) == 1


@pytest.mark.parametrize("suite", ["hard", "tests", "erasure", "timing", "diva"])
def test_every_published_table_compiles_and_fits_an_article(typeset, build, root, suite):
    report = build(Store(root / "results" / suite).load().records, suite)
    tables = [path.read_text(encoding="utf-8") for path in (report.folder / "tables").glob("*.tex")]
    assert len(tables) > 3 and typeset(tables) == []


def test_an_own_row_is_bold_and_fits_whatever_its_name(typeset, build, estimate):
    label = r"WWW_MMM & {%} \input $ ρ #" + "W" * 12
    records = [estimate(task, method, 1, 0.9) for task in "ab" for method in ("my:f", "ksg")]
    report = build(records, aliases=[Alias("my:f", label)])
    tables = {path.stem: path.read_text(encoding="utf-8") for path in (report.folder / "tables").glob("*.tex")}
    (accuracy,) = (text for stem, text in tables.items() if "accuracy-on-2-tasks" in stem)
    rows = [line for line in accuracy.splitlines() if "WWW" in line or "ksg" in line]
    assert rows and all((r"\textbf" in row) == ("WWW" in row) for row in rows)
    assert typeset(tables.values()) == []


def test_the_command_keeps_the_methods_and_columns_that_are_named(root):
    folder = root / "results" / "hard"
    name = next(name for name in table_command(folder).split() if "accuracy-on" in name)
    chosen = ["--method", "ksg", "--method", "cca", "--column", "median time", "--column", "Seeds", "--bold", "ksg"]
    heading, *rows = (line.split(" & ") for line in table_command(folder, name, *chosen).splitlines() if " & " in line)
    assert len(heading) == 4 and "Median" in heading[2] and "Seeds" in heading[3]
    assert [row[1] for row in rows] == [r"\textbf{ksg}", "cca"]
    for wrong in (["--method", "kgs"], ["--column", "nothing"], ["--column", "Median"]):
        with pytest.raises(InputError, match=wrong[1]):
            table_command(folder, name, *wrong)
