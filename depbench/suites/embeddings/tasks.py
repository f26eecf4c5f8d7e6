"""The tasks of ``embeddings``: pretrained embeddings, the ``erasure`` suite's representations, and a user's own."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from sklearn.decomposition import PCA

from depbench.core.errors import InputError
from depbench.core.plugins import load_own
from depbench.core.randomness import derive_seed
from depbench.downstream.embeddings import datasets
from depbench.downstream.embeddings.datasets import Embedded, numbered
from depbench.downstream.embeddings.protocol import Sets, three_sets
from depbench.suites.erasure.problems import REAL_TASKS, real_problem
from depbench.tasks.pairs import ClassPairs

_MIN_GROUPS = 100  # Then 30 train the probes, and 6 of those tune them.


def is_pretrained(task: str) -> bool:
    return task.partition("@")[0] in datasets.DATASETS


def origin(task: str) -> str:
    """Whether a built-in method may have been developed on it."""
    if ":" in task:
        return "own"
    return "held-out" if task.partition("@")[0] in datasets.HELD_OUT else "development"


def split_task(task: str, repeat: int) -> tuple[Embedded, Sets]:
    """The rows of a task, and the three sets of this repeat. They do not depend on the method."""
    if task in REAL_TASKS:
        return _trained_representation(task, repeat)
    data = own_task(task) if ":" in task else datasets.load(task)
    return data, three_sets(data.groups, derive_seed(task, repeat))


def _trained_representation(task: str, repeat: int) -> tuple[Embedded, Sets]:
    """A classifier's hidden layer. Its own training rows fit the map, so the probes' rows are new to both."""
    problem = real_problem(task, repeat)
    parts = (problem.train, problem.validation.natural, problem.test.natural)
    x, s, y = (torch.cat([getattr(rows, name) for rows in parts]).numpy() for name in ("x", "s", "y"))
    rows = np.arange(len(x))
    fit, probe, score = np.split(rows, np.cumsum([len(part.x) for part in parts[:2]]))
    fit = np.random.default_rng(derive_seed(task, repeat)).permutation(fit)
    return Embedded(x, s, y, rows, problem.checksum), Sets(fit, probe, score)


@lru_cache(maxsize=1)
def own_task(path: str) -> Embedded:
    """From a user's function, which returns ``(x, s, y)`` or ``(x, s, y, groups)``."""
    function = load_own(path)
    try:
        x, *labels = function()
        x = np.asarray(x, dtype=np.float32)
    except Exception as error:  # Whatever a user's function raises is bad input, not a fault here.
        raise InputError(f"{path}() must return (x, s, y), and gave {type(error).__name__}: {error}") from error
    if x.ndim != 2 or not np.isfinite(x).all():
        raise InputError(f"{path}: x must be a matrix of finite numbers, with a row for each embedding.")
    if len(labels) not in (2, 3) or any(np.shape(column) != (len(x),) for column in labels):
        raise InputError(f"{path}() must return (x, s, y) or (x, s, y, groups), with one label for each row of x.")

    s, y, groups = [numbered(column) for column in (*labels, np.arange(len(x)))][:3]
    if min(s.min(), y.min(), groups.min()) < 0:
        raise InputError(f"{path}: a label or a group is missing. Leave those rows out.")
    if groups.max() + 1 < _MIN_GROUPS:
        raise InputError(f"{path} has {groups.max() + 1} independent rows or groups, and needs {_MIN_GROUPS}.")
    for name, codes in (("s", s), ("y", y)):
        if not 1 <= codes.max() < len(x) // 10:
            raise InputError(
                f"{path}: {name} must be categorical, with two classes or more and ten rows a class on average. "
                "Cut a continuous variable into bands."
            )
    digest = hashlib.sha256(b"".join(part.tobytes() for part in (x, s, y, groups)))
    return Embedded(x, s, y, groups, digest.hexdigest()[:16])


@lru_cache(maxsize=4)
def class_pairs(dataset: str, columns: int, flip: float) -> ClassPairs:
    """Pairs of rows with the same y, as their leading principal components. Each group gives one row."""
    data = datasets.load(dataset)
    _, rows = np.unique(data.groups, return_index=True)
    components = PCA(columns, svd_solver="full").fit_transform(data.x[rows])
    return ClassPairs(components, data.y[rows], flip, checksum=data.checksum)
