"""``depbench erase``: fit an ``Eraser`` to columns of a file, or load one, and write a copy with those columns erased.

Whatever can be refused is refused before the fit: the paths, the columns, and whether the output's format holds them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.discreteness import is_discrete
from depbench.core.doubts import Doubt
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.files import write_atomically
from depbench.core.options import check_between
from depbench.core.progress import shown
from depbench.core.text import describe_missing
from depbench.estimators.eraser.eraser import Eraser
from depbench.io.opening import names_a_file
from depbench.io.selection import GROUPS, Field, FieldReader, Selection, find_roles, open_for, select
from depbench.io.table import Names, Reading, Table, as_words, folded
from depbench.io.writing import Contents, encoded, stored_columns
from depbench.measurement.text import name_list
from depbench.reports.escaping import printable


@dataclass(frozen=True)
class Request:
    """The command's options. ``labels`` are the columns to keep predictable."""

    file: Path | None
    output: Path
    code: Any = None
    s: Any = None
    labels: Any = None
    groups: Any = None
    limit: float | None = None
    with_s: bool = False
    page: Path | None = None
    save: Path | None = None
    load: Path | None = None
    discrete: Any = None
    continuous: Any = None
    dropna: bool = False
    seed: int = 0
    device: str = "cpu"
    reading: Reading = Reading()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        if self.load is None and (self.code is None or self.s is None):
            raise InputError("Name the representation with --code and the attribute with --s, or --load an eraser.")
        for_fitting = {"--limit": self.limit, "--keep": self.labels, "--groups": self.groups}
        for flag, value in (for_fitting | {"--save": self.save, "--page": self.page}).items():
            if self.load is not None and value is not None:
                raise InputError(f"--load applies an eraser as it was saved, so {flag} has no use beside it.")
        if self.limit is not None:
            check_between("--limit", self.limit, 0, 1)

    @property
    def roles(self) -> dict[str, Any]:
        return {"code": self.code, "s": self.s, "keep": self.labels, GROUPS: self.groups}

    @property
    def targets(self) -> dict[str, Path]:
        """The files to write, by their flags."""
        page = self.page or self.output.with_name(f"{Path(self.output.name.removesuffix('.gz')).stem}.html")
        if page.suffix.lower() not in (".html", ".htm"):
            page /= "erase.html"
        paths = {"--out": self.output, "--save": self.save, "--page": None if self.load else page}
        return {flag: path for flag, path in paths.items() if path is not None}


@dataclass(frozen=True)
class Erased:
    """What the command did. ``str`` says it in words."""

    eraser: Eraser
    rows: int
    notes: Sequence[str]
    files: dict[str, Path]

    @property
    def doubts(self) -> list[Doubt]:
        """The eraser's own, and those about its audit."""
        audit = self.eraser.audit_
        return list(self.eraser.doubts_ if audit is None else audit.doubts)

    def to_dict(self) -> dict[str, Any]:
        frontier = self.eraser.frontier_.astype(object)
        return {
            "summary": self.eraser.summary(),
            "limit": self.eraser.limit,
            "rows": self.rows,
            "doubts": [{"code": doubt.code, "message": doubt.message} for doubt in self.doubts],
            "notes": list(self.notes),
            "files": {flag.removeprefix("--"): str(path) for flag, path in self.files.items()},
            "audit": None if self.eraser.audit_ is None else self.eraser.audit_.to_dict(),
            "frontier": frontier.where(frontier.notna(), None).to_dict("records"),
        }

    def __str__(self) -> str:
        words = {"--out": f"Wrote {self.rows:,} rows", "--save": "Eraser", "--page": "Page"}
        lines = [
            self.eraser.summary(),
            *(f"Warning: {doubt}" for doubt in self.doubts),
            *(f"Note: {note}" for note in self.notes),
            *(f"{words[flag]}: {path}" for flag, path in self.files.items()),
        ]
        return "\n".join(map(printable, lines))


def erase_file(request: Request) -> Erased:
    _check_paths(request)
    with warnings.catch_warnings(), shown("Erasing", in_logs=True):
        warnings.simplefilter("ignore", DepbenchWarning)  # They are printed with the result.
        saved = None if request.load is None else Eraser.load(request.load, request.device)
        data = _Data.read(request, saved)
        code = data.code(saved)
        encoded(request.output, data.contents(code.head(100))[0])
        eraser, notes = (saved, []) if saved else _fitted(request, data.selection, code)
        erased = _transformed(eraser, code)
    contents, remarks = data.contents(erased)
    content = encoded(request.output, contents)
    notes = [*data.selection.notes, *notes, *remarks]
    found = Erased(eraser, len(erased), list(dict.fromkeys(notes)), request.targets)

    _write(request.output, content)
    if request.save is not None:
        _make_folder(request.save)
        eraser.save(request.save)
    if saved is None:
        from depbench.measurement.erasing_page import write_page  # It imports matplotlib, which takes a second.

        write_page(found, code.to_numpy(), erased.to_numpy(), data.selection.fields_of("s"))
    return found


def _check_paths(request: Request) -> None:
    """No file that is read may be written, under any of its names, and none may be written twice."""
    tokens = [token for choice in request.roles.values() for token in as_words(choice)]
    sources = [Path(token) for token in tokens if names_a_file(token)]
    sources += [path for path in (request.file, request.load) if path is not None]
    if request.output.is_dir():
        raise InputError(f"--out must name a file, but {request.output} is a folder.")
    for flag, path in request.targets.items():
        for source in sources:
            if _is_same(path, source) or source.resolve() in path.resolve().parents:
                raise InputError(f"{flag} would write {path}, which is part of the input. Choose another name.")
        if path.exists() and not path.is_file():
            raise InputError(f"{flag} must name a file, but {path} is a folder or a device.")
    for (flag, path), (other_flag, other) in combinations(request.targets.items(), 2):
        if _is_same(path, other):
            raise InputError(f"{flag} and {other_flag} would both write {path}. Choose another name.")


