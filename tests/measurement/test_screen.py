import itertools
import json
import time

import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy import signal
from typer.testing import CliRunner

import depbench
from depbench.cli.main import app

ROWS = 1000


def noise(r, columns, rows=ROWS):
    return pd.DataFrame(r.normal(size=(rows, columns))).add_prefix("noise ")


def selected(found):
    return set(found.index[found["selected"]])


def test_it_finds_effects_of_every_shape_and_type(r):
    linear, bent, spread, periodic, day = r.uniform(-1, 1, (5, 3000))
    label = r.choice(["a", "b", "c"], 3000)
    flag = r.random(3000) < 0.2
    mean = 0.5 * linear + bent**2 + 0.4 * np.sin(12 * periodic) + 0.5 * (label == "b") + 0.6 * flag + 0.5 * day
    effects = {"linear": linear, "bent": bent, "spread": spread, "periodic": periodic, "label": label, "flag": flag}
    effects["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(300 * day, unit="D")
    frame = noise(r, 30, 3000).assign(**effects, target=mean + np.exp(0.6 * spread) * r.normal(size=3000))
    found = depbench.screen(frame, y="target", fdr=0.001)
    assert selected(found) == set(found.index[:7]) == set(effects)
    assert found["strength"].is_monotonic_decreasing and len(found) == 37


def test_the_strength_of_a_gaussian_pair_is_its_correlation(r):
    frame = noise(r, 3, 4000)
    frame["target"] = 0.6 * frame["noise 0"] - 0.3 * frame["noise 1"] + 0.55**0.5 * r.normal(size=4000)
    assert depbench.screen(frame, "target")["strength"].tolist() == pytest.approx([0.6, 0.3, 0], abs=0.05)


def test_false_discoveries_stay_at_the_rate_asked_for(r):
    false_shares = []
    for _ in range(30):
        frame = noise(r, 40, 400)
        frame.iloc[:, 20:30] = frame.iloc[:, 20:30].round()
        frame = frame.mask(r.random(frame.shape) < 0.1)
        target = r.normal(size=400)
        frame.iloc[:, :10] += 0.3 * target[:, None]
        found = depbench.screen(frame.assign(target=target), "target", fdr=0.1)
        false_shares.append(len(selected(found) - set(frame.columns[:10])) / max(1, len(selected(found))))
        assert len(selected(found)) >= 7
    assert 0.01 < np.mean(false_shares) < 0.12
    pvalues = found["pvalue"].to_numpy()
    qvalues = [min(40 * cut / np.sum(pvalues <= cut) for cut in pvalues[pvalues >= own]) for own in pvalues]
    assert found["qvalue"].tolist() == pytest.approx(qvalues) and found["selected"].equals(found["qvalue"] <= 0.1)


def test_without_a_target_it_tests_every_pair_once(r):
    values = r.normal(size=(ROWS, 6))
    values[:, 4] += values[:, 1] ** 2
    found = depbench.screen(values, fdr=0.001)
    assert len(found) == 15 and selected(found) == {(1, 4)}
    assert depbench.screen(values, 4).loc[1, "strength"] == pytest.approx(found.loc[(1, 4), "strength"], abs=0.02)


def test_what_is_given_is_taken_out_be_it_a_quantity_or_site_numbers(r):
    site = r.permutation(np.repeat(np.arange(50), 20))
    age, direct, *errors = r.normal(size=(5, ROWS))
    local = r.normal(size=50)[site]
    frame = pd.DataFrame({"by age": age**2 + errors[0], "by site": local + errors[1], "direct": direct})
    frame = frame.assign(age=age, site=site, target=age**2 + local + 0.5 * direct + errors[2])
    with pytest.warns(depbench.DepbenchWarning, match="cluster by 'site'"):
        assert selected(depbench.screen(frame, "target", x="0:3")) == {"by age", "by site", "direct"}
    with pytest.warns(depbench.DepbenchWarning, match="'site' is taken as discrete labels"):
        assert selected(depbench.screen(frame, "target", ["age", "site"], 0.01)) == {"direct"}


def test_missing_values_are_left_out_by_pair_and_counted(r):
    frame = noise(r, 3).set_axis(["a", "b", "target"], axis=1)
    frame["a"] += 0.3 * frame["target"]
    frame.loc[:299, "a"] = np.nan
    frame.loc[250:349, "target"] = np.inf
    found = depbench.screen(frame.assign(empty=np.nan), "target")
    assert found["missing"].to_dict() == {"a": 350, "b": 100, "empty": ROWS}
    assert found.loc["a", "strength"] == pytest.approx(frame[350:].corr().loc["a", "target"], abs=0.04)
    assert np.isnan(found.loc["empty", "pvalue"]) and not found.loc["empty", "selected"]
    with pytest.warns(depbench.DepbenchWarning, match="350 of 1,000 rows"):
        assert set(depbench.screen(frame, "target", dropna=True)["rows"]) == {650}


def test_a_column_that_cannot_be_used_is_named_and_stops_nothing(r):
    frame = noise(r, 2, 100).assign(name=[f"n{row}" for row in range(100)], constant=1)
    frame["pay"] = [*range(99), "pending"]
    with pytest.warns(depbench.DepbenchWarning, match="is not tested"):
        found = depbench.screen(frame, "noise 0")
    assert set(found.index[found["pvalue"].isna()]) == {"name", "pay"} and found.loc["constant", "pvalue"] > 0.99
    assert "identifier" in found.attrs["warnings"][0] and "row 99: 'pending'" in found.attrs["warnings"][1]
    with pytest.raises(depbench.InputError, match="row 99: 'pending'"):
        depbench.screen(frame, "pay")


def test_unrelated_series_are_not_selected_whether_or_not_they_are_declared(r):
    series = signal.lfilter([1], [1, -0.95], r.normal(size=(ROWS, 8)), axis=0)
    series[:, 7] += series[:, 0]
    with pytest.warns(depbench.DepbenchWarning, match="--serial"):
        found = depbench.screen(series, 0)
    assert selected(found) == selected(depbench.screen(series, 0, serial=True)) == {7}
    assert "time series" in found.attrs["assumption"] and found.attrs["doubts"] == []


def test_a_random_walk_is_not_selected_against_its_time_stamp_and_a_trend_is(r):
    frame = noise(r, 3).cumsum().assign(trend=np.linspace(0, 1, ROWS) + r.normal(size=ROWS), day=np.arange(ROWS))
    with pytest.warns(depbench.DepbenchWarning, match="--serial"):
        assert selected(depbench.screen(frame, "day")) == {"trend"}


def test_groups_and_counts_are_those_of_the_test(r):
    frame = noise(r, 2, 300).assign(subject=np.arange(300) // 5)
    test = depbench.independence_test("auto", frame["noise 1"], frame["noise 0"], groups=frame["subject"])
    assert depbench.screen(frame, "noise 0", groups="subject")["pvalue"].to_dict() == {"noise 1": test.pvalue}
    table = pyarrow.table({"a": list("uuvv"), "b": list("xyxy"), "n": [300, 100, 100, 300]})
    found = depbench.screen(table, "b", counts="n")
    assert found.loc["a", "rows"] == 800 and found.loc["a", "selected"] and found.attrs["warnings"] == []
    with pytest.warns(depbench.DepbenchWarning, match="--counts n"):
        depbench.screen(table, "b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "nois 0"}, "Did you mean"),
        ({"y": "noise*"}, "y must name one column"),
        ({"fdr": 1}, "fdr"),
        ({"x": "noise 0"}, "too few usable columns"),
        ({"y": 0, "given": 0}, "in both y and given"),
    ],
)
def test_bad_options_name_their_cause(r, options, message):
    with pytest.raises(depbench.InputError, match=message):
        depbench.screen(noise(r, 3, 50), **options)


def test_only_long_work_shows_progress(r, capsys, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    depbench.screen(noise(r, 4, 100))
    monkeypatch.setattr(time, "monotonic", itertools.count(step=5).__next__)
    depbench.screen(noise(r, 4, 100), progress=False)
    assert capsys.readouterr().err == ""
    depbench.screen(noise(r, 4, 100))
    assert capsys.readouterr().err.startswith("Screening: ")


@pytest.mark.parametrize("target", [[], ["--y", "0"]], ids=["heat map", "chart"])
def test_the_command_prints_json_and_a_page_in_which_names_stay_text(r, tmp_path, target):
    frame = noise(r, 3, 200).set_axis(["a", "<script>$b^{$\x1b[2J", "c"], axis=1)
    frame.iloc[:, 1] += frame["a"]
    frame.to_csv(path := tmp_path / "data.csv", index=False, sep=";", decimal=",")
    arguments = ["screen", str(path), *target]
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--json", "--out", str(tmp_path)]).stdout)
    expected = depbench.screen(frame, *target[1:])
    assert [row["qvalue"] for row in printed["results"]] == expected["qvalue"].tolist()
    text = CliRunner().invoke(app, arguments).stdout
    page = (tmp_path / "screen.html").read_text(encoding="utf-8")
    assert "Selected 1 of" in text and "\x1b" not in text + page
    assert page.index("&lt;script&gt;") < page.index("data:image/png")  # The answer comes first, by name.
    assert "<script" not in page and page.count("data:image/png") == 1
