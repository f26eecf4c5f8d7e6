"""``screen``: rank many columns by their dependence on a target or on each other, at a given false discovery rate.

A *candidate* is one column, or one column of vectors. Pairs of plain columns on independent rows are tested all at
once, as matrix products. A pair with a vector, or whose rows are grouped or in time order, gets the whole ``auto`` test
by itself. Whether a candidate is missing is tested in the same way, and the pair keeps the stronger finding. The
p-values then become q-values by the procedure of Benjamini and Hochberg (1995).
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import false_discovery_control
from torch import Tensor

from depbench.core.columns import Column, take_rows
from depbench.core.devices import check_device
from depbench.core.discreteness import acts_as_codes, choose_kinds, codes_note
from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.fill_values import check_fill_values
from depbench.core.inputs import build_samples, build_variable, group_codes
from depbench.core.options import check_between, refuse_above
from depbench.core.progress import shown, steps
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.core.text import is_identifier
from depbench.estimators.auto.screening import MIN_SHARED_ROWS, screen_pairs
from depbench.estimators.auto.test import LITTLE_POWER, auto_test
from depbench.estimators.calls import computing
from depbench.estimators.missingness import LEVEL_SHARE, gap_indicator
from depbench.estimators.testing.series import NEIGHBOURING_ROWS, are_series
from depbench.io.selection import (
    COUNTS,
    GIVEN,
    GROUPS,
    MAX_SIDE_COLUMNS,
    ROW_ROLES,
    Field,
    FieldReader,
    Selection,
    find_roles,
    open_for,
    without_totals,
)
from depbench.io.table import MAX_CELLS, Reading, Table, check_size
from depbench.measurement import rows
from depbench.measurement.data import Assumption, Options
from depbench.measurement.rows import Grouping
from depbench.measurement.text import name_list
from depbench.reports.escaping import printable

SCREENED = "x"
TARGET = "y"
MAX_PAIRED_COLUMNS = 2000  # Two million pairs, whose table takes about 100 MB.


def screen(
    data: Any,
    y: Any = None,
    given: Any = None,
    fdr: float = 0.05,
    *,
    x: Any = None,
    discrete: Any = None,
    continuous: Any = None,
    counts: Any = None,
    groups: Any = None,
    serial: bool = False,
    independent: bool = False,
    dropna: bool = False,
    missing: Any = None,
    keep: Any = None,
    seed: int = 0,
    device: str = "cpu",
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    all_rows: bool = False,
    out: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Test every column against a target, or every pair of columns, for dependence of any shape.

    Columns may be numbers, labels, times or vectors. Each pair uses the rows in which both have a value, and whether
    a value is missing is tested too. The arguments that are not listed here are those of ``measure``.

    Args:
        data: A data frame, an Arrow table, an array, or the path of a file.
        y: The target column. Without one, every pair is tested.
        given: Columns to condition every test on, discrete or continuous.
        fdr: The share of the selected that may be false discoveries, on average (Benjamini and Hochberg, 1995).
        x: The columns to screen. By default, all others.
        dropna: Test the values only on the rows that are complete in every column.
        out: Write a page with a sorted chart or a heat map: a file ending in .html, or a folder.
        progress: Show on standard error how far long work has come.

    Returns:
        A frame indexed by column, or by the two columns of a pair: the selected first, and then the strongest. It has
        ``strength`` (0 to 1, like the size of a correlation), ``pvalue``, ``qvalue``, ``selected``, and the counts
        ``rows`` and ``missing``. What could not be tested has NaN. ``attrs["warnings"]`` holds the remarks, which are
        also issued as warnings.

    Raises:
        InputError: The data or the options cannot be used.

    Example:
        >>> import numpy as np, pandas as pd, depbench
        >>> frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4)), columns=["a", "b", "c", "target"])
        >>> frame["target"] += frame["b"] ** 2
        >>> found = depbench.screen(frame, y="target")
        >>> list(found.index[found["selected"]])
        ['b']
    """
    check_between("fdr", fdr, 0, 1)
    options = Options(discrete, continuous, counts, groups, serial, independent, dropna, seed, device)
    random = Random(seed, check_device(device))
    named = {TARGET: y, SCREENED: x, GIVEN: given, COUNTS: counts, GROUPS: groups}
    roles = {role: choice for role, choice in named.items() if choice is not None}
    reading = Reading(header, separator, decimal, sheet, missing, keep, dayfirst, encoding, all_rows)
    with computing(random), shown("Screening", progress, in_logs=True):
        candidates = _read(data, roles, reading, options)
        found = _result(_Tester(candidates, options, fdr, random))

    for remark in found.attrs["warnings"]:
        warnings.warn(printable(remark), DepbenchWarning, stacklevel=2)
    if out is not None:
        from depbench.measurement.pages import write_screen  # matplotlib takes a second to import.

        write_screen(found, Path(out))
    return found


