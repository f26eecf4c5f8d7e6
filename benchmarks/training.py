"""The cost of one training step: update, forward and backward."""

import torch

import depbench

from .common import OnCpuTime, enrolled, require


class Penalties(OnCpuTime):
    params = (enrolled("PENALTIES"), (100, 1000))
    param_names = ("penalty", "batch")

    def setup(self, name, batch):
        require(name, "PENALTIES")
        torch.manual_seed(0)
        self.code = torch.randn(batch, requires_grad=True)
        self.s, self.z = self.code + torch.randn(batch) > 0, torch.rand(batch) < 0.3
        self.penalty = depbench.penalty(name)

    def time_step(self, name, batch):
        self.penalty.update(self.code, self.s, z=self.z)
        self.penalty(self.code, self.s, z=self.z).backward()


class Echo(OnCpuTime):
    def setup(self):
        self.f, self.log_s = torch.zeros(256, 64, requires_grad=True), torch.full((256, 64), -0.5, requires_grad=True)
        self.channel = depbench.EchoChannel()

    def time_channel(self):
        code, rate = self.channel(self.f, self.log_s)
        (code.sum() + rate.sum()).backward()
