"""The versions of a result folder, and the migration of older ones. docs/results-format.md describes both.

A folder is migrated in memory as it is read. Its files change only when a run or a merge writes to it.
"""

from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.harness.cells import UNKNOWN_KIND
from depbench.harness.manifest import Record

FORMAT_VERSION = 2

# The param that only the cells of one kind had in format 1. Users could not name a param at this level.
_KIND_BY_PARAM = {
    "draws": "gradient",
    "steps": "gaming",
    "criterion": "fairness",
    "settings": "dsf",
    "budget": "diva",  # After "settings": the cells of dsf have a budget too.
    "access": "truth",
}


def check_format(item: object, folder: Path) -> None:
    """Refuse a record or a run.json that this version cannot read."""
    version = item.get("format") if isinstance(item, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{folder} holds files that depbench did not write. Use another folder.")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} is in result format {version}, newer than {FORMAT_VERSION}. Upgrade depbench.")


def migrate_record(record: Record) -> Record:
    """The record in today's format. Format 2 adds ``kind``."""
    if record["format"] == 1:
        return record | {"format": 2, "kind": _format_1_kind(record["params"])}
    return record


def _format_1_kind(params: dict[str, Any]) -> str:
    """The one place where a kind is inferred. It goes by the params, which a failed cell has too."""
    if "work" in params:
        return f"timing-{params['work']}"
    if "use" in params:
        return str(params["use"])
    if params.get("access") == "channel" and "depth" in params.get("options", {}):
        return "truncation"
    for name, kind in _KIND_BY_PARAM.items():
        if name in params:
            return kind
    return UNKNOWN_KIND
