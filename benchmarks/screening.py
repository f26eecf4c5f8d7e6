"""Time of ``screen``, beside scikit-learn's ranking, and of checking wide input."""

import numpy as np
import pandas as pd
from sklearn.feature_selection import mutual_info_regression

import depbench
from depbench.core.inputs import check_samples

from .common import OnCpuTime


class Screen(OnCpuTime):
    """5,000 rows of 200 columns, four of which bear on the target."""

    timeout = 180

    def setup(self) -> None:
        if not hasattr(depbench, "screen"):
            raise NotImplementedError("This commit has no screen.")  # asv's way to skip.
        random = np.random.default_rng(0)
        self.columns = pd.DataFrame(random.normal(size=(5000, 200))).add_prefix("c")
        linear, bent, spread, periodic = self.columns.to_numpy().T[:4]
        noise = np.exp(0.3 * spread) * random.normal(size=5000)
        self.target = 0.2 * linear + 0.2 * bent**2 + 0.3 * np.sin(5 * periodic) + noise
        self.frame = self.columns.assign(target=self.target)

    def time_against_a_target(self) -> None:
        depbench.screen(self.frame, "target", progress=False)

    def time_given_a_column(self) -> None:
        depbench.screen(self.frame, "target", given="c0", progress=False)

    def time_every_pair(self) -> None:
        depbench.screen(self.columns, progress=False)

    def time_mutual_info_regression(self) -> None:
        mutual_info_regression(self.columns, self.target, random_state=0)


class WideInput(OnCpuTime):
    params = ("5000x384", "100000x768")
    param_names = ("shape",)
    timeout = 180

    def setup(self, shape: str) -> None:
        rows, columns = map(int, shape.split("x"))
        self.code = np.random.default_rng(0).standard_normal((rows, columns), dtype=np.float32)
        self.labels = np.arange(rows) % 2

    def time_check(self, shape: str) -> None:
        check_samples(self.code, self.labels)

    def peakmem_check(self, shape: str) -> None:
        check_samples(self.code, self.labels)
