"""The chapter on level and power, for the suites tests and tasks."""

import pytest
from scipy.stats import binomtest, ttest_rel


@pytest.fixture
def rates(record):
    def made(method, dependent, rejected, task="linear", told=True, family="no-z", held_out=0):
        params = {"dependent": dependent, "told": told, "draws": 40, "rows": 500}
        arrays = {"pvalues": [0.01] * rejected + [0.5] * (40 - rejected)}
        metrics = {"rejected": rejected, "doubted": 10, "held_out": held_out}
        return record("test-rates", task, method, params, metrics, labels={"family": family}, arrays=arrays)

    return made


def test_a_test_that_breaks_its_level_is_not_picked_for_its_power(build, rates):
    counts = {"eager": (20, 40), "sound": (2, 30), "weak": (1, 5)}
    records = [rates(name, bool(side), counts[name][side]) for name in counts for side in (0, 1)]
    report = build(records, draw=True)
    (pick,) = report.picks
    assert pick["Method"] == "sound" and report.first_screen_rows() == [["sound", "weak"]]
    for words in ("75%, on 1 scenario of 500 rows", "5% of 40 true nulls", "eager"):
        assert words in pick["How sure"]
    assert report.column("every-scenario", "Test", "False rejections")["eager"] == "20 of 40 (50%)*"
    assert report.column("development-scenarios", "Test", "Power")["eager"] == "–"
    assert build(records[:2]).picks[0]["Method"] == "no pick"
    two_more = [each | {"task": "z", "labels": {"family": "discrete-z"}} for each in records[2:]]
    assert len(build([*records[:4], *two_more], draw=True).picks) == 2  # The only valid test is still a pick.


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
    expected = None if breaks else f"60% ({power.low:.0%} to {power.high:.0%})"
    assert report.table("development-scenarios")[0].get("Power") == expected


def test_power_is_compared_only_with_tests_that_hold_their_level(build, rates):
    counts = {"auto": (2, 30), "eager": (20, 40), "weak": (1, 5)}
    report = build(rates(name, bool(side), counts[name][side]) for name in counts for side in (0, 1))
    gain = ttest_rel([1] * 30 + [0] * 10, [1] * 5 + [0] * 35).confidence_interval()
    gains = report.column("each-other-test", "Against", "Gain in power")
    assert gains == {"weak": f"+0.625 ({gain.low:+.3f} to {gain.high:+.3f})"}
    (best,) = report.table("best-valid-baseline")
    assert list(best.values())[3:] == ["75%", "12%", "weak"]


def test_a_level_that_is_slightly_off_in_each_scenario_is_broken_in_their_family(build, rates):
    records = [rates("a", bool(side), (6, 40)[side], task) for task in "xyz" for side in (0, 1)]
    assert build(records[:2]).picks[0]["Method"] == "a"
    assert "breaks its level in 3" in build(records).findings[0]


def test_a_test_that_covers_less_changes_no_score_and_held_out_scenarios_decide(build, rates):
    def both(method, task, found, held_out=1):
        return [rates(method, bool(side), (2, found)[side], task, held_out=held_out) for side in (0, 1)]

    records = [*both("auto", "linear", 30), *both("auto", "wave", 10), *both("auto", "seen", 40, held_out=0)]
    (alone,) = build(records).picks
    assert "50%, on 2 held-out scenarios" in alone["How sure"] and "1 of 2 scenarios: wave" in alone["Where it breaks"]
    assert build([*records, *both("xi", "wave", 35)]).picks == [alone]
    report = build([*records, *both("my:test", "wave", 35)], draw=True)
    assert report.picks[0]["How sure"].startswith("Power: 50%, on 2 held-out scenarios")
    assert report.first_screen_rows()[0][1].startswith("my:test")


def test_graphs_are_summed_and_ranked_by_wrong_edges(build, record):
    def graph(method, seed, wrong, seconds):
        metrics = {"edges": 9, "missing": wrong, "extra": 0, "wrong_edges": wrong, "shd": 5, "seconds": seconds}
        return record("test-graph", "graph-a", method, {"rows": 1000, "variables": 8, "level": 0.01}, metrics, seed)

    runs = [graph("auto", 0, 1, 4), graph("auto", 1, 0, 6), graph("rcit", 0, 3, 2), graph("rcit", 1, 4, 2)]
    report = build([*runs, graph("kci", 0, 0, 100)], draw=True)
    assert report.column("recovered-by-pc", "Test", "Wrong edges") == {"auto": "1", "kci": "0", "rcit": "7"}
    assert (report.picks[0]["Method"], report.picks[0]["Cost"]) == ("auto", "5 s a graph")


def test_the_tunnels_edges_count_only_for_a_test_that_holds_its_level(build, rates):
    counts = {"auto": (1, 25), "rcit": (12, 30)}
    records = [rates(name, bool(side), counts[name][side], "light-tunnel") for name in counts for side in (0, 1)]
    report = build([each | {"kind": "test-tunnel"} for each in records], draw=True)
    rows = [list(row.values())[1:] for row in report.table("the-light-tunnel")]
    assert rows == [["auto", "1 of 40 (2.5%)", "25 of 40 (62%)"], ["rcit", "12 of 40 (30%)*", "–"]]
