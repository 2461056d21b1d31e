"""Tells how much memory is free, and recovers when it runs out all the same."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TypeVar

import psutil
import torch
from accelerate.utils.memory import clear_device_cache

from lm_eval_mless.common.log import logger

_Item = TypeVar("_Item")
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")

CGROUP_ROOT = Path("/sys/fs/cgroup")
# Version 2, then version 1: the limit, the usage, and the statistics with the line for cache that can be dropped.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def free_bytes(device: torch.device, processes: int = 1) -> int:
    """Return the memory that this process may still take. `processes` is the number that share the host's."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return min([psutil.virtual_memory().available, *_room_in_control_groups()]) // processes


def _room_in_control_groups() -> list[int]:
    """Return the room under each memory limit: a container's at the root, a batch job's at or above our own group."""
    groups = [Path()]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].partition("::/")[2])
        groups += [own, *own.parents]
    rooms = []
    for folder in {CGROUP_ROOT / group for group in groups}:
        for limit, usage, statistics, droppable in _CGROUP_FILES:
            with contextlib.suppress(OSError, ValueError):  # No such group, or a limit of `max`.
                lines = dict(line.split() for line in (folder / statistics).read_text().splitlines())
                used = int((folder / usage).read_text()) - int(lines.get(droppable, 0))
                rooms.append(max(0, int((folder / limit).read_text()) - used))
    return rooms


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out, which each device and library reports in its own way."""
    is_named_so = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named_so or (isinstance(error, RuntimeError) and any(m in str(error) for m in _OUT_OF_MEMORY_MESSAGES))


def reclaim_memory() -> None:
    """Hand back what a failed attempt held. Call this after the `except` block, whose traceback still holds it."""
    clear_device_cache(garbage_collection=True)


def shrinking_on_out_of_memory(attempt: Callable[[int], Iterator[_Item]], size: int) -> Generator[_Item, None, None]:
    """Yield from `attempt(size)`, and then from one of half the size for as long as memory runs out."""
    while True:
        try:
            yield from attempt(size)
            return
        except Exception as error:
            if size <= 1 or not is_out_of_memory(error):
                raise
        reclaim_memory()
        size //= 2
        logger.warning(f"Out of memory: going on with {size} sequences at a time.")
