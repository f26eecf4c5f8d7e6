"""What a report opens with, how it writes numbers, and how a user's own method stands out."""

import math
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text
from scipy.stats import ttest_rel

from depbench.harness.cells import Alias
from depbench.harness.store import Run
from depbench.reports.aliases import relabelled
from depbench.reports.blocks import Chapter, Pick, number, percent, setting
from depbench.reports.glance.screen import first_screen
from depbench.reports.margins import lead
from depbench.reports.statistics import Mean
from depbench.reports.style import embolden_own, look, own_methods
from depbench.reports.tests.picks import picks
from depbench.reports.tests.rates import RATE_KIND, runs_of

EXPONENT = re.compile(r"\de[+-]?\d")


def pick(use, subject, *labels):
    scores = {label: Mean(rank, rank - 0.5, rank + 0.5) for rank, label in enumerate(labels)}
    return Pick(use, subject, labels[0], "Sure.", "Breaks.", scores, "error")


def test_each_use_and_each_chapter_has_its_turn():
    numbers = [pick("number", subject, "a", "b") for subject in ("first", "second", "third")]
    chapters = [
        Chapter([(f"n{rank}", "") for rank in range(6)], picks=[pick("number", "alone", "a"), *numbers]),
        Chapter([("l0", "")], picks=[pick("loss", "code", "c", "d")]),
        Chapter([("p0", ""), ("p1", "")]),
    ]
    screen = first_screen(chapters)
    assert [row[:3] for row in screen.table().rows] == [
        ["As a number", "first", "a"],
        ["As a number", "second", "a"],
        ["As a test", "–", "–"],
        ["As a loss", "code", "c"],
    ]
    assert "does not say" in screen.table().rows[2][3]
    assert [headline for headline, _ in screen.findings] == ["n0", "l0", "p0", "n1", "p1"]
    assert len(screen.further_findings) == 4


def test_an_own_method_is_on_the_first_screen_wherever_it_ranks():
    contests = [pick("number", f"other {rank}", "a", "b") for rank in range(3)]
    contests.append(pick("number", "with mine", *"abcdefgh", "Mine (v2)"))
    with own_methods(["Mine (v2)"]):
        screen = first_screen([Chapter(picks=contests)])
        for picture in (screen.picture, screen.upright):
            embolden_own(picture.figure)
            weights = {text.get_text(): text.get_fontweight() for text in picture.figure.findobj(Text)}
            assert (weights["Mine (v2)"], weights["a"]) == ("bold", "normal") and "h" not in weights
        own = look("Mine (v2)", markersize=4)
    assert own["markersize"] > 4 and own["linestyle"] == "-" and own != look("Mine (v2)", markersize=4)


def test_a_margin_is_a_paired_t_test(r):
    for gap in (0, 0.3, 0.6, 1, 2):
        table = pd.DataFrame(r.normal(size=(8, 2)) + [gap, 0] + 10 * r.normal(size=(8, 1)), columns=["a", "b"])
        best = lead(table, "seed", higher_is_better=True)
        assert best.method == table.mean().idxmax()
        assert best.margin.startswith("Ahead") == (ttest_rel(table["a"], table["b"]).pvalue < 0.05)
    assert lead(table[:1], "seed").margin == "One seed is too few to rank on."
    assert lead(table[["a"]], "seed").margin.startswith("No rival")


def rates(method, dependent, rejected, task="linear"):
    params = {"dependent": dependent, "told": True, "draws": 40, "rows": 500}
    identity = {"kind": RATE_KIND, "task": task, "method": method, "seed": 0, "status": "ok", "params": params}
    pvalues = [0.01] * rejected + [0.5] * (40 - rejected)
    results = {"metrics": {"rejected": rejected, "held_out": 0}, "arrays": {"pvalues": pvalues}}
    return identity | results | {"labels": {"family": "no-z"}}


def test_a_test_that_breaks_its_level_is_not_picked_for_its_power():
    counts = {"eager": (20, 40), "sound": (2, 30), "weak": (1, 5)}
    records = [rates(name, bool(side), counts[name][side]) for name in counts for side in (0, 1)]
    records += [rates("sound", False, 2, "wave"), rates("sound", True, 3, "wave")]
    (found,) = picks(runs_of(records, RATE_KIND))
    assert found.method == "sound" and list(found.scores) == ["eager", "sound", "weak"]
    assert "75% of dependences in 1 scenario of 500 rows" in found.sure and "5% of all its 80 true" in found.sure
    assert "false rejections: eager" in found.sure and "1 of 2 scenarios: wave" in found.breaks
    assert picks(runs_of(records[:2], RATE_KIND))[0].method == ""


@given(st.floats(), st.integers(2, 4))
def test_no_number_has_an_exponent(value, digits):
    assert not EXPONENT.search(f"{number(value, digits)} {percent(value)} {setting(value)}")
    if 1e-6 <= abs(value) < 1e6:
        assert float(number(value, digits).replace(",", "")) == pytest.approx(value, rel=0.51 * 10 ** (1 - digits))


def test_extreme_numbers_are_put_in_words():
    values = (5.27e9, 3.1e-5, 2e-13, 999.7, 0, -0.0, math.inf)
    assert [number(value) for value in values] == ["5.27 billion", "0.000031", "< 0.000001", "1,000", "0", "0", "∞"]
    assert [percent(value) for value in (2e-13, 0, 0.997, 1e9)] == ["< 0.01%", "0%", "99.7%", "> 10,000%"]
    assert [setting(value) for value in (5e8, 1e-7, 0.3)] == ["5×10⁸", "10⁻⁷", "0.3"]


def test_labels_take_the_place_of_names():
    def cell(method, **params):
        return {"method": method, "params": params}

    records = [
        cell("my:f"),
        cell("dsf-my:f", penalty="my:f"),
        cell("my:unlabelled"),
        cell("ksg", options={"neighbours": 3, "jitter": 0}),
        cell("ksg", options={}),
        cell("a:twin"),
        cell("b:twin"),
    ]
    aliases = [Alias("my:f", "Mine"), Alias("ksg", "Plain", {"neighbours": 3, "jitter": 0}, ("neighbours",))]
    aliases += [Alias("a:twin", "Twin"), Alias("b:twin", "Twin")]
    run, own = relabelled(Run("toy", "cpu", records, aliases=aliases))
    names = ["Mine", "dsf-Mine", "my:unlabelled", "Plain", "ksg", "Twin, a:twin", "Twin, b:twin"]
    assert [each["method"] for each in run.records] == names and set(own) == set(names) - {"ksg"}
    assert run.records[3]["params"]["options"] == {"neighbours": 3} and records[0]["method"] == "my:f"
