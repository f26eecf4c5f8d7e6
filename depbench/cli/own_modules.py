"""Letting ``module:name`` on the command line reach a file in the working folder."""

import sys
from collections.abc import Iterable
from pathlib import Path


def find_own_modules(names: Iterable[str]) -> None:
    """Put the working folder on the import path, which workers inherit, if any name is a ``module:name``."""
    if any(":" in name for name in names):
        sys.path.append(str(Path.cwd()))
