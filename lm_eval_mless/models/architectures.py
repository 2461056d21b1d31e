"""Where each architecture keeps its attention and its activation, and how to stand in for its attention."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn


@dataclass(frozen=True)
class Layout:
    blocks: str = "layers"
    attention: str = "self_attn"
    activation: str = "mlp.act_fn"


# A family belongs here once tests/tiny.py builds it, which checks it against eager attention and stock `hf`.
LAYOUTS = {
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "granite", "llama", "mistral"), Layout()),
    **dict.fromkeys(("olmo2", "qwen2", "qwen3", "smollm3"), Layout()),
    **dict.fromkeys(("phi", "phi3"), Layout(activation="mlp.activation_fn")),
    "gpt2": Layout("h", "attn", "mlp.act"),
    "gpt_neox": Layout(attention="attention", activation="mlp.act"),
}


class UnsupportedModel(ValueError):
    pass


def layout_of(config: Any) -> Layout:
    text_config = config.get_text_config()
    is_wrapped_otherwise = text_config is not config and config.model_type != "gemma3"
    is_bidirectional = getattr(text_config, "use_bidirectional_attention", False)
    if text_config.model_type not in LAYOUTS or is_wrapped_otherwise or is_bidirectional:
        raise UnsupportedModel(
            f"Attention cannot be recorded for the model type {config.model_type!r}. Supported causal "
            f"decoders: {', '.join(sorted([*LAYOUTS, 'gemma3']))}. For accuracy alone, use --model hf."
        )
    return LAYOUTS[text_config.model_type]


class Decoder:
    """The text decoder inside a model, whatever wraps it."""

    def __init__(self, model: Any) -> None:
        if hasattr(model, "get_base_model"):
            if model.active_peft_config.is_prompt_learning:
                raise UnsupportedModel("A prompt-learning adapter adds tokens that no recording could name.")
            model = model.get_base_model()
        self.model = model
        self.layout = layout_of(model.config)
        self.config = model.config.get_text_config()
        self.stack = model.get_decoder().base_model
        self.blocks: Sequence[nn.Module] = getattr(self.stack, self.layout.blocks)

    @property
    def device(self) -> torch.device:
        """Where the token ids go."""
        embedding = self.stack.get_input_embeddings()
        offloaded_to = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
        return embedding.weight.device if offloaded_to is None else torch.device(offloaded_to)

    @property
    def dtype(self) -> torch.dtype:
        return self.stack.get_input_embeddings().weight.dtype

    def activation(self, index: int) -> nn.Module:
        """The MLP's nonlinearity in the block with this index."""
        return self.blocks[index].get_submodule(self.layout.activation)

    def no_mask(self) -> torch.Tensor:
        """An `attention_mask` for `attending_with`: given any in four dimensions, a model builds none."""
        return torch.zeros(1, 1, 1, 1, device=self.device, dtype=self.dtype)

    @contextlib.contextmanager
    def attending_with(self, attend: "Attend", blocks: int | None = None) -> Iterator[None]:
        """Have the first `blocks` blocks call `attend`, each through a private copy of its config."""
        modules: list[Any] = [block.get_submodule(self.layout.attention) for block in self.blocks[:blocks]]
        originals = [module.config for module in modules]
        try:
            for index, module in enumerate(modules):
                config = module.config = copy.copy(module.config)
                config._attn_implementation = _IMPLEMENTATION
                config.mless_attend = attend, index
            yield
        finally:
            for module, original in zip(modules, originals, strict=True):
                module.config = original


@dataclass(frozen=True)
class AttentionCall:
    """One block's attention inputs, after the rotary embedding. No mask is given: attention is causal."""

    index: int
    query: torch.Tensor
    """[1, heads, tokens, head size]"""
    key: torch.Tensor
    """[1, key heads, tokens, head size]"""
    value: torch.Tensor
    scaling: float
    window: int | None
    softcap: float | None

    def weights(self, query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Softmax weights in float32, given an additive mask."""
        scores = query @ key.transpose(-1, -2) * self.scaling
        if self.softcap is not None:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        return (scores + mask).softmax(-1, dtype=torch.float32)


Attend = Callable[[AttentionCall], torch.Tensor]
"""Returns the output before its projection: [1, tokens, heads, head size]."""


def causal_mask(queries: torch.Tensor, keys: int, window: int | None, dtype: torch.dtype) -> torch.Tensor:
    """For query positions of any shape, an additive mask with one more dimension, over key positions."""
    distance = queries[..., None] - torch.arange(keys, device=queries.device)
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _dispatch(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    attend, index = module.config.mless_attend
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    window, softcap = options.get("sliding_window"), options.get("softcap")
    return attend(AttentionCall(index, query, key, value, scaling, window, softcap)), None


_IMPLEMENTATION = "mless"
transformers.AttentionInterface.register(_IMPLEMENTATION, _dispatch)
