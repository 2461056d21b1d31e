"""The log of answers. Every backend's go into it as soon as they exist, so that a crash loses none.

Any number of processes can share a folder, and any can be killed, since each appends to files of its own.
"""

import contextlib
import datetime
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import xxhash

from lm_eval_mless.common.files import explaining_failure, write_whole
from lm_eval_mless.common.log import notices
from lm_eval_mless.results.format import Likelihood, Response, UnusableFile
from lm_eval_mless.results.parsing import parse_json, read_lines, typed

_CHECKSUM_FIELD = b', "checksum": "'
_Line = TypeVar("_Line", Response, Likelihood)


@dataclass(frozen=True)
class AnswerLog:
    """One run's part of a folder that holds one model's answers."""

    folder: Path
    run_id: str
    has_checksums: bool = True

    def append(self, line: Response | Likelihood, rank: int) -> None:
        path = self._path("responses" if isinstance(line, Response) else "likelihoods", rank)
        with explaining_failure(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(_sealed(line))

    def save_responses(self, responses: list[Response], rank: int = 0) -> None:
        """Replace the responses of one of this run's processes."""
        write_whole(self._path("responses", rank), b"".join(map(_sealed, responses)))

    def responses(self) -> Iterator[Response]:
        """Read this run's responses, from all of its processes."""
        return self._read(self.responses_files(), Response)

    def responses_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"responses-{self.run_id}-*.jsonl"))

    def responses_of_all_runs(self) -> dict[str, Response]:
        """Read the responses of every run that shares the folder, by their keys. The newest counts."""
        return {line.key: line for line in self._read(_oldest_first(self.folder, "responses"), Response)}

    def likelihoods_of_all_runs(self) -> dict[str, Likelihood]:
        return {line.key: line for line in self._read(_oldest_first(self.folder, "likelihoods"), Likelihood)}

    def _path(self, kind: str, rank: int) -> Path:
        return self.folder / f"{kind}-{self.run_id}-{rank}.jsonl"

    def _read(self, paths: Iterable[Path], kind: type[_Line]) -> Iterator[_Line]:
        """Read the intact lines. A restart asks the damaged ones again, and a report counts them as missing."""
        for path in paths:
            with contextlib.suppress(UnusableFile, OSError):
                for line in read_lines(path):
                    with contextlib.suppress(UnusableFile):
                        if not self.has_checksums or _is_intact(line):
                            yield typed(parse_json(line), kind)


def last_written(folder: Path) -> str | None:
    """Say when a log was last written to, or give None if it holds no answers."""
    if not (paths := _oldest_first(folder, "")):
        return None
    return f"{datetime.datetime.fromtimestamp(paths[-1].lstat().st_mtime):%Y-%m-%d %H:%M}"


class ReuseNotices:
    """Tells the user what becomes of the answers that a log held when the run began."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.written = folder, last_written(folder)
        self.has_spoken = False

    def tell(self, reused: int, wanted: int) -> None:
        """Say how many of the answers that are wanted now come from the log."""
        if reused:
            notices.info(f"Reusing {reused:,} of {wanted:,} answers, stored by {self.written} in {self.folder}.")
        elif wanted and self.written and not self.has_spoken:
            tell_of_unused(self.folder, "they answer other prompts, or had other generation settings or another seed")
        self.has_spoken |= wanted > 0


def tell_of_unused(folder: Path, reason: str) -> None:
    """Say why the answers in a log, if it has any, are not used."""
    if written := last_written(folder):
        notices.info(f"The answers stored by {written} in {folder} are kept but not used, because {reason}.")


def _oldest_first(folder: Path, kind: str) -> list[Path]:
    return sorted(folder.glob(f"{kind}*.jsonl"), key=lambda path: path.lstat().st_mtime_ns)


def _sealed(line: Response | Likelihood) -> bytes:
    body = json.dumps(asdict(line)).encode().removesuffix(b"}")
    return body + _CHECKSUM_FIELD + xxhash.xxh3_64_hexdigest(body).encode() + b'"}\n'


def _is_intact(line: bytes) -> bool:
    body, _, checksum = line.rpartition(_CHECKSUM_FIELD)
    return checksum.startswith(xxhash.xxh3_64_hexdigest(body).encode())
