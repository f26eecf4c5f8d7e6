"""The cells of tasks, penalties and a user's TOML file, run in this process."""

import re
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import depbench
from depbench.core.randomness import Random
from depbench.harness.workers import execute
from depbench.suites.penalties.runners import gradient_scores
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.tasks import encoder

OWN = """
import torch

def squared(x, y):
    return -0.5 * torch.log1p(-(torch.corrcoef(torch.cat([x[:, :1], y[:, :1]], 1).T)[0, 1] ** 2))
"""
WITH_A_MODEL = """
import depbench

def guess(x, y):
    return depbench.Estimate(0.1, "mi", details={"model": "a coin"})
"""
WITHOUT_A_PVALUE = """
import depbench
from depbench.estimators.testing.direct import DirectTest

class Broken(DirectTest):
    def test(self, data, layout, random):
        return depbench.TestResult(0.0, float("nan"), 0)
"""


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def one(suite, method, task, preset="cpu", changes=None, **wanted):
    cells = plan(Request(suite, preset, estimators=[method], tasks=[task])).cells
    cell = next(c for c in cells if c.method == method and wanted.items() <= c.params.items())
    return execute(replace(cell, params=cell.params | (changes or {})))


@pytest.mark.parametrize("suite", ["tasks", "penalties"])
def test_every_seed_is_a_whole_run(suite):
    cells = plan(Request(suite)).cells
    assert len({cell.key for cell in cells}) == len(cells)
    assert set(Counter(replace(cell, seed=0).key for cell in cells).values()) == {8}
    assert 8 * len(plan(Request(suite, seeds=1)).cells) == len(cells)


def test_an_estimate_is_scored_against_its_own_measure():
    found = one("tasks", "ksg", "half_cube-1v1-normal-0.75")["metrics"]
    assert found["truth"] == pytest.approx(0.4133, abs=1e-4) and found["estimate"] == pytest.approx(0.41, abs=0.04)
    assert one("tasks", "chi2-kde", "student-identity-1-1-1", changes={"size": 300})["metrics"]["truth"] == "inf"
    assert one("tasks", "hsic", "spiral-multinormal-sparse-3-3-2-2.0")["status"] == "skipped"


def test_a_record_says_which_model_answered(tmp_path):
    (tmp_path / "own_model.py").write_text(WITH_A_MODEL)
    sys.path.append(str(tmp_path))
    for suite, task in (("tasks", "cross-0.7"), ("gaussian", "gaussian"), ("hard", "hard-ring-1")):
        assert one(suite, "own_model:guess", task, changes={"size": 50})["labels"]["model"] == "a coin"
        assert one(suite, "cca", task, changes={"size": 50})["labels"]["model"] == "own"


def test_a_test_that_gives_no_pvalue_fails_its_cell(tmp_path):
    (tmp_path / "own_nan.py").write_text(WITHOUT_A_PVALUE)
    sys.path.append(str(tmp_path))
    assert one("tasks", "own_nan:Broken", "cross-0.7", use="rejections")["status"] == "failed"
    assert one("tests", "own_nan:Broken", "linear")["status"] == "failed"


@pytest.mark.parametrize(("permutations", "level"), [(19, 0.05), (39, 0.2), (9, 0.05)])
def test_a_test_that_stops_early_decides_as_the_whole_one_does(permutations, level):
    decisions = []
    for seed in range(30):
        rows = depbench.task("gaussian", rho=0.3).sample(40, seed)
        whole, stopped = (
            depbench.independence_test("cca", *rows, permutations=permutations, seed=seed, stop_above=stop).pvalue
            for stop in (None, level)
        )
        assert (stopped <= level) == (whole <= level)
        decisions.append(whole <= level)
    assert set(decisions) == ({False} if permutations == 9 else {False, True})


def test_tests_keep_their_level_and_have_power():
    null = one("tasks", "cca", "confounded-strata", use="rejections")["metrics"]
    assert null["independent"] and 1 <= null["rejected"] <= 11  # Of 100.
    other = one("tasks", "cca", "flipped-strata", changes={"repeats": 20}, use="rejections")["metrics"]
    assert not other["independent"] and other["rejected"] >= 14


@pytest.mark.parametrize("dim", [1, 4])
def test_the_encoders_truths_match_a_large_batch(dim):
    weights, batch = encoder.weights_with(0.6, dim, Random(0)), encoder.draw(3000, dim, Random(1))
    code = batch.code(weights)
    assert float(encoder.dependence(weights, "chi2")) == pytest.approx(0.36 / 0.64)
    for name, measure in (("cca", "mi"), ("hsic", "hsic"), ("dcor", "dcor")):
        reading = float(depbench.penalty(name)(code, batch.s))
        assert reading == pytest.approx(float(encoder.dependence(weights, measure)), rel=0.15)
    residual = np.linalg.lstsq(code.numpy(), batch.target[:, 0].numpy())[1][0] / 3000
    assert float(encoder.task_loss(weights)) == pytest.approx(residual, rel=0.1)
    assert float(encoder.dependence(encoder.best_weights(dim, independent=True), "mi")) == 0


@pytest.mark.parametrize("measure", ["chi2", "mi", "hsic", "dcor"])
def test_true_gradients_match_finite_differences(measure):
    weights, step = encoder.weights_with(0.5, 4, Random(0)).requires_grad_(), 1e-4 * Random(1).normal(4, 8)
    (gradient,) = torch.autograd.grad(encoder.dependence(weights, measure), weights)
    low, high = (float(encoder.dependence(weights.detach() + sign * step, measure)) for sign in (-1, 1))
    assert float((gradient * step).sum()) == pytest.approx((high - low) / 2, rel=0.01)


