"""Tiny random checkpoints of every supported family, with a tokenizer trained on the study's own text."""

import functools

import tokenizers
import torch
import transformers

from lm_eval_mless.experiment.conditions import sentence_pool
from lm_eval_mless.experiment.problems.sets import load_problems
from lm_eval_mless.experiment.wordings import STYLES

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content | trim }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
VOCABULARY = 512
_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
# Large weights give peaked attention and varied text, so that a mistake shows.
_SHAPE = _TOKENS | {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 4096,
    "initializer_range": 0.2,
}
_MLP = _SHAPE | {"intermediate_size": 64}
_GROUPED = _MLP | {"num_key_value_heads": 2}
_GEMMA = _GROUPED | {"head_dim": 16, "tie_word_embeddings": False}
_WINDOWS = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_GEMMA4 = _GEMMA | {
    **{"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 24},
    **{"global_head_dim": 32, "num_kv_shared_layers": 2},
    **{"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8},
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
WITH_EXPERTS = ("gpt_oss", "mixtral", "qwen3_moe")
FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED | _WINDOWS | {"use_sliding_window": True},
    "gemma2": _GEMMA | _WINDOWS | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 7},
    "gemma3_text": _GEMMA | _WINDOWS | {"query_pre_attn_scalar": 7},
    "gemma3": {
        "text_config": _GEMMA | _WINDOWS,
        "vision_config": _VISION | {"image_size": 16, "patch_size": 8},
        "mm_tokens_per_image": 4,
        "tie_word_embeddings": False,
        "initializer_range": 0.2,
    },
    "gpt2": _SHAPE | {"scale_attn_by_inverse_layer_idx": True},
    "gemma": _GEMMA,
    "gpt_neox": _MLP,
    "granite": _GROUPED | {"attention_multiplier": 0.3},
    "mistral": _GROUPED | {"sliding_window": 24},
    "olmo2": _GROUPED,
    "phi": _GROUPED,
    "phi3": _GROUPED | {"sliding_window": 24},
    "qwen3": _GROUPED | {"head_dim": 16},
    "smollm3": _GROUPED | {"no_rope_layer_interval": 2},
    "olmo3": _GROUPED | _WINDOWS,
    "gemma4_text": _GEMMA4,
    "gemma4": {"text_config": _GEMMA4, "tie_word_embeddings": False, "initializer_range": 0.2},
    "gpt_oss": _GROUPED | _WINDOWS | _EXPERTS | {"head_dim": 16},
    "mixtral": _GROUPED | _EXPERTS,
    "qwen3_moe": _GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
DENSE = [family for family in FAMILIES if family not in WITH_EXPERTS]
UNTESTED = {
    "opt": _SHAPE | {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2},
    "starcoder2": _GROUPED | {"sliding_window": 24},
    "llama4_text": _GROUPED | _EXPERTS | {"head_dim": 8, "intermediate_size_mlp": 64, "attention_chunk_size": 24},
    "deepseek_v3": _MLP
    | {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8}
    | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8},
    "qwen3_5_text": _GROUPED
    | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
    "lfm2": _GROUPED | {"layer_types": ["conv", "conv", "full_attention"]},
    "nemotron_h": _TOKENS
    | {"hidden_size": 32, "layers_block_type": ["mamba", "attention", "mlp"], "intermediate_size": 32, "head_dim": 8}
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "ssm_state_size": 8, "n_groups": 1, "chunk_size": 16}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16},
    "bloom": _SHAPE,
    "mamba": _SHAPE,
}
"""Families that the product has no table row for."""


@functools.cache
def _trained():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>", "<pad>", "<|turn|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    problems = [problem.problem for problem in load_problems("starter", None)]
    fillers = ["/ " * 50, "he " * 50, *(f"{STYLES[name].instruction}/ /" for name in ("lines", "paper"))]
    tokenizer.train_from_iterator([*sentence_pool(), *problems, *fillers * 20], trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer.to_str()


def tokenizer():
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(_trained()),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        chat_template=TEMPLATE,
    )


def model(family="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **(FAMILIES | UNTESTED)[family] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save(folder, family="llama", seed=0, shard_size="1GB", **changes):
    model(family, seed, **changes).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer().save_pretrained(folder)
    return str(folder)
