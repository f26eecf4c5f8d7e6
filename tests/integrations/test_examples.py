"""The examples in the adapters' docstrings."""

import doctest

import pytest


@pytest.mark.filterwarnings("ignore::depbench.core.errors.DepbenchWarning")
@pytest.mark.parametrize("name", ["searches", "causallearn", "pgmpy", "tigramite", "sklearn"])
def test_an_adapters_example_runs(name):
    if name != "searches":
        pytest.importorskip(name)
    failed, attempted = doctest.testmod(pytest.importorskip(f"depbench.integrations.{name}"))
    assert attempted and not failed
