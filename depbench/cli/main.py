"""The ``depbench`` command.

Exit status: 0 done; 1 some cell failed, or none gave a result; 2 bad input; 130 interrupted.

Each command imports its work when it is called, so that help is instant.
"""

import signal
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

import depbench
from depbench.cli import measuring
from depbench.cli import table_options as options
from depbench.cli.console import err, out
from depbench.core.errors import InputError
from depbench.core.plugins import find_own_modules
from depbench.suites.own_table import own_table
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request, split_labels

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(f"depbench {depbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find out which dependence estimator to trust."""


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help=f"One of: {', '.join(SUITES)}; or the path of a TOML file.")],
    preset: Annotated[str, typer.Option(help="smoke (under a minute), cpu (two cores) or paper (in full).")] = "cpu",
    folder: Annotated[
        Path | None, typer.Option("--out", help="The result folder. [default: runs/SUITE, or runs/STEM for a file]")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Worker processes. [default: one a core, up to 8]")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, or a numbered GPU such as cuda:1.")] = "cpu",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Dask scheduler's workers.")
    ] = None,
    estimator: Annotated[
        list[str] | None, typer.Option(help="Run only this NAME, module:Class or LABEL=module:Class. Repeatable.")
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(help="Run only this task, data set or module:Class. Repeatable.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run N seeds, in place of the preset's number.")] = None,
    images: Annotated[Path | None, typer.Option(help="For dsf: a folder of your own images.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Their table of labels. [default: IMAGES/labels.csv]")] = None,
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="For fairness: your own table.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COL", help="The table's column to predict.")] = None,
    attribute: Annotated[str | None, typer.Option(metavar="COL", help="Its sensitive attribute.")] = None,
    positive: Annotated[str | None, typer.Option(help="The target's value that counts as 1.")] = None,
    exclude: Annotated[list[str] | None, options.columns("Columns that are no features.")] = None,
    discrete: options.Discrete = None,
    continuous: options.Continuous = None,
    dropna: Annotated[bool, typer.Option("--dropna", help="Leave out rows without a target or attribute.")] = False,
    missing: options.Missing = None,
    keep: options.Keep = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    dayfirst: options.DayFirst = None,
    encoding: options.Encoding = None,
    all_rows: options.AllRows = False,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which a cell counts as hung.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the cells and their time.")] = False,
) -> None:
    """Run a suite and write its report. The same command resumes, and retries failures."""
    estimators, called = split_labels(estimator or ())
    table_options = {
        "positive": positive,
        "exclude": exclude,
        "discrete": discrete,
        "continuous": continuous,
        "dropna": dropna or None,
        "missing": missing,
        "keep": keep,
        "header": header,
        "separator": separator,
        "decimal": decimal,
        "sheet": sheet,
        "dayfirst": dayfirst,
        "encoding": encoding,
        "all_rows": all_rows or None,
    }
    request = Request(
        suite,
        preset,
        device,
        estimators=estimators,
        called=called,
        tasks=tuple(dict.fromkeys(task or ())),
        images=images,
        labels=labels,
        table=own_table(table, target, attribute, table_options),
        seeds=seeds,
        timeout=timeout,
        on_cluster=scheduler is not None,
    )
    find_own_modules([*request.estimators, *request.tasks])
    work = plan(request)

    from depbench.cli.suites import describe, describe_table, run_and_report

    if request.table is not None:
        describe_table(request.table)
    if dry_run:
        describe(work, folder or request.default_folder, jobs)
    else:
        run_and_report(work, folder or request.default_folder, jobs, scheduler)


for command in measuring.COMMANDS:
    app.command()(command)


@app.command()
def check(
    names: Annotated[list[str], typer.Argument(metavar="NAME|module:Class...", help="Estimators or penalties.")],
    device: Annotated[str, typer.Option(help="cpu, cuda, or a numbered GPU such as cuda:1.")] = "cpu",
) -> None:
    """Run the conformance suite on estimators and penalties. Exit status 1 if a check fails."""
    from depbench.cli.checking import run_checks

    find_own_modules(names)
    run_checks(names, device)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A folder that `depbench run` wrote.")]) -> None:
    """Rebuild the report from a folder's records, without running anything."""
    from depbench.cli.suites import rebuild_report

    rebuild_report(folder)


@app.command("table")
def one_table(
    folder: Annotated[Path, typer.Argument(help="A folder that `depbench run` wrote.")],
    name: Annotated[str | None, typer.Argument(help="As in its folder tables/. Without one, all are listed.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Keep only this method's rows. Repeatable.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="Keep only the column that starts so. Repeatable.")] = None,
    bold: Annotated[list[str] | None, typer.Option(help="Set this method in bold, as your own is. Repeatable.")] = None,
) -> None:
    """Print a table of the report as LaTeX, with the methods and columns that you choose."""
    from depbench.cli.suites import print_table

    print_table(folder, name, method or (), column or (), bold or ())


@app.command()
def leaderboard(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="Runs of your own methods, to show among the rest.")
    ] = None,
    folder: Annotated[Path, typer.Option("--out", help="The folder to write it to.")] = Path("runs/leaderboard"),
) -> None:
    """Write one page over all published suites, with a row for each method."""
    from depbench.cli.suites import write_leaderboard

    write_leaderboard(folders or (), folder)


@app.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Result folders of one suite.")],
    folder: Annotated[Path, typer.Option("--out", help="The folder to add their records to.")],
) -> None:
    """Put the records of several machines into one folder, with one report."""
    from depbench.cli.suites import merge_folders

    merge_folders(folders, folder)


@app.command("list")
def list_all() -> None:
    """List the estimators, penalties, tasks, suites and data sets."""
    from depbench.cli.catalog import list_everything

    list_everything()


@app.command()
def data(
    names: Annotated[list[str] | None, typer.Argument(help="Data sets, as `depbench list` names them.")] = None,
) -> None:
    """Download data sets, or check those already in DEPBENCH_DATA or the cache.

    By default, all that have a published checksum. For the others, it checks your copy or says where to put one.
    """
    from depbench.cli.catalog import fetch

    fetch(names)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as cleanly as on Ctrl-C.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    try:
        app(prog_name="depbench")
    except InputError as error:
        err.print(f"error: {error}")
        sys.exit(2)
