"""Sends each sequence to the engine where it can go, and otherwise to stock generation."""

from collections.abc import Callable

from lm_eval_mless.adapter.loading import LoadedLM
from lm_eval_mless.adapter.options import Options
from lm_eval_mless.adapter.stock import generate_in_batches
from lm_eval_mless.decoding.caches.rows import RowPath
from lm_eval_mless.decoding.engine import Engine, why_unsupported
from lm_eval_mless.decoding.runner import DecodingPath, Forward
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.log import logger
from lm_eval_mless.models.architectures import steady_rotary_length

_UNTESTED_FAMILY_BATCH = 16


def why_stock(lm: LoadedLM, options: Options) -> str | None:
    """Return the reason why the engine cannot generate with these options, or None if it can."""
    if unimplemented := options.unimplemented:
        return f"the fast path does not implement {', '.join(unimplemented)}"
    if lm.mixed_precision_dtype is not None:
        return "the fast path does not implement mixed_precision_dtype"
    return why_unsupported(lm.decoder)


class Generator:
    """Finishes sequences, and remembers in which ways it did."""

    def __init__(self, lm: LoadedLM, path: DecodingPath) -> None:
        self.lm, self.path = lm, path
        self.warnings: set[str] = set()

    def generate(
        self,
        sequences: list[Sequence],
        options: Options,
        on_tokens: Callable[[int], None],
        on_finish: Callable[[Sequence], None],
        is_quiet: bool,
    ) -> None:
        """Finish sequences that share their options, and call `on_finish` with each."""

        def on_stock_finish(sequence: Sequence) -> None:
            on_finish(sequence)
            on_tokens(len(sequence.generated))

        lm, reason = self.lm, why_stock(self.lm, options)
        steady = steady_rotary_length(lm.decoder.config)
        short = [sequence for sequence in sequences if sequence.longest <= steady]
        long = [sequence for sequence in sequences if sequence.longest > steady]
        if short and reason:
            self._warn_of_stock(reason)
            generate_in_batches(lm, short, options, self._batch_size(RowPath(), short, is_quiet), on_stock_finish)
        elif short:
            limits = self.path.limits_for(self._batch_size(self.path, short, is_quiet), lm.arguments.draft_tokens)
            stop = options.stop_rule(lm.tokenizer, lm.eot_token_id)
            with lm.intervened() as hook:
                forward = Forward(lm.decoder, options.sampling, hook)
                Engine(forward, self.path, stop, limits, on_tokens, on_finish).generate(short)
        if long:
            self._warn_of_stock(reason or f"its rotary embedding changes beyond {steady} tokens")
            # One at a time, since in a batch the longest would set the frequencies for all.
            generate_in_batches(lm, long, options, 1, on_stock_finish)

    def _warn_of_stock(self, reason: str) -> None:
        if reason not in self.warnings:
            self.warnings.add(reason)
            logger.warning(f"Using stock generation, which is slower, because {reason}.")

    def _batch_size(self, path: DecodingPath, sequences: list[Sequence], is_quiet: bool) -> int:
        lm = self.lm
        if isinstance(lm.batch_size, int):
            return lm.batch_size
        if why_unsupported(lm.decoder):
            return lm.max_sequences or _UNTESTED_FAMILY_BATCH
        fitting = path.sequences_that_fit(lm.decoder, max(sequence.longest for sequence in sequences), lm.world_size)
        size = min(lm.max_sequences or path.most_sequences(lm.decoder), fitting)
        if not is_quiet:
            logger.info(f"batch_size=auto: up to {size} sequences at a time.")
        return size
