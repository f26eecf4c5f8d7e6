"""The commands that answer questions about a user's own file. Importing this module must not import torch."""

import json
from pathlib import Path
from typing import Annotated

import typer

import depbench
from depbench.cli.console import err, out
from depbench.core.plugins import find_own_modules


def measure(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, xlsx, npy or npz.")],
    x: Annotated[
        list[str], typer.Option("--x", metavar="COLS", help="Names, positions from 0, 0:64 or emb*, with commas.")
    ],
    y: Annotated[list[str], typer.Option("--y", metavar="COLS", help="The columns to set against them.")],
    given: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Columns to condition on.")] = None,
    estimator: Annotated[
        list[str] | None, typer.Option(help="Run this NAME or module:Class, on all rows. Repeatable.")
    ] = None,
    discrete: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Take these as labels.")] = None,
    continuous: Annotated[list[str] | None, typer.Option(metavar="COLS", help="Take these as quantities.")] = None,
    dropna: Annotated[bool, typer.Option("--dropna", help="Leave out rows with a missing value.")] = False,
    missing: Annotated[list[str] | None, typer.Option(help="Another word or number for missing. Repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    page: Annotated[Path | None, typer.Option("--out", help="Write a page with plots: FILE.html, or a folder.")] = None,
    permutations: Annotated[int, typer.Option(help="For each p-value.")] = 999,
    seed: Annotated[int, typer.Option(help="Fixes every random choice.")] = 0,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether the first row holds names.")
    ] = None,
    separator: Annotated[str | None, typer.Option(help="One character, tab or space.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
) -> None:
    """Measure the dependence between columns of your own file, and say which estimate to go by."""
    find_own_modules(estimator or ())
    result = depbench.measure(
        file,
        x,
        y,
        given,
        estimators=estimator,
        discrete=discrete,
        continuous=continuous,
        dropna=dropna,
        missing=missing,
        permutations=permutations,
        seed=seed,
        device=device,
        header=header,
        separator=separator,
        decimal=decimal,
        sheet=sheet,
    )
    out.print(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if page is not None:
        err.print(f"Page: {result.write_page(page)}")


# `depbench` offers each of these under the function's name.
COMMANDS = [measure]
