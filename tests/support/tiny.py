"""Tiny random checkpoints of every supported family, with a tokenizer trained on the study's own text."""

import functools

import tokenizers
import torch
import transformers

from lm_eval_mless.study.problems.sets import load_problems
from lm_eval_mless.study.prompts import INSTRUCTIONS, sentence_pool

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
}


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
    problems = [problem["problem"] for problem in load_problems("starter", None)]
    fillers = ["/ " * 50, "he " * 50, *(f"{text}/ /" for text in INSTRUCTIONS.values())]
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
    config = transformers.AutoConfig.for_model(family, **FAMILIES.get(family, _GROUPED) | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save(folder, family="llama", seed=0, shard_size="1GB", **changes):
    model(family, seed, **changes).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer().save_pretrained(folder)
    return str(folder)
