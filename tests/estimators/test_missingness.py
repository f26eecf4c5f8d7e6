"""Dropping rows must not clear a column whose gaps carry the dependence."""

import numpy as np
import pytest

import depbench


def gap_doubts(*variables, **options):
    result = depbench.estimate("cca", *variables, dropna=True, **options)
    return [doubt.code for doubt in result.doubts].count("informative-gaps")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("context", ["alone", "z", "groups"])
def test_gaps_that_follow_the_other_variable_are_doubted(r, context, swapped):
    x, y, z = r.normal(size=(3, 400))
    options = {"alone": {}, "z": {"z": z}, "groups": {"groups": np.arange(400) // 4}}[context]
    step = -1 if swapped else 1
    assert gap_doubts(*(np.where(abs(y) > 1, np.nan, x), y)[::step], **options) == 1
    assert gap_doubts(*(np.where(r.random(400) < 0.3, np.nan, x), y)[::step], **options) == 0


def test_gaps_that_z_explains_are_not(r):
    x, noise, z = r.normal(size=(3, 400))
    holed = np.where(z + r.normal(size=400) > 0.5, np.nan, x)
    assert (gap_doubts(holed, z + noise), gap_doubts(holed, z + noise, z)) == (1, 0)


def test_gaps_that_belong_to_whole_subjects_are_not(r):
    subject = np.arange(1200) // 40
    level, draw = r.normal(size=(2, 30))[:, subject]
    holed = np.where(draw > 0.3, np.nan, r.normal(size=1200))
    assert gap_doubts(holed, level + 0.3 * r.normal(size=1200), groups=subject) == 0
