"""Subjects that nobody named, copied rows and informative missing values, through every entry point."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app
from depbench.downstream.data.catalog import data_folder

pytestmark = pytest.mark.filterwarnings("ignore::depbench.DepbenchWarning")


def measure(frame, x="x", y="y", *given, **options):
    return depbench.measure(frame, x, y, *given, **{"estimators": "cca", "permutations": 9, **options})


def selected(found):
    return set(found.index[found["selected"]])


def audit_command(frame, folder, *options):
    frame.to_csv(folder / "data.csv", index=False)
    arguments = ["audit", str(folder / "data.csv"), *options, "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def visits(r, subjects=30, each=30, name="who", spell=lambda number: number):
    """x and y each have a level of their own for every subject, and are independent. The rows are scattered."""
    subject = r.permutation(np.repeat(np.arange(subjects), each))
    x, y = r.normal(size=(2, subjects))[:, subject] + r.normal(size=(2, len(subject)))
    return pd.DataFrame({"x": x, "y": y, "noise": r.normal(size=len(subject)), name: list(map(spell, subject))})


@pytest.mark.parametrize(
    ("subjects", "each", "name", "spell"),
    [
        (30, 30, "who", int),
        (150, 4, "who", "P-{}".format),
        (12, 50, "patientID", lambda number: 1000 + 7 * number),
        (8, 60, "subject", int),
    ],
)
def test_a_subject_column_that_was_not_named_gives_the_pvalue_of_groups(r, subjects, each, name, spell):
    frames = [visits(r, subjects, each, name, spell) for _ in range(6)]
    results = [measure(frame) for frame in frames]
    assert sum(result.pvalue <= 0.05 for result in results) <= 1
    assert all(result.groups == (name,) and name in result.warnings[0] and name in result.summary for result in results)
    frame = frames[0]
    expected = depbench.independence_test("auto", frame["x"], frame["y"], groups=frame[name]).pvalue
    found = depbench.screen(frame, "y")
    assert found.attrs["groups"] == [name] and found.loc["x", "pvalue"] > 0.01
    assert results[0].pvalue == pytest.approx(expected, abs=0.05)
    assert found.loc["noise", "pvalue"] == pytest.approx(
        depbench.screen(frame, "y", independent=True)["pvalue"]["noise"]
    )


def test_subjects_are_found_among_pairs_in_an_index_and_by_the_audit(r, tmp_path):
    frame = visits(r)
    assert selected(depbench.screen(frame)) == {("x", "who"), ("y", "who")}
    assert ("x", "y") in selected(depbench.screen(frame, independent=True))
    assert measure(frame.set_index("who")).groups == ("who",)
    assert measure(frame, independent=True).pvalue == depbench.independence_test("auto", frame["x"], frame["y"]).pvalue
    found = audit_command(frame.assign(s=frame["who"] % 2), tmp_path, "--code", "x,y", "--s", "s")
    assert found["groups"] == 30 and found["pvalue"] > 0.05


def test_a_dependence_within_subjects_is_still_found(r):
    frame = visits(r)
    frame["y"] += 0.3 * frame["x"]
    assert measure(frame).pvalue < 1e-4 and "x" in selected(depbench.screen(frame, "y"))


@pytest.mark.parametrize("cause", ["region", "month", "age"])
def test_an_ordinary_cause_is_not_taken_for_subjects(r, cause):
    level = r.integers({"region": 4, "month": 12, "age": 60}[cause], size=900)
    effect = level / 15 if cause == "age" else r.normal(size=12)[level]
    frame = pd.DataFrame({"x": effect + r.normal(size=900), "y": effect + r.normal(size=900)})
    frame[cause] = level if cause == "age" else np.char.add("level ", level.astype(str))
    result = measure(frame)
    assert result.groups == () and result.pvalue == depbench.independence_test("auto", frame["x"], frame["y"]).pvalue
    assert "assumes that the rows are independent" in result.summary and (cause in result.summary) == (cause == "month")
    found = depbench.screen(frame, "y")
    assert selected(found) == {"x", cause} and found.attrs["warnings"] == []


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_coin_toss_for_each_set_of_copies_is_no_leak_and_a_real_leak_stays(r, jitter):
    code, s = r.normal(size=(300, 6)), r.integers(0, 2, 300)
    rows = r.permutation(np.repeat(np.arange(300), 4))
    copied = code[rows] + jitter * r.normal(size=(1200, 6))
    found = depbench.audit(copied, s[rows])
    assert found.leak < 0.02 and found.pvalue > 0.01 and "900 of 1200 rows" in found.warnings[0]
    assert depbench.audit(copied + s[rows, None], s[rows]).pvalue < 1e-6


def test_an_oversampled_table_gives_the_answers_of_its_original_rows(r):
    frame = pd.DataFrame(r.normal(size=(600, 4))).assign(x=r.choice(list("abc"), 600), y=np.arange(600) < 40)
    oversampled = frame.iloc[r.permutation(np.r_[np.arange(600), r.integers(0, 40, 520)])].assign(id=np.arange(1120))
    result = measure(oversampled, estimators="chi2-kde")
    assert result.rows == 600 and result.pvalue == pytest.approx(measure(frame, estimators="chi2-kde").pvalue, rel=0.01)
    found = depbench.screen(oversampled, "y", x="0:5")
    pd.testing.assert_frame_equal(
        found.sort_values("pvalue"), depbench.screen(frame, "y").sort_values("pvalue"), rtol=0.01
    )


@pytest.fixture
def fees(r):
    """A fee is recorded only for those who cancelled."""
    cancelled = r.random(600) < 0.3
    fee = np.where(cancelled, r.gamma(3, 10, 600), np.nan)
    holed = np.where(r.random(600) < 0.2, np.nan, r.normal(size=600))
    return pd.DataFrame({"fee": fee, "holed": holed, "cancelled": cancelled})


@pytest.mark.parametrize("options", [{}, {"dropna": True}, {"given": "age"}, {"groups": "family"}])
def test_screen_selects_a_column_whose_gaps_give_the_target_away(r, fees, options):
    ticket = pd.Series([f"T{row}x" for row in range(600)]).where(fees["cancelled"])
    frame = fees.assign(ticket=ticket, age=r.normal(size=600), family=np.arange(600) // 2)
    found = depbench.screen(frame, "cancelled", **options)
    assert selected(found) == {"fee", "ticket"} and found.loc["fee", "strength"] > 0.9
    assert any("whether it is missing" in remark and "fee" in remark for remark in found.attrs["warnings"])


def test_among_pairs_gaps_count_against_values_and_not_against_gaps(r, fees):
    twin = np.where(fees["holed"].isna(), np.nan, r.normal(size=600))
    assert selected(depbench.screen(fees.assign(twin=twin))) == {("fee", "cancelled")}


@pytest.mark.parametrize("pair", [("fee", "cancelled"), ("cancelled", "fee")])
def test_measure_counts_an_informative_gap_as_a_value(fees, pair):
    result = measure(fees, *pair, dropna=True, estimators="auto")
    assert result.summary.startswith("They are dependent") and (result.rows, result.dropped_rows) == (600, 0)
    assert result.estimates[0].value == pytest.approx(entropy(fees["cancelled"].value_counts()), abs=0.05)


def test_gaps_at_random_are_dropped(fees):
    result = measure(fees, "holed", "cancelled", dropna=True)
    assert result.pvalue == measure(fees.dropna(subset="holed"), "holed", "cancelled").pvalue


def test_the_audit_predicts_from_an_informative_gap(fees, tmp_path):
    assert depbench.audit(fees[["holed", "fee"]], fees["cancelled"], dropna=True).accuracy == 1
    assert audit_command(fees, tmp_path, "--code", "fee", "--s", "cancelled", "--dropna")["accuracy"] == 1
    assert depbench.audit(fees["holed"], fees["cancelled"], dropna=True).rows < 0.7 * len(fees)


def test_clean_real_tables_keep_their_rows_and_get_no_subjects(real_data):
    compas = data_folder() / "compas" / "compas-scores-two-years.csv"
    result = measure(compas, "race", "two_year_recid", estimators="chi2-kde")
    assert (result.rows, result.groups, result.doubts) == (7214, (), ())
    german = depbench.screen(data_folder() / "german" / "german.data", 20, header=False)
    assert (german.attrs["rows"], german.attrs["groups"], german.attrs["doubts"]) == (1000, [], [])


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_a_few_sets_of_many_copies_are_audited_as_groups(r, jitter):
    source = r.permutation(np.repeat(np.arange(36), 8))
    found = depbench.audit(r.normal(size=(36, 8))[source] + jitter * r.normal(size=(288, 8)), source % 2)
    assert found.groups == 36 and found.pvalue > 0.05


def test_loose_clusters_put_a_leak_in_doubt_unless_it_carries_over_between_them(r):
    subject = r.permutation(np.repeat(np.arange(20), 20))
    code = r.normal(size=(20, 16))[subject] + 0.4 * r.normal(size=(400, 16))
    assert [doubt.code for doubt in depbench.audit(code, subject % 2).doubts] == ["audit-clustered-rows"]
    assert depbench.audit(code + 2 * (subject % 2)[:, None], subject % 2).reliable


def test_nearly_equal_rows_that_a_column_names_are_subjects(r):
    subject = r.permutation(np.repeat(np.arange(80), 5))
    frame = pd.DataFrame(r.normal(size=(80, 3))[subject] + 0.01 * r.normal(size=(400, 3)), columns=["x", "y", "w"])
    result = measure(frame.assign(who=subject))
    assert (result.rows, result.groups) == (400, ("who",))
    assert depbench.screen(frame.assign(who=subject), "y").attrs["groups"] == ["who"]


def test_groups_reach_the_estimates_and_too_few_make_them_unreliable(r):
    frame = visits(r)
    (entry,) = measure(frame, groups="who").estimates
    expected = depbench.estimate("cca", frame["x"], frame["y"], groups=frame["who"])
    assert (entry.value, entry.interval) == (expected.value, expected.interval)
    few = measure(visits(r, subjects=2, each=100), groups="who")
    assert not few.estimates[0].reliable and [doubt.code for doubt in few.doubts] == ["few-groups"]
