"""Our kernels against their peers: on the same data, in the same process, and only once both give the same value."""

import warnings
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import torch

from depbench.core.errors import UnsupportedError
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import median_seconds, timed
from depbench.suites.timing import contests
from depbench.suites.timing.contests import Builder, Contest
from depbench.suites.timing.floors import rates
from depbench.suites.timing.tolerance import relative_error

_WARM_UP_ROWS = 300  # Enough to reach the fused kernels, which compile on first use.
_SECONDS_EACH = 2.0  # The sides take turns until each has had this long, or this many turns.
_MOST_TURNS = 501
_TIMED_ONCE_ABOVE = 5.0  # Seconds. A peer's call that long needs no repeating.

# The relative differences allowed between the sides.
_OTHER_MEDIAN = 0.05  # They take their bandwidths from different pairs of rows.
_FLOAT32 = 1e-3
_FLOAT64 = 1e-6
_JITTERED = 1e-3  # Each side breaks ties with noise of its own.


@dataclass(frozen=True)
class Duel:
    """``package`` holds the peer. Without one it is plain PyTorch, and so runs on a GPU too."""

    title: str
    method: str
    peer: str
    size: int
    tolerance: float
    build: Builder
    package: str | None = None

    @property
    def runs_on_cuda(self) -> bool:
        return self.package is None


_EXACT = "Exact HSIC, d = 10, median bandwidth"
_PENALTY = "HSIC penalty, d = 32, with gradients"
_BLOCKS = "dense PyTorch in row blocks"
_MARY = "KDE chi-square, Mary's recipe, with gradients"
_ECHO = "Echo noise, d = 64, full depth, with gradients"
_TEST = "HSIC test, scalars, n − 1 permutations"
_UNFUSED_HYPPO = partial(contests.unfused, contests.hyppo_vectors)
_UNFUSED_PENALTY = partial(contests.unfused, contests.hsic_penalty)
DUELS = {
    "hsic-hyppo": Duel(_EXACT, "hsic", "hyppo", 10_000, _OTHER_MEDIAN, contests.hyppo_vectors, "hyppo"),
    "hsic-dense": Duel(_EXACT, "hsic", _BLOCKS, 10_000, _OTHER_MEDIAN, partial(contests.dense_hsic, 1000)),
    "hsic-dense-subset": Duel(
        _EXACT, "hsic", f"{_BLOCKS}, median of 200 rows", 10_000, _OTHER_MEDIAN, partial(contests.dense_hsic, 200)
    ),
    "hsic-scalars": Duel("HSIC, scalars", "hsic", "hyppo", 10_000, _FLOAT64, contests.hyppo_scalars, "hyppo"),
    "hsic-test": Duel(_TEST, "hsic", "hyppo", 1000, _FLOAT64, contests.hyppo_test, "hyppo"),
    "hsic-penalty": Duel(_PENALTY, "hsic", "dense autograd", 512, _FLOAT32, contests.hsic_penalty),
    "hsic-hyppo-unfused": Duel(
        f"{_EXACT}, without Numba", "hsic", "hyppo", 10_000, _OTHER_MEDIAN, _UNFUSED_HYPPO, "hyppo"
    ),
    "hsic-penalty-unfused": Duel(
        f"{_PENALTY}, without Numba", "hsic", "dense autograd", 512, _FLOAT32, _UNFUSED_PENALTY
    ),
    "kde": Duel(_MARY, "chi2-kde", "maxcorr", 10_000, _FLOAT32, contests.kde, "maxcorr"),
    "echo": Duel(_ECHO, "echo", "batch × depth × dim", 256, _FLOAT32 / 10, contests.echo),
    "dcor-scalars": Duel(
        "Distance correlation, scalars", "dcor", "dcor", 10_000, _FLOAT64, contests.dcor_scalars, "dcor"
    ),
    "dcor": Duel("Distance correlation, d = 10", "dcor", "dcor", 5000, _FLOAT64, contests.dcor_vectors, "dcor"),
    "ksg": Duel("KSG, scalars", "ksg", "scikit-learn", 10_000, _JITTERED, contests.ksg, "scikit-learn"),
}


def time_duel(cell: Cell) -> Outcome:
    duel = DUELS[cell.task]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The peers' own.
        try:
            peer = _peer_with_version(duel)
            contest = _warm_contest(duel, cell.params["size"], cell.device)
        except ImportError as error:
            raise UnsupportedError(f"{duel.package} is needed: pip install '.[peers]'. {error}") from error
        theirs, peer_seconds = timed(contest.peer, cell.device)
        difference = relative_error(contest.ours(), theirs, duel.tolerance, f"Against {peer}")
        budget = cell.params.get("seconds_each", _SECONDS_EACH)
        if peer_seconds > _TIMED_ONCE_ABOVE:
            [seconds] = median_seconds([contest.ours], cell.device, budget, _MOST_TURNS)
        else:
            seconds, peer_seconds = median_seconds([contest.ours, contest.peer], cell.device, budget, _MOST_TURNS)
    metrics = {"seconds": seconds, "peer_seconds": peer_seconds, "difference": difference}
    labels = {"title": duel.title, "peer": peer, "dtype": str(contest.dtype).removeprefix("torch.")}
    return Outcome(metrics | _floor_seconds(contest, cell.device), labels=labels)


def _peer_with_version(duel: Duel) -> str:
    if duel.package is None:
        return duel.peer
    return f"{duel.peer} {metadata.version(duel.package)}"


def _warm_contest(duel: Duel, rows: int, device: str) -> Contest:
    threads = torch.get_num_threads()
    small = duel.build(min(rows, _WARM_UP_ROWS), device)
    small.ours()
    small.peer()
    contest = duel.build(rows, device)
    torch.set_num_threads(threads)  # Importing dcor changes it.
    return contest


def _floor_seconds(contest: Contest, device: str) -> dict[str, float]:
    """What our method's arithmetic alone would take on this machine."""
    if not (contest.exps or contest.flops):
        return {}
    speed = rates(contest.dtype, device)
    return {
        "exp_seconds": contest.exps / speed.exps,
        "natural_exp_seconds": contest.exps / speed.natural_exps,
        "product_seconds": contest.flops / speed.flops,
    }
