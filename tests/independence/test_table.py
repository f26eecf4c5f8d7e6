"""Many tests about the columns of one table."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

from depbench import InputError, independence_test
from depbench.estimators.auto.table import TableTests
from depbench.estimators.conditioning.conditioner import Conditioner

QUESTIONS = [
    ("a", "b", []),
    ("a", "b", ["cause"]),
    ("a", "label", ["cause"]),
    ("rating", "b", ["cause", "label"]),
    (["a", "rating"], "b", ["label"]),
]


@pytest.fixture(scope="module")
def table():
    cause, first, second, third = np.random.default_rng(0).normal(size=(4, 160))
    label = np.array(["low", "middle", "high"])[np.digitize(cause + third, [-1, 1])]
    rating = np.digitize(first + third, [-1, 0, 1])
    return pd.DataFrame({"cause": cause, "a": cause + first, "b": cause**2 + second, "label": label, "rating": rating})


def alone(table, x, y, z, **settings):
    return independence_test("auto", table[x], table[y], table[z] if z else None, **settings)


def answers(tests, questions):
    return [tests.test(*question).pvalue for question in questions]


def test_answers_are_those_of_single_tests_whatever_is_cached(table):
    expected = [alone(table, *question).pvalue for question in QUESTIONS]
    tests = TableTests(table)
    assert answers(tests, QUESTIONS) == expected
    assert answers(tests, [(y, x, z[::-1]) for x, y, z in QUESTIONS]) == expected
    assert answers(pickle.loads(pickle.dumps(tests)), QUESTIONS[:2]) == expected[:2]

    small = TableTests(table, max_bytes=tests.cached_bytes // 8)
    assert answers(small, QUESTIONS[::-1]) == expected[::-1]
    assert 0 < small.cached_bytes <= tests.cached_bytes // 8


def test_each_variable_is_fitted_on_each_set_once(table, monkeypatch):
    fits = []
    fit = Conditioner.fit
    monkeypatch.setattr(Conditioner, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    tests = TableTests(table)
    for x, y in itertools.permutations(["a", "b", "label", "rating"], 2):
        tests.test(x, y, "cause")
    assert len(fits) == 4


def test_rows_gaps_groups_and_types_are_taken_as_by_a_single_test(table):
    mask = (table["cause"] > -0.5).to_numpy()
    expected = alone(table[mask], "a", "b", ["cause"]).pvalue
    assert TableTests(table).test("a", "b", "cause", rows=mask).pvalue == expected
    assert TableTests(table.to_numpy()).test(1, 2, [0], rows=np.flatnonzero(mask)).pvalue == expected
    gappy = table.assign(a=table["a"].where(mask), label=None)
    assert TableTests(gappy, dropna=True).test("a", "b", "cause").pvalue == expected

    groups = np.arange(160) // 4
    assert TableTests(table, groups=groups).test("a", "b") == alone(table, "a", "b", [], groups=groups)
    declared = alone(table, "a", "b", ["rating"], discrete={"z": False})
    assert TableTests(table, discrete={"rating": False}).test("a", "b", "rating") == declared


def test_only_a_plain_dependence_stops_early():
    z, first, second = np.random.default_rng(0).normal(size=(3, 600))
    stairs = np.floor(2 * z)
    columns = {"z": z, "x": z + first, "child": first + second, "other": z + second}
    columns |= {"one": stairs + first / 50, "two": stairs + second / 50}
    columns |= {"fast": np.sin(70 * z) + first / 2, "faster": np.sin(70 * z) + second / 2}
    quick, whole = (TableTests(pd.DataFrame(columns), stop_early=flag) for flag in (True, False))
    plain = quick.test("x", "child", "z")
    assert plain.details["stopped_early"]
    assert max(plain.pvalue, whole.test("x", "child", "z").pvalue) < 1e-13
    assert plain.statistic == pytest.approx(0.5**0.5, abs=0.1)
    for x, y in [("x", "other"), ("one", "two"), ("fast", "faster")]:
        assert quick.test(x, y, "z") == whole.test(x, y, "z")


def test_bad_questions_are_named(table):
    tests = TableTests(table)
    with pytest.raises(InputError, match="Did you mean 'cause'"):
        tests.test("a", "b", "cuase")
    with pytest.raises(InputError, match="y names no column"):
        tests.test("a", [])
    for rows in ([160], [True, False], [0.5], np.zeros(160, bool)):
        with pytest.raises(InputError, match="rows"):
            tests.test("a", "b", rows=rows)
    with pytest.raises(InputError, match="several columns named 'a'"):
        TableTests(table[["a", "a"]])
    with pytest.raises(InputError, match="same number of rows"):
        TableTests(table, groups=[1, 2])
