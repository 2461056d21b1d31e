"""Sends each sequence to the engine where it can go, and otherwise to stock generation."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from lm_eval_mless.common.activity import Activity
from lm_eval_mless.common.log import logger
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.harness.adapter.options import Options
from lm_eval_mless.harness.backends.internals import generate_as_stock
from lm_eval_mless.model.architectures import steady_rotary_length
from lm_eval_mless.model.decoding.caches.paged import PagedPath
from lm_eval_mless.model.decoding.caches.rows import rows_that_fit
from lm_eval_mless.model.decoding.checks import Checker
from lm_eval_mless.model.decoding.engine import Engine, Finished
from lm_eval_mless.model.decoding.paths import STOCK
from lm_eval_mless.model.decoding.runner import DecodingPath, Forward
from lm_eval_mless.model.decoding.sampling import Sampling
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.memory import shrinking_on_out_of_memory
from lm_eval_mless.model.passes import BatchRow, Hook

_REFRESH_SECONDS = 1


class Progress:
    """Counts tokens and answers, and keeps an activity up to date with them."""

    def __init__(self, sequences: list[Sequence], reused: int) -> None:
        self.activity = Activity("Generating", len(sequences) + reused, "answers", done=reused)
        self.wanted, self.budget = len(sequences), sum(sequence.budget for sequence in sequences)
        self.done = self.tokens = 0
        self.started = self.refreshed = time.monotonic()

    def count_answer(self) -> None:
        self.done += 1
        self.activity.advance()

    def count_tokens(self, count: int) -> None:
        self.tokens += count
        if time.monotonic() - self.refreshed >= _REFRESH_SECONDS:
            self.refreshed = time.monotonic()
            rate = self.tokens / (self.refreshed - self.started)
            self.activity.explain(f"{rate:.0f} tokens/s{self._time_left(rate)}")

    def _time_left(self, rate: float) -> str:
        # Until an answer ends, the time has gone mostly to prompts, and the rate would promise days.
        if not (self.done and rate):
            return ""
        # Short answers finish first, so their mean length would promise too much; tokens per ending does not.
        tokens = min(max(0, self.budget - self.tokens), self.tokens * (self.wanted - self.done) // self.done)
        return f", {tqdm.format_interval(tokens / rate)} left"


_UNTESTED_FAMILY_BATCH = 16


def why_stock(lm: LoadedLM, options: Options) -> str | None:
    """Return the reason why the engine cannot generate with these options, or None if it can."""
    if unimplemented := options.unimplemented:
        return f"the fast path does not implement {', '.join(unimplemented)}"
    if lm.mixed_precision_dtype is not None:
        return "the fast path does not implement mixed_precision_dtype"
    if lm.decoder.layout is None:
        return f"the fast path is not tested for this kind of {lm.decoder.model.config.model_type} model"
    return None


def sequences_at_once(lm: LoadedLM, path: DecodingPath, options: Options, longest: int) -> int:
    """Return the batch size: the user's, or else the largest that is of use and fits the memory."""
    if lm.fixed_batch_size or lm.decoder.layout is None:
        return lm.fixed_batch_size or lm.max_sequences or _UNTESTED_FAMILY_BATCH
    forward = Forward(lm.decoder, Sampling())
    if isinstance(path, PagedPath) and not why_stock(lm, options):
        return path.limits(forward, longest, lm.max_sequences).running
    return rows_that_fit(forward, longest, lm.max_sequences, lm.world_size)


