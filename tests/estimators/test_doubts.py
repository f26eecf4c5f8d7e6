"""Every doubt has a case where it fires, and one like it where it does not. A new doubt needs a line in CASES."""

import ast
import math
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import depbench
from depbench import Doubt, Estimate, estimate, task
from depbench.estimators.calls import checked_rows
from depbench.estimators.models.ratios.estimates import merged_labels
from depbench.estimators.strata import combine


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def pair(rows=200, noise=1.0, columns=1):
    x, error = normal(2, rows, columns)
    return x, x + noise * error


def groups(rows=200, rarest=100, shift=1.0):
    label = np.arange(rows) < rarest
    return shift * label + normal(rows), label


def striped(count):
    x = np.random.default_rng(0).random((500, 2))
    return x, np.floor(count * x[:, 0]) % 2


def with_first(value, rows=200):
    x, y = pair(rows)
    x[0] = value
    return x, y


def student(freedom, rows=600):
    return normal(2, rows) / np.sqrt(np.random.default_rng(1).chisquare(freedom, rows) / freedom)


def cross(rows, rho):
    return task("cross", rho=rho).sample(rows, seed=0)


def given(noise):
    x, y, z = normal(3, 300)
    return z + noise * x, z + noise * y, z


def lone_levels(count):
    return (*pair(), np.minimum(np.arange(200), count))


def mixture(x, y):
    return estimate("chi2-mc", x, y, samples=64)


@cache
def curved(function):
    """Both curves below take a mixture of four components. The cubic also pairs the extremes."""
    x, noise = normal(2, 200)
    return mixture(x, function(x) + 0.3 * noise)


def cubic(x):
    return x**3 - 2 * x


def wave(x):
    return 1.5 * np.sin(2 * x)


def by_label(levels, rows=190):
    """A label with a mean of its own for each level."""
    label = np.arange(rows) % levels
    return label.astype(str), 0.7 * np.resize([-1, 1], levels)[label] + normal(rows)


def merged(labels):
    data = checked_rows(
        [f"site {label}" for label in labels], normal(len(labels)), None, None, False, depbench.Random(0)
    )
    return Estimate(0.0, "mi").doubted(merged_labels(data))


