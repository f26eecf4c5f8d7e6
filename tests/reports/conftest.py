"""The tests build a report from records whose scores can be worked out by hand, and read the files that it writes."""

import csv
import html
import re
from itertools import count

import pytest

from depbench.harness.store import Run
from depbench.reports.build import write_report


class Built:
    """A report's files. ``figures`` holds each figure as it was saved, in the order of the page."""

    def __init__(self, folder, figures):
        self.folder = folder
        self.figures = figures
        self.html = (folder / "report.html").read_text(encoding="utf-8")
        self.summary = (folder / "summary.md").read_text(encoding="utf-8")
        self.text = html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", "", self.html))

    @property
    def findings(self):
        """Each headline with its evidence."""
        found = re.findall(r"<p><strong>(.*?)</strong>(.*?)</p>", self.html)
        return [html.unescape(headline + evidence) for headline, evidence in found]

    @property
    def picks(self):
        return self.table("which-method-to-use")

    def table(self, ending):
        """The rows of the one table whose file name has this ending. Headings lose their arrows."""
        (path,) = (self.folder / "tables").glob(f"*{ending}.csv")
        columns, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
        names = [column.rstrip(" ↑↓") for column in columns]
        return [dict(zip(names, (cell.removeprefix("'") for cell in row), strict=True)) for row in rows]

    def column(self, ending, key, heading):
        return {row[key]: row[heading] for row in self.table(ending)}

    def first_screen_rows(self):
        """The methods in each panel of the first screen's picture, from the top."""
        wide = self.figures[-2]
        return [[label.get_text() for label in axes.get_yticklabels()] for axes in wide.axes]


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a report. Figures cost seconds, so they are laid out only with ``draw``; tests/cli writes them whole."""
    numbers = count()

    def built(records, suite="toy", preset="cpu", draw=False, **run):
        figures = []

        def save(figure, file, format, **options):
            if format == "png":
                figures.append(figure)
                if draw:
                    figure.draw_without_rendering()

        monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)
        folder = tmp_path / f"report-{next(numbers)}"
        write_report(Run(suite, preset, list(records), **run), folder)
        return Built(folder, figures)

    return built


@pytest.fixture(scope="session")
def record():
    def made(kind, task, method, params, metrics, seed=0, **fields):
        origin = {"suite": "toy", "device": "cpu", "hardware": {}, "threads": 1, "commit": None, "versions": {}}
        cell = {"kind": kind, "task": task, "method": method, "seed": seed, "params": {"options": {}} | params}
        return origin | cell | {"status": "ok", "metrics": metrics, "labels": {}, "notes": []} | fields

    return made


@pytest.fixture(scope="session")
def estimate(record):
    """A record of the tasks suite."""

    def made(task, method, truth, value, seed=0, params=None, labels=None, kind="accuracy", **metrics):
        params = {"family": "scalar", "parameters": {}, "size": 5000} | (params or {})
        metrics = {"estimate": value, "truth": truth, "seconds": 2, "columns": 1, **metrics}
        metrics |= {"discrete_sides": 0, "conditional": 0}
        return record(kind, task, method, params, metrics, seed, labels={"measure": "mi"} | (labels or {}))

    return made
