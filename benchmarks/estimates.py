"""Time, memory and error of ``estimate``. asv takes lower as better, so errors are tracked as absolute."""

from itertools import count
from statistics import fmean

import depbench
from depbench.estimators import registry

from .common import OnCpuTime, enrolled, require


def absolute_error(task, result) -> float:
    return abs(result.value - task.truth(result.measure, bandwidth=1.0))


class FromSamples(OnCpuTime):
    params = (enrolled("number"), ("gaussian", "cross"))
    param_names = ("estimator", "task")
    timeout = 180

    def setup(self, name, task):
        require(name, registry.ESTIMATORS)
        self.task = depbench.task(task, rho=0.7)
        self.data = self.task.sample(5000, seed=0)
        self.options = dict(registry.traits(name).scored_options)
        if hasattr(registry.estimator(name), "second_opinion"):  # The next class tracks that.
            self.options["second_opinion"] = False

    def time_estimate(self, name, task):
        return depbench.estimate(name, *self.data, **self.options)

    def peakmem_estimate(self, name, task):
        depbench.estimate(name, *self.data, **self.options)

    def track_absolute_error(self, name, task):
        """The mean over five samples: on one, a bias may cancel the noise and pass for a gain."""
        results = [depbench.estimate(name, *self.task.sample(5000, seed=seed), **self.options) for seed in range(5)]
        try:
            return fmean(absolute_error(self.task, result) for result in results)
        except depbench.InputError:
            return float("nan")  # The task knows no truth for this measure.

    track_absolute_error.unit = "absolute error"


class SecondOpinion(OnCpuTime):
    """The check that an estimator's result gets by default. It is remembered, so each call has another seed."""

    def setup(self):
        self.data = depbench.task("gaussian", dim=5).sample(5000, seed=0)
        self.seeds = count()

    def time_cca(self):
        depbench.estimate("cca", *self.data, seed=next(self.seeds))


class KnownConditionals(OnCpuTime):
    params = (("adaptive", "marginal"), (1, 10))
    param_names = ("proposal", "dim")

    def setup(self, proposal, dim):
        self.task = depbench.task("gaussian", dim=dim, rho=0.9)

    def time_chi2_mc(self, proposal, dim):
        depbench.estimate("chi2-mc", self.task, proposal=proposal)

    def track_absolute_error(self, proposal, dim):
        results = (depbench.estimate("chi2-mc", self.task, proposal=proposal, seed=seed) for seed in range(10))
        return fmean(absolute_error(self.task, result) for result in results)

    track_absolute_error.unit = "absolute error"


class LargeHsic(OnCpuTime):
    params = ("20000x10", "1000000x1")
    param_names = ("shape",)

    def setup(self, shape):
        rows, dim = map(int, shape.split("x"))
        self.data = depbench.task("gaussian", dim=dim).sample(rows, seed=0)

    def time_hsic(self, shape):
        depbench.estimate("hsic", *self.data)

    def peakmem_hsic(self, shape):
        depbench.estimate("hsic", *self.data)
