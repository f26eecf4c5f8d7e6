"""The labels that a user gives to their own methods. ``--help`` reads this module, so it imports no torch."""

from collections.abc import Iterable

from depbench.core.errors import InputError
from depbench.core.plugins import installed
from depbench.harness.cells import Alias, Plan
from depbench.suites.selection import Request

# A longer label would crowd the data out of a figure.
_MOST_LETTERS = 40


def split_labels(texts: Iterable[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Of ``NAME`` and ``LABEL=NAME``: each name once, and the label of each that has one."""
    names = []
    labels: dict[str, str] = {}
    for text in texts:
        label, sign, name = text.rpartition("=")
        name = name.strip()
        names.append(name)
        if not sign:
            continue
        label = checked_label(label)
        if labels.setdefault(name, label) != label:
            raise InputError(f"{name} has two labels, {labels[name]!r} and {label!r}. Give it one.")
    return tuple(dict.fromkeys(names)), labels


def checked_label(label: object) -> str:
    """With single spaces between its words."""
    if not isinstance(label, str) or not 0 < len(label.strip()) <= _MOST_LETTERS:
        raise InputError(f"A label must be text of 1 to {_MOST_LETTERS} characters, not {label!r}.")
    return " ".join(label.split())


def aliases_of(request: Request, work: Plan) -> list[Alias]:
    """Those of the request, and then the suite's own. A method from an installed package is the user's too."""
    from depbench.estimators.registry import REGISTRY

    aliases = []
    for name in request.estimators:
        is_own = ":" in name or (name in installed() and name not in REGISTRY)
        if is_own:
            aliases.append(Alias(name, request.called.get(name, name)))
        elif request.called.get(name, name) != name:
            raise InputError(f"Only a method of your own takes a label here, and {name} is built in.")
    aliases += work.aliases
    _check_distinct(aliases, {*REGISTRY, *(cell.method for cell in work.cells)})
    return aliases


def _check_distinct(aliases: Iterable[Alias], names: Iterable[str]) -> None:
    """A report would pool the records of two methods with one label."""
    method_called = {name: name for name in names}
    for alias in aliases:
        if method_called.setdefault(alias.label, alias.method) != alias.method:
            raise InputError(f"The label {alias.label!r} of {alias.method} already stands for another method.")