def audited(rows=210, columns=1, first_label=0, z_levels=1, run=1):
    s = np.arange(rows) // run % 2
    s[0] = first_label
    code = np.repeat(normal(rows // run, columns), run, axis=0)
    return depbench.audit(code, s, np.arange(rows) % z_levels)


def budgeted(probability, steps):
    """The budget's doubts in the shape of a result, after so many steps on one batch."""
    budget = depbench.Budget(depbench.penalty("cca"), limit=0.02)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(steps):
            budget(torch.tensor(probability).repeat(32), torch.arange(64) % 2)
    return Estimate(budget.reading, "gap").doubted(*budget.doubts)


def auto(*sides, **settings):
    return depbench.independence_test("auto", *sides, **settings)


def given_z(effect, rows=200, columns=1, noise=0.3):
    """The auto test of two sides that share an effect of z."""
    z = normal(rows, columns)
    x, y = effect(z) + noise * normal(2, rows, seed=1)
    return auto(x, y, z)


# For each code: a call, an argument on which the doubt fires, and one on which it does not.
CASES = {
    "audit-few-rows": (audited, 199, 200),
    "audit-many-columns": (lambda columns: audited(60, columns), 21, 20),
    "audit-neighbouring-rows": (lambda run: audited(run=run), 5, 1),
    "audit-rare-labels": (lambda label: audited(60, first_label=label), 2, 0),
    "audit-z-fixes-s": (lambda levels: audited(60, z_levels=levels), 2, 3),
    "budget-collapsed": (lambda probability: budgeted(probability, 260), [0.2, 0.2], [0.2, 0.8]),
    "budget-not-met": (lambda probability: budgeted(probability, 260), [0.2, 0.8], [0.2, 0.2]),
    "absurd-values": (lambda value: estimate("dcor", *with_first(value)), 1e6, 1e3),
    "collinear": (lambda noise: estimate("cca", *pair(noise=noise)), 0, 0.05),
    "dominant-row": (lambda value: estimate("dcor", *with_first(value)), 100, 4),
    "extrapolated": (lambda noise: mixture(*pair(300, noise, 3)), 0.3, 2),
    "failed-model": (lambda columns: estimate("echo", *normal(2, 200, columns)), 12, 1),
    "far-neighbours": (lambda columns: estimate("ksg", *pair(columns=columns)), 4, 2),
    "few-draws": (lambda count: estimate("chi2-mc", task("gaussian", rho=0.3), samples=count), 32, 256),
    "few-groups": (lambda count: auto(*pair(), groups=np.arange(200) % count), 7, 8),
    "few-nodes": (lambda count: estimate("chi2-quad", task("gaussian", rho=0.6), nodes=count), 8, 32),
    "few-rows": (lambda rows: estimate("echo", *pair(rows)), 49, 50),
    "few-rows-for-z": (lambda rows: given_z(lambda z: z[:, 0], rows), 99, 100),
    "fitting-error": (lambda rows: estimate("echo", *pair(rows, 2, 8)), 100, 2000),
    "fixed-bandwidth": (lambda noise: estimate("chi2-kde", *pair(1000, noise), variant="mary"), 0.4, 3),
    "fixed-by-z": (lambda noise: estimate("ksg", *given(noise)), 0, 0.3),
    "heavy-tails": (lambda freedom: estimate("chi2-kde", *student(freedom)), 1, 100),
    "heavy-weights": (
        lambda rho: estimate("chi2-mc", task("gaussian", rho=rho), proposal="marginal", samples=4096),
        0.9,
        0.1,
    ),
    "imprecise": (lambda rows: estimate("auto", *pair(rows), measure="chi2"), 40, 400),
    "joint-extremes": (curved, cubic, wave),
    "leverage": (lambda value: estimate("cka", *with_first(value)), 30, 8),
    "lone-rows": (lambda levels: auto(*pair(), np.arange(200) % levels, discrete={"z": True}), 160, 100),
    "loose-bound": (lambda name: estimate(name, *pair(), steps=2), "club", "infonce"),
    "many-columns": (lambda rows: estimate("cca", *pair(rows, 3, 10)), 50, 70),
    "missed-dependence": (lambda count: estimate("echo", *striped(count)), 16, 2),
    "merged-labels": (lambda levels: merged(np.arange(450) % levels), 450, 400),
    "mostly-bias": (lambda noise: estimate("hsic", *pair(60, noise), unbiased=False), 100, 0.5),
    "narrow-kernel": (lambda width: estimate("hsic", *pair(), bandwidth=width), 1e-3, 0.1),
    "near-ceiling": (lambda noise: estimate("infonce", *pair(noise=noise), steps=2), 0.05, 1),
    "neighbouring-rows": (lambda sides: auto(*sides), normal(2, 200).cumsum(1), pair()),
    "no-headroom": (lambda noise: estimate("auto", *pair(100, noise)), 0.05, 1),
    "not-finite": (lambda value: estimate(lambda x, y: value, *pair()), math.nan, 1.0),
    "not-gaussian": (lambda sides: estimate("cca", *sides), cross(400, 0.9), pair(400)),
    "open-integrand": (
        lambda name: estimate("chi2-quad", task(name), nodes=16),
        "student-identity-1-1-1",
        "gaussian",
    ),
    "overfitted-critic": (lambda sides: estimate("nwj", *sides, steps=10), pair(80, 1, 20), pair(400)),
    "rare-classes": (lambda rarest: estimate("echo", *groups(rarest=rarest)), 4, 5),
    "rare-labels": (lambda levels: estimate("ksg", normal(200), np.arange(200) % levels, discrete={"y": True}), 80, 20),
    "rare-pairs": (lambda noise: estimate("auto", *pair(120, noise), measure="chi2"), 1e-4, 2),
    "repeated-rows": (lambda times: estimate("hsic", *np.tile(normal(2, 100), times)), 2, 1),
    "saturated": (lambda noise: estimate("ksg", *pair(noise=noise)), 0.001, 0.3),
    "small-strata": (lambda count: estimate("hsic", *lone_levels(count), discrete={"z": True}), 11, 9),
    "smoothed-away": (lambda sides: estimate("echo", *sides), cross(600, 0.95), pair(600)),
    "sparse-table": (lambda rarest: estimate("echo", normal(200) > 0, np.arange(200) < rarest), 4, 5),
    "strong-labels": (lambda shift: estimate("cca", *groups(shift=shift)), 2, 0.3),
    "thin-tails": (lambda noise: estimate("chi2-kde", *pair(400, noise)), 0.2, 3),
    "still-learning": (lambda levels: estimate("auto", *by_label(levels)), 20, 2),
    "unfinished-critic": (lambda steps: estimate("infonce", *pair(400), steps=steps, warm_start=False), 8, 160),
    "unsettled-proposal": (
        lambda rho: estimate("chi2-mc", task("gaussian", dim=12, rho=rho), samples=64),
        1 - 1e-7,
        0.3,
    ),
    "unsteady-model": (curved, cubic, wave),
    "wide-z": (lambda columns: given_z(lambda z: z[:, 0], columns=columns), 6, 5),
    "within-chance": (lambda rows: estimate("dcor", *pair(rows, 3)), 25, 1000),
    "wrong-shape": (lambda sides: estimate("echo", *sides), cross(600, 0.95), pair(600)),
    "z-not-removed": (lambda speed: given_z(lambda z: np.sin(speed * z[:, 0])), 80, 2),
    "z-too-complex": (lambda speed: given_z(lambda z: np.sin(speed * z).sum(1), columns=4, noise=0.05), 3, 0.1),
}


def codes(result):
    return [doubt.code for doubt in result.doubts]


def defined_doubts():
    """Each ``NAME = Doubt(...)`` of the estimators' package."""
    folder = Path(import_module("depbench.estimators").__file__).parent
    found = []
    for path in folder.rglob("*.py"):
        calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
        found += [call.args[0].value for call in calls if ast.unparse(call.func) == "Doubt"]
    return found


def test_each_doubt_is_defined_once_and_has_its_cases():
    assert sorted(defined_doubts()) == sorted(CASES)


def test_each_doubt_is_in_the_docs(root):
    docs = "".join(page.read_text(encoding="utf-8") for page in (root / "docs").glob("*.md"))
    assert [code for code in defined_doubts() if f"`{code}`" not in docs] == []


@pytest.mark.parametrize("code", CASES)
def test_a_doubt_fires(code):
    call, argument, _ = CASES[code]
    result = call(argument)
    assert code in codes(result)
    assert not result.reliable
    assert result.warnings[: len(result.doubts)] == tuple(doubt.message for doubt in result.doubts)


@pytest.mark.parametrize("code", CASES)
def test_a_doubt_stays_quiet(code):
    call, _, argument = CASES[code]
    assert code not in codes(call(argument))


OWN = Doubt("own", "The author says so.")


def test_doubts_survive_strata_and_lead_the_warnings():
    x, y = pair()
    level = np.arange(200) % 2
    merged = combine([Estimate(1.0, "mi").noted("A note."), Estimate(2.0, "mi").doubted(OWN)], [0.5, 0.5])
    assert (merged.reliable, merged.doubts, merged.warnings) == (False, (OWN,), (OWN.message, "A note."))
    assert codes(estimate("cca", x, np.where(level[:, None], x, y), level)) == ["collinear"]


@pytest.mark.parametrize("z", [None, np.arange(200) % 2])
@pytest.mark.parametrize(
    ("returned", "code"),
    [
        (Estimate(1.0, "mi").doubted(OWN), "own"),
        (Estimate(1.0, "mi", doubts=(OWN,)), "own"),
        (Estimate(1.0, "mi").doubted(OWN.message), "other"),
        (Estimate(1.0, "mi", None, False, (OWN.message,)), "other"),
    ],
)
def test_a_functions_doubts_come_through_however_it_states_them(returned, code, z):
    result = estimate(lambda x, y: returned, *pair(), z)
    assert (codes(result), result.reliable, result.warnings) == ([code], False, (OWN.message,))


def test_a_doubt_can_be_set_aside():
    result = Estimate(1.0, "mi").noted("A note.").doubted(OWN, "Another reason.")
    assert not result.without("own").reliable
    assert result.without("own", "other") == Estimate(1.0, "mi").noted("A note.")


def test_a_test_has_doubts_too():
    result = depbench.independence_test("hsic", *np.tile(normal(2, 100), 2), permutations=9)
    assert codes(result) == ["repeated-rows"]
    assert not result.reliable
