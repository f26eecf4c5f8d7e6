import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from depbench.downstream.data.catalog import FILES, data_folder

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # The peers would spend minutes compiling, for a few small calls.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture
def r():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def real_data():
    """The publishers' files."""
    missing = [file.path for files in FILES.values() for file in files if not (data_folder() / file.path).exists()]
    if missing:
        pytest.skip(f"needs the real data ({missing[0]} is missing): run `depbench data` or set DEPBENCH_DATA")


@pytest.fixture
def without_pdfs(monkeypatch):
    """Each figure is still laid out and drawn, but coarsely and only once."""
    from matplotlib.figure import Figure  # The CUDA tests must be collected without it.

    save = Figure.savefig

    def png_alone(figure, file, **options):
        if options["format"] == "png":
            save(figure, file, format="png", dpi=20)

    monkeypatch.setattr(Figure, "savefig", png_alone)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


def pytest_ignore_collect(collection_path, config):
    """`pytest -m cuda` imports only the files that have such tests: the others need packages that it does not."""
    if config.option.markexpr != "cuda":
        return None
    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    has_cuda_tests = any(b"pytest.mark.cuda" in file.read_bytes() for file in files)
    return None if has_cuda_tests else True


def pytest_collection_modifyitems(config, items):
    """Tests that need a device, or Numba's compiler, are deselected without it: no test may skip in CI."""
    at_hand = {"cuda": torch.cuda.is_available(), "fused": os.environ["NUMBA_DISABLE_JIT"] == "0"}
    for marker in (marker for marker, present in at_hand.items() if not present):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
        items[:] = [item for item in items if not item.get_closest_marker(marker)]