def _is_same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve() or (first.exists() and second.exists() and first.samefile(second))


def _write(path: Path, content: bytes) -> None:
    _make_folder(path)
    write_atomically(path, content)


def _make_folder(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class _Data:
    """The table, its chosen columns on the rows to write, and the places of the representation and of what to drop."""

    table: Table
    selection: Selection
    places: list[int]
    left_out: list[int]

    @staticmethod
    def read(request: Request, saved: Eraser | None) -> "_Data":
        roles = {role: choice for role, choice in request.roles.items() if choice is not None}
        if "code" not in roles:
            roles["code"] = list(getattr(saved, "feature_names_in_", ()))
        if not roles["code"]:
            raise InputError(f"The eraser in {request.load} has no names for its columns. Pass --code.")
        table = open_for(request.file, roles, request.reading)
        role_of = find_roles(table, roles)
        selection = select(table, role_of, FieldReader(table, request.reading, request.discrete, request.continuous))
        for field in selection.fields_of("code"):
            if not field.column.has_units or field.column.is_time:
                raise InputError(f"--code takes numbers, but {field.name!r} holds text or times.")
        selection = selection.complete(request.dropna, ["code"])

        of_s = [place for place, role in role_of.items() if role == "s"]
        if saved is not None and not of_s:
            names = set(map(folded, saved.attribute_names_))
            of_s = [place for place, name in enumerate(table.names) if folded(name) in names and place not in role_of]
        if of_s and not request.with_s:
            note = f"{name_list([table.names[place] for place in of_s])} is not in the output. --with-s writes it too."
            selection = replace(selection, notes=[*selection.notes, note])
        places = [place for place, role in role_of.items() if role == "code"]
        return _Data(table, selection, places, [] if request.with_s else of_s)

    def code(self, saved: Eraser | None) -> pd.DataFrame:
        """The representation under its names. If it is stored in float32, it stays so."""
        fields = self.selection.fields_of("code")
        dtype = np.float32 if all(field.values.dtype == np.float32 for field in fields) else np.float64
        matrix = np.empty((len(self.selection), len(fields)), dtype)
        for place, field in enumerate(fields):
            matrix[:, place] = field.values.to_numpy(dtype)
        if saved is not None and len(fields) != saved.n_features_in_:
            raise InputError(f"The eraser takes {saved.n_features_in_:,} columns, but --code has {len(fields):,}.")
        return pd.DataFrame(matrix, columns=[field.name for field in fields], copy=False)

    def contents(self, code: pd.DataFrame) -> tuple[Contents, list[str]]:
        """What to write for the first rows, with these values for the representation."""
        first = self.selection.fields[0].values
        rows = self.table.index.get_indexer(first.index)[: len(code)]
        changed = dict(zip(self.places, code.to_numpy().T, strict=True))
        columns, notes = stored_columns(self.table, rows, changed, self.left_out)
        return Contents(columns, self.table, self._decimal_mark()), notes

    def _decimal_mark(self) -> str:
        """A comma if the representation has one in its numbers, beside another separator."""
        if not self.table.is_text or self.table.separator == ",":
            return "."
        return "," if self.table.columns[self.places[0]].read().astype(str).str.contains(",").any() else "."


def _fitted(request: Request, selection: Selection, code: pd.DataFrame) -> tuple[Eraser, list[str]]:
    """On the rows that have their s, their labels and their group. The others need none to be erased."""
    described = [field for field in selection.fields if field.role != "code"]
    is_known = ~np.any([field.column.missing for field in described], axis=0)
    notes = [
        f"{field.name!r} has {describe_missing(field.missing)}. Those rows are erased, but were not fitted on. If such "
        "a word is a real label, pass it to --keep-word."
        for field in described
        if field.column.missing.any()
    ]
    if not is_known.any():
        raise InputError(" ".join(["No row is complete enough to fit on.", *notes]))
    frames = {role: _frame(selection.fields_of(role), is_known) for role in ("s", "keep", GROUPS)}
    declared = {role: _declared(selection.fields_of(role)) for role in ("s", "keep")}
    discrete = {role: names for role, names in declared.items() if names is not None}
    options = {} if request.limit is None else {"limit": request.limit}
    eraser = Eraser(seed=request.seed, device=request.device, **options)
    eraser.fit(code[is_known].reset_index(drop=True), **frames, discrete=discrete)
    return eraser, [*notes, *eraser.notes_]


def _frame(fields: Sequence[Field], rows: np.ndarray) -> pd.DataFrame | None:
    if not fields:
        return None
    return pd.DataFrame({field.name: field.values[rows].reset_index(drop=True) for field in fields})


def _declared(fields: Sequence[Field]) -> list[str] | None:
    """The categorical columns, or None if the user has declared none of them to be one or the other."""
    if all(field.declared is None for field in fields):
        return None
    return [field.name for field in fields if is_discrete(field.column)]


def _transformed(eraser: Eraser, code: pd.DataFrame) -> pd.DataFrame:
    """A saved eraser's columns are matched by name if the file has any of its names, and otherwise by order."""
    names = getattr(eraser, "feature_names_in_", None)
    if names is None:
        return pd.DataFrame(eraser.transform(code.to_numpy()), columns=code.columns)
    if set(map(folded, names)).isdisjoint(map(folded, code.columns)):
        places = list(range(len(names)))
    else:
        places = Names(list(code.columns)).find(list(names))
    erased = eraser.transform(code.iloc[:, places].set_axis(names, axis=1))
    return erased.iloc[:, np.argsort(places)]
