"""The reports of tasks and penalties, on records whose scores can be worked out by hand."""

import gzip
import io
import re

import pandas as pd
import pytest

from depbench.core.inputs import check_samples
from depbench.harness.store import Run
from depbench.measurement import advice
from depbench.measurement.findings import Entry
from depbench.reports import published
from depbench.reports.build import write_report
from depbench.reports.penalties import gaming
from depbench.reports.penalties.digest import digest
from depbench.reports.penalties.gradients import gradient_runs
from depbench.reports.penalties.predictors import Score, agreement, paragraph, predictors_section
from depbench.reports.statistics import Mean, share_interval
from depbench.reports.tasks.rejections import level_verdict
from depbench.reports.tasks.scores import accuracy_runs, scores
from depbench.reports.truth.evidence import evidence_table

ORIGIN = {"suite": "toy", "device": "cpu", "hardware": {}, "threads": 1, "commit": None, "versions": {}, "notes": []}


def record(kind, task, method, seed, params, metrics, measure="chi2", **rest):
    own = {
        "kind": kind,
        "task": task,
        "method": method,
        "seed": seed,
        "params": {"options": {}} | params,
        "status": "ok",
    }
    return ORIGIN | own | {"metrics": metrics, "labels": {"measure": measure}} | rest


def estimate(task, method, truth, value, reliable=1, seed=0, family="scalar", measure="chi2", **extra):
    params = {"use": "accuracy", "family": family, "parameters": {}, "size": 5000}
    metrics = {"estimate": value, "truth": truth, "reliable": reliable, "seconds": 1}
    metrics |= {"columns": 1, "discrete_sides": 0, "conditional": 0} | extra
    return record("accuracy", task, method, seed, params, metrics, measure)


def test_scores_by_hand():
    records = [
        estimate("good", "a", 1, 1.2, low=0.9, high=1.3),
        estimate("good, doubted", "a", 1, 0.8, reliable=0, low=0.7, high=0.9),
        estimate("rough", "a", 1, 0.6, family="discrete"),
        estimate("bad", "a", 1, 0.4),
        estimate("small", "a", 0.02, 0.06),
        estimate("infinite", "a", "inf", 3, reliable=0, low=2, high=4),
        estimate("blown up", "a", "inf", "-inf", reliable=0),
        estimate("zero", "a", 0, 0.01),
        estimate("not zero", "a", 0, -0.06),
    ]
    runs = accuracy_runs(records)
    assert set(runs.loc[runs["good"], "task"]) == {"good", "good, doubted", "zero"}
    assert set(runs.loc[runs["bad"], "task"]) == {"bad", "infinite", "blown up", "not zero"}
    expected = {"tasks": 5, "hits": 2, "bmi_tasks": 4, "bmi_hits": 2, "off": 0.4, "coverage": 0.5, "seconds": 1}
    expected |= {"bad_if_reliable": 2 / 6, "reliable_if_bad": 2 / 4}
    assert scores(runs) == pytest.approx(expected)


def test_a_bare_number_is_marked_neither_way(tmp_path):
    records = [estimate("good", "bare", 1, 1.1), estimate("bad", "bare", 1, 9)]
    for each in records:
        del each["metrics"]["reliable"]
    write_report(Run("toy", "cpu", records), tmp_path)
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert "| chi2 | bare | 1 of 2 | 1 of 2 | 405% | – | – | 1 |" in summary
    assert "Intervals and verdicts" not in summary and "breaks without warning" in summary


@pytest.mark.filterwarnings("error:constrained_layout")
def test_options_and_parameters_may_have_any_name(tmp_path):
    """These are all columns that some chapter reads, or once guessed its cells by."""
    names = ["cosine", "true_mi", "criterion", "validation_margin", "chosen_epoch", "access", "use", "work", "kind"]
    names += ["task", "method", "label", "seed", "size", "family", "measure", "truth", "estimate", "params", "low"]
    settings = dict.fromkeys(names, "x")
    own = estimate("one", "mine", 1, 1.1)
    own["params"] |= {"options": settings, "parameters": settings}
    assert scores(accuracy_runs([own]))["off"] == pytest.approx(0.1)
    page = write_report(Run("own.toml", "own", [own]), tmp_path).read_text(encoding="utf-8")
    assert "came within 25% on 1 of 1" in page and "Gradient" not in page


def test_a_level_is_held_against_a_test_only_beyond_noise():
    verdicts = [level_verdict(share_interval(*counts)) for counts in ((5, 100), (9, 100), (90, 1000), (9, 1000))]
    assert verdicts == ["within", "outside, within noise", "too high", "too low"]


def test_an_own_estimator_is_shown_beside_the_published_ones(tmp_path, monkeypatch):
    name = "<b>$\\x{$:../f"
    shipped = [estimate(task, "chi2-mc", 1, 1.1, seed=seed) for task in ("one", "two") for seed in (0, 1)]
    own = [estimate("one", name, 1, 0.1)]
    assert published.companions(own, shipped) == shipped[:1]
    assert published.companions(shipped[:1], [*shipped, estimate("one", "echo", 1, 1)]) == []
    monkeypatch.setattr(published, "shipped", lambda suite: shipped)
    page = write_report(Run("tasks", "cpu", own), tmp_path).read_text(encoding="utf-8")
    assert "chi2-mc did not run here" in page and "chi2-mc came within 25% on 1 of 1" in page and "<b>" not in page
    assert set(pd.read_csv(tmp_path / "results.csv")["method"]) == {name}
    pages = sorted((tmp_path / "pages").iterdir())
    assert re.fullmatch(r"b-x-f-\w{8}\.html chi2-mc\.html", " ".join(path.name for path in pages))
    assert "breaks without warning on: 1 of 1 “scalar” tasks, too low" in pages[0].read_text(encoding="utf-8")


