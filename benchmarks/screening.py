"""Time, false discoveries and power of ``screen``, and the cost of wide input."""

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


class Discoveries:
    """Over 100 tables of 1,000 rows: 45 columns of noise of four types, and 5 of each shape of effect."""

    params = (0.0, 0.1)
    param_names = ("missing",)
    timeout = 600
    shapes = ("linear", "bent", "spread", "periodic")

    def setup(self, missing: float) -> None:
        tables = (self.table(np.random.default_rng(seed), missing) for seed in range(100))
        selected = pd.DataFrame([depbench.screen(table, "target", progress=False)["selected"] for table in tables])
        is_noise = selected.columns.str.startswith("noise")
        self.false_shares = selected.loc[:, is_noise].sum(axis=1) / selected.sum(axis=1).clip(lower=1)
        self.power = {shape: selected.filter(like=shape).to_numpy().mean() for shape in self.shapes}

    def table(self, random: np.random.Generator, missing: float) -> pd.DataFrame:
        target = random.normal(size=(1000, 1))
        errors = random.normal(size=(4, 1000, 5))
        blocks = {
            "linear": 0.15 * target + errors[0],
            "bent": 0.12 * target**2 + errors[1],
            "spread": np.exp(0.12 * target) * errors[2],
            "periodic": 0.35 * np.sin(5 * target) + errors[3],
            "noise, heavy tails": random.standard_t(2, (1000, 15)),
            "noise, counts": random.poisson(3, (1000, 10)),
            "noise, rare flags": random.random((1000, 10)) < 0.03,
            "noise, labels": random.choice(list("abcdef"), (1000, 10)),
        }
        frame = pd.concat([pd.DataFrame(block).add_prefix(f"{name} ") for name, block in blocks.items()], axis=1)
        return frame.mask(random.random(frame.shape) < missing).assign(target=target)

    def track_false_discovery_rate(self, missing: float) -> float:
        return self.false_shares.mean()

    def track_worst_miss_rate(self, missing: float) -> float:
        return 1 - min(self.power.values())


class WideInput(OnCpuTime):
    params = ("5000x384", "100000x768")
    param_names = ("shape",)
    timeout = 180

    def setup(self, shape: str) -> None:
        rows, columns = map(int, shape.split("x"))
        self.representation = np.random.default_rng(0).standard_normal((rows, columns), dtype=np.float32)
        self.labels = np.arange(rows) % 2

    def time_check(self, shape: str) -> None:
        check_samples(self.representation, self.labels)

    def peakmem_check(self, shape: str) -> None:
        check_samples(self.representation, self.labels)
