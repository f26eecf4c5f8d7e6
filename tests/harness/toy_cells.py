"""Cell runners that misbehave on purpose. Run as a script, it is a small suite to interrupt."""

import os
import signal
import sys
import time
from pathlib import Path

import torch

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random, derive_seed
from depbench.harness import runner
from depbench.harness.cells import Cell, Outcome, Plan
from depbench.harness.store import Store

# As on a GPU, a fault sticks: every later cell of the same process meets it too.
faults = []


def act(cell):
    if cell.method == "faults":
        faults.append("CUDA error: device-side assert triggered")
    if faults:
        raise RuntimeError(faults[0])
    if cell.method == "unstorable":
        return Outcome({"estimate": 1.0}, arrays={"codes": torch.ones(2)})
    if cell.method == "raises":
        raise RuntimeError("on purpose")
    if cell.method == "skips":
        raise UnsupportedError("not for me")
    if cell.method == "exits":
        sys.exit(3)
    if cell.method == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if cell.method == "resumes":  # It fails once, and leaves a checkpoint behind.
        if not (checkpoint := Path(cell.checkpoint)).exists():
            checkpoint.parent.mkdir(exist_ok=True)
            checkpoint.write_text("7")
            raise RuntimeError("half way")
        return Outcome({"estimate": int(checkpoint.read_text())}, arrays={"codes": [[1, 2]]})
    time.sleep({"hangs": 600, "slow": 0.1}.get(cell.method, 0))
    draws = Random(derive_seed(cell.task, cell.seed)).normal(200, 200)
    value = float("nan") if cell.method == "nan" else float((draws @ draws).sum())
    return Outcome({"estimate": value, "truth": float("inf"), "threads": torch.get_num_threads(), "pid": os.getpid()})


def plan(methods, seeds=1, **options):
    cells = [Cell("toy", "task", method, {}, seed, "toy_cells:act") for method in methods for seed in range(seeds)]
    return Plan("toy", "cpu", cells, **options)


if __name__ == "__main__":
    runner.run(plan(["slow"], 30), Store(Path(sys.argv[1])), jobs=2)
