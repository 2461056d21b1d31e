"""Applies an intervention to a running model. Its settings are in experiment/interventions.py."""

import contextlib
from collections.abc import Iterator

import torch

from lm_eval_mless.experiment.arm import ArmSettings
from lm_eval_mless.experiment.interventions import Hiding, Intervention
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.numerics import ascending, quantile, uniform
from lm_eval_mless.model.passes import ForwardPass, Hook

_POSITION_STRIDE = 0x1E3779B97F4A7C15  # Odd, and unrelated to the sampler's seeds.
_LOW_63_BITS = 2**63 - 1


@contextlib.contextmanager
def applied(intervention: Intervention | None, decoder: Decoder) -> Iterator[Hook | None]:
    """Change the model for the length of a `with` block. The hook must be told of each forward pass."""
    if isinstance(intervention, Hiding):
        with decoder.hiding_marked_tokens(_hidden_in(intervention, decoder)) as hook:
            yield hook
    elif isinstance(intervention, ArmSettings):
        if (activation := decoder.activation(0)) is None:
            raise ValueError("ARM needs an MLP in layer 1 that sees every token, and this model has none.")
        with activation.register_forward_hook(arm := ArmHook(intervention)):
            yield arm
    else:
        yield None


def _hidden_in(hiding: Hiding, decoder: Decoder) -> list[int]:
    indices = [number - 1 for number in hiding.layer_numbers(len(decoder.blocks))]
    if not indices or not set(indices) <= set(decoder.attention):
        raise ValueError(
            f"hide_filler={hiding.layers} needs softmax attention that can be replaced in each of those layers. "
            f"This model has it in: {[index + 1 for index in decoder.attention] or 'none'}."
        )
    return indices


class ArmHook:
    """Redraws activations. A whole prompt shares its statistics and a seed, and every other token has its own."""

    def __init__(self, settings: ArmSettings) -> None:
        self.settings = settings
        self.coming: ForwardPass | None = None

    def expect(self, coming: ForwardPass) -> None:
        self.coming = coming

    def __call__(self, module: torch.nn.Module, inputs: object, activations: torch.Tensor) -> torch.Tensor:
        coming, self.coming = self.coming, None
        rows = activations.flatten(0, -2)
        if coming is None or len(coming.positions) != len(rows):
            raise RuntimeError("ARM needs generation that reads the prompt once, then one token at a time.")
        seeds = ((coming.seeds + (coming.positions + 1) * _POSITION_STRIDE) & _LOW_63_BITS).to(rows.device)
        parts, done = [], 0
        for prompt in [*coming.prompts, slice(len(rows), len(rows))]:
            if done < prompt.start:
                parts.append(redistribute(rows[done : prompt.start], seeds[done : prompt.start], self.settings))
            if prompt.start < prompt.stop:
                whole = redistribute(rows[prompt].reshape(1, -1), seeds[prompt][:1], self.settings)
                parts.append(whole.view_as(rows[prompt]))
            done = prompt.stop
        return torch.cat(parts).view_as(activations)


_MAD_TO_SIGMA = 1.4826


def redistribute(activations: torch.Tensor, seeds: torch.Tensor, settings: ArmSettings) -> torch.Tensor:
    """Redraw the smallest entries of each row of [rows, entries], from that row's statistics and seed."""
    values = activations.float()
    magnitudes = values.abs()
    ordered, ordered_magnitudes = ascending(values), ascending(magnitudes)

    count = _count_to_redraw(ordered_magnitudes, settings)
    threshold = ordered_magnitudes.gather(-1, (count - 1).clamp(min=0))
    below, tied = magnitudes < threshold, magnitudes == threshold
    # Ties are common in 16 bits. The earliest go first, so that exactly `count` entries change.
    chosen = below | (tied & (tied.cumsum(-1) <= count - below.sum(-1, keepdim=True)))

    reference = ordered_magnitudes if settings.percentile_of_magnitudes else ordered
    upper = quantile(reference, settings.percentile / 100).clamp(min=0)
    draws = uniform(seeds[:, None], torch.arange(values.shape[-1], device=values.device))
    redrawn = draws * torch.where(values >= 0, upper, ordered[:, :1])
    return torch.where(chosen, redrawn.to(activations.dtype), activations)


def _count_to_redraw(ordered_magnitudes: torch.Tensor, settings: ArmSettings) -> torch.Tensor:
    rows, entries = ordered_magnitudes.shape
    if settings.c is None:
        assert settings.fraction is not None
        return ordered_magnitudes.new_full((rows, 1), int(settings.fraction * entries), dtype=torch.int64)
    deviations = (ordered_magnitudes - quantile(ordered_magnitudes, 0.5)).abs()
    epsilon = _MAD_TO_SIGMA * settings.c * quantile(ascending(deviations), 0.5)
    near_zero = torch.searchsorted(ordered_magnitudes, epsilon)
    return near_zero.clamp(int(settings.min_fraction * entries), int(settings.max_fraction * entries))
