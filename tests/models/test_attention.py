"""Attention in 16 bits, on models with a key bias as large as Qwen2's."""

import pytest
import torch

from lm_eval_mless.experiment.interventions import Hiding
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sequence import Sequence
from lm_eval_mless.model.interventions import applied
from lm_eval_mless.model.passes import BatchRow, padded_pass
from lm_eval_mless.model.probe.coverage import plan_coverage
from lm_eval_mless.model.tokens import Encoder
from support import tiny
from support.decoding import generate
from support.marks import slow_except
from support.running import evaluate

DTYPES = ["bfloat16", "float16"]
PROMPT = list(range(40, 80))
CHANGES = {"gemma2": {"attention_bias": True, "attn_logit_softcapping": 1e6}}


def biased(family, dtype, implementation=None):
    """Give each head one channel that adds 90,000 to every product of a query and a key, which a softmax ignores."""
    # With this base, the last channel of a head hardly rotates.
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e12}}
    model = tiny.model(family, **rope, **CHANGES.get(family, {}))
    for block in model.model.layers:
        size = block.self_attn.head_dim
        for projection in (block.self_attn.q_proj, block.self_attn.k_proj):
            projection.weight.data[size - 1 :: size] = 0
            projection.bias.data[size - 1 :: size] = 300
    if implementation:
        model.set_attn_implementation(implementation)
    return model.to(getattr(torch, dtype))


@torch.no_grad()
def logits_with_hiding(model, marked):
    decoder = Decoder(model)
    with applied(Hiding("all"), decoder) as hook:
        hook.expect(padded_pass([BatchRow(marked=marked)], len(PROMPT), decoder.device))
        return model(torch.tensor([PROMPT])).logits[0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("implementation", [None, "eager"])
@pytest.mark.parametrize("family", slow_except([*tiny.FAMILIES, "opt", "starcoder2"], "gemma2", "gpt_oss", "gpt2"))
def test_hiding_nothing_changes_no_logit(family, implementation, dtype):
    model = tiny.model(family).to(getattr(torch, dtype))
    if implementation or family == "gemma2":  # hf-mless loads a model with a softcap in this way.
        model.set_attn_implementation("eager")
    assert torch.equal(logits_with_hiding(model, range(0)), model(torch.tensor([PROMPT])).logits[0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_hiding_tokens_gives_the_logits_of_eager_attention_in_float32(dtype):
    marked, exact = range(10, 20), biased("qwen2", dtype, "eager").float()
    mask = torch.tensor([[position not in marked for position in range(len(PROMPT))]])
    expected = exact(torch.tensor([PROMPT]), attention_mask=mask, position_ids=torch.arange(len(PROMPT))[None]).logits
    errors = logits_with_hiding(biased("qwen2", dtype), marked) - expected[0]
    assert errors[marked.stop :].abs().mean() < 0.05


@pytest.mark.parametrize("dtype", slow_except(DTYPES, "float16"))
@pytest.mark.parametrize("task", ["arc", "gsm"])
def test_without_filler_likelihoods_and_stock_generation_are_those_of_hf(task, dtype, other_tasks, tmp_path, log):
    biased("qwen2", dtype).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)

    def responses(backend, **arguments):
        results = evaluate(
            backend,
            {"pretrained": str(tmp_path), "dtype": dtype} | arguments,
            task="any_mless",
            settings={"base_task": task, "filler": "mless", "filler_length": 2},
            include_path=str(other_tasks),
            gen_kwargs={"no_repeat_ngram_size": 3},
            num_fewshot=0,
            batch_size=1,
        )
        return [sample["resps"] for sample in results["samples"][f"{task}_none"]]

    assert responses("hf-mless", hide_filler="all") == responses("hf")
    assert ("Using stock generation" in log.text) == (task == "gsm")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", ["qwen2", "gemma2", "gpt_oss"])
def test_the_fast_path_gives_the_logits_of_eager_attention_in_float32(family, dtype):
    model, plain, hidden = biased(family, dtype), Sequence(PROMPT, 24), Sequence(PROMPT, 24)
    generate(model, [plain], Limits(1))
    generate(model, [hidden], Limits(1), intervention=Hiding("all"))
    assert (hidden.generated, hidden.logits.tolist()) == (plain.generated, plain.logits.tolist())

    exact = biased(family, dtype, "eager").float()(torch.tensor([PROMPT + plain.generated[:-1]])).logits[0]
    expected = exact[len(PROMPT) - 1 :].gather(-1, torch.tensor(plain.generated)[:, None])[:, 0]
    assert (torch.from_numpy(plain.logits) - expected).abs().mean() < 0.05


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_untested_family_is_still_recorded(dtype):
    coverage = plan_coverage(Decoder(biased("starcoder2", dtype)), Encoder(tiny.tokenizer(), None), 2)
    assert (coverage.layers, coverage.limits) == ([1, 2], [])
