"""Chooses the device, tells what it can do, and describes it for the results."""

import torch

_FIRST_CAPABILITY_WITH_BFLOAT16 = (8, 0)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def usable_device(asked: str | None) -> str:
    """Return the device to run on. lm-eval's command line asks for `cuda:0` by default, even without CUDA."""
    return default_device() if not asked or (asked.startswith("cuda") and not torch.cuda.is_available()) else asked


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


def is_card_without_bfloat16(device: torch.device) -> bool:
    """Tell whether this is an NVIDIA card that only emulates bfloat16, such as a T4 or a V100."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(device) < _FIRST_CAPABILITY_WITH_BFLOAT16


def cpu_has(instructions: str) -> bool:
    """Tell whether this CPU has a set of instructions, such as `avx512_bf16`. An old torch knows only of that one."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(instructions))
    return instructions == "avx512_bf16" and torch.cpu._is_avx512_bf16_supported()
