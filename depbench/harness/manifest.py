"""run.json: which of a folder's records its report covers."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from depbench.harness.cells import Alias

Record = dict[str, Any]

# Each cell's key, and the fingerprint of the code that its record must come from.
Codes = Mapping[str, str]

_STATUS_RANK = {"ok": 0, "skipped": 1}
_ANY_MACHINE = ""


@dataclass(frozen=True)
class Run:
    """The records that a folder's report covers, in the order of its cells.

    Attributes:
        missing: How many cells have no record yet.
        stale: How many have only a record made by other code, which is left out.
        mixed: How many were timed on several machines that ran different code.
        aliases: What the report calls the user's own methods.
    """

    suite: str
    preset: str
    records: list[Record]
    missing: int = 0
    stale: int = 0
    mixed: int = 0
    aliases: Sequence[Alias] = ()


def machine_id(hardware: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(hardware, sort_keys=True).encode()).hexdigest()[:12]


def best_first(records: Iterable[Record]) -> list[Record]:
    """A result comes before a skip, and a skip before a failure. Ties keep their order."""
    return sorted(records, key=lambda record: _STATUS_RANK.get(record["status"], len(_STATUS_RANK)))


def is_gpu_result(record: Record) -> bool:
    """Such a record stays in its report when the code moves on: there may be no GPU at hand to make it again."""
    return record["status"] == "ok" and record["device"].startswith("cuda")


@dataclass(frozen=True)
class Manifest:
    """The cells that were asked for.

    Attributes:
        cells: Each cell's key, and the fingerprint of the code that its record must come from.
        later: How many cells a second stage will add.
        machines: In a timing suite, the same as ``cells`` for each machine: there a cell counts once a machine.
        merged: The folder holds other folders' work, so a run adds to it and replaces no result.
        aliases: What the report calls the user's own methods. The first that fits a cell counts.
    """

    suite: str
    preset: str
    cells: Codes
    later: int = 0
    machines: Mapping[str, Codes] = field(default_factory=dict)
    merged: bool = False
    aliases: Sequence[Alias] = ()

    def select(self, records: Iterable[Record]) -> Run:
        """One record for each cell, or for each cell of each machine."""
        by_key = defaultdict(list)
        for record in best_first(records):
            by_key[record["key"]].append(record)
        chosen: list[Record] = []
        missing = self.later
        stale = mixed = 0
        for key in self.cells:
            codes = self._code_by_machine(key)
            if len(set(codes.values())) > 1:
                mixed += 1
            for machine, code in codes.items():
                candidates = _made_on(machine, by_key[key])
                usable = _usable(candidates, code)
                if usable:
                    chosen.append(usable[0])
                elif candidates:
                    stale += 1
                else:
                    missing += 1
        return Run(self.suite, self.preset, chosen, missing, stale, mixed, self.aliases)

    def _code_by_machine(self, key: str) -> dict[str, str]:
        timed = {machine: codes[key] for machine, codes in self.machines.items() if key in codes}
        return timed or {_ANY_MACHINE: self.cells[key]}

    def joined(self, newer: "Manifest") -> "Manifest":
        """The cells of both. Where they name different code for a cell, ``newer`` decides."""
        machines = dict(self.machines)
        for machine, codes in newer.machines.items():
            machines[machine] = _overlay(machines.get(machine, {}), codes)
        presets = {*self.preset.split("+"), *newer.preset.split("+")}
        return replace(
            newer,
            preset="+".join(sorted(presets)),
            cells=_overlay(self.cells, newer.cells),
            machines=dict(sorted(machines.items())),
            merged=self.merged or newer.merged,
            aliases=(*newer.aliases, *(alias for alias in self.aliases if alias not in newer.aliases)),
        )

    def followed_by(self, run: "Manifest") -> "Manifest":
        """After another run in the folder. It takes the place of the last one, but not of other machines' timings."""
        if self.merged:
            return self.joined(run)
        others = {machine: codes for machine, codes in self.machines.items() if machine not in run.machines}
        if not others:
            return run
        their_cells: dict[str, str] = {}
        for codes in others.values():
            their_cells.update(codes)
        return replace(self, cells=their_cells, machines=others).joined(run)


def _made_on(machine: str, records: Sequence[Record]) -> Sequence[Record]:
    if machine == _ANY_MACHINE:
        return records
    return [record for record in records if machine_id(record["hardware"]) == machine]


def _usable(records: Sequence[Record], code: str) -> list[Record]:
    """Those that this code made, or failing that, a GPU's results from any code."""
    current = [record for record in records if record["code"] == code]
    return current or [record for record in records if is_gpu_result(record)]


def _overlay(older: Codes, newer: Codes) -> dict[str, str]:
    """Code that is out of date for one cell is so for all, or a method's seeds would come from two versions."""
    successor = {older[key]: code for key, code in newer.items() if older.get(key, code) != code}
    brought_up_to_date = {key: successor.get(code, code) for key, code in older.items()}
    return brought_up_to_date | dict(newer)
