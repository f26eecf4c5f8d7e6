"""`Eraser`, judged on new rows by scikit-learn's classifiers, which it never sees."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.base import clone
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import depbench
from depbench import DepbenchWarning, Eraser, InputError
from depbench.core.randomness import Random
from depbench.estimators.eraser.leace import Leace
from depbench.estimators.eraser.maps import Noise
from depbench.estimators.eraser.models import Classifier, ridge_fits

LIMIT = 0.1
ALLOWED = LIMIT + 0.03


def clustered(rows, seed):
    """s moves three clusters in different ways, so that no projection removes it. y is the cluster."""
    random = np.random.default_rng(seed)
    s, y = random.integers(2, size=rows), random.integers(3, size=rows)
    x = random.normal(size=(rows, 3)) + 6 * np.eye(3)[y] + 3 * s[:, None] * np.eye(3)[(y + 1) % 3]
    return x, s, y


def leak(x, s):
    """The best balanced accuracy above chance, on the second half of the rows. Classes are cut to one size."""
    labels, counts = np.unique(s, return_counts=True)
    rows = np.sort(np.concatenate([np.flatnonzero(s == label)[: counts.min()] for label in labels]))
    x, s = scale(x[rows]), s[rows]
    probes = [
        LogisticRegression(),
        QuadraticDiscriminantAnalysis(reg_param=1e-3),
        KNeighborsClassifier(15),
        ExtraTreesClassifier(15, min_samples_leaf=5, random_state=0),
    ]
    scores = [balanced_accuracy_score(s[1::2], probe.fit(x[::2], s[::2]).predict(x[1::2])) for probe in probes]
    return max(scores) - 1 / len(labels)


def accuracy(x, y):
    return LogisticRegression().fit(x[::2], y[::2]).score(x[1::2], y[1::2])


@cache
def fitted():
    x, s, _ = clustered(800, 0)
    return Eraser(LIMIT).fit(pd.DataFrame(x, columns=list("abc")), pd.Series(s, name="site").map({0: "p", 1: "q"}))


@pytest.fixture
def new():
    return pd.DataFrame(clustered(200, 1)[0], columns=list("abc"), index=np.arange(200)[::-1])


def quietly(call, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return call(*arguments, **options)


# The promise.


def test_the_limit_holds_on_new_rows_where_leace_fails_and_an_untold_label_stays():
    x, s, y = clustered(4000, 1)
    erased = quietly(fitted().transform, x)
    by_leace = Leace.fit(*map(torch.tensor, clustered(800, 0)[:2]))(torch.tensor(x)).numpy()
    assert leak(erased, s) < ALLOWED < leak(by_leace, s)
    assert accuracy(erased, y) > 0.9


def test_the_audit_and_the_frontier_describe_the_chosen_map():
    eraser = fitted()
    frontier = eraser.frontier_
    (chosen,) = frontier[frontier["chosen"]].itertuples()
    assert isinstance(eraser.audit_, depbench.Audit) and eraser.audit_.rows <= 400
    assert chosen.audit == eraser.audit_.advantage <= LIMIT and chosen.leak <= chosen.bound <= LIMIT
    x = clustered(4000, 1)[0]
    lost = np.square(quietly(eraser.transform, x) - x).mean() / x.var(0).mean()
    assert chosen.kept == pytest.approx(1 - lost, abs=0.05)
    assert frontier.set_index("kind").loc["none", "leak"] > 0.3


def interaction(random, rows):
    x = random.normal(size=(rows, 5))
    return x @ stats.ortho_group.rvs(5, random_state=0), x[:, 0] * x[:, 1] > 0


def thin_column(random, rows):
    s = random.integers(2, size=rows)
    return np.column_stack([random.normal(size=rows), 1e-8 * (s + 0.3 * random.normal(size=rows)), np.ones(rows)]), s


def recurring_rows(random, rows):
    s = random.integers(2, size=rows)
    return random.random((rows, 4)) < 0.3 + 0.4 * s[:, None] * np.array([1, 1, 0, 0]), s


def uneven_words(random, rows):
    s = random.choice(3, rows, p=[0.7, 0.2, 0.1])
    return random.normal(size=(rows, 3)) + 3 * np.eye(3)[s] * [0, 1, 1], np.array(["NA", "b", "c"])[s]


@pytest.mark.parametrize("draw", [interaction, thin_column, recurring_rows, uneven_words])
def test_the_limit_holds_wherever_s_hides(draw, r):
    eraser = Eraser(LIMIT).fit(*draw(r, 800))
    x, s = draw(r, 6000)
    erased = eraser.transform(x)
    assert leak(erased, s) < ALLOWED < leak(x, s)
    assert eraser.frontier_.query("chosen")["kept"].item() > 0.25


def test_a_continuous_s_goes_and_a_faint_continuous_label_is_kept(r):
    x = r.normal(size=(3600, 4)) * [1, 1, 1, 0.4]
    s = x[:, 0] + 0.5 * r.normal(size=3600)
    erased = Eraser(0.15).fit(x[:600], s[:600], keep=x[:600, 3]).transform(x[600:])
    assert leak(erased, s[600:] > 0) < 0.18
    assert LinearRegression().fit(erased, x[600:, 3]).score(erased, x[600:, 3]) > 0.85


def test_rows_that_do_not_leak_are_not_changed(r):
    x = r.normal(size=(600, 3))
    assert np.array_equal(Eraser(0.2).fit_transform(x, r.integers(2, size=600)), x)


def test_subjects_and_copies_are_never_on_both_sides(r):
    """s belongs to the subject, and tells nothing about a new one. A probe that met the subject would know it."""
    subject = np.repeat(np.arange(200), 3)
    x, s = r.normal(size=(200, 6))[subject], r.integers(2, size=200)[subject]
    by_name = Eraser(0.25).fit(x + 0.2 * r.normal(size=x.shape), s, groups=subject)
    by_copy = Eraser(0.25).fit(x, s)
    for eraser in (by_name, by_copy):
        assert eraser.audit_.groups == 100
        assert eraser.frontier_.query("chosen")["kind"].item() == "none"


def test_too_few_rows_warn_and_nothing_gets_through(r, tmp_path):
    s = np.arange(40) % 2
    x = r.normal(size=(40, 3)) + 5 * s[:, None]
    with pytest.warns(DepbenchWarning, match="too few"):
        eraser = Eraser().fit(x, s)
    assert eraser.audit_ is None and np.allclose(eraser.transform(x), x.mean(0))
    eraser.save(tmp_path / "eraser.pt")
    with pytest.warns(DepbenchWarning, match="too few"):
        Eraser.load(tmp_path / "eraser.pt")


# The transformer.


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    results = check_estimator(Eraser(0.3), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_a_rows_output_depends_on_that_row_alone(new):
    """scikit-learn's own checks have too few rows to reach a map with noise."""
    eraser = fitted()
    assert eraser.frontier_.query("chosen")["noise"].item() > 0
    whole = eraser.transform(new)
    pd.testing.assert_frame_equal(eraser.transform(new[::-1])[::-1], whole, atol=1e-7)
    pd.testing.assert_frame_equal(pd.concat(eraser.transform(new[row : row + 1]) for row in range(9)), whole[:9])
    assert np.allclose(eraser.transform(new.astype("float32")), whole, atol=1e-2)


