"""Reading records and run.json, in today's format or an older one. See docs/reference/result-folders.md.

A folder is migrated in memory as it is read. Its files change only when a run or a merge writes to it. Every
migration is here, so other code sees today's format alone. They state facts about what one release wrote, and so may
name its suites and methods.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from depbench.core.errors import InputError
from depbench.harness.cells import UNKNOWN_KIND, Alias
from depbench.harness.manifest import Manifest, Record, machine_id, made_on

FORMAT_VERSION = 3

# What a record of any format must have to be read.
_RECORD_FIELDS: dict[str, type] = {
    **dict.fromkeys(("key", "code", "suite", "task", "method", "device", "status"), str),
    **dict.fromkeys(("params", "metrics", "labels", "hardware", "versions"), dict),
    "seed": int,
    "notes": list,
}
_MANIFEST_FIELDS: dict[str, type] = {
    **dict.fromkeys(("suite", "preset"), str),
    **dict.fromkeys(("cells", "machines", "outdated"), dict),
    "later": int,
    "merged": bool,
}
_MANIFEST_DEFAULTS = {"later": 0, "machines": {}, "merged": False, "aliases": [], "outdated": {}}
_ALIAS_FIELDS = {"method": str, "label": str, "swept": list}


def parse_record(text: bytes, folder: Path) -> Record | None:
    """The record in today's format, or None if it is damaged.

    Raises:
        InputError: It is in a newer format.
    """
    try:
        record = json.loads(text)
    except ValueError:
        return None
    if not _has_fields(record, {"format": int}):
        return None
    _check_not_newer(record["format"], folder)
    if not _has_fields(record, _RECORD_FIELDS):
        return None
    if record["format"] == 1:
        record = _from_format_1(record)
    if not _has_fields(record, {"kind": str}):
        return None
    return _from_format_2(record) if record["format"] == 2 else record


def read_manifest(path: Path, records: Callable[[], Iterable[Record]]) -> Manifest:
    """The run.json at this path. ``records`` gives the folder's, which an old manifest may have to be filled from."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Remove it and run again.") from error
    if not _has_fields(found, {"format": int}):
        raise InputError(f"{path.parent} holds files that depbench did not write. Use another folder.")
    _check_not_newer(found["format"], path.parent)
    found = _MANIFEST_DEFAULTS | found
    if not _is_whole_manifest(found):
        raise InputError(f"{path} is damaged (it lacks a field). Remove it and run again.")
    aliases = tuple(
        Alias(each["method"], each["label"], each.get("options"), tuple(each["swept"])) for each in found["aliases"]
    )
    manifest = Manifest(**{name: found[name] for name in _MANIFEST_FIELDS}, aliases=aliases)
    if found["format"] == 1 and manifest.suite == "timing" and not manifest.machines:
        manifest = _with_machines(manifest, records())
    if found["format"] <= 2:
        manifest = _with_gpu_results(manifest, records())
    return manifest


def manifest_text(manifest: Manifest) -> bytes:
    return json.dumps({"format": FORMAT_VERSION, **asdict(manifest)}, indent=0).encode()


def _is_whole_manifest(found: Mapping[str, Any]) -> bool:
    if not _has_fields(found, _MANIFEST_FIELDS | {"aliases": list}):
        return False
    if not all(_has_fields(alias, _ALIAS_FIELDS) for alias in found["aliases"]):
        return False
    return all(isinstance(codes, dict) for codes in found["machines"].values())


def _has_fields(item: object, types: Mapping[str, type]) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(name), wanted) for name, wanted in types.items())


def _check_not_newer(version: int, folder: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} is in result format {version}, newer than {FORMAT_VERSION}. Upgrade depbench.")


# From format 1

# The param that only the cells of one kind had. Users could not name a param at this level.
_KIND_BY_PARAM = {
    "draws": "gradient",
    "steps": "gaming",
    "criterion": "fairness",
    "settings": "dsf",
    "budget": "diva",  # After "settings": the cells of dsf have a budget too.
    "access": "truth",
}

# These built whole Gram matrices, which is slower than the row blocks of later baselines.
_WHOLE_MATRIX_BASELINES = ("dense PyTorch", "dense PyTorch, median of 1,000 rows")


def _from_format_1(record: Record) -> Record:
    """Format 2 adds ``kind`` and, where a cell has an ``access``, the label ``size_unit``."""
    labels = dict(record["labels"])
    if "access" in record["params"] and record["status"] == "ok":
        labels["size_unit"] = _format_1_size_unit(record)
    is_dense_hsic = record["params"].get("work") == "duel" and record["task"].startswith("hsic-dense")
    if is_dense_hsic and labels.get("peer") in _WHOLE_MATRIX_BASELINES:
        labels["peer"] += ", whole matrices"
    return record | {"format": 2, "kind": _format_1_kind(record["params"]), "labels": labels}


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


def _format_1_size_unit(record: Record) -> str:
    if record["params"]["access"] == "samples":
        return "rows"
    return "nodes" if record["method"] == "chi2-quad" else "draws"


def _with_machines(manifest: Manifest, records: Iterable[Record]) -> Manifest:
    """A timing suite's manifest did not have to list its machines."""
    machines: dict[str, dict[str, str]] = defaultdict(dict)
    for record in manifest.select(records).records:
        machines[machine_id(record["hardware"])][record["key"]] = record["code"]
    return replace(manifest, machines=dict(machines))


# From format 2


def _from_format_2(record: Record) -> Record:
    """Format 3 has what the earlier records of some kinds left unsaid. Params stay as they are, as the key's source."""
    labels = dict(record["labels"])
    metrics = dict(record["metrics"])
    if record["kind"] == "fairness" and "recipe" not in record["params"]:
        labels |= {"recipe": "paper", "trained": "alone"}  # There was one recipe, and no stacks.
    if record["kind"] == "dsf" and "validation_margin" in metrics:
        metrics.setdefault("validation_merit", metrics["validation_margin"])  # Settings were chosen by that.
    clock = record.get("clock", "process_time")
    return record | {"format": 3, "labels": labels, "metrics": metrics, "clock": clock}


def _with_gpu_results(manifest: Manifest, records: Iterable[Record]) -> Manifest:
    """A GPU's result stayed in the report whatever code had made it. The manifest now has to name that code."""
    on_gpu = defaultdict(list)
    for record in records:
        if record["device"].startswith("cuda") and record["key"] in manifest.cells:
            on_gpu[record["key"]].append(record)
    cells = dict(manifest.cells)
    machines = {machine: dict(codes) for machine, codes in manifest.machines.items()}
    for key, stored in on_gpu.items():
        for machine, code in manifest.code_by_machine(key).items():
            candidates = made_on(machine, stored)
            results = [record for record in candidates if record["status"] == "ok"]
            if results and all(record["code"] != code for record in candidates):
                machines.get(machine, cells)[key] = results[0]["code"]
    return replace(manifest, cells=cells, machines=machines)
