"""Time, memory and error of ``estimate``. asv takes lower as better, so errors are tracked as absolute."""

import depbench


def relative_error(name: str, task, *data, **options) -> float:
    result = depbench.estimate(name, *(data or (task,)), **options)
    return abs(result.value / task.truth(result.measure, bandwidth=1.0) - 1)


class FromSamples:
    params = (("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic"), ("gaussian", "cross"))
    param_names = ("estimator", "task")

    def setup(self, name, task):
        self.task = depbench.task(task, rho=0.7)
        self.data = self.task.sample(5000, seed=0)
        self.options = {"bandwidth": 1.0} if name == "hsic" else {}

    def time_estimate(self, name, task):
        depbench.estimate(name, *self.data, **self.options)

    def track_relative_error(self, name, task):
        return relative_error(name, self.task, *self.data, **self.options)


class KnownConditionals:
    params = (("adaptive", "marginal"), (1, 10))
    param_names = ("proposal", "dim")

    def setup(self, proposal, dim):
        self.task = depbench.task("gaussian", dim=dim, rho=0.9)

    def time_chi2_mc(self, proposal, dim):
        depbench.estimate("chi2-mc", self.task, proposal=proposal)

    def track_relative_error(self, proposal, dim):
        return sum(relative_error("chi2-mc", self.task, proposal=proposal, seed=seed) for seed in range(10)) / 10


class LargeHsic:
    params = ("20000x10", "1000000x1")
    param_names = ("shape",)

    def setup(self, shape):
        rows, dim = map(int, shape.split("x"))
        self.data = depbench.task("gaussian", dim=dim).sample(rows, seed=0)

    def time_hsic(self, shape):
        depbench.estimate("hsic", *self.data)

    def peakmem_hsic(self, shape):
        depbench.estimate("hsic", *self.data)
