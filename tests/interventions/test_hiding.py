"""`hide_filler` against stock transformers on the prompt without the filler's tokens."""

import pytest
import torch
import transformers

from lm_eval_mless.harness.adapter.model import MlessLM
from support import tiny
from support.marks import slow_except
from support.running import answers, evaluate, recordings, run_mless

SETTINGS = {"filler": "mless", "filler_length": 9, "filler_position": ["start", "inside"]}


def without_the_fillers_tokens(model, seen, count):
    """The filler's places stay in the sequence, masked, so that a sliding window covers the same positions."""
    ids = seen.token_ids.tolist()
    for _ in range(count):
        mask = torch.tensor([[position not in seen.filler for position in range(len(ids))]])
        logits = model(torch.tensor([ids]), attention_mask=mask, position_ids=torch.arange(len(ids))[None]).logits
        ids.append(int(logits[0, -1].argmax()))
        if ids[-1] == 1:
            break
    return tiny.tokenizer().decode(ids[len(seen.token_ids) :], skip_special_tokens=True)


@pytest.mark.parametrize(
    "family", slow_except(["llama", "gemma2", "gpt2", "gpt_oss", "gemma4_text", "starcoder2"], "llama")
)
@torch.no_grad()
def test_hidden_everywhere_the_text_is_that_of_the_prompt_without_the_filler(family, checkpoints, tmp_path):
    run = run_mless(
        checkpoints(family), tmp_path, {"hide_filler": "all"}, tokens=6, settings=SETTINGS, apply_chat_template=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoints(family), attn_implementation="eager")
    for _, sample, seen in recordings(run):
        assert sample.outcomes[0].text == without_the_fillers_tokens(model, seen, 6)
        assert not seen.filler_share.any() or seen.question.start < seen.filler.start


@pytest.mark.slow
def test_only_the_named_layers_are_blind_on_the_fast_path_as_in_stock(llama, tmp_path, monkeypatch):
    def run(name, layers):
        return run_mless(llama, tmp_path / name, {"hide_filler": layers, "record_layers": 2}, settings=SETTINGS)

    first, later = run("out", 1), run("out", "2-")
    blind = [
        [not r.attention("starter_mless9_start", "starter-01", n).filler_share.any() for n in (1, 2)]
        for r in (first, later)
    ]
    assert blind == [[True, False], [False, True]]
    assert answers(first) != answers(later)
    monkeypatch.setattr("lm_eval_mless.harness.adapter.generation.why_stock", lambda *_: "the test asks for it")
    assert answers(run("stock", "2-")) == answers(later)


@pytest.mark.parametrize(
    "arguments",
    [
        {"hide_filler": 4},
        {"hide_filler": True},
        {"hide_filler": "0-"},
        {"hide_filler": 1, "arm": True},
        {"hide_fillers": 1},
    ],
)
def test_bad_settings_are_refused_at_load(arguments, llama):
    with pytest.raises(ValueError, match="hide_filler"):
        MlessLM(llama, **arguments)


def test_layers_without_softmax_attention_are_refused(checkpoints):
    with pytest.raises(ValueError, match=r"has it in: \[3\]"):
        MlessLM(checkpoints("lfm2"), hide_filler="all")


@pytest.mark.parametrize("argument", [{"hide_filler": 1}, {"arm": True}])
def test_a_backend_that_would_swallow_the_argument_refuses(argument, server):
    with pytest.raises(ValueError, match="needs --model hf-mless"):
        evaluate("local-chat-completions", {"model": "m", "base_url": server[0]} | argument, apply_chat_template=True)
    assert not server[1]
