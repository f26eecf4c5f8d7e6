"""What HSIC's Numba kernels buy: each workload's CPU time without them, over its time with them.

    python scripts/ablations/fused.py           # measures, and writes fused.csv beside this file
    python scripts/ablations/fused.py --table   # prints the stored table

The two settings alternate in one process on one thread, so that a change in the machine's load affects both.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import depbench

RECORDS = Path(__file__).with_suffix(".csv")


def estimate(rows, columns):
    x, y = depbench.task("gaussian", dim=columns).sample(rows, seed=0)
    return partial(depbench.estimate, "hsic", x, y)


def penalty_step(rows, columns):
    representation = torch.randn(rows, columns, requires_grad=True)
    s = torch.randn(rows, columns)
    penalty = depbench.penalty("hsic")
    return lambda: penalty(representation, s).backward()


WORKLOADS = {
    "Estimate, 2,000 rows, 2 columns a variable": partial(estimate, 2000, 2),
    "Estimate, 10,000 rows, 10 columns a variable": partial(estimate, 10_000, 10),
    "Penalty step, batch 256, 8 columns a variable": partial(penalty_step, 256, 8),
    "Penalty step, batch 512, 32 columns a variable": partial(penalty_step, 512, 32),
    "Penalty step, batch 2,048, 8 columns a variable": partial(penalty_step, 2048, 8),
}


def seconds(work, fused, min_seconds=0.05):
    os.environ["DEPBENCH_FUSED"] = str(int(fused))
    work()
    calls = 0
    start = time.process_time()
    while time.process_time() - start < min_seconds:
        work()
        calls += 1
    return (time.process_time() - start) / calls


def measure(repeats=7):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    records = []
    for name, build in WORKLOADS.items():
        work = build()
        for repeat in range(repeats):
            times = {"with": seconds(work, fused=True), "without": seconds(work, fused=False)}
            records.append({"workload": name, "repeat": repeat, **times})
    return pd.DataFrame(records).assign(processor=torch.backends.cpu.get_cpu_capability())


def print_table(records):
    print(f"| Workload ({records['processor'][0]}) | With, ms | Without, ms | Ratio (standard error) |")
    print("|---|--:|--:|--:|")
    for name, runs in records.groupby("workload", sort=False):
        ratios = runs["without"] / runs["with"]
        error = ratios.std() / np.sqrt(len(runs))
        fused, plain = 1000 * runs[["with", "without"]].median()
        print(f"| {name} | {fused:.3g} | {plain:.3g} | {ratios.mean():.2f} ({error:.2f}) |")


if __name__ == "__main__":
    if "--table" not in sys.argv:
        measure().to_csv(RECORDS, index=False, float_format="%.4g")
    print_table(pd.read_csv(RECORDS))
