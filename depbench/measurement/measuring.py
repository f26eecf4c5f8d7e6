"""``measure``: a test, every suitable estimator and a recommendation, on chosen columns of a user's table.

``data`` checks the columns, ``estimates`` runs the estimators, and ``verdict`` decides and words the answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.progress import shown, steps
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.probes.audit import Audit
from depbench.estimators.testing.permutation import check_permutations
from depbench.io.table import Reading, as_words
from depbench.measurement import text
from depbench.measurement.data import Chosen, choose, random_rows
from depbench.measurement.estimates import FIRST_CHOICE, Entry, Runner, recommend
from depbench.measurement.verdict import Decision, Verdict, decide, entropy_share

DEFAULTS = (FIRST_CHOICE, "chi2-mc", "chi2-kde", "echo", "hsic")
# Tests and estimators make several copies in float64, so they get no more cells than this.
MAX_WORKED_CELLS = 8_000_000


@dataclass(frozen=True)
class Measurement:
    """The dependence between columns. ``print`` gives it in words.

    Attributes:
        summary: The verdict, the strength and what the test assumes, in a few sentences.
        pvalue: Of the ``auto`` test, together with the audit's if there is one. None if there is no test.
        doubts: Reasons to distrust that p-value, each with a ``code``.
        estimates: For each estimator its ``value``, ``interval``, ``reliable``, ``shuffled`` value and ``pvalue``.
        recommended: The estimator to go by, or None if none is reliable here. ``evidence`` says why.
        entropy_share: Where dependence was found and x or y is discrete, the share of its entropy that the other tells.
        ruled_out: Where none was found, the correlation from which on the test would have found one 19 times in 20.
        audit: On wide data, how well the strongest probe predicts the narrow variable from the wide one.
        rows: The rows that were used, after ``dropped_rows`` were left out for a missing value.
        columns: For each column its ``name``, ``role``, whether it is ``discrete``, its ``distinct`` values, its
            ``first`` one and its ``missing`` cells.
        skipped: The estimators that did not run, with the reason.
        warnings: About the data as a whole.
        groups: The columns that were taken as subjects, whether they were named or found.

    Example:
        >>> import pandas as pd, depbench
        >>> frame = pd.DataFrame({"smokes": ["no", "yes"] * 2, "ill": [0, 0, 1, 1], "n": [90, 60, 10, 40]})
        >>> result = depbench.measure(frame, "smokes", "ill", counts="n", estimators="echo")
        >>> result.rows, result.pvalue < 0.001, round(result.entropy_share, 1)
        (200, True, 0.1)
    """

    estimates: tuple[Entry, ...]
    recommended: str | None
    evidence: str
    rows: int
    dropped_rows: int
    columns: tuple[Mapping[str, Any], ...]
    skipped: Mapping[str, str]
    warnings: tuple[str, ...]
    pvalue: float | None
    doubts: tuple[Doubt, ...]
    entropy_share: float | None
    ruled_out: float | None
    audit: Audit | None
    summary: str
    groups: tuple[str, ...]
    _chosen: Chosen = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that ``json.dumps`` takes. A number that is not finite becomes None.

        Returns:
            A dict with a key for each attribute.
        """
        parts = {part.name: getattr(self, part.name) for part in fields(self) if part.repr}
        parts["estimates"] = [asdict(entry) for entry in self.estimates]
        parts["doubts"] = [asdict(doubt) for doubt in self.doubts]
        if self.audit is not None:
            parts["audit"] = self.audit.to_dict()
        return text.as_json_values(parts)

    def write_page(self, path: str | PathLike[str]) -> Path:
        """Write one HTML file with plots.

        Args:
            path: The file, if it ends in .html, and otherwise a folder for measure.html.

        Returns:
            The file that was written.
        """
        from depbench.measurement.pages import write_measurement  # matplotlib takes a second to import.

        return write_measurement(self, self._chosen, Path(path))

    def __str__(self) -> str:
        return text.measurement_text(self)


