"""Penalties inside a model, in real trainers: weight averaging, half precision, accumulation, Lightning and DDP."""

import copy
import io
from datetime import timedelta

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from torch import distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader, TensorDataset

import depbench

from .batches import EVERY, assert_same_step, step, width_for

NAMES = ("auto", "adversary", *EVERY)
pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightning", "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"
)


def rows(count=64, groups=3):
    """Features, the label, s and z."""
    s = torch.randint(groups, (count,))
    x = torch.randn(count, 2) + s[:, None]
    return x, (x.sum(1) > 2).float(), s, torch.randint(2, (count,))


class Model(lightning.LightningModule):
    """A logistic regression that holds an undeclared penalty and a budget, one of each for every name."""

    def __init__(self, names=NAMES):
        super().__init__()
        self.linear = nn.Linear(2, 1)
        self.penalties = nn.ModuleList(depbench.penalty(name) for name in names)
        self.budgets = nn.ModuleList(depbench.Budget(depbench.penalty(name), 0.02) for name in names)

    def forward(self, x, y, s, z):
        logit = self.linear(x)[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logit, y)
        for penalty, budget in zip(self.penalties, self.budgets, strict=True):
            penalty.update(logit, s, z)
            loss = loss + penalty(logit, s, z) + budget(logit.sigmoid(), s)
        return loss

    def training_step(self, batch):
        return self(*batch)

    def validation_step(self, batch):
        assert self(*batch).isfinite()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def learned(self):
        return {key: part.clone() for key, part in self.state_dict().items() if not key.endswith("_counts")}


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(*batch)
    loss.backward()
    optimizer.step()
    assert loss.isfinite()


@pytest.mark.parametrize("use_buffers", [False, True])
def test_weight_averages_from_before_and_after_the_first_batch(use_buffers):
    model = Model()
    optimizer = model.configure_optimizers()
    averages = []
    for groups in (2, 3, 4):  # A new group arrives in every batch.
        if len(averages) < 4:
            for rule in (None, get_ema_multi_avg_fn(0.9)):
                averages.append(AveragedModel(model, multi_avg_fn=rule, use_buffers=use_buffers))
        train_step(model, optimizer, rows(groups=groups))
        for average in averages:
            average.update_parameters(model)
    for average in averages[1:3]:
        restored = Model()
        restored.load_state_dict(average.module.state_dict())
        batch = rows(groups=4)
        with torch.no_grad():
            assert average.eval()(*batch) == restored.eval()(*batch)


def fit(model, folder, epochs, checkpoint=None, **options):
    torch.manual_seed(1)
    data = DataLoader(TensorDataset(*rows(128)), 64)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, default_root_dir=folder, enable_checkpointing=False, **quiet, **options
    )
    trainer.fit(model, data, data, ckpt_path=checkpoint)
    return trainer


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"precision": "bf16-true", "callbacks": EMAWeightAveraging(decay=0.9)},
        lambda: {"precision": "bf16-mixed", "callbacks": StochasticWeightAveraging(0.01, 1), "limit_val_batches": 0},
    ],
    ids=["ema", "swa"],
)
def test_lightning_averages_weights_in_half_precision(options, tmp_path):
    model = Model()
    fit(model, tmp_path, 2, **options())
    for key, part in model.state_dict().items():
        assert not part.isnan().any() and (key.startswith("linear") or part.dtype != torch.bfloat16), key


def test_lightning_validates_without_a_trace_and_resumes_exactly(tmp_path):
    """With no decay, the average is the model. Its copy of each penalty is still that from before training."""
    whole = Model(["auto", "chi2-mc", "infonce"])
    halted, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    fit(whole, tmp_path, 2, limit_val_batches=0)
    fit(halted, tmp_path, 1, callbacks=EMAWeightAveraging(decay=0.0)).save_checkpoint(tmp_path / "last.ckpt")
    fit(resumed, tmp_path, 2, tmp_path / "last.ckpt", callbacks=EMAWeightAveraging(decay=0.0))
    torch.testing.assert_close(resumed.learned(), whole.learned(), rtol=1e-5, atol=1e-6)


