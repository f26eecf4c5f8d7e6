"""Every doubt has a case where it fires, and one like it where it does not.

Each ``*_cases.py`` beside this file has ``CASES``. It maps a code to a call, an argument on which the doubt fires, and
one on which it does not.
"""

import ast
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import depbench
from depbench import Doubt, Estimate, estimate
from depbench.estimators.strata import combine

from .samples import normal, pair

CASES = {}
for file in sorted(Path(__file__).parent.glob("*_cases.py")):
    CASES |= import_module(f".{file.stem}", __package__).CASES


def codes(result):
    return [doubt.code for doubt in result.doubts]


def defined_doubts():
    """The code of each ``Doubt("code", ...)`` that an estimate, a test, an audit or a budget can carry."""
    root = Path(__file__).parents[2]
    found = []
    for path in [*(root / "estimators").rglob("*.py"), *(root / "depbench" / "core").rglob("*.py")]:
        calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
        firsts = [call.args[0] for call in calls if ast.unparse(call.func) == "Doubt" and call.args]
        found += [first.value for first in firsts if isinstance(first, ast.Constant)]
    return found


def test_each_doubt_is_defined_once_and_has_its_cases():
    assert sorted(defined_doubts()) == sorted(CASES)


def test_each_doubt_is_in_the_docs(root):
    docs = (root / "docs" / "reference" / "doubts.md").read_text(encoding="utf-8")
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
    result = depbench.independence_test("hsic", *np.tile((1000 * normal(2, 100)).round(2), 2), permutations=9)
    assert codes(result) == ["repeated-rows"]
    assert not result.reliable
