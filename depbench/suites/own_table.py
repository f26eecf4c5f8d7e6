"""What a user says of their own table. ``--help`` reads this module, so it imports neither torch nor pandas."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError, unknown_name

_FILE_OPTIONS = ("header", "separator", "decimal", "sheet", "missing", "keep", "dayfirst", "encoding", "all_rows")
_COLUMN_LISTS = ("exclude", "discrete", "continuous")
_OPTIONS = ("positive", "dropna", *_COLUMN_LISTS, *_FILE_OPTIONS)


@dataclass(frozen=True)
class OwnTable:
    """A file to run ``fairness`` on.

    Attributes:
        positive: The target's value that counts as 1, against all its others.
        exclude: Columns that are no features.
        dropna: Leave out the rows whose target or attribute is missing.
        reading: The file options of ``measure`` that were given.
    """

    path: Path
    target: str
    attribute: str
    positive: str | None
    exclude: Sequence[str]
    discrete: Sequence[str]
    continuous: Sequence[str]
    dropna: bool
    reading: Mapping[str, Any]

    def arguments(self) -> dict[str, Any]:
        """For ``load_table``, in any working folder."""
        return self.options() | {"path": str(self.path.absolute())}

    def options(self) -> dict[str, Any]:
        """How to read the file, without where it is. Records hold these."""
        return {name: value for name, value in asdict(self).items() if name != "path"}


def own_table(path: Path | None, target: Any, attribute: Any, options: Mapping[str, Any]) -> OwnTable | None:
    """From the arguments of ``run``. An option that is None was not given."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in _OPTIONS:
            raise unknown_name("option of a table", name, _OPTIONS)
    columns = {"target": target, "attribute": attribute}
    if path is None:
        stray = [*(name for name, column in columns.items() if column is not None), *given]
        if stray:
            raise InputError(f"--{stray[0]} needs --table, the file that it describes.")
        return None
    for name, column in columns.items():
        if column is None:
            raise InputError(f"--table needs --{name}: the column to predict is --target, and --attribute the groups.")
    positive = given.get("positive")
    return OwnTable(
        path,
        str(target),
        str(attribute),
        positive=None if positive is None else str(positive),
        dropna=bool(given.get("dropna")),
        reading={name: given[name] for name in _FILE_OPTIONS if name in given},
        **{name: _words(given.get(name, [])) for name in _COLUMN_LISTS},
    )


def _words(columns: Any) -> list[str]:
    return [str(columns)] if isinstance(columns, str | int) else list(map(str, columns))
