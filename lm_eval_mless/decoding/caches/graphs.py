"""CUDA graphs of a decode step, over static buffers."""

from collections.abc import Callable

import numpy as np
import torch

SIZES = (8, 16, 32, 48, 64, 96, *range(128, 512, 64), *range(512, 2049, 128))
"""A step is padded to the next of these numbers of tokens."""

Replay = Callable[[], torch.Tensor]


class Graphs:
    """Each size is captured when it is first needed, so that a small run captures few."""

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.captured: dict[int, tuple[torch.Tensor, torch.Tensor, Replay]] = {}
        self.pool = None

    def run(self, table: np.ndarray) -> torch.Tensor:
        """The result is valid until the next call."""
        size = table.shape[1]
        if size not in self.captured:
            host = torch.zeros(table.shape, dtype=torch.int64, pin_memory=self.device.type == "cuda")
            host.numpy()[:] = table
            static = host.to(self.device, copy=True)
            self.captured[size] = host, static, self._capture(static)
        host, static, replay = self.captured[size]
        host.numpy()[:] = table
        static.copy_(host, non_blocking=True)
        return replay()

    def _capture(self, static: torch.Tensor) -> Replay:
        self.function(static)  # Kernels are built here, outside the capture. Running a step twice changes nothing.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool):
            result = self.function(static)
        self.pool = graph.pool()  # type: ignore[assignment]

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay
