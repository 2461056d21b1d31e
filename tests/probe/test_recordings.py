"""Recordings against transformers' eager attention and plain NumPy statements of the definitions."""

import numpy as np
import pytest
import torch
import transformers

from lm_eval_mless import load_runs
from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.experiment.interventions import parse_layer_set
from lm_eval_mless.model.architectures import LAYOUTS, WRAPPERS
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.numerics import random_bits
from lm_eval_mless.model.probe.cli import main as probe
from lm_eval_mless.model.probe.control import shuffled_weights
from lm_eval_mless.model.probe.summary import Activations, activation_shift
from lm_eval_mless.model.probe.trace import trace
from lm_eval_mless.results.recording import HISTOGRAM_EDGES, TENSOR_FIELDS
from support import tiny
from support.marks import slow_except
from support.running import answers, recordings, run_mless

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def eager(checkpoint):
    return transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, attn_implementation="eager", dtype=torch.float32
    )


def eager_weights(model, token_ids, layer=1):
    with torch.no_grad():
        return model(torch.tensor(token_ids)[None].long(), output_attentions=True).attentions[layer - 1][0].numpy()


def assert_matches_eager(run, model, layer=1, index=None):
    """`index` is the layer's among those that have attention."""
    for _, _, seen in recordings(run, layer):
        weights = eager_weights(model, seen.token_ids, layer if index is None else index + 1)
        expected = np.stack([weights[:, j + 1 :, j].mean(1) for j in range(len(seen.token_ids) - 1)], 1)
        np.testing.assert_allclose(seen.received[:, :-1], expected, atol=1e-5, rtol=0)
        assert np.isnan(seen.received[:, -1]).all()
        asking = [position for position in seen.question if position not in seen.filler]
        np.testing.assert_allclose(seen.filler_share, weights[:, asking][:, :, seen.filler].sum(2).mean(1), atol=1e-5)


def test_every_supported_family_is_tested():
    assert set(tiny.FAMILIES) == {*LAYOUTS, *WRAPPERS}


@pytest.mark.parametrize("family", slow_except(tiny.FAMILIES, "olmo2", "gpt_oss"))
def test_attention_matches_eager_in_each_recorded_layer(family, checkpoints, tmp_path):
    run = run_mless(checkpoints(family), tmp_path, {"record_layers": 3}, tokens=1, apply_chat_template=True)
    model = eager(checkpoints(family))
    assert_matches_eager(run, model)
    assert_matches_eager(run, model, layer=3)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 7])
def test_long_prompts_match_eager_at_any_batch_size(batch_size, llama, tmp_path):
    settings = {"filler": "mless", "filler_length": 600, "filler_position": ["start", "inside", "end"]}
    assert_matches_eager(run_mless(llama, tmp_path, tokens=1, settings=settings, batch_size=batch_size), eager(llama))


@pytest.mark.slow
def test_smollm2_matches_eager_and_stock(tmp_path):
    options = {"limit": 1, "tokens": 24, "apply_chat_template": True}
    run = run_mless(SMOLLM2, tmp_path / "ours", **options)
    assert_matches_eager(run, eager(SMOLLM2))
    assert answers(run) == answers(run_mless(SMOLLM2, tmp_path / "stock", backend="hf", **options))
    assert len(run.attention("starter_mless55", "starter-01").filler) == 55


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("style", slow_except(["lines", "paper"], "paper"))
def test_spans_and_alignment_name_the_right_tokens(style, chat, llama, tmp_path):
    settings = {
        "filler": ["mless", "random", "newline"],
        "filler_text": "é",
        "filler_length": 3,
        "filler_position": ["between", "start", "end", "inside"],
        "prompt_style": style,
    }
    run = run_mless(llama, tmp_path, tokens=1, settings=settings, apply_chat_template=chat)
    decode = tiny.tokenizer().decode
    for task, sample, seen in recordings(run):
        baseline = run.attention(sample.baseline_task, sample.problem_id)
        assert decode(seen.token_ids).removeprefix("<s>") == sample.context.removeprefix("<s>")
        assert list(seen.token_ids).count(0) == 1
        filler = sample.prompt[slice(*sample.spans["filler"])]
        assert filler in decode(seen.token_ids[seen.filler])
        assert not filler or filler not in decode(seen.token_ids[seen.filler][1:])
        assert not filler or filler not in decode(seen.token_ids[seen.filler][:-1])
        assert sample.prompt[slice(*sample.spans["question"])] in decode(seen.token_ids[seen.question])
        kept = seen.aligned >= 0
        assert (baseline.token_ids[seen.aligned[kept]] == seen.token_ids[kept]).all()
        assert (np.diff(seen.aligned[kept]) > 0).all()
        assert not kept[seen.filler].any()
        # Only a token that merges across the insertion can be lost.
        assert len(baseline.token_ids) - kept.sum() <= (0 if style == "lines" else 4), task


