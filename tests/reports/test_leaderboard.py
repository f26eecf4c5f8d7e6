"""The rule for who leads, how numbers are written, and a chapter that only declares its metrics."""

import doctest
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_rel

from depbench.reports import leaderboard, margins, registry
from depbench.reports.blocks import number, percent, setting
from depbench.reports.leaderboard import Metric
from depbench.reports.margins import lead
from depbench.suites.registry import SUITES


def test_a_margin_is_a_paired_t_test(r):
    for gap in (0, 0.3, 0.6, 1, 2):
        table = pd.DataFrame(r.normal(size=(8, 2)) + [gap, 0] + 10 * r.normal(size=(8, 1)), columns=["a", "b"])
        best = lead(table, "seed", higher_is_better=True)
        assert best.method == table.mean().idxmax()
        assert best.margin.startswith("Significantly better") == (ttest_rel(table["a"], table["b"]).pvalue < 0.05)
    assert "too few" in lead(table[:1], "seed").margin
    assert "No baseline" in lead(table[["a"]], "seed").margin


def test_equal_methods_on_five_seeds_rarely_have_a_winner(r):
    draws = np.abs(r.normal(size=(300, 5, 2, 3))).mean(3) * r.lognormal(size=(300, 5, 1))
    found = [lead(pd.DataFrame(errors, columns=["a", "b"]), "seed", by_ratio=True).margin for errors in draws]
    assert 0.02 < np.mean([margin.startswith("Significantly") for margin in found]) < 0.08


@pytest.mark.parametrize("hits", [0, 12, 17])
def test_a_share_of_tasks_has_wilsons_interval_even_at_17_of_17(build, estimate, hits):
    report = build(estimate(f"task {place}", "a", 1, 1 if place < hits else 9) for place in range(17))
    low, high = binomtest(hits, 17).proportion_ci(method="wilson")
    (row,) = report.table("who-leads")
    assert row["Share of tasks within 25%"] == f"{hits / 17:.0%} ({low:.0%} to {high:.0%})"
    assert report.figures[-2].axes[0].lines[0].get_xdata() == pytest.approx([low, high])


@pytest.mark.parametrize(("better", "order", "arrow"), [("lower", "ab", "← better"), ("higher", "ba", "better →")])
def test_declared_metrics_make_a_whole_chapter(build, record, monkeypatch, better, order, arrow):
    metrics = [Metric("shift", "Shift", better, "nats"), Metric("seconds", "Time", "lower", "s")]
    monkeypatch.setattr(registry, "READERS", [registry.declared("rounding", "Rounding", "number", "rounded", metrics)])
    shifts = {"a": (0.10, 0.21, 0.15), "b": (0.30, 0.40, 0.36)}
    records = [
        record("rounding", "gaussian", method, {}, {"shift": shift, "seconds": 2}, seed)
        for method in shifts
        for seed, shift in enumerate(shifts[method])
    ]
    report = build([*records, record("rounding", "gaussian", "c", {}, {"seconds": 1})], draw=True)
    (pick,) = report.picks
    assert pick["Method"] == order[0] and f"Significantly better than {order[1]}" in pick["How sure"]
    assert report.first_screen_rows() == [list(order)] == [[row["Method"] for row in report.table("ranking")]]
    assert arrow in [text.get_text() for text in report.figures[-2].axes[0].texts]
    assert report.column("by-task", "Method", "Shift, nats") == {"a": "0.153", "b": "0.353"}
    assert ("\\downarrow" if better == "lower" else "\\uparrow") in (
        report.folder / "tables" / "rounding-ranking.tex"
    ).read_text(encoding="utf-8")
    assert "1 cell failed (1 of c)" in report.text


@pytest.mark.parametrize("module", [leaderboard, margins, registry])
def test_the_docstrings_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_every_kind_of_a_suite_has_one_chapter():
    read = [kind for reader in registry.READERS for kind in reader.kinds]
    assert len(read) == len(set(read))
    assert {kind for suite in SUITES.values() for kind in suite.kinds} <= set(read)


@given(st.floats(), st.integers(2, 4))
def test_no_number_has_an_exponent(value, digits):
    assert not re.search(r"\de[+-]?\d", f"{number(value, digits)} {percent(value)} {setting(value)}")
    if 1e-6 <= abs(value) < 1e6:
        assert float(number(value, digits).replace(",", "")) == pytest.approx(value, rel=0.51 * 10 ** (1 - digits))


def test_extreme_numbers_are_put_in_words():
    values = (5.27e9, 3.1e-5, 2e-13, 999.7, 0, -0.0, math.inf)
    assert [number(value) for value in values] == ["5.27 billion", "0.000031", "< 0.000001", "1,000", "0", "0", "∞"]
    assert [percent(value) for value in (2e-13, 0, 0.997, 1e9)] == ["< 0.01%", "0%", "99.7%", "> 10,000%"]
    assert [setting(value) for value in (5e8, 1e-7, 0.3)] == ["5×10⁸", "10⁻⁷", "0.3"]
