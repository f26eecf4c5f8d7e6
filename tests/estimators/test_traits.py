"""What an estimator declares, the registry's roles, and what a plug-in may hand back."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest

import depbench
from depbench import Estimate, InputError, Traits, UnsupportedError, estimate
from depbench.core.inputs import check_samples
from depbench.estimators import registry


def declaring(**traits):
    def function(x, y, z=None):
        return 0.5

    function.traits = Traits(**traits)
    return function


def test_the_measure_may_be_declared_either_way_or_by_an_option():
    class Bare(depbench.Estimator):
        measure = "chi2"

    class Declared(depbench.Estimator):
        traits = Traits("dcor", z="discrete")

    class Derived(Declared):
        measure = "hsic"

    @dataclasses.dataclass(frozen=True)
    class Chosen(depbench.Estimator):
        measure: str = "mi"

    assert (Bare.traits.measure, Declared.measure, Derived.traits) == ("chi2", "dcor", Traits("hsic", z="discrete"))
    assert registry.traits(Chosen(measure="chi2")).measure == "chi2"
    assert estimate(declaring(measure="chi2"), range(9), range(9)).measure == "chi2"


@pytest.mark.parametrize(
    ("traits", "taken", "refused", "message"),
    [
        ({"sides": "scalars"}, (1, 1, 0), (1, 2, 0), "y has 2 columns"),
        ({"sides": "one-scalar"}, (1, 2, 0), (2, 2, 0), "one scalar"),
        ({"z": "scalar"}, (1, 1, 1), (1, 1, 2), "z has 2 continuous columns"),
        ({"z": "discrete"}, (1, 1, 0), (1, 1, 1), "discrete z only"),
        ({"z": "none"}, (1, 1, 0), (1, 1, 1), "takes no z"),
    ],
)
def test_data_outside_the_traits_is_refused(traits, taken, refused, message, r):
    def sides(widths):
        return [r.normal(size=(50, width)) for width in widths if width]

    assert estimate(declaring(**traits), *sides(taken)).value == 0.5
    with pytest.raises(UnsupportedError, match=message):
        estimate(declaring(**traits), *sides(refused))


def test_a_misspelt_trait_is_refused():
    with pytest.raises(InputError, match="Did you mean 'discrete'"):
        Traits(z="discret")


@pytest.mark.parametrize("name", registry.paths("number"))
def test_a_built_in_does_what_it_declares(name, r):
    traits = registry.traits(name)
    method = registry.estimator(name, **traits.scored_options)
    assert method.name == name
    assert traits.label != name
    assert ("penalty" in traits.roles) == (name in registry.paths("penalty"))
    assert traits.cost.estimate_rows(check_samples(*r.normal(size=(2, 100)))) >= 5000
    if traits.draws_option is None:
        with pytest.raises(UnsupportedError, match="works on samples"):
            estimate(method, depbench.task("gaussian"))
    else:
        assert estimate(name, depbench.task("gaussian"), **{traits.draws_option: 32}).measure == traits.measure


def test_one_name_may_serve_each_role_by_another_class(monkeypatch, r):
    line = {"test": "testing.score:ScoreTest", "penalty": "cca.penalty:CcaPenalty"}
    monkeypatch.setitem(registry.REGISTRY, "split", line)
    x = r.normal(size=50)
    assert registry.traits("split").roles == ("test", "penalty")
    assert registry.modules("split", "penalty") == ("depbench.estimators.cca.penalty:CcaPenalty",)
    assert depbench.independence_test("split", x, x, permutations=19).pvalue == 0.05
    assert isinstance(depbench.penalty("split"), depbench.Penalty)
    with pytest.raises(InputError, match=r"split gives no number.*serves as a test and a penalty"):
        estimate("split", x, x)


def test_wide_data_is_skipped_only_where_it_is_slow(r):
    def rows(name, width, y):
        return registry.traits(name).cost.estimate_rows(check_samples(r.normal(size=(len(y), width)), y))

    assert rows("chi2-mc", 100, r.normal(size=2000)) >= 2000
    assert rows("chi2-mc", 384, r.integers(2, size=2500)) >= 2500
    assert rows("echo", 200, r.normal(size=2500)) >= 2500
    for y in (r.normal(size=2500), r.integers(10, size=2500)):
        with pytest.raises(UnsupportedError, match="a minute or more"):
            rows("chi2-mc", 200, y)


def test_a_billion_permutations_are_refused_before_the_data_is_read():
    with pytest.raises(InputError, match="1,000,000"):
        depbench.independence_test("hsic", None, None, permutations=10**9)


@pytest.fixture(params=["no z", "a discrete z"])
def sides(request, r):
    """y is constant in the first level of z, for which no function is called."""
    z = np.arange(60) % 3
    x, y = r.normal(size=(2, 60))
    return (x, y) if request.param == "no z" else (x, y * z, pd.Categorical(z))


def test_a_bare_number_is_no_claim_to_be_reliable(sides):
    assert not estimate(lambda x, y: 0.5, *sides).diagnosed
    assert estimate(lambda x, y: Estimate(0.5, "mi"), *sides).diagnosed


def test_an_estimate_of_another_measure_keeps_it_and_says_so(sides):
    result = estimate(lambda x, y: Estimate(0.5, "chi2"), *sides)
    assert result.measure == "chi2"
    assert "returned 'chi2', but its measure is 'mi'" in result.warnings[0]


@pytest.mark.parametrize("returned", [math.nan, Estimate(math.nan, "mi", (0.0, 1.0))])
def test_nan_is_never_reliable_and_never_dependence(returned, sides):
    result = estimate(lambda x, y: returned, *sides)
    assert math.isnan(result.value)
    assert (result.reliable, result.interval, result.doubts[0].code) == (False, None, "not-finite")
    with pytest.raises(InputError, match="NaN"):
        depbench.independence_test(lambda x, y: returned, *sides, permutations=9)
