"""Reads rows from JSONL, JSON, CSV, TSV and Parquet files as people save them. Cells stay as typed."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from bs4 import UnicodeDammit

from lm_eval_mless.experiment.problems.problem import ProblemsError, Row, column_name

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
_ENCODINGS = ["utf-8", "cp1252"]
"""Tried in turn, unless a byte order mark names another. Excel saves plain "CSV" in the second."""
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
}

IsHeader = Callable[[set[str]], bool]
"""Recognises a header by its column names."""


def read_rows(path: Path, is_header: IsHeader) -> list[Row]:
    """Reads a table in the format that the file's suffix names."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt"):
        raise ProblemsError(f"{path}: expected a .jsonl, .json, .csv, .tsv or .parquet file.")
    try:
        _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        if suffix == ".parquet":
            return _parquet_rows(path)
        text = _read_text(path)
    except OSError as error:
        raise ProblemsError(f"{path}: cannot be read: {error.strerror or error}.") from None
    found = _json_rows(path, text, is_header) if "json" in suffix else _delimited_rows(path, text, is_header)
    rows, cells = list[Row](), 0
    for row in found:
        rows.append(row)
        cells += len(row.cells)
        _check_limit(path, len(rows), MAX_ROWS, "rows")
        _check_limit(path, cells, MAX_CELLS, "cells")
    return rows


def _check_limit(path: Path, found: int, limit: int, what: str) -> None:
    """Refuses a file that has more of `what` than the limit."""
    if found > limit:
        raise ProblemsError(f"{path}: over the limit of {limit:,} {what}. Keep only the rows and columns you need.")


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES)
    for signature, kind in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise ProblemsError(f"{path}: is {kind}, whatever its name says. Save it as plain CSV or JSONL.")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    return re.sub(r"\r\r?\n|\r", "\n", text)


class _JsonObject(list[tuple[str, Any]]):
    """A JSON object as a list of pairs. It keeps a repeated key, which a dict would overwrite."""


def _json_rows(path: Path, text: str, is_header: IsHeader) -> Iterator[Row]:
    """Reads one JSON value that holds a table, or objects one after another."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_JsonObject
    )
    visible, position, line = re.compile(r"[^\s\ufeff\x1a]"), 0, 1
    while start := visible.search(text, position):
        line += text.count("\n", position, start.start())
        is_first = position == 0
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            hint = " Double LaTeX's backslashes." if "escape" in error.msg else ""
            raise ProblemsError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.{hint}") from None
        except RecursionError:
            raise ProblemsError(f"{path}, line {line}: nested too deeply to be a table.") from None
        if isinstance(value, _JsonObject) and is_first and not visible.search(text, position):
            value = _unwrapped(value, is_header)
        if type(value) is list:
            yield from (_object_row(f"{path}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield _object_row(f"{path}, line {line}", value)
        line += text.count("\n", start.start(), position)


def _unwrapped(whole: _JsonObject, is_header: IsHeader) -> list[Any]:
    """Returns the rows of an object that wraps one list of them, or that holds columns, as pandas writes it."""
    names, values = [name for name, _ in whole], [value for _, value in whole]
    if not is_header(set(map(column_name, names))):
        tables = [value for value in values if type(value) is list and value and isinstance(value[0], _JsonObject)]
        return tables[0] if len(tables) == 1 else whole
    if not all(isinstance(value, list) for value in values):
        return whole
    columns = [dict(value if isinstance(value, _JsonObject) else enumerate(value)) for value in values]
    keys = dict.fromkeys(itertools.chain(*columns))
    return [_JsonObject(zip(names, (column.get(key) for column in columns), strict=True)) for key in keys]


def _object_row(place: str, value: Any) -> Row:
    if not isinstance(value, _JsonObject):
        raise ProblemsError(f"{place}: expected an object with a problem and an answer.")
    return Row(place, [(column_name(key), cell) for key, cell in value])


def _delimited_rows(path: Path, text: str, is_header: IsHeader) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    skipped, delimiter, header = _find_header(path, lines, is_header)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for typed in reader:
            cells, place = [cell.strip() for cell in typed], f"{path}, line {line}"
            line = skipped + reader.line_num + 1
            if not any(cells) or [column_name(cell) for cell in cells] == header:
                continue
            if any(cells[len(header) :]) or any(c for name, c in zip(header[1:], cells[1:], strict=False) if not name):
                raise ProblemsError(f"{place}: a cell has no header. Quote cells that hold {delimiter!r}.")
            cells += [""] * (len(header) - len(cells))
            yield Row(place, list(zip(header, cells, strict=False)), delimiter)
    except csv.Error as error:
        raise ProblemsError(
            f"{path}, line {line}: a quoted cell is malformed, or a cell is too long: {error}."
        ) from None


def _find_header(path: Path, lines: list[str], is_header: IsHeader) -> tuple[int, str, list[str]]:
    """Returns the header's line number, the delimiter and the column names. Lines above it are a title."""
    for number, line in enumerate(lines[:_HEADER_SEARCH_ROWS], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            if is_header(set(names)):
                return number, delimiter, names
    raise ProblemsError(
        f"{path}: no header in the first {_HEADER_SEARCH_ROWS} lines. "
        "Expected a row that names a `problem` (or `question`) and an `answer` column, or those given in `columns`."
    )


def _parquet_rows(path: Path) -> list[Row]:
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
        _check_limit(path, metadata.num_rows, MAX_ROWS, "rows")
        _check_limit(path, sum(chunk.num_values for chunk in chunks), MAX_CELLS, "cells")
        _check_limit(path, sum(chunk.total_uncompressed_size for chunk in chunks), MAX_BYTES, "bytes, uncompressed")
        # A text that many rows repeat is stored once, and stays so until its expansion is known.
        leaves = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
        table = pyarrow.parquet.ParquetFile(file, read_dictionary=leaves).read()
    expanded = sum(_expanded_bytes(chunk) for column in table.columns for chunk in column.chunks)
    _check_limit(path, expanded, MAX_BYTES, "bytes, uncompressed")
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
