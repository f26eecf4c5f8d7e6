"""Each pipeline's training under other names of a device, without float64, and from a released checkpoint."""

import gzip
import json
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from depbench.downstream.data import digits, tabular
from depbench.downstream.diva import trainer as diva
from depbench.downstream.diva.model import PrintedChi2
from depbench.downstream.diva.networks import LATENT_WIDTH
from depbench.downstream.dsf import trainer as dsf
from depbench.downstream.fairness.recipes import Schedule
from depbench.downstream.fairness.splits import make_split
from depbench.downstream.fairness.training import Fold, Stack
from depbench.downstream.training import seeded
from depbench.suites.diva.runners import noise_domains

small_digits = cache(digits.small_digits)
DSF_BUDGET = dsf.Budget("light", 2, 16, 0.01, 0.05)


def train_fairness(device):
    split = make_split(tabular.load("generated"), "generated", 0, 0.3)
    stack = Stack([Fold(split, 0)], None, [0.0], Schedule("odds", 2000, 1), 0.5, device)
    stack.run()
    return stack.outputs(list(stack.rule.kept), 0, split.test)


def train_dsf(device):
    digits._source_table.cache_clear()  # Or only the first step of the process would make it.
    data = small_digits(0)
    model = dsf.build("dsf-c", {"weight": 0.1, "gamma": 0.1}, data, DSF_BUDGET, 0)
    dsf.train(model, data, DSF_BUDGET, 0, device)
    return model.head.linear.weight.detach().numpy()


def train_diva(device):
    data = noise_domains("rotated-digits", "light", 8)
    budget = diva.Budget("light", 1, 1, 9, 2000.0, 4200.0, batch=8)
    run = diva.build(data, budget, 0, penalty=lambda: PrintedChi2(LATENT_WIDTH, 16), weight=1.0)
    diva.Trainer(run, data, budget, 0, device).train()
    return run.curves.numpy()


class Float64Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.makers = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(result)):
            self.makers.add(str(function))
        return result


@pytest.mark.parametrize("train", [train_fairness, train_dsf, train_diva])
def test_training_is_the_same_on_cpu_0_and_makes_no_float64(train):
    expected = train("cpu")
    with Float64Watch() as watch:
        found = train("cpu:0")
    assert not watch.makers
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(("device", "index"), [("cuda:1", 1), ("cuda:0", 0), ("cuda", 2)])
def test_only_the_named_gpu_is_seeded_and_restored(device, index, monkeypatch):
    """On three stand-in GPUs, of which the last is the current one."""
    generators = [torch.Generator().manual_seed(1) for _ in range(3)]
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda number: generators[number].get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, number: generators[number].set_state(state))
    with seeded(7, device):
        assert [generator.initial_seed() == 7 for generator in generators] == [n == index for n in range(3)]
    assert [generator.initial_seed() for generator in generators] == [1, 1, 1]


def layouts():
    """For each model, what a checkpoint must match: its state's names and shapes, and the order of its weights."""
    settings = {"none": {}, "dsf-e": {"weight": 1}, "vfae": {"weight": 1}, "cai": {"weight": 1, "adversary_steps": 1}}
    settings |= {name: {"weight": 1, "gamma": 1} for name in ("dsf-c", "cvib")}
    settings["uai"] = {"weight": 1, "adversary_steps": 1, "fresh_batches": False}
    models = {}
    for style in ("light", "paper"):
        for method, own in settings.items():
            models[f"{method} {style}"] = dsf.build(method, own, small_digits(0), dsf.Budget(style, 1, 8, 1, 0), 0)
        for task in ("rotated-mnist", "malaria"):
            data, budget = noise_domains(task, style, 4), diva.Budget(style, 1, 1, 1, 1.0, 1.0)
            models[f"{task} {style}"] = diva.build(data, budget, 0, penalty=lambda: PrintedChi2(LATENT_WIDTH, 8))
    return {
        name: {
            "state": {key: list(value.shape) for key, value in model.state_dict().items()},
            "order": [key for key, _ in model.named_parameters()],
        }
        for name, model in models.items()
    }


def test_the_models_keep_the_layout_of_checkpoint_format_1(root):
    """Never regenerate the fixture: it is what the release's models were."""
    assert layouts() == json.loads(gzip.decompress((root / "tests/fixtures/pipeline-layouts-1.json.gz").read_bytes()))
