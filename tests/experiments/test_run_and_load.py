"""depbench.run and depbench.load, with a user's own estimators and tasks."""

import math
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import depbench
from depbench import load, run
from depbench.cli.main import app
from depbench.experiments import staleness
from depbench.experiments.loading import cell_table
from depbench.harness import workers
from depbench.harness.cells import Alias
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.harness.workers import execute
from depbench.suites.problems import Problem
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request

OWN = """
import math
import numpy as np
import depbench

class Gamma:
    def __init__(self, shape=1.0):
        self.shape = shape

    def sample(self, n, seed):
        x, noise = np.random.default_rng(seed).gamma(self.shape, size=(2, n, 1))
        return x, x + noise

    def truth(self, measure):
        return {"mi": 0.25, "chi2": 4.0}.get(measure)

class Broken(Gamma):
    def sample(self, n, seed):
        return np.zeros(n)

def bare(x, y, cosine=0.5, size=1):
    return cosine

def other_measure(x, y):
    return depbench.Estimate(1.0, "chi2")

def xi(x: np.ndarray, y: np.ndarray):
    ranks = y[np.argsort(x[:, 0]), 0].argsort().argsort()
    return 1 - 3 * np.abs(np.diff(ranks)).sum() / (len(ranks) ** 2 - 1)

xi.measure = "xi"

def not_a_number(x, y):
    return math.nan

def infinite(x, y):
    return -math.inf

def refuses(x: np.ndarray, y):
    raise depbench.UnsupportedError("Not for me.")
"""

SCRIPT = """
import depbench, own_things
print("once")
methods = {"cca": "cca", "My method": own_things.bare}
folder = depbench.run("tasks", "smoke", estimators=methods, tasks=[own_things.Gamma], jobs=1)
print(folder.as_posix(), depbench.load(folder)[["task", "method", "status", "truth"]].values.tolist())
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with the user's module."""
    (tmp_path / "own_things.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("own_things", None)


@pytest.fixture
def quickly(here, monkeypatch):
    """Cells run in this process, and no report is drawn."""
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *others: execute(cell))
    monkeypatch.setattr("depbench.experiments.running.write_report", lambda *_: None)
    return lambda *arguments, **options: load(run(*arguments, **{"jobs": 1, "quiet": True} | options))


