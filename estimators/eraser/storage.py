"""An eraser's file: one dict of tensors and plain values, which ``torch.load(weights_only=True)`` reads.

| Key | Value |
|---|---|
| ``format``, ``version`` | ``"depbench.Eraser"``, and 1 |
| ``map`` | The ``state_dict`` of its ``Map`` |
| ``checksum`` | Of those tensors. Torch does not notice a changed byte, and a changed map could leak |
| ``fit`` | JSON text: the options, the names of the columns, the audit, the frontier, the doubts and the notes |
"""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.files import read_bytes, write_atomically
from depbench.estimators.eraser.maps import Map
from depbench.estimators.probes.advantage import ProbeScore
from depbench.estimators.probes.audit import Audit

if TYPE_CHECKING:
    from depbench.estimators.eraser.eraser import Eraser

FORMAT = "depbench.Eraser"
VERSION = 1


def write(path: Path, eraser: "Eraser") -> None:
    state = {name: tensor.cpu() for name, tensor in eraser.map_.state_dict().items()}
    fit = {
        "limit": eraser.limit_,
        "seed": None if eraser.seed is None else int(eraser.seed),
        "columns": list(getattr(eraser, "feature_names_in_", ())),
        "attribute": eraser.attribute_names_,
        "audit": None if eraser.audit_ is None else asdict(eraser.audit_),
        "frontier": eraser.frontier_.to_dict("list"),
        "doubts": [asdict(doubt) for doubt in eraser.doubts_],
        "notes": eraser.notes_,
    }
    stored = {"format": FORMAT, "version": VERSION, "map": state, "checksum": _checksum(state), "fit": json.dumps(fit)}
    content = io.BytesIO()
    torch.save(stored, content)
    write_atomically(path, content.getvalue())


def read(path: Path, eraser: "Eraser") -> None:
    """Give ``eraser`` the options and the fitted attributes in the file."""
    stored = _opened(path)
    version = stored.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path} has the format {version}, and this depbench reads up to {VERSION}. Upgrade depbench.")
    try:
        if stored["checksum"] != _checksum(stored["map"]):
            raise ValueError("its tensors have changed since it was saved")
        fit = json.loads(stored["fit"])
        eraser.set_params(limit=fit["limit"], seed=fit["seed"])
        eraser.limit_ = fit["limit"]
        eraser.map_ = Map.from_state(stored["map"])
        eraser.n_features_in_ = len(eraser.map_.mean)
        if fit["columns"]:
            eraser.feature_names_in_ = np.array(fit["columns"], dtype=object)
        eraser.attribute_names_ = tuple(fit["attribute"])
        eraser.audit_ = None if fit["audit"] is None else _audit(fit["audit"])
        eraser.frontier_ = pd.DataFrame(fit["frontier"])
        eraser.doubts_ = tuple(Doubt(**doubt) for doubt in fit["doubts"])
        eraser.notes_ = tuple(fit["notes"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The eraser in {path} is damaged: {error}.") from error


def _opened(path: Path) -> dict[str, Any]:
    content = io.BytesIO(read_bytes(path))
    foreign = InputError(f"{path} is not a saved Eraser, or is damaged.")
    try:
        stored = torch.load(content, map_location="cpu", weights_only=True)
    except Exception:  # Torch raises many kinds, and advises a way of loading that runs the file's code.
        raise foreign from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise foreign
    return stored


def _checksum(state: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in state.items():
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def _audit(fields: dict[str, Any]) -> Audit:
    nested: dict[str, Any] = {
        "interval": tuple(fields["interval"]),
        "warnings": tuple(fields["warnings"]),
        "carriers": (),  # An eraser's audit looks for none.
        "doubts": tuple(Doubt(**doubt) for doubt in fields["doubts"]),
        "probes": {name: ProbeScore(**score) for name, score in fields["probes"].items()},
    }
    return Audit(**fields | nested)
