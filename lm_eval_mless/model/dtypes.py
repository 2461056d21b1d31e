"""Chooses the dtype for a user who named none."""

import os

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from lm_eval_mless.common.log import logger
from lm_eval_mless.model.architectures import layout_of
from lm_eval_mless.model.decoding.linear import has_kernel_for_native_bfloat16
from lm_eval_mless.model.devices import dtype_name, is_card_without_bfloat16
from lm_eval_mless.model.memory import free_bytes

_BYTES_FOR_A_FLOAT32_WEIGHT = 5
"""Four for itself, and room for the cache and a step."""


def default_dtype(device: torch.device, config: PreTrainedConfig) -> str:
    """Return a GPU's dtype: the checkpoint's own, unless that is emulated. Any model can run float32 on a CPU."""
    if device.type == "cpu":
        return "float32"
    stored = dtype_name(getattr(config, "dtype", None) or "unknown")
    if is_card_without_bfloat16(device) and stored not in ("float16", "float32"):
        # Gemma's activations overflow float16, and so might those of a checkpoint that names no dtype.
        dtype = "float32" if stored == "unknown" or "gemma" in config.model_type else "float16"
        logger.warning(f"This GPU has no native bfloat16, so the model runs in {dtype}. Set dtype to choose.")
        return dtype
    return "auto"


def dtype_to_generate_on_a_cpu(empty: PreTrainedModel, is_loaded_plainly: bool) -> str:
    """Return the fastest dtype whose answers do not depend on the batch, or bfloat16 if no other fits the memory.

    `empty` is the model without its weights. It is not loaded plainly if it will be adapted, quantised or offloaded.
    """
    is_stored_so = empty.config.dtype == torch.bfloat16 and not getattr(empty.config, "quantization_config", None)
    if is_stored_so and is_loaded_plainly and _suits_our_kernels(empty) and has_kernel_for_native_bfloat16():
        logger.info("This CPU has native bfloat16, so the model runs in that. Set dtype to choose.")
        return "bfloat16"
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if _BYTES_FOR_A_FLOAT32_WEIGHT * empty.num_parameters() < free_bytes(torch.device("cpu"), processes):
        logger.info("The model runs in float32. Set dtype to choose.")
        return "float32"
    logger.warning(
        "There is too little memory for float32, so the model runs in bfloat16, "
        "in which some models' answers depend on the batch. Set dtype to choose."
    )
    return "bfloat16"


def _suits_our_kernels(model: PreTrainedModel) -> bool:
    """Tell whether they would compute all of its products and attention. In 16 bits, torch's depend on the batch."""
    if not layout_of(model.config) or getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        return False
    # Experts keep their matrices in other kinds of module, and the one family with attention sinks has experts.
    return all(
        type(module) is torch.nn.Linear or isinstance(module, torch.nn.Embedding)
        for module in model.get_decoder().modules()
        if any(weight.ndim > 1 for weight in module.parameters(recurse=False))
    )
