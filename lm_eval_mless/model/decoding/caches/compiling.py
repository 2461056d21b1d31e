"""Compiles a model's blocks one by one, so that all of one kind share their code. torch keeps that on disk."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.fx.experimental import _config as shape_config

from lm_eval_mless.model.decoder import replaced

_MOST_VARIANTS = 64


class CompiledBlocks:
    """Holds compiled versions of blocks. A block with a hook is left out, so that the hook's code runs as it is."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        plain = [block for block in blocks if not any(module._forward_hooks for module in block.modules())]
        self.modules = {module for block in plain for module in block.modules()}
        self.forwards = {
            block: torch.compile(block.forward, dynamic=True, fullgraph=True, options=_options()) for block in plain
        }

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Have the blocks run their compiled code for the length of a `with` block."""
        with contextlib.ExitStack() as stack:
            if self.forwards:
                # Beyond its limit of variants, torch would quietly run a block uncompiled, which rounds otherwise.
                stack.enter_context(torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS))
                # Nor may a number of tokens that happens to equal another size get a variant of its own.
                stack.enter_context(shape_config.patch(use_duck_shape=False))  # type: ignore[attr-defined]
            for block, forward in self.forwards.items():
                stack.enter_context(replaced(block, "forward", forward))
            yield


def _options() -> dict[str, Any]:
    """Where torch offers it, have the kernels of sums chosen without timing them, and so alike in every run."""
    return {"deterministic": True} if "deterministic" in torch._inductor.list_options() else {}
