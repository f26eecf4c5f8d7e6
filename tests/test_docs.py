"""The README, the manual and the protocols: their code runs, their commands parse, and their links are whole."""

import re
import runpy
import shlex
import sys
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from markdown_it import MarkdownIt

import depbench
from depbench import suites
from depbench.cli.main import app
from depbench.harness import workers
from depbench.harness.store import Store
from depbench.harness.workers import execute
from depbench.suites.registry import SUITES
from depbench.tasks.base import Task

ROOT = Path(__file__).parents[1]
PROTOCOLS = sorted(ROOT.glob("results/*/README.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")), *PROTOCOLS]
NEEDS_SLURM = "run-on-a-cluster.md"
OPTIONAL_LIBRARIES = ("pgmpy", "tigramite", "transformers")
MAX_ROWS = 100  # Of a task, whatever a page asks for: the code must run, and no figure is read.
FILE_NAME = re.compile(r"# ([\w/]+\.py)\b")


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *languages)], ids=lambda p: p.name)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with each block that names its file. Cells run in this process, and no report is drawn."""
    for page in PAGES:
        for block in blocks(page, "python"):
            if FILE_NAME.match(block):
                path = tmp_path / FILE_NAME.match(block)[1].removeprefix("depbench/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *others: execute(cell))
    monkeypatch.setattr("depbench.experiments.running.write_report", lambda *_: None)
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def readers_own(r, rows=60):
    """What the pages take a reader to have at hand."""
    s = torch.tensor(r.integers(2, size=rows))
    code = torch.tensor(r.normal(size=(rows, 1)), dtype=torch.float32, requires_grad=True)
    labels = {name: r.integers(2, size=rows) for name in ("race", "repaid", "default")}
    frame = pd.DataFrame({"score": r.normal(size=rows), "target": r.normal(size=rows), **labels})
    training = {
        "representation": code,
        "s": s,
        "probability": code.sigmoid(),
        "task_loss": code.square().mean(),
    }
    sides = {"x": r.normal(size=rows), "y": torch.tensor(r.integers(2, size=rows))}
    modules = {"depbench": depbench, "np": np, "torch": torch}
    return {**modules, "frame": frame, "embeddings": code.detach(), **training, **sides}


@pages_with("python")
def test_a_pages_python_runs(page, here, r, monkeypatch):
    for library in OPTIONAL_LIBRARIES:
        if library in "".join(blocks(page, "python")):
            pytest.importorskip(library)
    sample = Task.sample
    monkeypatch.setattr(Task, "sample", lambda task, n, seed=0: sample(task, min(n, MAX_ROWS), seed))
    names = readers_own(r)
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec")
        names["z"] = r.integers(2, size=len(names["x"]))
        if page.name != NEEDS_SLURM:
            exec(code, names)


def test_the_guides_suite_runs_and_picks(here, monkeypatch):
    monkeypatch.setattr(suites, "__path__", [*suites.__path__, str(here / "suites")])
    monkeypatch.setitem(SUITES, "rounding", runpy.run_path("suites/rounding/__init__.py")["SUITE"])
    run = Store(depbench.run("rounding", jobs=1, quiet=True)).load()
    written = runpy.run_path("reports/rounding.py")["rounding_chapter"](run)
    declared = runpy.run_path("reports/rounding_metrics.py")["READER"].write(run)
    assert [record["status"] for record in run.records] == ["ok"] * 6
    for (pick,) in (written.picks, declared.picks):
        assert list(pick.scores) == ["cca", "ksg"] and pick.scores["cca"].value < 0.01


def test_every_command_has_the_flags_that_it_is_given():
    commands = typer.main.get_command(app).commands
    unknown = []
    for page in PAGES:
        script = "\n".join(blocks(page, "", "sh", "bash")).replace("\\\n", " ")
        for line in re.findall(r"^depbench (\w.*)", script, re.MULTILINE):
            name, *words = shlex.split(line.replace("'", ""), comments=True)
            flags = {flag for option in commands[name].params for flag in (*option.opts, *option.secondary_opts)}
            unknown += [(page.name, flag) for flag in re.findall(r"--[a-z-]+", " ".join(words)) if flag not in flags]
    assert unknown == []


def anchors(page):
    titles = [inline.content for opening, inline in pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        links = [child.attrs for token in tokens(page) for child in token.children or ()]
        for address in filter(None, (link.get("href") or link.get("src") for link in links)):
            path, _, anchor = address.partition("#")
            target = page.parent / path if path else page
            if "://" not in address and (not target.exists() or (anchor and anchor not in anchors(target))):
                broken.append((page.name, address))
    assert broken == []


def test_every_kind_and_every_published_metric_is_described():
    described = {}
    for page in PROTOCOLS:
        for part in page.read_text(encoding="utf-8").partition("## Records")[2].split("\n### ")[1:]:
            heading, _, body = part.partition("\n")
            described |= dict.fromkeys(re.findall(r"`(.*?)`", heading), re.findall(r"`(.*?)`", body))
    assert {kind for suite in SUITES.values() for kind in suite.kinds} <= set(described)

    metrics = set()
    for path in (ROOT / "results").glob("*/records.jsonl.gz"):
        for record in Store(path.parent).every():
            metrics.update((record["kind"], name) for name in record["metrics"])
    lacking = [(kind, name) for kind, name in metrics if not any(fnmatchcase(name, each) for each in described[kind])]
    assert metrics and sorted(lacking) == [], "Add them under Records in the suite's README.md."


def test_the_citation_is_of_this_version():
    citation = (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\nversion: {depbench.__version__}\n" in citation
