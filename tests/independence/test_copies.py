"""Copied rows count once, honest ties count in full, and a subject id is told from other columns."""

import numpy as np
import pytest
import torch

from depbench import independence_test, task
from depbench.core.inputs import check_samples
from depbench.estimators.diagnostics.groups import MAX_DESIGN_EFFECT, design_effect, intraclass_correlations
from depbench.estimators.diagnostics.repeats import find_copies, table_copies


def shuffled(r, rows, *variables):
    rows = r.permutation(rows)
    return [variable[rows] for variable in variables]


def repeated(r, width=1, count=150, times=4, digits=15, label=False):
    x = r.normal(size=(count, width)).round(digits)
    y = r.integers(2, size=count) if label else r.normal(size=count).round(digits)
    return shuffled(r, np.repeat(np.arange(count), times), x, y)


def oversampled(r, width=5, digits=15):
    x, y = r.normal(size=(400, width)).round(digits), np.arange(400) < 30
    return shuffled(r, np.r_[np.arange(400), r.integers(30, size=340)], x, y)


def jittered(r, variables, noise, both=False):
    x, y = variables
    return x + noise * r.normal(size=x.shape), y + noise * r.normal(size=y.shape) if both else y


def smote(r, width, dtype=float):
    x = r.normal(size=(400, width))
    nearest = np.linalg.norm(x[:30, None] - x[:30], axis=2).argsort(1)[:, 1:6]
    first = r.integers(30, size=340)
    made = x[first] + r.random((340, 1)) * (x[nearest[first, r.integers(5, size=340)]] - x[first])
    return shuffled(r, 740, np.vstack([x, made]).astype(dtype), np.r_[np.arange(400) < 30, np.ones(340, bool)])


def measured_again(r, width):
    subject = r.integers(60, size=600)
    return r.normal(size=(60, width))[subject], r.normal(size=60)[subject] + r.normal(size=600)


def beside_a_point_mass(r):
    return 1e-9 * (r.lognormal(size=(2, 300)) * (r.random(300) < 0.6))[:, r.integers(300, size=600)]


# How to draw independent variables with copies, and about how many observations they hold.
COPIES = {
    "pairs": (repeated, 150),
    "a few many times": (lambda r: repeated(r, count=25, times=30), 25),
    "two decimals": (lambda r: repeated(r, digits=2), 150),
    "one decimal in six columns": (lambda r: repeated(r, 6, digits=1, label=True), 150),
    "one column and a label": (lambda r: repeated(r, label=True), 150),
    "wide": (lambda r: repeated(r, 300, label=True), 150),
    "wide flags": (lambda r: [part > 0.5 for part in repeated(r, 60, label=True)], 150),
    "bootstrap": (lambda r: r.normal(size=(2, 500))[:, r.integers(500, size=500)], 316),
    "beside a point mass": (beside_a_point_mass, 395),
    "oversampled": (oversampled, 400),
    "oversampled in one column": (lambda r: oversampled(r, 1), 400),
    "oversampled whole numbers": (lambda r: oversampled(r, 12, digits=0), 400),
    "jittered pairs": (lambda r: jittered(r, repeated(r), 0.01, both=True), 150),
    "jittered features": (lambda r: jittered(r, repeated(r, 6, label=True), 0.1), 150),
    "jittered twins": (lambda r: jittered(r, repeated(r, 3, 300, 2), 0.02), 300),
    "jittered wide": (lambda r: jittered(r, repeated(r, 200, label=True), 0.4), 150),
    "jittered many times": (lambda r: jittered(r, repeated(r, 16, 30, 25, label=True), 0.05), 30),
    "jittered minority": (lambda r: jittered(r, oversampled(r), 0.05), 400),
    "smote": (lambda r: smote(r, 5), 400),
    "smote in a plane": (lambda r: smote(r, 2), 400),
    "smote, wide, in float32": (lambda r: smote(r, 50, np.float32), 400),
    "a subject's own number": (lambda r: measured_again(r, 1), 60),
    "a subject's own vector": (lambda r: measured_again(r, 10), 60),
}


