"""Lists the decoding paths that a model can take, fastest first."""

import importlib
import os
from typing import Literal

import torch

from lm_eval_mless.common.log import logger
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.caches.paged import PagedPath
from lm_eval_mless.model.decoding.caches.rows import RowPath
from lm_eval_mless.model.decoding.engine import why_unsupported
from lm_eval_mless.model.decoding.runner import DecodingPath
from lm_eval_mless.model.devices import is_card_without_bfloat16

PathChoice = Literal["auto", "paged", "rows"]


def possible_paths(decoder: Decoder, choice: PathChoice = "auto") -> list[DecodingPath]:
    """Return the paths in the order in which to fall back on them. The row cache is always the last."""
    if choice == "rows" or why_unsupported(decoder) or (choice == "auto" and decoder.device.type != "cuda"):
        return [RowPath()]
    if reason := _why_not_paged(decoder):
        logger.warning(f"Using the row cache, because the paged path {reason}.")
        return [RowPath()]
    if decoder.has_experts:  # Their routing reads values back, which neither a graph nor compiled code can do.
        return [PagedPath(graphs=False, compiles=False), RowPath()]
    graphs = has_graphs(decoder)
    if decoder.dtype == torch.bfloat16 and is_card_without_bfloat16(decoder.device):
        logger.warning("This GPU only emulates bfloat16, so torch cannot compile the model. dtype=float16 is faster.")
        return [PagedPath(graphs, compiles=False), RowPath()]
    return [PagedPath(graphs, compiles=True), PagedPath(graphs, compiles=False), RowPath()]


def has_graphs(decoder: Decoder) -> bool:
    return decoder.device.type == "cuda"


def _why_not_paged(decoder: Decoder) -> str | None:
    if len({parameter.device for parameter in decoder.model.parameters()} | {decoder.device}) > 1:
        return "needs the whole model on one device"
    if decoder.device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return "needs CUDA, or TRITON_INTERPRET=1"
    try:
        importlib.import_module("lm_eval_mless.model.decoding.caches.kernels")
    except Exception as error:  # A Triton that does not match torch fails in other ways than one that is missing.
        return f"needs Triton ({type(error).__name__}: {error})"
    return None
