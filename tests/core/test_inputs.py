from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import depbench
from depbench import InputError
from depbench.core.inputs import check_samples
from depbench.core.samples import joint_codes


def hsic(*data, **options):
    return depbench.estimate("hsic", *data, **options)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        torch.tensor,
        pd.Series,
        pd.DataFrame,
        lambda v: v[:, None],
        lambda v: torch.tensor(v, requires_grad=True),
        lambda v: pd.array(v, dtype="Float64"),
        lambda v: v.astype(object),
        lambda v: v.astype(">f8"),
        lambda v: [Decimal(a) for a in v],
        lambda v: pd.Timestamp("2020-01-01") + pd.to_timedelta(v, unit="D"),
    ],
)
def test_every_container_gives_the_same_number(wrap, r):
    x = r.normal(size=80)
    y = x + r.normal(size=80)
    assert hsic(wrap(x), y).value == pytest.approx(hsic(x, y).value, rel=1e-7)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(90) % 3,
        (np.arange(90) % 3) * 0.5,
        np.arange(90) % 3 == 0,
        ["a", "b", "c"] * 30,
        ["a", 1, 2.5] * 30,
        pd.Categorical(np.arange(90) // 2),
        pd.array([1, 2, 3] * 30, dtype="Int64"),
        pd.array([True, False] * 45, dtype="boolean"),
        torch.arange(90).remainder(2).half(),
    ],
)
def test_labels_and_few_repeated_values_are_discrete(column):
    assert check_samples(column, np.arange(90)).x.is_discrete


def test_distinct_integers_are_continuous_and_the_caller_can_override():
    labels, counts = np.arange(90) % 3, np.arange(90)
    assert not check_samples(labels, counts).y.is_discrete
    forced = check_samples(labels, counts, discrete={"x": False, "y": True})
    assert not forced.x.is_discrete and forced.y.is_discrete
    frame = pd.DataFrame({"a": labels, "b": counts})
    assert check_samples(frame, counts, discrete={"x": ["b"]}).x.continuous.unique().numel() == 3


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.ones(5), np.ones(7)), {}, "x has 5, y has 7"),
        ((np.arange(5), np.arange(5), np.arange(6)), {}, "z has 6"),
        (([], []), {}, "x is empty"),
        ((np.ones((5, 0)), np.ones(5)), {}, "0 columns"),
        ((np.ones((5, 2, 2)), np.ones(5)), {}, r"\(5, 2, 2\)"),
        ((3.0, 4.0), {}, "shape"),
        (([[1, 2], [3]], [1, 2]), {}, "equal length"),
        ((np.ones(5) * 1j, np.ones(5)), {}, "complex"),
        (([1, 2, 3], [1, 2, 3]), {}, "at least 4 rows"),
        ((np.arange(5),), {}, "y is missing"),
        (([1, np.nan, np.inf, 4, 5], range(5)), {}, "2 rows of x"),
        ((range(5), ["a", None, "b", "a", "b"]), {}, "1 rows of y"),
        ((np.ma.masked_less(np.arange(5.0), 2), range(5)), {}, "2 rows of x"),
        ((pd.array([1, None, 3, 4, 5], dtype="Int64"), range(5)), {}, "1 rows of x"),
        ((pd.Series(range(5)), pd.Series(range(5), index=[0, 1, 2, 4, 3])), {}, "differ in 2 of 5"),
        ((range(5), range(5)), {"bandwith": 1}, "Did you mean 'bandwidth'"),
        ((range(5), range(5)), {"bandwidth": 0}, "bandwidth"),
        ((range(5), range(5)), {"unbiased": "no"}, "True or False"),
        ((range(5), range(5)), {"seed": -1}, "seed"),
        ((range(5), range(5)), {"device": "cuda:99"}, "CUDA"),
        ((range(5), range(5)), {"dtype": "float16"}, "dtype"),
        ((list("abcab"), range(5)), {"discrete": {"x": False}}, "text"),
        ((range(5), range(5)), {"discrete": {"w": True}}, "Unknown variable"),
        ((range(50), range(50), range(50)), {}, "discrete z"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(InputError, match=message):
        hsic(*arguments, **options)


def test_unknown_names_get_near_matches():
    assert issubclass(InputError, ValueError)
    for call in (lambda: depbench.estimate("chi2mc", [1], [1]), lambda: depbench.penalty("chi2mc")):
        with pytest.raises(InputError, match="Did you mean 'chi2-mc'"):
            call()
    with pytest.raises(InputError, match="'gaussian'"):
        depbench.task("gausian")
    with pytest.raises(InputError, match="no y, z"):
        depbench.estimate("chi2-mc", depbench.task("gaussian"), z=[1])


def test_rows_are_dropped_only_on_request(r):
    x, y = r.normal(size=(2, 50))
    holed = np.where(np.arange(50) < 3, np.nan, x)
    result = hsic(holed, y, dropna=True)
    assert result.value == hsic(x[3:], y[3:]).value
    assert "Dropped 3 of 50" in result.warnings[0]


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 1)), min_size=1, max_size=30))
def test_joint_codes_agree_with_numpy(rows):
    table = np.array(rows)
    for columns in (table, table[:, 1:]):
        assert (
            joint_codes(torch.tensor(columns)).tolist()
            == np.unique(columns, axis=0, return_inverse=True)[1].ravel().tolist()
        )