# Reading the candidates.


class _Candidate(NamedTuple):
    """What the result calls it, and the places of its columns among the fields of a selection."""

    label: Any
    places: range


@dataclass(frozen=True)
class _Candidates:
    """The columns of a screen, on the rows that are complete in what is given.

    Attributes:
        members: Those that are screened, and last the target if there is one.
        unusable: By its label, why a column is not tested.
        total_rows: The cases, before any was left out for a missing value.
    """

    selection: Selection
    members: list[_Candidate]
    unusable: list[tuple[Any, str]]
    doubts: list[Doubt]
    total_rows: int

    @property
    def has_target(self) -> bool:
        return bool(self.selection.fields_of(TARGET))

    @property
    def screened(self) -> list[_Candidate]:
        return self.members[:-1] if self.has_target else self.members

    @property
    def variables(self) -> list[list[Column]]:
        """Each member's columns."""
        return [[self.selection.fields[place].column for place in member.places] for member in self.members]

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the two members of each pair."""
        count = len(self.screened)
        if self.has_target:
            return np.arange(count), np.full(count, count)
        refuse_above(count, MAX_PAIRED_COLUMNS, "columns to pair", "Name a target, or choose some.")
        return np.triu_indices(count, 1)

    def columns(self, role: str) -> list[Column]:
        return [field.column for field in self.selection.fields_of(role)]

    def complete(self) -> "_Candidates":
        """On the rows that are complete in every member."""
        return replace(self, selection=self.selection.complete(True, [SCREENED, TARGET]))


def _read(data: Any, roles: Mapping[str, Any], reading: Reading, options: Options) -> _Candidates:
    table = open_for(data, roles, reading)
    role_of = _with_screened(table, roles)
    reader = FieldReader(table, reading, options.discrete, options.continuous)
    fields, members, unusable = _read_members(table, role_of, reader)
    if len(members) < 2:
        reasons = " ".join(reason for _, reason in unusable)
        count = len(members) - (TARGET in roles)
        raise InputError(f"There are too few usable columns to screen: {count}. {reasons}".strip())

    selection = without_totals(Selection.of(list(fields.values()), table), table)
    notes = [] if SCREENED in roles else [reason for place, reason in table.redundant.items() if place not in role_of]
    doubts: list[Doubt] = []
    if selection.fields_of(COUNTS):
        selection = rows.expanded(selection.complete(True, [COUNTS]), options.seed)
    else:
        # A screened column may itself be the counts.
        named = [place for place, role in role_of.items() if role != SCREENED]
        notes += map(str, rows.unclaimed_counts(table, named, len(selection)))
    if options.leaves_rows_open(selection):
        selection = rows.with_other_columns(selection, table, fields, reader)
        selection, doubts = rows.without_copies(selection, (rows.OTHER, SCREENED))
    complete = replace(selection, notes=[*selection.notes, *notes]).complete(True, ROW_ROLES)
    return _Candidates(_with_codes_declared(complete, members), members, unusable, doubts, len(selection))


def _with_screened(table: Table, roles: Mapping[str, Any]) -> dict[int, str]:
    """The role of each column, the screened ones first. By default, those are all that have no other role.

    A pattern of screened columns may well match the target, which keeps its role.
    """
    role_of = find_roles(table, {role: choice for role, choice in roles.items() if role != SCREENED})
    targets = {table.columns[place].vector or place for place, role in role_of.items() if role == TARGET}
    if len(targets) > 1:
        raise InputError(f"y must name one column, not {len(targets)}. Screen against each in turn.")
    screened = [place for place in range(len(table.names)) if place not in table.redundant]
    if SCREENED in roles:
        screened = list(find_roles(table, {SCREENED: roles[SCREENED]}))
    check_size("The screen", len(screened), MAX_SIDE_COLUMNS, "columns")
    check_size("The screen", len(table.index) * len({*screened, *role_of}), MAX_CELLS, "chosen cells")
    return {place: SCREENED for place in screened if place not in role_of} | role_of


def _read_members(
    table: Table, role_of: Mapping[int, str], reader: FieldReader
) -> tuple[dict[int, Field], list[_Candidate], list[tuple[Any, str]]]:
    """The fields by their place, the candidates among them, and the screened columns that cannot be used."""
    places_of: dict[tuple[str, str | int], list[int]] = {}
    for place, role in role_of.items():
        places_of.setdefault((role, table.columns[place].vector or place), []).append(place)
    fields: dict[int, Field] = {}
    members = []
    unusable = []
    for (role, _), places in places_of.items():
        source = table.columns[places[0]]
        label = source.vector if len(places) > 1 else source.label
        try:
            loaded = zip(places, table.load(places), strict=True)
            own = {place: _unless_identifier(reader.field(place, role, cells)) for place, cells in loaded}
        except InputError as error:
            if role != SCREENED:
                raise
            unusable.append((label, str(error)))
            continue
        if role in (SCREENED, TARGET):
            members.append(_Candidate(label, range(len(fields), len(fields) + len(own))))
        fields |= own
    return fields, members, unusable


def _unless_identifier(field: Field) -> Field:
    """A label that seldom repeats seems to predict anything. Only whether it is missing can be screened."""
    column = field.column
    if field.role != SCREENED or column.has_units or not is_identifier(column.levels, column.filled):
        return field
    reason = f"It looks like an identifier: {column.levels:,} distinct labels in {column.filled:,} rows."
    if gap_indicator([column]) is None:
        raise InputError(reason)
    presence = pd.Series(np.where(column.missing, np.nan, 1.0), field.values.index)
    return replace(field, values=presence, notes=[f"{field.name!r} is tested only for whether it is missing. {reason}"])


def _with_codes_declared(selection: Selection, members: Sequence[_Candidate]) -> Selection:
    """Declare as labels the whole numbers that act as codes: towards the target, or else towards other columns."""
    in_vectors = {place for member in members if len(member.places) > 1 for place in member.places}
    targets = selection.fields_of(TARGET)
    tested = [*targets, *selection.fields_of(SCREENED)]
    fields = list(selection.fields)
    notes = list(selection.notes)
    for place, field in enumerate(selection.fields):
        others = targets if targets and field.role == SCREENED else tested
        towards = (other.column for other in others if other is not field)
        if field.role in (SCREENED, TARGET, GIVEN) and place not in in_vectors and acts_as_codes(field.column, towards):
            notes.append(codes_note(field.column))
            fields[place] = replace(field, declared=True)
    return replace(selection, fields=fields, notes=notes)


# Testing the pairs.


class _Tests:
    """The tests of the pairs of ``variables`` with the numbers ``first`` and ``second``, as they are filled in.

    Attributes:
        pvalue: (pairs,), like ``strength`` and ``rows``. NaN where a pair shares too few rows.
        subjects: The columns that were taken as subjects for some pair.
        causes: The names of the ordinary categories that some pair clusters by.
        found_series: Whether some pair was tested as a time series, although none was declared.
        weak_pairs: How many have a large p-value from a test of little power.
    """

    def __init__(self, variables: Sequence[list[Column]], first: np.ndarray, second: np.ndarray) -> None:
        self.variables = variables
        self.first = first
        self.second = second
        self.pvalue = np.full(len(first), np.nan)
        self.strength = np.full(len(first), np.nan)
        self.rows = np.zeros(len(first), dtype=int)
        self.doubts: list[Doubt] = []
        self.subjects: list[Grouping] = []
        self.causes: list[str] = []
        self.found_series = False
        self.weak_pairs = 0

    def either(self, holds: Callable[[list[Column]], bool], among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each pair, whether something holds for one of its variables. Only the pairs ``among`` are looked at."""
        members = np.union1d(self.first[among], self.second[among])
        found = np.full(len(self.variables), False)
        found[members] = [holds(self.variables[member]) for member in members]
        return found[self.first] | found[self.second]