def measure(
    data: Any,
    x: Any,
    y: Any,
    given: Any = None,
    *,
    estimators: str | Sequence[str] | None = None,
    discrete: Any = None,
    continuous: Any = None,
    counts: Any = None,
    groups: Any = None,
    serial: bool = False,
    independent: bool = False,
    dropna: bool = False,
    missing: Any = None,
    keep: Any = None,
    permutations: int = 999,
    seed: int = 0,
    device: str = "cpu",
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    all_rows: bool = False,
    progress: bool | None = None,
) -> Measurement:
    """Measure how the columns x and y depend on each other, given others if there are any.

    Args:
        data: A data frame, an Arrow table, an array, or the path of a file. None if every column is passed itself.
        x: A column or a list: names, positions from 0, slices such as ``"0:64"``, or patterns with ``*``. Also
            the values themselves, or the path of a file that holds them.
        y: The columns to set against them.
        given: Columns to condition on, discrete or continuous.
        estimators: Names, or ``module:name``. Those that are named get all the rows. By default, each one that suits
            the columns gets as many as it can handle in seconds.
        discrete: Columns to take as labels, whatever they look like.
        continuous: Columns to take as continuous.
        counts: The column that says how many cases each row stands for.
        groups: The column that names each row's subject, where a subject has several rows.
        serial: The rows are in time order.
        independent: Each row is a case of its own. By default, copied rows and a column of subjects are looked for.
        dropna: Leave out rows with a missing value, instead of raising. If being missing depends on the other
            variable, they stay, and it counts as a value.
        missing: More words or numbers that stand for a missing value.
        keep: Words such as ``"NA"`` that are real labels here.
        permutations: For the estimators that have a test of their own.
        seed: Fixes every random choice.
        device: Where to compute.
        header: Whether the file's first row holds names, if that is unclear.
        separator: One character, ``"tab"`` or ``"space"``.
        decimal: The decimal mark.
        sheet: The sheet of a workbook.
        dayfirst: Whether 01/02/2024 is in February.
        encoding: Of a text file, such as ``"cp1251"``.
        all_rows: Keep rows that look like totals or repeated headers.
        progress: Whether to show how far long work has come. By default, only on a terminal or in a notebook.

    Returns:
        A ``Measurement``. Printing it gives the verdict, a table of estimates and the one to go by.

    Raises:
        InputError: The data or the options cannot be used, or no estimator suits them.

    Example:
        >>> import numpy as np, pandas as pd, depbench
        >>> age, first, second = np.random.default_rng(0).normal(size=(3, 500))
        >>> frame = pd.DataFrame({"age": age, "pay": age + first, "risk": age**3 + second})
        >>> depbench.measure(frame, "pay", "risk", estimators="ksg").pvalue < 1e-6
        True
        >>> depbench.measure(frame, "pay", "risk", given="age", estimators="ksg").summary[:23]
        'No dependence was found'
    """
    check_permutations(permutations)
    named = as_words(estimators)
    methods = {name: registry.estimator(name) for name in named or DEFAULTS}
    chosen = choose(
        data,
        {"x": x, "y": y, "given": given},
        Reading(header, separator, decimal, sheet, missing, keep, dayfirst, encoding, all_rows),
        gaps_of=("x", "y"),
        discrete=discrete,
        continuous=continuous,
        counts=counts,
        groups=groups,
        serial=serial,
        independent=independent,
        dropna=dropna,
        seed=seed,
        device=device,
    )
    thinned = random_rows(chosen.samples, MAX_WORKED_CELLS // max(1, chosen.samples.width), seed)
    with shown("Measuring", progress is not False, in_logs=bool(progress)):
        decision = decide(chosen, thinned, seed)
        runner = Runner(chosen.samples, thinned, decision.assumption.serial, seed, permutations)
        entries, skipped = _run_estimators(runner, methods, bool(named))
    return _concluded(chosen, entries, skipped, decision)


def _run_estimators(
    runner: Runner, methods: Mapping[str, Estimator], on_all_rows: bool
) -> tuple[list[Entry], dict[str, str]]:
    """The answers of those that suit the columns, and the reasons of the others."""
    entries = []
    skipped = {}
    for name, method in steps(methods.items(), "estimating"):
        try:
            entries.append(runner.entry(name, method, on_all_rows))
        except InputError as error:
            skipped[name] = str(error)
    if not entries:
        reasons = " ".join(dict.fromkeys([*runner.samples.notes, *skipped.values()]))
        raise InputError(f"No estimator suits these columns. {reasons}")
    return entries, skipped


def _concluded(chosen: Chosen, entries: list[Entry], skipped: dict[str, str], decision: Decision) -> Measurement:
    samples = chosen.samples
    recommended, evidence = recommend(entries, samples)
    by_name: dict[str | None, Entry] = {entry.estimator: entry for entry in entries}
    best = by_name.get(recommended)
    share = None
    if decision.is_dependent and not decision.doubts:
        share = entropy_share(entries, samples, best)
    names = {role: text.names_of(chosen.columns, role) for role in ("x", "y", "given")}
    if decision.unaudited:
        skipped = {**skipped, "audit": decision.unaudited}
    test_warnings = decision.test.warnings if decision.test else ()
    return Measurement(
        estimates=tuple(_with_a_test(entry, decision) for entry in entries),
        recommended=recommended,
        evidence=evidence,
        rows=len(samples),
        dropped_rows=chosen.selection.dropped,
        columns=chosen.columns,
        skipped=skipped,
        warnings=tuple(dict.fromkeys([*test_warnings, *map(str, samples.doubts), *samples.notes])),
        pvalue=decision.pvalue,
        doubts=decision.doubts,
        entropy_share=share.share if share and not share.is_upper_bound else None,
        ruled_out=decision.ruled_out,
        audit=decision.audit,
        summary=str(Verdict(names, decision, best, by_name.get(FIRST_CHOICE), share)),
        groups=chosen.assumption.groups,
        _chosen=chosen,
    )


def _with_a_test(entry: Entry, decision: Decision) -> Entry:
    """An estimator without a test of its own shares the one behind the verdict."""
    if entry.pvalue is not None:
        return entry
    how = decision.how
    if decision.audit_counts:
        how += " The audit shares the level: the p-value is the smaller of their two, doubled."
    return replace(entry, pvalue=decision.pvalue, test=how)
