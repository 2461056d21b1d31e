"""Turns the traces of a batch, with and without a condition, into recordings. docs/method.md defines the measures."""

from typing import Any

import numpy as np
import torch

from lm_eval_mless.model.numerics import ascending, send
from lm_eval_mless.model.probe.trace import LayerTrace
from lm_eval_mless.model.tokens import Tokens
from lm_eval_mless.results.recording import HISTOGRAM_EDGES, Recording


class Baseline:
    """Compares prompts with one layer's trace of the same problems without any condition."""

    def __init__(self, trace: LayerTrace) -> None:
        self.trace = trace
        self.sorted: tuple[bytes, Activations] | None = None
        """Most conditions compare the same tokens, so the last distribution is kept."""

    def recordings(self, rows: list[int], tokens: list[Tokens], seen: LayerTrace) -> list[Recording]:
        """Return a recording for each prompt. `seen` and `tokens` are of the problems in these rows of the batch."""
        device = seen.output.device
        kept = [t.asking[t.aligned[t.asking] >= 0] for t in tokens]
        places = _padded([t.aligned[here] for t, here in zip(tokens, kept, strict=True)])
        asking, here, there = (send(device, p) for p in (_padded([t.asking for t in tokens]), _padded(kept), places))
        own, theirs = torch.arange(len(rows), device=device)[:, None], send(device, rows)[:, None]
        real, is_asking = here >= 0, asking >= 0

        to_filler = seen.to_filler.transpose(1, 2)[own, asking].where(is_asking[..., None], 0)
        measures = {
            "received": seen.received,
            "filler_share": to_filler.sum(1) / is_asking.sum(1, keepdim=True),
            "uniform_share": seen.evenly_to_filler[own, asking].where(is_asking, 0).sum(1) / is_asking.sum(1),
            **affine_fit(self.trace.output[theirs, there], seen.output[own, here], real),
        }
        if seen.activations is None or self.trace.activations is None:
            measures |= unmeasured_activations(len(rows))
        else:
            key = repr(rows).encode() + places.tobytes()
            if self.sorted is None or self.sorted[0] != key:
                self.sorted = key, Activations(self.trace.activations[theirs, there], real)
            before = self.sorted[1]
            after = before if seen is self.trace else Activations(seen.activations[own, here], real)
            measures |= activation_shift(before, after)

        arrays = {name: measure.cpu().numpy() for name, measure in measures.items()}
        return [_recording(t, {name: array[row] for name, array in arrays.items()}) for row, t in enumerate(tokens)]


def _recording(tokens: Tokens, measures: dict[str, Any]) -> Recording:
    measures["received"] = measures["received"][:, : len(tokens.ids)]
    return Recording(
        np.array(tokens.ids), tokens.aligned, tokens.filler, tokens.question, **measures, token_text=tokens.text
    )


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    padded = np.full((len(rows), max(1, *map(len, rows))), -1)
    for row, values in zip(padded, rows, strict=True):
        row[: len(values)] = values
    return padded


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
        self.magnitudes = ascending(values.abs(), is_spare=True)
        ranks = torch.arange(values.shape[1], device=values.device)
        counted = self.magnitudes.where(ranks < count, 0)
        self.l1, self.l2 = counted.sum(1), counted.square().sum(1).sqrt()
        self.gini = counted.mul_(2 * ranks + 1).sum(1) / (count[:, 0] * self.l1) - 1
        edges = values.new_tensor(HISTOGRAM_EDGES[1:-1]).repeat(len(values), 1)
        below = torch.searchsorted(ascending(values, is_spare=True), edges)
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
