"""Runs a step on any cache, through the model's own `forward` with only its attention replaced."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lm_eval_mless.model.decoder import Decoder, replaced
from lm_eval_mless.model.decoding.sampling import Sampling, TokenHistory, penalised
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.step import Allocator, Choices, Step
from lm_eval_mless.model.passes import ForwardPass, Hook


class Runner(Protocol):
    """Holds a cache of keys and values, and runs steps on it."""

    @property
    def allocator(self) -> Allocator: ...

    def run(self, step: Step) -> Choices: ...


@dataclass(frozen=True)
class Inputs:
    """Holds the rows of `Step.table` on the device."""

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
    """Turns a step's tokens into the next ones: the model, an intervention's hook if there is one, and sampling."""

    decoder: Decoder
    sampling: Sampling
    hook: Hook | None = None

    def new_history(self, slots: int, longest: int) -> TokenHistory | None:
        """Return the history that a runner must keep for `choose`. Only a repetition penalty needs one."""
        return TokenHistory(slots, longest, self.decoder.device) if self.sampling.has_penalty else None

    def choose(self, inputs: Inputs, outputs: torch.Tensor, history: TokenHistory | None) -> torch.Tensor:
        """Return [2, outputs]: each chosen token and its logit. One float32 tensor needs only one copy to the host."""
        logits, positions = self._logits(inputs, outputs), inputs.coming.positions[outputs]
        if history:
            tokens = history.tokens[inputs.slots[outputs]]
            logits = penalised(logits, tokens, positions, self.sampling.repetition_penalty)
        chosen = self.sampling.choose(logits, inputs.coming.seeds[outputs], positions)
        own = logits.gather(-1, chosen[:, None])[:, 0].masked_fill(logits[:, 0].isnan(), torch.nan)
        return torch.stack([chosen.float(), own.float()])

    def read(self, chosen: torch.Tensor) -> Choices:
        """Fetch what `choose` returned. This is a step's one wait for the device."""
        tokens, logits = np.array(chosen.tolist())
        # Going on would also spoil the next sequence in that room: masked values are still multiplied.
        if np.isnan(logits).any():
            raise FloatingPointError(f"The model gives NaN in {self.decoder.dtype}. Try a wider dtype.")
        return Choices(tokens.astype(np.int64), logits)

    def _logits(self, inputs: Inputs, outputs: torch.Tensor) -> torch.Tensor:
        def only_outputs(head: torch.nn.Module, given: tuple[torch.Tensor]) -> torch.Tensor:
            # `logits_to_keep` would do this too, but not where the model is spread over several devices.
            return given[0][:, outputs.to(given[0].device)]

        if self.hook:
            self.hook.expect(inputs.coming)
        with self.decoder.model.get_output_embeddings().register_forward_pre_hook(only_outputs):
            return self.decoder.model(
                input_ids=inputs.tokens[None],
                position_ids=inputs.coming.positions[None],
                attention_mask=self.decoder.no_mask(),
                use_cache=False,
            ).logits[0]


class DecodingPath(Protocol):
    """Is a way to run steps: on the row cache, or on the paged cache with or without compilation."""

    @property
    def name(self) -> str:
        """The word that marks its answers in the record."""

    @property
    def description(self) -> str:
        """All of it that can change an answer, for the results."""

    def limits(self, forward: Forward, longest: int, most: int | None, processes: int) -> Limits:
        """Return the largest steps that fit the memory, with `most` sequences or else as many as are of use."""

    def opened(self, forward: Forward, limits: Limits, longest: int) -> AbstractContextManager[Runner]:
        """Provide a runner with an empty cache, for sequences of up to `longest` tokens."""

    def release(self) -> bool:
        """Free the memory that is held from one runner to the next, and tell whether there was any."""


@contextlib.contextmanager
def steady_rotary(decoder: Decoder) -> Iterator[None]:
    """Keep the rotary embedding from looking at each step's length, which waits. Only short runs may do this."""
    with contextlib.ExitStack() as stack:
        for module in decoder.stack.modules():
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
                # Not a copy: a graph that was captured in an earlier round still reads this very tensor.
                module.inv_freq = module.original_inv_freq = module.original_inv_freq.to(module.inv_freq.device)
                stack.enter_context(replaced(module, "rope_type", "default"))
        yield
