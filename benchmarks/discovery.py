"""Time and wrong edges of causal-learn's PC, with ``auto`` and with RCIT."""

from importlib import import_module

from .common import OnCpuTime


class Pc(OnCpuTime):
    """A development graph with nonlinear mechanisms. The small case only shows that the benchmark runs."""

    params = (("depbench", "rcit"), ("200x4", "1000x8"))
    param_names = ("test", "shape")
    timeout = 600
    number = 1
    repeat = (1, 3, 60.0)
    warmup_time = 0

    def setup(self, test: str, shape: str) -> None:
        try:
            import_module("depbench.integrations.causallearn").register()
            self.discovery = import_module("depbench.suites.tests.discovery")
        except ImportError as error:
            raise NotImplementedError("It takes causal-learn, and a commit with its adapter.") from error
        rows, variables = map(int, shape.split("x"))
        self.table, self.edges = self.discovery.GRAPHS["graph-additive"].sample(0, rows, variables)
        self.discovery.run_pc(self.table.iloc[:100, :3], test, 0.01, 0)  # A first search loads libraries.

    def time_search(self, test: str, shape: str) -> None:
        self.discovery.run_pc(self.table, test, 0.01, 0)

    def track_wrong_edges(self, test: str, shape: str) -> int:
        found = self.discovery.run_pc(self.table, test, 0.01, 0)
        return int(self.discovery.compare(found, self.edges)["wrong_edges"])
