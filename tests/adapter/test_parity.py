"""hf-mless gives stock `hf`'s answers."""

import pytest
import torch
import transformers
from lm_eval._cli import HarnessCLI
from lm_eval.config.evaluate_config import EvaluatorConfig

from lm_eval_mless.harness.adapter.options import Options
from lm_eval_mless.model.architectures import UnsupportedModel
from lm_eval_mless.model.decoding.sampling import Sampling
from support import tiny
from support.marks import slow_except
from support.running import answers, evaluate, run_mless


def both(checkpoint, folder, arguments=None, tokens=40, stock_batch=8, **options):
    ours = run_mless(checkpoint, folder / "ours", arguments, tokens=tokens, **{"batch_size": 5} | options)
    stock = run_mless(
        checkpoint, folder / "stock", arguments, backend="hf", tokens=tokens, **options | {"batch_size": stock_batch}
    )
    assert answers(ours) == answers(stock)
    return ours


def endings(run):
    return {response.finish for response in run.record.log.responses()}


@pytest.mark.parametrize("family", slow_except(tiny.FAMILIES, "qwen2", "gemma2"))
def test_greedy_text_equals_stock(family, checkpoints, tmp_path, log):
    run = both(checkpoints(family), tmp_path, apply_chat_template=True)
    assert len({texts[0] for texts in answers(run).values()}) > 1
    assert "stock generation" not in log.text


def test_stop_strings(llama, tmp_path):
    run = both(llama, tmp_path, gen_kwargs={"until": ["e t", "in", " s", "a"]})
    assert "stop" in endings(run)


@pytest.mark.slow
def test_several_end_tokens(tmp_path):
    checkpoint = tiny.save(tmp_path / "model", eos_token_id=[1, *range(300, 320)])
    run = both(checkpoint, tmp_path)
    assert "eos" in endings(run)
    assert all((r.tokens == 40) or r.finish == "eos" for r in run.record.log.responses())


@pytest.mark.slow
@pytest.mark.parametrize("as_id", [False, True])
def test_thinking_is_removed(as_id, llama, tmp_path):
    plain = answers(run_mless(llama, tmp_path / "plain", tokens=40))
    tokenizer = tiny.tokenizer()
    token = next(t for texts in plain.values() for t in tokenizer.encode(texts[0]) if len(tokenizer.decode(t)) > 3)
    run = both(llama, tmp_path, {"think_end_token": token if as_id else tokenizer.decode(token)})
    assert answers(run) != plain


@pytest.mark.slow
@pytest.mark.parametrize("add_bos_token", [False, True])
def test_bos_handling(add_bos_token, llama, tmp_path):
    run = both(llama, tmp_path, {"add_bos_token": add_bos_token}, tokens=8)
    assert (run.attention("starter_none", "starter-01").token_ids[0] == 0) == add_bos_token


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        {"sequence_bias": [[[300], 20.0]]},
        {"no_repeat_ngram_size": 1},
        {"num_beams": 2},
        {"suppress_tokens": list(range(256, 512))},
    ],
)
def test_other_options_go_through_stock_generation_with_one_line(option, llama, tmp_path, log):
    run = both(llama, tmp_path, gen_kwargs=option)
    assert log.text.count("Using stock generation") == 1
    assert next(iter(option)) in log.text
    assert run.config["mless"]["decoding"] == "stock"
    assert answers(run) != answers(run_mless(llama, tmp_path / "plain", tokens=40))


@pytest.mark.parametrize("task", slow_except(["any_mless", "gsm"], "any_mless"))
def test_a_checkpoints_penalty_stays_on_the_fast_path(task, llama, other_tasks, tmp_path, log):
    def responses(backend, checkpoint):
        options = {"settings": {"base_task": "gsm", "filler": "mless"}, "include_path": str(other_tasks)}
        # Some releases of transformers also penalise the token that pads a batch.
        options |= {"batch_size": 1 if backend == "hf" else 4, "num_fewshot": 1, "tokens": 30}
        results = evaluate(backend, {"pretrained": checkpoint, "dtype": "float32"}, task=task, **options)
        return {name: [sample["resps"] for sample in samples] for name, samples in results["samples"].items()}

    checkpoint = tiny.save(tmp_path / "model")
    transformers.GenerationConfig(repetition_penalty=1.7, eos_token_id=1).save_pretrained(checkpoint)
    assert responses("hf-mless", checkpoint) == responses("hf", checkpoint) != responses("hf-mless", llama)
    assert "stock generation" not in log.text


