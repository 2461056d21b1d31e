"""Runs steps on a cache with a row of keys and values for each running sequence. It needs nothing but torch."""

import contextlib
import functools
import math
import mmap
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import hardshrink

from lm_eval_mless.model.attention import AttentionCall, attend_as_stock
from lm_eval_mless.model.decoder import Decoder, device_of
from lm_eval_mless.model.decoding.caches.bands import ALIGNMENT, Bands
from lm_eval_mless.model.decoding.caches.unpadded import Unpadded, attend_to_one_text, can_attend
from lm_eval_mless.model.decoding.linear import FastLinearLayers
from lm_eval_mless.model.decoding.runner import Forward, Inputs
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sizing import Footprint, cache_bytes_by_block
from lm_eval_mless.model.decoding.step import Choices, Step
from lm_eval_mless.model.memory import free_bytes
from lm_eval_mless.model.numerics import send

# Not cuDNN's, which builds a plan for every new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_USABLE_SHARE = 0.6  # The rest is for a step's activations.
_GROWTH = 128
_CPU_GROWTH = 4096  # Room that is never written costs nothing there.
# Sequences times weights. In a smaller step, a CPU spends so much time on other things that a guess costs it little.
_PRODUCTS_IN_A_FULL_STEP = 8 * 10**9
# OLMo 2 has channels near 1e-22. Their products are subnormal numbers, which Intel CPUs take many times longer over.
_NEGLIGIBLE_QUERY = 1e-12


