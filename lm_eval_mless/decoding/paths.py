"""Chooses between the two ways to run steps, and checks the paged one before it is trusted."""

import os
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from lm_eval_mless.decoding.caches.paged import PagedPath
from lm_eval_mless.decoding.caches.rows import RowPath
from lm_eval_mless.decoding.engine import why_unsupported
from lm_eval_mless.decoding.runner import DecodingPath, Forward, steady_rotary
from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.decoding.step import Step
from lm_eval_mless.log import logger
from lm_eval_mless.models.decoder import Decoder

PathChoice = Literal["auto", "paged", "rows"]

_CHECKED_PROMPT = [(37 * number + 11) % 200 for number in range(20)]


def choose_path(decoder: Decoder, choice: PathChoice = "auto") -> DecodingPath:
    """Pages on CUDA, if they pass their check, and otherwise rows."""
    if choice == "rows" or why_unsupported(decoder) or (choice == "auto" and decoder.device.type != "cuda"):
        return RowPath()
    # The routing of experts reads values back, which neither a graph nor compiled code can do.
    path = PagedPath(graphs=decoder.device.type == "cuda" and not decoder.has_experts, compiles=False)
    if reason := why_unfit(decoder, path):
        logger.warning(f"Using the row cache, whose 16-bit answers depend on the batch, because {reason}.")
        return RowPath()
    return path


def compiled_if_fit(decoder: Decoder, path: DecodingPath) -> DecodingPath:
    if decoder.has_experts or not isinstance(path, PagedPath):
        return path
    compiled = replace(path, compiles=True)
    if reason := why_unfit(decoder, compiled):
        logger.warning(f"The blocks are not compiled, which is slower, because when they were, {reason}.")
        return path
    return compiled


def why_unfit(decoder: Decoder, path: PagedPath) -> str | None:
    if decoder.device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return "the paged one needs CUDA, or TRITON_INTERPRET=1"
    try:
        return _why_it_disagrees(decoder, path)
    except Exception as error:  # Triton, a C compiler, the driver and torch.compile each fail in their own way.
        first_line = next(iter(str(error).strip().splitlines()), "")
        return f"the paged one failed to start ({type(error).__name__}: {first_line[:200]})"


def _why_it_disagrees(decoder: Decoder, path: PagedPath) -> str | None:
    tokens, zero = np.array(_CHECKED_PROMPT), np.zeros(1, np.int64)
    step = Step(False, zero, zero, zero + len(tokens), tokens, zero, np.zeros((1, 2), np.int64), zero)
    limits = Limits(running=1, draft_tokens=len(tokens) - 1, drafting_below=2)
    with torch.no_grad():
        own = decoder.model(torch.tensor([_CHECKED_PROMPT], device=decoder.device), use_cache=False).logits[0].float()
    forward = Forward(decoder, Sampling())
    with steady_rotary(decoder), path.opened(forward, limits, len(tokens)) as runner, torch.inference_mode():
        runner.allocator.admit(0, tokens, shareable=0)
        replayed = runner.run(step)
        paged = runner.logits(step).float()
    error = float((paged - own).norm() / (own - own.mean(-1, keepdim=True)).norm())
    if not error < (1e-3 if decoder.dtype == torch.float32 else 0.1):
        return f"the paged one's logits differ from the model's own by {error:.1%}"
    if replayed.tolist() != paged.max(-1).indices.tolist():
        return "the paged one's captured graph disagrees with its plain run"
    return None
