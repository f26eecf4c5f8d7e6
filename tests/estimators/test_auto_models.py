"""The `auto` estimate on tables and class pairs, its learning curve and its limits, against exact sums."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import depbench
from depbench import estimate
from depbench.estimators.auto.estimate import base_models, estimator
from depbench.estimators.strata import combine


def codes(result):
    return [doubt.code for doubt in result.doubts]


def drawn(masses, r):
    """A cell for each row of masses (rows, cells), and the mi between the row and its cell."""
    masses = masses / masses.sum(1, keepdims=True)
    cells = (masses.cumsum(1) < r.random((len(masses), 1))).sum(1)
    return cells, special.rel_entr(masses, masses.mean(0)).sum(1).mean()


def table(r, rows):
    """Mixed columns, and a score with a skewed column, a curve, a product and a category in it."""
    size, age, dose, noise = r.normal(size=(4, rows))
    site, plan = r.integers(12, size=rows), r.integers(4, size=rows)
    columns = {"income": np.exp(size), "age": age, "dose": dose, "noise": noise}
    frame = pd.DataFrame(columns | {"site": [f"s{code}" for code in site], "plan": [f"p{code}" for code in plan]})
    return frame, (0.6 * size + 0.4 * (age**2 - 1) + 0.7 * dose * (plan == 0) + 0.6 * np.sin(site))[:, None]


def zero_inflated(frame, score):
    zero = special.expit(2.5 * frame[["noise"]].to_numpy() - 0.5)
    counts = np.arange(150)
    return (1 - zero) * stats.poisson.pmf(counts, np.exp(2 + 0.6 * score).clip(max=90)) + zero * (counts == 0)


def censored(frame, score):
    return np.diff(special.ndtr(2 * (np.linspace(0, 8, 200) - score)), prepend=0)


@pytest.mark.parametrize(("response", "model"), [(zero_inflated, "hurdle"), (censored, "additive")])
def test_a_mixed_table_is_estimated_from_few_rows(response, model, r):
    frame, score = table(r, 700)
    y, truth = drawn(response(frame, score), r)
    result = estimate("auto", frame, y)
    assert model in result.details["model"]
    assert result.value == pytest.approx(truth, rel=0.15)
    assert result.reliable and result.interval[0] < truth < result.interval[1] < 1.5 * truth


def test_what_a_mixed_z_explains_is_no_dependence(r):
    frame, score = table(r, 400)
    x, y = r.poisson(np.exp(1 + 0.5 * score), (400, 2)).T
    result = estimate("auto", x, y, frame)
    assert abs(result.value) < 0.02 and result.interval[0] <= 0 < result.interval[1]


def test_class_pairs_side_by_side_add_up(r):
    """Six classes on two curved pieces each, twice over: 36 classes in all, which no one model could learn."""
    centres = 3 * r.normal(size=(6, 8))
    classes = r.integers(6, size=(600, 2))
    signs = r.choice([-1, 1], (2, 600, 2, 1))
    x, y = (signs * centres[classes] + 0.7 * r.normal(size=(2, 600, 2, 8))).reshape(2, 600, 16)
    result = estimate("auto", x, y, groups=range(600))
    assert sum("latent classes of parts" in name for name in result.details["weights"]) == 2
    assert result.value == pytest.approx(2 * math.log(6), rel=0.08)
    assert result.interval[0] < 2 * math.log(6) < result.interval[1]


def test_unrelated_clusters_share_no_classes(r):
    x, y = 3 * r.normal(size=(5, 8))[r.integers(5, size=(2, 300))] + r.normal(size=(2, 300, 8))
    assert estimate("auto", x, y).value == 0


def test_the_learning_curve_makes_up_for_what_is_not_yet_learned(r):
    """Sixty means from five training rows each."""
    means = 1.3 * stats.norm.ppf((np.arange(60) + 0.5) / 60)
    label = r.integers(60, size=400)
    _, truth = drawn(stats.norm.pdf(np.linspace(-9, 9, 361) - means[:, None]), r)
    result = estimate("auto", [f"level {code}" for code in label], means[label] + r.normal(size=400))
    assert result.details["rise"] > 0.05
    assert result.details["confirmed"] + 0.05 < result.value
    assert result.interval[0] < truth < result.interval[1]


@pytest.mark.parametrize(("measure", "limit"), [("mi", math.log(3)), ("chi2", 2)])
def test_without_a_bound_from_the_rows_the_upper_end_is_that_of_any_dependence(measure, limit, r):
    x = r.normal(size=(90, 40))
    of_label = estimate("auto", x, np.arange(90) % 3, measure=measure)
    of_number = estimate("auto", x, r.normal(size=90), measure=measure)
    assert codes(of_label) == codes(of_number) == ["few-rows"]
    assert (of_label.interval[1], of_number.interval[1]) == (pytest.approx(limit), math.inf)


def test_a_label_tells_no_more_than_its_entropy(r):
    x = r.random(150)
    result = estimate("auto", x, x > 0.9)
    share = np.mean(x > 0.9)
    assert result.value <= result.interval[1] < stats.entropy([share, 1 - share]) + 0.15


def test_the_infinite_chi_square_of_a_heavy_tailed_signal_has_no_upper_end(r):
    x = r.standard_t(2, size=600)
    result = estimate("auto", x, x + r.normal(size=600), measure="chi2")
    assert not result.reliable and result.interval[1] == math.inf


def test_a_network_of_many_nats_confirms_a_chi_square_that_does_not_drift_with_x(r):
    """A critic that is right only up to a function of x confirms no more than exp(mi)."""

    class Networks(estimator.Auto):
        families = (base_models.networks,)

    x, noise = r.normal(size=(2, 2400, 8))
    result = estimate(Networks("chi2"), x, np.sinh(x + 0.7 * noise))
    assert result.details["confirmed"] > 1.5 * math.exp(result.details["mi"])


def test_too_many_columns_are_refused_with_the_limit(r):
    with pytest.raises(depbench.UnsupportedError, match=r"2,048 columns.*y has 2,049"):
        estimate("auto", r.normal(size=25), r.normal(size=(25, 2049)))


def test_a_sample_beyond_the_memory_limit_is_thinned_with_a_note(r, monkeypatch):
    monkeypatch.setattr(estimator, "_MAX_CELLS", 300)
    monkeypatch.setattr(estimator, "_ALWAYS_READ_ROWS", 100)
    x = np.sort(r.normal(size=1000))
    result = estimate("auto", x, x + r.normal(size=1000))
    assert any("150 of the 1,000 rows" in warning for warning in result.warnings)
    assert result.interval[0] < math.log(2) / 2 < result.interval[1]


def test_an_allowance_for_bias_does_not_average_out_over_strata():
    """Noise of 0.1 halves over four strata. The 0.4 beyond it stays."""
    parts = [depbench.Estimate(1.0, "mi", (0.9, 1.5))] * 4
    assert combine(parts, [0.25] * 4).interval == pytest.approx((0.95, 1.45))
    assert combine([*parts[:3], depbench.Estimate(1.0, "mi", (0.9, math.inf))], [0.25] * 4).interval[1] == math.inf
