"""Rows that come in groups, named by the caller or found as copies, give the right value and an honest interval."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import depbench
from depbench import estimate
from depbench.estimators import registry
from depbench.estimators.models.validation import make_folds

# One neural estimator stands for all five, and chi2-mc for chi2-quad.
NAMES = [name for name in registry.paths("number") if name not in ("mine", "nwj", "smile", "club", "chi2-quad")]
QUICK = {"chi2-mc": {"samples": 64}, "infonce": {"steps": 5}}


def correlated(r, rows, rho):
    x, noise = r.normal(size=(2, rows))
    return np.array([x, rho * x + math.sqrt(1 - rho**2) * noise])


def by_subject(r, subjects, visits, rho, share):
    """A standard normal pair with correlation rho, which has this share of its variance from the subject."""
    subject = r.permutation(subjects * visits) % subjects
    levels = correlated(r, subjects, rho)[:, subject]
    x, y = math.sqrt(share) * levels + math.sqrt(1 - share) * correlated(r, len(subject), rho)
    return x, y, subject


def codes(result):
    return [doubt.code for doubt in result.doubts]


@pytest.mark.parametrize("name", NAMES)
def test_levels_of_subjects_are_no_dependence(name, r):
    x, y, subject = by_subject(r, 60, 6, rho=0, share=0.99)
    result = estimate(name, x, y, groups=subject, **QUICK.get(name, {}))
    assert result.value < 0.1
    assert result.interval is None or result.interval[0] <= 0
    assert "saturated" not in codes(result)


def test_the_same_rows_mislead_if_taken_as_independent(r):
    x, y, _ = by_subject(r, 60, 6, rho=0, share=0.99)
    assert estimate("ksg", x, y, groups=range(360)).interval[0] > 0.3


@pytest.mark.parametrize("name", [name for name in NAMES if registry.traits(name).is_information])
def test_a_real_dependence_is_kept(name, r):
    x, y, subject = by_subject(r, 160, 3, rho=0.7, share=0.5)
    result = estimate(name, x, y, groups=subject, **QUICK.get(name, {}))
    truth = depbench.task("gaussian", rho=0.7).truth(result.measure)
    assert 0.5 * truth < result.value < 1.5 * truth
    assert result.interval[0] < truth


@pytest.mark.parametrize("name", ["chi2-mc", "cca"])
def test_an_interval_covers_the_truth_and_shrinks_with_the_subjects(name, r):
    options = {"samples": 16, "second_opinion": False} if name == "chi2-mc" else {}
    results = []
    for _ in range(10):
        x, y, subject = by_subject(r, 80, 8, rho=0.5, share=0.9)
        results.append(estimate(name, x, y > 0, groups=subject, **options))
    x, y = correlated(r, 20_000, 0.5)
    truth = estimate(name, x, y > 0, **options).value
    assert sum(low <= truth <= high for low, high in (result.interval for result in results)) >= 9
    independent = estimate(name, x[:640], y[:640] > 0, **options)
    assert np.median([np.ptp(result.interval) for result in results]) > 1.8 * np.ptp(independent.interval)


def test_auto_uses_every_row_of_a_few_large_groups(r):
    site = np.arange(960) % 12
    x, y = correlated(r, 960, 0.9)
    result = estimate("auto", x, r.choice([-1, 1], 960) * y, groups=site)
    assert result.value == pytest.approx(depbench.task("cross", rho=0.9).truth("mi"), rel=0.25)
    assert result.reliable


def test_a_coin_toss_for_each_subject_is_not_read_from_its_embedding(r):
    subject = np.arange(600) % 60
    embedding = r.normal(size=(60, 8))[subject] + 0.5 * r.normal(size=(600, 8))
    label = r.integers(2, size=60)[subject]
    for name in ("auto", "chi2-mc"):
        assert estimate(name, embedding, label, groups=subject).value < 0.05


@pytest.mark.parametrize("name", ["auto", "chi2-mc", "ksg"])
def test_groups_go_with_z_and_with_tables(name, r):
    x, y, subject = by_subject(r, 50, 8, rho=0, share=0.95)
    z = r.integers(2, size=400)
    assert estimate(name, x + z > 0, y + z > 0, z, groups=subject).interval[0] <= 0


def test_one_subject_with_most_of_the_rows_does_not_speak_for_all(r):
    x, y = np.c_[correlated(r, 700, 0.9), correlated(r, 300, 0)]
    subject = np.r_[np.zeros(700), 1 + np.arange(300) % 100]
    result = estimate("auto", x, y, groups=subject)
    assert result.value < 0.05 and result.warnings


def test_few_groups_are_doubted_and_fewer_are_refused(r):
    x, y = correlated(r, 120, 0.5)
    for name in ("auto", "chi2-mc", "hsic"):
        assert "few-groups" in codes(estimate(name, x, y, groups=np.arange(120) % 6))
        with pytest.raises(depbench.InputError, match="groups"):
            estimate(name, x, y, groups=np.arange(120) % 3)
    with pytest.raises(depbench.InputError, match="groups"):
        estimate("chi2-mc", depbench.task("gaussian"), groups=[1, 2])


def test_a_function_sees_one_row_of_each_group():
    visit = np.arange(60) / 60
    subjects = estimate(lambda x, y: float(len(x)), visit, visit**2, groups=[f"s{row % 20}" for row in range(60)])
    assert subjects.value == 20


@pytest.mark.parametrize("name", NAMES)
def test_copied_rows_count_once(name, r):
    x, y = correlated(r, 150, 0.6)
    rows = np.r_[np.arange(150), r.integers(150, size=300)]
    copied = estimate(name, x[rows], y[rows], **QUICK.get(name, {}))
    plain = estimate(name, x, y, **QUICK.get(name, {}))
    assert (copied.value, copied.reliable) == (pytest.approx(plain.value), plain.reliable)
    assert len(copied.warnings) == len(plain.warnings) + 1


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_an_oversampled_minority_is_no_dependence(jitter, r):
    rows = r.permutation(np.r_[np.arange(600), r.integers(0, 40, 520)])
    x = r.normal(size=(600, 5))[rows] + jitter * r.normal(size=(1120, 5))
    result = estimate("auto", x, rows < 40)
    assert result.value < 0.02 and result.warnings


@given(st.integers(20, 600), st.integers(5, 20), st.booleans(), st.integers(2, 100))
def test_no_fold_is_scored_on_a_row_or_a_group_that_it_was_fitted_to(rows, count, are_grouped, block):
    groups = torch.arange(rows) % count if are_grouped else None
    folds = make_folds(rows, depbench.Random(rows), groups=groups)
    units = torch.arange(rows) if groups is None else groups
    assert sorted(torch.cat([fold.test for fold in folds]).tolist()) == list(range(rows))
    for fold, held_out, seen in zip(folds, folds.test_blocks(block), folds.seen_blocks(block), strict=True):
        assert not torch.isin(units[fold.test], units[fold.train]).any()
        assert torch.isin(held_out, fold.test).all() and torch.isin(seen, fold.train).all()


@pytest.mark.parametrize("name", ["chi2-mc", "ksg"])
def test_given_the_groups_themselves_it_is_the_dependence_within_them(name, r):
    x, y, subject = by_subject(r, 4, 60, rho=0.7, share=0.5)
    assert estimate(name, x, y, subject, groups=subject).value == estimate(name, x, y, subject).value
