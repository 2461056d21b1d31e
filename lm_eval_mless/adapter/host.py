"""What the parts of the adapter need of `hf-mless`."""

from typing import Any, Protocol

from lm_eval_mless.interventions.protocol import Intervention
from lm_eval_mless.models.decoder import Decoder
from lm_eval_mless.models.tokens import Encoder


class Host(Protocol):
    decoder: Decoder
    encoder: Encoder
    intervention: Intervention | None
    resume: bool
    draft_tokens: int
    max_sequences: int | None

    # As in lm-eval's `hf`:
    model: Any
    tokenizer: Any
    batch_size: int | str
    max_length: int
    max_gen_toks: int
    eot_token_id: int
    think_end_token: str | int | None
    truncation: bool
    mixed_precision_dtype: Any
    rank: int
    world_size: int

    def tok_decode(self, tokens: Any, skip_special_tokens: bool = True) -> str: ...

    def tok_batch_encode(self, strings: list[str], left_truncate_len: int, truncation: bool) -> Any: ...
