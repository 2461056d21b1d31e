"""Reads rows from Parquet, and measures them before they are expanded."""

from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from lm_eval_mless.experiment.problems.limits import MAX_BYTES, MAX_CELLS, MAX_ROWS, check_limit
from lm_eval_mless.experiment.problems.problem import ProblemsError, Row, column_name


def parquet_rows(path: Path) -> list[Row]:
    """Returns the rows of a Parquet file."""
    try:
        table = _read_within_limits(path)
        columns = [_as_written(column).to_pylist() for column in table.columns]
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, OverflowError) as error:
        raise ProblemsError(f"{path}: not a readable Parquet file: {error}") from None
    names = [column_name(name) for name in table.column_names]
    rows = enumerate(zip(*columns, strict=True), 1)
    return [Row(f"{path}, row {number}", list(zip(names, row, strict=True))) for number, row in rows]


def _read_within_limits(path: Path) -> pyarrow.Table:
    with path.open("rb") as file:
        metadata = pyarrow.parquet.read_metadata(file)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
        check_limit(path, metadata.num_rows, MAX_ROWS, "rows")
        check_limit(path, sum(chunk.num_values for chunk in chunks), MAX_CELLS, "cells")
        check_limit(path, sum(chunk.total_uncompressed_size for chunk in chunks), MAX_BYTES, "bytes, uncompressed")
        # A text that many rows repeat is stored once, and stays so until its expansion is known.
        leaves = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
        table = pyarrow.parquet.ParquetFile(file, read_dictionary=leaves).read()
    expanded = sum(_expanded_bytes(chunk) for column in table.columns for chunk in column.chunks)
    check_limit(path, expanded, MAX_BYTES, "bytes, uncompressed")
    return table


def _expanded_bytes(array: pyarrow.Array) -> int:
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_expanded_bytes, array.flatten()))
    return _expanded_bytes(array.values) if hasattr(array, "values") else array.nbytes


def _as_written(column: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray | pyarrow.Array:
    """Turns a float32 column into text. Widened to Python's float, its 0.1 would be 0.10000000149011612."""
    if column.type != pyarrow.float32():
        return column
    # Beyond this, a float32 has lost whole digits. Written with an exponent, such an answer draws a warning.
    texts = [None if np.isnan(v) else f"{v:E}" if abs(v) > 2**24 else str(v) for v in column.to_numpy()]
    return pyarrow.array(texts, pyarrow.string())
