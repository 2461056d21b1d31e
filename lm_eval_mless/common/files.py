"""Writes files so that a crash, a full disk or a second copy of the command spoils none."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that it is either whole or absent. A link at `path` is replaced, never written through."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with explaining_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "Finished work is kept: mend this and run the same command again"
        raise OSError(error.errno, f"Could not write {path}: {error.strerror}. {advice}") from error


@contextlib.contextmanager
def as_the_only_copy(folder: Path, work: str) -> Iterator[None]:
    """Refuse to go on if another process is doing the work of this name in the folder. A killed one holds no lock."""
    lock = filelock.FileLock(folder / f".{work}.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(
            f"Another copy of this command is running in {folder}. Wait for it, or give this one another --output_path."
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def files_of(name: str) -> list[tuple[str, int, int]]:
    """List a checkpoint's files. One that was overwritten in place keeps its name, but not its files' times."""
    if not name or not Path(name).exists():
        return []
    paths = sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]
