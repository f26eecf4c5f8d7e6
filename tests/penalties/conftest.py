import sys

import pytest

import depbench
from depbench.estimators.registry import PENALTIES


@pytest.fixture
def blind(monkeypatch):
    """Take the paths of a GPU or a compiled graph, which read no value, on the CPU."""
    for name in PENALTIES:  # They are imported on first use.
        depbench.penalty(name)
    for name, module in list(sys.modules.items()):
        if name.startswith("depbench.") and hasattr(module, "reads_are_free"):
            monkeypatch.setattr(module, "reads_are_free", lambda _: False)
