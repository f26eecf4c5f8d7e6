"""The erasers that ``embeddings`` compares, each with the dial along which it is tried.

Every method gets the same number of settings, evenly spaced in the logarithm of its dial. The ends of each dial were
chosen on the development tasks, with leaks of 0.05 to 0.1 in mind.
"""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from depbench.core.options import load
from depbench.core.plugins import load_own
from depbench.downstream.embeddings import baselines
from depbench.downstream.embeddings.datasets import Embedded
from depbench.downstream.embeddings.protocol import Erase
from depbench.estimators import registry
from depbench.harness.cells import NO_PENALTY

ERASER = "depbench.estimators.eraser.eraser:Eraser"

Options = Mapping[str, Any]


class Dial(NamedTuple):
    """An option, and its weakest and strongest values. Between two integers, its values are integers."""

    option: str
    weakest: float
    strongest: float

    def settings(self, count: int) -> list[Options]:
        values = [float(f"{value:.2g}") for value in np.geomspace(self.weakest, self.strongest, count)]
        if isinstance(self.weakest, int):
            values = [round(value) for value in values]
        return [{self.option: value} for value in dict.fromkeys(values)]


class Job(NamedTuple):
    """What a method is given: the rows that fit the map, and the training steps of an autoencoder."""

    rows: Embedded
    steps: int
    seed: int
    device: str


class Fitted(NamedTuple):
    """``claims`` are metrics that the method reports of itself."""

    erase: Erase
    claims: Mapping[str, float] = {}


class Method(NamedTuple):
    """``fit`` takes a ``Job`` and one setting's options. ``code`` is what it loads by name.

    A method is tried along its ``dial``, and at each of its ``fixed`` settings.
    """

    fit: Callable[..., Fitted]
    dial: Dial | None = None
    fixed: tuple[Options, ...] = ()
    code: tuple[str, ...] = ()

    def settings(self, count: int) -> list[Options]:
        along_dial = self.dial.settings(count) if self.dial else []
        return [*along_dial, *self.fixed]


def _unchanged(job: Job) -> Fitted:
    return Fitted(lambda rows: rows)


def _baseline(fit: Callable[..., baselines.Map], job: Job, **options: Any) -> Fitted:
    erase = fit(*(torch.from_numpy(part).to(job.device) for part in (job.rows.x, job.rows.s)), **options)
    return Fitted(lambda rows: erase(torch.from_numpy(rows).to(job.device)).cpu().numpy())


def _predicted_label(job: Job) -> Fitted:
    return _baseline(baselines.predicted_label, job._replace(rows=job.rows._replace(s=job.rows.y)))


def _echo_channel(job: Job, weight: float) -> Fitted:
    return _baseline(baselines.echo_autoencoder, job, weight=weight, steps=job.steps)


def _penalised(name: str, options: Options, job: Job, weight: float) -> Fitted:
    penalty = registry.penalty(name, **options).declare({"s": int(job.rows.s.max()) + 1})
    return _baseline(baselines.penalised_autoencoder, job, weight=weight, penalty=penalty, steps=job.steps)


def _penalty(name: str, weakest: float = 0.3, strongest: float = 300.0, **options: Any) -> Method:
    """The default weights suit no penalty in particular, so they span more than those of one that is known."""
    dial = Dial("weight", weakest, strongest)
    return Method(partial(_penalised, name, options), dial, code=registry.modules(name, "penalty"))


def _eraser(job: Job, limit: float, keep: bool = False) -> Fitted:
    eraser = load(ERASER)(limit=limit, seed=job.seed, device=job.device)
    eraser.fit(job.rows.x, job.rows.s, keep=job.rows.y if keep else None, groups=_groups(job.rows))
    return Fitted(eraser.transform, {"claimed_leak": eraser.audit_.advantage} if eraser.audit_ else {})


def _groups(rows: Embedded) -> np.ndarray | None:
    """None if each row is a group of its own."""
    return rows.groups if len(np.unique(rows.groups)) < len(rows.groups) else None


METHODS = {
    NO_PENALTY: Method(_unchanged, fixed=({},)),
    "eraser": Method(_eraser, Dial("limit", 0.2, 0.05), ({"limit": 0.05, "keep": True},), (ERASER,)),
    "leace": Method(partial(_baseline, baselines.leace), Dial("variance", 1.0, 0.25)),
    "inlp": Method(partial(_baseline, baselines.iterated_projection), Dial("rounds", 2, 32)),
    "probe-gradient": Method(partial(_baseline, baselines.probe_gradient), Dial("rounds", 8, 60)),
    "echo-channel": Method(_echo_channel, Dial("weight", 0.03, 0.2)),
    "adversary": _penalty("adversary", 0.3, 30.0),
    "auto": _penalty("auto", 0.5, 50.0),
    "chi2-mc": _penalty("chi2-mc", 1.0, 25.0),
    "hsic": _penalty("hsic", 10.0, 1000.0, normalize=True),
    "predicted-label": Method(_predicted_label, fixed=({},)),
}


def method(name: str) -> Method:
    """One of ``METHODS``, a user's transformers, or any other penalty."""
    if name in METHODS:
        return METHODS[name]
    settings = tuple({"setting": number} for number in range(len(own_transformers(name))))
    return Method(partial(_transformer, name), fixed=settings, code=(name,)) if settings else _penalty(name)


def own_transformers(name: str) -> list[Any]:
    """What a ``module:name`` holds, if that is a transformer, its class, or a list with one for each setting."""
    found = load_own(name) if ":" in name else []
    each = list(found) if isinstance(found, list | tuple) else [found]
    return each if all(hasattr(one, "fit") and hasattr(one, "transform") for one in each) else []


def _transformer(name: str, job: Job, setting: int) -> Fitted:
    found = own_transformers(name)[setting]
    transformer = found() if isinstance(found, type) else deepcopy(found)
    if getattr(transformer, "random_state", 0) is None:
        transformer.random_state = job.seed
    takes_groups = "groups" in inspect.signature(transformer.fit).parameters
    transformer.fit(job.rows.x, job.rows.s, **({"groups": _groups(job.rows)} if takes_groups else {}))
    return Fitted(transformer.transform)
