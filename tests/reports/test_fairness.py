"""The fairness chapter on made-up folds."""

import pytest


@pytest.fixture
def folds(record):
    def made(method, weight, score, gap, validation=None, task="loans", name="accuracy"):
        """Three seeds about these means. ``validation`` is its score and gap there, if they differ."""
        params = {"criterion": "parity", "recipe": "frontier", "options": {"bound": weight}}
        if method != "trees":
            params |= {"lambda": weight, "batch": 100, "rounds": 5, "options": {}}
        validated = dict(zip((f"validation_{name}", "validation_parity_gap"), validation or (score, gap), strict=True))
        for seed in range(3):
            metrics = {name: score + 0.01 * (seed - 1), "parity_gap": gap, "majority_rate": 0.6} | validated
            yield record("fairness", task, method, params, metrics, seed)

    return made


@pytest.fixture
def plain(folds):
    return list(folds("none", 0, 0.9, 0.2))


def test_penalties_of_other_scales_are_compared_at_equal_gap_and_not_at_equal_weight(build, folds, plain):
    weak = [*folds("weak", 1, 0.89, 0.18), *folds("weak", 100, 0.8, 0.0)]
    report = build([*plain, *folds("strong", 1, 0.8, 0.0), *weak, *folds("feeble", 1, 0.89, 0.1)], draw=True)
    kept = report.column("under-demographic-parity", "Method", "loans: accuracy at 0.02")
    assert [kept[method] for method in ("strong", "weak", "feeble")] == ["0.810", "0.810", "not reached"]
    changes = {row["Paired difference"] for row in report.table("at-every-gap") if row["Gap"] == "0.02"}
    assert changes == {"+0.000 (+0.000 to +0.000)"}  # The seeds' shared noise cancels.


def test_settings_and_the_best_penalty_are_chosen_on_validation_rows_not_test_rows(build, folds, plain):
    lucky = folds("a", 3, 0.99, 0.0, validation=(0.7, 0.02))
    other = folds("b", 1, 0.9, 0.02, validation=(0.75, 0.02))
    report = build([*plain, *folds("a", 1, 0.8, 0.02), *lucky, *other])
    assert report.column("within-0-02-on-loans", "Method", "Setting")["a"] == "λ=1, batch 100"
    (pick,) = report.picks
    assert pick["Method"] == "a" and "0.800" in pick["How sure"] and "Significantly worse than b" in pick["How sure"]
    assert report.first_screen_rows() == [["a", "b"]]


@pytest.mark.parametrize(("task", "expected"), [("loans", "0.767"), ("adult", "0.700")])
def test_in_cross_validation_no_fold_is_chosen_for_by_another_folds_rows(build, folds, task, expected):
    """The last fold's validation rows, which are the others' test rows, favour λ = 3 strongly."""
    large = list(folds("a", 3, 0.7, 0.01, validation=(0.79, 0.01), task=task))
    large[2]["metrics"]["validation_accuracy"] = 0.99
    report = build([*folds("none", 0, 0.9, 0.2, task=task), *folds("a", 1, 0.8, 0.01, task=task), *large])
    assert report.column(f"within-0-02-on-{task}", "Method", "Accuracy")["a"].startswith(expected)


@pytest.mark.parametrize(("task", "expected"), [("compas", "0.767"), ("adult", "0.700")])
def test_nor_is_its_batch_size_in_table_1(build, record, task, expected):
    settings = {100: (0.8, (0.1, 0.1, 0.9)), 250: (0.7, (0.2, 0.2, 0.0))}
    records = []
    for batch, (accuracy, validated) in settings.items():
        params = {"criterion": "odds", "recipe": "paper", "lambda": 1, "batch": batch, "rounds": 5}
        for seed, deo in enumerate(validated):
            metrics = {"accuracy": accuracy, "validation_deo": deo}
            records.append(record("fairness", task, "chi2-mc", params, metrics, seed))
    assert f"chi2-mc has accuracy {expected}" in build(records).findings[0]


@pytest.mark.parametrize(("trees", "rows"), [(0.85, ["trees", "hsic"]), (0.75, ["hsic", "trees"])])
def test_a_baseline_that_keeps_more_is_the_pick_and_tops_the_picture(build, folds, plain, trees, rows):
    one_split = next(folds("lucky", 1, 0.89, 0.01))
    report = build([*plain, *folds("hsic", 1, 0.8, 0.01), *folds("trees", 1, trees, 0.01), one_split])
    assert report.picks[0]["Method"] == rows[0] and report.first_screen_rows() == [rows]


def test_a_task_is_a_regression_by_its_metrics_and_guessing_is_no_recommendation(build, folds, plain):
    rents = [*folds("none", 0, 0.5, 0.3, None, "rents", "r2"), *folds("my:Penalty", 1, 0.3, 0.02, None, "rents", "r2")]
    report = build([*plain, *folds("my:Penalty", 1, 0.6, 0.02), *rents])
    assert list(report.table("under-demographic-parity")[0].values()) == ["my:Penalty", "0.600", "0.300"]
    assert "On rents, the gaps are absolute correlations" in report.text
    picks = {pick["For"]: pick["Method"] for pick in report.picks}
    assert picks == {"parity on rents": "my:Penalty", "parity on loans": "no pick"}


def test_a_panel_shows_the_tightest_gap_even_if_few_methods_reach_it(build, folds, plain):
    stuck = [fold for method in ("a", "b", "c") for fold in folds(method, 1, 0.895, 0.04)]
    report = build([*plain, *stuck, *folds("trees", 1, 0.895, 0.04), *folds("trees", 0.1, 0.85, 0.02)])
    assert "at parity gap 0.05" in report.picks[0]["How sure"]
    assert report.figures[0].axes[0].get_ylim()[0] < 0.85


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [
        ((0.849, 0.850, 0.851), "better"),
        ((0.829, 0.830, 0.831), "worse"),
        ((0.8429, 0.843, 0.8431), "matches"),
        ((0.7, 0.8, 0.9), "no significant difference"),
        ((0.8,), "too few runs"),
    ],
)
def test_a_verdict_on_the_papers_figure_allows_for_noise_and_rounding(build, record, accuracies, verdict):
    """The paper has an accuracy of 0.84 and a DEO of 0.02."""
    params = {"criterion": "odds", "recipe": "paper", "lambda": 1, "batch": 100, "rounds": 5}
    records = [
        record("fairness", "adult", "chi2-mc", params, {"accuracy": accuracy, "deo": 0.86 - accuracy}, seed)
        for seed, accuracy in enumerate(accuracies)
    ]
    assert f"Accuracy: {verdict}; DEO: {verdict}." in build(records).findings[0]
