"""Under `same_tokens`, real models read a baseline's responses, and say which tokens they would have chosen."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from lm_eval_mless import compare, run
from lm_eval_mless.model import greedy
from support import tiny
from support.gates import write_sums
from support.marks import needs_kernels
from support.reporting import printed
from support.running import evaluate
from support.scripted import serving

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")
# In the tiny models each word is a token, with SentencePiece's way with spaces, so any text tokenizes as it was made.
WORDS = ["<s>", "</s>", "<unk>", *(f"▁{word}" for word in ["a", "b", "Add", "to", "in", *map(str, range(10, 50))])]


def save_model(folder, seed=0, family="llama", words=WORDS, penalty=None, edit=None, **settings):
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer, splitter.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special).save_pretrained(folder)
    model = tiny.model(family, seed, vocab_size=len(words), pad_token_id=0, tie_word_embeddings=False)
    model.get_output_embeddings().weight.data[0] = 0  # A special token would be dropped from the stored text.
    if edit:
        edit(model.get_output_embeddings().weight.data)
    model.generation_config.update(repetition_penalty=penalty, **settings)
    model.save_pretrained(folder)
    return folder


def store(model="base", task="sums", backend="hf", **options):
    options = {"limit": None, "tokens": 12, "include_path": "own", "batch_size": 1} | options
    evaluate(backend, {"pretrained": model}, output="old", task=task, **options)


@pytest.mark.parametrize("penalty", [1.0, 1.3])
def test_rereading_chooses_after_the_models_own_cap_on_its_logits(penalty):
    model = tiny.model("gemma2", final_logit_softcapping=0.5).bfloat16()
    tokens = np.random.default_rng(0).integers(4, 500, 60).tolist()
    logits = model(torch.tensor([tokens[:-1]]), use_cache=False).logits[0].float()
    penalise = transformers.RepetitionPenaltyLogitsProcessor(penalty)
    expected = [int(penalise(torch.tensor([tokens[: at + 1]]), row[None]).argmax()) for at, row in enumerate(logits)]
    assert greedy.greedy_choices(model, tokens, 1, penalty, torch.device("cpu")) == expected


def reread(model, backend="hf", **flags):
    usual = {"model_args": f"pretrained={model}", "device": "cpu", "include_path": "own", "output_path": f"new-{model}"}
    return run(model=backend, baseline="old", metric="same_tokens", require="no_worse", margin=3, **usual | flags)


def agreement_by_hand(folder, penalty=1.0):
    """Ask transformers for one token after each prefix of each stored response that the gate has reread."""
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    lines = {
        name: [*map(json.loads, next(Path(name).rglob("samples_sums*")).open())] for name in ("old", f"new-{folder}")
    }
    shares, asked = [], {line["doc"]["question"] for line in lines[f"new-{folder}"] if "mless" in line["doc"]}
    for line in (line for line in lines["old"] if not asked or line["doc"]["question"] in asked):
        prompt, response = tokenizer.encode(line["doc"]["question"]), tokenizer.encode(line["resps"][0][0])
        read = prompt + response + [1] * (len(response) < 12)
        options = {"max_new_tokens": 1, "do_sample": False, "repetition_penalty": penalty}
        chosen = [model.generate(torch.tensor([read[:at]]), **options)[0, -1] for at in range(len(prompt), len(read))]
        shares.append(np.mean(np.equal(chosen, read[len(prompt) :])))
    return np.mean(shares)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "penalty"), [("hf", None), ("hf-mless", 1.3)])
def test_a_model_agrees_with_itself_and_another_as_far_as_transformers_says(backend, penalty):
    write_sums(size=32)
    store(save_model("base", penalty=penalty))
    shutil.move("base", "copy")  # The baseline's weights are not needed.
    same, other = reread("copy", backend), reread(save_model("other", seed=1, penalty=penalty), backend)
    assert (same.gate["passed"], same.comparisons.accuracy[0], same.changes.same_response[0]) == (True, 1, 1)
    assert (other.gate["reasons"][0]["kind"], other.comparisons.n[0]) == ("worse", 32)
    assert other.comparisons.accuracy[0] == pytest.approx(agreement_by_hand("other", penalty or 1.0))
    assert compare("new-other").comparisons.equals(other.comparisons)
    (saved,) = (json.loads(path.read_text()) for path in Path("new-other").glob("*/results_*"))
    assert not any("exact_match" in name for scores in saved["results"].values() for name in scores)
    with pytest.raises(ValueError, match="only reread"):
        run(model="hf", model_args="pretrained=copy", baseline="new-other", include_path="own", output_path="third")


@pytest.mark.slow
def test_our_own_tasks_are_reread_in_each_of_their_wordings():
    settings = {"filler": "mless", "filler_length": 2, "wordings": 2}
    store(save_model("base"), "starter_mless", "hf-mless", settings=settings, limit=4)
    found = reread("base", "hf-mless", limit=4)
    assert found.comparisons[["n", "wordings", "accuracy"]].iloc[0].tolist() == [4, 2, 1]
    assert "same_tokens" in printed(Path("new-base"), regrade=True)
    with_filler = reread("base", "hf-mless", limit=4, metadata=settings, output_path="filler")
    assert with_filler.comparisons.set_index("task").accuracy.to_dict() == {"starter_none": 1, "starter_mless2": 1}


@pytest.mark.parametrize(
    ("stored", "words", "backend", "reason"),
    [
        ({"gen_kwargs": {"do_sample": True, "temperature": 1.0}}, WORDS, "hf", "sampled"),
        ({"gen_kwargs": {"no_repeat_ngram_size": 2}}, WORDS, "hf", "no_repeat_ngram_size=2 has a part"),
        ({}, [WORDS[0], WORDS[2], WORDS[1], *WORDS[3:]], "hf", "another tokenizer.*same_answer"),
        ({}, WORDS, "dummy", "needs hf.*same_answer"),
    ],
)
def test_what_cannot_be_reread_is_refused_with_what_to_use(stored, words, backend, reason):
    write_sums(size=4)
    store(save_model("base"), **stored)
    with pytest.raises(ValueError, match=reason):
        reread(save_model("other", words=words), backend)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local-completions", "sglang-generate"])
def test_a_server_gives_what_its_model_gives_in_this_process(backend):
    write_sums(size=12)
    store(save_model("base"))
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model("other", seed=1))

    def answer(request):
        tokens = np.ravel(request.get("prompt") or request["input_ids"]).tolist()
        rows = model(torch.tensor([tokens])).logits[0].log_softmax(-1).tolist()
        best = [(max(row), row.index(max(row))) for row in rows]
        if backend == "sglang-generate":
            return {"meta_info": {"input_top_logprobs": [None, *([[*top, None]] for top in best[:-1])]}}
        own = [None, *(row[token] for row, token in zip(rows, [*tokens[1:], best[-1][1]], strict=True))]
        tops = [None, *({WORDS[token].replace("▁", " "): value} for value, token in best)]
        return {"choices": [{"index": 0, "logprobs": {"token_logprobs": own, "top_logprobs": tops}}]}

    flags = {"allow_differences": True, "device": None, "output_path": "served"}
    with serving(answer) as (url, sent):
        served = reread("other", backend, model_args=f"pretrained=other,base_url={url}", **flags)
    assert (served.comparisons.accuracy[0], len(sent)) == (reread("other").comparisons.accuracy[0], 12)
    model.get_output_embeddings().weight.data.zero_()  # Every token now ties with the best.
    with serving(answer) as (url, _):
        assert (
            reread("other", backend, model_args=f"pretrained=other,base_url={url}", **flags).comparisons.accuracy[0]
            == 0
        )
    with serving() as (url, _), pytest.raises(Exception, match=r"no log-probabilities.*same_answer"):
        reread("other", backend, model_args=f"pretrained=other,base_url={url}", **flags)


@pytest.mark.slow
def test_the_checkpoints_own_end_tokens_count_and_no_other_special_token_does():
    def never_ending(head):
        head[0], head[1] = head[1].clone(), 0

    write_sums(size=16)
    store(save_model("base", eos_token_id=[1, 9, 10, 11]))
    assert reread("base").comparisons.accuracy[0] == 1
    assert reread(save_model("early", eos_token_id=list(range(1, 25)))).comparisons.accuracy[0] < 0.9
    assert reread(save_model("endless", edit=never_ending, eos_token_id=[1, 9, 10, 11])).comparisons.accuracy[0] < 1
    with pytest.raises(ValueError, match="checkpoint's no_repeat_ngram_size"):
        reread(save_model("banning", no_repeat_ngram_size=1))


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_moe"])
def test_the_logits_come_a_few_at_a_time_and_give_the_whole_passes_choices(family, monkeypatch):
    model, tokens, sizes = tiny.model(family), np.random.default_rng(0).integers(3, 500, 60).tolist(), []
    expected = model(torch.tensor([tokens])).logits[0, 9:-1].argmax(-1).tolist()
    monkeypatch.setattr(greedy, "_LOGITS_AT_ONCE", 7 * tiny.VOCABULARY)
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: sizes.append(logits.numel()))
    assert (greedy.greedy_choices(model, tokens, 10, 1.0, "cpu"), max(sizes)) == (expected, 7 * tiny.VOCABULARY)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"until": ["\n\n", ", and"]}, {"until": [" is", "e"]}, {"until": [], "repetition_penalty": 1.3}],
    ids=["stop strings", "stops inside tokens", "penalty"],
)
def test_real_weights_agree_with_themselves(settings):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts = [
        "Привет! Как",
        "def add(a, b):",
        "日本の首都は",
        "Once upon a time",
        "1, 2, 3,\n",
        "😀😀😀",
        "Dear Sir,\n\n",
        "Here are two fruits:",
    ]
    write_sums(size=8, generation_kwargs=settings)
    Path("own/sums.jsonl").write_text("\n".join(json.dumps({"question": one, "sum": "1"}) for one in prompts))
    evaluate(
        "hf",
        {"pretrained": model, "dtype": "float32"},
        output="old",
        task="sums",
        include_path="own",
        limit=None,
        tokens=40,
        batch_size=1,
    )
    assert reread(f"{model},dtype=float32", output_path="new").comparisons.accuracy[0] >= 0.995


@pytest.mark.slow
@needs_kernels
def test_hf_mless_in_bfloat16_would_choose_every_one_of_its_own_tokens_again(monkeypatch):
    monkeypatch.setattr("lm_eval_mless.model.decoding.linear.cpu_has", lambda name: name != "amx_bf16")
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    write_sums(size=12, generation_kwargs={"until": []})
    openings = [f"In the year {1700 + 23 * number}, the" for number in range(12)]
    Path("own/sums.jsonl").write_text("\n".join(json.dumps({"question": one, "sum": "1"}) for one in openings))
    arguments = {"pretrained": model, "dtype": "bfloat16"}
    evaluate("hf-mless", arguments, output="old", task="sums", include_path="own", limit=None, tokens=80)
    assert reread(f"{model},dtype=bfloat16", "hf-mless", output_path="new").comparisons.accuracy[0] == 1
