"""The erasure chapter, on records whose verdicts are known."""

import pytest

from depbench.harness.manifest import Run
from depbench.reports.blocks import Picture, Table
from depbench.reports.erasure.chapter import erasure_chapter
from depbench.reports.erasure.runs import common_ground, erasure_runs


def record(task, method, ratio, advantage, seed=0, setting="edit"):
    params = {"setting": setting, "origin": "held-out", "allowance": 1.15, "steps": 10, "weights": [4.0]}
    params["probe_rows"] = 400
    metrics = {"error_ratio": ratio, "advantage": advantage, "weight": 4.0, "seconds": 0.1}
    arrays = {"weight": [4.0], "error_ratio": [ratio], "advantage": [advantage]}
    cell = {"kind": "erasure", "task": task, "method": method, "seed": seed, "status": "ok", "params": params}
    return cell | {"metrics": metrics, "arrays": arrays, "labels": {"probe": "trees"}}


def chapter_of(records):
    return erasure_chapter(Run("erasure", "cpu", records))


def tables_of(chapter):
    blocks = [block for section in chapter.sections for block in section.blocks]
    return {block.title: block for block in blocks if isinstance(block, Table)}


RECORDS = [
    record("skew", "auto", 0.8, 0.01),
    record("skew", "hsic", 1.0, 0.2),
    record("skew", "cca", 2.0, 0.02),
    record("skew", "none", 0.0, 0.4),
    record("skew", "auto", 1.0, 0.03, seed=1),
    record("rare", "auto", 1.0, 0.3),
]


def test_losses_are_ranked_only_where_all_ran():
    common = common_ground(erasure_runs(RECORDS))
    assert sorted(zip(common["label"], common["advantage"], strict=True)) == [
        ("auto", 0.01),
        ("cca", 0.02),
        ("hsic", 0.2),
    ]


def test_a_loss_holds_only_with_little_advantage_and_an_allowed_error():
    chapter = chapter_of(RECORDS)
    rows = tables_of(chapter)["All losses on the same tasks"].rows
    assert [(row[0], row[2].endswith("✓")) for row in rows] == [("auto", True), ("cca", False), ("hsic", False)]
    assert "rare (0.300)" in dict(chapter.findings)["auto keeps probes within 0.05 of chance on 1 of 2 tasks."]


def test_the_pick_is_a_penalty_and_names_where_it_fails():
    (pick,) = chapter_of([*RECORDS, record("skew", "adversary", 1.0, 0.0)]).picks
    assert (pick.method, list(pick.scores)) == ("auto", ["auto", "cca", "hsic"])
    assert pick.breaks == "Does not hold on rare."
    (pick,) = chapter_of([record("skew", "hsic", 1.0, 0.2)]).picks
    assert pick.method == ""


def test_ranks_are_set_beside_the_published_scores():
    by_gradient = ("hsic", "dcor", "chi2-mc", "echo", "cca")  # From the worst cosine to the best.
    records = [record("skew", method, 1.0, 0.3 - 0.05 * place) for place, method in enumerate(by_gradient)]
    rows = tables_of(chapter_of(records))["Agreement of ranks"].rows
    assert ["Erasure", "Gradient", "5", "+1.00"] in [row[:4] for row in rows]


@pytest.mark.parametrize("method", ["none", "leace", "own:$x_"])
def test_one_cell_makes_a_chapter(method):
    chapter = chapter_of([record("skew", method, 1.0, 0.1, setting="code")])
    (picture,) = [block for section in chapter.sections for block in section.blocks if isinstance(block, Picture)]
    picture.figure.draw_without_rendering()
    assert picture.figure.axes[0].get_title() == "skew in a noisy code"
