"""Showing a user's own methods under the labels that they chose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from depbench.harness.cells import Alias
from depbench.harness.store import Record, Run


def relabelled(run: Run) -> tuple[Run, list[str]]:
    """The run with each label in the place of its method's name, and what the user's own methods are then called."""
    aliases = _distinct(run.aliases)
    records = []
    own = set()
    for record in run.records:
        alias = next((each for each in aliases if _applies(each, record)), None)
        if alias is not None:
            record = _renamed(record, alias)
        if alias is not None or ":" in record["method"]:
            own.add(record["method"])
        records.append(record)
    return replace(run, records=records), sorted(own)


def _distinct(aliases: Sequence[Alias]) -> list[Alias]:
    """Merged folders may have given one label to several methods. Each then has its name behind the label."""
    methods = defaultdict(set)
    for alias in aliases:
        methods[alias.label].add(alias.method)
    distinct = []
    for alias in aliases:
        if len(methods[alias.label]) > 1:
            alias = replace(alias, label=f"{alias.label}, {alias.method}")
        distinct.append(alias)
    return distinct


def _applies(alias: Alias, record: Record) -> bool:
    """A pipeline may name a cell for its model, and hold the method in ``penalty``."""
    if alias.method not in (record["method"], record["params"].get("penalty")):
        return False
    return alias.options is None or alias.options == record["params"].get("options")


def _renamed(record: Record, alias: Alias) -> Record:
    renamed = record | {"method": record["method"].removesuffix(alias.method) + alias.label}
    if alias.options is not None:
        shown = {name: alias.options[name] for name in alias.swept}
        renamed["params"] = record["params"] | {"options": shown}
    return renamed