@dataclass(frozen=True)
class _Tester:
    """Tests pairs of variables on the rows of the candidates, with what is given and how the rows belong together."""

    candidates: _Candidates
    options: Options
    fdr: float
    random: Random

    def test_values(self) -> _Tests:
        return self._filled(_Tests(self.candidates.variables, *self.candidates.pairs))

    def test_gaps(self) -> pd.DataFrame:
        """By the number of a pair, the clearest dependence of one member's gaps on the other, if there is any.

        Gaps are not tested against gaps: an outage of two sensors says nothing about what they measure.
        """
        variables = self.candidates.variables
        indicators = [gap_indicator(columns) for columns in variables]
        has_gaps = np.array([indicator is not None for indicator in indicators])
        if not has_gaps.any():
            return pd.DataFrame(columns=["holed", "pvalue", "strength"], dtype=float)
        first, second = self.candidates.pairs
        tried = pd.DataFrame({"holed": first, "other": second})
        if not self.candidates.has_target:
            tried = pd.concat([tried, pd.DataFrame({"holed": second, "other": first})])
        tried = tried[has_gaps[tried["holed"]]]
        numbers = len(variables) + has_gaps.cumsum() - 1
        variables += [[indicator] for indicator in indicators if indicator is not None]
        tests = self._filled(_Tests(variables, numbers[tried["holed"]], tried["other"].to_numpy()))
        tried = tried.assign(pvalue=tests.pvalue / LEVEL_SHARE, strength=tests.strength).sort_values("pvalue")
        return tried[~tried.index.duplicated()]

    def _filled(self, tests: _Tests) -> _Tests:
        named = group_codes(self.candidates.columns(GROUPS), self.random.device)
        grouping_of = self._choose_subjects(tests)
        is_alone = (grouping_of >= 0) | tests.either(lambda columns: len(columns) > 1)
        is_alone |= self.options.serial or named is not None
        if not is_alone.all():
            self._test_at_once(tests, np.flatnonzero(~is_alone))
            is_alone |= self._needs_test_of_series(tests)
        for pair in steps(np.flatnonzero(is_alone).tolist(), "pair by pair"):
            number = grouping_of[pair]
            self._test_alone(tests, pair, self._groupings[number].ids if number >= 0 else named)
        return tests

    @cached_property
    def _z(self) -> Variable | None:
        given = self.candidates.columns(GIVEN)
        if not given:
            return None
        kinds, _ = choose_kinds({GIVEN: given})
        return build_variable(given, kinds[GIVEN], len(given[0].values), self.random.device, self.random.dtype)

    @cached_property
    def _groupings(self) -> list[Grouping]:
        selection = self.candidates.selection
        if not self.options.leaves_rows_open(selection):
            return []
        plain = [selection.fields[each.places[0]] for each in self.candidates.screened if len(each.places) == 1]
        return rows.find_groupings([*plain, *selection.fields_of(rows.OTHER)], self.random.device)

    def _choose_subjects(self, tests: _Tests) -> np.ndarray:
        """For each pair, the number of the grouping that it needs, or -1."""
        if not self._groupings or not len(tests.first):
            return np.full(len(tests.first), -1)
        matrices = [rows.as_matrix(columns).to(self.random.device) for columns in tests.variables]
        effects = []
        for grouping in self._groupings:
            effect = grouping.design_effects(matrices, tests.first, tests.second, self._z)
            # That a column differs between the subjects is a finding about the subject column, and no artefact.
            is_itself = tests.either(grouping.is_variable)
            effects.append(np.where(is_itself, 1.0, effect))
        chosen = rows.choose_subjects(self._groupings, effects)
        tests.subjects = [self._groupings[number] for number in np.unique(chosen[chosen >= 0])]
        tests.causes = rows.ordinary_causes(self._groupings, effects)
        return chosen

    def _test_at_once(self, tests: _Tests, pairs: np.ndarray) -> None:
        members, numbers = np.unique([tests.first[pairs], tests.second[pairs]], return_inverse=True)
        first, second = numbers.reshape(2, -1)
        columns = [tests.variables[member][0] for member in members]
        target = int(second[0]) if self.candidates.has_target else None
        found = screen_pairs(
            rows.as_matrix(columns).to(self.random.device),
            list(map(rows.is_unordered, columns)),
            self.random,
            target=target,
            z=self._z,
        )
        at = (first, second) if target is None else first
        tests.pvalue[pairs] = found.pvalue[at]
        tests.strength[pairs] = found.strength[at]
        tests.rows[pairs] = found.rows[at]
        # The rows of one count or one subject may well stand side by side, and that has been allowed for.
        is_explained = bool(tests.subjects or self.candidates.columns(COUNTS))
        tests.doubts += [doubt for doubt in found.doubts if not (is_explained and doubt.code == NEIGHBOURING_ROWS.code)]

    def _needs_test_of_series(self, tests: _Tests) -> np.ndarray:
        """The pairs that could be selected just because a time series follows another series, or its time stamp.

        The test of a single pair tells whether they are series, and raises its own doubts if it cannot.
        """
        other_doubts = [doubt for doubt in tests.doubts if doubt.code != NEIGHBOURING_ROWS.code]
        is_small = tests.pvalue <= self.fdr
        is_suspect = is_small.copy()
        if len(other_doubts) == len(tests.doubts):
            is_suspect &= tests.either(lambda columns: _is_monotone(columns[0]), is_suspect)
        is_suspect &= tests.either(lambda columns: _is_series(columns[0]), is_suspect)
        if is_suspect.any() and (is_suspect == is_small).all():
            tests.doubts = other_doubts
        return is_suspect

    def _test_alone(self, tests: _Tests, pair: int, groups: Tensor | None) -> None:
        x = tests.variables[tests.first[pair]]
        y = tests.variables[tests.second[pair]]
        shared = ~np.any([column.missing for column in (*x, *y)], axis=0)
        tests.rows[pair] = shared.sum()
        if shared.sum() < MIN_SHARED_ROWS:
            return
        variables = {"x": x, "y": y, GIVEN: self.candidates.columns(GIVEN)}
        complete = {name: take_rows(columns, shared) for name, columns in variables.items()}
        samples, _ = build_samples(complete, (), self.random.device, self.random.dtype)
        if groups is not None:
            groups = groups[torch.from_numpy(shared)].unique(return_inverse=True)[1]
        is_open = self.options.leaves_rows_open(self.candidates.selection)
        test = auto_test(samples, self.random, groups=groups, serial=self.options.serial, find_copies=is_open)
        tests.pvalue[pair] = test.pvalue
        tests.strength[pair] = test.statistic
        # Little power adds no false discovery, so it is no doubt about the selection.
        doubts = [doubt for doubt in test.doubts if doubt.code != LITTLE_POWER.code]
        tests.weak_pairs += len(doubts) < len(test.doubts)
        tests.doubts += doubts
        tests.found_series |= not self.options.serial and test.details.get("serial", False)


