import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """number → effect ← site, and effect → outcome. No link is monotone, and the sites' codes have no order."""
    random = np.random.default_rng(0)
    number, first, second = random.normal(size=(3, 400))
    site = random.integers(6, size=400)
    effect = np.abs(number) + np.array([1, -1, 0, 0, -1, 1])[site] + 0.3 * first
    return pd.DataFrame({"number": number, "site": site, "effect": effect, "outcome": np.cos(effect) + 0.3 * second})


@pytest.fixture
def degenerate():
    """a and b make up the total, which causes the effect."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    return pd.DataFrame({"a": a, "b": b, "total": a + b, "effect": a + b + noise, "constant": 1.0})
