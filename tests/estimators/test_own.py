"""A user's own methods, as the manual gives them, and the conformance suite."""

import dataclasses
import re
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app
from depbench.estimators import registry
from depbench.harness.workers import Worker
from depbench.suites.registry import plan
from depbench.suites.selection import Request


def examples(root, page):
    return re.findall(r"```python\n(.*?)```", (root / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def folder(root, tmp_path, monkeypatch):
    """The page's modules, and a package that declares one of them."""
    for source in examples(root, "how-to/benchmark-your-method.md"):
        (tmp_path / source.split()[1]).write_text(source, encoding="utf-8")
    (info := tmp_path / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[depbench.estimators]\nlinear = my_method:linear\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("my_method", "my_classes"):
        sys.modules.pop(name, None)


def test_the_pages_examples_pass(folder):
    names = ["my_method:linear", "linear", "my_classes:Pearson", "my_classes:Covariance"]
    result = CliRunner().invoke(app, ["check", *names])
    assert result.exit_code == 0 and "47 passed, 1 skipped, 0 failed" in result.output


@pytest.mark.parametrize("suite", ["gaussian", "timing", "fairness", "dsf", "diva", "quick"])
@pytest.mark.parametrize("name", ["my_method:linear", "linear", "cca"])
def test_a_named_method_gets_cells_that_know_its_code(folder, suite, name):
    cells = plan(Request(suite, "smoke", estimators=(name,))).cells
    own = [cell for cell in cells if cell.method not in ("none", "classifier", "floor")]
    home = "depbench.estimators.cca." if name == "cca" else "my_method:"
    assert own and all(cell.code and all(path.startswith(home) for path in cell.code) for cell in own)
    assert any("cca" in cell.method for cell in plan(Request(suite, "smoke")).cells) == (suite in ("timing", "quick"))


@pytest.mark.slow
def test_an_entry_point_runs_in_a_worker(folder):
    cell, worker = plan(Request("gaussian", "smoke", estimators=("linear",))).cells[-1], Worker()
    try:
        metrics = worker.run(cell, 120)["metrics"]
    finally:
        worker.close()
    assert metrics["estimate"] == pytest.approx(metrics["truth"], rel=0.1)


def on_arrays(x, y, power=2):
    return np.corrcoef(x.astype(float).T, y.T)[0, 1] ** power


def test_a_numpy_function_is_an_estimator_and_no_penalty(r):
    x, y = r.normal(size=(2, 100))
    assert depbench.estimate(on_arrays, x, x + y, power=1).value == pytest.approx(np.corrcoef(x, x + y)[0, 1])
    assert depbench.independence_test(on_arrays, x, x + y, permutations=19).pvalue == 0.05
    for call, message in [
        (lambda: depbench.penalty(on_arrays), "is no penalty"),
        (lambda: depbench.penalty("ksg"), "no gradient"),
        (lambda: depbench.estimate(on_arrays, x, y, powr=1), "Did you mean 'power'"),
        (lambda: depbench.estimate(on_arrays, x, y, x * y), "no argument z"),
        (lambda: depbench.estimate(lambda x: 0, x, y), r"f\(x, y\)"),
        (lambda: depbench.estimate(lambda x, y: x, x, y), "one number"),
        (lambda: depbench.estimate("math:pi", x, y), "not a function"),
        (lambda: depbench.estimate(x, y, "hsic"), "first argument must name the estimator.*ndarray"),
        (lambda: plan(Request("fairness", estimators=("ksg",))), "as a penalty"),
    ]:
        with pytest.raises(depbench.InputError, match=message):
            call()


# Checks of behaviour need no precision.
QUICK = {
    "chi2-mc": {"samples": 64},
    "chi2-quad": {"samples": 64, "nodes": 16},
    "mine": {"steps": 10},
    **{name: {"steps": 1} for name in ("nwj", "infonce", "smile", "club")},
}


@pytest.mark.parametrize("name", registry.ESTIMATORS)
def test_every_built_in_conforms(name):
    results = depbench.check(registry.estimator(name, **QUICK.get(name, {})))
    if name in registry.PENALTIES:
        results += depbench.check(depbench.penalty(name))
    assert [result for result in results if result.status != "passed"] == []


def squared(x, y):
    return ((x - x.mean()) * (y - y.double().mean().to(x))).mean().square()


@dataclasses.dataclass(frozen=True)
class Faulty(depbench.Estimator):
    fault: str = ""

    def from_samples(self, data, random):
        if data.z.width and self.fault != "conditioning":
            raise depbench.UnsupportedError("No z.")
        x, y = data.x.columns(), data.y.columns()
        faults = {
            "seeding": lambda: 1e-6 * torch.rand(()),
            "unchanged_inputs": lambda: 0 * data.x.continuous.mul_(2).sum(),
            "dtypes": lambda: x.dtype == torch.float32,
            "independence": lambda: 1,
            "awkward_inputs": lambda: 0 * x[10, 0],
        }
        value = float(squared(x, y) + faults.get(self.fault, int)())
        return depbench.Estimate(value, "chi2" if self.fault == "result" else "mi")


class FaultyPenalty(depbench.Penalty):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.updates = fault, 0

    def update(self, code, s, z=None):
        self.updates += 1
        if self.fault == "gradient_isolation" and code.requires_grad:
            code.sum().backward(retain_graph=True)

    def score(self, stratum):
        code, value = stratum.code, squared(stratum.code, stratum.s)
        faults = {
            "result": lambda: value.detach(),
            "seeding": lambda: value + 1e-6 * torch.rand(()),
            "unchanged_inputs": lambda: value + 0 * code.mul_(2).sum(),
            "dtypes": lambda: value + (code.dtype == torch.float64),
            "independence": lambda: value + 1,
            "awkward_batches": lambda: value / code.var(),
            "gradient": lambda: 2 * value.detach() - value,
            "state_dict": lambda: value * self.updates,
        }
        return faults.get(self.fault, lambda: value)()


SHARED_CHECKS = ["result", "seeding", "unchanged-inputs", "dtypes", "independence"]


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (Faulty, [*SHARED_CHECKS, "conditioning", "awkward-inputs"]),
        (FaultyPenalty, [*SHARED_CHECKS, "awkward-batches", "gradient", "gradient-isolation", "state-dict"]),
    ],
)
def test_each_check_fails_on_its_own_fault(make, names):
    def statuses(fault):
        return {result.name: result.status for result in depbench.check(make(fault.replace("-", "_")))}

    assert list(statuses("")) == names and "failed" not in statuses("").values()
    assert [name for name in names if statuses(name)[name] != "failed"] == []


def test_the_commands_exit_status(folder):
    (folder / "my_method.py").write_text("def flat(x, y):\n    return 1.0\n")
    result = CliRunner().invoke(app, ["check", "my_method:flat"])
    assert result.exit_code == 1 and "FAILED  independence" in result.output
    assert isinstance(CliRunner().invoke(app, ["check", "my_method:none"]).exception, depbench.InputError)