def test_a_requests_penalty_replaces_the_checkpoints_also_when_sampling():
    checkpoint = transformers.GenerationConfig(do_sample=True, top_k=20, top_p=0.8, repetition_penalty=1.05)
    for requested, penalty in (({}, 1.05), ({"repetition_penalty": 2}, 2.0), ({"repetition_penalty": None}, 1.0)):
        options = Options.resolve(requested | {"do_sample": True, "temperature": 0.7}, checkpoint, 1, "</s>")
        assert (options.sampling, options.unimplemented) == (Sampling(0.7, 20, 0.8, 0.0, penalty), [])


@pytest.mark.parametrize("penalty", [0, -1.1, float("nan"), float("inf"), "high"])
def test_a_bad_penalty_is_refused(penalty):
    options = Options.resolve({"repetition_penalty": penalty}, transformers.GenerationConfig(), 1, "</s>")
    with pytest.raises(ValueError, match="`repetition_penalty` must be a number above 0"):
        _ = options.sampling


@pytest.mark.slow
def test_a_checkpoints_own_option_is_not_ignored(tmp_path, log):
    checkpoint = tiny.save(tmp_path / "model")
    transformers.GenerationConfig(no_repeat_ngram_size=1, eos_token_id=1).save_pretrained(checkpoint)
    both(checkpoint, tmp_path)
    assert "no_repeat_ngram_size" in log.text


@pytest.mark.slow
def test_a_checkpoints_penalty_sampling_and_budget_do_not_apply(llama, tmp_path):
    checkpoint = tiny.save(tmp_path / "model")
    own = {"repetition_penalty": 2.0, "max_new_tokens": 3, "do_sample": True, "top_k": 5, "eos_token_id": 1}
    transformers.GenerationConfig(**own).save_pretrained(checkpoint)
    assert answers(run_mless(checkpoint, tmp_path / "a")) == answers(run_mless(llama, tmp_path / "b"))


@pytest.mark.slow
@pytest.mark.parametrize("steady", [100, 1000])
@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_a_rotary_embedding_goes_through_stock_only_where_it_changes(kind, steady, tmp_path, log):
    rope = {"rope_type": kind, "factor": 2.0, "rope_theta": 10000.0}
    if kind == "longrope":
        rope |= {"original_max_position_embeddings": steady, "short_factor": [1.5] * 4, "long_factor": [4.0] * 4}
    limit = {"max_position_embeddings": steady} if kind == "dynamic" else {}
    checkpoint = tiny.save(tmp_path / "model", rope_parameters=rope, **limit)
    # In a batch, stock's longest prompt would set the frequencies for all.
    both(checkpoint, tmp_path, {"max_length": 2000}, tokens=8, stock_batch=1)
    assert ("rotary" in log.text) == (steady == 100)


@pytest.mark.slow
def test_a_lora_adapter_is_applied(llama, tmp_path):
    import peft

    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    peft.get_peft_model(tiny.model(), config).save_pretrained(tmp_path / "lora")
    run = both(llama, tmp_path, {"peft": str(tmp_path / "lora")})
    assert answers(run) != answers(run_mless(llama, tmp_path / "plain", tokens=40))


def test_parallelize(llama, tmp_path):
    run = both(llama, tmp_path, {"parallelize": True, "max_cpu_memory": "1GB"}, tokens=8)
    assert run.config["mless"]["decoding"] == "rows"


@pytest.mark.parametrize(("given", "running"), [(None, 64), (1, 1)])
def test_a_batch_size_that_is_omitted_is_auto(given, running, llama, log):
    evaluate("hf-mless", {"pretrained": llama}, batch_size=given, tokens=1, limit=1)
    assert f"up to {running} sequences" in log.text


def test_the_command_line_tells_its_default_batch_size_from_a_typed_one(monkeypatch):
    for flags, expected in (([], 1), (["--batch_size", "1"], "1")):
        monkeypatch.setattr("sys.argv", ["lm_eval", "run", "--tasks", "starter_mless", *flags])
        assert EvaluatorConfig.from_cli(HarnessCLI().parse_args()).batch_size == expected


def test_the_neutral_generation_settings_are_transformers_defaults():
    theirs = transformers.GenerationConfig._get_default_generation_params()
    options = Options.resolve({}, transformers.GenerationConfig(), 1, "</s>")
    assert not Options.resolve(theirs | {"temperature": 0.0}, transformers.GenerationConfig(), 1, "</s>").unimplemented
    assert options.merged.items() - theirs.items() == {
        *(("temperature", 0.0), ("cache_implementation", "hybrid")),
        *(("output_attentions", False), ("output_hidden_states", False)),
    }