@pytest.mark.parametrize(("gain", "noise"), [(0.2, 0.5), (1, 0.05), (3, 0.3)])
def test_gradient_scores_recover_a_known_gain_and_noise(gain, noise):
    truth = torch.tensor([3.0, 0.0, 4.0], dtype=torch.float64)
    found = gradient_scores(gain * truth + noise * Random(0).normal(4000, 3), truth)
    assert (found["gain"], found["squared_bias"]) == pytest.approx((gain, (gain - 1) ** 2), abs=0.02)
    assert found["variance"] == pytest.approx(3 * noise**2 / 25, rel=0.05)


def test_a_users_function_runs_in_both_suites(tmp_path):
    (tmp_path / "own_squared.py").write_text(OWN)
    sys.path.append(str(tmp_path))
    name = "own_squared:squared"
    assert one("tasks", name, "1v1-normal-0.75")["metrics"]["estimate"] == pytest.approx(0.4133, abs=0.03)
    found = one("penalties", name, "gradient", rho=0.5, batch=512)["metrics"]
    assert found["cosine"] > 0.95 and found["gain"] == pytest.approx(1, abs=0.1)
    plain = one("penalties", name, "gaming", changes={"steps": 100, "lambda": 0.0})["metrics"]
    fair = one("penalties", name, "gaming", changes={"steps": 100, "lambda": 30.0})["metrics"]
    assert fair["true_mi"] < 0.1 * plain["true_mi"] and plain["task_loss"] < fair["task_loss"] < fair["fair_loss"] + 0.1
    assert plain["reading"] == pytest.approx(plain["true_value"], abs=0.02)


def test_a_penalty_that_sees_one_column_is_caught_being_gamed(tmp_path):
    (tmp_path / "own_blind.py").write_text(OWN)
    sys.path.append(str(tmp_path))
    found = one("penalties", "own_blind:squared", "gaming", changes={"steps": 100, "lambda": 30.0}, code_dim=4)
    assert found["metrics"]["reading"] < 0.02 and found["metrics"]["true_value"] > 0.1


@pytest.fixture
def example(root, tmp_path):
    text = (root / "docs" / "how-to" / "run-suites.md").read_text(encoding="utf-8")
    for name, body in re.findall(r"```\w+\n# ([\w-]+\.\w+).*?\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(body)
    return tmp_path / "my-suite.toml", text


def test_the_documented_suite_runs(example):
    work = plan(Request(str(example[0])))
    assert work.suite == "my-suite.toml" and len(work.cells) == 3 * 3 * 2 * (2 + 1)
    results = [(cell, execute(cell)) for cell in work.cells if cell.seed == 0]
    assert {result["status"] for _, result in results} == {"ok"}
    own = [r["metrics"] for cell, r in results if cell.task == "my_tasks:LogNormal" and cell.params["size"] == 1000]
    assert [found["estimate"] for found in own] == pytest.approx([0.5 * np.log(2)] * 3, abs=0.08)
    assert {cell.method for cell in plan(Request(str(example[0]), estimators=["cca"])).cells} == {"cca"}


def test_the_documented_mistake_reads_as_shown(example, monkeypatch):
    path, text = example
    path.write_text(path.read_text().replace("0.6]", "1.5]"))
    monkeypatch.chdir(path.parent)
    with pytest.raises(depbench.InputError) as caught:
        plan(Request(path.name))
    assert f"error: {caught.value}\n" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "seed: Unknown key 'seed'. Did you mean 'seeds'"),
        ("seeds = 0", "seeds must be a whole number"),
        ("rows = [100, 'many']", "rows must be a whole number"),
        ("rows = []", "rows must be a whole number"),
        ("", "tasks must be a list"),
        ("[tasks]\nname = 'cross'", "tasks must be a list"),
        ("tasks = ['cross', 3]", "tasks[2] must be a table"),
        ("tasks = ['cross', 'gausian']", "tasks[2].name: Unknown task 'gausian'"),
        ("tasks = [{grid = {}}]", "tasks[1].name must be given"),
        ("tasks = [{name = 'cross', rho = 0.5}]", "tasks[1].rho: Unknown key"),
        ("tasks = [{name = 'cross', grid = {rho = 0.5}}]", "tasks[1].grid.rho must be a list"),
        ("tasks = [{name = 'cross', parameters = {roh = 0.5}}]", "tasks[1].parameters.roh: Unknown"),
        ("tasks = [{name = 'cross', parameters = {rho = 2020-01-01}}]", "tasks[1].parameters.rho: "),
        ("tasks = [{name = 'cross', parameters = {rho = 0.1}, grid = {rho = [0.2]}}]", "is also set"),
        ("tasks = ['pathlib:Path']", "tasks[1].name: pathlib:Path is not a task"),
        ("tasks = ['cross']\nestimators = ['hsik']", "estimators[1].name: Unknown estimator"),
        ("tasks = ['cross']\nestimators = [{name = 'hsic', grid = {bandwidth = [1, -1]}}]", "[1].grid.bandwidth: "),
        ("tasks = ['cross']\n[tests]\npermutations = 9", "tests.permutations must be a whole number of at least 19"),
        ("rows = 10000000\ntasks = ['multinormal-dense-50-50-0.5']", "1,000,000,000 numbers in one sample"),
        ("tasks = [", "is not valid TOML"),
        (None, "Cannot read"),
    ],
)
def test_a_mistake_is_named_with_its_key(text, message, tmp_path):
    if text is not None:
        (tmp_path / "s.toml").write_text(text)
    with pytest.raises(depbench.InputError, match=re.escape(message)):
        plan(Request(str(tmp_path / "s.toml")))
