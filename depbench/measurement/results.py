"""What ``measure`` hands back."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from depbench.core.options import load
from depbench.measurement import wording
from depbench.measurement.chosen import Chosen


@dataclass(frozen=True)
class Entry:
    """One estimator's answer. ``value`` to ``warnings`` are as in an ``Estimate``.

    Attributes:
        shuffled: What it reads once y is shuffled, within the levels of what is given. None if those are continuous.
        pvalue: Of a permutation test of independence. None where no valid test exists.
        test: Which test that was, or why there is none.
        rows: The rows behind ``value``.
    """

    estimator: str
    measure: str
    value: float
    interval: tuple[float, float] | None
    reliable: bool
    warnings: tuple[str, ...]
    shuffled: float | None
    pvalue: float | None
    test: str
    rows: int


@dataclass(frozen=True)
class Measurement:
    """The dependence between columns. ``print`` gives it in words.

    Attributes:
        columns: For each column its ``name``, ``role``, whether it is ``discrete``, its ``distinct`` values, its
            ``first`` one and its ``missing`` cells.
        recommended: The estimator to go by, or None if none is reliable here. ``evidence`` says why.
        skipped: The estimators that did not run, with the reason.
        warnings: About the data as a whole.
    """

    estimates: tuple[Entry, ...]
    recommended: str | None
    evidence: str
    rows: int
    dropped_rows: int
    columns: tuple[Mapping[str, Any], ...]
    skipped: Mapping[str, str]
    warnings: tuple[str, ...]
    _chosen: Chosen = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that ``json.dumps`` takes. A number that is not finite becomes None."""
        names = ("recommended", "evidence", "rows", "dropped_rows", "columns", "skipped", "warnings")
        parts = {"estimates": [asdict(entry) for entry in self.estimates], "summary": wording.verdict(self)}
        return _plain(parts | {name: getattr(self, name) for name in names})

    def write_page(self, path: str | PathLike[str]) -> Path:
        """Write one HTML file with plots: ``path`` if it ends in .html, and otherwise measure.html in that folder."""
        # By name, so that the page's code is no part of the fingerprint of an estimator that imports depbench.
        return load("depbench.measurement.page:write_page")(self, self._chosen, Path(path))

    def __str__(self) -> str:
        return wording.as_text(self)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
