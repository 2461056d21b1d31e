"""Merges a request's generation settings with the checkpoint's, as stock `hf` would."""

import math
from dataclasses import dataclass
from typing import Any

from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs
from transformers import GenerationConfig, PreTrainedTokenizerBase

from lm_eval_mless.model.decoding.sampling import Sampling
from lm_eval_mless.model.decoding.sequence import StopRule

_IMPLEMENTED = {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "eos_token_id"}
# Replaced by the request's budget, or without effect on the tokens.
_IRRELEVANT = {
    *("max_length", "max_new_tokens", "bos_token_id", "pad_token_id", "use_cache"),
    *("transformers_version", "_from_model_config", "_commit_hash"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
}
# What transformers uses where neither the request nor the checkpoint sets a value. It has no public name for these,
# so a test compares them with its own. A setting that is missing here only sends the request to stock generation.
_NEUTRAL = {
    **dict.fromkeys(("do_sample", "early_stopping", "remove_invalid_values", "return_dict_in_generate"), False),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_scores"), False),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "diversity_penalty"), 0.0),
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("top_p", "typical_p", "length_penalty", "repetition_penalty", "encoder_repetition_penalty"), 1.0),
    "top_k": 50,
    "cache_implementation": "hybrid",
}


@dataclass(frozen=True, eq=False)
class Options:
    """Holds the generation settings of a request."""

    until: list[str]
    max_gen_toks: int
    max_length: int | None
    """Prompt and answer together; where given, it replaces `max_gen_toks`."""
    passed: dict[str, Any]
    """The request's other settings, for stock generation."""
    merged: dict[str, Any]
    """Those, over the checkpoint's, over transformers' defaults."""

    @classmethod
    def resolve(
        cls, requested: dict[str, Any], checkpoint: GenerationConfig, default_budget: int, eos: str
    ) -> "Options":
        """Merge the `requested` settings with those of the checkpoint's generation config."""
        passed = dict(normalize_gen_kwargs(requested, default_budget))
        until = handle_stop_sequences(passed.pop("until"), eos=eos)
        budget, max_length = passed.pop("max_gen_toks"), passed.pop("max_length", None)
        own = {name: value for name, value in checkpoint.to_dict().items() if value is not None}
        merged = _NEUTRAL | own | {"temperature": 0.0} | passed
        return cls(until, budget, max_length, passed, {k: v for k, v in merged.items() if k not in _IRRELEVANT})

    def budget(self, prompt_length: int) -> int:
        """Return the most tokens that may be generated after a prompt of this length."""
        return self.max_gen_toks if self.max_length is None else self.max_length - prompt_length

    def stop_rule(self, tokenizer: PreTrainedTokenizerBase, end_token: int) -> StopRule:
        """Return the rule that ends an answer at `end_token`, at the checkpoint's end tokens or at a stop string."""
        others = self.merged.get("eos_token_id")
        if isinstance(others, int):
            others = [others]
        return StopRule(tokenizer, [end_token, *(others or [])], self.until)

    @property
    def is_sampled(self) -> bool:
        return bool(self.merged["do_sample"])

    @property
    def sampling(self) -> Sampling:
        if not self.is_sampled:
            return Sampling(repetition_penalty=self._repetition_penalty)
        temperature, top_k, top_p = (self.merged[name] for name in ("temperature", "top_k", "top_p"))
        top_k, top_p = 0 if top_k is None else top_k, 1.0 if top_p is None else top_p
        if not (temperature > 0 and isinstance(top_k, int) and top_k >= 0 and 0 < top_p <= 1):
            raise ValueError(
                "Sampling needs a temperature above 0, a whole top_k of 0 or more, and a top_p above 0 and "
                f"at most 1; got {temperature=}, {top_k=}, {top_p=}."
            )
        if not 0 <= (min_p := self.merged.get("min_p") or 0.0) <= 1:
            raise ValueError(f"`min_p` must be from 0 to 1, not {min_p}.")
        return Sampling(temperature, top_k, top_p, min_p, self._repetition_penalty)

    @property
    def _repetition_penalty(self) -> float:
        penalty = self.merged["repetition_penalty"]
        if penalty is None:
            return 1.0
        if not (isinstance(penalty, int | float) and 0 < penalty < math.inf):
            raise ValueError(f"`repetition_penalty` must be a number above 0, not {penalty!r}.")
        return float(penalty)

    @property
    def unimplemented(self) -> list[str]:
        """List every setting that is neither known to be harmless nor implemented by `decoding`."""
        return [
            f"{name}={value!r}"
            for name, value in self.merged.items()
            if name not in _IMPLEMENTED and value is not None and value != _NEUTRAL.get(name)
        ]
