import json
import math

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm, ortho_group
from typer.testing import CliRunner

import depbench
from depbench import InputError
from depbench.cli.main import app
from depbench.estimators.probes.audit import evidence_pvalue
from depbench.estimators.probes.targets import Target


def codes(found):
    return {doubt.code for doubt in found.doubts}


def test_a_shifted_gaussian_is_read_as_well_as_bayes_reads_it(r):
    s = r.random(2000) < 0.5
    found = depbench.audit(r.normal(size=2000) + 2 * s, s)
    grid = np.linspace(-8, 10, 4001)
    first, second = norm.pdf(grid), norm.pdf(grid, 2)
    information = np.sum(first * np.log(2 * first / (first + second))) * (grid[1] - grid[0])
    assert found.interval[0] < information < found.interval[1] < information + 0.06
    assert found.accuracy == pytest.approx(norm.cdf(1), abs=0.025)
    assert found.share == pytest.approx(found.leak / math.log(2), rel=0.01)
    assert found.chance == pytest.approx(max(s.mean(), 1 - s.mean()), abs=0.002)
    assert found.pvalue < 1e-6 and found.reliable
    assert json.loads(json.dumps(found.to_dict()))["leak"] == found.leak


def test_a_spread_in_one_hidden_direction_of_many_is_found(r):
    s = r.random(1500) < 0.5
    code = r.normal(size=(1500, 48))
    code[:, 0] *= np.where(s, 3, 0.1)
    assert depbench.audit(code @ ortho_group.rvs(48, random_state=0), s).accuracy > 0.93


def test_a_direction_with_a_millionth_of_the_variance_is_found(r):
    s = r.random(600) < 0.5
    code = r.normal(size=(600, 6))
    code[:, 0] = 1e-3 * (0.2 * code[:, 0] + 2 * s)
    assert depbench.audit((code @ ortho_group.rvs(6, random_state=0)).astype("f4"), s).accuracy > 0.98


def test_an_interaction_of_three_columns_among_ten_is_found(r):
    code = r.normal(size=(1500, 10))
    assert depbench.audit(code, code[:, 2:5].prod(1) > 0).accuracy > 0.85


def test_a_quantity_is_read_through_its_bands(r):
    code = r.normal(size=1500)
    found = depbench.audit(code, np.exp(0.8 * code + 0.6 * r.normal(size=1500)))
    assert found.leak == pytest.approx(-0.5 * math.log(1 - 0.8**2), abs=0.08)
    assert found.classes == 12 and found.chance == pytest.approx(1 / 12, abs=0.005)


def test_z_takes_away_what_it_explains_and_shows_what_it_hides(r):
    z = r.random(600) < 0.5
    s = z ^ (r.random(600) < 0.2)
    explained = depbench.audit(r.normal(size=600) + 4 * z, s, z)
    assert explained.pvalue > 0.05 and abs(explained.leak) < 0.02 and explained.chance > 0.75
    hidden = depbench.audit(r.normal(size=600) + 6 * (s ^ z), s, z)
    assert hidden.accuracy > 0.98 and hidden.share > 0.85


def test_a_code_that_restates_a_continuous_z_is_no_leak(r):
    z = r.normal(size=600)
    s = r.random(600) < norm.cdf(2 * np.sin(2 * z))
    assert depbench.audit(np.sin(2 * z) + 0.2 * r.normal(size=600), s, z).pvalue > 0.05
    assert depbench.audit(np.sin(2 * z) + r.normal(size=600) + 3 * s, s, z).pvalue < 0.001


@pytest.mark.parametrize("shift", [0, 2])
def test_given_a_continuous_z_the_leak_is_the_information_beyond_z(r, shift):
    z = r.normal(size=(800, 3))
    restated = np.sin(2 * z[:, 0]) * z[:, 1] + np.cos(2 * z[:, 2])
    prior = norm.cdf(1.5 * restated)
    s = r.random(800) < prior
    own = r.normal(size=800) + shift * s
    density = prior * norm.pdf(own - shift) + (1 - prior) * norm.pdf(own)
    information = np.mean(np.log(norm.pdf(own - shift * s) / density))
    found = depbench.audit(np.c_[restated, own], s, z)
    assert found.leak == pytest.approx(information, abs=0.02 + 0.3 * information) and found.interval[0] <= information


