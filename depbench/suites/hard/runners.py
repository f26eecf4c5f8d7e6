"""The cell runner of ``hard``. Its ``params`` are those of an ``accuracy`` cell."""

from dataclasses import replace

from depbench.harness.cells import Cell, Outcome
from depbench.suites.tasks.accuracy import accuracy

# The plug-in that stands for each peer's name.
PEERS = {
    "latentmi": "depbench.suites.hard.peers:LatentMi",
    "diffusion-mi": "depbench.suites.hard.peers:DiffusionMi",
}


def hard(cell: Cell) -> Outcome:
    return accuracy(replace(cell, method=PEERS.get(cell.method, cell.method)))
