"""The arithmetic that shares out a card's memory, with the shapes of real models and the sizes of real cards."""

import pytest
import torch
import transformers

from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.caches.pages import PAGE
from lm_eval_mless.model.decoding.runner import Forward
from lm_eval_mless.model.decoding.sampling import Sampling
from lm_eval_mless.model.decoding.sizing import Footprint, plan_memory

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
QWEN = {
    "1.5b": dict(zip(SIZES, (1536, 8960, 28, 12, 2), strict=True), vocab_size=151936, tie_word_embeddings=True),
    "7b": dict(zip(SIZES, (3584, 18944, 28, 28, 4), strict=True), vocab_size=152064),
}
CARDS = {8: 8188 * 2**20, 24: 23034 * 2**20, 80: 81559 * 2**20}
"""By their advertised GB: an RTX 4060, an L4 and an H100."""
CUDA_CONTEXT = 600 * 2**20
LONGEST, TYPICAL = 2300, 560
"""In tokens: a MATH-500 prompt with its whole budget, and with an answer of mean length."""


@pytest.fixture(scope="module")
def decoders():
    with torch.device("meta"):
        configs = {name: transformers.Qwen2Config(**shape) for name, shape in QWEN.items()}
        load = transformers.AutoModelForCausalLM.from_config
        return {name: Decoder(load(config, dtype=torch.bfloat16)) for name, config in configs.items()}


def test_the_cache_takes_what_the_shapes_say(decoders):
    sizes = {name: Footprint.of(Forward(decoder, Sampling())).cache_per_token for name, decoder in decoders.items()}
    assert sizes == {"1.5b": 28 * 2 * 2 * 128 * 2, "7b": 28 * 2 * 4 * 128 * 2}


@pytest.mark.parametrize("is_demanding", [False, True], ids=["greedy", "sampled with ARM"])
@pytest.mark.parametrize(
    ("model", "card", "greedy", "demanding"),
    [
        ("1.5b", 8, 160, 120),
        ("1.5b", 24, 800, 750),
        ("1.5b", 80, 1024, 1024),
        ("7b", 24, 130, 110),
        ("7b", 80, 1024, 1024),
    ],
)
def test_ordinary_cards_run_wide_and_are_not_overdrawn(model, card, greedy, demanding, is_demanding, decoders):
    decoder = decoders[model]
    forward = (
        Forward(decoder, Sampling(0.7, top_p=0.9), hook=object()) if is_demanding else Forward(decoder, Sampling())
    )
    free = CARDS[card] - CUDA_CONTEXT - sum(weight.nbytes for weight in decoder.model.parameters())
    footprint = Footprint.of(forward)
    plan = plan_memory(footprint, free, LONGEST)
    assert min(plan.rows, plan.pages * PAGE // TYPICAL) >= (demanding if is_demanding else greedy)

    cache = plan.pages * PAGE * footprint.cache_per_token
    step = plan.rows * (footprint.logits_per_row + footprint.activations_per_token) + footprint.sampler
    assert free / 2 < cache < free - 2 * step - plan.prefill_tokens * footprint.activations_per_token


def test_a_penalty_gets_room_for_its_float32_logits_and_its_tokens(decoders):
    plain, penalised = (Footprint.of(Forward(decoders["7b"], Sampling(repetition_penalty=p))) for p in (1.0, 1.05))
    assert plain.choosing_per_row(LONGEST) == plain.logits_per_row
    assert penalised.choosing_per_row(LONGEST) > plain.logits_per_row + 4 * QWEN["7b"]["vocab_size"] + 8 * LONGEST


def test_with_next_to_no_memory_there_is_still_room_for_one_sequence(decoders):
    plan = plan_memory(Footprint.of(Forward(decoders["7b"], Sampling())), 10**8, LONGEST)
    assert (plan.rows, plan.prefill_tokens, plan.pages) == (8, 512, 145)
