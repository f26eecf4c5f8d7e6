import pytest


@pytest.fixture(autouse=True)
def _cheap_figures(without_pdfs):
    """tests/cli has the report that is written whole."""
