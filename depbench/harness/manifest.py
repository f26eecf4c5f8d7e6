"""run.json: which of a folder's records its report covers."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Record = dict[str, Any]

_RANK = {"ok": 0, "skipped": 1}


@dataclass(frozen=True)
class Run:
    """The records that a folder's report covers, in the order of its cells.

    ``missing`` cells have no record yet. ``stale`` ones have a record made by other code, which is left out.
    ``mixed`` ones were timed on several machines that ran different code.
    """

    suite: str
    preset: str
    records: list[Record]
    missing: int = 0
    stale: int = 0
    mixed: int = 0


def machine_id(hardware: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(hardware, sort_keys=True).encode()).hexdigest()[:12]


def best_first(records: Iterable[Record]) -> list[Record]:
    """A result comes before a skip, and a skip before a failure. Ties keep their order."""
    return sorted(records, key=lambda record: _RANK.get(record["status"], len(_RANK)))


@dataclass(frozen=True)
class Manifest:
    """The cells that were asked for.

    Attributes:
        cells: Each cell's key, and the fingerprint of the code that its record must come from.
        later: How many cells a second stage will add.
        machines: In a timing suite, the same as ``cells`` for each machine: there a cell counts once a machine.
        merged: The folder holds other folders' work, so a run adds to it and replaces no result.
    """

    suite: str
    preset: str
    cells: Mapping[str, str]
    later: int = 0
    machines: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    merged: bool = False

    def select(self, records: Iterable[Record]) -> Run:
        """One record for each cell, or for each cell of each machine."""
        by_key = defaultdict(list)
        for record in best_first(records):
            by_key[record["key"]].append(record)
        chosen, missing, stale, mixed = [], self.later, 0, 0
        for key, code in self.cells.items():
            wanted = {machine: cells[key] for machine, cells in self.machines.items() if key in cells} or {"": code}
            mixed += len(set(wanted.values())) > 1
            for machine, its_code in wanted.items():
                found = [record for record in by_key[key] if not machine or machine == machine_id(record["hardware"])]
                current = [record for record in found if record["code"] == its_code]
                chosen += current[:1]
                missing += not found
                stale += bool(found) and not current
        return Run(self.suite, self.preset, chosen, missing, stale, mixed)

    def by_machine(self, records: Iterable[Record]) -> "Manifest":
        """With ``machines`` filled in from the records, for a folder that was written without it."""
        if self.machines:
            return self
        machines: dict[str, dict[str, str]] = defaultdict(dict)
        for record in self.select(records).records:
            machines[machine_id(record["hardware"])][record["key"]] = record["code"]
        return replace(self, machines=dict(machines))

    def joined(self, newer: "Manifest") -> "Manifest":
        """The cells of both. Where they name different code for a cell, ``newer`` decides."""
        machines = {name: _overlay(self.machines.get(name, {}), cells) for name, cells in newer.machines.items()}
        return replace(
            newer,
            preset="+".join(sorted({*self.preset.split("+"), *newer.preset.split("+")})),
            cells=_overlay(self.cells, newer.cells),
            machines=dict(sorted({**self.machines, **machines}.items())),
            merged=self.merged or newer.merged,
        )

    def followed_by(self, run: "Manifest") -> "Manifest":
        """After another run in the folder. It takes the place of the last one, but not of other machines' timings."""
        if self.merged:
            return self.joined(run)
        others = {name: cells for name, cells in self.machines.items() if name not in run.machines}
        if not others:
            return run
        cells = {key: code for each in others.values() for key, code in each.items()}
        return replace(self, cells=cells, machines=others).joined(run)


def _overlay(older: Mapping[str, str], newer: Mapping[str, str]) -> dict[str, str]:
    """Code that is out of date for one cell is so for all, or a method's seeds would come from two versions."""
    successor = {older[key]: code for key, code in newer.items() if older.get(key, code) != code}
    return {key: successor.get(code, code) for key, code in older.items()} | dict(newer)
