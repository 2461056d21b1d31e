"""Generates many answers at once, in steps: schedule, run, finish.

>>> sequences = [Sequence(prompt, budget=256) for prompt in prompts]
>>> forward = Forward(Decoder(model), Sampling())
>>> engine = Engine(forward, RowPath(), StopRule(tokenizer, [eos], ["\\n\\n"]), Limits(running=32))
>>> for sequence in engine.generate(sequences):
...     print(sequence.generated, sequence.finish)
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import torch

from lm_eval_mless.model.decoding.runner import DecodingPath, Forward, steady_rotary
from lm_eval_mless.model.decoding.scheduler import Limits, Scheduler
from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.memory import shrinking_on_out_of_memory

Finished = Generator[Sequence, None, None]
"""Sequences as they finish. The model is changed while this is open, so exhaust it or close it."""


@dataclass
class Engine:
    """Runs sequences to their ends on one decoding path."""

    forward: Forward
    path: DecodingPath
    stop: StopRule
    limits: Limits
    """These shrink if memory runs out."""
    on_tokens: Callable[[int], None] = lambda count: None

    def generate(self, sequences: list[Sequence]) -> Finished:
        """Yield each sequence as it finishes. If memory runs out, smaller steps go on from where these were."""
        first_size = min(self.limits.running, len(sequences))

        def attempt(size: int) -> Finished:
            if size < first_size:
                self.limits = replace(self.limits, running=size, prefill_tokens=self.limits.prefill_tokens // 2)
            yield from self._run([s for s in sequences if not s.finish], replace(self.limits, running=size))

        with steady_rotary(self.forward.decoder):
            yield from shrinking_on_out_of_memory(attempt, first_size)

    def _run(self, sequences: list[Sequence], limits: Limits) -> Finished:
        if not sequences:
            return
        with self.path.opened(self.forward, limits, max(sequence.longest for sequence in sequences)) as runner:
            scheduler = Scheduler(sequences, self.stop, limits, runner.allocator)
            try:
                while not scheduler.is_done:
                    step = scheduler.schedule()
                    with torch.inference_mode():
                        choices = runner.run(step)
                    count, ended = scheduler.finish(step, choices)
                    self.on_tokens(count)
                    yield from ended
            finally:
                scheduler.save_progress()