def test_a_seed_repeats_whatever_the_callers_settings(new):
    x, s, _ = clustered(800, 0)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        again = clone(fitted()).fit(torch.tensor(x), np.array(["p", "q"])[s])
    assert np.allclose(again.transform(new.to_numpy()), fitted().transform(new))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_output_is_of_the_inputs_kind(new):
    eraser = fitted()
    mixed = new.astype({"a": "float32", "b": "int64"})
    erased = eraser.transform(mixed)
    assert erased.index.equals(new.index) and erased.dtypes.to_dict() == {
        "a": "float32",
        "b": "float64",
        "c": "float64",
    }
    assert eraser.transform(new.to_numpy("float16")).dtype == np.float16
    for dtype in (torch.bfloat16, torch.float32, torch.float64):
        tensor = torch.tensor(new.to_numpy(), dtype=dtype, requires_grad=True)
        assert (eraser.transform(tensor).dtype, eraser.transform(tensor).shape) == (dtype, tensor.shape)
    as_frames = pickle.loads(pickle.dumps(eraser)).set_output(transform="pandas")
    assert list(as_frames.transform(new.to_numpy())) == list("abc")


def test_a_pipeline_passes_s_beside_its_label():
    x, s, y = clustered(300, 0)
    pipeline = make_pipeline(Eraser(0.2), LogisticRegression()).fit(x, y, eraser__s=s)
    assert pipeline.score(x, y) > 0.9


def test_the_module_is_the_same_map_and_passes_gradients(new):
    module = fitted().module()
    x = torch.tensor(new.to_numpy(), requires_grad=True)
    erased = module(x.view(20, 10, 3))
    assert np.allclose(erased.detach().flatten(0, 1), fitted().transform(new))
    erased.square().sum().backward()
    assert x.grad.isfinite().all() and x.grad.any()
    with pytest.raises(InputError, match="half precision"):
        module.half()(x)


@pytest.mark.cuda
def test_it_follows_the_tensors_device():
    x, s, y = (torch.tensor(values, device="cuda") for values in clustered(800, 0))
    eraser = Eraser(LIMIT).fit(x, s, keep=y)
    new_x, new_s, _ = clustered(4000, 1)
    erased = eraser.transform(torch.tensor(new_x, device="cuda"))
    assert erased.is_cuda and eraser.map_.mean.is_cuda
    assert torch.allclose(erased.cpu(), eraser.module().cpu()(torch.tensor(new_x)), atol=1e-6)
    assert leak(erased.cpu().numpy(), new_s) < ALLOWED


