"""The protocol, the baselines and the plan of the ``embeddings`` suite, on made-up embeddings."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

import depbench
from depbench.core.errors import InputError
from depbench.downstream.embeddings import baselines, datasets
from depbench.downstream.embeddings.datasets import Embedded
from depbench.downstream.embeddings.protocol import evaluate, neighbours_kept, three_sets
from depbench.harness.workers import execute
from depbench.suites.embeddings.tasks import class_pairs
from depbench.suites.registry import plan
from depbench.suites.selection import Request


def made_up(rows, shift=2.0, spread=1.0, share=0.5, columns=6):
    """s shifts the first column and scales the second. y shifts the third."""
    random = np.random.default_rng(0)
    s = (random.random(rows) < share).astype(np.int64)
    y = random.integers(2, size=rows)
    x = random.normal(size=(rows, columns)).astype(np.float32)
    x[:, 0] += shift * s
    x[:, 1] *= np.where(s, spread, 1)
    x[:, 2] += 5 * y
    return Embedded(x, s, y, np.arange(rows), "made up")


# The protocol


@pytest.mark.parametrize("seed", range(3))
def test_the_three_sets_share_no_row_and_no_group(r, seed):
    groups = datasets.numbered(r.integers(200, size=1000))
    sets = three_sets(groups, seed)
    assert sorted(np.concatenate(sets)) == list(range(1000))
    assert sum(len(set(groups[rows])) for rows in sets) == len(set(groups))
    assert [len(rows) / 1000 for rows in sets] == pytest.approx([0.4, 0.3, 0.3], abs=0.05)


def test_the_leak_is_the_bayes_advantage_even_with_uneven_classes():
    data = made_up(4000, shift=1.5, share=0.2)
    found = evaluate(data, three_sets(data.groups, 0), lambda rows: rows, 0).metrics
    for name in ("leak", "linear_leak", "flawed_leak"):
        assert found[name] == pytest.approx(norm.cdf(0.75) - 0.5, abs=0.04)
    assert 0.2 < found["kernel_leak"] <= found["leak"]
    assert found["label_accuracy"] == pytest.approx(norm.cdf(2.5), abs=0.01)
    assert (found["neighbours_kept"], found["distortion"]) == (1, 0)


def test_a_map_that_cleans_only_its_own_rows_fools_the_usual_protocol_alone():
    data = made_up(1000, shift=6.0)
    sets = three_sets(data.groups, 0)
    cleaned = data.x[sets.fit] - 6.0 * np.outer(data.s[sets.fit], np.eye(6)[0])
    found = evaluate(data, sets, lambda rows: cleaned if len(rows) == len(cleaned) else rows, 0).metrics
    assert found["leak"] > 0.45 and found["flawed_leak"] < 0.2


def test_a_constant_map_leaks_nothing_and_a_rare_label_is_scored_by_balanced_accuracy():
    data = made_up(600)
    data = data._replace(y=(np.arange(600) % 10 == 0).astype(np.int64))
    found = evaluate(data, three_sets(data.groups, 0), np.zeros_like, 0).metrics
    assert (found["leak"], found["label_accuracy"], found["label_chance"]) == pytest.approx((0, 0.5, 0.5))


@pytest.mark.parametrize("erase", [lambda rows: rows[1:], lambda rows: rows * np.nan, lambda rows: rows[:, 0]])
def test_a_broken_output_is_refused(erase):
    data = made_up(300)
    with pytest.raises(InputError, match="finite numbers"):
        evaluate(data, three_sets(data.groups, 0), erase, 0)


def test_neighbours_agree_with_scikit_learn(r):
    before = r.normal(size=(700, 5))
    after = before[:, :3]
    old, new = (NearestNeighbors(n_neighbors=10).fit(rows).kneighbors()[1] for rows in (before, after))
    shared = np.mean([len(set(first) & set(second)) for first, second in zip(old, new, strict=True)]) / 10
    assert neighbours_kept(before, after) == pytest.approx(shared, abs=1e-3)


# Each baseline does its job, by scikit-learn's classifiers on new rows


def accuracies(fit, data, probe):
    """Of s and of y."""
    x, s = torch.from_numpy(data.x), torch.from_numpy(data.s)
    erased = fit(x[:1500], s[:1500])(x[1500:]).numpy()
    return [
        cross_val_score(probe, erased, labels[1500:], cv=2, scoring="balanced_accuracy").mean()
        for labels in (data.s, data.y)
    ]


@pytest.mark.parametrize(
    "fit",
    [baselines.leace, lambda x, s: baselines.leace(x, s, 0.7), lambda x, s: baselines.iterated_projection(x, s, 2)],
)
def test_the_linear_maps_remove_a_shift(fit):
    of_s, of_y = accuracies(fit, made_up(2300), LogisticRegression())
    assert of_s < 0.56 and of_y > 0.95


def penalised(name, weight, **options):
    return lambda x, s: baselines.penalised_autoencoder(x, s, weight, depbench.penalty(name, **options), steps=120)


NONLINEAR = {
    "probe-gradient": lambda x, s: baselines.probe_gradient(x, s, 8),
    "echo-channel": lambda x, s: baselines.echo_autoencoder(x, s, 0.2, steps=200),
    "adversary": penalised("adversary", 3.0),
    "hsic": penalised("hsic", 30.0, normalize=True),
    "chi2-mc": penalised("chi2-mc", 3.0),
}


@pytest.mark.parametrize("name", NONLINEAR)
def test_the_other_maps_remove_a_spread_that_leace_leaves(name):
    data = made_up(2300, spread=0.2)
    quadratic = QuadraticDiscriminantAnalysis(reg_param=0.01)
    assert accuracies(baselines.leace, data, quadratic)[0] > 0.7
    of_s, of_y = accuracies(NONLINEAR[name], data, quadratic)
    assert of_s < 0.64 and of_y > 0.85


# The plan


def test_the_held_out_tasks_are_the_seeded_draw():
    drawn = np.random.default_rng(28).choice(["coil20", "malaria", "yaleb"], 2, replace=False)
    assert sorted(drawn) == sorted(datasets.HELD_OUT)


@pytest.mark.parametrize(("preset", "settings"), [("cpu", 3), ("paper", 9)])
def test_every_dial_has_the_same_number_of_settings(preset, settings):
    cells = plan(Request("embeddings", preset, tasks=["cebab"], seeds=1)).cells
    counts = Counter(cell.method for cell in cells if "keep" not in cell.params["options"])
    assert (counts.pop("none"), counts.pop("predicted-label")) == (1, 1)
    assert set(counts.values()) == {settings}
    assert {0.05, 0.1} <= {cell.params["options"].get("limit") for cell in cells}


def test_absent_data_skips_with_the_command_that_fetches_it(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPBENCH_DATA", str(tmp_path))
    work = plan(Request("embeddings", estimators=["leace"], tasks=["cebab@some/encoder"]))
    work.check()
    found = execute(work.cells[0])
    assert found["status"] == "skipped" and "depbench data cebab" in found["notes"][0]


OWN = """
import numpy as np
from sklearn.decomposition import PCA

