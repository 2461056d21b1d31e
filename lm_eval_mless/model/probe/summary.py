"""Turns the traces of a batch, with and without a condition, into recordings."""

from typing import Any

import numpy as np
import torch

from lm_eval_mless.model.numerics import send
from lm_eval_mless.model.probe.mechanism import Activations, activation_shift, affine_fit, unmeasured_activations
from lm_eval_mless.model.probe.trace import LayerTrace
from lm_eval_mless.model.tokens import Tokens
from lm_eval_mless.results.recording import Recording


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
