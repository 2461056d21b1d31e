"""Summaries of how the question's tokens differ from the baseline's. docs/method.md defines them."""

import torch

from lm_eval_mless.models.numerics import ascending, quantile
from lm_eval_mless.records.format import HISTOGRAM_EDGES


def affine_fit(before: torch.Tensor, after: torch.Tensor) -> dict[str, torch.Tensor]:
    """Least squares for `after = scale * before + bias`, head by head, on [tokens, heads, head size]."""
    # Fitted to the difference, which float32 resolves however small it is beside the outputs.
    difference = after - before
    x, d = before - before.mean(0), difference - difference.mean(0)
    slope = (x * d).sum((0, 2)) / x.square().sum((0, 2))
    residual = d - slope[:, None] * x
    return {
        "scale": 1 + slope,
        "residual": residual.square().sum((0, 2)),
        "change": difference.square().sum((0, 2)),
    }


class Activations:
    """The distribution of a [tokens, width] block of activations."""

    def __init__(self, activations: torch.Tensor) -> None:
        # Of a question whose every token merged with the filler, there is nothing to compare.
        values = activations.flatten() if activations.numel() else activations.new_full((1,), torch.nan)
        self.magnitudes = ascending(values.abs())
        self.count = count = len(values)
        self.l1, self.l2 = self.magnitudes.sum(), self.magnitudes.square().sum().sqrt()
        centred_ranks = torch.linspace(1 - count, count - 1, count, device=values.device) / count
        self.gini = (centred_ranks * self.magnitudes).sum() / self.l1
        below = torch.searchsorted(ascending(values), values.new_tensor(HISTOGRAM_EDGES[1:-1]))
        self.histogram = below.diff(prepend=below.new_zeros(1), append=below.new_full((1,), count)) / count


def activation_shift(before: Activations, after: Activations) -> dict[str, torch.Tensor]:
    below_median = torch.searchsorted(after.magnitudes, quantile(before.magnitudes, 0.5))[0]
    shift = {
        "histogram": after.histogram,
        "baseline_histogram": before.histogram,
        "relative_sparsity": below_median / after.count,
        "l1_ratio": after.l1 / before.l1,
        "l2_ratio": after.l2 / before.l2,
        "gini": after.gini,
        "baseline_gini": before.gini,
    }
    return {name: value.where(after.l1.isfinite(), torch.nan) for name, value in shift.items()}
