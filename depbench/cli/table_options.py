"""The options of every command that reads a user's table. Importing this module must not import torch."""

from pathlib import Path
from typing import Annotated

import typer


def columns(description: str, *flags: str) -> typer.models.OptionInfo:
    """An option that takes columns, and may be repeated."""
    return typer.Option(*flags, metavar="COLS", help=description)


_FORMATS = "CSV, TSV, Parquet, Feather, JSON lines, xlsx, npy, npz, pt or safetensors."

File = Annotated[Path, typer.Argument(help=_FORMATS)]
OptionalFile = Annotated[Path | None, typer.Argument(help=f"{_FORMATS} Leave it out if each option names a file.")]

Given = Annotated[list[str] | None, columns("Columns to condition on.")]
Discrete = Annotated[list[str] | None, columns("Take these as categorical.")]
Continuous = Annotated[list[str] | None, columns("Take these as continuous.")]
Groups = Annotated[list[str] | None, columns("The subject of each row, where a subject has several rows.")]
Counts = Annotated[str | None, typer.Option(metavar="COL", help="How many cases each row stands for.")]
Serial = Annotated[bool, typer.Option("--serial", help="The rows are in time order.")]
DropNa = Annotated[bool, typer.Option("--dropna", help="Leave out rows with a missing value.")]

Missing = Annotated[list[str] | None, typer.Option(help="Another word or number for missing. Repeatable.")]
Keep = Annotated[list[str] | None, typer.Option(help="A word such as NA that is a real label. Repeatable.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether the first row holds names.")]
Separator = Annotated[str | None, typer.Option(help="One character, tab or space.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark: . or ,")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
DayFirst = Annotated[bool | None, typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")]
Encoding = Annotated[str | None, typer.Option(help="Of a text file, such as cp1251 or shift_jis.")]
AllRows = Annotated[bool, typer.Option("--all-rows", help="Keep rows that look like totals or a repeated header.")]

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Page = Annotated[Path | None, typer.Option("--out", "--page", help="Write a page with plots: FILE.html, or a folder.")]
Seed = Annotated[int, typer.Option(help="Fixes every random choice.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
