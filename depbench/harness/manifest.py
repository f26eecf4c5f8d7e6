"""run.json: which of a folder's records its report covers.

A folder keeps every result that was ever stored in it. Its ``Manifest`` lists the cells of the last command, each with
the fingerprint that its record must have, and ``Manifest.select`` picks one record for each.
"""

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
        stale: How many have only a record made with other code, libraries or data files, which is left out.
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


def origin_id(record: Record) -> str:
    """A hash of what a record was made with: its code, libraries, data files and machine."""
    origin = [record["code"], record["versions"], record.get("files"), record["hardware"]]
    return hashlib.sha256(json.dumps(origin, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Manifest:
    """The cells that were asked for.

    Attributes:
        cells: Each cell's key, and the fingerprint of the code that its record must come from.
        later: How many cells a second stage will add.
        machines: In a timing suite, the same as ``cells`` for each machine: there a cell counts once a machine.
        merged: The folder holds other folders' work, so a run adds its cells to those that are there.
        aliases: What the report calls the user's own methods. The first that fits a cell counts.
        outdated: By key, the ``origin_id`` of records that have the right code, but whose libraries or data files a
            run found changed.
    """

    suite: str
    preset: str
    cells: Codes
    later: int = 0
    machines: Mapping[str, Codes] = field(default_factory=dict)
    merged: bool = False
    aliases: Sequence[Alias] = ()
    outdated: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def select(self, records: Iterable[Record]) -> Run:
        """One record for each cell, or for each cell of each machine."""
        by_key = defaultdict(list)
        for record in best_first(records):
            by_key[record["key"]].append(record)
        chosen: list[Record] = []
        missing = self.later
        stale = mixed = 0
        for key in self.cells:
            codes_used = set()
            for machine, code in self.code_by_machine(key).items():
                candidates = made_on(machine, by_key[key])
                usable = [record for record in candidates if record["code"] == code and not self.is_outdated(record)]
                if usable:
                    chosen.append(usable[0])
                    codes_used.add(code)
                elif candidates:
                    stale += 1
                else:
                    missing += 1
            mixed += len(codes_used) > 1
        return Run(self.suite, self.preset, chosen, missing, stale, mixed, self.aliases)

    def is_outdated(self, record: Record) -> bool:
        return record["key"] in self.outdated and origin_id(record) in self.outdated[record["key"]]

    def code_by_machine(self, key: str) -> dict[str, str]:
        """The fingerprint that a cell's record must have: on each machine that timed it, or else on any."""
        timed = {machine: codes[key] for machine, codes in self.machines.items() if key in codes}
        return timed or {_ANY_MACHINE: self.cells[key]}

    def joined(self, newer: "Manifest") -> "Manifest":
        """The cells of both. Where they name different code for a cell, ``newer`` decides."""
        machines = dict(self.machines)
        for machine, codes in newer.machines.items():
            machines[machine] = _overlay(machines.get(machine, {}), codes)
        outdated = dict(self.outdated)
        for key, origins in newer.outdated.items():
            outdated[key] = sorted({*outdated.get(key, ()), *origins})
        presets = {*self.preset.split("+"), *newer.preset.split("+")}
        return replace(
            newer,
            preset="+".join(sorted(presets)),
            cells=_overlay(self.cells, newer.cells),
            machines=dict(sorted(machines.items())),
            merged=self.merged or newer.merged,
            aliases=(*newer.aliases, *(alias for alias in self.aliases if alias not in newer.aliases)),
            outdated=outdated,
        )

    def followed_by(self, run: "Manifest") -> "Manifest":
        """After another run in the folder. It takes the place of the last one, but not of other machines' timings."""
        not_judged_again = {key: origins for key, origins in self.outdated.items() if key not in run.cells}
        earlier = replace(self, outdated=not_judged_again)
        if self.merged:
            return earlier.joined(run)
        others = {machine: codes for machine, codes in self.machines.items() if machine not in run.machines}
        if not others:
            return run
        their_cells: dict[str, str] = {}
        for codes in others.values():
            their_cells.update(codes)
        return replace(earlier, cells=their_cells, machines=others).joined(run)


def made_on(machine: str, records: Sequence[Record]) -> Sequence[Record]:
    if machine == _ANY_MACHINE:
        return records
    return [record for record in records if machine_id(record["hardware"]) == machine]


def _overlay(older: Codes, newer: Codes) -> dict[str, str]:
    """Code that is out of date for one cell is so for all, or a method's seeds would come from two versions."""
    successor = {older[key]: code for key, code in newer.items() if older.get(key, code) != code}
    brought_up_to_date = {key: successor.get(code, code) for key, code in older.items()}
    return brought_up_to_date | dict(newer)
