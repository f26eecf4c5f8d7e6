"""Dependence too fine for a smooth model, which the bins must show."""

import pytest

import depbench

CHECKS = depbench.task("sinusoid", frequency=5, amplitude=1.0)


@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad"])
def test_chi2_takes_the_bins_value_where_the_mixture_sees_nothing(name):
    result, truth = depbench.estimate(name, *CHECKS.sample(4000), second_opinion=False), CHECKS.truth("chi2")
    assert result.value == pytest.approx(truth, rel=0.25) and result.details["smooth_value"] < 0.2 * truth
    assert result.interval[0] < truth < result.interval[1] and not result.reliable


@pytest.mark.parametrize("name", ["echo", "nwj"])
def test_a_model_of_mi_that_misses_it_says_so(name):
    result = depbench.estimate(name, *CHECKS.sample(4000))
    assert result.value < 0.5 * CHECKS.truth("mi") and "bins show at least" in " ".join(result.warnings)


@pytest.mark.parametrize("rho", [0.0, 0.6, 0.95])
def test_sparse_bins_raise_no_false_alarm(rho):
    assert all(
        depbench.estimate("echo", *depbench.task("gaussian", rho=rho).sample(300, s)).reliable for s in range(10)
    )


def test_echo_says_when_its_fitting_error_outweighs_the_value():
    result = depbench.estimate("echo", *depbench.task("gaussian", dim=15, rho=0.0).sample(1200))
    assert result.value == 0 and result.details["held_out_score"] < -0.05
    assert "needs more rows" in result.warnings[0]