def rank_of_two(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=300), 2, rank)
    torch.manual_seed(rank)
    model = Model()
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = model.configure_optimizers()
    for groups in [(3, 2), (1, 4), (3, 3)]:  # The ranks meet other groups, and one batch has a single group.
        train_step(parallel, optimizer, rows(groups=groups[rank]))
    torch.save((model.linear.weight.detach(), [budget.weight for budget in model.budgets]), folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_that_meet_other_groups_train_one_model(tmp_path, monkeypatch, root):
    monkeypatch.syspath_prepend(root)
    torch.multiprocessing.spawn(rank_of_two, (tmp_path,), 2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first[0], second[0]) and first[1] == second[1]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_cast_autocast_and_a_default_of_half_precision_change_nothing(name, dtype, is_masked, request):
    """Lightning's true half precision casts the module, and makes that the default dtype."""
    if is_masked:
        request.getfixturevalue("blind")
    levels = {"s": [3, None], "z": 2} if is_masked else None
    plain, cast = (depbench.penalty(name, levels=levels, whiten=is_masked) for _ in range(2))
    for _ in range(2):
        x, _, s, z = rows()
        batch = (x[:, : width_for(name)].to(dtype), torch.stack([s, x[:, 1]], 1) if is_masked else s, z)
        expected = step(plain, *batch)
        torch.set_default_dtype(dtype)
        try:
            with torch.autocast("cpu", dtype):
                code = batch[0].requires_grad_()
                cast.to(dtype).update(*batch)
                value = cast(*batch)
        finally:
            torch.set_default_dtype(torch.float32)
        assert_same_step((value, torch.autograd.grad(value, code)[0]), expected, 5e-3)


def test_accumulated_batches_warm_auto_up_and_grow_its_multiplier_as_whole_ones_do():
    states = []
    for parts in (1, 4):
        penalty = depbench.penalty("auto")
        optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(()))])
        for number in range(8):
            x, _, s, _ = rows(512)
            for batch in zip(x.chunk(parts), s.chunk(parts), strict=True):
                penalty.update(*batch)
            optimizer.step()
            if number == 1:  # By now it knows the count, and a resumed run still does.
                start = copy.deepcopy(penalty.state_dict())
                penalty = depbench.penalty("auto")
                penalty.load_state_dict(start)
        states.append([penalty.state_dict()[key] - start[key] for key in ("_steps", "_past_moments")])
    assert states[0][0] == states[1][0] == 6
    assert states[1][1].norm().item() == pytest.approx(states[0][1].norm().item(), rel=0.1)


class OnDevice(torch.Tensor):
    """It claims to be on the meta device, and yet has values, as a tensor on a GPU does."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(cls, held.shape, held.stride(), dtype=held.dtype, device="meta")
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError

    def tolist(self):
        return self.held.tolist()

    def new_tensor(self, data):
        return OnDevice(self.held.new_tensor(data))


class SecondDevice(TorchDispatchMode):
    """Runs ``OnDevice`` tensors on the CPU, and refuses an operator that mixes them with the CPU's own."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_on_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
        assert not (is_on_device and any(tensor.is_cpu and tensor.ndim for tensor in tensors)), operator
        if kwargs.get("device") is not None:
            is_on_device = kwargs["device"].type == "meta"
            kwargs["device"] = torch.device("cpu")
        held_args, held_kwargs = tree_map(lambda leaf: getattr(leaf, "held", leaf), (args, kwargs))
        result = operator(*held_args, **held_kwargs)
        if not is_on_device:
            return result
        return tree_map(lambda leaf: OnDevice(leaf) if isinstance(leaf, torch.Tensor) else leaf, result)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("starts_with_update", [False, True])
def test_a_resumed_penalty_follows_its_batches_to_their_device(name, starts_with_update):
    first, resumed = (depbench.penalty(name, whiten=True) for _ in range(2))
    x, _, s, z = rows()
    first.update(x[:, : width_for(name)], s.clamp(max=1), z)
    saved = io.BytesIO()
    torch.save(first.state_dict(), saved)
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))

    def value(penalty, device):
        batch = [side.to(device) for side in (x[:, : width_for(name)], s, z)]
        if starts_with_update:
            penalty.update(*batch)
        return penalty(*batch).item()

    expected = value(first, "cpu")
    with SecondDevice():
        assert value(resumed, "meta") == pytest.approx(expected, rel=1e-3)
