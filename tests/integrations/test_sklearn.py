"""The score function inside scikit-learn's selectors."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectFdr, SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import depbench
from depbench.integrations.sklearn import dependence


@pytest.fixture
def problem(r):
    """Of 12 features, 3 and 8 decide the class, and 5 is constant."""
    X = r.normal(size=(400, 12))
    X[:, 5] = 2.0
    return X, np.where(X[:, 3] ** 2 + np.cos(3 * X[:, 8]) > 0.7, "yes", "no")


def test_the_selectors_keep_the_right_columns_of_a_frame(problem):
    X, y = problem
    frame = pd.DataFrame(X, index=np.arange(400)[::-1]).add_prefix("f")
    for selector in (SelectKBest(dependence, k=2), SelectFdr(dependence, alpha=0.01)):
        assert list(selector.fit(frame, pd.Series(y, frame.index)).get_feature_names_out()) == ["f3", "f8"]
    assert (selector.scores_[5], selector.pvalues_[5]) == (0, 1)
    np.testing.assert_allclose(selector.scores_, -np.log10(selector.pvalues_), atol=1e-12)


def test_features_whose_pvalues_tie_are_ranked_by_their_strength(r):
    y = r.normal(size=5000)
    noise = np.array([0.1, 0.01, 0.5, 0.03, 0.3, 3.0])
    scores, pvalues = dependence(y[:, None] + noise * r.normal(size=(5000, 6)), y)
    assert len(set(pvalues[:5])) == 1
    assert np.argsort(-scores).tolist() == np.argsort(noise).tolist()


def test_the_order_of_columns_and_their_batches_change_nothing(problem, r):
    X, y = problem
    order = r.permutation(12)
    np.testing.assert_allclose(dependence(X[:, order], y, max_columns=5)[0], dependence(X, y)[0][order], rtol=1e-3)


def test_sparse_input_gives_what_dense_input_does(r):
    X = r.poisson(0.1, (500, 30))
    y = r.uniform(size=500) < 0.2 + 0.6 * (X[:, 17] > 0)
    selector = SelectKBest(dependence, k=1).fit(sparse.csr_matrix(X), y)
    assert selector.get_support(indices=True).tolist() == [17]
    np.testing.assert_allclose(selector.scores_, dependence(X, y)[0])


def test_declared_codes_are_categories(r):
    codes = r.integers(100, size=400)
    X = np.column_stack([r.normal(size=400), codes / 7])
    y = r.normal(size=100)[codes] + r.normal(size=400)
    as_text = pd.DataFrame({"number": X[:, 0], "site": np.char.add("site ", codes.astype(str))})
    for discrete in ([1], [False, True]):
        scores = SelectKBest(partial(dependence, discrete=discrete), k=1).fit(X, y).scores_
        assert scores[1] > dependence(X, y)[0][1] + 2
        assert scores[1] == pytest.approx(dependence(as_text, y)[0][1], rel=0.3)


def test_a_class_is_a_class_whatever_its_name(problem):
    X, y = problem
    np.testing.assert_allclose(
        dependence(X, np.where(y == "yes", "NA", "EU"))[0], dependence(X, y == "yes")[0], rtol=1e-3
    )


def test_each_of_several_outputs_counts(r):
    X = r.normal(size=(300, 6))
    outputs = X[:, [1, 4]] ** 2 + 0.5 * r.normal(size=(300, 2))
    assert SelectFdr(dependence, alpha=0.01).fit(X, outputs).get_support(indices=True).tolist() == [1, 4]


def test_rows_that_were_oversampled_make_no_discoveries(r):
    rows = r.integers(100, size=500)
    X, y = r.normal(size=(100, 20))[rows], r.normal(size=100)[rows]
    with pytest.warns(UserWarning):
        assert not SelectFdr(dependence).fit(X, y).get_support().any()


@pytest.mark.slow
def test_a_pipeline_is_tuned_in_worker_processes(problem):
    pipeline = make_pipeline(SelectKBest(dependence), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"selectkbest__k": [1, 2, 8]}, cv=3, n_jobs=2, error_score="raise").fit(*problem)
    assert search.best_params_ == {"selectkbest__k": 2} and search.best_score_ > 0.85


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": None}, "target"),
        ({"y": np.arange(3)}, "y has 3"),
        ({"X": np.eye(5), "y": np.arange(5)}, "X has 5"),
        ({"discrete": ["site"]}, "names"),
        ({"discrete": [12]}, "0 to 11"),
    ],
)
def test_bad_input_names_its_cause(problem, change, cause):
    with pytest.raises(depbench.InputError, match=cause):
        dependence(**{"X": problem[0], "y": problem[1], **change})
