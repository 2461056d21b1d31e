"""Runs steps on CUDA: a paged cache with shared prefixes, one attention kernel, compiled blocks and graphs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache

from lm_eval_mless.model.attention import AttentionCall
from lm_eval_mless.model.decoding.caches.graphs import SIZES, CompiledBlocks, Graphs
from lm_eval_mless.model.decoding.caches.invariance import norms_by_row, without_split_k
from lm_eval_mless.model.decoding.caches.pages import PAGE, PageAllocator, pages_for
from lm_eval_mless.model.decoding.runner import Forward, Inputs
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sizing import Footprint, MemoryPlan, key_shapes, plan_memory
from lm_eval_mless.model.decoding.step import Choices, Step
from lm_eval_mless.model.memory import free_bytes
from lm_eval_mless.model.numerics import send

_DRAFTING_BELOW = 128  # A narrower step is bound by latency, so that guesses are nearly free.


@dataclass(eq=False)
class PagedPath:
    """Opens paged runners. It keeps the last one, so that a further round allocates no cache and captures no graph."""

    graphs: bool
    compiles: bool
    most_pages: int | None = None
    """By default, as many as fit."""
    expected_sequences: int = 0
    """How many may come in later rounds. The first runner is made wide enough for them."""
    runner: "PagedRunner | None" = field(default=None, init=False)

    @property
    def name(self) -> str:
        return "compiled" if self.compiles else "paged"

    @property
    def description(self) -> str:
        import triton

        return f"paged, Triton {triton.__version__}{', compiled' if self.compiles else ''}"

    def limits(self, forward: Forward, longest: int, most: int | None, processes: int = 1) -> Limits:
        plan = self.runner.plan if self.runner else _plan(forward, longest)
        drafting_below = min(_DRAFTING_BELOW, plan.rows // (1 + Limits.draft_tokens) + 1)
        return Limits(min(most or plan.rows, plan.rows), Limits.draft_tokens, plan.prefill_tokens, drafting_below)

    @contextlib.contextmanager
    def opened(self, forward: Forward, limits: Limits, longest: int) -> Iterator["PagedRunner"]:
        if not (self.runner and self.runner.can_serve(forward, limits, longest)):
            self.release()
            plan = _plan(forward, longest)
            slots = max(limits.running, min(self.expected_sequences, plan.rows))
            pages = min(slots * (pages_for(longest) + 1) + 1, self.most_pages or plan.pages)
            # A longer table costs next to nothing, and serves a later round with longer prompts.
            # It has two columns at least, because torch would compile the blocks again for a size of one.
            allocator = PageAllocator(pages, slots, 2 * max(longest, PAGE))
            self.runner = PagedRunner(forward, plan, allocator, self)
        self.runner.forward = forward
        try:
            yield self.runner
        except BaseException:
            self.release()
            raise

    def release(self) -> bool:
        runner, self.runner = self.runner, None
        if runner:
            runner.close()
        return runner is not None


def _plan(forward: Forward, longest: int) -> MemoryPlan:
    return plan_memory(Footprint.of(forward), free_bytes(forward.decoder.device), longest)


class PagedRunner:
    """Runs steps on a paged cache. It changes the model only during a step, so its own pass can run between two."""

    def __init__(self, forward: Forward, plan: MemoryPlan, allocator: PageAllocator, path: PagedPath) -> None:
        decoder = forward.decoder
        self.forward, self.plan, self.allocator, self.device = forward, plan, allocator, decoder.device
        self.addresses = _Addresses(send(self.device, allocator.table.copy()))
        shapes = [(len(allocator.users) * PAGE, heads, 2, size) for heads, size in key_shapes(decoder)]
        caches = (torch.empty(shape, device=self.device, dtype=decoder.dtype) for shape in shapes)
        self.blocks = [_BlockPages(cache, self.addresses) for cache in caches]
        slots, columns = allocator.table.shape
        self.history = forward.new_history(slots, columns * PAGE)
        self.graphs = Graphs(self.device) if path.graphs else None
        self.compiled = CompiledBlocks(decoder.blocks if path.compiles else [])
        self.uncompiled_modules = [m for m in decoder.stack.modules() if m not in self.compiled.modules]

    def can_serve(self, forward: Forward, limits: Limits, longest: int) -> bool:
        """Tell whether the graphs compute what `forward` does, and the cache has room for these sequences."""
        slots, columns = len(self.allocator.held), min(self.allocator.table.shape[1], len(self.allocator.free))
        return forward.sampling == self.forward.sampling and limits.running <= slots and pages_for(longest) <= columns

    def run(self, step: Step) -> Choices:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            self._update_page_table()
            if self.history:
                self.history.record(step)
            table = self._padded_table(step)
            if self.graphs and not step.is_prefill and table.shape[1] in SIZES:
                chosen = self.graphs.run(self._choose_after_each, table)
            else:
                # A product with one row would take another kernel, and round otherwise.
                outputs = np.pad(step.outputs, (0, max(0, SIZES[0] - len(step.outputs))))
                chosen = self._choose(
                    Inputs.of(send(self.device, table), step.whole_prompts), send(self.device, outputs)
                )
            return self.forward.read(chosen[:, : len(step.outputs)])

    def close(self) -> None:
        """Free the cache and the graphs now, even if a traceback still refers to this runner."""
        for block in self.blocks:
            del block.cache
        self.history = None
        if self.graphs:
            self.graphs.captured.clear()
        with contextlib.suppress(RuntimeError):  # After some errors, CUDA refuses every call.
            clear_device_cache()

    def _update_page_table(self) -> None:
        if (changes := self.allocator.take_changes()) is not None:
            slots, columns, pages = send(self.device, changes)
            self.addresses.table[slots, columns] = pages

    def _padded_table(self, step: Step) -> np.ndarray:
        """Return the step's table, padded to a graph's size with tokens of the spare slot."""
        count = len(step.tokens)
        # torch would compile the blocks again for a step of one token.
        is_padded = self.device.type == "cuda" or self.compiled.forwards or (self.graphs and not step.is_prefill)
        size = next((size for size in SIZES if size >= count), count) if is_padded else count
        table = np.zeros((6, size), np.int64)
        table[:, :count], table[1, count:] = step.table(), self.allocator.spare_slot
        return table

    def _choose_after_each(self, table: torch.Tensor) -> torch.Tensor:
        return self._choose(Inputs.of(table), torch.arange(table.shape[1], device=self.device))

    def _choose(self, inputs: Inputs, outputs: torch.Tensor) -> torch.Tensor:
        self.addresses.point_at(inputs)
        with contextlib.ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(without_split_k())
                stack.enter_context(norms_by_row(self.uncompiled_modules))
            stack.enter_context(self.forward.decoder.attending_with(dict(enumerate(self.blocks))))
            stack.enter_context(self.compiled.in_use())
            return self.forward.choose(inputs, outputs, self.history)


class _Addresses:
    """Tells every block where in the cache the current step's tokens are."""

    slots: torch.Tensor
    positions: torch.Tensor
    cells: torch.Tensor

    def __init__(self, table: torch.Tensor) -> None:
        self.table = table

    def point_at(self, inputs: Inputs) -> None:
        self.slots, self.positions = inputs.slots, inputs.coming.positions
        self.cells = self.table[self.slots, self.positions // PAGE] * PAGE + self.positions % PAGE


class _BlockPages:
    """Attends over one block's keys and values. Blocks differ only in tensors, so they share their compiled code."""

    def __init__(self, cache: torch.Tensor, addresses: _Addresses) -> None:
        from lm_eval_mless.model.decoding.caches import kernels  # noqa: F401 (it needs Triton, and registers the operator)

        self.cache, self.addresses = cache, addresses

    def __call__(self, call: AttentionCall) -> torch.Tensor:
        at = self.addresses
        return torch.ops.mless.paged_attention(
            *(call.query, call.key, call.value, self.cache, at.table, at.slots, at.positions, at.cells),
            *(call.hidden, call.sinks, call.scaling, call.window, call.softcap),
        )
