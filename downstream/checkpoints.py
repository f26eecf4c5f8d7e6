"""The checkpoint file. It holds tensors and plain values only, so it loads with ``weights_only``."""

import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically

CHECKPOINT_VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    content = BytesIO()
    torch.save({"format": CHECKPOINT_VERSION, **state}, content)
    write_atomically(path, content.getvalue())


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
