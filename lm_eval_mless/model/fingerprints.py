"""Hashes what a model really is, which decides whether its answers may be reused."""

import json
from importlib.metadata import version

import torch
import xxhash
from accelerate.utils import align_module_device
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from lm_eval_mless.common.digest import digest

_LIBRARIES = ("lm-eval-mless", "lm-eval", "transformers", "math-verify")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"torch": str(torch.__version__)}


def weights_fingerprint(model: torch.nn.Module) -> str:
    """Hash the weights in memory, so that adapters and a checkpoint overwritten at the same path are noticed."""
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


def setup_fingerprint(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> str:
    """Hash the config and the tokenizer, which beside the weights turn a prompt's text into outputs."""
    settings = {name: value for name, value in config.to_dict().items() if name != "_name_or_path"}
    is_fast = hasattr(tokenizer, "backend_tokenizer")
    pipeline = json.loads(tokenizer.backend_tokenizer.to_str()) if is_fast else {"vocab": sorted(tokenizer.get_vocab())}
    pipeline |= {"padding": None, "truncation": None}  # Left over from the last call.
    return digest(repr(settings), config._attn_implementation, json.dumps(pipeline))
