"""What running a step means on any cache: the model's own `forward`, with only its attention replaced."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.decoding.step import Allocator, Step
from lm_eval_mless.models.decoder import Decoder, replaced
from lm_eval_mless.models.passes import ForwardPass, Hook

_NOT_A_NUMBER = -1


class Runner(Protocol):
    @property
    def allocator(self) -> Allocator: ...

    def run(self, step: Step) -> np.ndarray:
        """The token chosen after each of the step's outputs."""


@dataclass(frozen=True)
class Inputs:
    """`Step.table` on the device."""

    tokens: torch.Tensor
    slots: torch.Tensor
    coming: ForwardPass

    @classmethod
    def of(cls, table: torch.Tensor, prompts: Sequence[slice] = ()) -> "Inputs":
        # Copied, because compiled code expects each tensor to start on an aligned address.
        tokens, slots, positions, seeds = (row.clone() for row in table[:4])
        return cls(tokens, slots, ForwardPass(positions, seeds, table[4:].T.contiguous(), prompts))


@dataclass(frozen=True)
class Forward:
    decoder: Decoder
    sampling: Sampling
    hook: Hook | None = None

    def logits(self, inputs: Inputs, outputs: torch.Tensor) -> torch.Tensor:
        if self.hook:
            self.hook.expect(inputs.coming)
        return self.decoder.model(
            input_ids=inputs.tokens[None],
            position_ids=inputs.coming.positions[None],
            attention_mask=self.decoder.no_mask(),
            logits_to_keep=outputs,
            use_cache=False,
        ).logits[0]

    def choose(self, inputs: Inputs, outputs: torch.Tensor) -> torch.Tensor:
        logits = self.logits(inputs, outputs)
        chosen = self.sampling.choose(logits, inputs.coming.seeds[outputs], inputs.coming.positions[outputs])
        return chosen.masked_fill(logits[:, 0].isnan(), _NOT_A_NUMBER)

    def read(self, chosen: torch.Tensor) -> np.ndarray:
        """A step's one wait for the device."""
        tokens = np.array(chosen.tolist())
        # Going on would also spoil the next sequence in that room: masked values are still multiplied.
        if (tokens == _NOT_A_NUMBER).any():
            raise FloatingPointError(f"The model gives NaN in {self.decoder.dtype}. Try a wider dtype.")
        return tokens


class DecodingPath(Protocol):
    """A way to run steps: rows for a CPU, pages for CUDA."""

    @property
    def description(self) -> str:
        """All of it that can change an answer."""

    @property
    def compiles(self) -> bool: ...

    def most_sequences(self, decoder: Decoder) -> int:
        """Beyond this many at a time, nothing is gained."""

    def limits_for(self, running: int, draft_tokens: int) -> Limits: ...

    def sequences_that_fit(self, decoder: Decoder, length: int, processes: int) -> int: ...

    def opened(self, forward: Forward, limits: Limits, longest: int) -> AbstractContextManager[Runner]: ...


@contextlib.contextmanager
def steady_rotary(decoder: Decoder) -> Iterator[None]:
    """For runs too short to change the frequencies: spares each step the look at its length, which waits."""
    with contextlib.ExitStack() as stack:
        for module in decoder.stack.modules():
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
                module.inv_freq = module.original_inv_freq.to(module.inv_freq.device).clone()
                stack.enter_context(replaced(module, "rope_type", "default"))
        yield