@pytest.mark.slow
def test_an_offloaded_model_is_recorded_and_decoded_by_the_engine(llama, tmp_path, log):
    places = {
        "model.embed_tokens": "cpu",
        "model.layers": "disk",
        "model.norm": "cpu",
        "model.rotary_emb": "cpu",
        "lm_head": "cpu",
    }
    model = transformers.AutoModelForCausalLM.from_pretrained(llama, device_map=places, offload_folder=tmp_path / "off")
    results = evaluate("hf-mless", {"pretrained": model, "record_dir": tmp_path / "record"})
    assert results["config"]["mless"]["decoding"].startswith("rows")
    assert len(list((tmp_path / "record").rglob("*.safetensors"))) == 8
    stock = evaluate("hf", {"pretrained": llama})
    assert [s["resps"] for s in results["samples"]["starter_mful55"]] == [
        s["resps"] for s in stock["samples"]["starter_mful55"]
    ]


def test_another_task_is_answered_and_truncated_as_in_stock(llama, tmp_path, log):
    (tmp_path / "qa.jsonl").write_text('{"q": "' + "a cat sat " * 40 + '", "a": "x"}\n{"q": "Hello", "a": "y"}\n')
    task = {
        "task": "qa",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "qa.jsonl")}},
        "test_split": "test",
        "doc_to_text": "q",
        "doc_to_target": "a",
        "generation_kwargs": {"until": ["\n"]},
    }
    ours, stock = (evaluate(name, {"pretrained": llama, "max_length": 50}, task=task) for name in ("hf-mless", "hf"))
    assert [s["resps"] for s in ours["samples"]["qa"]] == [s["resps"] for s in stock["samples"]["qa"]]
    assert "truncated to 38" in log.text


@pytest.mark.parametrize("family", slow_except(tiny.UNTESTED, "opt"))
def test_an_untested_family_is_evaluated(family, checkpoints, tmp_path, log):
    both(
        checkpoints(family), tmp_path, tokens=6, limit=1, batch_size=1, settings={"filler": "mless", "filler_length": 3}
    )
    assert "not tested for this kind" in log.text
    assert log.text.count("Attention is not recorded") == (family in ("bloom", "mamba"))


def test_an_encoder_decoder_model_is_refused_before_its_weights_load(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(UnsupportedModel, match="use --model hf"):
        evaluate("hf-mless", {"pretrained": str(tmp_path)})


def test_missing_output_is_warned_of_before_the_model_loads(tmp_path, log):
    with pytest.raises((OSError, ValueError)):
        evaluate("hf-mless", {"pretrained": str(tmp_path)})
    assert "No --output_path" in log.text
    with pytest.raises((OSError, ValueError)):
        evaluate("hf-mless", {"pretrained": str(tmp_path)}, output=tmp_path, log_samples=False)
    assert "No --log_samples" in log.text


@pytest.mark.parametrize(
    "argument", [{"resume": "no"}, {"draft_tokens": -1}, {"arm_percent": 5}, {"record_layers": 4}, {"tp_plan": "auto"}]
)
def test_bad_arguments_are_refused_at_load(argument, llama):
    with pytest.raises(ValueError, match=r"resume|draft_tokens|arm_percent|Layers|tp_plan"):
        evaluate("hf-mless", {"pretrained": llama} | argument)


def test_special_tokens_that_mark_thought_reach_the_grader(tmp_path, monkeypatch):
    checkpoint, tokenizer = tiny.save(tmp_path / "model", vocab_size=600), tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    tokenizer.save_pretrained(checkpoint)
    script = tokenizer.encode(r"[THINK]<|turn|>\boxed{43}", add_special_tokens=False)
    tokens = iter(script)
    monkeypatch.setattr(Sampling, "choose", lambda *_: torch.tensor([next(tokens)]))
    run = run_mless(
        checkpoint, tmp_path / "out", {"draft_tokens": 0}, tokens=len(script), limit=1, settings={"filler": []}
    )
    (attempt,) = run.tasks["starter_none"].samples["starter-01"].outcomes
    assert (attempt.text, attempt.reason) == (r"[THINK]\boxed{43}", "unfinished_thought")


def test_a_family_with_no_class_for_text_alone_is_evaluated_and_recorded(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    text = tiny.FAMILIES["qwen3"] | {"rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model("qwen3_vl", text_config=text, vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    run = run_mless(str(tmp_path / "model"), tmp_path / "out", tokens=3, limit=1, settings={"filler": []})
    assert (len(answers(run)), run.record.manifest.layers, run.record.manifest.limits) == (1, [1], [])