def beside(x, function):
    return x, function(x)


def prices(r, listed=150, scale=3):
    return r.choice(r.lognormal(scale, size=listed).round(2), 2000)


def clustered(r, count, width):
    cluster = r.integers(count, size=1000)
    return r.normal(size=(count, width))[cluster] + 0.02 * r.normal(size=(1000, width)), cluster % 2


def zeros_by_class(r):
    label = r.random(600) < 0.3
    return np.c_[label * r.gamma(3, size=600), (r.random(600) > 0.2) * r.normal(size=600)], label


def tight_classes(r):
    label = r.integers(150, size=1000)
    x, y = r.normal(size=(2, 150, 8))[:, label] + 0.01 * r.normal(size=(2, 1000, 8))
    return x, y, label


def ratings(r):
    items = (r.normal(size=(1000, 1)) + 0.5 * r.normal(size=(1000, 10))).round().clip(-2, 2)
    return items[:, :8], items[:, 8:]


HONEST = {
    "noise": lambda r: r.normal(size=(2, 500, 3)),
    "nearly equal": lambda r: r.normal(size=800) + 1e-4 * r.normal(size=(2, 800)),
    "a curve": lambda r: beside(r.random(800), lambda t: np.c_[np.sin(9 * t), np.cos(9 * t), t]),
    "heavy tails": lambda r: np.exp(3 * (r.normal(size=800) + r.normal(size=(2, 800)))),
    "one decimal": lambda r: (r.normal(size=1000) + 0.1 * r.normal(size=(2, 1000))).round(1),
    "three decimals and a rare label": lambda r: beside(r.normal(size=2000).round(3), lambda x: x > 2),
    "degrees in two units": lambda r: beside(r.normal(15, 8, 1000).round(1), lambda x: 1.8 * x + 32),
    "a cross of whole numbers": lambda r: beside(r.integers(300, size=1000), lambda x: x * r.choice([-1, 1], 1000)),
    "a product": lambda r: beside(r.integers(30, size=(1000, 2)), lambda x: x.prod(1)),
    "counts": lambda r: r.poisson(20 * r.gamma(2, size=1000), (2, 1000)),
    "logarithms of counts": lambda r: np.log1p(r.poisson(10 * r.lognormal(size=1000), (2, 1000))),
    "rates": lambda r: r.binomial(trials := r.integers(1, 15, (2, 1000)), r.random(1000)) / trials,
    "ratings": ratings,
    "one-hot": lambda r: beside(np.eye(60)[r.integers(60, size=600)], lambda x: x @ r.normal(size=60) > 0),
    "sparse flags": lambda r: beside(r.random((1000, 80)) < 0.02, lambda x: x[:, :20].any(1)),
    "both at zero": lambda r: r.lognormal(size=(2, 600)) * (r.random(600) < 0.4),
    "a price and its tax": lambda r: beside(prices(r), lambda price: 0.19 * price),
    "a price and its band": lambda r: beside(prices(r), lambda price: price > 20),
    "a value for each label": lambda r: beside(r.integers(100, size=500), r.normal(size=100).take),
    "replicated doses": lambda r: beside(np.repeat(r.random(50), 10), lambda x: x + r.normal(size=500)),
    "a grid": lambda r: beside(np.mgrid[:30, :30].reshape(2, -1).T, lambda x: x.sum(1) > 20),
    "time": lambda r: (np.arange(600), np.arange(600) + r.normal(size=600).round()),
    "zeros that differ by class": zeros_by_class,
    "many tight classes": lambda r: tight_classes(r)[::2],
    "many tight sites that are given": tight_classes,
    "ten clusters": lambda r: clustered(r, 10, 2),
    "forty wide clusters": lambda r: clustered(r, 40, 50),
    "a class on a line": lambda r: (
        r.normal(size=(600, 3)) * (np.arange(600) < 300)[:, None] + r.normal(size=(600, 1)),
        np.arange(600) < 300,
    ),
}


