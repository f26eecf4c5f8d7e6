"""Parquet. Only the chosen columns are read, so the file may be of any size."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pyarrow import parquet, types

from depbench.core.containers import from_arrow_column
from depbench.core.errors import InputError
from depbench.io.table import MAX_CELLS, Table, check_size, reading_as


def open_parquet(path: Path) -> Table:
    with reading_as("Parquet", path):
        schema = parquet.read_schema(path)
        rows = parquet.read_metadata(path).num_rows

    def load(positions: Sequence[int]) -> list[pd.Series]:
        check_size(path, rows * len(positions), MAX_CELLS, "chosen cells")
        columns = []
        with reading_as("Parquet", path), parquet.ParquetFile(path) as file:
            for field in map(schema.field, positions):
                if types.is_nested(field.type):
                    raise InputError(f"Column {field.name!r} holds lists or records. Save embeddings as .npz.")
                columns.append(from_arrow_column(file.read([field.name]).column(0)))
        return columns

    return Table(schema.names, load)
