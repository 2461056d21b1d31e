"""Reads and writes one run's part of a record folder.

Any number of processes can share a folder, and any can be killed: a file is either renamed into place
whole, or appended to by the one process that made it.
"""

import contextlib
import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.numpy

from lm_eval_mless.records.format import (
    Manifest,
    Recording,
    Response,
    check_version,
    from_json,
    from_tensors,
    recording_name,
    to_tensors,
)


class UnreadableRecording(LookupError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason


@dataclass(frozen=True)
class Record:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, manifest_path: Path) -> "Record":
        values = json.loads(manifest_path.read_bytes())
        check_version(values["format_version"])
        return cls(manifest_path.parent, from_json(Manifest, values))

    def save_manifest(self) -> None:
        content = json.dumps(asdict(self.manifest), indent=2).encode()
        _write_whole(self.folder / f"run-{self.manifest.run_id}.json", content)

    def recording(self, task: str, problem_id: str, prompt_hash: str, layer: int = 1) -> Recording:
        if layer not in self.manifest.layers:
            raise LookupError(f"Layer {layer} was not recorded, only {self.manifest.layers}.")
        path = self._recording_path(task, problem_id, prompt_hash)
        try:
            return from_tensors(safetensors.numpy.load(path.read_bytes()), layer)
        except FileNotFoundError:
            raise UnreadableRecording(path, f"the recording of {task}, {problem_id} is missing") from None
        except (OSError, KeyError, safetensors.SafetensorError) as error:
            reason = f"the recording of {task}, {problem_id} is cut off or corrupt"
            raise UnreadableRecording(path, reason) from error

    def has_recording(self, task: str, problem_id: str, prompt_hash: str) -> bool:
        try:
            self.recording(task, problem_id, prompt_hash)
        except UnreadableRecording:
            return False
        return True

    def save_recording(self, task: str, problem_id: str, prompt_hash: str, layers: dict[int, Recording]) -> None:
        labels = {"task": task, "problem_id": problem_id, "prompt_hash": prompt_hash}
        content = safetensors.numpy.save(to_tensors(layers), metadata=labels)
        _write_whole(self._recording_path(task, problem_id, prompt_hash), content)

    def _recording_path(self, task: str, problem_id: str, prompt_hash: str) -> Path:
        return self.folder / recording_name(task, problem_id, prompt_hash, self.manifest.layers)

    def responses(self) -> Iterator[Response]:
        """This run's, from all of its processes."""
        for path in self.responses_files():
            yield from _read_responses(path)

    def responses_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"responses-{self.manifest.run_id}-*.jsonl"))

    def responses_of_all_runs(self) -> Iterator[Response]:
        """Oldest first."""
        for path in sorted(self.folder.glob("responses-*.jsonl"), key=lambda path: path.stat().st_mtime_ns):
            yield from _read_responses(path)

    def append_response(self, response: Response, rank: int) -> None:
        path = self._responses_path(rank)
        with _explained(path), path.open("ab") as file:
            file.write(_line(response))

    def save_responses(self, responses: list[Response], rank: int = 0) -> None:
        _write_whole(self._responses_path(rank), b"".join(map(_line, responses)))

    def _responses_path(self, rank: int) -> Path:
        return self.folder / f"responses-{self.manifest.run_id}-{rank}.jsonl"


def _line(response: Response) -> bytes:
    return json.dumps(asdict(response)).encode() + b"\n"


def _read_responses(path: Path) -> Iterator[Response]:
    with path.open("rb") as file:
        for line in file:
            # A line that does not parse is a torn write; its response is generated again.
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                yield from_json(Response, json.loads(line))


def _write_whole(path: Path, content: bytes) -> None:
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