def _is_monotone(column: Column) -> bool:
    steps = np.diff(column.values[~column.missing].astype(np.float64))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_series(column: Column) -> bool:
    if rows.is_unordered(column):
        return False
    values = rows.as_matrix([column])[~column.missing]
    series = Variable.of_numbers(values)
    return are_series(Samples(series, series, Variable.of_numbers(values[:, :0])))


# The result.


def _result(tester: _Tester) -> pd.DataFrame:
    """The values are tested on the complete rows if ``dropna`` says so, but the gaps always on all."""
    candidates = tester.candidates.complete() if tester.options.dropna else tester.candidates
    tests = replace(tester, candidates=candidates).test_values()
    found = pd.DataFrame({"strength": tests.strength, "pvalue": tests.pvalue, "rows": tests.rows})
    gaps = tester.test_gaps()
    if len(gaps):
        gaps = gaps[gaps["pvalue"] < found.loc[gaps.index, "pvalue"].fillna(1)]
        found.loc[gaps.index, "pvalue"] = gaps["pvalue"]
        found.loc[gaps.index, "strength"] = np.fmax(gaps["strength"], found.loc[gaps.index, "strength"])

    tested = found["pvalue"].dropna()
    found.insert(2, "qvalue", pd.Series(false_discovery_control(tested), tested.index))
    found.insert(3, "selected", found["qvalue"] <= tester.fdr)
    notes = [grouping.note for grouping in tests.subjects]
    if tests.found_series:
        notes.append("Some columns are autocorrelated, so their pairs were tested as time series, as with --serial.")
    if tests.weak_pairs:
        notes.append(f"{tests.weak_pairs:,} of the tests had little power, so their large p-values mean little.")
    holed = gaps["holed"][found["selected"].to_numpy()[gaps.index]].unique()
    if len(holed):
        names = name_list([str(candidates.members[number].label) for number in holed])
        notes.append(f"Selected for whether it is missing, more than for its values: {names}.")
    found = _ranked(found, candidates)
    found.attrs = {**_attributes(candidates, tests, tester.options, notes), "fdr": tester.fdr}
    return found


