"""The chapters of the suites penalties and erasure."""

import pytest


@pytest.fixture
def game(record):
    def made(weight, mi, loss, reading):
        metrics = {"true_mi": mi, "task_loss": loss, "fair_loss": 0.4, "reading": reading, "true_value": mi}
        params = {"code_dim": 1, "lambda": weight, "batch": 128}
        curves = {"reading": [reading], "true_value": [mi]}
        return record("gaming", "gaming", "hsic", params, metrics | {"unpenalised_value": 0.2}, arrays=curves)

    return made


def test_dependence_is_compared_within_the_allowed_loss(build, game):
    games = [game(1, 0.1, 0.3, 0.09), game(3, 0.05, 0.41, 0.0), game(9, 0.001, 0.5, 0.01)]
    report = build(games, draw=True)
    # The allowed loss, 0.42, lies a ninth of the way from λ = 3 to λ = 9.
    left = 1000 * 0.05 * (0.001 / 0.05) ** (1 / 9)
    assert list(report.table("at-equal-task-loss")[0].values())[2:] == [f"{left:.1f}", "+0.250", "3"]
    assert report.findings[-1].startswith("1 of 1 penalties underestimate")
    assert "50 millinats" in build(games[:2]).picks[0]["How sure"]
    assert build(games[2:]).picks == []


def test_a_penalty_of_an_unknown_measure_has_a_cosine_alone(build, record):
    def gradient(method, seed, **metrics):
        return record("gradient", "gradient", method, {"code_dim": 1, "rho": 0.5, "batch": 128}, metrics, seed)

    own = [gradient("my:loss", seed, cosine=0.9 + seed / 100) for seed in range(3)]
    known = [gradient("hsic", seed, cosine=0.5, squared_bias=0.04 * seed) for seed in range(3)]
    report = build([*own, *known])
    assert report.column("at-batch-128", "Penalty", "Relative bias") == {"hsic": "0.2", "my:loss": "–"}
    assert "0.91 with my:loss; significantly better than hsic" in report.findings[0]
    assert "Relative bias" not in build(own, draw=True).table("at-batch-128")[0]


@pytest.fixture
def erasure(record):
    def made(task, method, ratio, advantage, seed=0, setting="edit"):
        params = {"setting": setting, "origin": "held-out", "allowance": 1.15, "steps": 10, "probe_rows": 400}
        metrics = {"error_ratio": ratio, "advantage": advantage, "weight": 4.0, "seconds": 0.1}
        arrays = {"weight": [4.0], "error_ratio": [ratio], "advantage": [advantage]}
        return record("erasure", task, method, params, metrics, seed, arrays=arrays, labels={"probe": "trees"})

    return made


def test_losses_are_ranked_where_all_ran_and_hold_only_at_an_allowed_error(build, erasure):
    report = build(
        [
            erasure("skew", "auto", 0.8, 0.01),
            erasure("skew", "hsic", 1.0, 0.2),
            erasure("skew", "cca", 2.0, 0.02),
            erasure("skew", "none", 0.0, 0.4),
            erasure("skew", "adversary", 1.0, 0.04),
            erasure("skew", "auto", 0.9, 0.03, seed=1),
            erasure("rare", "auto", 1.0, 0.3),
        ]
    )
    assert list(report.column("all-losses-on-the-same-tasks", "Loss", "skew").items()) == [
        ("auto", "0.80; 0.010 ✓"),
        ("cca", "2.00; 0.020"),
        ("adversary", "1.00; 0.040 ✓"),
        ("hsic", "1.00; 0.200"),
    ]
    (pick,) = report.picks
    assert (pick["Method"], pick["Where it breaks"]) == ("auto", "Does not hold on rare.")
    assert report.first_screen_rows() == [["auto", "cca", "adversary", "hsic"]]
    _, holds, proven = report.findings
    assert "on 1 of 2 tasks" in holds and "rare (0.300)" in holds and "auto on skew (0.85)" in proven


def test_a_loss_that_holds_nowhere_is_no_pick(build, erasure):
    assert build([erasure("skew", "hsic", 1.0, 0.2)]).picks[0]["Method"] == "no pick"


@pytest.mark.parametrize("method", ["none", "leace", "own:$x_"])
def test_one_cell_makes_a_chapter(build, erasure, method):
    report = build([erasure("skew", method, 1.0, 0.1, setting="code")], draw=True)
    assert report.figures[0].axes[0].get_title() == "skew in a noisy representation"
