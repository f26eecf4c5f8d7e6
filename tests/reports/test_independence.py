"""The chapter on level and power, for the suites tests and tasks."""

import pytest
from scipy.stats import binomtest, ttest_rel


@pytest.fixture
def rates(record):
    def made(method, dependent, rejected, task="linear", told=True):
        params = {"dependent": dependent, "told": told, "draws": 40, "rows": 500}
        arrays = {"pvalues": [0.01] * rejected + [0.5] * (40 - rejected)}
        metrics = {"rejected": rejected, "doubted": 10, "held_out": 0}
        return record("test-rates", task, method, params, metrics, labels={"family": "no-z"}, arrays=arrays)

    return made


def test_a_test_that_breaks_its_level_is_not_picked_for_its_power(build, rates):
    counts = {"eager": (20, 40), "sound": (2, 30), "weak": (1, 5)}
    records = [rates(name, bool(side), counts[name][side]) for name in counts for side in (0, 1)]
    report = build([*records, rates("sound", False, 2, "wave"), rates("sound", True, 3, "wave")], draw=True)
    (pick,) = report.picks
    assert pick["Method"] == "sound" and report.first_screen_rows() == [["sound", "weak"]]
    for words in ("75%, on 1 scenario of 500 rows", "5% of all its 80 true nulls", "eager"):
        assert words in pick["How sure"]
    assert "1 of 2 scenarios: wave" in pick["Where it breaks"]
    assert report.column("every-scenario", "Test", "False rejections")["eager"] == "20 of 40 (50%)*"
    gain = ttest_rel([1] * 30 + [0] * 10, [1] * 5 + [0] * 35).confidence_interval()
    gains = report.column("each-other-test", "Against", "Gain on those")
    assert gains == {"eager": "–", "weak": f"+0.625 ({gain.low:+.3f} to {gain.high:+.3f})"}
    assert build(records[:2]).picks[0]["Method"] == "no pick"


def test_a_users_invalid_test_is_still_on_the_first_screen(build, rates):
    counts = {"my:eager": (20, 40), "sound": (2, 30)}
    report = build(rates(name, bool(side), counts[name][side]) for name in counts for side in (0, 1))
    assert report.picks[0]["Method"] == "sound" and report.first_screen_rows() == [["sound", "my:eager"]]


def test_rows_that_were_tested_as_independent_count_apart(build, rates):
    report = build([rates("a", False, 2), rates("a", False, 40, told=False), rates("a", True, 30)])
    (row,) = report.table("as-if-they-were-independent")
    assert [cell.split()[0] for cell in list(row.values())[3:]] == ["100%", "25%", "5%"]
    assert report.picks[0]["Method"] == "a"


@pytest.mark.parametrize(("rejected", "breaks"), [(5, False), (9, False), (14, True)])
def test_counts_without_pvalues_are_judged_by_the_same_rule(build, record, rejected, breaks):
    def counts(task, count, is_independent):
        params = {"parameters": {}, "size": 100, "repeats": 100}
        return record("rejections", task, "hsic", params, {"rejected": count, "independent": is_independent})

    report = build([counts("null", rejected, 1), counts("cross", 60, 0)])
    test = binomtest(rejected, 100, 0.05, alternative="greater")
    assert (test.pvalue < 0.001) == breaks == ("breaks its level in 1" in report.findings[0])
    power = binomtest(60, 100).proportion_ci(method="wilson")
    assert report.table("development-scenarios")[0]["Power"] == f"60% ({power.low:.0%} to {power.high:.0%})"