def test_uniform_share_counts_only_what_a_window_shows(checkpoints, tmp_path):
    seen = run_mless(checkpoints("mistral"), tmp_path, tokens=1).attention("starter_mless55", "starter-01")
    shares = [sum(j in seen.filler for j in range(i - 23, i + 1)) / 24 for i in seen.question]
    assert seen.uniform_share == pytest.approx(np.mean(shares), abs=1e-6)


def internals(model, token_ids, layer):
    """A block's attention output before its projection, and its activations."""
    found = []
    block = Decoder(model).blocks[layer - 1]
    with (
        block.self_attn.o_proj.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0][0])),
        block.mlp.act_fn.register_forward_hook(lambda _, inputs, output: found.append(output[0])),
        torch.no_grad(),
    ):
        model(torch.tensor(token_ids)[None].long())
    return found[0].view(len(token_ids), 4, -1).double().numpy(), found[1].double().numpy()


@pytest.mark.parametrize("layer", [1, 2])
def test_mechanism_matches_its_definition(layer, llama, tmp_path):
    run, model = run_mless(llama, tmp_path, {"record_layers": 2}, tokens=1), eager(llama)
    plain, seen = (run.attention(task, "starter-02", layer) for task in ("starter_none", "starter_random55"))
    x, before = (values[plain.question] for values in internals(model, plain.token_ids, layer))
    y, after = (values[seen.question] for values in internals(model, seen.token_ids, layer))

    tokens, heads, size = x.shape
    for head in range(heads):
        design = np.column_stack([x[:, head].ravel(), np.tile(np.eye(size), (tokens, 1))])
        solution, (residual,), *_ = np.linalg.lstsq(design, y[:, head].ravel())
        assert seen.scale[head] == pytest.approx(solution[0], abs=1e-4)
        assert seen.residual[head] == pytest.approx(residual, rel=1e-3)
        assert seen.change[head] == pytest.approx(((y - x)[:, head] ** 2).sum(), rel=1e-3)

    magnitudes = np.abs(after).ravel()
    assert seen.relative_sparsity == pytest.approx((magnitudes < np.median(np.abs(before))).mean(), abs=2e-3)
    assert seen.l1_ratio == pytest.approx(magnitudes.sum() / np.abs(before).sum(), rel=1e-4)
    assert seen.l2_ratio == pytest.approx(np.linalg.norm(after) / np.linalg.norm(before), rel=1e-4)
    assert seen.gini == pytest.approx(
        np.abs(magnitudes[:, None] - magnitudes).mean() / (2 * magnitudes.mean()), abs=1e-4
    )
    for recorded, values in ((seen.histogram, after), (seen.baseline_histogram, before)):
        np.testing.assert_allclose(recorded, np.histogram(values, HISTOGRAM_EDGES)[0] / values.size, atol=2e-3)
    assert seen.uniform_share == pytest.approx(np.mean([len(seen.filler) / (i + 1) for i in seen.question]))
    assert (plain.relative_sparsity, plain.l1_ratio, plain.uniform_share) == (0.5, 1, 0)


def test_a_question_that_merges_wholly_with_the_filler_is_still_recorded(llama, tmp_path):
    (tmp_path / "p.csv").write_text("problem,answer\nhe,1\n")
    settings = {"problems": tmp_path / "p.csv", "filler": [], "filler_text": "t", "prompt_style": "paper"}
    run = run_mless(llama, tmp_path, task="custom_mless", settings=settings, tokens=1)
    *_, (_, _, seen) = recordings(run)
    assert np.isfinite(seen.received[:, :-1]).all()
    assert np.isnan([seen.l1_ratio, seen.relative_sparsity, *seen.scale]).all()


