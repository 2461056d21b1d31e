"""Generates many answers at once: schedule, run, finish.

>>> sequences = [Sequence(prompt, budget=256) for prompt in prompts]
>>> forward = Forward(Decoder(model), Sampling())
>>> Engine(forward, RowPath(), StopRule(tokenizer, [eos], ["\\n\\n"]), Limits(running=32)).generate(sequences)
>>> sequences[0].generated, sequences[0].finish
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from lm_eval_mless.decoding.memory import shrinking_on_out_of_memory
from lm_eval_mless.decoding.runner import DecodingPath, Forward, steady_rotary
from lm_eval_mless.decoding.scheduler import Limits, Scheduler
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.models.decoder import Decoder


def why_unsupported(decoder: Decoder) -> str | None:
    if decoder.layout is None:
        return f"the fast path is not tested for this kind of {decoder.model.config.model_type} model"
    if len({parameter.device for parameter in decoder.model.parameters()}) > 1:
        return "the model is spread over several devices"
    if any(parameter.is_meta for parameter in decoder.model.parameters()):
        return "the model is offloaded"
    return None


@dataclass
class Engine:
    forward: Forward
    path: DecodingPath
    stop: StopRule
    limits: Limits
    on_tokens: Callable[[int], None] = lambda count: None
    on_finish: Callable[[Sequence], None] = lambda sequence: None

    def generate(self, sequences: list[Sequence]) -> None:
        def attempt(running: int) -> None:
            if unfinished := [sequence for sequence in sequences if not sequence.finish]:
                self._run(unfinished, replace(self.limits, running=running))

        with steady_rotary(self.forward.decoder):
            shrinking_on_out_of_memory(attempt, min(self.limits.running, len(sequences)))

    def _run(self, sequences: list[Sequence], limits: Limits) -> None:
        longest = max(sequence.longest for sequence in sequences)
        with self.path.opened(self.forward, limits, longest) as runner, torch.inference_mode():
            scheduler = Scheduler(sequences, self.stop, limits, runner.allocator)
            try:
                while not scheduler.is_done:
                    step = scheduler.schedule()
                    count, ended = scheduler.finish(step, runner.run(step))
                    for sequence in ended:
                        self.on_finish(sequence)
                    self.on_tokens(count)
            finally:
                scheduler.save_progress()
