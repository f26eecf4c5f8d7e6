"""The tasks that have an id of their own, and the families that the benchmark groups them in."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from depbench.tasks.base import Task
from depbench.tasks.distributions import Additive, Cross, Gaussian, Groups, Sinusoid, Student, Table
from depbench.tasks.transforms import Independent, Strata, bimodal


def _dense(dim: int) -> Task:
    """Every two columns have the correlation 0.5."""
    return Gaussian(dim, covariance=0.5 * np.eye(2 * dim) + 0.5)


def _sparse(dim: int) -> Task:
    """Two pairs of columns have the correlation 0.8, and the rest are noise."""
    cross = np.diag([0.8, 0.8] + [0.0] * (dim - 2))
    return Gaussian(dim, covariance=np.block([[np.eye(dim), cross], [cross, np.eye(dim)]]))


def _triple(xy: float, with_z: float) -> Task:
    """Scalars x, y and z, by the correlation of x with y, and of each with z."""
    return Gaussian(covariance=[[1, xy, with_z], [xy, 1, with_z], [with_z, with_z, 1]], z_dim=1)


def _prefixed(transforms: Sequence[str], names: Sequence[str]) -> list[str]:
    return [f"{transform}-{name}" for transform, name in product(transforms, names)]


_NORMAL = "1v1-normal-0.75"
_DENSE = {f"multinormal-dense-{d}-{d}-0.5": partial(_dense, d) for d in (2, 3, 5, 25, 50)}
_SPARSE = {f"multinormal-sparse-{d}-{d}-2-2.0": partial(_sparse, d) for d in (2, 3, 5, 25)}
_STUDENT = {
    f"student-identity-{d}-{d}-{freedom}": partial(Student, d, freedom)
    for d, freedom in ((1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (5, 2), (5, 3))
}
_ADDITIVE = {f"1v1-additive-{epsilon}": partial(Additive, epsilon) for epsilon in (0.1, 0.75)}
_UNCORRELATED: dict[str, Callable[[], Task]] = {
    **{f"cross-{rho}": partial(Cross, rho) for rho in (0.7, 0.9)},
    **{f"sinusoid-{frequency}": partial(Sinusoid, frequency) for frequency in (2, 4)},
}
_DISCRETE: dict[str, Callable[[], Task]] = {
    "table-2x2": Table,
    "table-8x8": lambda: Table(1 + 8 * np.eye(8)[3 * np.arange(8) % 8]),
    "table-rare": lambda: Table([[96, 96, 2], [1, 1, 4]]),
    **{f"groups-{share}": partial(Groups, share, 2.0) for share in (0.5, 0.1, 0.02)},
}
# "confounded" is independent only given z, and "collider" and "xor" are dependent only given z.
_CONDITIONAL: dict[str, Callable[[], Task]] = {
    "partial-gaussian": partial(_triple, 0.75, 0.5),
    "collider-gaussian": partial(_triple, 0.0, 0.6),
    "confounded-gaussian": partial(_triple, 0.5625, 0.75),
    "flipped-strata": lambda: Strata([Gaussian(rho=0.4), Gaussian(rho=-0.4)], [0.5, 0.5]),
    "mixed-strata": lambda: Strata([Cross(0.8), Sinusoid(), Additive(0.75)], [0.5, 0.3, 0.2], shift=1.0),
    "groups-strata": lambda: Strata([Groups(0.1, 2.0), Groups(0.5, -1.0)], [0.7, 0.3], shift=1.0),
    "confounded-strata": lambda: Strata([Independent(Gaussian())] * 2, [0.7, 0.3], shift=2.0),
    "xor-table": lambda: Table(np.stack([[[4, 1], [1, 4]], [[1, 4], [4, 1]]], -1)),
}

NAMED: dict[str, Callable[[], Task]] = {
    _NORMAL: lambda: Gaussian(rho=0.75),
    "1v1-bimodal-0.75": lambda: bimodal(Gaussian(rho=0.75)),
    **_ADDITIVE,
    **_DENSE,
    **_SPARSE,
    **_STUDENT,
    **_UNCORRELATED,
    **_DISCRETE,
    **_CONDITIONAL,
}

_WIDE = list(_SPARSE)[1:]
BMI: dict[str, list[str]] = {
    "scalar": [
        _NORMAL,
        *_prefixed(["normal_cdf", "wiggly", "half_cube"], [_NORMAL]),
        "1v1-bimodal-0.75",
        *_ADDITIVE,
    ],
    "multinormal": [*_DENSE, *_SPARSE],
    "new margins": _prefixed(["normal_cdf", "half_cube"], _WIDE),
    "curved": [f"swissroll_x-normal_cdf-{_NORMAL}", *_prefixed(["spiral", "spiral-normal_cdf"], _WIDE)],
    "heavy tails": [*_STUDENT, *_prefixed(["asinh-student-identity"], ["1-1-1", "2-2-1", "3-3-2", "5-5-2"])],
}
FAMILIES: dict[str, list[str]] = BMI | {
    "uncorrelated": list(_UNCORRELATED),
    "discrete": list(_DISCRETE),
    "conditional": list(_CONDITIONAL),
    "independent": _prefixed(
        ["independent"], [_NORMAL, "multinormal-dense-25-25-0.5", "student-identity-2-2-1", "groups-0.1", "table-8x8"]
    ),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
