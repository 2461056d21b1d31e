"""Chooses tokens, after any repetition penalty. A draw depends on its sequence's seed and position alone."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from lm_eval_mless.model.decoding.step import Step
from lm_eval_mless.model.numerics import send, uniform

SAMPLED_AT_ONCE = 32
"""Rows of logits. Sampling makes many copies of them, so a wide step is sampled in parts."""
_POSITION_STRIDE = 0x2545F4914F  # Moves both halves of a seed, and cannot overflow one below 2**62.


@dataclass(frozen=True)
class Sampling:
    """Holds the sampling settings, which apply in transformers' order: temperature, top-k, top-p, min-p."""

    temperature: float = 0.0
    """Zero is greedy."""
    top_k: int = 0
    """Zero keeps every token."""
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    """It comes before the others, also under greedy decoding. The methods here take logits that already have it."""

    @property
    def has_penalty(self) -> bool:
        return self.repetition_penalty != 1

    def choose(self, logits: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return the next token for each row of [rows, vocabulary]."""
        if self.temperature == 0:
            return logits.max(-1).indices
        return torch.cat([self._sample(*part) for part in _in_parts(logits, seeds, positions)])

    def allows(
        self, logits: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor, chosen: torch.Tensor, tolerance: float
    ) -> torch.Tensor:
        """Tell for each row whether `choose` could return `chosen`, if differences of logits are off by `tolerance`."""
        tolerance *= max(self.repetition_penalty, 1 / self.repetition_penalty)  # It scales a logit's error too.
        if self.temperature == 0:
            return logits.gather(-1, chosen[:, None])[:, 0].float() + tolerance >= logits.amax(-1)
        return torch.cat([self._allows(tolerance, *part) for part in _in_parts(logits, seeds, positions, chosen)])

    def _sample(self, logits: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        vocabulary = logits.shape[-1]
        if self.top_k or self.top_p < 1:
            logits, tokens = logits.topk(min(self.top_k or vocabulary, vocabulary))
        else:
            tokens = torch.arange(vocabulary, device=logits.device).expand_as(logits)
        scores = logits.float() / self.temperature
        if self.top_p < 1:
            scores = scores.masked_fill(_beyond_top_p(scores, self.top_p), -torch.inf)
        if self.min_p:
            scores = scores.masked_fill(scores < scores.amax(-1, keepdim=True) + math.log(self.min_p), -torch.inf)
        return tokens.gather(-1, (scores + _gumbel(seeds, positions, tokens)).argmax(-1, keepdim=True))[:, 0]

    def _allows(
        self, tolerance: float, logits: torch.Tensor, seeds: torch.Tensor, positions: torch.Tensor, chosen: torch.Tensor
    ) -> torch.Tensor:
        """Require that the token may have been in the draw, and that none which surely was has clearly beaten it."""
        scores, slack = logits.float() / self.temperature, tolerance / self.temperature
        draws = scores + _gumbel(seeds, positions, torch.arange(scores.shape[-1], device=scores.device))
        best_rival = draws.where(scores > self._cutoff(scores, -slack), -torch.inf).amax(-1, keepdim=True)
        own_score, own_draw = scores.gather(-1, chosen[:, None]), draws.gather(-1, chosen[:, None])
        return ((own_score >= self._cutoff(scores, slack)) & (own_draw + slack >= best_rival))[:, 0]

    def _cutoff(self, scores: torch.Tensor, slack: float) -> torch.Tensor:
        """Return the lowest score that stays in the draw, if errors of size `slack` all work in its favour."""
        ordered = scores.topk(min(self.top_k or scores.shape[-1], scores.shape[-1])).values
        # Such errors shift the log-odds of a cumulative probability by no more than their size.
        top_p = torch.tensor(self.top_p, dtype=torch.float64).logit().add(slack).sigmoid().item()
        kept = (~_beyond_top_p(ordered, top_p)).sum(-1, keepdim=True) if top_p < 1 else None
        cutoff = ordered[:, -1:] if kept is None else ordered.gather(-1, (kept - 1).clamp(min=0))
        if self.min_p:
            cutoff = cutoff.maximum(ordered[:, :1] + math.log(self.min_p))
        return cutoff - slack


def _beyond_top_p(ordered: torch.Tensor, top_p: float) -> torch.Tensor:
    """Tell which of these scores, in descending order, top-p rules out."""
    probabilities = ordered.softmax(-1)
    return probabilities.cumsum(-1) - probabilities >= top_p


def _gumbel(seeds: torch.Tensor, positions: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Return the noise that makes the highest score a fair draw. This way, rounding can sway only a near tie."""
    return -(-uniform((seeds + positions * _POSITION_STRIDE)[:, None], tokens).log()).log()


def _in_parts(*tensors: torch.Tensor) -> zip:
    return zip(*(tensor.split(SAMPLED_AT_ONCE) for tensor in tensors), strict=True)


class TokenHistory:
    """Keeps the tokens of each running sequence on the device, where a graph can read them."""

    def __init__(self, slots: int, longest: int, device: torch.device) -> None:
        self.tokens = torch.zeros(slots, longest, dtype=torch.int64, device=device)
        """A row may end in a rejected draft, or in what an earlier sequence left. `penalised` never reads that far."""

    def record(self, step: Step) -> None:
        """Store the tokens that the step feeds, and those that it skips because another sequence has cached them."""
        entries = [np.stack([step.slots[step.feeds], step.positions, step.tokens])]
        if step.is_prefill:
            for slot, prefix in zip(step.slots, step.cached_prefixes, strict=True):
                entries.append(np.stack([np.full(len(prefix), slot), np.arange(len(prefix)), prefix]))
        slots, positions, tokens = send(self.tokens.device, np.concatenate(entries, axis=1))
        self.tokens[slots, positions] = tokens


def penalised(logits: torch.Tensor, tokens: torch.Tensor, positions: torch.Tensor, penalty: float) -> torch.Tensor:
    """Return [rows, vocabulary] logits in float32, with the penalty on each row's tokens up to its own position.

    `tokens` is [rows, length]. As in transformers, the prompt counts, and a token is penalised only once.
    """
    is_seen = torch.arange(tokens.shape[1], device=tokens.device) <= positions[:, None]
    seen = tokens.where(is_seen, tokens[:, :1])  # Naming the first token again changes nothing.
    scores = logits.gather(-1, seen).float()
    scores = torch.where(scores < 0, scores * penalty, scores / penalty)
    return logits.to(torch.float32, copy=True).scatter_(-1, seen, scores)
