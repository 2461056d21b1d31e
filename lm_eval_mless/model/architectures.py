"""Lists the model families that are tested, and where each keeps its parts. A new family is a row of LAYOUTS."""

from dataclasses import dataclass

from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Layout:
    """Names the modules of a family: the list of blocks, and within a block the attention and the activation."""

    blocks: str = "layers"
    attention: str = "self_attn"
    activation: str | None = "mlp.act_fn"
    """None where each token is routed to experts, so that no one activation sees them all."""


# A family belongs here once tests/support/tiny.py builds it, which checks it against eager attention and stock `hf`.
LAYOUTS = {
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "gemma4_text", "granite", "llama", "mistral"), Layout()),
    **dict.fromkeys(("olmo2", "olmo3", "qwen2", "qwen3", "smollm3"), Layout()),
    **dict.fromkeys(("phi", "phi3"), Layout(activation="mlp.activation_fn")),
    **dict.fromkeys(("gpt_oss", "mixtral", "qwen3_moe"), Layout(activation=None)),
    "gpt2": Layout("h", "attn", "mlp.act"),
    "gpt_neox": Layout(attention="attention", activation="mlp.act"),
}
WRAPPERS = ("gemma3", "gemma4")
"""Multimodal families that pass text straight to a decoder of LAYOUTS."""


class UnsupportedModel(ValueError):
    pass


def layout_of(config: PreTrainedConfig) -> Layout | None:
    """Return the layout of the model's family, or None if that is not tested."""
    text_config = config.get_text_config()
    is_wrapped_otherwise = text_config is not config and config.model_type not in WRAPPERS
    is_bidirectional = getattr(text_config, "use_bidirectional_attention", None) in (True, "all")
    return None if is_wrapped_otherwise or is_bidirectional else LAYOUTS.get(text_config.model_type)


def steady_rotary_length(config: PreTrainedConfig) -> float:
    """Return the length up to which the rotary embedding does not depend on how long a batch is."""
    parameters = getattr(config, "rope_parameters", None) or {}
    lengths = [float("inf")]
    for rope in [parameters, *(value for value in parameters.values() if isinstance(value, dict))]:
        if rope.get("rope_type") == "longrope":
            lengths.append(rope["original_max_position_embeddings"])
        elif "dynamic" in str(rope.get("rope_type")):
            lengths.append(config.max_position_embeddings)
    return min(lengths)
