"""The command as a user runs it: from a wheel outside the checkout, and where that adds nothing, in this process."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from depbench import InputError, __version__
from depbench.cli.main import main
from depbench.harness import workers
from depbench.harness.store import Store
from depbench.harness.workers import execute
from depbench.suites.dsf import plan as dsf
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request

INSIDE = ("estimators", "downstream", "reports", "results")
SOURCES = {"depbench": "depbench", **{name: f"depbench/{name}" for name in INSIDE}}

OWN_ESTIMATOR = """
import dataclasses, torch, depbench

@dataclasses.dataclass(frozen=True)
class Pearson(depbench.Estimator):
    def from_samples(self, data, random):
        if len(data) < 1000:
            raise RuntimeError("=<b>too few</b>")
        rho = torch.corrcoef(torch.cat([data.x.continuous, data.y.continuous], 1).T)[0, 1]
        return depbench.Estimate(float(-0.5 * torch.log1p(-rho**2)), "mi")
"""


@pytest.fixture(scope="module")
def checkout(root, tmp_path_factory):
    """A copy without the symlinks, as a Windows checkout has none."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        shutil.copytree(root / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.html", *SOURCES))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(root / name, copy)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        subprocess.run(["git", *command.split()], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(checkout):
    command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", "dist", "."]
    subprocess.run(command, cwd=checkout, check=True)
    with zipfile.ZipFile(next((checkout / "dist").glob("*.whl"))) as archive:
        archive.extractall(checkout / "site")
        return set(archive.namelist())


@pytest.fixture
def installed(wheel, checkout, tmp_path):
    def run(*arguments, **environment):
        environment = os.environ | {"PYTHONPATH": str(checkout / "site")} | environment
        command = [sys.executable, "-P", "-m", "depbench", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def depbench(tmp_path, monkeypatch, capsys, without_pdfs):
    """The same, without the seconds that a new process and its worker take to import torch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *others: execute(cell))

    def run(*arguments, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        one_at_a_time = ["--jobs", "1"] if arguments[0] == "run" else []
        monkeypatch.setattr(sys, "argv", ["depbench", *arguments, *one_at_a_time])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return run


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_template(wheel, checkout):
    expected = {
        f"{target}/{path.relative_to(checkout / name).as_posix()}"
        for name, target in SOURCES.items()
        for path in (checkout / name).rglob("*")
        if path.is_file() and (name != "results" or path.name in ("__init__.py", "run.json", "records.jsonl.gz"))
    }
    assert {name for name in wheel if ".dist-info" not in name} == expected | {"depbench/commit.txt"}


@pytest.mark.slow
def test_an_installed_copy_names_its_commit_and_has_the_baselines(installed, checkout, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ESTIMATOR)
    done = installed("run", "tasks", "--estimator", "mine:Pearson", "--task", "1v1-normal-0.75", "--seeds", "1")
    assert done.returncode == 0, done.stderr
    commit = subprocess.check_output(["git", "rev-parse", "--short=12", "HEAD"], cwd=checkout, text=True).strip()
    (record,) = Store(tmp_path / "runs" / "tasks").every()
    assert (record["commit"], record["versions"]["depbench"]) == (commit, __version__)
    assert "| ksg |" in (tmp_path / "runs" / "tasks" / "summary.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_quick_ends_with_a_report_and_then_has_nothing_to_do(installed, depbench, tmp_path):
    arguments, folder = ("run", "quick", "--preset", "smoke"), tmp_path / "runs" / "quick"
    first = installed(*arguments, "--jobs", "1", DEPBENCH_DATA=str(tmp_path / "none"))
    assert first.returncode == 0 and "left" in first.stderr and "report.html" in first.stdout, first.stderr
    table = pd.read_csv(folder / "results.csv")
    assert {"estimate", "truth", "seconds", "rejected", "advantage", "accuracy", "deo"} <= set(table["metric"])
    assert table["value"].notna().all() and all(isinstance(json.loads(text), dict) for text in table["params"])

    choice = pd.read_csv(folder / "tables" / "which-method-to-use.csv")
    assert list(choice["Use"]) == ["As an estimate", "As a test", "As a loss"] and "–" not in set(choice["For"])
    for kind, endings in {"figures": ("png", "pdf"), "tables": ("tex", "csv")}.items():
        one, other = ({path.stem for path in (folder / kind).glob(f"*.{ending}")} for ending in endings)
        assert len(one) > 10 and one == other
    text = re.sub(
        r"(?s)<style>.*</style>|<[^>]*>|\b[0-9a-f]{7,}\b", " ", (folder / "report.html").read_text(encoding="utf-8")
    )
    assert re.findall(r"\d(?:\.\d+)?e[+-]?\d+", text) == []

    assert "; 0 to run" in depbench(*arguments, "--dry-run").stdout
    assert "; 0 to run" in depbench(*arguments, "--estimator", "hsic", "--dry-run").stdout


def test_quick_has_auto_in_each_use_and_the_image_pipelines_on_request():
    def kinds(method, **named):
        return {cell.kind for cell in plan(Request("quick", **named)).cells if cell.method == method}

    assert kinds("auto") == {"accuracy", "test-rates", "erasure", "fairness"}
    assert kinds("dsf-h") == set()
    assert kinds("dsf-h", estimators=("dsf-h",)) == kinds("dsf-h", tasks=("digits-rot",)) == {"dsf"}
    assert kinds("classifier", tasks=("rotated-digits",)) == {"diva"}


def test_a_users_own_estimator_runs_and_its_failures_give_status_1(depbench, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ESTIMATOR)
    result = depbench("run", "gaussian", "--preset", "smoke", "--estimator", "Mine=mine:Pearson", "--out", "o")
    assert result.returncode == 1 and "4 cells ok, 0 skipped, 4 failed" in result.stdout, result.stderr
    page = (tmp_path / "o" / "report.html").read_text(encoding="utf-8")
    assert 'class="method own">Mine<' in page and "&lt;b&gt;too few" in page


def test_fairness_runs_on_every_real_data_set(depbench, real_data, tmp_path, monkeypatch):
    monkeypatch.setattr("depbench.downstream.fairness.pipeline.leak", lambda *_: {})  # The probes have their own tests.
    methods = [part for name in ("chi2-mc", "fairlearn") for part in ("--estimator", name)]
    data = os.path.abspath(os.environ["DEPBENCH_DATA"]) if "DEPBENCH_DATA" in os.environ else ""  # noqa: PTH100
    result = depbench("run", "fairness", "--preset", "smoke", "--out", "o", *methods, DEPBENCH_DATA=data)
    assert result.returncode == 0, result.stderr
    table = pd.read_csv(tmp_path / "o" / "results.csv")
    assert set(table.loc[table["metric"] == "audit_chi2", "task"]) == {"adult", "compas", "german", "drug", "crime"}
    assert table.loc[table["status"] == "skipped", ["task", "method"]].values.tolist() == [["crime", "fairlearn"]] * 2


def test_dsf_runs_every_method_on_a_users_own_images(depbench, tmp_path, r):
    (tmp_path / "cats").mkdir()
    for number in range(60):
        Image.fromarray(r.integers(256, size=(20, 24, 3), dtype="uint8")).save(tmp_path / "cats" / f"{number}.png")
    rows = [f"{number}.png,{number % 2},{['$dim_', '_<b>'][number // 30]}" for number in range(60)]
    (tmp_path / "cats" / "labels.csv").write_text("\n".join(["file,y,s", *rows]))
    result = depbench("run", "dsf", "--preset", "smoke", "--images", "cats", "--out", "o", DEPBENCH_DATA="none")
    assert result.returncode == 0 and "11 cells ok" in result.stdout, result.stderr
    table = pd.read_csv(tmp_path / "o" / "results.csv")
    assert set(table.loc[table["metric"] == "s_accuracy_mean_code", "method"]) == set(dsf.METHODS)
    assert (tmp_path / "o" / "figures" / "dsf-tsne-images.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "quik"), "Did you mean 'quick'"),
        (("run", "fairness"), "adult.data is missing"),
        (("report", "nowhere"), "no depbench results"),
    ],
)
def test_bad_input_gives_status_2_and_writes_nothing(depbench, tmp_path, arguments, message):
    result = depbench(*arguments, DEPBENCH_DATA=str(tmp_path / "none"))
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("suite", "preset"), [(name, preset) for name in SUITES for preset in SUITES[name].presets])
def test_every_plan_has_distinct_cells_of_the_kinds_that_its_suite_declares(suite, preset):
    cells = plan(Request(suite, preset)).cells
    assert {cell.kind for cell in cells} <= set(SUITES[suite].kinds) and SUITES[suite].name == suite
    assert len({cell.key for cell in cells}) == len(cells) > 0


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (Request("quick", "fast"), "preset"),
        (Request("quick", device="cuda:99"), "CUDA"),
        (Request("gaussian", estimators=("hsc",)), "Did you mean 'hsic'"),
        (Request("gaussian", estimators=("no_such_module:Thing",)), "Cannot load"),
        (Request("fairness", estimators=("pathlib:Path",)), "depbench.Penalty"),
        (Request("fairness", tasks=("adlt",)), "Did you mean 'adult'"),
        (Request("dsf", tasks=("mnist",)), "Did you mean 'mnist-rot'"),
        (Request("dsf", labels=Path("labels.csv")), "--labels needs --images"),
        (Request("dsf", images=Path("nowhere")), "nowhere is not a folder"),
        (Request("quick", images=Path("nowhere")), "for the suite dsf"),
    ],
)
def test_bad_requests_are_refused(request_, message):
    with pytest.raises(InputError, match=message):
        plan(request_)


def test_dsf_takes_any_penalty_and_names_a_missing_data_set(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    work = plan(Request("dsf", estimators=("echo", "hsic", "cai"), tasks=("chairs",)))
    found = {cell.method: cell.params.get("penalty") for cell in work.cells}
    assert found == {"none": None, "cai": None, "dsf-echo": "echo", "dsf-h": "hsic"}
    with pytest.raises(InputError, match="chairs is missing"):
        work.check()


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_no_dsf_baseline_has_fewer_settings_or_steps(preset):
    cells = [cell for cell in plan(Request("dsf", preset, tasks=("mnist-rot",))).cells if cell.method != "none"]
    counts = pd.Series([cell.method for cell in cells]).value_counts()
    assert counts[["vfae", "cai", "cvib", "uai"]].min() == counts.max()
    assert len({json.dumps(cell.params["budget"]) for cell in cells}) == 1