def test_finding_nothing_is_worded_as_a_bound_and_picking_adds_no_bias():
    draws = [np.random.default_rng(seed) for seed in range(8)]
    audits = [depbench.audit(r.normal(size=(200, 3)), r.random(200) < 0.5) for r in draws]
    assert np.mean([found.leak for found in audits]) < 0.003
    quiet = [str(found) for found in audits if found.pvalue > 0.05]
    assert len(quiet) >= 7
    assert all(text.startswith("No probe read more than") and "independen" not in text for text in quiet)


def test_the_pvalue_holds_its_level_for_a_cross_fitted_probe(r):
    """A linear probe on 1,000 null draws. Taken as independent, the folds would reject 12%."""
    rows, folds = 200, np.split(np.arange(200), 4)
    baseline = np.full((rows, 2), math.log(0.5))
    no_z = depbench.Variable(torch.empty(rows, 0), torch.empty(rows, 0, dtype=torch.long), torch.empty(rows, 0))
    pvalues = []
    for _ in range(1000):
        code, labels = r.normal(size=(rows, 60)), r.integers(0, 2, rows)
        products = code * (labels[:, None] - 0.5)
        slopes = np.repeat([products.sum(0) - products[fold].sum(0) for fold in folds], 50, axis=0) / rows
        evidence = np.outer((slopes * code).sum(1), [-1, 1])
        target = Target(labels, 2, False)
        pvalues.append(evidence_pvalue(evidence, baseline, target, no_z, folds, np.arange(rows), seed=0))
    assert 0.02 < np.mean(np.array(pvalues) <= 0.05) <= 0.07


def test_groups_keep_a_probe_from_recognising_the_subject(r):
    subject = np.repeat(np.arange(40), 10)
    code = r.normal(size=(40, 4))[subject] + 0.05 * r.normal(size=(400, 4))
    s = subject % 2
    fooled, grouped = depbench.audit(code, s, independent=True), depbench.audit(code, s, groups=subject)
    assert fooled.accuracy > 0.95 and codes(fooled) == {"audit-neighbouring-rows"}
    assert grouped.pvalue > 0.05 and grouped.reliable


