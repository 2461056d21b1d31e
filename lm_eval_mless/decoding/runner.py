"""Runs a step through the model."""

import torch

from lm_eval_mless.decoding.attention import PackedAttention
from lm_eval_mless.decoding.batch import Batch
from lm_eval_mless.decoding.cache import Cache
from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.scheduler import Step
from lm_eval_mless.models.architectures import AttentionCall, Decoder


class Runner:
    """Use inside `decoder.attending_with(runner.attend)`."""

    def __init__(self, decoder: Decoder, cache: Cache, sampling: Sampling) -> None:
        self.decoder, self.cache, self.sampling = decoder, cache, sampling
        self.no_mask = decoder.no_mask()
        self.attention: PackedAttention

    def attend(self, call: AttentionCall) -> torch.Tensor:
        return self.attention(call)

    def run(self, step: Step, longest_running: int) -> list[int]:
        batch = Batch(step, longest_running, self.no_mask.device)
        if step.moves:
            self.cache.copy_rows(*batch.moves, length=step.moved_length)
        if step.prefixes:
            self.cache.copy_rows(*batch.prefixes, length=max(feed.position for feed in step.feeds))
        self.attention = PackedAttention(batch, self.cache)
        logits = self.decoder.model(
            input_ids=batch.tokens[None],
            position_ids=batch.positions[None],
            attention_mask=self.no_mask,
            logits_to_keep=batch.outputs,
            use_cache=False,
        ).logits[0]
        chosen = self.sampling.choose(logits, batch.seeds, batch.positions[batch.outputs])
        tokens = chosen.masked_fill(logits[:, 0].isnan(), -1).tolist()  # The step's one wait for the device.
        # Going on would also spoil the next sequence in that row: masked values are still multiplied.
        if -1 in tokens:
            raise FloatingPointError(f"The model gives NaN in {self.decoder.dtype}. Try a wider dtype.")
        return tokens
