"""Chooses tokens. A draw depends on its sequence's seed and position alone, not on the batch or on drafts."""

import math
from dataclasses import dataclass

import torch

from lm_eval_mless.models.numerics import uniform

_POSITION_STRIDE = 0x2545F4914F  # Moves both halves of a seed, and cannot overflow one below 2**62.


@dataclass(frozen=True)
class Sampling:
    """Applied in transformers' order: temperature, top-k, top-p, min-p."""

    temperature: float = 0.0
    """Zero is greedy."""
    top_k: int = 0
    """Zero keeps every token."""
    top_p: float = 1.0
    min_p: float = 0.0

    def choose(self, logits: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        if self.temperature == 0:
            return logits.max(-1).indices
        vocabulary = logits.shape[-1]
        if self.top_k or self.top_p < 1:
            logits, tokens = logits.topk(min(self.top_k or vocabulary, vocabulary))
        else:
            tokens = torch.arange(vocabulary, device=logits.device).expand_as(logits)
        scores = logits.float() / self.temperature
        if self.top_p < 1:
            probabilities = scores.softmax(-1)
            scores = scores.masked_fill(probabilities.cumsum(-1) - probabilities >= self.top_p, -torch.inf)
        if self.min_p:
            scores = scores.masked_fill(scores < scores.amax(-1, keepdim=True) + math.log(self.min_p), -torch.inf)
        # Gumbel-max: unlike a search of the cumulative sum, rounding can sway only a near tie.
        draws = uniform((seeds + positions * _POSITION_STRIDE)[:, None], tokens)
        return tokens.gather(-1, (scores - (-draws.log()).log()).argmax(-1, keepdim=True))[:, 0]
