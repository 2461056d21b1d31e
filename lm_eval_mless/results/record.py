"""Reads and writes one run's part of a record folder: its manifest and its recordings."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.files import write_whole
from lm_eval_mless.experiment.interventions import INTERVENTIONS, stored_intervention
from lm_eval_mless.results.answers import AnswerLog
from lm_eval_mless.results.format import Manifest, UnusableFile
from lm_eval_mless.results.parsing import check_version, parse_json, read_bytes, typed
from lm_eval_mless.results.recording import Recording, from_tensors, to_tensors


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
    def log(self) -> AnswerLog:
        return AnswerLog(self.folder, self.manifest.run_id, not self.manifest.is_first_format)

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
            return from_tensors(_tensors_in(path), layer, not self.manifest.is_first_format)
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


def _tensors_in(path: Path) -> dict[str, np.ndarray]:
    content = read_bytes(path)
    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:  # KeyError: a type that NumPy lacks.
        raise UnusableFile(str(error)) from None
