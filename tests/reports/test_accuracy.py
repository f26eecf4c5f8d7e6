"""The accuracy chapter, for the suites tasks, hard and gaussian and for sweeps."""

import io
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from depbench.harness.store import Run
from depbench.reports.evidence import evidence_table


def test_scores_by_hand(build, estimate):
    report = build(
        [
            estimate("good", "a", 1, 1.2, reliable=1, low=0.9, high=1.3),
            estimate("good, doubted", "a", 1, 0.92, reliable=0, low=0.7, high=0.95),
            estimate("rough", "a", 1, 0.6, params={"family": "discrete"}, reliable=1),
            estimate("bad", "a", 1, 0.4, reliable=1),
            estimate("small", "a", 0.02, 0.06, reliable=1),
            estimate("infinite", "a", "inf", 3, reliable=0, low=2, high=4),
            estimate("infinite, and found", "a", "inf", "inf", reliable=0),
            estimate("zero", "a", 0, 0.01, reliable=1),
            estimate("not zero", "a", 0, -0.06, reliable=1),
        ],
        draw=True,
    )
    (accuracy,) = report.table("accuracy-on-9-tasks-at-5-000-rows")
    assert list(accuracy.values())[2:] == [
        *("9", "1", "2 of 5 (40%)", "2 of 4 (50%)", "1 of 5 (20%)", "40%", "1 of 2 (50%)", "2 s", "2 s")
    ]
    (reliability,) = report.table("reliability-on-9-tasks-at-5-000-rows")
    assert list(reliability.values())[2:] == [
        *("2 of 2 (100%)", "1 of 2 (50%)", "4 of 6 (67%)", "2 of 4 (50%)", "33%", "67%")
    ]
    assert {row["Task"] for row in report.table("bad-in-half-the-runs-or-more")} == {"bad", "infinite", "not zero"}


def test_a_task_counts_once_by_its_median_over_seeds(build, estimate):
    values = {"one": (1, 1.1, 9), "two": (1, 2, 3)}
    report = build(estimate(task, "a", 1, value, seed) for task in values for seed, value in enumerate(values[task]))
    (row,) = report.table("accuracy-on-2-tasks-at-5-000-rows")
    assert (row["Share of tasks within 25%"], row["Median relative error"]) == ("1 of 2 (50%)", "55%")
    assert "50%, on 2 tasks" in report.picks[0]["How sure"]


def test_a_bare_number_is_marked_neither_way(build, estimate):
    report = build([estimate("good", "bare", 1, 1.1), estimate("bad", "bare", 1, 9)])
    assert "Intervals and reliability" not in report.text
    assert "breaks without warning on: 1 of 2 “scalar” tasks, too high" in report.text


def test_the_model_that_answered_is_shown(build, estimate):
    models = {"one": "trees", "two": "trees", "three": "mixture"}
    report = build(estimate(task, "auto", 1, 1, labels={"model": model}) for task, model in models.items())
    assert report.column("which-model-answered", "Model", "Runs") == {"trees": "2", "mixture": "1"}
    assert report.column("every-task", "Task", "Model that answered") == models


@pytest.mark.filterwarnings("error:constrained_layout")
def test_options_and_parameters_may_have_any_name(build, estimate):
    """These are all columns that some chapter reads."""
    names = ["cosine", "criterion", "access", "kind", "task", "method", "label", "seed", "size", "family", "measure"]
    settings = dict.fromkeys([*names, "truth", "estimate", "params", "low", "model"], "x")
    own = estimate("one", "mine", 1, 1.1, params={"options": settings, "parameters": settings})
    report = build([own], "own.toml", "own", draw=True)
    assert report.table("accuracy-on-1-task-at-5-000-rows")[0]["Median relative error"] == "10%"


def test_a_narrow_estimator_does_not_narrow_the_ranking_unless_it_is_the_users(build, estimate):
    wide = [estimate(f"task {place}", "wide", 1, 1) for place in range(8)]
    assert "on 8 tasks" in build([*wide, estimate("task 0", "narrow", 1, 1)]).picks[0]["How sure"]
    assert build([*wide, estimate("task 0", "my:narrow", 1, 9)]).first_screen_rows() == [["wide", "my:narrow"]]


@pytest.fixture
def hard(estimate):
    def made(task, method, truth, value, held_out=True, options=None, **claims):
        params = {"family": task, "difficulty": "wide", "set_aside": held_out, "options": options or {}}
        return estimate(task, method, truth, value, params=params, kind="hard", **claims)

    return [
        made("close", "a", 1, 1.05, reliable=1, low=1.01, high=1.1),
        made("good", "a", 1, 0.8, reliable=0, low=0.7, high=0.9),
        made("misleading", "a", 1, 0.7, reliable=1, low=0.6, high=0.8),
        made("off, but held", "a", 1, 0.7, reliable=1, low=0.6, high=1.1),
        made("zero", "a", 0, -0.028, reliable=1, low=-0.1, high=0.1),
        made("not zero", "a", 0, 0.04, reliable=1),
        made("close", "a", 1, 0.1, options={"form": "published"}),
        made("close", "latentmi", 1, 0.5),
        made("practised", "a", 1, 1, held_out=False),
    ]


