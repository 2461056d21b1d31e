"""Generates sequences that share their options: on the fast path where it can, otherwise as stock `hf`."""

from collections.abc import Callable
from typing import Any

import torch

from lm_eval_mless.adapter.options import Options
from lm_eval_mless.decoding.engine import Engine, why_unsupported
from lm_eval_mless.decoding.memory import sequences_that_fit, shrinking_on_out_of_memory
from lm_eval_mless.decoding.scheduler import Limits, Step
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.harness import internals as harness
from lm_eval_mless.interventions.arm.hook import ArmHook, Segment, applying_arm
from lm_eval_mless.log import logger

_AUTO_LIMIT = {"cuda": 256}
_OTHER_AUTO_LIMIT = 64


class Generation:
    def __init__(self, lm: Any, options: Options, on_finish: Callable[[Sequence], None]) -> None:
        self.lm, self.options, self.on_finish = lm, options, on_finish
        self.stop = StopRule(lm.tokenizer, [lm.eot_token_id, *options.end_tokens], options.until)

    def run(self, sequences: list[Sequence], on_step: Callable[[], None]) -> None:
        size = self._batch_size(sequences)
        reason = self._why_stock()
        with applying_arm(self.lm.decoder, self.lm.arm) as arm:
            if reason:
                logger.warning(f"Using stock generation, which is slower, because {reason}.")
                self._run_stock(sequences, size, arm)
            else:
                self._run_fast(sequences, size, arm, on_step)

    def _batch_size(self, sequences: list[Sequence]) -> int:
        lm = self.lm
        if lm.batch_size != "auto":
            return lm.batch_size
        longest = max(len(sequence.prompt) + sequence.budget for sequence in sequences)
        limit = lm.max_sequences or _AUTO_LIMIT.get(lm.decoder.device.type, _OTHER_AUTO_LIMIT)
        size = min(limit, sequences_that_fit(lm.decoder, longest, lm.world_size))
        logger.info(f"batch_size=auto: up to {size} sequences at a time.")
        return size

    def _why_stock(self) -> str | None:
        if unimplemented := self.options.unimplemented:
            return f"the fast path does not implement {', '.join(unimplemented)}"
        if self.lm.mixed_precision_dtype is not None:
            return "the fast path does not implement mixed_precision_dtype"
        return why_unsupported(self.lm.decoder)

    def _run_fast(self, sequences: list[Sequence], size: int, arm: ArmHook | None, on_step: Callable[[], None]) -> None:
        def before_step(step: Step) -> None:
            on_step()
            if arm:
                arm.expect(_segments(step))

        # ARM's statistics span the whole prompt, so under it no two prompts have a prefix in common.
        limits = Limits(size, self.lm.draft_tokens, share_prefixes=arm is None)
        engine = Engine(self.lm.decoder, self.stop, limits, self.options.sampling, before_step, self.on_finish)
        engine.generate(sequences)

    def _run_stock(self, sequences: list[Sequence], size: int, arm: ArmHook | None) -> None:
        def attempt(size: int) -> None:
            waiting = sorted((s for s in sequences if not s.finish), key=lambda s: -len(s.prompt))
            for start in range(0, len(waiting), size):
                self._run_stock_batch(waiting[start : start + size], arm)

        # Stock generation has one random stream for a batch, so whatever draws from one runs alone.
        shrinking_on_out_of_memory(attempt, 1 if arm or self.options.is_sampled else size)

    def _run_stock_batch(self, batch: list[Sequence], arm: ArmHook | None) -> None:
        lm, device = self.lm, self.lm.decoder.device
        padded = lm.tokenizer.pad({"input_ids": [s.prompt for s in batch]}, padding_side="left", return_tensors="pt")
        prompts, mask = padded["input_ids"].to(device), padded["attention_mask"].to(device)
        if arm:
            arm.follow(batch[0].seed, len(batch[0].prompt))
        budget = max(sequence.budget for sequence in batch)
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(batch[0].seed)
            output = harness.generate_as_stock(
                lm, prompts, self.options.until, budget, attention_mask=mask, **self.options.passed
            )
        if len(output) != len(batch):
            raise ValueError("lm-eval takes one answer per request. For more, use the `repeats` setting.")
        for sequence, tokens in zip(batch, output[:, prompts.shape[1] :].tolist(), strict=True):
            # A row runs on until its whole batch has stopped.
            endings = ((n, self.stop.check(tokens, n, sequence.budget)) for n in range(1, len(tokens) + 1))
            count, sequence.finish = next((ending for ending in endings if ending[1]), (len(tokens), "stop"))
            sequence.generated = tokens[:count]
            self.on_finish(sequence)


def _segments(step: Step) -> list[Segment]:
    if step.is_prefill:
        return [Segment(feed.sequence.seed, 0, len(feed.tokens)) for feed in step.feeds]
    return [Segment(f.sequence.seed, f.position + n, 1) for f in step.feeds for n in range(len(f.tokens))]
