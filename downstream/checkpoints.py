"""The checkpoint file. It holds tensors and plain values only, so it loads with ``weights_only``."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from depbench.core.errors import InputError

CHECKPOINT_VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Atomic: a kill or a full disk leaves the previous checkpoint whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    with temporary.open("wb") as file:
        torch.save({"format": CHECKPOINT_VERSION, **state}, file)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"The checkpoint {path.name} is damaged. Remove it to train from the start.") from error
    if not isinstance(state, dict) or not isinstance(state.get("format"), int):
        raise InputError(f"{path.name} is not a depbench checkpoint. Remove it to train from the start.")
    if state["format"] > CHECKPOINT_VERSION:
        raise InputError(
            f"{path.name} is in checkpoint format {state['format']}, newer than {CHECKPOINT_VERSION}. Upgrade depbench."
        )
    return state
