"""``measure``: every suitable estimator on chosen columns, with a test, a baseline and a recommendation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from depbench.core.devices import check_device
from depbench.core.errors import InputError
from depbench.core.options import check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.api import estimate_checked
from depbench.estimators.base import Estimator
from depbench.estimators.testing.permutation import permutation_test, shuffle_within
from depbench.estimators.testing.score import ScoreTest
from depbench.io.reading import Reading, as_words
from depbench.measurement import advice
from depbench.measurement.chosen import choose
from depbench.measurement.results import Entry, Measurement

DEFAULTS = ("chi2-mc", "chi2-kde", "echo", "hsic")

NO_TEST = (
    "There is no valid permutation test, and no shuffled reading, given a continuous column. To get them, cut it into "
    "bands and give those."
)


def measure(
    data: Any,
    x: Any,
    y: Any,
    given: Any = None,
    *,
    estimators: str | Sequence[str] | None = None,
    discrete: Any = None,
    continuous: Any = None,
    dropna: bool = False,
    missing: Any = None,
    permutations: int = 999,
    seed: int = 0,
    device: str = "cpu",
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Measurement:
    """Measure how the columns x and y depend on each other, given others if there are any.

    Args:
        data: A DataFrame, or the path of a CSV, TSV, Parquet, xlsx, npy or npz file.
        x, y, given: A column or a list: names, positions from 0, slices such as ``"0:64"``, or patterns with ``*``.
        estimators: Names, or ``module:name``. Those that are named get all the rows. By default, each one that suits
            the columns gets as many as it can handle in seconds.
        discrete, continuous: Columns to take as such, whatever they look like.
        dropna: Leave out rows with a missing value, instead of raising.
        missing: More words or numbers that stand for a missing value.
        header, separator, decimal, sheet: How to read the file, where it is ambiguous.

    Raises:
        InputError: The data or the options cannot be used, or no estimator suits them.
    """
    check_flag("dropna", dropna)
    check_count("permutations", permutations)
    check_count("seed", seed, least=0)
    place, named = check_device(device), as_words(estimators)
    methods = {name: registry.estimator(name) for name in named or DEFAULTS}
    reading = Reading(header, separator, decimal, sheet, missing)
    roles = {"x": x, "y": y, "given": given}
    chosen = choose(data, roles, reading, discrete=discrete, continuous=continuous, dropna=dropna, device=place)
    samples = replace(chosen.samples, notes=())

    def random() -> Random:
        return Random(seed, place)

    @cache
    def test(name: str, tester: Estimator) -> tuple[float | None, str]:
        return _test(name, tester, samples, permutations, random)

    entries, skipped = [], {}
    for name, method in methods.items():
        try:
            part = _at_most(samples, len(samples) if named else method.traits.cost.estimate_rows(samples), random())
            tester = (name, method) if method.traits.has_own_test else ("score", ScoreTest())
            entry, (pvalue, how) = _entry(name, method, part, len(samples), random), test(*tester)
            entries.append(replace(entry, pvalue=pvalue, test=how))
        except InputError as error:
            skipped[name] = str(error)
    if not entries:
        reasons = " ".join(dict.fromkeys([*chosen.samples.notes, *skipped.values()]))
        raise InputError(f"No estimator suits these columns. {reasons}")
    recommended, evidence = advice.recommend(entries, samples)
    columns = chosen.columns
    return Measurement(
        tuple(entries),
        recommended,
        evidence,
        len(samples),
        chosen.dropped,
        columns,
        skipped,
        tuple(chosen.samples.notes),
        chosen,
    )


def _at_most(data: Samples, rows: int, random: Random) -> Samples:
    return data if len(data) <= rows else data.take(random.permutation(len(data))[:rows].sort().values)


def _entry(name: str, method: Estimator, data: Samples, total: int, random: Callable[[], Random]) -> Entry:
    found, shuffled = estimate_checked(method, data, random()), None
    if len(data) < total:
        found = found.noted(f"To save time it used {len(data):,} random rows. Name it with --estimator to use all.")
    if data.z.is_discrete:
        order = shuffle_within(list(data.strata()), len(data), random())
        shuffled = estimate_checked(method, replace(data, y=data.y.take(order)), random()).value
    return Entry(
        name, found.measure, found.value, found.interval, found.reliable, found.warnings, shuffled, None, "", len(data)
    )


def _test(
    name: str, tester: Estimator, data: Samples, permutations: int, random: Callable[[], Random]
) -> tuple[float | None, str]:
    if not data.z.is_discrete:
        return None, NO_TEST
    part = _at_most(data, tester.traits.cost.test_rows(data), random())
    try:
        pvalue = permutation_test(tester, part, permutations, random()).pvalue
    except InputError as error:
        return None, f"There is no test: {error}"
    statistic = "The score statistic that chi2 and mi share" if name == "score" else "Its own statistic"
    within = " within the levels of what is given" if data.z.width else ""
    rows = f", on {len(part):,} random rows" if len(part) < len(data) else ""
    return pvalue, f"{statistic}, against {permutations} permutations{within}{rows}."
