"""Applies ARM to layer 1 of a running model.

>>> with applying_arm(decoder, settings) as arm:
...     arm.follow(seed, prompt_length)
...     model.generate(prompt)
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from lm_eval_mless.interventions.arm.redistribute import redistribute
from lm_eval_mless.interventions.arm.settings import ArmSettings
from lm_eval_mless.models.architectures import Decoder
from lm_eval_mless.models.numerics import send

_POSITION_STRIDE = 0x1E3779B97F4A7C15  # Odd, and unrelated to the sampler's seeds.


class Segment(NamedTuple):
    """Tokens that share statistics and a seed: a whole prompt, or one generated token."""

    seed: int
    """The sequence's."""
    position: int
    length: int


class ArmHook:
    def __init__(self, settings: ArmSettings) -> None:
        self.settings = settings
        self.passes: Iterator[list[Segment]] = iter(())

    def expect(self, segments: list[Segment]) -> None:
        """The next forward pass holds these segments, one after another."""
        self.passes = iter([segments])

    def follow(self, seed: int, prompt_length: int) -> None:
        """The next passes are one sequence's: its prompt, then a token at a time."""
        tokens = ([Segment(seed, position, 1)] for position in itertools.count(prompt_length))
        self.passes = itertools.chain([[Segment(seed, 0, prompt_length)]], tokens)

    def __call__(self, module: Any, inputs: Any, activations: torch.Tensor) -> torch.Tensor:
        segments = next(self.passes, [])
        lengths = [segment.length for segment in segments]
        if sum(lengths) != activations.shape[1]:
            raise RuntimeError("ARM needs generation that reads the prompt once, then one token at a time.")
        seeds = [(seed + (position + 1) * _POSITION_STRIDE) % 2**63 for seed, position, _ in segments]
        on_device = send(activations.device, seeds)
        beams = activations.shape[0]
        if max(lengths) == 1:
            rows = activations.flatten(0, 1)
            return redistribute(rows, on_device.repeat(beams), self.settings).view_as(activations)
        parts = [
            redistribute(part.flatten(1), seed.expand(beams), self.settings).view_as(part)
            for part, seed in zip(activations.split(lengths, dim=1), on_device, strict=True)
        ]
        return torch.cat(parts, dim=1)


@contextlib.contextmanager
def applying_arm(decoder: Decoder, settings: ArmSettings | None) -> Iterator[ArmHook | None]:
    """Does nothing where `settings` is None."""
    if settings is None:
        yield None
        return
    hook = ArmHook(settings)
    with decoder.activation(0).register_forward_hook(hook):
        yield hook