def test_what_ships_is_what_is_published(root, tmp_path):
    published.publish(root / "results", tmp_path)
    for name in (*(f"{suite}/published.jsonl.gz" for suite in published.SUITES), "penalties/digest.csv"):
        read = gzip.decompress if name.endswith(".gz") else lambda data: data.replace(b"\r", b"")
        made, shipped = (
            path.exists() and read(path.read_bytes()) for path in (tmp_path / name, root / "reports" / name)
        )
        assert made == shipped, f"{name} is out of date: run `make publish`"


def game(method, weight, mi, loss, reading, seed=0):
    metrics = {"true_mi": mi, "task_loss": loss, "fair_loss": 0.4, "reading": reading, "true_value": mi}
    curves = {"reading": [reading], "true_value": [mi]}
    params = {"code_dim": 1, "lambda": weight, "batch": 128}
    return record("gaming", "gaming", method, seed, params, metrics | {"unpenalised_value": 0.2}, "mi", arrays=curves)


GAMES = [game("hsic", 1, 0.1, 0.3, 0.09), game("hsic", 3, 0.05, 0.41, 0.0), game("hsic", 9, 0.001, 0.5, 0.01)]
GRADIENT = record(
    "gradient",
    "gradient",
    "hsic",
    0,
    {"code_dim": 1, "rho": 0.5, "batch": 128},
    {"cosine": 0.9, "reading": 1, "seconds_per_step": 1},
)


def test_dependence_is_compared_within_the_allowed_loss(tmp_path):
    runs = gaming.gaming_runs(GAMES)
    # The allowed loss, 0.42, lies a ninth of the way from λ = 3 to λ = 9.
    assert gaming.at_equal_loss(runs)["true_mi"].tolist() == pytest.approx([0.05 * (0.001 / 0.05) ** (1 / 9)])
    assert gaming.at_equal_loss(runs[runs["lambda"] < 9])["true_mi"].tolist() == [0.05]
    assert gaming.most_gamed(runs)["gap"].tolist() == pytest.approx([0.25])
    assert gaming.at_equal_loss(runs[runs["lambda"] == 9]).empty
    page = write_report(Run("toy", "cpu", [*GAMES, GRADIENT]), tmp_path).read_text(encoding="utf-8")
    assert "1 of 1 penalties read over a tenth too low" in page and "What predicts a good penalty" in page


def test_diva_joins_the_comparison_once_it_is_published():
    accuracies = {
        ("none", 0): (0.8, 0.9),
        ("hsic", 1): (0.82, 0.93),
        ("hsic", 10): (0.8, 0.91),
        ("classifier", 0): (1, 1),
    }
    records = [
        record("diva", "rotated-mnist", method, seed, {"lambda": weight}, {"accuracy": value})
        for (method, weight), values in accuracies.items()
        for seed, value in enumerate(values)
    ]
    records.append(record("diva", "malaria", "hsic", 0, {"lambda": 1}, {"auc": 0.9, "accuracy": 0.1}))
    titles = []
    for runs in ({}, {"diva": Run("diva", "cpu", records)}):
        table = pd.read_csv(io.StringIO(digest(runs)))
        section = predictors_section(gradient_runs([GRADIENT]), gaming.gaming_runs(GAMES), table)
        titles.append(" ".join(section.blocks[1].columns))
    assert table[["label", "value"]].values.tolist() == [["hsic", 0.015]]
    assert ["DIVA" in title for title in titles] == [False, True]


def test_few_estimators_support_no_claim():
    def score(values, higher):
        return Score("S: s", higher, {f"e{i}": Mean(v, v - 0.1, v + 0.1) for i, v in enumerate(values)})

    assert agreement(score(range(3), True), score(range(3), True)) is None
    assert agreement(score(range(4), True), score(range(4), False)) == pytest.approx((4, -1, 2 / 24))
    assert "do not show" in paragraph([score(range(4), True)], [score(range(4), True)])
    assert "more than chance" in paragraph([score(range(8), True)], [score(range(8), True)])


def test_measure_recommends_from_the_tasks_suite(monkeypatch, r):
    records = [
        estimate("easy", "chi2-mc", 1, 1.05),
        estimate("easy", "chi2-kde", 1, 1.1),
        estimate("easy", "dcor", 1, 1.0, measure="dcor"),
        estimate("only one ran it", "chi2-mc", 1, 9, family="curved"),
        estimate("given", "chi2-mc", 1, 1.3, family="conditional", conditional=1),
        estimate("given", "chi2-kde", 1, 1.2, family="conditional", conditional=1),
    ]
    table = pd.read_csv(io.StringIO(evidence_table(Run("tasks", "cpu", records))))
    monkeypatch.setattr(advice, "_evidence", lambda: table)
    entries = [Entry(name, "", 1.0, None, True, (), None, None, "", 5000) for name in ("chi2-kde", "chi2-mc", "dcor")]
    x, y, z = r.normal(size=(3, 5000))
    best, text = advice.recommend(entries, check_samples(x, y))
    assert best == "chi2-mc" and re.search(r"off by 5.0% \(chi2-kde 10%\).*the tasks suite", text)
    best, text = advice.recommend(entries, check_samples(x, y, z))
    assert best == "chi2-kde" and "None of them conditions" not in text
