"""The advantage, against closed forms: for a shift of δ between two normal classes it is Φ(δ/2) − ½."""

import numpy as np
import pytest
from scipy.stats import norm

import depbench
from depbench.estimators.probes.advantage import score_probes

TRAIN, TEST = np.arange(1500), np.arange(1500, 4000)


def linear(code, s, **options):
    return score_probes(code.reshape(4000, -1), s, TRAIN, TEST, probes=["linear"], **options)["linear"]


@pytest.mark.parametrize("share", [0.5, 0.08])
def test_every_probe_nears_the_best_balanced_accuracy_however_rare_a_class_is(r, share):
    s = r.random(4000) < share
    found = score_probes((r.normal(size=4000) + 1.5 * s)[:, None], s, TRAIN, TEST)
    assert list(found) == ["linear", "quadratic", "trees", "neighbours", "network"]
    for score in found.values():
        assert score.advantage == pytest.approx(norm.cdf(0.75) - 0.5, abs=0.02 + 2 * score.error)


@pytest.mark.parametrize("size", [1, 10])
def test_the_error_is_the_spread_over_fresh_test_rows(r, size):
    """Rows of one group are copies, so ten of them tell no more than one."""
    groups = np.arange(1200) // size
    scores = []
    for _ in range(60):
        s = r.random(1200) < 0.3
        code = (r.normal(size=1200) + s)[groups, None]
        found = score_probes(code, s[groups], *np.split(np.arange(1200), 2), groups=groups, probes=["linear"])
        scores.append(found["linear"])
    spread = np.std([score.advantage for score in scores])
    assert np.mean([score.error for score in scores]) == pytest.approx(spread, rel=0.25)


def test_a_continuous_s_counts_by_its_halves_or_its_quarters(r):
    code = r.normal(size=4000)
    weak = linear(code, 0.3 * code + 0.954 * r.normal(size=4000))
    assert weak.advantage == pytest.approx(np.arcsin(0.3) / np.pi, abs=0.025)
    assert linear(code, np.exp(code)).advantage == pytest.approx(0.75, abs=0.02)


def test_a_leak_of_one_column_of_s_is_not_diluted_by_the_others(r):
    s = np.c_[r.integers(2, size=4000), r.integers(5, size=4000)]
    assert linear(r.normal(size=4000) + 8 * s[:, 0], s).advantage == pytest.approx(0.5, abs=0.01)


def test_a_nearly_dead_column_hides_nothing(r):
    s = r.random(4000) < 0.5
    code = r.normal(size=(4000, 60)).astype("f4")
    code[:, 7] = 1e-8 * np.cos(np.pi * (s + 2 * r.integers(2, size=4000))) * r.choice([1, 3], 4000) + 2e-8
    code[:, 8] = 0
    assert score_probes(code, s, TRAIN, TEST, probes=["trees"])["trees"].advantage > 0.49


def test_the_quadratic_probe_predicts_a_small_class_among_many_columns(r):
    s = r.random(4000) < 0.1
    code = r.normal(size=(4000, 100)) * (1 + 0.2 * s[:, None])
    assert score_probes(code, s, TRAIN, TEST, probes=["quadratic"])["quadratic"].advantage > 0.3


def test_a_class_that_the_training_rows_lack_is_left_out(r):
    s = np.where(np.arange(4000) > 3900, "c", r.choice(["a", "b"], 4000))
    assert linear(r.normal(size=4000) + 12 * (s == "a"), s).advantage == pytest.approx(0.5)
    with pytest.raises(depbench.InputError, match="two classes"):
        linear(r.normal(size=4000), np.arange(4000) < 1500)


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize("shift", [0, 1.5])
def test_given_z_it_is_the_advantage_at_each_z(r, is_continuous, shift):
    z = r.normal(size=1200) if is_continuous else r.choice([-1, 1], 1200)
    s = r.random(1200) < norm.cdf(0.8 * z)
    found = depbench.audit(r.normal(size=1200) + 2 * z + shift * s, s, z)
    assert found.advantage == max(score.advantage for score in found.probes.values())
    assert found.advantage == pytest.approx(norm.cdf(shift / 2) - 0.5, abs=0.06)
