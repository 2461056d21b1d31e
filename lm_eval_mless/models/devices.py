"""What a model really runs on, and a fingerprint of what it really is."""

import json
from importlib.metadata import version
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device

from lm_eval_mless.digest import digest
from lm_eval_mless.log import logger

_LIBRARIES = ("lm-eval-mless", "lm-eval", "transformers", "math-verify")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"torch": str(torch.__version__)}


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


def default_dtype(device: torch.device) -> str:
    """For a user who named none: the checkpoint's own, unless that would be emulated."""
    if device.type == "cpu" and not has_native_bfloat16():
        logger.warning("This CPU has no native bfloat16, so the model runs in float32. Set dtype to choose.")
        return "float32"
    return "auto"


def has_native_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.cpu._is_avx512_bf16_supported()


def weights_fingerprint(model: torch.nn.Module) -> str:
    """Of the weights in memory, so it sees adapters and a checkpoint overwritten at the same path."""
    hasher = xxhash.xxh3_128()
    for module in model.modules():
        with align_module_device(module):  # Brings offloaded weights in.
            for name, tensor in [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]:
                # A dynamic rotary embedding rewrites its frequencies; the config determines them.
                if "inv_freq" not in name and not tensor.is_meta:
                    hasher.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
                    hasher.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        hasher.update(str(getattr(module, "scaling", "")).encode())  # A LoRA's strength is not a tensor.
    return hasher.hexdigest()[:16]


def setup_fingerprint(config: Any, tokenizer: Any) -> str:
    """Of what, beside the weights, turns a prompt's text into outputs."""
    settings = {name: value for name, value in config.to_dict().items() if name != "_name_or_path"}
    pipeline = json.loads(tokenizer.backend_tokenizer.to_str())
    pipeline |= {"padding": None, "truncation": None}  # Left over from the last call.
    return digest(repr(settings), config._attn_implementation, json.dumps(pipeline))
