"""What a user asks of a suite, and which methods that selects. ``--help`` reads this module, so it imports no torch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.plugins import installed
from depbench.harness.cells import Alias, Plan
from depbench.suites.own_table import OwnTable

PRESETS = ("smoke", "cpu", "paper")

# A method's name, and its options.
Variant = tuple[str, Mapping[str, Any]]

# By the name of the base class: what a suite runs a method as, and what that takes.
_ROLE_IN_WORDS = {
    "Estimator": ("an estimator", "a subclass of depbench.Estimator, or a function"),
    "Penalty": ("a penalty", "a subclass of depbench.Penalty, or a differentiable function"),
}


@dataclass(frozen=True)
class Request:
    """The arguments of one run that decide its plan.

    Attributes:
        suite: A suite's name, or the path of a TOML file.
        estimators: Names and ``module:name`` paths. Empty means the preset's own.
        tasks: The same, for tasks and data sets.
        images: A folder of the user's own images, for a suite that takes them.
        labels: Their table of labels.
        seeds: So many repeats, in place of the preset's own number.
        timeout: Seconds after which a cell counts as hung, in place of the suite's own.
        on_cluster: The cells will run on other machines, so this one need not have the device.
        called: By the name of a method in ``estimators``, the label that the user chose for it.
        table: The user's own table, for a suite that takes one.
    """

    suite: str
    preset: str = "cpu"
    device: str = "cpu"
    estimators: Sequence[str] = ()
    tasks: Sequence[str] = ()
    images: Path | None = None
    labels: Path | None = None
    seeds: int | None = None
    timeout: float | None = None
    on_cluster: bool = False
    called: Mapping[str, str] = field(default_factory=dict)
    table: OwnTable | None = None

    @property
    def default_folder(self) -> Path:
        return Path("runs") / Path(self.suite).stem

    def wants(self, task: str) -> bool:
        return not self.tasks or task in self.tasks

    def select(self, variants: Sequence[Variant], base: type | None = None) -> list[Variant]:
        """The variants that were asked for. With a ``base``, also any other named method that can serve as one."""
        if not self.estimators:
            return list(variants)
        selected = [(name, options) for name, options in variants if name in self.estimators]
        listed = {name for name, _ in variants}
        for name in self.estimators:
            if base is not None and name not in listed and base in _roles(name):
                selected.append((name, {}))
        return selected

    def check(self, known: Sequence[str], bases: tuple[type, ...]) -> None:
        """Each name must be ``known``, or a method that can serve as one of ``bases``."""
        for name in self.estimators:
            if name in known:
                continue
            roles = _roles(name)
            if not roles:
                raise unknown_name("estimator", name, {*known, *installed()})
            if not set(roles) & set(bases):
                role, needs = _ROLE_IN_WORDS[bases[0].__name__]
                raise InputError(
                    f"The suite {self.suite} runs {name} as {role}, and it is not one. That takes {needs}."
                )


def _roles(name: str) -> list[type]:
    """None for a name that only a suite knows, such as a baseline's."""
    from depbench.estimators import registry

    return registry.roles(name) if registry.is_known(name) else []


# The labels that a user gives to their own methods

# A longer label would crowd the data out of a figure.
_MAX_LETTERS = 40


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
    if not isinstance(label, str) or not 0 < len(label.strip()) <= _MAX_LETTERS:
        raise InputError(f"A label must be text of 1 to {_MAX_LETTERS} characters, not {label!r}.")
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
