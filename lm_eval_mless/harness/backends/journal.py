"""Keeps each reply on disk as soon as it exists, so that a crash loses none. `hf-mless` has its record for this."""

import contextlib
import json
import uuid
from dataclasses import asdict
from pathlib import Path

import msgspec

from lm_eval_mless.experiment.trials import Reply


class Journal:
    """The replies of one model, in a folder with a file for each process that has written to it."""

    def __init__(self, folder: Path | None = None, is_permanent: bool = False) -> None:
        """Without a folder, nothing is kept. Unless `is_permanent`, the journal serves only to finish one run."""
        self.folder, self.is_permanent = folder, is_permanent
        self.has_failures = False
        self.replies: dict[str, Reply] = {}
        self._name = f"{uuid.uuid4().hex[:16]}.jsonl"
        for path in sorted(folder.glob("*.jsonl")) if folder else ():
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, msgspec.ValidationError):  # A torn line is asked again.
                    key, reply = msgspec.convert(json.loads(line), tuple[str, Reply])
                    self.replies.setdefault(key, reply)

    def add(self, key: str, reply: Reply) -> None:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / self._name).open("a", encoding="ascii") as file:
                file.write(json.dumps([key, asdict(reply)]) + "\n")

    def close_if_complete(self) -> None:
        """Delete the journal once the results hold all its replies, so that the next run asks afresh."""
        if self.folder and not self.is_permanent and not self.has_failures:
            for path in self.folder.glob("*.jsonl"):
                path.unlink(missing_ok=True)
            for folder in (self.folder, self.folder.parent):
                with contextlib.suppress(OSError):  # It may hold other runs' files.
                    folder.rmdir()
