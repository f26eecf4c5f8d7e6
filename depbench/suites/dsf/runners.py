"""The cell runner of the DSF pipeline: one method at one setting, trained and scored."""

from collections.abc import Hashable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.randomness import derive_seed
from depbench.downstream.data.collections import COLLECTIONS, load_collection
from depbench.downstream.data.digits import mnist_rot, small_digits
from depbench.downstream.data.images import Benchmark
from depbench.downstream.data.own_images import load_own
from depbench.downstream.dsf.evaluation import Encoded, evaluate
from depbench.downstream.dsf.methods import Model, Plain
from depbench.downstream.dsf.trainer import Budget, WarmStart, build, train, warm_start
from depbench.downstream.training import Checkpointing
from depbench.estimators import registry
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed

# A t-SNE plot needs no more rows, and no finer embeddings than whole numbers up to this, so the records stay small.
_PLOTTED_ROWS = 600
_PLOTTED_RANGE = 99

_ROTATED = {"mnist-rot": mnist_rot, "digits-rot": small_digits}
_warm_starts: dict[Hashable, WarmStart] = {}


def _benchmark(cell: Cell, seed: int) -> Benchmark:
    if cell.task in _ROTATED:
        return _ROTATED[cell.task](seed)
    if "images" in cell.files:
        return _own_images(cell.files["images"], cell.files["labels"], cell.params["copy"])
    return _collection(cell.task, cell.params["copy"])


@cache
def _collection(name: str, copy: str | None) -> Benchmark:
    """A cluster's worker outlives a run, so what it keeps is keyed by the copy."""
    COLLECTIONS[name].check_unchanged(name, copy)
    return load_collection(name)


@cache
def _own_images(folder: str, labels: str, copy: str) -> Benchmark:
    data = load_own(Path(folder), Path(labels))
    if data.checksum != copy:
        raise InputError("The images or their labels changed after the run began. Run the command again.")
    return data


def _warm_start(cell: Cell, budget: Budget, seed: int) -> WarmStart:
    """A run goes seed by seed, so a worker keeps one seed's. Training it again gives the same weights."""
    key = (cell.task, cell.params.get("copy"), repr(budget), seed, cell.device)
    if key not in _warm_starts:
        _warm_starts.clear()
        _warm_starts[key] = warm_start(_benchmark(cell, seed), budget, seed, cell.device)
    return _warm_starts[key]


def _settings(params: Mapping[str, Any]) -> dict[str, Any]:
    names = {"lambda": "weight", "gamma": "gamma"}
    settings = {argument: params[name] for name, argument in names.items() if name in params}
    if "penalty" in params:
        return settings | {"penalty": registry.penalty(params["penalty"], **params["settings"])}
    return settings | params["settings"]


def _start(cell: Cell, budget: Budget, seed: int) -> tuple[Benchmark, Model]:
    settings = _settings(cell.params)
    if not budget.shared_steps:
        data = _benchmark(cell, seed)
        return data, build(cell.method, settings, data, budget, seed)
    start = _warm_start(cell, budget, seed)
    model = build(cell.method, settings, start.data, budget, seed)
    start.pass_on(model)
    return start.data, model


def train_and_score(cell: Cell) -> Outcome:
    seed = derive_seed(cell.task, cell.seed)
    budget = Budget(**cell.params["budget"])
    (data, model), starting_seconds = timed(partial(_start, cell, budget, seed), cell.device)
    checkpointing = Checkpointing(Path(cell.checkpoint)) if cell.checkpoint else None
    training_seconds = train(model, data, budget, seed, cell.device, checkpointing)
    score = partial(evaluate, model, data, budget.batch, budget.probe_steps, seed, cell.device, budget.audit_rows)
    (metrics, test), scoring_seconds = timed(score, cell.device)
    metrics["seconds"] = starting_seconds + training_seconds + scoring_seconds
    metrics["seconds_per_step"] = training_seconds / budget.steps
    has_two_embeddings = "rate_n" in metrics
    is_plotted = cell.seed == 0 and (has_two_embeddings or type(model) is Plain)
    return Outcome(metrics, data=data.checksum, arrays=_for_plots(test, data) if is_plotted else {})


def _for_plots(test: Encoded, data: Benchmark) -> dict[str, list[Any]]:
    assert test.s is not None
    arrays = {"levels": list(data.levels), "s": test.s[:_PLOTTED_ROWS].tolist(), "z_p": _rounded(test.z_p.sample)}
    if test.z_n is not None:
        arrays |= {"z_p_mean": _rounded(test.z_p.mean), "z_n": _rounded(test.z_n.sample)}
    return arrays


def _rounded(embedding: Tensor) -> list[Any]:
    centred = embedding[:_PLOTTED_ROWS] - embedding.mean(0)
    largest = centred.abs().max().clamp(min=torch.finfo(embedding.dtype).tiny)  # An embedding may be constant.
    return (_PLOTTED_RANGE * centred / largest).round().int().tolist()
