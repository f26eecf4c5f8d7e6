"""The public docstrings are the API reference."""

import ast
import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import depbench

FUNCTIONS = [name for name in depbench.__all__ if inspect.isfunction(getattr(depbench, name))]


def test_the_reference_lists_every_public_name(root):
    page = (root / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r":: depbench\.(\w+)", page)) == sorted(depbench.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_names_its_arguments_and_what_it_returns(name):
    function = getattr(depbench, name)
    described = function.__doc__.partition("Args:")[2].partition("Returns:")[0]
    assert "Returns:" in function.__doc__
    missing = [argument for argument in inspect.signature(function).parameters if argument not in described]
    if "not listed here" in function.__doc__:  # It refers to estimate or measure for the arguments that they share.
        shared = {*inspect.signature(depbench.estimate).parameters, *inspect.signature(depbench.measure).parameters}
        missing = [argument for argument in missing if argument not in shared]
    assert missing == []


@pytest.mark.parametrize("name", depbench.__all__)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(depbench, name)
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(public, name):
        runner.run(examples)
    is_error = inspect.isclass(public) and issubclass(public, Exception)
    assert runner.failures == 0
    assert runner.tries > 0 or is_error


def modules_with_examples():
    root = Path(__file__).parents[1]
    for path in sorted((root / "estimators").rglob("*.py")):
        if ">>>" in (ast.get_docstring(ast.parse(path.read_bytes())) or ""):
            parts = path.relative_to(root).with_suffix("").parts
            yield ".".join(["depbench", *parts]).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_a_modules_example_runs(name):
    module = import_module(name)
    examples = doctest.DocTestParser().get_doctest(module.__doc__, dict(vars(module)), name, module.__file__, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0
