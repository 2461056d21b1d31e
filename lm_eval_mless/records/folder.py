"""Reads and writes one run's part of a record folder.

Any number of processes can share a folder, and any can be killed: a file is either renamed into place
whole, or appended to by the one process that made it.
"""

import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.numpy
import xxhash

from lm_eval_mless.digest import digest
from lm_eval_mless.interventions.registry import INTERVENTIONS, stored_intervention
from lm_eval_mless.records.format import Likelihood, Manifest, Response, UnusableFile
from lm_eval_mless.records.parsing import check_version, parse_json, read_bytes, read_lines, typed
from lm_eval_mless.records.recording import Recording, from_tensors, to_tensors

_CHECKSUM_FIELD = b', "checksum": "'
_Line = TypeVar("_Line", Response, Likelihood)


class UnreadableRecording(LookupError):
    """A recording that the record should hold is missing or damaged."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason


@dataclass(frozen=True)
class Record:
    """One run's responses and recordings, in a folder that it may share with other runs."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, manifest_path: Path) -> "Record":
        values = parse_json(read_bytes(manifest_path))
        check_version(values)
        manifest = typed(values | {"interventions": {name: values.get(name) for name in INTERVENTIONS}}, Manifest)
        try:
            stored_intervention(manifest.interventions)
        except ValueError as error:
            raise UnusableFile(f"cut off or corrupt: {error}") from None
        if manifest_path.name != f"run-{manifest.run_id}.json":
            raise UnusableFile("its `run_id` is not the one in its name")
        return cls(manifest_path.parent, manifest)

    @property
    def _has_checksums(self) -> bool:
        return self.manifest.format_version >= 2

    def save_manifest(self) -> None:
        values = asdict(self.manifest)
        values |= values.pop("interventions")
        write_whole(self.folder / f"run-{self.manifest.run_id}.json", json.dumps(values, indent=2).encode())

    def recording(self, task: str, problem_id: str, prompt_hash: str, layer: int) -> Recording:
        if layer not in self.manifest.layers:
            raise LookupError(
                " ".join([f"Layer {layer} was not recorded, only {self.manifest.layers}.", *self.manifest.limits])
            )
        path = self._recording_path(task, problem_id, prompt_hash)
        subject = f"the recording of {task}, {problem_id}"
        try:
            return from_tensors(_tensors_in(path), layer, self._has_checksums)
        except FileNotFoundError:
            if limit := self.manifest.problem_limit:
                raise LookupError(
                    f"Only the first {limit} problems were recorded. mless-probe adds the rest."
                ) from None
            raise UnreadableRecording(path, f"{subject} is missing") from None
        except (OSError, UnusableFile) as error:
            raise UnreadableRecording(path, f"{subject} is cut off or corrupt: {error}") from error

    def find_recording(self, task: str, problem_id: str, prompt_hash: str) -> Recording | None:
        """Read a prompt's recording of the first recorded layer, if it is there and whole."""
        with contextlib.suppress(LookupError):
            return self.recording(task, problem_id, prompt_hash, self.manifest.layers[0])
        return None

    def save_recording(self, task: str, problem_id: str, prompt_hash: str, layers: dict[int, Recording]) -> None:
        labels = {"task": task, "problem_id": problem_id, "prompt_hash": prompt_hash}
        content = safetensors.numpy.save(to_tensors(layers), metadata=labels)
        write_whole(self._recording_path(task, problem_id, prompt_hash), content)

    def _recording_path(self, task: str, problem_id: str, prompt_hash: str) -> Path:
        return self.folder / "prompts" / f"{digest(task, problem_id, prompt_hash, self.manifest.layers)}.safetensors"

    def responses(self) -> Iterator[Response]:
        """Read this run's responses, from all of its processes."""
        return self._read(self.responses_files(), Response)

    def responses_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"responses-{self.manifest.run_id}-*.jsonl"))

    def responses_of_all_runs(self) -> Iterator[Response]:
        """Read the responses of every run that shares the folder, oldest first."""
        return self._read(self._oldest_first("responses"), Response)

    def likelihoods_of_all_runs(self) -> Iterator[Likelihood]:
        return self._read(self._oldest_first("likelihoods"), Likelihood)

    def append(self, line: Response | Likelihood, rank: int) -> None:
        path = self._journal("responses" if isinstance(line, Response) else "likelihoods", rank)
        with _explained(path), path.open("ab") as file:
            file.write(_sealed(line))

    def save_responses(self, responses: list[Response], rank: int = 0) -> None:
        write_whole(self._journal("responses", rank), b"".join(map(_sealed, responses)))

    def _journal(self, kind: str, rank: int) -> Path:
        return self.folder / f"{kind}-{self.manifest.run_id}-{rank}.jsonl"

    def _oldest_first(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"{kind}-*.jsonl"), key=lambda path: path.lstat().st_mtime_ns)

    def _read(self, paths: Iterable[Path], kind: type[_Line]) -> Iterator[_Line]:
        """Read the intact lines. A restart asks the damaged ones again, and a report counts them as missing."""
        for path in paths:
            with contextlib.suppress(UnusableFile, OSError):
                for line in read_lines(path):
                    with contextlib.suppress(UnusableFile):
                        if not self._has_checksums or _is_intact(line):
                            yield typed(parse_json(line), kind)


def _sealed(line: Response | Likelihood) -> bytes:
    body = json.dumps(asdict(line)).encode().removesuffix(b"}")
    return body + _CHECKSUM_FIELD + xxhash.xxh3_64_hexdigest(body).encode() + b'"}\n'


def _is_intact(line: bytes) -> bool:
    body, _, checksum = line.rpartition(_CHECKSUM_FIELD)
    return checksum.startswith(xxhash.xxh3_64_hexdigest(body).encode())


def _tensors_in(path: Path) -> dict[str, np.ndarray]:
    content = read_bytes(path)
    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:  # KeyError: a type that NumPy lacks.
        raise UnusableFile(str(error)) from None


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that it is either whole or absent. A link at `path` is replaced, never written through."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "Finished work is kept: mend this and run the same command again"
        raise OSError(error.errno, f"Could not write {path}: {error.strerror}. {advice}") from error
