"""chi2-mc and chi2-quad, against closed forms and independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score

import depbench
from depbench import estimate, task
from depbench.estimators.chi2.importance import tail_index
from depbench.estimators.models.classifier import class_log_probs, fit_softmax
from depbench.estimators.models.tables import table_estimate


def covers(result, truth):
    return result.interval[0] <= truth <= result.interval[1]


@pytest.mark.parametrize(("dim", "limit"), [(1, 0.004), (10, 0.15)])
def test_adaptive_proposal_meets_its_error_and_coverage(dim, limit):
    problem = task("gaussian", dim=dim, rho=0.9)
    truth, results = problem.truth("chi2"), [estimate("chi2-mc", problem, seed=seed) for seed in range(20)]
    assert np.sqrt(np.mean([(result.value / truth - 1) ** 2 for result in results])) < limit
    assert np.mean([covers(result, truth) for result in results]) >= 0.85
    assert all(result.reliable and result.details["pilot_draws"] > 0 for result in results)


@pytest.mark.parametrize("dim", [1, 10])
def test_marginal_proposal_knows_when_it_fails(dim):
    def reliable(rho):
        problem = task("gaussian", dim=dim, rho=rho)
        return sum(estimate("chi2-mc", problem, proposal="marginal", seed=seed).reliable for seed in range(10))

    assert reliable(0.9) <= 2 and reliable(0.1) >= 8


def test_few_draws_are_still_unbiased():
    problem = task("gaussian", rho=0.7)
    values = [estimate("chi2-mc", problem, samples=20, seed=seed).value for seed in range(60)]
    assert abs(np.mean(values) - problem.truth("chi2")) < 3 * np.std(values) / np.sqrt(60)


@pytest.mark.parametrize(
    "problem",
    [
        task("cross", rho=0.8),
        task("additive", epsilon=0.1),
        task("groups", share=0.02, shift=3.0),
        task("gaussian", dim=3, covariance=0.5 * np.eye(4) + 0.5),
        task("gaussian", dim=1, covariance=0.5 * np.eye(4) + 0.5),
    ],
)
@pytest.mark.parametrize("name", ["chi2-mc", "chi2-quad"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_known_conditionals_beyond_the_plain_gaussian(name, problem, dtype):
    assert estimate(name, problem, dtype=dtype).value == pytest.approx(problem.truth("chi2"), rel=0.05)


def test_known_conditionals_given_a_continuous_z():
    problem = task("gaussian", covariance=0.4 * np.eye(3) + 0.6, z_dim=1)
    for proposal in ("adaptive", "marginal"):
        assert estimate("chi2-mc", problem, proposal=proposal).value == pytest.approx(problem.truth("chi2"), rel=0.1)
    with pytest.raises(depbench.InputError, match="discrete z"):
        estimate("chi2-quad", problem)


@given(st.lists(st.integers(0, 9), min_size=12, max_size=12).filter(any))
def test_known_tables_are_summed_exactly(weights):
    table = np.reshape(weights, (3, 2, 2))
    expected = 0.0
    for layer in table.T:
        if layer.any():
            layer = layer[layer.any(1)][:, layer.any(0)]
            expected += chi2_contingency(layer, correction=False).statistic / table.sum()
    problem = task("table", weights=table)
    assert estimate("chi2-mc", problem).value == pytest.approx(expected, abs=1e-12)
    assert problem.truth("chi2") == pytest.approx(expected, abs=1e-12)


def test_strata_are_weighted_by_frequency_or_alike():
    problem = task("table", weights=np.stack([[[45, 0], [0, 45]], [[2.5, 2.5], [2.5, 2.5]]], -1))
    for data in ((problem,), problem.sample(20_000)):
        assert estimate("chi2-mc", *data).value == pytest.approx(0.9, abs=0.01)
        assert estimate("chi2-mc", *data, strata="uniform").value == pytest.approx(0.5, abs=0.01)


@given(st.floats(0.01, 0.95), st.sampled_from([-1, 1]))
def test_quadrature_is_exact_on_scalar_gaussians(rho, sign):
    result = estimate("chi2-quad", task("gaussian", rho=sign * rho))
    assert result.value == pytest.approx(rho**2 / (1 - rho**2), rel=1e-7)
    assert result.reliable and covers(result, rho**2 / (1 - rho**2)) and result.details["sampling_error"] == 0


def test_quadrature_reports_its_own_errors():
    coarse = estimate("chi2-quad", task("gaussian", rho=0.9), nodes=6)
    assert not coarse.reliable and coarse.details["quadrature_error"] > 0.1
    assert estimate("chi2-quad", task("gaussian", dim=3, covariance=np.eye(4) + 1)).details["sampling_error"] > 0
    with pytest.raises(depbench.InputError, match="scalar"):
        estimate("chi2-quad", task("gaussian", dim=2))


@pytest.mark.parametrize(
    ("problem", "limit"),
    [
        *((task("gaussian", rho=rho), 0.15) for rho in (0.5, 0.7, 0.9)),
        (task("cross", rho=0.8), 0.25),
        (task("additive", epsilon=0.1), 0.25),
    ],
)
def test_learned_conditionals_whatever_the_margins(problem, limit):
    x, y = problem.sample(5000)
    found = estimate("chi2-mc", np.exp(3 * x), y**3, samples=2048)
    assert found.value == pytest.approx(problem.truth("chi2"), rel=limit)


@pytest.mark.parametrize(
    ("name", "options"), [("chi2-quad", {}), ("chi2-mc", {"debias": False}), ("chi2-mc", {"proposal": "marginal"})]
)
def test_other_learned_forms(name, options):
    for problem in (task("gaussian", rho=0.4), task("groups")):
        value = estimate(name, *problem.sample(5000), second_opinion=False, **options).value
        assert value == pytest.approx(problem.truth("chi2"), rel=0.2)


def test_a_classifier_finds_what_no_line_can(r):
    x = r.normal(size=(3000, 2))
    assert estimate("chi2-mc", x, x[:, 0] * x[:, 1] > 0).value > 0.85


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=12, max_size=40))
def test_the_closed_form_jackknife_matches_a_loop(rows):
    def chi2(x, y):
        table = np.zeros((3, 4))
        np.add.at(table, (x, y), 1)
        return np.nansum(table**2 / np.where(table > 0, np.outer(table.sum(1), table.sum(0)), 1)) - 1

    x, y = np.array(rows).T
    for measure, plain in (("chi2", chi2), ("mi", mutual_info_score)):
        without = np.mean([plain(np.delete(x, i), np.delete(y, i)) for i in range(len(x))])
        value = table_estimate(torch.tensor(x), torch.tensor(y), measure, debias=True).value
        assert value == pytest.approx(len(x) * plain(x, y) - (len(x) - 1) * without, abs=1e-9)


def test_softmax_regression_matches_scikit_learn(r):
    x = r.normal(size=(600, 3))
    labels = (x + r.gumbel(size=(600, 3))).argmax(1)
    features, targets = torch.tensor(np.c_[np.ones(600), x]), torch.tensor(np.eye(3)[labels].T)
    probs = class_log_probs(features, fit_softmax(features, targets, ridge=2.0)).exp().T
    assert probs.numpy() == pytest.approx(LogisticRegression(C=0.5).fit(x, labels).predict_proba(x), abs=0.01)


@pytest.mark.parametrize("shape", [0.2, 0.8])
def test_tail_index_recovers_a_pareto_shape(shape, r):
    assert tail_index(torch.tensor(shape * r.exponential(size=200_000))) == pytest.approx(shape, abs=0.1)


def test_a_low_rank_is_found_where_a_full_one_has_too_many_parameters():
    problem = task("multinormal-dense-50-50-0.5")
    result = estimate("chi2-mc", *problem.sample(5000, 7), second_opinion=False)
    assert (result.details["model"], result.details["rank"]) == ("Gaussian of rank 1", 1)
    assert result.value == pytest.approx(problem.truth("chi2"), rel=0.15)
    assert "rank" not in estimate("chi2-mc", *task("gaussian", dim=4, rho=0.3).sample(2000, 7)).details


def test_the_details_name_the_model_that_answered(r):
    x, noise = r.normal(size=(2, 300))
    sign = r.choice([-1, 1], 300)

    def model(*variables):
        return estimate("chi2-mc", *variables, samples=64).details["model"]

    assert model(task("gaussian")) == "known conditionals"
    assert model(x > 0, x + noise > 0) == "table"
    assert model(x, x + noise > 0) == "logistic regression"
    assert model(x, x + noise) == model(x, x + noise, sign) == "Gaussian"
    assert model(x, sign * x + 0.2 * noise).startswith("mixture")
    assert model(x, np.ones(300)) == "independence"


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_softmax_of_many_classes_matches_scikit_learn(r, dtype):
    x = r.normal(size=(600, 20))
    labels = (x @ r.normal(size=(20, 20)) + 2 * r.gumbel(size=(600, 20))).argmax(1)
    features = torch.tensor(np.c_[np.ones(600), x], dtype=dtype)
    targets = torch.eye(20, dtype=dtype)[labels].T
    probs = class_log_probs(features, fit_softmax(features, targets, ridge=2.0)).exp().T
    expected = LogisticRegression(C=0.5, tol=1e-8, max_iter=1000).fit(x, labels).predict_proba(x)
    assert probs.numpy() == pytest.approx(expected, abs=0.02)
