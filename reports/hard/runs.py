"""The estimates of ``hard``, and the parts that they are reported in."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from depbench.harness.store import Record
from depbench.reports.tasks.scores import accuracy_runs

CLOSE = 0.1  # A relative error that lets two dependences be compared.
PEERS = ("latentmi", "diffusion-mi")


class Part(NamedTuple):
    """The runs on the families set aside, or on the others. ``name`` says which, as an adjective."""

    name: str
    title: str
    text: str
    runs: pd.DataFrame


def hard_runs(records: Sequence[Record]) -> pd.DataFrame:
    """As ``accuracy_runs``, with each task's ``difficulty``, and whether it is ``set_aside``."""
    runs = accuracy_runs(records, "hard")
    return runs.assign(
        difficulty=[params["difficulty"] for params in runs["params"]],
        set_aside=[params["set_aside"] for params in runs["params"]],
    )


def parts(runs: pd.DataFrame) -> list[Part]:
    """Those that have runs. The first is the headline."""
    aside = Part(
        "set-aside",
        "Families set aside",
        "One family of each kind was set aside by a seeded draw. No built-in estimator was developed on them.",
        runs[runs["set_aside"]],
    )
    development = Part(
        "development",
        "Development families",
        "The built-in estimators were developed on these families, so their figures here flatter them.",
        runs[~runs["set_aside"]],
    )
    return [part for part in (aside, development) if len(part.runs)]


def beside_peers(runs: pd.DataFrame) -> pd.DataFrame:
    """The estimates of mi from the very rows that every peer in the run had."""
    samples = runs.groupby(["problem", "size", "seed"])["method"]
    present = runs.loc[runs["method"].isin(PEERS), "method"].nunique()
    peers = samples.transform(lambda methods: len(set(methods) & set(PEERS)))
    return runs[(peers > 0) & (peers == present) & (runs["measure"] == "mi")]
