"""The named tasks against published figures, their own densities, and statistics of their samples."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import depbench
from depbench.core.randomness import Random
from depbench.tasks.catalog import BMI, FAMILIES, NAMED
from depbench.tasks.transforms import Mapped

BMI_IDS = [name for names in BMI.values() for name in names]
# The mutual information of each base task, from Czyż et al. (2023).
PUBLISHED = {
    "normal-0.75": 0.4133, "bimodal-0.75": 0.4133, "additive-0.1": 1.7094, "additive-0.75": 0.3333, "-2-2.0": 1.0217,
    "2-2-0.5": 0.2939, "3-3-0.5": 0.4133, "-5-5-0.5": 0.5928, "25-25-0.5": 1.2922, "50-50-0.5": 1.6243,
    "1-1-1": 0.2242, "2-2-1": 0.4319, "2-2-2": 0.1931, "3-3-2": 0.2909, "3-3-3": 0.1787, "5-5-2": 0.4482,
    "5-5-3": 0.2985,
}  # fmt: skip


def test_the_forty_bmi_tasks_have_their_published_truths():
    assert len(set(BMI_IDS)) == 40
    finite = 0
    for name in BMI_IDS:
        (mi,) = [value for ending, value in PUBLISHED.items() if name.endswith(ending)]
        chi2 = np.inf if "student" in name else {1.7094: 5, 0.3333: 2 / 3}.get(mi, np.expm1(2 * mi))
        task = depbench.task(name)
        assert task.truth("mi") == pytest.approx(mi, abs=6e-5) and task.truth("chi2") == pytest.approx(chi2, rel=3e-4)
        finite += np.isfinite(chi2)
    assert finite == 29


@pytest.mark.parametrize("name", [name for name in NAMED if "bimodal" not in name] + FAMILIES["independent"])
def test_draws_densities_and_truth_agree(name):
    task = depbench.task(name)
    model, (x, y, z) = task.conditionals(), task._draw(20_000, Random(0))
    forward = model.log_ratio(x, y, z)
    assert torch.allclose(forward, model.swapped().log_ratio(y, x, z), atol=1e-6)
    assert float(forward.mean()) == pytest.approx(task.truth("mi"), abs=4 * float(forward.std()) / 141 + 1e-9)
    if task.truth("chi2") < 0.6 or "table" in name:  # Elsewhere the ratio's variance is infinite.
        assert float(forward.exp().mean()) - 1 == pytest.approx(task.truth("chi2"), rel=0.15, abs=1e-9)


def integrated(joint):
    joint = joint / joint.sum()
    ratio = joint / np.outer(joint.sum(1), joint.sum(0))
    return (joint * ratio).sum() - 1, xlogy(joint, ratio).sum()


@settings(max_examples=8)
@given(st.integers(1, 6), st.floats(-1, 1))
def test_the_sinusoid_matches_integration(frequency, amplitude):
    wave = np.sin(frequency * np.linspace(-np.pi, np.pi, 601)[:-1])
    task = depbench.task("sinusoid", frequency=frequency, amplitude=amplitude)
    expected = integrated(1 + amplitude * np.outer(wave, wave))
    assert (task.truth("chi2"), task.truth("mi")) == pytest.approx(expected, abs=1e-5)


def test_a_student_has_finite_mi_and_a_chi2_that_grows_without_bound():
    def up_to(reach):
        steps = np.linspace(-reach, reach, 500)
        points = np.stack(np.meshgrid(np.sinh(steps), np.sinh(steps)), -1)
        return integrated(stats.multivariate_t([0, 0], df=3).pdf(points) * np.outer(np.cosh(steps), np.cosh(steps)))

    (first, _), (second, mi), (third, _) = map(up_to, (6, 12, 18))
    assert third - second == pytest.approx(second - first, rel=0.01) and second > 2 * first
    assert depbench.task("student", freedom=3).truth("mi") == pytest.approx(mi, rel=1e-4)


def test_transforms_do_what_their_definitions_say():
    x, y = depbench.task("1v1-normal-0.75").sample(500)
    u, v = depbench.task("1v1-bimodal-0.75").sample(500)
    assert 0.3 * stats.norm.cdf(u) + 0.7 * stats.norm.cdf(u - 5) == pytest.approx(stats.norm.cdf(x))
    assert 0.5 * stats.norm.cdf(v + 1) + 0.5 * stats.norm.cdf(v - 3) == pytest.approx(stats.norm.cdf(y))
    for name in ("wiggly", "half_cube", "asinh", "normal_cdf"):
        for before, after in zip((x, y), depbench.task(f"{name}-1v1-normal-0.75").sample(500), strict=True):
            assert np.array_equal(before.argsort(0), after.argsort(0)) and not np.allclose(before, after)
    roll, _ = depbench.task("swissroll_x-normal_cdf-1v1-normal-0.75").sample(500)
    assert 21 * np.hypot(*roll.T) == pytest.approx(1.5 * np.pi * (1 + 2 * stats.norm.cdf(x[:, 0])))
    plain, spun = (depbench.task(f"{prefix}multinormal-sparse-5-5-2-2.0").sample(500) for prefix in ("", "spiral-"))
    for axis, (before, after) in enumerate(zip(plain, spun, strict=True)):
        undone = (after[:, axis] + 1j * after[:, axis + 1]) * np.exp(-1j * (after**2).mean(1))  # Anticlockwise.
        assert undone == pytest.approx(before[:, axis] + 1j * before[:, axis + 1])


@pytest.mark.parametrize("rho", [0.2, 0.9])
def test_gaussian_dcor_matches_the_formula_of_szekely(rho):
    top = rho * np.arcsin(rho) + np.sqrt(1 - rho**2) - rho * np.arcsin(rho / 2) - np.sqrt(4 - rho**2) + 1
    expected = np.sqrt(top / (1 + np.pi / 3 - np.sqrt(3)))
    task = depbench.task("gaussian", covariance=[[100, rho], [rho, 0.01]])
    assert task.truth("dcor") == pytest.approx(expected, rel=1e-3)
    same = Mapped(depbench.task("gaussian", rho=rho), torch.clone, torch.clone)  # By the lattice.
    assert same.truth("dcor") == pytest.approx(expected, rel=1e-3)
    assert same.truth("hsic", bandwidth=0.7) == pytest.approx(same.base.truth("hsic", bandwidth=0.7), rel=1e-6)


def naive_dcor(x, y):
    a, b = (d - d.mean(0) - d.mean(1)[:, None] + d.mean() for d in (cdist(x, x), cdist(y, y)))
    return np.sqrt((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum()))


@pytest.mark.parametrize("name", ["multinormal-dense-3-3-0.5", "1v1-bimodal-0.75", "1v1-additive-0.75", "groups-0.5"])
def test_distance_truths_match_large_samples(name):
    task = depbench.task(name)
    x, y = task.sample(1500)
    assert naive_dcor(x, y) == pytest.approx(task.truth("dcor"), abs=0.04)
    assert depbench.estimate("hsic", x, y, bandwidth=1.0).value == pytest.approx(task.truth("hsic", 1.0), rel=0.2)


def test_conditioning_makes_and_breaks_dependence():
    for name in ("confounded-gaussian", "confounded-strata"):
        x, y, _ = depbench.task(name).sample(4000)
        assert np.corrcoef(x.T, y.T)[0, 1] > 0.3 and depbench.task(name).truth("hsic") == 0
    for name in ("collider-gaussian", "xor-table"):
        x, y, _ = depbench.task(name).sample(4000)
        assert abs(np.corrcoef(x.T, y.T)[0, 1]) < 0.05 and depbench.task(name).truth("chi2") > 0.3
    x, y = depbench.task("independent-half_cube-gaussian", rho=0.9).sample(4000)
    assert abs(np.corrcoef(x.T, y.T)[0, 1]) < 0.05 and stats.kurtosis(x)[0] > 2


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("1v1-normal-0.57", {}, "Did you mean '1v1-normal-0.75'"),
        ("spiral-cross", {}, "3 in y"),
        ("swissroll_x-cross", {}, "from 0 to 1"),
        ("cross-0.7", {"rho": 0.1}, "takes no rho"),
        ("sinusoid", {"amplitude": 1.5}, "amplitude"),
        ("spiral", {}, "Unknown task"),
    ],
)
def test_bad_names_are_refused(name, parameters, message):
    with pytest.raises(depbench.InputError, match=message):
        depbench.task(name, **parameters)
