"""A row of keys and values for each running sequence. It needs nothing but torch."""

import contextlib
import math
import mmap
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lm_eval_mless.decoding.caches.bands import ALIGNMENT, Bands
from lm_eval_mless.decoding.linear import packed_linear_layers
from lm_eval_mless.decoding.memory import LOGIT_BYTES, cache_bytes_per_token
from lm_eval_mless.decoding.runner import Forward, Inputs
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.decoding.step import Step
from lm_eval_mless.models.attention import AttentionCall
from lm_eval_mless.models.decoder import Decoder
from lm_eval_mless.models.devices import free_bytes
from lm_eval_mless.models.numerics import send

# Not cuDNN's, which builds a plan for every new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_USABLE_SHARE = 0.6  # The rest is for a step's activations.
_GROWTH = 128
_CPU_GROWTH = 4096  # Room that is never written costs nothing there.


class RowPath:
    description = "rows"
    compiles = False

    def limits_for(self, running: int, draft_tokens: int) -> Limits:
        return Limits(running, draft_tokens)

    def sequences_that_fit(self, decoder: Decoder, length: int, processes: int = 1) -> int:
        each = cache_bytes_per_token(decoder) * length + decoder.config.vocab_size * LOGIT_BYTES
        return max(1, int(free_bytes(decoder.device, processes) * _USABLE_SHARE / each))

    def most_sequences(self, decoder: Decoder) -> int:
        return 256 if decoder.device.type == "cuda" else 64

    @contextlib.contextmanager
    def opened(self, forward: Forward, limits: Limits, longest: int) -> Iterator["RowRunner"]:
        decoder, runner = forward.decoder, RowRunner(forward, limits.running, longest + ALIGNMENT)
        attends = {index: block.attend for index, block in enumerate(runner.blocks)}
        with packed_linear_layers(decoder.model), sdpa_kernel(_KERNELS), decoder.attending_with(attends):
            yield runner


class RowAllocator:
    """Running sequences always fill the first rows, so that attention reads a slice and copies nothing."""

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
        """The rows to write before `step`, the rows to read, and the length. They count as made from then on."""
        moved = [(row, slot) for row, slot in enumerate(self.order) if self.sources[slot] != row]
        sources = [self.sources[slot] for _, slot in moved]
        length = max((self.lengths[slot] for _, slot in moved), default=0)
        self.sources.update((slot, row) for row, slot in moved)
        self.lengths.update(zip(step.slots.tolist(), (step.starts + step.widths).tolist(), strict=True))
        self.donors, self.newcomers = self.donors | self.newcomers, {}
        return [row for row, _ in moved], sources, length


class RowRunner:
    def __init__(self, forward: Forward, rows: int, max_length: int) -> None:
        self.forward, self.allocator = forward, RowAllocator()
        self.blocks = [_Block(self, rows, max_length) for _ in forward.decoder.blocks]
        self.bands: Bands

    def run(self, step: Step) -> np.ndarray:
        device = self.forward.decoder.device
        destinations, sources, length = self.allocator.pending_copies(step)
        if destinations:
            written, read = send(device, destinations), send(device, sources)
            for block in self.blocks:
                block.copy_rows(written, read, length)
        inputs = Inputs.of(send(device, step.table()), step.whole_prompts)
        self.bands = Bands(
            step, first_row=len(self.allocator.order) - len(step.slots), positions=inputs.coming.positions
        )
        return self.forward.read(self.forward.choose(inputs, send(device, step.outputs)))


class _Block:
    """One block's keys and values. Blocks grow one at a time, so that the whole cache is never held twice."""

    def __init__(self, runner: RowRunner, rows: int, max_length: int) -> None:
        self.runner, self.rows, self.max_length = runner, rows, max_length
        self.stored: torch.Tensor | None = None
        """[key or value, rows, key heads, positions, head size]"""

    def attend(self, call: AttentionCall) -> torch.Tensor:
        bands = self.runner.bands
        return bands.attend(call, self._with_room(bands.cache_length, like=call.key))

    def copy_rows(self, destinations: torch.Tensor, sources: torch.Tensor, length: int) -> None:
        assert self.stored is not None
        self.stored[:, destinations, :, :length] = self.stored[:, sources, :, :length]

    def _with_room(self, length: int, like: torch.Tensor) -> torch.Tensor:
        old = self.stored
        if old is not None and length <= old.shape[3]:
            return old
        size = max(length, min(length + (_CPU_GROWTH if like.is_cpu else _GROWTH), self.max_length))
        self.stored = _zeros((2, self.rows, like.shape[1], size, like.shape[3]), like)
        if old is not None:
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