@pytest.mark.parametrize("name", COPIES)
def test_copies_count_once(name):
    draw, observations = COPIES[name]
    for seed in range(3):
        x, y = draw(np.random.default_rng(seed))
        copies = find_copies(check_samples(x, y))
        assert copies.is_certain
        assert len(copies.originals) == pytest.approx(observations, rel=0.12)


@pytest.mark.parametrize("name", HONEST)
def test_honest_ties_and_clusters_are_no_copies(name):
    for seed in range(3):
        assert find_copies(check_samples(*HONEST[name](np.random.default_rng(seed)))) is None


@pytest.mark.parametrize(("name", "rows"), [("hard-coil_pcs-1.5", 300), ("hard-coil_pixels-3", 150)])
def test_views_of_a_few_objects_are_not_taken_for_subjects(real_data, name, rows):
    objects = task(name)
    for seed in range(8):
        assert find_copies(check_samples(*objects.sample(rows, seed=seed))) is None


def test_round_values_that_could_be_either_are_counted_and_doubted():
    price = prices(np.random.default_rng(0), listed=1000, scale=6)
    assert [doubt.code for doubt in independence_test("auto", price, 1.19 * price).doubts] == ["repeated-rows"]


def test_a_table_with_holes_shows_its_copies():
    r = np.random.default_rng(0)
    values = np.where(r.random((200, 5)) < 0.1, np.nan, r.normal(size=(200, 5)))
    assert table_copies(torch.tensor(values), [False] * 5) is None
    assert len(table_copies(torch.tensor(np.tile(values, (3, 1))), [False] * 5).originals) == 200
    assert len(table_copies(torch.tensor(np.column_stack(smote(r, 4))), [False] * 5).originals) == 400


@pytest.mark.parametrize("subjects", [12, 30, 300])
def test_a_subject_id_is_told_from_an_age_and_from_an_idle_column(subjects):
    r = np.random.default_rng(0)
    ids = r.integers(subjects, size=900)
    noise = r.normal(size=(2, 900))
    means = r.normal(size=(2, subjects))[:, ids]

    def is_subject(*variables):
        data = check_samples(*variables)
        x, y = (intraclass_correlations(torch.tensor(ids), part.columns(), data.z) for part in (data.x, data.y))
        return design_effect(torch.tensor(ids), x, y).item() > MAX_DESIGN_EFFECT

    assert is_subject(*(means + noise))
    assert is_subject(means[0] > 0, means[1] + noise[1])
    assert not is_subject(*noise)
    assert not is_subject(means[0] + noise[0], noise[1])
    assert not is_subject(*(5 * ids / subjects + noise))
    assert not is_subject(*(means + noise), ids.astype(str))


@pytest.mark.parametrize("method", ["auto", "hsic"])
@pytest.mark.parametrize("name", ["pairs", "oversampled", "jittered features", "smote", "a subject's own vector"])
def test_a_test_keeps_its_level_on_copies_and_says_what_it_did(method, name):
    draws = [COPIES[name][0](np.random.default_rng(seed)) for seed in range(8)]
    results = [independence_test(method, x, y, permutations=19) for x, y in draws]
    assert sum(result.pvalue <= 0.05 for result in results) <= 2
    assert all(result.warnings and result.reliable for result in results)


def test_copies_give_the_pvalue_of_the_original_rows():
    z, first, second = np.random.default_rng(0).normal(size=(3, 200))
    variables = (z + first, z + second + 0.3 * first, z)
    copied = shuffled(np.random.default_rng(1), np.arange(1000) % 200, *variables)
    original = independence_test("auto", *variables)
    assert independence_test("auto", *copied).pvalue == pytest.approx(original.pvalue, rel=0.01)


def test_a_method_that_takes_no_groups_gets_one_row_of_each():
    result = independence_test("nwj", *measured_again(np.random.default_rng(0), 3), steps=1, permutations=9)
    assert "60 distinct rows" in " ".join(result.warnings)
