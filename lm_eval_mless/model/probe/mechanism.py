"""Summarises how the question's tokens differ from the baseline's. docs/method.md defines them.

Everything has a row for each prompt of a batch. `real` is [prompts, tokens], and false for padding.
"""

import torch

from lm_eval_mless.model.numerics import ascending
from lm_eval_mless.results.recording import HISTOGRAM_EDGES


def affine_fit(before: torch.Tensor, after: torch.Tensor, real: torch.Tensor) -> dict[str, torch.Tensor]:
    """Fit `after = scale * before + bias` by least squares, head by head, on [prompts, tokens, heads, head size]."""
    real = real[..., None, None]

    def centred(values: torch.Tensor) -> torch.Tensor:
        mean = values.where(real, 0).sum(1, keepdim=True) / real.sum(1, keepdim=True)
        return (values - mean).where(real, 0)

    # Fitted to the difference, which float32 resolves however small it is beside the outputs.
    difference = (after - before).where(real, 0)
    x, d = centred(before), centred(difference)
    slope = (x * d).sum((1, 3)) / x.square().sum((1, 3))
    residual = d - slope[:, None, :, None] * x
    return {"scale": 1 + slope, "residual": residual.square().sum((1, 3)), "change": difference.square().sum((1, 3))}


class Activations:
    """Summarises the distribution of each prompt's [tokens, width] block of activations."""

    def __init__(self, activations: torch.Tensor, real: torch.Tensor) -> None:
        values = activations.float().where(real[..., None], torch.inf).flatten(1)  # Padding sorts last.
        self.count = count = real.sum(1, keepdim=True) * activations.shape[-1]
        self.magnitudes = ascending(values.abs())
        ranks = torch.arange(values.shape[1], device=values.device)
        counted = self.magnitudes.where(ranks < count, 0)
        self.l1, self.l2 = counted.sum(1), counted.square().sum(1).sqrt()
        self.gini = ((2 * ranks + 1 - count) / count * counted).sum(1) / self.l1
        edges = values.new_tensor(HISTOGRAM_EDGES[1:-1]).repeat(len(values), 1)
        below = torch.searchsorted(ascending(values), edges)
        self.histogram = below.diff(prepend=torch.zeros_like(count), append=count) / count

    @property
    def median(self) -> torch.Tensor:
        middle = torch.cat([(self.count - 1) // 2, self.count // 2], 1).clamp(min=0)
        return self.magnitudes.gather(1, middle).mean(1, keepdim=True)

    def share_below(self, magnitude: torch.Tensor) -> torch.Tensor:
        return (torch.searchsorted(self.magnitudes, magnitude) / self.count)[:, 0]


def activation_shift(before: Activations, after: Activations) -> dict[str, torch.Tensor]:
    """Return the measures of how the activations under a condition differ from the baseline's."""
    median = before.median
    return {
        "histogram": after.histogram,
        "baseline_histogram": before.histogram,
        # In 16 bits many values tie with the median, so that fewer than half of the baseline's own lie below it.
        "relative_sparsity": 0.5 + (after.share_below(median) - before.share_below(median)),
        "l1_ratio": after.l1 / before.l1,
        "l2_ratio": after.l2 / before.l2,
        "gini": after.gini,
        "baseline_gini": before.gini,
    }


def unmeasured_activations(prompts: int) -> dict[str, torch.Tensor]:
    """Return the measures of `activation_shift` as NaN, for a layer in which no one MLP sees every token."""
    histogram, scalar = torch.full((prompts, len(HISTOGRAM_EDGES) - 1), torch.nan), torch.full((prompts,), torch.nan)
    scalars = ("relative_sparsity", "l1_ratio", "l2_ratio", "gini", "baseline_gini")
    return {"histogram": histogram, "baseline_histogram": histogram} | dict.fromkeys(scalars, scalar)
