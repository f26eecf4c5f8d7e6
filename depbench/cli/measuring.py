"""The commands that answer questions about a user's own file. Importing this module must not import torch."""

import json
import warnings
from typing import Annotated

import typer

import depbench
from depbench.cli import table_options as options
from depbench.cli.console import err, out
from depbench.core.errors import DepbenchWarning
from depbench.core.limits import MAX_PERMUTATIONS
from depbench.core.plugins import find_own_modules


def measure(
    file: options.File,
    x: Annotated[list[str], options.columns("Names, positions from 0, 0:64 or emb*, with commas.", "--x")],
    y: Annotated[list[str], options.columns("The columns to set against them.", "--y")],
    given: options.Given = None,
    estimator: Annotated[
        list[str] | None, typer.Option(help="Run this NAME or module:Class, on all rows. Repeatable.")
    ] = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    serial: options.Serial = False,
    dropna: options.DropNa = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    page: options.Page = None,
    permutations: Annotated[int, typer.Option(max=MAX_PERMUTATIONS, help="For an estimator's own test.")] = 999,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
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
        counts=counts,
        groups=groups,
        serial=serial,
        dropna=dropna,
        missing=missing,
        keep=keep,
        permutations=permutations,
        seed=seed,
        device=device,
        header=header,
        separator=separator,
        decimal=decimal,
        sheet=sheet,
        dayfirst=dayfirst,
        progress=True,
    )
    out.print(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if page is not None:
        err.print(f"Page: {result.write_page(page)}")


def screen(
    file: options.File,
    y: Annotated[str | None, typer.Option("--y", metavar="COL", help="The target. [default: every pair]")] = None,
    x: Annotated[list[str] | None, options.columns("The columns to screen. [default: all others]", "--x")] = None,
    given: options.Given = None,
    fdr: Annotated[float, typer.Option(help="The false discovery rate.")] = 0.05,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    counts: options.Counts = None,
    groups: options.Groups = None,
    serial: options.Serial = False,
    dropna: Annotated[bool, typer.Option("--dropna", help="Use only rows that are complete in every column.")] = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    as_json: options.AsJson = False,
    page: options.Page = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Rank the columns of your own file against a target, or every pair, with control of false discoveries."""
    from depbench.measurement.screening import api, wording

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DepbenchWarning)  # They are printed with the result.
        found = api.screen(
            file,
            y,
            given,
            fdr,
            x=x,
            discrete=discrete,
            continuous=continuous,
            counts=counts,
            groups=groups,
            serial=serial,
            dropna=dropna,
            missing=missing,
            keep=keep,
            seed=seed,
            device=device,
            header=header,
            separator=separator,
            decimal=decimal,
            sheet=sheet,
            dayfirst=dayfirst,
        )
    out.print(json.dumps(wording.as_dict(found), indent=2) if as_json else wording.as_text(found))
    if page is not None:
        from depbench.measurement.screening.page import write_page

        err.print(f"Page: {write_page(found, page)}")


# `depbench` offers each of these under the function's name.
COMMANDS = [measure, screen]