X, S, _ = clustered(100, 0)
BAD_INPUT = {
    "NaN or infinity in 1 rows": (np.vstack([X[1:], [np.nan] * 3]), S, {}),
    "table of numbers": (pd.DataFrame({"a": ["u"] * 100}), S, {}),
    "s has 99": (X, S[1:], {}),
    "s is constant": (X, S * 0, {}),
    "s is missing": (X, [None, *S[1:]], {}),
    "keep is missing": (X, S, {"keep": np.where(S, np.nan, 1)}),
    "same number of rows": (X, S, {"groups": S[1:]}),
    "indexes": (pd.DataFrame(X), pd.Series(S)[::-1], {}),
}


@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_named_and_leaves_the_earlier_fit(cause, new):
    x, s, options = BAD_INPUT[cause]
    eraser = pickle.loads(pickle.dumps(fitted()))
    with pytest.raises(InputError, match=cause):
        eraser.fit(x, s, **options)
    assert eraser.transform(new).equals(fitted().transform(new))


@pytest.mark.parametrize("limit", [0, 5, "0.1", np.nan])
def test_a_limit_is_a_share(limit):
    with pytest.raises(InputError, match="limit"):
        Eraser(limit).fit(X, S)


# The file.


def test_a_saved_eraser_comes_back_whole(new, tmp_path):
    eraser = fitted()
    eraser.save(tmp_path / "eraser.pt")
    loaded = Eraser.load(tmp_path / "eraser.pt")
    assert loaded.transform(new).equals(eraser.transform(new))
    assert (loaded.get_params(), loaded.audit_, loaded.summary()) == (
        eraser.get_params(),
        eraser.audit_,
        eraser.summary(),
    )
    pd.testing.assert_frame_equal(loaded.frontier_, eraser.frontier_)


def test_the_first_format_still_gives_its_outputs(root):
    folder = root / "tests" / "fixtures"
    rows = pd.read_csv(folder / "eraser-1.csv")
    erased = Eraser.load(folder / "eraser-1.pt").transform(rows[list("abc")])
    assert np.allclose(erased, rows.filter(like="erased"), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored | {"version": 2}, "Upgrade"),
        (lambda stored: stored | {"map": stored["map"] | {"deviation": torch.tensor(0.0)}}, "damaged"),
        (lambda stored: stored["map"], "not a saved Eraser"),
        (lambda stored: torch.nn.Linear(1, 1), "not a saved Eraser"),
    ],
)
def test_other_files_are_refused(change, cause, root, tmp_path):
    stored = torch.load(root / "tests" / "fixtures" / "eraser-1.pt", weights_only=True)
    torch.save(change(stored), tmp_path / "other.pt")
    with pytest.raises(InputError, match=cause):
        Eraser.load(tmp_path / "other.pt")


# The parts, against references.


def test_leace_is_the_published_map(r):
    peer = pytest.importorskip("concept_erasure")
    s = torch.arange(900) % 3
    x = torch.tensor(r.normal(size=(900, 6)) @ r.normal(size=(6, 6))) + 2 * torch.eye(6)[s]
    theirs = peer.LeaceEraser.fit(x, torch.nn.functional.one_hot(s))
    assert torch.allclose(Leace.fit(x, s)(x), theirs(x), atol=0.05)


def test_out_of_fold_ridge_equals_a_refit(r):
    features, targets = torch.tensor(r.normal(size=(40, 3))), torch.tensor(r.normal(size=(40, 2)))
    folds = torch.arange(40) % 4
    others = features[folds != 1]
    weights = torch.linalg.solve(others.T @ others + 2 * torch.eye(3), others.T @ targets[folds != 1])
    assert torch.allclose(ridge_fits(features, targets, folds, [2.0])[1][0, folds == 1], features[folds == 1] @ weights)


def test_a_classifier_is_no_surer_of_its_own_rows_than_of_new_ones():
    random = Random(0, dtype=torch.float32)
    s = torch.arange(600) % 2
    x, unseen = ((random.normal(600, 200) + 0.08 * (s[:, None] - 0.5)) / 200**0.5 for _ in range(2))
    classifier = Classifier.fit(x, s, torch.arange(600) // 2 % 10, random)
    views = (x, x.half().float(), x + 0.002 * random.normal(600, 200), unseen)
    own, rounded, nudged, new = (float((classifier(rows).argmax(1) == s).float().mean()) for rows in views)
    assert own == rounded == pytest.approx(new, abs=0.08)
    assert nudged > new + 0.12  # What the rows would get if they were not recognised.


@pytest.mark.parametrize("columns", [1, 100])
def test_the_noise_is_normal_and_unrelated_but_cannot_be_averaged_away(columns):
    random = Random(0)
    x = random.normal(3000, columns) / columns**0.5
    noise = Noise.fit(x[:500], 3, random)
    draws = noise(x)
    assert stats.kstest(draws.flatten(), "norm").pvalue > 1e-3
    assert (torch.cat([draws, x[:, :1]], 1).T.corrcoef() - torch.eye(4)).abs().max() < 0.07
    assert (noise(x.float().double()) - draws).abs().mean() < 0.01
