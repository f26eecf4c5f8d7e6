"""The adapter inside tigramite."""

import numpy as np
import pytest

from depbench.integrations import search_doubts

pytest.importorskip("tigramite")
from tigramite.data_processing import DataFrame
from tigramite.pcmci import PCMCI

from depbench.integrations.tigramite import AutoTest

pytestmark = pytest.mark.filterwarnings("ignore::depbench.core.errors.DepbenchWarning")

LINKS = [[0, 0, 1], [0, 1, 1], [1, 1, 1]]


@pytest.fixture
def series(r):
    """Both are autocorrelated, and the first drives the second by its absolute value."""
    values = r.normal(size=(400, 2))
    for now in range(1, 400):
        first, second = values[now - 1]
        values[now] += [0.8 * first, 0.6 * second + np.abs(first)]
    return values


def links(results):
    return np.argwhere(results["graph"] != "").tolist()


def on(frame, **options):
    test = AutoTest(**options)
    test.set_dataframe(frame)
    return test


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("run_pcmci", {"alpha_level": 0.01}),
        ("run_pcmci", {"alpha_level": 0.01, "pc_alpha": [0.05, 0.2]}),
        ("run_pcmciplus", {"pc_alpha": 0.01}),
    ],
)
def test_the_links_are_found_at_their_own_lag_alone(series, method, settings):
    results = getattr(PCMCI(DataFrame(series), cond_ind_test=AutoTest()), method)(tau_max=2, **settings)
    assert links(results) == LINKS
    assert results["val_matrix"].min() >= 0 and results["val_matrix"].max() <= 1


def test_the_value_is_about_the_size_of_a_partial_correlation(r):
    z, x, noise = r.normal(size=(3, 1000, 1))
    for rho in (0.2, -0.5, 0.8):
        value, _ = AutoTest().run_test_raw(z + x, z + rho * x + np.sqrt(1 - rho**2) * noise, z)
        assert value == pytest.approx(abs(rho), abs=0.08)


def test_masked_and_missing_rows_are_left_out(r):
    values = r.normal(size=(400, 2))
    is_left_out = np.zeros((400, 2), dtype=bool)
    is_left_out[::2] = True
    values[::2, 1] = values[::2, 0]
    question = [(0, 0)], [(1, 0)]
    kept = on(DataFrame(values[1::2])).run_test(*question)
    assert on(DataFrame(values)).run_test(*question)[1] < 1e-6 < 0.01 < kept[1]
    assert on(DataFrame(values, mask=is_left_out), mask_type="y").run_test(*question) == kept
    assert on(DataFrame(np.where(is_left_out, 999.0, values), missing_flag=999.0)).run_test(*question) == kept


def test_a_discrete_data_type_makes_categories(r):
    codes = r.integers(150, size=300)
    values = np.column_stack([*(r.normal(size=(2, 300)) + r.normal(size=150)[codes]), codes / 7])
    types = np.tile([0, 0, 1], (300, 1))
    question = [(0, 0)], [(1, 0)], [(2, 0)]
    assert on(DataFrame(values, data_type=types)).run_test(*question)[1] > 0.01
    assert on(DataFrame(values, data_type=0 * types)).run_test(*question)[1] < 0.01


def test_a_season_that_its_own_past_fixes_gets_its_link_and_no_other(r):
    season = np.arange(400) % 4
    values = np.column_stack([season, r.normal(size=400), np.full(400, 3.0)])
    frame = DataFrame(values, var_names=["season", "noise", "constant"])
    results = PCMCI(frame, cond_ind_test=AutoTest()).run_pcmci(tau_max=1, alpha_level=0.01)
    assert links(results) == [[0, 0, 1]]
    assert "season(t" in search_doubts().loc["fixed-by-z", "example"]
