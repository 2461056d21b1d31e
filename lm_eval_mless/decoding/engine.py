"""Generates many answers at once: schedule, run, finish.

>>> sequences = [Sequence(prompt, budget=256) for prompt in prompts]
>>> Engine(Decoder(model), StopRule(tokenizer, [eos], ["\\n\\n"]), Limits(running=32)).generate(sequences)
>>> sequences[0].generated, sequences[0].finish
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lm_eval_mless.decoding.batch import ALIGNMENT
from lm_eval_mless.decoding.cache import Cache
from lm_eval_mless.decoding.linear import packed_linear_layers
from lm_eval_mless.decoding.memory import shrinking_on_out_of_memory
from lm_eval_mless.decoding.runner import Runner
from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.scheduler import Limits, Scheduler, Step
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.models.architectures import Decoder

# Not cuDNN's, which builds a plan for every new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def why_unsupported(decoder: Decoder) -> str | None:
    if len({parameter.device for parameter in decoder.model.parameters()}) > 1:
        return "the model is spread over several devices"
    if any(parameter.is_meta for parameter in decoder.model.parameters()):
        return "the model is offloaded"
    if any(kind in str(getattr(decoder.config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
        return "its rotary embedding depends on the batch's length"
    return None


@dataclass
class Engine:
    decoder: Decoder
    stop: StopRule
    limits: Limits
    sampling: Sampling = field(default_factory=Sampling)
    before_step: Callable[[Step], None] = lambda step: None
    on_finish: Callable[[Sequence], None] = lambda sequence: None

    def generate(self, sequences: list[Sequence]) -> None:
        def attempt(running: int) -> None:
            self._run([sequence for sequence in sequences if not sequence.finish], running)

        with packed_linear_layers(self.decoder.model), torch.inference_mode(), sdpa_kernel(_KERNELS):
            shrinking_on_out_of_memory(attempt, min(self.limits.running, len(sequences)))

    def _run(self, sequences: list[Sequence], running: int) -> None:
        for sequence in sequences:
            sequence.generated.clear()  # Of an attempt that ran out of memory; the same tokens come again.
        scheduler = Scheduler(sequences, self.stop, replace(self.limits, running=running))
        cache = Cache(running, max((len(s.prompt) + s.budget for s in sequences), default=0) + ALIGNMENT)
        runner = Runner(self.decoder, cache, self.sampling)
        with self.decoder.attending_with(runner.attend):
            while scheduler.waiting or scheduler.running:
                step = scheduler.schedule()
                self.before_step(step)
                chosen = runner.run(step, max(map(len, scheduler.running)))
                for sequence in scheduler.finish(step, chosen):
                    self.on_finish(sequence)
