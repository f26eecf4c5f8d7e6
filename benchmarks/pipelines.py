"""Training steps of each pipeline, with the networks of its cpu preset, on data that needs no download.

The pipelines are not public, so each is imported in ``setup``: on a commit without it, only its own benchmarks fail.
"""

import sys
from dataclasses import replace

import torch

import depbench

from .common import OnCpuTime

# asv's fork server can import these once for all cases. They take seconds, which listing the benchmarks need not pay.
if "run_server" in sys.argv:
    import sklearn.datasets  # noqa: F401
    import torch._dynamo  # The first optimiser would.

PENALTIES = ("none", "chi2-mc", "hsic")


class Fairness(OnCpuTime):
    """At batch 100, for one network and for a stack of 200."""

    params = (PENALTIES, (1, 200))
    param_names = ("penalty", "networks")

    def setup(self, name, networks):
        from depbench.downstream.data.tabular import load
        from depbench.downstream.fairness.recipes import Schedule
        from depbench.downstream.fairness.splits import Part, Split, make_split
        from depbench.downstream.fairness.training import Fold, Stack

        # One batch of rows, so that the warm-up costs little beside the steps.
        rows = make_split(load("generated"), "generated", 0, 0.3).train
        part = Part(rows.features[:100], rows.target[:100], rows.sensitive[:100], rows.rows[:100])
        folds = [Fold(Split(part, part, part), seed) for seed in range(networks)]
        make_penalty = None if name == "none" else lambda: depbench.penalty(name)
        self.make_stack = lambda: Stack(folds, make_penalty, [1.0], Schedule("odds", 100, rounds=1))
        self.time_round(name, networks)

    def time_round(self, name, networks):
        """20 steps of the predictor, and 5 of the penalty's model."""
        self.make_stack().run()

    def track_network_step(self, name, networks):
        stack = self.make_stack()
        stack.run()
        return stack.seconds_per_step

    track_network_step.unit = "seconds"


class Dsf(OnCpuTime):
    params = ("none", "dsf-e", "dsf-c", "dsf-h", "dsf-chi2")
    param_names = ("method",)

    def setup(self, method):
        from depbench.downstream.data.digits import small_digits
        from depbench.downstream.dsf.trainer import Budget, build, train

        settings = {} if method == "none" else {"weight": 0.01} | ({} if method == "dsf-e" else {"gamma": 0.01})
        if name := {"dsf-h": "hsic", "dsf-chi2": "chi2-mc"}.get(method):
            settings["penalty"] = depbench.penalty(name)
        self.train, self.data, self.budget = train, small_digits(0), Budget("light", 10, 256, 0.01, 0.05)
        self.model = build(method, settings, self.data, self.budget, 0)
        train(self.model, self.data, replace(self.budget, steps=1), 0)

    def time_ten_steps(self, method):
        self.train(self.model, self.data, self.budget, 0)


class Diva(OnCpuTime):
    params = PENALTIES
    param_names = ("penalty",)

    def setup(self, name):
        from depbench.downstream.data.domains import rotated_digits
        from depbench.downstream.diva.trainer import Budget, Trainer, build

        torch.manual_seed(0)
        data, budget = rotated_digits(0), Budget("light", 10, 2, 10, 2000.0, 3500.0)
        penalty = None if name == "none" else lambda: depbench.penalty(name)
        self.trainer = Trainer(build(data, budget, 0, penalty=penalty, weight=1.0), data, budget, 0)
        for number in range(2):  # The penalty then has a batch of each kind.
            self.trainer.step(number)

    def time_step(self, name):
        self.trainer.step(2)
