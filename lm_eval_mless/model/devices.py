"""Chooses the device and the dtype, and describes them for the results."""

import torch
from transformers import PreTrainedConfig

from lm_eval_mless.common.log import logger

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


def default_dtype(device: torch.device, config: PreTrainedConfig) -> str:
    """Return the dtype for a user who named none: the checkpoint's own, unless that would be emulated."""
    if device.type == "cpu" and not has_native_bfloat16():
        logger.info("This CPU has no native bfloat16, so the model runs in float32. Set dtype to choose.")
        return "float32"
    stored = dtype_name(getattr(config, "dtype", None) or "unknown")
    if is_card_without_bfloat16(device) and stored not in ("float16", "float32"):
        # Gemma's activations overflow float16, and so might those of a checkpoint that names no dtype.
        dtype = "float32" if stored == "unknown" or "gemma" in config.model_type else "float16"
        logger.warning(f"This GPU has no native bfloat16, so the model runs in {dtype}. Set dtype to choose.")
        return dtype
    return "auto"


def is_card_without_bfloat16(device: torch.device) -> bool:
    """Tell whether this is an NVIDIA card that only emulates bfloat16, such as a T4 or a V100."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(device) < _FIRST_CAPABILITY_WITH_BFLOAT16


def has_native_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.cpu._is_avx512_bf16_supported()