class Generator:
    """Finishes sequences, and remembers from round to round what it has checked, shrunk and warned of."""

    def __init__(self, lm: LoadedLM) -> None:
        self.lm = lm
        self.checkers: dict[str, Checker] = {}
        """By the name of their path."""
        self.shrunk_limits: dict[str, Limits] = {}
        """By the name of a path that has run out of memory."""
        self.warnings: set[str] = set()

    def generate(
        self,
        sequences: list[Sequence],
        options: Options,
        path: DecodingPath,
        progress: Progress,
        on_finish: Callable[[Sequence, str], None],
    ) -> None:
        """Finish sequences that share their options. `on_finish` gets each, with the name of the way that it took."""
        lm, reason = self.lm, why_stock(self.lm, options)
        steady = steady_rotary_length(lm.decoder.config)
        short = [sequence for sequence in sequences if sequence.longest <= steady]
        long = [sequence for sequence in sequences if sequence.longest > steady]
        ways = []
        if short and reason:
            size = sequences_at_once(lm, path, options, max(sequence.longest for sequence in short))
            ways.append((STOCK, self._on_stock(short, options, size, reason, progress)))
        elif short:
            ways.append((path.name, self._on_engine(short, options, path, progress)))
        if long:  # One at a time, since in a batch the longest would set the frequencies for all.
            reason = reason or f"its rotary embedding changes beyond {steady} tokens"
            ways.append((STOCK, self._on_stock(long, options, 1, reason, progress)))
        for name, finished in ways:
            with contextlib.closing(finished):
                for sequence in finished:
                    on_finish(sequence, name)
                    progress.count_answer()

    def _on_engine(
        self, sequences: list[Sequence], options: Options, path: DecodingPath, progress: Progress
    ) -> Finished:
        lm = self.lm
        with lm.intervened() as hook:
            forward = Forward(lm.decoder, options.sampling, hook)
            limits = self.shrunk_limits.get(path.name) or self._limits(path, forward, sequences)
            if progress.activity.is_visible:
                logger.info(f"Decoding ({path.description}) up to {limits.running} sequences at a time.")
            stop = options.stop_rule(lm.tokenizer, lm.eot_token_id)
            engine = Engine(forward, path, stop, limits, progress.count_tokens)
            if isinstance(path, PagedPath):
                yield from self.checkers.setdefault(path.name, Checker(path, lm.shareable)).generate(engine, sequences)
            else:
                yield from engine.generate(sequences)
            if engine.limits != limits:
                self.shrunk_limits[path.name] = engine.limits

    def _on_stock(
        self, sequences: list[Sequence], options: Options, size: int, reason: str, progress: Progress
    ) -> Finished:
        if reason not in self.warnings:
            self.warnings.add(reason)
            logger.warning(f"Using stock generation, which is slower, because {reason}.")
        for checker in self.checkers.values():
            checker.path.release()
        with contextlib.closing(generate_in_batches(self.lm, sequences, options, size)) as finished:
            for sequence in finished:
                progress.count_tokens(len(sequence.generated))
                yield sequence

    def _limits(self, path: DecodingPath, forward: Forward, sequences: list[Sequence]) -> Limits:
        lm = self.lm
        limits = path.limits(forward, max(s.longest for s in sequences), lm.max_sequences, lm.world_size)
        return replace(limits, running=lm.fixed_batch_size or limits.running, draft_tokens=lm.arguments.draft_tokens)


def generate_in_batches(lm: LoadedLM, sequences: list[Sequence], options: Options, size: int) -> Finished:
    """Yield the sequences as they finish, longest prompts first."""
    stop = options.stop_rule(lm.tokenizer, lm.eot_token_id)

    def attempt(size: int) -> Finished:
        waiting = sorted((s for s in sequences if not s.finish), key=lambda s: -len(s.prompt))
        for start in range(0, len(waiting), size):
            batch = waiting[start : start + size]
            for sequence, tokens in zip(batch, _generate(lm, batch, options, hook), strict=True):
                _end(sequence, tokens, stop)
                yield sequence

    with lm.intervened() as hook:
        # `generate` has one random stream for a batch, a hook follows one sequence, and a batch moves 16 bits.
        is_single = hook or options.is_sampled or lm.chose_16_bits
        yield from shrinking_on_out_of_memory(attempt, 1 if is_single else size)


def _generate(lm: LoadedLM, batch: list[Sequence], options: Options, hook: Hook | None) -> list[list[int]]:
    device, first = lm.decoder.device, batch[0]
    padded = lm.tokenizer.pad({"input_ids": [s.prompt for s in batch]}, padding_side="left", return_tensors="pt")
    prompts, mask = padded["input_ids"].to(device), padded["attention_mask"].to(device)
    budget = max(sequence.budget for sequence in batch)
    with contextlib.ExitStack() as stack:
        if hook:
            stack.enter_context(lm.decoder.following(hook, BatchRow(first.seed, first.marked, len(first.prompt))))
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        torch.manual_seed(first.seed)
        output = generate_as_stock(lm, prompts, options.until, budget, attention_mask=mask, **options.passed)
    if len(output) != len(batch):
        raise ValueError("lm-eval takes one answer per request. For more, use the `repeats` setting.")
    return output[:, prompts.shape[1] :].tolist()


def _end(sequence: Sequence, row: list[int], stop: StopRule) -> None:
    """Give the sequence its tokens as far as its own ending, since a row runs on until its whole batch has stopped."""
    tokens = np.array(row)
    endings = ((count, stop.check(tokens[:count], sequence.budget)) for count in range(1, len(row) + 1))
    count, sequence.finish = next((ending for ending in endings if ending[1]), (len(row), "stop"))
    sequence.generated = row[:count]
