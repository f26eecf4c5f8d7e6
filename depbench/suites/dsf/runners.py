"""The cell runner of the DSF pipeline: one method at one setting, trained and scored."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.randomness import derive_seed
from depbench.downstream.data.collections import load_collection
from depbench.downstream.data.digits import mnist_rot, small_digits
from depbench.downstream.data.images import Benchmark
from depbench.downstream.data.own_images import load_own
from depbench.downstream.dsf.evaluation import Encoded, evaluate
from depbench.downstream.dsf.trainer import Budget, build, train
from depbench.downstream.training import Checkpointing
from depbench.estimators import registry
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import timed

# A t-SNE plot needs no more rows, and no finer codes than whole numbers up to this, so the records stay small.
_PLOTTED_ROWS = 600
_PLOTTED_RANGE = 99

_ROTATED = {"mnist-rot": mnist_rot, "digits-rot": small_digits}
_collection = cache(load_collection)
_own = cache(load_own)


def _benchmark(cell: Cell, seed: int) -> Benchmark:
    if cell.task in _ROTATED:
        return _ROTATED[cell.task](seed)
    if "images" not in cell.params:
        return _collection(cell.task)
    data = _own(Path(cell.params["images"]), Path(cell.params["labels"]))
    if data.checksum != cell.params["copy"]:
        raise InputError("The images or their labels changed after the run began. Run the command again.")
    return data


def _settings(params: Mapping[str, Any]) -> dict[str, Any]:
    names = {"lambda": "weight", "gamma": "gamma"}
    settings = {argument: params[name] for name, argument in names.items() if name in params}
    if "penalty" in params:
        return settings | {"penalty": registry.penalty(params["penalty"], **params["settings"])}
    return settings | params["settings"]


def train_and_score(cell: Cell) -> Outcome:
    seed = derive_seed(cell.task, cell.seed)
    budget = Budget(**cell.params["budget"])
    data = _benchmark(cell, seed)
    model = build(cell.method, _settings(cell.params), data, budget, seed)
    checkpointing = Checkpointing(Path(cell.checkpoint)) if cell.checkpoint else None
    training_seconds = train(model, data, budget, seed, cell.device, checkpointing)
    score = partial(evaluate, model, data, budget.batch, budget.probe_steps, seed, cell.device)
    (metrics, test), scoring_seconds = timed(score, cell.device)
    metrics["seconds"] = training_seconds + scoring_seconds
    metrics["seconds_per_step"] = training_seconds / budget.steps
    has_two_codes = "rate_n" in metrics
    is_plotted = cell.seed == 0 and (has_two_codes or cell.method == NO_PENALTY)
    return Outcome(metrics, data=data.checksum, arrays=_for_plots(test, data) if is_plotted else {})


def _for_plots(test: Encoded, data: Benchmark) -> dict[str, list[Any]]:
    assert test.s is not None
    arrays = {"levels": list(data.levels), "s": test.s[:_PLOTTED_ROWS].tolist(), "z_p": _rounded(test.z_p.sample)}
    if test.z_n is not None:
        arrays |= {"z_p_mean": _rounded(test.z_p.mean), "z_n": _rounded(test.z_n.sample)}
    return arrays


def _rounded(code: Tensor) -> list[Any]:
    centred = code[:_PLOTTED_ROWS] - code.mean(0)
    largest = centred.abs().max().clamp(min=torch.finfo(code.dtype).tiny)  # A code may be constant.
    return (_PLOTTED_RANGE * centred / largest).round().int().tolist()