def test_held_out_tasks_are_the_headline_and_other_libraries_meet_on_their_own_rows(build, hard):
    report = build(hard)
    (pick,) = report.picks
    assert pick["Method"] == "a" and "50%, on 4 held-out tasks" in pick["How sure"]
    assert "“misleading”" in pick["Where it breaks"]
    reliability = report.table("reliability-on-6-held-out-tasks-at-5-000-rows")[0]
    assert list(reliability.values())[2:6] == ["4 of 5 (80%)", "2 of 5 (40%)", "2 of 5 (40%)", "2 of 3 (67%)"]
    assert report.column("held-out-families-good-estimates-by-kind", "Estimator", "wide")["a"] == "3 of 6 (50%)"
    within = "Share of tasks within 25%"
    shared = report.column("accuracy-on-1-held-out-task-at-5-000-rows", "Estimator", within)
    assert (shared["a"], shared["latentmi"]) == ("1 of 1 (100%)", "0 of 1 (0%)")
    assert report.column("accuracy-on-1-development-task-at-5-000-rows", "Estimator", within) == {"a": "1 of 1 (100%)"}


def test_the_evidence_is_of_built_in_estimators_at_their_defaults(hard):
    table = pd.read_csv(io.StringIO(evidence_table(Run("hard", "cpu", hard))))
    assert set(table["estimator"]) == {"a"} and table.set_index("task")["error"]["close"] == 0.05


@pytest.fixture
def gaussian(record):
    def made(errors, access="samples", unit="rows"):
        params = {"dim": 1, "rho": 0.5, "access": access, "size": 100}
        labels = {"measure": "chi2", "size_unit": unit}
        return [
            record("truth", "gaussian", method, params, {"estimate": 2 + error, "truth": 2}, seed, labels=labels)
            for method, values in errors.items()
            for seed, error in enumerate(values)
        ]

    return made


def test_bias_spread_and_rmse(build, gaussian):
    found = build(gaussian({"a": [0.1, 0.3, 0.5]})).column("d-1-with-samples-only", "Statistic", "ρ = 0.5")
    rmse = np.sqrt(0.35 / 3)
    assert list(found.values()) == ["2", "0.3", "0.2", f"{rmse:.3f}", f"{rmse / 2:.0%}"]


@pytest.mark.parametrize(
    ("errors", "leader", "verdict"),
    [
        ({"a": [0.5, 0.6, 0.55], "b": [0.1, 0.11, 0.12]}, "b", "worse"),
        ({"a": [0.1, 0.3, 0.2], "b": [0.3, 0.1, 0.21]}, "a", "no significant difference"),
        ({"a": [0.1, 0.11, 0.12, 0.1, 0.1], "b": [1, 1.1, 1.2, 1, 90]}, "a", "worse"),  # Only a ratio can show it.
        ({"a": [0.8], "b": [0.1]}, "b", "too few runs"),
    ],
)
def test_gaussian_errors_are_ranked_by_their_paired_ratio(build, gaussian, errors, leader, verdict):
    report = build(gaussian(errors))
    assert report.picks[0]["Method"] == leader
    assert [row["Verdict"] for row in report.table("who-leads-in-each-family")] == ["leads", verdict]


def test_quadrature_is_known_by_its_nodes_and_not_by_its_name(build, gaussian):
    (finding,) = build(gaussian({"my:Quadrature": [4e-9]}, "known", "nodes")).findings
    assert "my:Quadrature is right to 8 digits" in finding


def test_the_slope_of_convergence_is_fitted(build, gaussian):
    records = []
    for size in (100, 400, 1600):
        (made,) = gaussian({"a": [size**-0.5]})
        records.append(made | {"params": made["params"] | {"size": size}})
    legends = [line.get_label() for figure in build(records).figures for axes in figure.axes for line in axes.lines]
    assert "a: -0.50" in legends


def test_each_swept_setting_has_a_plot_in_numerical_order(build, estimate):
    def point(rows, neighbours, rho, seed):
        """Its error is the same on either side of the truth, and is known for each point of the grid."""
        count = neighbours if neighbours != "auto" else 1000
        params = {"size": rows, "options": {"neighbours": neighbours}, "parameters": {"dim": 2, "rho": rho}}
        return estimate("gaussian", "ksg", rho, rho + (-1) ** seed * count * (1 + rho) / rows, seed, params)

    grid = product((1000, 200), (10, "auto", 3, 100), (0.5, 0.0), (0, 1))
    report = build([point(*each) for each in grid], "mine.toml", "own")
    assert re.findall(r"## Error against (.*)", report.summary) == ["rows", "neighbours of ksg", "rho of gaussian"]
    rows, neighbours, rho = (figure.axes[0] for figure in report.figures[:3])
    assert rows.lines[0].get_xydata().ravel() == pytest.approx([200, 0.015, 1000, 0.003])
    assert [label.get_text() for label in neighbours.get_xticklabels()] == ["3", "10", "100", "auto"]
    assert neighbours.lines[0].get_ydata() == pytest.approx([0.015, 0.05, 0.5, 5])
    assert rho.lines[0].get_xydata().ravel() == pytest.approx([0, 0.015, 0.5, 0.0225])
    assert [line.get_label() for line in rho.lines][:3] == [f"ksg (neighbours={count})" for count in (3, 10, 100)]
    assert len({(line.get_linestyle(), line.get_marker()) for line in rho.lines}) == 4
    second = list(report.table("rho-of-gaussian-rmse")[1].values())
    assert second == ["gaussian (dim=2), 200 rows", "ksg (neighbours=10)", "0.05", "0.075"]

    assert "Error against" not in build([point(200, 3, 0.5, seed) for seed in (0, 1)], "mine.toml", "own").summary
