"""What a search for a graph needs beside the test: an answer to every question, and one summary of the doubts.

A search deletes the edge between x and y once some z makes them look independent. If z fixes x, as two parts fix their
total, then x is independent of everything given z, and the p-value reflects only the regression's error. Such a z says
nothing about the edge. ``answer`` therefore leaves columns out of z until it no longer fixes x or y, and does the same
if missing values leave too few rows. In PC that smaller set has already been tried, so the edge stays.

Example:
    >>> import numpy as np, pandas as pd, warnings
    >>> first, second, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> table = pd.DataFrame({"a": first, "b": second, "total": first + second, "effect": first + second + noise})
    >>> with warnings.catch_warnings(action="ignore"):
    ...     TableSearch(table).test("total", "effect", ["a", "b"]).pvalue < 1e-6
    True
    >>> search_doubts().loc["fixed-by-z", "example"]
    'total and effect given a, b'
"""

import json
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd

from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.results import TestResult
from depbench.estimators.auto.table import TableTests
from depbench.estimators.auto.test import MIN_ROWS
from depbench.estimators.diagnostics.condition import FIXED_BY_Z

Label = TypeVar("Label", bound=Hashable)

CONSTANT_COLUMN = Doubt(
    "constant-column", "A column is constant, so it is independent of every other and gets no edge."
)
FEW_COMPLETE_ROWS = Doubt(
    "few-complete-rows",
    "Fewer than {threshold} rows are complete in the columns of a test. It was run given fewer columns, so an edge may "
    "be spurious. Two columns that share so few rows count as independent.",
    threshold=MIN_ROWS,
).about()
FIXED_IN_SEARCH = Doubt(
    FIXED_BY_Z.code,
    "A variable is a function of those that are given, so no test can tell whether it has an edge. It was tested given "
    "fewer of them, and an edge that it keeps may be spurious. Leave out columns that are computed from others.",
)
# These change the question, so each gets a warning of its own. All other doubts share one.
_DEGENERATE = (CONSTANT_COLUMN.code, FEW_COMPLETE_ROWS.code, FIXED_IN_SEARCH.code)

NO_EVIDENCE = TestResult(0.0, 1.0, 0)


class DoubtLog:
    """The doubts of one search. They are kept in a temporary folder, since a library may test in other processes."""

    latest: ClassVar["DoubtLog | None"] = None

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="depbench-doubts-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        DoubtLog.latest = self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The libraries copy their test, and every copy must add to the same log."""
        return self

    def add(self, question: str, doubts: Iterable[Doubt]) -> None:
        """Count a test, and warn if it is the first with a doubt."""
        DoubtLog.latest = self
        messages = {doubt.code: doubt.message for doubt in doubts}
        self.folder.mkdir(mode=0o700, exist_ok=True)  # A pickled test can outlive the folder.
        with (self.folder / "tests").open("a", encoding="utf-8") as file:
            file.write(json.dumps([question, messages]) + "\n")
        for code, message in messages.items():
            if self._is_first(code if code in _DEGENERATE else "any"):
                hint = "depbench.integrations.search_doubts() sums up all doubts of this search."
                warnings.warn(f"Testing {question} ({code}): {message} {hint}", DepbenchWarning, stacklevel=2)

    def _is_first(self, topic: str) -> bool:
        try:
            (self.folder / topic).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def tests(self) -> list[tuple[str, dict[str, str]]]:
        """Each test's question, and its doubts' messages by code."""
        path = self.folder / "tests"
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        return [json.loads(line) for line in lines]


def search_doubts() -> pd.DataFrame:
    """Sum up the doubts of the latest search through the causal-learn, pgmpy or tigramite adapter.

    Returns:
        A row for each doubt's code, the most frequent first: how many ``tests`` raised it, their ``share`` of all
        tests, and the first of them as an ``example`` with its ``message``. It is empty if no test raised one.
    """
    tests = DoubtLog.latest.tests() if DoubtLog.latest else []
    raised = [(code, question, message) for question, messages in tests for code, message in messages.items()]
    by_code = pd.DataFrame(raised, columns=["code", "example", "message"]).groupby("code")
    summary = by_code.first()
    summary.insert(0, "tests", by_code.size())
    summary.insert(1, "share", summary["tests"] / len(tests))
    return summary.sort_values("tests", ascending=False, kind="stable")


def in_words(x: object, y: object, z: Sequence[object]) -> str:
    """``age and column 3 given site, sex``."""
    first, second, *given = (label if isinstance(label, str) else f"column {label}" for label in (x, y, *z))
    return f"{first} and {second} given {', '.join(given)}" if given else f"{first} and {second}"


def answer(test_given: Callable[[Sequence[Label]], TestResult], z: Sequence[Label]) -> TestResult:
    """The test given z; or, where that says nothing, given as much of z as can be, with a doubt.

    One column is left out if that is enough, and a later one rather than an earlier. Otherwise the last goes for good.
    """
    result = test_given(z)
    fault = _fault(result)
    if fault is None:
        return result
    while z:
        for fewer in combinations(z, len(z) - 1):
            result = test_given(fewer)
            if _fault(result) is None:
                return result.doubted(fault)
        z = z[:-1]
    return NO_EVIDENCE.doubted(fault)


def _fault(result: TestResult) -> Doubt | None:
    codes = {doubt.code for doubt in result.doubts}
    return next((fault for fault in (FEW_COMPLETE_ROWS, FIXED_IN_SEARCH) if fault.code in codes), None)


class TableSearch:
    """The tests of one search over the columns of a frame. The options are those of ``TableTests``.

    A search only compares p-values with its level, so by default a test stops early at a plain dependence.
    """

    def __init__(self, frame: pd.DataFrame, *, stop_early: bool = True, **options: Any) -> None:
        if len(frame) < MIN_ROWS:
            raise InputError(f"A test takes at least {MIN_ROWS} rows, and the table has {len(frame)}.")
        self.log = DoubtLog()
        self._tests = TableTests(frame, stop_early=stop_early, **options)
        self._constant = set(frame.columns[frame.nunique() == 1])
        self._present = frame.notna() if options.get("dropna") else None

    def test(self, x: Hashable, y: Hashable, z: Sequence[Hashable]) -> TestResult:
        def test_given(given: Sequence[Hashable]) -> TestResult:
            if self._present is not None and self._present[[x, y, *given]].all(axis=1).sum() < MIN_ROWS:
                return NO_EVIDENCE.doubted(FEW_COMPLETE_ROWS)
            return self._tests.test([x], [y], list(given))

        is_constant = x in self._constant or y in self._constant
        result = NO_EVIDENCE.doubted(CONSTANT_COLUMN) if is_constant else answer(test_given, z)
        self.log.add(in_words(x, y, z), result.doubts)
        return result