@pytest.mark.slow
def test_a_script_needs_no_main_guard(here):
    (here / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    rows = [["own_things:Gamma", method, "ok", 0.25] for method in ("cca", "own_things:bare")]
    assert done.stdout == f"once\nruns/tasks {rows}\n", done.stderr
    page = (here / "runs" / "tasks" / "report.html").read_text(encoding="utf-8")
    assert "own_things:Gamma" in page and "Where My method breaks" in page and "own_things:bare" not in page


def test_a_new_label_costs_no_rerun_and_outlives_a_merge(quickly, here):
    quickly("tasks", "smoke", estimators="own_things:bare", tasks="own_things:Gamma", out="first")
    arguments = ["run", "tasks", "--preset", "smoke", "--task", "own_things:Gamma", "--out", "first"]
    assert " 0 to run" in CliRunner().invoke(app, [*arguments, "--estimator", "k=3 =own_things:bare"]).stderr
    merge([Store(here / "first")], Store(here / "both"))
    assert Store(here / "both").load().aliases == (Alias("own_things:bare", "k=3"),)


def test_a_file_labels_each_point_of_a_grid(here):
    text = 'tasks = ["cross"]\nestimators = [{name = "ksg", label = "Near", grid = {neighbours = [3, 5]}}, %s]'
    (here / "mine.toml").write_text(text % '"ksg"')
    expected = [Alias("ksg", "Near", {"neighbours": count}, ("neighbours",)) for count in (3, 5)]
    assert plan(Request("mine.toml")).aliases == expected
    for label, message in (('"Near"', r"estimators\[2\].label: estimators\[1\] has"), ("3", "must be text")):
        (here / "mine.toml").write_text(text % f'{{name = "cca", label = {label}}}')
        with pytest.raises(depbench.InputError, match=message):
            plan(Request("mine.toml"))


def test_an_own_task_is_built_with_its_parameters(here):
    sys.path.append(str(here))
    assert depbench.task("own_things:Gamma", shape=2).sample(5000, 0)[0].mean() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tasks": "own_things:Gama"}, "Cannot load"),
        ({"tasks": "own_things:math"}, "is not a task"),
        ({"tasks": "own_things:Broken"}, r"must return \(x, y\)"),
        ({"tasks": "asinh-own_things:Gamma"}, "is for built-in tasks"),
        ({"tasks": "cros"}, "Did you mean 'cross'"),
        ({"suite": "fairness", "tasks": "own_things:Gamma"}, "cannot run your task"),
        ({"estimators": [lambda x, y: 0]}, "Worker processes cannot import"),
        ({"estimators": ["__main__:f"]}, "Worker processes cannot import"),
        ({"estimators": {"ksg": "own_things:bare"}}, "already stands for another method"),
        ({"estimators": ["A=own_things:bare", "A=own_things:refuses"]}, "already stands for another method"),
        ({"estimators": ["A=own_things:bare", "B=own_things:bare"]}, "has two labels"),
        ({"estimators": "=own_things:bare"}, "1 to 40 characters"),
        ({"estimators": "Mine=ksg"}, "ksg is built in"),
        ({"jobs": 0}, "jobs must be"),
        ({"seeds": 10**6}, "above the limit of 10,000"),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(here, arguments, message):
    with pytest.raises(depbench.InputError, match=message):
        run(**{"suite": "tasks", "preset": "smoke"} | arguments)
    assert not (here / "runs").exists()


@pytest.mark.parametrize("suite", ["gaussian", "tasks"])
def test_a_plug_in_is_scored_for_what_it_returns(quickly, suite):
    names = [f"own_things:{name}" for name in ("bare", "other_measure", "not_a_number")]
    with pytest.warns(depbench.DepbenchWarning, match="cells failed. Most often: NaN in place of estimate"):
        cells = quickly(suite, "smoke", estimators=[*names, "hsic"], tasks="own_things:Gamma", seeds=1)
    bare, other, nan = (cells[cells["method"] == name].iloc[0] for name in names)
    assert (bare["measure"], bare["truth"]) == ("mi", 0.25) and math.isnan(bare["reliable"])
    assert (other["measure"], other["truth"], other["reliable"]) == ("chi2", 4.0, 1)
    assert nan["status"] == "failed" and math.isnan(nan["estimate"])
    assert set(cells.loc[cells["method"] == "hsic", "note"]) == {"This task does not know its hsic."}


@pytest.mark.parametrize("name", ["cross-0.9", "1v1-normal-0.75"])
def test_a_record_holds_what_estimate_returns(quickly, name):
    (cell,) = quickly("tasks", "smoke", estimators="cca", tasks=name).query("kind == 'accuracy'").itertuples()
    problem = Problem(name)
    rows = problem.build().sample(cell.size, problem.seed(0, "data"))
    result = depbench.estimate("cca", *rows, seed=problem.seed(0, "estimator"))
    assert (cell.estimate, (cell.low, cell.high), cell.reliable) == (result.value, result.interval, result.reliable)


def test_a_coefficient_without_a_truth_is_stored_beside_the_true_mi(quickly):
    names = ["1v1-additive-0.1", "1v1-additive-0.75", "independent-student-identity-2-2-1"]
    cells = quickly("tasks", "smoke", estimators="own_things:xi", tasks=names).query("kind == 'coefficient'")
    assert list(cells.sort_values("estimate", ascending=False)["task"]) == names
    assert list(cells["true_mi"]) == pytest.approx([depbench.task(name).truth("mi") for name in cells["task"]])


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("seeds", [1, 3])
def test_every_cell_gets_the_seeds_that_are_asked_for(suite, seeds):
    cells = plan(Request(suite, "smoke", seeds=seeds)).cells
    by_setting = defaultdict(list)
    for cell in cells:
        params = {name: value for name, value in cell.params.items() if name != "audit"}  # Of the first split alone.
        by_setting[replace(cell, seed=0, params=params).key].append(cell.seed)
    assert {tuple(sorted(found)) for found in by_setting.values()} == {tuple(range(seeds))}


@pytest.mark.parametrize(("suite", "task"), [("dsf", "digits-rot"), ("diva", "rotated-digits")])
def test_a_search_gives_those_seeds_to_its_winners(suite, task):
    work = plan(Request(suite, estimators=["hsic"], tasks=[task], seeds=7))
    metrics = {"validation_merit": 0.9, "validation_balanced_accuracy": 0.9}
    records = [{"key": cell.key, "task": task, "method": cell.method, "metrics": metrics} for cell in work.cells]
    later = work.sequel.choose(records)
    assert {cell.seed for cell in work.cells} == {0} and {cell.seed for cell in later} == set(range(1, 7))
    assert len(later) == work.sequel.count


def test_load_adds_the_stored_baselines_of_the_same_problems(quickly, here, root):
    own = quickly("tasks", estimators="own_things:bare", tasks="1v1-normal-0.75", seeds=1)
    cells = load(here / "runs" / "tasks", published=True)
    everything = load(root / "results" / "tasks").query("task == '1v1-normal-0.75' and seed == 0")
    assert list(cells.loc[~cells["published"], "method"]) == list(own["method"]) == ["own_things:bare"]
    assert sorted(cells.loc[cells["published"], "estimate"].dropna()) == sorted(everything["estimate"].dropna())
    assert cells["published"].sum() == len(everything) > 10


def test_a_dry_run_is_short_and_adds_up_the_published_times(here, root):
    records = [
        record for record in Store(root / "results" / "gaussian").load().records if record["method"] == "chi2-mc"
    ]
    seeds = len({record["seed"] for record in records})
    said = CliRunner().invoke(app, f"run gaussian --estimator chi2-mc --seeds {seeds} --jobs 1 --dry-run").stdout
    seconds = sum(record["elapsed"] for record in records)
    minutes = int(re.search(r"about (\d+) minutes", said)[1])
    assert (
        len(said.splitlines()) == 3 and minutes == pytest.approx(seconds / 60, abs=1) and not (here / "runs").exists()
    )


def test_the_time_left_is_never_nothing_while_cells_remain(here, monkeypatch, capsys):
    monkeypatch.setattr(workers.Worker, "run", lambda _, cell, *others: execute(cell))
    monkeypatch.setattr("depbench.experiments.running.write_report", lambda *_: None)
    monkeypatch.setattr("depbench.experiments.running._LOG_SECONDS", 0)
    run("tasks", "smoke", estimators="own_things:bare", tasks="1v1-normal-0.75", seeds=3, jobs=1)
    times = re.findall(r"cells, (\S+) left", capsys.readouterr().err)
    assert [time == "0:00:00" for time in times] == [False, False, True]


def test_an_infinite_estimate_fails_its_cell(quickly):
    with pytest.warns(depbench.DepbenchWarning, match="Infinity in place of estimate"):
        cells = quickly("tasks", "smoke", estimators=["own_things:infinite", "cca"], tasks="cross-0.9")
    assert dict(cells[["method", "status"]].values) == {"cca": "ok", "own_things:infinite": "failed"}


def test_a_run_that_skips_every_cell_is_no_success(quickly, here):
    (here / "s.toml").write_text("seeds = 1\nrows = 50\ntasks = ['cross']\nestimators = ['own_things:refuses']")
    result = CliRunner().invoke(app, ["run", "s.toml", "--jobs", "1"])
    assert result.exit_code == 1 and "Every cell was skipped" in result.output and "Not for me." in result.output
    with pytest.warns(depbench.DepbenchWarning, match="Every cell was skipped"):
        quickly(here / "s.toml")


def test_options_and_parameters_are_columns_and_none_is_lost(quickly, here):
    tasks = "tasks = [{name = 'own_things:Gamma', grid = {shape = [1, 2]}}]"
    estimators = "estimators = [{name = 'own_things:bare', options = {cosine = 0.3, size = 7}}]"
    (here / "s.toml").write_text(f"seeds = 1\nrows = 50\n{tasks}\n{estimators}")
    cells = quickly("s.toml")
    assert list(cells.columns[:5]) == ["kind", "task", "method", "seed", "status"]
    shown = cells[["shape", "cosine", "size", "options.size", "estimate"]]
    assert shown.values.tolist() == [[1, 0.3, 50, 7, 0.3], [2, 0.3, 50, 7, 0.3]]


NAMED = st.lists(st.sampled_from(["seed", "rho", "note", "options.rho", "metrics.seed", "size"]), unique=True)


@given(st.lists(st.tuples(NAMED, NAMED, NAMED, NAMED), min_size=1, max_size=3))
def test_any_clash_of_names_keeps_every_value(cells):
    numbers, records = iter(range(100, 1000)), []
    for names in cells:
        params, parameters, options, metrics = ({name: next(numbers) for name in each} for each in names)
        record = {"seed": 0, "notes": [], "labels": {}, "metrics": metrics, "hardware": {}}
        records.append(record | {"params": params | {"parameters": parameters, "options": options}})
    table = cell_table(records)
    assert table.columns.is_unique and list(table["seed"]) == [0] * len(cells)
    values = [value for value in table.to_numpy().ravel() if isinstance(value, int | float) and value >= 100]
    assert sorted(values) == list(range(100, next(numbers)))


def test_a_released_folder_loads_with_a_row_for_each_cell(root):
    cells = load(root / "tests" / "fixtures" / "results-1")
    assert cells["kind"].value_counts().to_dict() == {"truth": 16, "fairness": 2}
    assert cells.loc[cells["kind"] == "fairness", "lambda"].tolist() == [0, 1]


def test_an_edit_between_two_calls_makes_the_edited_method_stale(quickly, here):
    def codes():
        quickly("tasks", "smoke", estimators=["cca", "own_things:bare"], tasks="cross", out="o", device="cpu:0")
        records = Store(here / "o").load().records
        assert {record["device"] for record in records} == {"cpu"}
        return [record["code"] for record in records]

    before = codes()
    (here / "own_things.py").write_text(OWN.replace("0.5", "0.75"))
    after = codes()
    assert before[0] == after[0] and before[1] != after[1]


def test_cpu_0_is_the_cpu():
    request = Request("quick", "smoke")
    assert plan(replace(request, device="cpu:0")).cells == plan(request).cells
    assert plan(replace(request, device="cpu:0", on_cluster=True)).cells == plan(request).cells


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 1000000", "seeds is 1,000,000, which is above the limit of 10,000"),
        ("rows = 10000000000", "above the limit of 10,000,000"),
        ("tests = {permutations = 1000000000}", "above the limit of 1,000,000"),
        ("estimators = [{name = 'ksg', grid = {a = ALL, b = ALL, c = ALL}}]", "5,000,000 cells"),
    ],
)
def test_too_much_is_refused_before_torch_is_imported(here, text, message):
    (here / "s.toml").write_text("tasks = ['cross']\n" + text.replace("ALL", str(list(range(100)))))
    code = "import sys; sys.modules['torch'] = None; from depbench.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "run", "s.toml"], capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and not (here / "runs").exists(), done.stderr


def test_a_task_refuses_what_would_not_fit_in_memory():
    with pytest.raises(depbench.InputError, match="above the limit"):
        depbench.task("gaussian", dim=10**6)
    with pytest.raises(depbench.InputError, match="above the limit"):
        depbench.task("cross").sample(10**10)


def test_the_publishing_check_tells_todays_records_from_older_ones(quickly, here, root, capsys):
    assert staleness.main(here / "results") == 1
    quickly("tasks", "smoke", estimators="cca", tasks="1v1-bimodal-0.75", out="results/tasks")
    assert staleness.main(here / "results") == 0
    shutil.copytree(root / "tests" / "fixtures" / "results-1", here / "results" / "old")
    assert staleness.main(here / "results") == 1 and "18 of 18 records are stale" in capsys.readouterr().out

    old = Store(here / "results" / "old")
    on_gpu = old.load().records[0] | {"device": "cuda"}
    old.add(on_gpu | {"hardware": on_gpu["hardware"] | {"gpu": "H100"}})
    assert (
        staleness.main(here / "results") == 0 and "18 of those are from a machine with a GPU" in capsys.readouterr().out
    )
