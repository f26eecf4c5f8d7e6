"""Running one cell in this process, and turning whatever comes of it into the fields of a record."""

import json
import math
import traceback
from pathlib import Path
from typing import Any

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Cell, Outcome
from depbench.harness.stacks import Stack

# A record's status, metrics, labels, notes, data checksum and arrays.
Result = dict[str, Any]


def execute(cell: Cell) -> Result:
    """Run the cell. It never raises: a refusal gives a skip, and any other error a failure."""
    try:
        found = load(cell.runner)(cell)
        if isinstance(cell, Stack):
            return {"status": "ok", "members": [_as_result(outcome) for outcome in found]}
        return _as_result(found)
    except UnsupportedError as error:
        return without_result("skipped", str(error))
    except BaseException as error:  # Even SystemExit is only this cell's failure.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return without_result("failed", f"{type(error).__name__}: {error} ({place})")


def without_result(status: str, reason: str) -> Result:
    return {"status": status, "metrics": {}, "labels": {}, "notes": [reason], "data": None}


def _as_result(outcome: Outcome) -> Result:
    metrics = {name: float(value) for name, value in outcome.metrics.items()}
    undefined = [name for name, value in metrics.items() if math.isnan(value)]
    if undefined:
        return without_result("failed", f"NaN in place of {', '.join(undefined)}.")
    result: Result = {
        "status": "ok",
        "metrics": {name: _storable(value) for name, value in metrics.items()},
        "labels": dict(outcome.labels),
        "notes": list(outcome.notes),
        "data": outcome.data,
    }
    if outcome.arrays:
        result["arrays"] = dict(outcome.arrays)
    json.dumps(result, allow_nan=False)  # What cannot be stored must fail this cell, and not the whole run.
    return result


def _storable(value: float) -> float | str:
    """JSON has no infinity, and a truth may be infinite."""
    return value if math.isfinite(value) else str(value)
