"""The CUDA path: a paged cache with shared prefixes, one attention kernel, compiled blocks and graphs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import torch
from torch import nn
from torch.fx.experimental import _config as shape_config

from lm_eval_mless.decoding.caches.graphs import SIZES, Graphs
from lm_eval_mless.decoding.caches.invariance import norms_by_row, without_split_k
from lm_eval_mless.decoding.caches.pages import PAGE, PageAllocator, pages_for
from lm_eval_mless.decoding.memory import LOGIT_BYTES, cache_bytes_per_token, key_shapes
from lm_eval_mless.decoding.runner import Forward, Inputs
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.decoding.step import Step
from lm_eval_mless.models.attention import AttentionCall
from lm_eval_mless.models.decoder import Decoder, replaced
from lm_eval_mless.models.devices import free_bytes
from lm_eval_mless.models.numerics import send

_PREFILL_TOKENS = 8192
_DRAFTING_BELOW = 128  # A narrower step is bound by latency, so that guesses are nearly free.
_ACTIVATION_BYTES = 96  # For each token of a prefill and each unit of the model's width.
_USABLE_SHARE = 0.85
_COMPILED_VARIANTS = 64


@dataclass(frozen=True)
class PagedPath:
    graphs: bool
    compiles: bool
    most_pages: int | None = None
    """By default, as many as fit."""

    @property
    def description(self) -> str:
        return f"paged, Triton {version('triton')}{', compiled' if self.compiles else ''}"

    def limits_for(self, running: int, draft_tokens: int) -> Limits:
        return Limits(running, draft_tokens, _PREFILL_TOKENS, _DRAFTING_BELOW)

    def sequences_that_fit(self, decoder: Decoder, length: int, processes: int = 1) -> int:
        """Pages are handed out as they are needed, so only the logits limit it: to a fifth of the memory."""
        return max(1, free_bytes(decoder.device, processes) // (5 * decoder.config.vocab_size * LOGIT_BYTES))

    def most_sequences(self, decoder: Decoder) -> int:
        return 1024

    @contextlib.contextmanager
    def opened(self, forward: Forward, limits: Limits, longest: int) -> Iterator["PagedRunner"]:
        decoder = forward.decoder
        with contextlib.ExitStack() as stack:
            # A hook's own code runs as it is, inside the graphs.
            compiled = [block for block in decoder.blocks if self.compiles and not _has_hooks(block)]
            if decoder.device.type == "cuda":
                inside = {module for block in compiled for module in block.modules()}
                stack.enter_context(torch.cuda.device(decoder.device))
                stack.enter_context(without_split_k())
                stack.enter_context(norms_by_row(m for m in decoder.stack.modules() if m not in inside))
            runner = PagedRunner(
                forward, PageAllocator(self._pages(decoder, limits, longest), limits.running, longest), self.graphs
            )
            stack.enter_context(decoder.attending_with(dict(enumerate(runner.blocks))))
            stack.enter_context(_compiled(compiled))
            yield runner

    def _pages(self, decoder: Decoder, limits: Limits, longest: int) -> int:
        drafted = min(limits.running, limits.drafting_below) * (1 + limits.draft_tokens)
        logits = max(limits.running, drafted) * decoder.config.vocab_size * LOGIT_BYTES
        activations = max(limits.prefill_tokens, longest) * decoder.config.hidden_size * _ACTIVATION_BYTES
        room = max(0, free_bytes(decoder.device) - logits - activations) * _USABLE_SHARE
        fitting = max(int(room / (PAGE * cache_bytes_per_token(decoder))), pages_for(longest) + 1)
        enough = limits.running * (pages_for(longest) + 1) + 1
        return min(enough, self.most_pages or fitting)


class PagedRunner:
    def __init__(self, forward: Forward, allocator: PageAllocator, graphs: bool) -> None:
        decoder = forward.decoder
        self.forward, self.allocator, self.device = forward, allocator, decoder.device
        self.place = _Place(send(self.device, allocator.table.copy()))
        cells = len(allocator.users) * PAGE
        caches = (
            torch.empty(cells, heads, 2, size, device=self.device, dtype=decoder.dtype)
            for heads, size in key_shapes(decoder)
        )
        self.blocks = [_Block(cache, self.place) for cache in caches]
        self.graphs = Graphs(self._choose_after_all, self.device) if graphs else None

    def run(self, step: Step) -> np.ndarray:
        table = self._prepared(step)
        if self.graphs and not step.is_prefill and table.shape[1] in SIZES:
            chosen = self.graphs.run(table)
        else:
            # A product with one row would take another kernel, and round otherwise.
            outputs = np.pad(step.outputs, (0, max(0, SIZES[0] - len(step.outputs))))
            inputs = self._inputs(send(self.device, table), step.whole_prompts)
            chosen = self.forward.choose(inputs, send(self.device, outputs))
        return self.forward.read(chosen[: len(step.outputs)])

    def logits(self, step: Step) -> torch.Tensor:
        """After each of the step's tokens, without a graph."""
        inputs = self._inputs(send(self.device, self._prepared(step)), step.whole_prompts)
        return self.forward.logits(inputs, torch.arange(len(inputs.tokens), device=self.device))[: len(step.tokens)]

    def _prepared(self, step: Step) -> np.ndarray:
        """Brings the device's page table up to date, and pads the step's own table."""
        if (changes := self.allocator.take_changes()) is not None:
            slots, columns, pages = send(self.device, changes)
            self.place.table[slots, columns] = pages
        count = len(step.tokens)
        is_padded = self.device.type == "cuda" or self.graphs
        size = next((size for size in SIZES if size >= count), count) if is_padded else count
        table = np.zeros((6, size), np.int64)
        table[:, :count], table[1, count:] = step.table(), len(self.allocator.table) - 1
        return table

    def _choose_after_all(self, table: torch.Tensor) -> torch.Tensor:
        return self.forward.choose(self._inputs(table, []), torch.arange(table.shape[1], device=self.device))

    def _inputs(self, table: torch.Tensor, prompts: list[slice]) -> Inputs:
        inputs, place = Inputs.of(table, prompts), self.place
        place.slots, place.positions = inputs.slots, inputs.coming.positions
        place.cells = place.table[place.slots, place.positions // PAGE] * PAGE + place.positions % PAGE
        return inputs


class _Place:
    """Where in the cache the current step's tokens are."""

    slots: torch.Tensor
    positions: torch.Tensor
    cells: torch.Tensor

    def __init__(self, table: torch.Tensor) -> None:
        self.table = table


class _Block:
    """Blocks differ only in tensors, so that they share their compiled code."""

    def __init__(self, cache: torch.Tensor, place: _Place) -> None:
        from lm_eval_mless.decoding.caches import kernels  # noqa: F401 (it needs Triton, and registers the operator)

        self.cache, self.place = cache, place

    def __call__(self, call: AttentionCall) -> torch.Tensor:
        place = self.place
        return torch.ops.mless.paged_attention(
            *(call.query, call.key, call.value, self.cache, place.table, place.slots, place.positions, place.cells),
            *(call.hidden, call.sinks, call.scaling, call.window, call.softcap),
        )


def _has_hooks(block: nn.Module) -> bool:
    return any(module._forward_hooks for module in block.modules())


@contextlib.contextmanager
def _compiled(blocks: list[nn.Module]) -> Iterator[None]:
    """torch keeps the compiled code on disk for the next run."""
    with contextlib.ExitStack() as stack:
        if blocks:
            # Beyond its limit of variants, torch would quietly run a block uncompiled, which rounds otherwise.
            stack.enter_context(torch._dynamo.config.patch(recompile_limit=_COMPILED_VARIANTS))
            # Nor may a number of tokens that happens to equal another size get a variant of its own.
            stack.enter_context(shape_config.patch(use_duck_shape=False))  # type: ignore[attr-defined]
            # Where torch offers it: choose the kernels of sums without timing them, and so alike in every run.
            options = {"deterministic": True} if "deterministic" in torch._inductor.list_options() else {}
            for block in blocks:
                forward = torch.compile(block.forward, dynamic=True, fullgraph=True, options=dict(options))
                stack.enter_context(replaced(block, "forward", forward))
        yield