@pytest.mark.slow
def test_a_record_of_2000_prompts_and_32_heads_is_under_80_mb(public_data, tmp_path):
    # This tokenizer needs about twice as many tokens as a real one, which only makes the test harder.
    checkpoint = tiny.save(tmp_path / "model", hidden_size=64, num_attention_heads=32, num_hidden_layers=1)
    settings = {"problems": public_data / "math500.jsonl"}
    run = run_mless(checkpoint, tmp_path / "out", task="math500_mless", settings=settings, limit=25, tokens=1)
    assert sum(path.stat().st_size for path in run.record.folder.rglob("*")) * 20 < 80e6


@pytest.mark.parametrize(
    ("given", "layers"),
    [(1, [1]), ("2+4", [2, 4]), ("1-3", [1, 2, 3]), ([2, 3], [2, 3]), ("2,3", [2, 3])],
)
def test_layers_are_parsed(given, layers):
    assert parse_layer_set(given, depth=4) == layers


@pytest.mark.parametrize("given", [0, 5, -1, "3-2", "all", 1.5, None, True])
def test_bad_layers_are_refused(given):
    with pytest.raises(ValueError, match="from 1 to 4"):
        parse_layer_set(given, depth=4)


@pytest.mark.parametrize("family", slow_except([f for f in tiny.UNTESTED if f not in ("bloom", "mamba")], "lfm2"))
def test_an_untested_family_is_recorded_from_its_first_softmax_layer(family, checkpoints, tmp_path, log):
    run = run_mless(checkpoints(family), tmp_path, tokens=1, limit=1, settings={"filler": "mless", "filler_length": 9})
    layer = {"qwen3_5_text": 2, "nemotron_h": 2, "lfm2": 3}.get(family, 1)
    assert run.record.manifest.layers == [layer]
    assert (f"recorded is layer {layer}" in log.text) == (layer > 1)
    assert_matches_eager(run, eager(checkpoints(family)), layer, index=0)


def test_an_untested_family_that_disagrees_with_eager_is_left_out(checkpoints, tmp_path, monkeypatch, log):
    own = transformers.models.opt.modeling_opt.eager_attention_forward
    monkeypatch.setattr(
        "transformers.models.opt.modeling_opt.eager_attention_forward", lambda m, q, *a, **k: own(m, 2 * q, *a, **k)
    )
    run = run_mless(checkpoints("opt"), tmp_path, tokens=1, limit=1)
    with pytest.raises(LookupError, match="disagrees with its eager attention"):
        run.attention("starter_none", "starter-01")


@pytest.mark.slow
def test_the_control_is_the_same_measurement_on_shuffled_weights_that_do_not_generate(llama, tmp_path):
    model = eager(llama)
    shuffled = shuffled_weights(Decoder(model), last_layer=2)
    assert len(shuffled) == 7 + 5  # The trace ends before the second MLP's last two.
    for name, weight in shuffled.items():
        original = model.model.get_parameter(name)
        assert torch.equal(weight.flatten().sort().values, original.flatten().sort().values)
        assert (weight != original).float().mean() > 0.95
    model.model.load_state_dict(shuffled, strict=False)
    model.save_pretrained(tmp_path / "shuffled")
    tiny.tokenizer().save_pretrained(tmp_path / "shuffled")

    run, control = (
        run_mless(path, tmp_path / name, {"record_layers": 2})
        for path, name in ((llama, "a"), (str(tmp_path / "shuffled"), "b"))
    )
    for (_, _, seen), (_, _, expected) in zip(recordings(run, 2), recordings(control, 2), strict=True):
        for name in set(TENSOR_FIELDS) - {"received"}:
            np.testing.assert_allclose(getattr(seen.untrained, name), getattr(expected, name), atol=1e-5, err_msg=name)
    assert answers(run) != answers(control)


