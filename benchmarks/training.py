"""The cost of one training step: update, forward and backward."""

import torch

import depbench
from depbench.estimators import registry

from .common import OnCpuTime, enrolled, require


class Penalties(OnCpuTime):
    params = (enrolled("penalty"), (100, 1000))
    param_names = ("penalty", "batch")

    def setup(self, name, batch):
        require(name, registry.PENALTIES)
        torch.manual_seed(0)
        self.representation = torch.randn(batch, requires_grad=True)
        self.s = self.representation + torch.randn(batch) > 0
        self.z = torch.rand(batch) < 0.3
        self.penalty = depbench.penalty(name)

    def time_step(self, name, batch):
        self.penalty.update(self.representation, self.s, z=self.z)
        self.penalty(self.representation, self.s, z=self.z).backward()


class WidePenalties(Penalties):
    """On a representation of 64 columns."""

    params = (("chi2-mc", "hsic"), (512,))
    columns = 64

    def setup(self, name, batch):
        torch.manual_seed(0)
        self.representation = torch.randn(batch, self.columns, requires_grad=True)
        self.s = self.representation[:, 0] + torch.randn(batch) > 0
        self.z = None
        self.penalty = depbench.penalty(name)


class EmbeddingPenalties(WidePenalties):
    """On as many columns as a sentence embedding has."""

    params = (("auto", "adversary"), (256,))
    columns = 384


class Loops(OnCpuTime):
    """A score against a group, given the label, at batch 256. All but "eager" declare levels and do not validate."""

    params = (enrolled("penalty"), ("eager", "declared", "weighted", "compiled"))
    param_names = ("penalty", "mode")
    timeout = 300  # Compiling is part of the setup.

    def setup(self, name, mode):
        require(name, registry.PENALTIES)
        torch.manual_seed(0)
        self.representation = torch.rand(256, requires_grad=True)
        self.s = (self.representation + torch.randn(256) > 1).long()
        self.others = {"z": (torch.rand(256) < 0.5).long()}
        self.penalty = depbench.penalty(name) if mode == "eager" else _declared(name)
        if mode == "weighted":
            self.others["weight"] = torch.rand(256)
        if mode == "compiled":
            _compile(self.penalty)
        for _ in range(3):  # The first shapes the penalty's model, and the second may compile for that shape.
            self.time_step(name, mode)

    def time_step(self, name, mode):
        self.penalty.update(self.representation, self.s, **self.others)
        self.penalty(self.representation, self.s, **self.others).backward()


def _declared(name):
    penalty = depbench.penalty(name, levels={"s": 2, "z": 2})
    penalty.validate = False
    return penalty


def _compile(penalty):
    if not penalty.has_fixed_shapes:
        raise NotImplementedError("It does not compile whole.")
    penalty.compile(fullgraph=True)
    if penalty.has_model:
        penalty.update = torch.compile(penalty.update, fullgraph=True)


class ScalarDcor(OnCpuTime):
    """A method that is quadratic in the rows takes a hundred times longer on the larger batch."""

    params = ((1000, 10_000), ("group", "quantity"))
    param_names = ("batch", "s")

    def setup(self, batch, s):
        torch.manual_seed(0)
        self.representation = torch.randn(batch, requires_grad=True)
        self.s = self.representation.detach() + torch.randn(batch)
        if s == "group":
            self.s = self.s > 0
        self.penalty = depbench.penalty("dcor")

    def time_step(self, batch, s):
        self.penalty(self.representation, self.s).backward()


class Echo(OnCpuTime):
    def setup(self):
        self.f = torch.zeros(256, 64, requires_grad=True)
        self.log_s = torch.full((256, 64), -0.5, requires_grad=True)
        self.channel = depbench.EchoChannel()

    def time_channel(self):
        representation, rate = self.channel(self.f, self.log_s)
        (representation.sum() + rate.sum()).backward()