def _ranked(found: pd.DataFrame, candidates: _Candidates) -> pd.DataFrame:
    """The pairs under their labels, with the columns that were not tested: the selected first, then the strongest."""
    labels = pd.Index([member.label for member in candidates.screened], tupleize_cols=False)
    if candidates.has_target:
        unusable = [label for label, _ in candidates.unusable]
        found = found.reindex(range(len(labels) + len(unusable)))
        found = found.assign(selected=found["selected"].eq(True), rows=found["rows"].fillna(0).astype(int))
        found.index = pd.Index([*labels, *unusable], name="column", tupleize_cols=False)
    else:
        found.index = pd.MultiIndex.from_arrays([labels[each] for each in candidates.pairs], names=["first", "second"])
    found["missing"] = candidates.total_rows - found["rows"]
    return found.sort_values(["selected", "strength", "pvalue"], ascending=[False, False, True])


def _attributes(candidates: _Candidates, tests: _Tests, options: Options, notes: list[str]) -> dict[str, Any]:
    """What the frame's columns do not say, as plain values."""
    selection = candidates.selection
    screened, targets, given = map(candidates.columns, (SCREENED, TARGET, GIVEN))
    fill_doubts, fill_notes = check_fill_values(screened, targets or screened, given)
    doubts: dict[str, Doubt] = {}
    for doubt in (*candidates.doubts, *fill_doubts, *tests.doubts):
        doubts.setdefault(doubt.code, doubt)
    remarks = [*map(str, doubts.values()), *notes, *selection.notes, *fill_notes]
    remarks += [f"{str(label)!r} is not tested. {reason}" for label, reason in candidates.unusable]
    groups = [field.name for field in (*selection.fields_of(GROUPS), *(each.field for each in tests.subjects))]
    serial = options.serial or tests.found_series
    return {
        "target": str(candidates.members[-1].label) if candidates.has_target else None,
        "given": [field.name for field in selection.fields_of(GIVEN)],
        "groups": groups,
        "assumption": str(Assumption(serial, bool(groups), tuple(groups), tuple(tests.causes))),
        "rows": candidates.total_rows,
        "doubts": list(doubts),
        "warnings": remarks,
    }
