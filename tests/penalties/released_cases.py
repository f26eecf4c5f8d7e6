"""The calls whose results ``fixtures/penalties-1.pt`` holds. Release 4737c6a wrote it: never change either."""

import itertools
import zlib
from typing import NamedTuple

import numpy as np
import torch

FORMS = {
    "hsic": ("hsic", {}),
    "hsic-biased": ("hsic", {"unbiased": False, "strata": "uniform"}),
    "hsic-normalised": ("hsic", {"normalize": True}),
    "hsic-fixed": ("hsic", {"bandwidth": 0.7}),
    "chi2-mc": ("chi2-mc", {}),
    "chi2-mc-debiased": ("chi2-mc", {"debias": True}),
    "chi2-mc-paper": ("chi2-mc", {"model": "linear", "refit_stale": False, "memory": 500, "strata": "uniform"}),
    "chi2-quad": ("chi2-quad", {}),
    "chi2-kde": ("chi2-kde", {}),
    "chi2-kde-mary": ("chi2-kde", {"variant": "mary"}),
    "echo": ("echo", {}),
    "cca": ("cca", {}),
    "dcor": ("dcor", {}),
    "dcor-biased": ("dcor", {"unbiased": False}),
    **{name: (name, {}) for name in ("mine", "nwj", "infonce", "smile", "club")},
}
NEURAL = ("mine", "nwj", "infonce", "smile", "club")
LEVELS_OF_S = {"binary": 2, "classes": 4, "pairs": [2, 3], "scalar": None, "vector": None}
LEVELS_OF_Z = {"none": None, "labels": 3, "quantity": None}


class Case(NamedTuple):
    form: str
    code: str  # "scalar", "vector", "labels", or "outlier": a vector with one absurd value
    s: str
    z: str
    rows: int
    updates: int

    @property
    def key(self):
        return " ".join(map(str, self))

    @property
    def levels(self):
        return {"s": LEVELS_OF_S[self.s], "z": LEVELS_OF_Z[self.z]}

    def batch(self, number, dtype=torch.float64):
        """Class 2 of s never occurs, and level 2 of z is rare, so that it often lacks a group or rows."""
        r = np.random.default_rng([zlib.crc32(self.key.encode()), number])
        hidden, noise, condition = r.normal(size=(3, self.rows, 6))
        noisy = hidden[:, 0] + 0.8 * noise[:, 0] + 0.5 * condition[:, 0]
        outlier = hidden[:, :3].copy()
        outlier[5, 0] = 1e6
        codes = {"scalar": hidden[:, 0], "vector": 3 * hidden + 1, "labels": hidden[:, 0] > 0, "outlier": outlier}
        sides = {
            "binary": noisy > 0.3,
            "classes": np.array([3, 0, 1])[np.digitize(noisy, [-0.5, 0.7])],
            "pairs": np.stack([noisy > 0, np.digitize(noise[:, 1], [-0.5, 0.5])], 1),
            "scalar": noisy,
            "vector": np.stack([noisy, noise[:, 1]], 1),
        }
        conditions = {"labels": np.digitize(condition[:, 0], [0.2, 1.5]), "quantity": condition[:, 0]}
        arrays = [codes[self.code], sides[self.s]] + ([] if self.z == "none" else [conditions[self.z]])
        tensors = [torch.tensor(array) for array in arrays]
        return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def cases(form):
    sizes = itertools.cycle([(40, 0), (150, 3), (300, 1), (40, 2), (150, 0), (90, 1), (600, 1)])
    kinds = itertools.product(("scalar", "vector", "labels", "outlier"), LEVELS_OF_S, LEVELS_OF_Z)
    every = [Case(form, *kind, *size) for kind, size in zip(kinds, sizes, strict=False)]
    return every[::4] if form in NEURAL else every


def summary(case, call, dtype=torch.float64):
    """The value, then the gradient's length and two projections of it, of ``call(code, s[, z])`` on batch 0."""
    batch = case.batch(0, dtype)
    leaves = [side.requires_grad_() for side in batch[:2] if side.is_floating_point()]
    value = call(*batch)
    slopes = torch.autograd.grad(value, leaves, materialize_grads=True) if leaves else [torch.zeros(1)]
    gradient = torch.cat([slope.flatten() for slope in slopes]).double()
    directions = torch.tensor(np.random.default_rng(0).normal(size=(2, len(gradient))))
    return torch.cat([value.detach().double().reshape(1), gradient.norm()[None], directions @ gradient])


# ``fixtures/penalties-2.pt`` holds, for each of these, release ebe7dd9's ``trained`` state and ``resumed`` values.
STATES = {
    "auto": ("auto", {}, 2),
    "auto, never updated": ("auto", {}, 0),
    "auto, both kinds": ("auto", {"levels": {"s": [2, None], "z": 2}}, 2),
    "auto, stacked": ("auto", {"levels": {"s": 2, "z": 2}, "stack": 2}, 2),
    "chi2-mc, white": ("chi2-mc", {"whiten": True}, 2),
    "chi2-mc, stacked": ("chi2-mc", {"levels": {"s": 2, "z": 2}, "stack": 2}, 2),
    "club, white": ("club", {"whiten": True}, 2),
}


def state_batch(options, number):
    r = np.random.default_rng(number)
    code, noise, z = torch.tensor(r.normal(size=(3, options.get("stack", 1), 80)), dtype=torch.float32).squeeze(1)
    s = code + noise > 0
    if isinstance(options.get("levels", {}).get("s"), list):
        s = torch.stack([s, noise], -1)
    return code, s, z > 0


def trained(penalty, options, updates):
    for number in range(updates):
        penalty.update(*state_batch(options, number))
    penalty(*state_batch(options, 10))
    return penalty


def resumed(penalty, options):
    """The values before and after one more update."""
    before = penalty(*state_batch(options, 11))
    penalty.update(*state_batch(options, 12))
    return torch.stack([before, penalty(*state_batch(options, 13))])


# ``fixtures/penalties-3.pt`` holds the same for these, after 25 wide batches; and ebe7dd9's auto after three.
WIDE_STATES = {"auto": {}, "adversary": {"hidden": 8}}


def wide_batch(number):
    r = np.random.default_rng(number)
    s = torch.tensor(r.random(160) < 0.5)
    return torch.tensor(r.normal(size=(160, 65)), dtype=torch.float32) + 2 * s[:, None], s


def resumed_wide(penalty):
    before = penalty(*wide_batch(100))
    penalty.update(*wide_batch(101))
    return torch.stack([before, penalty(*wide_batch(102))])
