"""Generates sequences that share their options: on the fast path where it can, otherwise as stock `hf`."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from lm_eval_mless.adapter.host import Host
from lm_eval_mless.adapter.options import Options
from lm_eval_mless.decoding.caches.rows import RowPath
from lm_eval_mless.decoding.engine import Engine, why_unsupported
from lm_eval_mless.decoding.memory import shrinking_on_out_of_memory
from lm_eval_mless.decoding.runner import Forward, Path
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.harness.internals import generate_as_stock
from lm_eval_mless.log import logger
from lm_eval_mless.models.architectures import steady_rotary_length
from lm_eval_mless.models.passes import Hook, RowOfPass

_UNTESTED_FAMILY_BATCH = 16


def why_stock(lm: Host, options: Options) -> str | None:
    if unimplemented := options.unimplemented:
        return f"the fast path does not implement {', '.join(unimplemented)}"
    if lm.mixed_precision_dtype is not None:
        return "the fast path does not implement mixed_precision_dtype"
    return why_unsupported(lm.decoder)


@dataclass
class Generation:
    lm: Host
    path: Path
    options: Options
    on_tokens: Callable[[int], None]
    on_finish: Callable[[Sequence], None]

    @cached_property
    def stop(self) -> StopRule:
        return StopRule(self.lm.tokenizer, [self.lm.eot_token_id, *self.options.end_tokens], self.options.until)

    def run(self, sequences: list[Sequence]) -> None:
        lm, reason = self.lm, why_stock(self.lm, self.options)
        steady = steady_rotary_length(lm.decoder.config)
        short = [sequence for sequence in sequences if sequence.longest <= steady]
        long = [sequence for sequence in sequences if sequence.longest > steady]
        if reason or long:
            rotary = f"its rotary embedding changes beyond {steady} tokens, which {len(long)} answers may reach"
            logger.warning(f"Using stock generation, which is slower, because {reason or rotary}.")
        with lm.intervention.applied(lm.decoder) if lm.intervention else contextlib.nullcontext() as hook:
            if short and reason:
                self._run_stock(short, self._batch_size(RowPath(), short), hook)
            elif short:
                limits = self.path.limits_for(self._batch_size(self.path, short), lm.draft_tokens)
                forward = Forward(lm.decoder, self.options.sampling, hook)
                Engine(forward, self.path, self.stop, limits, self.on_tokens, self.on_finish).generate(short)
            self._run_stock(long, 1, hook)  # In a batch, the longest would set the frequencies for all.

    def _batch_size(self, path: Path, sequences: list[Sequence]) -> int:
        lm = self.lm
        if isinstance(lm.batch_size, int):
            return lm.batch_size
        if why_unsupported(lm.decoder):
            return lm.max_sequences or _UNTESTED_FAMILY_BATCH
        fitting = path.sequences_that_fit(lm.decoder, max(sequence.longest for sequence in sequences), lm.world_size)
        size = min(lm.max_sequences or path.most_sequences(lm.decoder), fitting)
        logger.info(f"batch_size=auto: up to {size} sequences at a time.")
        return size

    def _run_stock(self, sequences: list[Sequence], size: int, hook: Hook | None) -> None:
        def attempt(size: int) -> None:
            waiting = sorted((s for s in sequences if not s.finish), key=lambda s: -len(s.prompt))
            for start in range(0, len(waiting), size):
                self._run_stock_batch(waiting[start : start + size], hook)

        # Stock generation has one random stream for a batch, and a hook follows one sequence.
        shrinking_on_out_of_memory(attempt, 1 if hook or self.options.is_sampled else size)

    def _run_stock_batch(self, batch: list[Sequence], hook: Hook | None) -> None:
        lm, device, first = self.lm, self.lm.decoder.device, batch[0]
        padded = lm.tokenizer.pad({"input_ids": [s.prompt for s in batch]}, padding_side="left", return_tensors="pt")
        prompts, mask = padded["input_ids"].to(device), padded["attention_mask"].to(device)
        budget = max(sequence.budget for sequence in batch)
        with contextlib.ExitStack() as stack:
            if hook:
                stack.enter_context(lm.decoder.following(hook, RowOfPass(first.seed, first.marked, len(first.prompt))))
            stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
            torch.manual_seed(first.seed)
            output = generate_as_stock(
                lm, prompts, self.options.until, budget, attention_mask=mask, **self.options.passed
            )
        if len(output) != len(batch):
            raise ValueError("lm-eval takes one answer per request. For more, use the `repeats` setting.")
        for sequence, row in zip(batch, output[:, prompts.shape[1] :].tolist(), strict=True):
            # A row runs on until its whole batch has stopped.
            tokens = np.array(row)
            endings = ((n, self.stop.check(tokens[:n], sequence.budget)) for n in range(1, len(row) + 1))
            count, sequence.finish = next((ending for ending in endings if ending[1]), (len(row), "stop"))
            sequence.generated = row[:count]
            self.on_finish(sequence)
            self.on_tokens(count)