class RowPath:
    """Opens runners on the row cache."""

    name = description = "rows"
    linear_layers: FastLinearLayers | None = None
    """Kept from one runner to the next, so that a further round does not pack the weights again."""

    def limits(self, forward: Forward, longest: int, most: int | None, processes: int = 1) -> Limits:
        # Made first, since they take memory too.
        self.linear_layers = self.linear_layers or FastLinearLayers(forward.decoder.model, processes)
        limits = Limits(rows_that_fit(forward, longest, most, processes))
        if forward.decoder.device.type != "cpu":
            return limits
        # On a CPU, arithmetic is the bound: every guess takes time, and a larger prefill gains nothing.
        weights = sum(weight.numel() for weight in forward.decoder.model.parameters())
        return replace(limits, prefill_tokens=512, cautious_from=max(8, _PRODUCTS_IN_A_FULL_STEP // weights))

    @contextlib.contextmanager
    def opened(self, forward: Forward, limits: Limits, longest: int) -> Iterator["RowRunner"]:
        decoder, runner = forward.decoder, RowRunner(forward, limits.running, longest + ALIGNMENT)
        attends = {index: functools.partial(runner.attend, block) for index, block in enumerate(runner.blocks)}
        with self._fast_linear_layers(decoder.model), sdpa_kernel(_KERNELS), decoder.attending_with(attends):
            yield runner

    @contextlib.contextmanager
    def rounding_as_in_generation(self, decoder: Decoder) -> Iterator[None]:
        """Have the model's own pass over one text use our CPU kernels, so that it would choose its own tokens again."""

        def attend(module: torch.nn.Module, call: AttentionCall) -> torch.Tensor:
            if can_attend(call, is_prefill=True):
                return attend_to_one_text(call)
            return attend_as_stock(module, decoder.config._attn_implementation == "eager", call, first_position=0)

        may_use_the_kernel = decoder.layout and decoder.device.type == "cpu" and decoder.dtype == torch.bfloat16
        attends = {index: functools.partial(attend, module) for index, module in decoder.attention.items()}
        with self._fast_linear_layers(decoder.model), decoder.attending_with(attends if may_use_the_kernel else {}):
            yield

    def _fast_linear_layers(self, model: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
        self.linear_layers = self.linear_layers or FastLinearLayers(model)
        return self.linear_layers.in_use()

    def release(self) -> bool:
        layers, self.linear_layers = self.linear_layers, None
        return bool(layers and any(layers.from_copies.values()))


def rows_that_fit(forward: Forward, longest: int, most: int | None, processes: int) -> int:
    """Return how many sequences of this length every device has room for, up to `most` or as many as are of use."""
    decoder, footprint = forward.decoder, Footprint.of(forward)
    needed = Counter[torch.device]()  # By one sequence, with logits for a few drafts.
    needed[decoder.device] += footprint.choosing_per_row(longest) * (1 + Limits.draft_tokens)
    for block, size in zip(decoder.blocks, cache_bytes_by_block(decoder), strict=True):
        needed[device_of(block)] += size * longest
    fitting = min(free_bytes(device, processes) * _USABLE_SHARE / size for device, size in needed.items())
    return min(max(1, int(fitting)), most or (256 if decoder.device.type == "cuda" else 64))


class RowAllocator:
    """Keeps the running sequences in the first rows, so that attention reads a slice and copies nothing."""

    def __init__(self) -> None:
        self.order: list[int] = []
        """The slot in each row, once `pending_copies` are made."""
        self.sources: dict[int, int] = {}
        """By slot: the row where its keys are now. For a new sequence, a row that begins as it does."""
        self.lengths: dict[int, int] = {}
        """By slot: how much of that row matters."""
        self.donors: dict[int, np.ndarray] = {}
        """By slot: the tokens that it has computed and may share."""
        self.newcomers: dict[int, np.ndarray] = {}

    def admit(self, slot: int, tokens: np.ndarray, shareable: int) -> int:
        shares = ((_common_length(tokens[:shareable], theirs), donor) for donor, theirs in self.donors.items())
        shared, donor = max(shares, default=(0, 0))
        self.sources[slot] = self.sources[donor] if shared else len(self.order)
        self.lengths[slot], self.newcomers[slot] = shared, tokens[:shareable]
        self.order.append(slot)
        return shared

    def reserve(self, slots: np.ndarray, lengths: np.ndarray) -> bool:
        return True

    def release(self, slot: int) -> None:
        self.order[self.order.index(slot)] = self.order[-1]
        self.order.pop()
        del self.sources[slot], self.lengths[slot], self.donors[slot]

    def in_order(self, slots: np.ndarray) -> np.ndarray:
        return np.array(self.order)

    def pending_copies(self, step: Step) -> tuple[list[int], list[int], int]:
        """Return the rows to write before `step`, the rows to read, and the length. The copies then count as made."""
        moved = [(row, slot) for row, slot in enumerate(self.order) if self.sources[slot] != row]
        sources = [self.sources[slot] for _, slot in moved]
        length = max((self.lengths[slot] for _, slot in moved), default=0)
        self.sources.update((slot, row) for row, slot in moved)
        self.lengths.update(zip(step.slots.tolist(), (step.starts + step.widths).tolist(), strict=True))
        self.donors, self.newcomers = self.donors | self.newcomers, {}
        return [row for row, _ in moved], sources, length


class RowRunner:
    """Runs steps on the row cache. Each block's part of it lies on that block's device."""

    def __init__(self, forward: Forward, rows: int, max_length: int) -> None:
        self.forward, self.allocator = forward, RowAllocator()
        self.blocks = [_BlockRows(rows, max_length) for _ in forward.decoder.blocks]
        self.history = forward.new_history(rows, max_length)
        self.devices = {device_of(block) for block in forward.decoder.blocks}
        self.is_on_cpu = any(device.type == "cpu" for device in self.devices)
        self.bands_on: Callable[[torch.device], Bands]
        self.unpadded: Unpadded | None = None
        """This and the bands are the current step's two ways to attend."""
        self.is_prefill = False

    def run(self, step: Step) -> Choices:
        destinations, sources, length = self.allocator.pending_copies(step)
        if destinations:
            rows = {device: send(device, [destinations, sources]) for device in self.devices}
            for block in self.blocks:
                block.copy_rows(rows[block.stored.device], length)
        first_row = len(self.allocator.order) - len(step.slots)
        # Made on first use, since most decode steps on a CPU need none.
        self.bands_on = functools.cache(lambda device: Bands(step, first_row, send(device, step.positions)))
        self.unpadded = Unpadded(step, first_row) if self.is_on_cpu else None
        self.is_prefill = step.is_prefill
        device = self.forward.decoder.device
        inputs = Inputs.of(send(device, step.table()), step.whole_prompts)
        if self.history:
            self.history.record(step)
        return self.forward.read(self.forward.choose(inputs, send(device, step.outputs), self.history))

    def attend(self, block: "_BlockRows", call: AttentionCall) -> torch.Tensor:
        if call.query.is_cpu:
            call = replace(call, query=hardshrink(call.query, _NEGLIGIBLE_QUERY))
        way = self.unpadded if self.unpadded and can_attend(call, self.is_prefill) else self.bands_on(call.key.device)
        return way.attend(call, block.with_room(way.cache_length, like=call.key))


class _BlockRows:
    """Holds one block's keys and values. Blocks grow one at a time, so that the whole cache is never held twice."""

    def __init__(self, rows: int, max_length: int) -> None:
        self.rows, self.max_length = rows, max_length
        self.stored = torch.empty(2, rows, 0, 0, 0)
        """[key or value, rows, key heads, positions, head size]"""

    def copy_rows(self, rows: torch.Tensor, length: int) -> None:
        destinations, sources = rows
        self.stored[:, destinations, :, :length] = self.stored[:, sources, :, :length]

    def with_room(self, length: int, like: torch.Tensor) -> torch.Tensor:
        old = self.stored
        if length > old.shape[3]:
            size = max(length, min(length + (_CPU_GROWTH if like.is_cpu else _GROWTH), self.max_length))
            self.stored = _zeros((2, self.rows, like.shape[1], size, like.shape[3]), like)
            if old.numel():
                self.stored[:, :, :, : old.shape[3]] = old
        return self.stored


def _zeros(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    if not like.is_cpu or not hasattr(mmap, "MAP_PRIVATE"):
        return like.new_zeros(shape)
    # The system hands over a page when it is first written, so a row's padding takes no memory.
    try:
        pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(str(error)) from error
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def _common_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
