"""``levels=``: declared sides, sides of both kinds, and the warning without it."""

import warnings

import pytest
import torch

import depbench

from .batches import EVERY, FIXED, assert_same_step, declared, draw, step


@pytest.mark.parametrize("name", EVERY)
def test_a_declared_side_is_read_the_same_in_any_dtype(name):
    code, s, z = draw(dtype=torch.float32)
    assert_same_step(step(declared(name), code, s, z), step(depbench.penalty(name), code, s.long(), z.bool()))
    age = (40 + 10 * code[:, 0]).long()
    assert_same_step(step(declared(name, "quantity"), code, age), step(declared(name, "quantity"), code, age.float()))


@pytest.mark.parametrize("name", [*FIXED, "infonce"])
def test_sex_and_age_are_penalised_together(name):
    sex, age, noise = torch.randint(2, (600,)), torch.randint(18, 80, (600,)), torch.randn(600)
    years = (age - 49) / 18

    def read(signal):
        return step(declared(name, "mixed"), signal + noise, torch.stack([sex, age], 1))[0]

    by_chance = read(0).abs()
    for signal in (2 * sex, years, years * (2 * sex - 1)):  # The last depends on neither alone in its mean.
        assert read(signal) > 3 * by_chance


@pytest.mark.parametrize("name", FIXED)
def test_z_may_hold_labels_and_quantities(name):
    label, quantity = torch.randint(2, (800,)), torch.randn(800)
    code, s = 2 * label + quantity * (2 * label - 1) + 0.7 * torch.randn(2, 800)
    z = torch.stack([quantity, label], 1)
    both = step(declared(name, "quantity", z=[None, 2]), code, s, z)[0]
    assert both.abs() < 0.4 * step(declared(name, "quantity"), code, s, label)[0]


@pytest.mark.parametrize("stray", [3, -1, 0.5])
def test_a_label_out_of_range_is_refused_or_left_out(stray):
    code, s, z = draw()
    s[0] = stray
    for call in (declared("chi2-mc"), declared("chi2-mc").update):
        with pytest.raises(depbench.InputError, match=f"s holds {float(stray)}, but levels= declares 3 .* 1 of 120"):
            call(code, s, z)
    with pytest.raises(depbench.InputError, match="z holds"):
        declared("hsic")(code[1:], s[1:], 5 * z[1:])
    assert declared("cca", validate=False)(code, s, z) == declared("cca")(code[1:], s[1:], z[1:])


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (2, "must be a dict"),
        ({"y": 2}, "variable in levels"),
        ({"s": 2.5}, "whole number"),
        ({"s": [2, 0]}, "at least 1"),
    ],
)
def test_bad_declarations_are_refused(levels, message):
    with pytest.raises(depbench.InputError, match=message):
        depbench.penalty("hsic", levels=levels)


def test_a_list_must_name_every_column():
    with pytest.raises(depbench.InputError, match="declares 2 columns, but s has 1"):
        declared("hsic", "mixed")(*draw())


def warnings_of(penalty, *batch, **more):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(5):
            step(penalty, *batch, **more)
    return [str(item.message) for item in caught]


def test_input_that_looks_misread_gets_one_warning_that_names_levels():
    code, s, z = draw(128)
    age = torch.randint(18, 80, (128,))
    for sides, name in (((s.long(), z), "z"), ((s,), "s"), ((age,), "s"), ((s, z), "s")):
        (message,) = warnings_of(depbench.penalty("chi2-mc"), code, *sides)
        assert f"levels={{'{name}'" in message


def test_ordinary_or_declared_input_gets_none():
    code, s, z = draw(128)
    age = torch.randint(18, 80, (128,))
    assert not warnings_of(depbench.penalty("hsic"), code, torch.randint(10, (128,)), z.bool())
    assert not warnings_of(depbench.penalty("hsic"), code, age.float(), torch.randn(128))
    assert not warnings_of(depbench.penalty("hsic", levels={"s": 80, "z": None}), code, age, z)
    assert not warnings_of(depbench.penalty("hsic"), code, torch.where(z > 0, s.long(), -age), weight=z)
