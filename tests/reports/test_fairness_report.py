"""The fairness chapter on made-up folds of data sets that it has never heard of."""

import pytest

from depbench.harness.store import Run
from depbench.reports.blocks import Table
from depbench.reports.fairness.chapter import fairness_chapter
from depbench.reports.fairness.figures import frontiers
from depbench.reports.fairness.folds import fairness_runs
from depbench.reports.fairness.frontiers import contests


def folds(method, weight, score, gap, validation=None, task="loans", name="accuracy"):
    """Three seeds about these means. ``validation`` is its score and gap there, if they differ."""
    params = {"criterion": "parity", "recipe": "frontier", "options": {"bound": weight}}
    if method != "trees":
        params |= {"lambda": weight, "batch": 100, "rounds": 5, "options": {}}
    on_validation = dict(zip((f"validation_{name}", "validation_parity_gap"), validation or (score, gap), strict=True))
    for seed in range(3):
        metrics = {name: score + 0.01 * (seed - 1), "parity_gap": gap, "majority_rate": 0.6} | on_validation
        identity = {"kind": "fairness", "task": task, "method": method, "seed": seed, "status": "ok", "labels": {}}
        yield identity | {"params": params, "metrics": metrics, "notes": []}


PLAIN = list(folds("none", 0, 0.9, 0.2))


def test_penalties_of_other_scales_are_compared_at_equal_gap_and_not_at_equal_weight():
    strong = [*folds("strong", 1, 0.8, 0.0)]
    weak = [*folds("weak", 1, 0.89, 0.18), *folds("weak", 100, 0.8, 0.0)]
    (contest,) = contests(fairness_runs([*PLAIN, *strong, *weak, *folds("feeble", 1, 0.89, 0.1)]))
    assert contest.main_limit == 0.02
    assert contest.at(0.02).mean().to_dict() == pytest.approx({"strong": 0.81, "weak": 0.81})
    assert contest.less(0.02, "strong", "weak") == pytest.approx((0, 0, 0))  # The seeds' shared noise cancels.


def test_settings_and_the_best_penalty_are_chosen_on_validation_rows_not_test_rows():
    lucky = folds("a", 3, 0.99, 0.0, validation=(0.7, 0.02))
    other = folds("b", 1, 0.9, 0.02, validation=(0.75, 0.02))
    (contest,) = contests(fairness_runs([*PLAIN, *folds("a", 1, 0.8, 0.02), *lucky, *other]))
    assert set(contest.frontiers["a"].chosen(0.02)["lambda"]) == {1}
    assert contest.mean(0.02, "a").value == pytest.approx(0.8) and contest.best_penalty(0.02) == "a"


@pytest.mark.parametrize(("trees", "pick", "words"), [(0.85, "trees", "boosted trees beat"), (0.75, "hsic", "keeps")])
def test_the_chapter_says_first_if_trees_win(trees, pick, words):
    chapter = fairness_chapter(
        Run("fairness", "cpu", [*PLAIN, *folds("hsic", 1, 0.8, 0.01), *folds("trees", 1, trees, 0.01)])
    )
    assert words in chapter.findings[0][0] and chapter.picks[0].method == pick


def test_a_task_is_a_regression_by_its_metrics_and_guessing_is_no_recommendation():
    rents = [*folds("none", 0, 0.5, 0.3, None, "rents", "r2"), *folds("my:Penalty", 1, 0.3, 0.02, None, "rents", "r2")]
    chapter = fairness_chapter(Run("fairness", "cpu", [*PLAIN, *folds("my:Penalty", 1, 0.6, 0.02), *rents]))
    table = next(block for block in chapter.sections[1].blocks if isinstance(block, Table))
    assert table.rows[0] == ["my:Penalty", "0.600", "0.300"]
    assert "On rents, the gaps are absolute correlations" in chapter.sections[0].text
    assert {pick.subject: pick.method for pick in chapter.picks} == {
        "parity on rents": "my:Penalty",
        "parity on loans": "",
    }


def test_a_panel_shows_the_tightest_gap_even_if_few_methods_reach_it():
    stuck = [fold for method in ("a", "b", "c") for fold in folds(method, 1, 0.895, 0.04)]
    tight = [*folds("trees", 1, 0.895, 0.04), *folds("trees", 0.1, 0.85, 0.02)]
    (contest,) = contests(fairness_runs([*PLAIN, *stuck, *tight]))
    assert contest.main_limit == 0.05
    (picture,) = frontiers([contest])
    bottom, _ = picture.figure.axes[0].get_ylim()
    assert bottom < 0.85