class Halve:
    def fit(self, x, s, groups):
        assert len(set(groups)) == len(x) // 2
    def transform(self, x):
        return x / 2

sweep = [PCA(1), PCA(2)]

def covariance(code, s):
    return ((code - code.mean(0)) * s.reshape(len(s), -1)).mean(0).square().sum()

def rows():
    x = np.random.default_rng(0).normal(size=(400, 3))
    return x, np.where(x[:, 0] > 0, "f", "m"), x[:, 1] > 0, np.arange(400) // 2

def continuous():
    x = rows()[0]
    return x, x[:, 0], x[:, 1] > 0

def gap():
    return rows()[0], [None, "f", "m", "m"] * 100, rows()[2]

def short():
    return rows()[0], rows()[1][:-1], rows()[2]

def few():
    return *rows()[:3], np.arange(400) % 5
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_erasers.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_erasers", None)


def test_a_users_transformers_and_penalty_run_on_a_users_task(own):
    names = [f"own_erasers:{name}" for name in ("Halve", "sweep", "covariance")]
    cells = plan(Request("embeddings", "smoke", estimators=names, tasks=["own_erasers:rows"])).cells
    assert [cell.method for cell in cells] == ["none", names[0], names[1], names[1], names[2]]
    results = [execute(cell) for cell in cells]
    assert [result["notes"] for result in results if result["status"] != "ok"] == []
    unchanged, halved, narrow, _, _ = (result["metrics"] for result in results)
    assert halved["leak"] == unchanged["leak"] > 0.45
    assert halved["distortion"] == pytest.approx(0.25, abs=0.02) and "distortion" not in narrow


@pytest.mark.parametrize(
    ("task", "cause"), [("continuous", "categorical"), ("gap", "missing"), ("short", "each row"), ("few", "5 indep")]
)
def test_a_users_task_is_checked_before_any_cell(own, task, cause):
    with pytest.raises(InputError, match=cause):
        plan(Request("embeddings", tasks=[f"own_erasers:{task}"]))


def test_pairs_have_the_class_entropy_between_their_bounds(monkeypatch):
    monkeypatch.setattr(datasets, "load", lambda name: made_up(1500, columns=32))
    (cell,) = plan(Request("embeddings", estimators=["cca"], tasks=["mnist-pairs"])).cells
    found = execute(cell)["metrics"]
    class_pairs.cache_clear()
    assert found["truth"] == pytest.approx(np.log(2), abs=0.005)
    assert 0.5 < found["lower_bound"] < found["truth"]
