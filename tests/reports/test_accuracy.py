"""The accuracy chapter, for the suites tasks, hard and gaussian and for sweeps."""

import io
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from depbench.harness.store import Run
from depbench.reports.evidence import evidence_table
from depbench.reports.margins import lead


def counts(row):
    """An estimator's scores, without the shares and intervals that follow a count."""
    return [cell.partition(" (")[0] for cell in list(row.values())[2:]]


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
    assert counts(accuracy) == ["9", "1", "2 of 5", "2 of 4", "1 of 5", "40%", "1 of 2", "2 s", "2 s"]
    (reliability,) = report.table("reliability-on-9-tasks-at-5-000-rows")
    assert counts(reliability) == ["1 of 2", "0.325", "4 of 6", "2 of 4", "2 of 2"]
    assert counts(*report.table("interval-ends-and-bad-estimates")) == ["2 of 2", "0%", "33%", "67%"]
    assert {row["Task"] for row in report.table("bad-in-half-the-runs-or-more")} == {"bad", "infinite", "not zero"}


def test_a_task_counts_once_by_its_median_over_seeds(build, estimate):
    values = {"one": (1, 1.1, 9), "two": (1, 2, 3)}
    report = build(estimate(task, "a", 1, value, seed) for task in values for seed, value in enumerate(values[task]))
    (row,) = report.table("accuracy-on-2-tasks-at-5-000-rows")
    assert (row["Within 25%"], row["Median relative error"]) == ("1 of 2 (50%; 9.5–91%)", "55%")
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


@pytest.mark.parametrize("newcomer", ["narrow", "my:narrow"])
def test_adding_a_method_changes_no_others_score_and_a_narrow_one_cannot_lead(build, estimate, newcomer):
    wide = [estimate(f"task {place}", "wide", 1, 1 + place / 10) for place in range(8)]
    alone = build(wide)
    joined = build([*wide, *(estimate(f"task {place}", newcomer, 1, 1) for place in range(1, 8))])
    assert joined.picks[0]["Method"] == "wide" and "38%, on 8 tasks" in joined.picks[0]["How sure"]
    assert alone.table("accuracy-on-8-tasks-at-5-000-rows")[0] in joined.table("accuracy-on-8-tasks-at-5-000-rows")


def test_a_whole_share_has_an_interval_with_a_width(build, estimate):
    (row,) = build(estimate(f"task {place}", "a", 1, 1) for place in range(17)).table(
        "accuracy-on-17-tasks-at-5-000-rows"
    )
    low = stats.binomtest(17, 17).proportion_ci(method="wilson").low
    assert row["Within 25%"] == f"17 of 17 (100%; {100 * low:.0f}–100%)"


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
    assert counts(reliability) == ["2 of 5", "0.2", "2 of 5", "2 of 3"]
    assert report.column("held-out-families-good-estimates-by-kind", "Estimator", "wide")["a"] == "3 of 6 (50%)"
    shared = report.column("accuracy-on-1-held-out-task-at-5-000-rows", "Estimator", "Within 25%")
    assert shared["a"].startswith("1 of 1") and shared["latentmi"].startswith("0 of 1")
    assert [row["Estimator"] for row in report.table("accuracy-on-1-development-task-at-5-000-rows")] == ["a"]


@pytest.fixture
def sized(estimate):
    def made(task, method, size, value, **claims):
        params = {"family": task, "difficulty": "wide", "set_aside": True, "size": size}
        return estimate(task, method, 2, value, params=params, kind="hard", **claims)

    return made


@pytest.mark.filterwarnings("error")
def test_sizes_are_pooled_and_the_calibration_picture_shows_what_the_table_does(build, sized):
    records = [
        sized("small", "a", 300, 1.0, low=0.8, high=1.4),
        sized("small", "a", 1000, 1.6, low=1.4, high=2.2),
        sized("large", "a", 1000, 0.2, low=0, high=2.1),
        sized("large", "a", 5000, 1.8, low=1.7, high=2.1),
        sized("small", "open", 300, 1.0, low=0.5, high="inf", reliable=0),
    ]
    report = build(records, draw=True)
    rows = report.table("reliability-on-2-held-out-tasks-*")
    assert [counts(row)[:2] for row in rows] == [["3 of 4", "0.35"], ["1 of 1", "∞"]]
    assert ",high,inf," in (report.folder / "results.csv").read_text()

    heat, calibration = report.figures[:2]
    assert heat.get_figwidth() == calibration.get_figwidth() == 6.5
    coverage, bias = calibration.axes
    finite, infinite = (line.get_xydata()[0] for line in coverage.lines if len(line.get_xydata()) == 1)
    assert finite == pytest.approx([0.35, 0.75]) and infinite == pytest.approx([coverage.get_xticks()[-1], 1])
    drawn = np.vstack([line.get_xydata() for line in bias.lines if line.get_label() == "a"])
    assert drawn == pytest.approx(np.array([[300, -0.5], [1000, -0.2], [1000, -0.9], [5000, -0.1]]))


def test_skipped_and_failed_problems_are_counted_and_drawn(build, sized):
    def unfinished(task, method, status):
        return sized(task, method, 300, 2) | {"status": status, "metrics": {}, "labels": {}, "notes": ["Why."]}

    records = [sized("one", "a", 300, 1), unfinished("two", "a", "skipped"), unfinished("three", "a", "failed")]
    report = build([*records, unfinished("one", "b", "skipped"), unfinished("one", "a", "failed") | {"seed": 1}])
    rows = report.table("accuracy-on-1-held-out-task-at-300-rows")
    assert [counts(row)[:4] for row in rows] == [["1", "1", "1", "1"], ["–", "1", "–", "–"]]
    assert [text.get_text() for text in report.figures[0].axes[0].texts] == ["50", "–", "×", "–"]


def test_skips_that_differ_only_in_a_count_share_a_row(build, sized):
    reasons = {"one": "x has 3 columns.", "two": "x has 1,200 columns.", "three": "z is continuous."}
    skipped = {"status": "skipped", "metrics": {}, "labels": {}}
    report = build([sized(task, "a", 300, 2) | skipped | {"notes": [why]} for task, why in reasons.items()])
    assert report.column("by-reason", "Task", "Cells") == {"one, two": "2", "three": "1"}


def test_a_method_that_missed_a_problem_cannot_lead_but_keeps_its_place():
    hits = {"whole": [1, 1, 1, 1, 0], "weak": [1, 0, 0, 0, 0], "partial": [1, 1, 1, 1]}
    table = pd.DataFrame({name: pd.Series(flags, dtype=float) for name, flags in hits.items()})
    assert list(lead(table, "task", higher_is_better=True).scores) == ["whole", "partial", "weak"]


def test_a_heat_map_of_many_problems_takes_several_pages(build, sized):
    report = build([sized(f"task {place}", "a", 300, 2) for place in range(100)])
    assert [len(figure.axes[0].texts) for figure in report.figures[:3]] == [34, 33, 33]
    assert max(figure.get_figheight() for figure in report.figures[:3]) < 9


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
