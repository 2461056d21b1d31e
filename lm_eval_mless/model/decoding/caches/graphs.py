"""Cuts the cost of launching a decode step: by replaying it as a CUDA graph, and by compiling the model's blocks."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.fx.experimental import _config as shape_config

from lm_eval_mless.model.decoder import replaced

SIZES = (8, 16, 32, 48, 64, 96, *range(128, 512, 64), *range(512, 2049, 128))
"""A step is padded to the next of these numbers of tokens."""

StepFunction = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class _Captured:
    graph: "torch.cuda.CUDAGraph"
    staging: torch.Tensor
    """The step's table in the host's pinned memory, from where it is copied without a wait."""
    table: torch.Tensor
    result: torch.Tensor


class Graphs:
    """Holds a graph for each size of step. Each is captured when it is first needed, so a small run captures few."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.captured: dict[int, _Captured] = {}

    def run(self, function: StepFunction, table: np.ndarray) -> torch.Tensor:
        """Return `function(table)`, which is valid until the next call. The function must be the same every time."""
        size = table.shape[1]
        if size not in self.captured:
            self.captured[size] = self._capture(function, table)
        captured = self.captured[size]
        captured.staging.numpy()[:] = table
        captured.table.copy_(captured.staging, non_blocking=True)
        captured.graph.replay()
        return captured.result

    def _capture(self, function: StepFunction, table: np.ndarray) -> _Captured:
        staging = torch.zeros(table.shape, dtype=torch.int64, pin_memory=self.device.type == "cuda")
        staging.numpy()[:] = table
        static, graph = staging.to(self.device, copy=True), torch.cuda.CUDAGraph()
        pool = next((other.graph.pool() for other in self.captured.values()), None)  # One graph runs at a time.
        stream = _capture_stream(self.device)
        stream.wait_stream(torch.cuda.current_stream())
        # This outer context puts the stream back even after a failed capture, which `torch.cuda.graph` does not.
        with torch.cuda.stream(stream):
            # Kernels and this stream's cuBLAS workspace are made outside the graph. A step can safely run twice.
            function(static)
            # Another thread, such as NCCL's watchdog under `accelerate launch`, must not spoil the capture.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                result = function(static)
        torch.cuda.current_stream().wait_stream(stream)
        return _Captured(graph, staging, static, result)


@functools.cache
def _capture_stream(device: torch.device) -> "torch.cuda.Stream":
    """Return the device's one stream for captures, since cuBLAS keeps a workspace for every stream that it meets."""
    return torch.cuda.Stream(device)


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
