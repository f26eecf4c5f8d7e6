"""``measure``: a test, every suitable estimator and a recommendation, on chosen columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from depbench.core.devices import check_device
from depbench.core.errors import InputError
from depbench.core.options import check_count, check_flag
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.testing.permutation import check_permutations
from depbench.io.reading import Reading, as_words
from depbench.measurement import advice
from depbench.measurement.chosen import Chosen, choose
from depbench.measurement.decision import Decision, decide, x_is_wider
from depbench.measurement.entries import Bench
from depbench.measurement.findings import Entry
from depbench.measurement.progress import Meter
from depbench.measurement.results import Measurement
from depbench.measurement.strength import entropy_share
from depbench.measurement.verdict import Verdict
from depbench.measurement.wording import names_of

DEFAULTS = (advice.FIRST_CHOICE, "chi2-mc", "chi2-kde", "echo", "hsic")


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
    progress: bool = False,
) -> Measurement:
    """Measure how the columns x and y depend on each other, given others if there are any.

    Args:
        data: A data frame, an Arrow table, an array, or the path of a CSV, TSV, Parquet, xlsx, npy or npz file.
        x: A column or a list: names, positions from 0, slices such as ``"0:64"``, or patterns with ``*``.
        y: The columns to set against them.
        given: Columns to condition on, discrete or continuous.
        estimators: Names, or ``module:name``. Those that are named get all the rows. By default, each one that suits
            the columns gets as many as it can handle in seconds.
        discrete: Columns to take as labels, whatever they look like.
        continuous: Columns to take as quantities.
        counts: The column that says how many cases each row stands for.
        groups: The column that names each row's subject, where a subject has several rows.
        serial: The rows are in time order.
        dropna: Leave out rows with a missing value, instead of raising.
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
        progress: Show on standard error how far long work has come.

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
    check_flag("serial", serial)
    check_permutations(permutations)
    check_count("seed", seed, least=0)
    if serial and counts is not None:
        raise InputError("Rows that stand for counts have no order in time: pass counts or serial, not both.")
    named = as_words(estimators)
    methods = {name: registry.estimator(name) for name in named or DEFAULTS}
    chosen = choose(
        data,
        {"x": x, "y": y, "given": given},
        Reading(header, separator, decimal, sheet, missing, keep, dayfirst),
        discrete=discrete,
        continuous=continuous,
        dropna=dropna,
        counts=counts,
        groups=groups,
        seed=seed,
        device=check_device(device),
    )
    rows_are_independent = chosen.groups is None and not serial
    thinned = chosen.thinned(seed)
    bench = Bench(chosen.samples, thinned.samples, seed, permutations, chosen.is_counted, rows_are_independent)
    with Meter(progress) as meter:
        entries, skipped = _run_estimators(bench, methods, bool(named), meter)
        meter.show("Testing", len(methods), len(methods) + 1)
        decision = decide(thinned, serial, seed)
    return _concluded(chosen, entries, skipped, decision)


def _run_estimators(
    bench: Bench, methods: Mapping[str, Estimator], on_all_rows: bool, meter: Meter
) -> tuple[list[Entry], dict[str, str]]:
    """The answers of those that suit the columns, and the reasons of the others."""
    entries = []
    skipped = {}
    for done, (name, method) in enumerate(methods.items()):
        meter.show("Estimating", done, len(methods) + 1)
        try:
            entries.append(bench.entry(name, method, on_all_rows))
        except InputError as error:
            skipped[name] = str(error)
    if not entries:
        reasons = " ".join(dict.fromkeys([*bench.samples.notes, *skipped.values()]))
        raise InputError(f"No estimator suits these columns. {reasons}")
    return entries, skipped


def _concluded(chosen: Chosen, entries: list[Entry], skipped: dict[str, str], decision: Decision) -> Measurement:
    samples = chosen.samples
    recommended, evidence = advice.recommend(entries, samples)
    best = next((entry for entry in entries if entry.estimator == recommended), None)
    share = None
    if decision.is_dependent and not decision.doubts:
        share = entropy_share(entries, samples, best)
    names = {role: names_of(chosen.columns, role) for role in ("x", "y", "given")}
    audited = ("y", "x") if x_is_wider(samples) else ("x", "y")
    if decision.unaudited:
        skipped = {**skipped, "audit": decision.unaudited}
    test_warnings = decision.test.warnings if decision.test else ()
    return Measurement(
        estimates=tuple(_with_a_test(entry, decision) for entry in entries),
        recommended=recommended,
        evidence=evidence,
        rows=len(samples),
        dropped_rows=chosen.dropped,
        columns=chosen.columns,
        skipped=skipped,
        warnings=tuple(dict.fromkeys([*test_warnings, *samples.notes])),
        pvalue=decision.pvalue,
        doubts=decision.doubts,
        entropy_share=share.share if share and not share.is_upper_bound else None,
        ruled_out=decision.ruled_out,
        audit=decision.audit,
        summary=str(Verdict(names, decision, best, share, audited)),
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
