"""Chooses the device and the dtype, and tells how much memory is left."""

import contextlib
from pathlib import Path

import psutil
import torch

from lm_eval_mless.log import logger

CGROUP_ROOT = Path("/sys/fs/cgroup")
# Version 2, then version 1: the limit, the usage, and the statistics with the line for cache that can be dropped.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def usable_device(asked: str | None) -> str:
    """Return the device to run on. lm-eval's command line asks for `cuda:0` by default, even without CUDA."""
    return default_device() if not asked or (asked.startswith("cuda") and not torch.cuda.is_available()) else asked


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


def default_dtype(device: torch.device) -> str:
    """Return the dtype for a user who named none: the checkpoint's own, unless that would be emulated."""
    if device.type == "cpu" and not has_native_bfloat16():
        logger.warning("This CPU has no native bfloat16, so the model runs in float32. Set dtype to choose.")
        return "float32"
    return "auto"


def has_native_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.cpu._is_avx512_bf16_supported()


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
