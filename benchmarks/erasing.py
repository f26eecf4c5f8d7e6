"""Time, peak memory, leak and what is kept, of ``Eraser``."""

import numpy as np

import depbench

from .common import OnCpuTime, require


def embeddings(rows: int, columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Variances that fall off as a real embedding's do. s moves the means of 32 columns, and their spreads."""
    random = np.random.default_rng(seed)
    s = random.integers(2, size=rows)
    x = random.standard_normal((rows, columns), dtype=np.float32)
    x[:, :32] *= 1 + 0.2 * s[:, None]
    x[:, :32] += 0.5 * s[:, None]
    x /= np.sqrt(np.arange(4, columns + 4, dtype=np.float32))
    return x, s


class Erasing(OnCpuTime):
    timeout = 900
    number = 1
    repeat = 1
    warmup_time = 0

    def setup(self, *_: object) -> None:
        require("Eraser", depbench.__all__)


class Fit(Erasing):
    params = ("1000x16", "5000x384", "100000x768")
    param_names = ("shape",)

    def setup(self, shape: str) -> None:
        super().setup()
        self.x, self.s = embeddings(*map(int, shape.split("x")))

    def time_fit(self, shape: str) -> None:
        depbench.Eraser(limit=0.1).fit(self.x, self.s)

    def peakmem_fit_transform(self, shape: str) -> None:
        depbench.Eraser(limit=0.1).fit_transform(self.x, self.s)


class NewRows(Erasing):
    """An eraser that was fitted on 2,000 rows of 64 columns."""

    params = (5000, 50_000)
    param_names = ("rows",)

    def setup(self, rows: int) -> None:
        super().setup()
        self.eraser = depbench.Eraser(limit=0.1).fit(*embeddings(2000, 64))
        self.x, self.s = embeddings(rows, 64, seed=1)

    def time_transform(self, rows: int) -> None:
        self.eraser.transform(self.x)

    def track_leak(self, rows: int) -> float:
        return depbench.audit(self.eraser.transform(self.x), self.s).advantage

    def track_variance_lost(self, rows: int) -> float:
        return float(np.square(self.eraser.transform(self.x) - self.x).mean() / self.x.var(0).mean())