@pytest.mark.parametrize("giant", [340, 1500])
def test_one_subject_with_most_rows_neither_hides_a_leak_nor_makes_one(r, giant):
    subject = r.permutation(np.r_[np.zeros(giant, dtype=int), np.arange(160) // 4 + 1])
    s = r.random(len(subject)) < 0.5
    found = depbench.audit(r.normal(size=len(s)) + 2.5 * s, s, groups=subject)
    assert found.pvalue < 1e-3 and found.accuracy > 0.8 and found.groups == 41
    by_subject = depbench.audit(r.normal(size=(41, 2))[subject], subject % 2, groups=subject)
    assert by_subject.pvalue > 0.05 and by_subject.interval[0] < 0


@given(st.lists(st.integers(1, 200), min_size=12, max_size=16), st.integers(0, 99))
@settings(max_examples=10)
def test_groups_of_any_sizes_can_be_split(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), np.array(sizes) + 3)
    found = depbench.audit(np.ones(len(groups)), groups % 2, groups=groups, seed=seed)
    assert found.groups == len(sizes) and 0 < found.rows < len(groups) and found.leak == 0


def test_a_label_that_one_subject_alone_has_is_left_out(r):
    subject = np.arange(240) // 6
    s = np.where(subject == 0, 2, subject % 2)
    found = depbench.audit(r.normal(size=240) + 4 * s, s, groups=subject)
    assert found.classes == 2 and codes(found) == {"audit-rare-labels"} and found.accuracy > 0.9


@pytest.mark.parametrize("scale", [1e3, 1e6, 1e9, "heavy-tailed"])
def test_a_leak_in_the_difference_of_two_nearly_equal_columns_is_found(r, scale):
    s = r.random(400) < 0.5
    before = np.exp(5 * r.normal(size=400) + 5) if scale == "heavy-tailed" else scale * r.random(400)
    after = before + r.normal(size=400) + 3 * s
    assert depbench.audit(np.c_[before, r.normal(size=400), after], s).accuracy > 0.88


def test_a_global_setting_of_scikit_learn_changes_nothing(r):
    code, z = r.normal(size=(2, 200))
    s = np.digitize(code + z + r.normal(size=200), [-1, 1])
    with sklearn.config_context(transform_output="pandas"):
        found = depbench.audit(code, s, z)
    assert found == depbench.audit(code, s, z)


def test_a_seed_repeats_under_any_torch_mode_and_touches_no_global_generator(r):
    code, s = torch.randn(200, 2, requires_grad=True), torch.rand(200) < 0.5
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = depbench.audit(code * (1 + s[:, None]), s, seed=3)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert depbench.audit(code * (1 + s[:, None]), s, seed=3) == first
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002


def test_text_units_an_outlier_and_a_constant_code_are_read_right(r):
    s = r.choice(["a", "b", "c"], 240)
    code = 1e-30 * ((s == "a") + 2 * (s == "b") + 0.1 * r.normal(size=240))
    code[0] = 1e30
    assert depbench.audit(code, s).accuracy > 0.97
    assert depbench.audit(np.char.upper(s), s).accuracy == 1
    constant = depbench.audit(np.ones((240, 3)), s)
    assert (constant.leak, constant.pvalue, constant.accuracy) == (0, 1, constant.chance)


def test_many_rows_are_cut_to_a_stated_subset():
    found = depbench.audit(np.ones(60_000), np.arange(60_000) < 30_000)
    assert found.rows == 40_000 and "50,000 random rows of 60,000" in found.warnings[0]


@pytest.mark.parametrize(
    ("rows", "s", "options", "cause"),
    [
        (20, np.arange(20) % 2, {}, "at least 40 rows"),
        (100, np.zeros(100), {}, "s is constant"),
        (100, np.arange(100) == 0, {}, "two labels of s that occur at least 5 times"),
        (100, [f"id {row}x" for row in range(100)], {}, "Of its 100 labels, 0 do"),
        (100, np.arange(99) % 2, {}, "code has 100, s has 99"),
        (100, np.arange(100) % 2, {"seed": -1}, "seed"),
        (100, np.arange(100) % 2, {"groups": np.arange(100) % 3}, "at least 10 groups"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(rows, s, options, cause, r):
    with pytest.raises(InputError, match=cause):
        depbench.audit(r.normal(size=rows), s, **options)


def test_the_command_reads_a_file_as_the_function_reads_its_columns(r, tmp_path):
    frame = pd.DataFrame(r.normal(size=(200, 2)), columns=["emb0", "emb1"])
    frame["sex"] = np.where(frame["emb1"] + 0.3 * r.normal(size=200) > 0, "f", "m")
    frame.to_csv(tmp_path / "codes.csv", sep=";", decimal=",", index=False)
    command = ["audit", str(tmp_path / "codes.csv"), "--code", "emb*", "--s", "sex", "--json"]
    printed = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert printed["leak"] == pytest.approx(depbench.audit(frame[["emb0", "emb1"]], frame["sex"]).leak, abs=0.01)
    assert printed["accuracy"] > 0.85 and printed["summary"].startswith("A probe reads s")


def test_the_command_takes_a_table_of_counts(tmp_path):
    (tmp_path / "counts.csv").write_text("code,sex,n\na,f,90\nb,m,90\na,m,10\nb,f,10\n")
    command = ["audit", str(tmp_path / "counts.csv"), "--code", "code", "--s", "sex", "--counts", "n", "--json"]
    printed = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert printed["rows"] == 160 and printed["accuracy"] == pytest.approx(0.9, abs=0.04)
    assert "not independent" not in json.dumps(printed)