@pytest.mark.parametrize("family", slow_except(tiny.FAMILIES, "llama", "gpt2", "phi3"))
def test_no_matrix_that_the_control_leaves_out_has_a_part_in_it(family):
    decoder, asked = Decoder(tiny.model(family).eval()), ([list(range(5, 25))], [range(3, 6)], [2])
    shuffled, blocks = shuffled_weights(decoder, last_layer=2), set(map(id, decoder.blocks.parameters()))
    matrices = {name: w for name, w in decoder.stack.named_parameters() if id(w) in blocks and w.ndim >= 2}
    poisoned = {name: torch.full_like(weight, torch.nan) for name, weight in matrices.items()} | shuffled
    seen, expected = (vars(trace(decoder, *asked, weights)[2]) for weights in (poisoned, shuffled))
    torch.testing.assert_close(seen, expected, rtol=0, atol=0, equal_nan=True)


def test_the_control_shuffles_as_in_earlier_releases_whose_records_it_may_join(llama):
    model = eager(llama)
    for name, weight in shuffled_weights(Decoder(model), last_layer=1).items():
        hashes = random_bits(torch.tensor(seed_from("control", name)), torch.arange(weight.numel()))
        assert torch.equal(weight.flatten(), model.model.get_parameter(name).flatten()[hashes.argsort(stable=True)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_trace_in_16_bits_has_the_activations_of_the_models_own_pass(dtype):
    model, prompt, own = tiny.model("qwen2").to(dtype).eval(), list(range(5, 45)), []
    decoder = Decoder(model)
    with torch.no_grad(), decoder.activation(0).register_forward_hook(lambda _, __, output: own.append(output)):
        model(torch.tensor([prompt]))
    seen = trace(decoder, [prompt], [range(0)], [1])[1].activations
    assert seen.dtype == dtype
    torch.testing.assert_close(seen, own[0], rtol=0, atol=4 * torch.finfo(dtype).eps * own[0].abs().max().item())


def test_the_control_is_measured_on_the_first_problems_only(llama, tmp_path, monkeypatch):
    monkeypatch.setattr("lm_eval_mless.harness.adapter.run.CONTROL_PROBLEMS", 2)
    run = run_mless(llama, tmp_path, tokens=1, limit=3, settings={"filler": []})
    assert [seen.untrained is not None for *_, seen in recordings(run)] == [True, True, False]


def test_ties_in_16_bits_do_not_pass_for_a_shift():
    values = torch.randn(2, 40, 64, generator=torch.Generator().manual_seed(0)).mul(8).round().bfloat16()
    before, after = (Activations(v, torch.ones(2, 40, dtype=torch.bool)) for v in (values, values.flip(1)))
    assert (before.share_below(before.median) < 0.49).all()
    assert activation_shift(before, after)["relative_sparsity"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("chat", [False, True])
def test_wordings_templates_and_the_models_turn_are_recorded_alike_by_both_commands(chat, llama, tmp_path):
    templates = {"twice": "{instruction}\n{problem}\n{problem}", "wrapped": "Hello.\n{problem}\n{instruction}"}
    settings = {
        "filler": "count",
        "filler_length": 3,
        "filler_position": "answer",
        "templates": templates,
        "wordings": 2,
    }
    options = {"settings": settings, "tokens": 1, "apply_chat_template": chat}
    run = run_mless(llama, tmp_path / "a", **options)
    run_mless(llama, tmp_path / "b", backend="hf", **options)
    assert probe([str(tmp_path / "b")]) == 0
    for (task, sample, seen), (*_, probed) in zip(
        recordings(run), recordings(load_runs(tmp_path / "b")[0]), strict=True
    ):
        np.testing.assert_array_equal(seen.received, probed.received)
        assert "".join(seen.tokens).removeprefix("<s>") == sample.context.removeprefix("<s>")
        filler = {"count3": "1 2 3", "twice": sample.problem}.get(task.split("_")[1], "")
        assert "".join(seen.tokens[at] for at in seen.filler).strip() == filler
        baseline = run.attention(sample.baseline_task, sample.problem_id)
        assert seen.aligned[seen.question].tolist() == list(baseline.question)
