"""Reads rows from JSONL, JSON, CSV, TSV and Parquet files as people save them. Cells stay as typed."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_mless.log import logger

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class ProblemsError(ValueError):
    """Problems that cannot be read without guessing. The message gives the file, the row and the cause."""


@dataclass(frozen=True)
class Row:
    place: str
    """As in `my.csv, line 7`."""
    cells: list[tuple[str, Any]]
    """Pairs of column name and value; a name can occur twice."""


def column_name(header: str) -> str:
    return "_".join(header.replace("\ufeff", "").lower().split())


def read_rows(path: Path, is_header: Callable[[set[str]], bool]) -> list[Row]:
    """`is_header` recognises the header of a delimited file by its column names."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return _parquet_rows(path)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return list(_json_rows(path, _read_text(path)))
        if suffix in (".csv", ".tsv", ".txt"):
            return list(_delimited_rows(path, _read_text(path), is_header))
    except OSError as error:
        raise ProblemsError(f"{path}: cannot be read: {error.strerror or error}.") from None
    raise ProblemsError(f"{path}: expected a .jsonl, .json, .csv, .tsv or .parquet file.")


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:4]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        # Any valid multi-byte character means damaged or mixed UTF-8, which Windows-1252 would garble.
        has_utf8 = not data.decode("utf-8", "ignore").isascii()
        text = data.decode("cp1252", "replace")
        if encoding or has_utf8 or "\ufffd" in text:
            raise ProblemsError(f"{path}, line {line}: unknown or mixed encoding. Save it as UTF-8.") from None
        logger.warning(f"{path}, line {line}: not UTF-8, so the file is read as Windows-1252.")
    return re.sub(r"\r+\n|\r", "\n", text)


class _JsonObject(list[tuple[str, Any]]):
    """Keeps a repeated key, which a dict would overwrite."""


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """A list of objects, an object that wraps one such list, or objects one after another."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_JsonObject
    )
    visible, position, line = re.compile(r"[^\s\ufeff]"), 0, 1
    while start := visible.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ProblemsError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        is_whole_file = not visible.search(text, 0, start.start()) and not visible.search(text, position)
        if isinstance(value, _JsonObject) and is_whole_file:
            tables = [v for _, v in value if type(v) is list and v and isinstance(v[0], _JsonObject)]
            if len(tables) == 1 and "answer" not in (column_name(key) for key, _ in value):
                value = tables[0]
        if type(value) is list:
            yield from (_object_row(f"{path}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield _object_row(f"{path}, line {line}", value)
        line += text.count("\n", start.start(), position)


def _object_row(place: str, value: Any) -> Row:
    if not isinstance(value, _JsonObject):
        raise ProblemsError(f"{place}: expected an object with a problem and an answer.")
    return Row(place, [(column_name(key), cell) for key, cell in value])


def _delimited_rows(path: Path, text: str, is_header: Callable[[set[str]], bool]) -> Iterator[Row]:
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
            yield Row(place, list(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise ProblemsError(f"{path}, line {line}: a quoted cell is malformed: {error}.") from None


def _find_header(path: Path, lines: list[str], is_header: Callable[[set[str]], bool]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the column names. Lines above it are a title."""
    for number, line in enumerate(lines[:_HEADER_SEARCH_ROWS], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            if is_header(set(names)):
                return number, delimiter, names
    raise ProblemsError(
        f"{path}: no header in the first {_HEADER_SEARCH_ROWS} lines. "
        "Expected a row that names a `problem` (or `question`) and an `answer` column."
    )


def _parquet_rows(path: Path) -> list[Row]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
    except pyarrow.ArrowException as error:
        raise ProblemsError(f"{path}: not a readable Parquet file: {error}") from None
    names = [column_name(name) for name in table.column_names]
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [Row(f"{path}, row {n}", list(zip(names, row, strict=True))) for n, row in enumerate(rows, 1)]
