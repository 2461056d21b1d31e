import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.experiment.arm import ArmSettings
from lm_eval_mless.harness.adapter.model import MlessLM
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.interventions import applied, redistribute
from lm_eval_mless.model.numerics import uniform
from lm_eval_mless.model.passes import BatchRow, padded_pass
from support import tiny
from support.marks import slow_except
from support.running import answers, evaluate, run_mless

SETTINGS = st.one_of(
    st.builds(ArmSettings, st.sampled_from([0.01, 0.13, 0.32, 3.0]), st.sampled_from([85.0, 99.5, 100.0])),
    st.builds(
        ArmSettings,
        st.none(),
        st.just(85.0),
        st.sampled_from([0.001, 0.25, 1.0]),
        percentile_of_magnitudes=st.booleans(),
    ),
)
ARM = {"arm": True, "arm_fraction": 0.25}


def resolve_arm(model, *values):
    return ArmSettings.from_arguments(model, dict(zip(ArmSettings.arguments, values, strict=True)))


def activations(seed, width):
    return torch.nn.functional.silu(torch.randn(3, width, generator=torch.Generator().manual_seed(seed)))


def definition(a, draws, settings):
    magnitudes = np.abs(a)
    fraction = settings.fraction
    if fraction is None:
        epsilon = 1.4826 * settings.c * np.median(np.abs(magnitudes - np.median(magnitudes)))
        fraction = np.clip((magnitudes < epsilon).mean(), 0.02, 0.25)
    chosen = np.argsort(magnitudes, kind="stable")[: int(fraction * a.size + 1e-9)]
    upper = np.percentile(magnitudes if settings.percentile_of_magnitudes else a, settings.percentile)
    result = a.copy()
    result[chosen] = np.where(a >= 0, upper, a.min())[chosen] * draws[chosen]
    return result


@given(st.integers(0, 2**62), st.integers(50, 600), SETTINGS, st.booleans())
def test_matches_the_numpy_definition(seed, width, settings, with_ties):
    a = (activations(seed, width) * 20).round() / 20 if with_ties else activations(seed, width)
    seeds = torch.tensor([seed, seed + 1, 7])
    draws = uniform(seeds[:, None], torch.arange(width)).numpy()
    expected = [definition(row, row_draws, settings) for row, row_draws in zip(a.numpy(), draws, strict=True)]
    np.testing.assert_allclose(redistribute(a, seeds, settings), expected, rtol=1e-4, atol=1e-7)


@given(st.integers(0, 2**62), st.sampled_from([1.0, 50.0, 99.5]), st.sampled_from([torch.float32, torch.bfloat16]))
def test_signs_bounds_and_the_fraction(seed, percentile, dtype):
    a = activations(seed, 400).to(dtype)
    a[:, 0] = 0
    result = redistribute(a, torch.tensor([seed] * 3), ArmSettings(None, percentile, 0.1))
    assert result.dtype == dtype
    for before, after in zip(a.float(), result.float(), strict=True):
        changed = before != after
        assert torch.equal(before >= 0, after >= 0)
        assert 38 <= changed.sum() <= 40
        assert before[changed].abs().max() <= before.abs().sort().values[39]
        assert before.min() <= after[changed].min()
        assert after[changed].max() <= max(0, np.percentile(before, percentile)) * 1.01


def test_only_layer_one_is_touched_and_the_hook_comes_off():
    model, seen = tiny.model(), {}
    decoder, prompt = Decoder(model), torch.arange(4, 24)[None]
    plain = model(prompt).logits
    with pytest.raises(RuntimeError, match="ARM needs"), applied(ArmSettings(0.13, 99.5), decoder) as arm:
        for index in range(3):
            decoder.activation(index).register_forward_hook(
                lambda _, inputs, output, index=index: seen.update(
                    {index: torch.equal(torch.nn.functional.silu(inputs[0]), output)}
                )
            )
        arm.expect(padded_pass([BatchRow(prompt_length=20)], 20, decoder.device))
        with torch.no_grad():
            model(prompt)
            assert seen == {0: False, 1: True, 2: True}
            model(prompt)
    assert torch.equal(model(prompt).logits, plain)


@pytest.mark.parametrize("family", slow_except(tiny.DENSE, "llama"))
def test_the_fast_path_equals_batch_one_generate_with_the_hook(family, checkpoints, tmp_path, monkeypatch):
    options = {"tokens": 16, "settings": {"filler": "mless", "filler_length": 5}}
    fast = answers(
        run_mless(checkpoints(family), tmp_path / "fast", ARM | {"arm_percentile": 100}, batch_size=3, **options)
    )
    assert fast != answers(run_mless(checkpoints(family), tmp_path / "plain", **options))
    monkeypatch.setattr("lm_eval_mless.harness.adapter.generation.why_stock", lambda *_: "the test asks for it")
    assert fast == answers(run_mless(checkpoints(family), tmp_path / "stock", ARM | {"arm_percentile": 100}, **options))


@pytest.mark.slow
def test_draws_belong_to_a_seed_and_a_repeat_and_not_to_drafts(tmp_path, log):
    looping = tiny.save(tmp_path / "model", initializer_range=0.08)

    def run(name, arguments=ARM, **options):
        return answers(
            run_mless(looping, tmp_path / name, arguments, tokens=80, settings={"repeats": 2, "filler": []}, **options)
        )

    first = run("a")
    assert "identical" not in log.text
    assert all(texts[0] != texts[1] for texts in first.values())
    assert run("b", ARM | {"draft_tokens": 0}, batch_size=1) == first
    assert run("c", torch_random_seed=1) != first


def test_the_recording_shows_arms_activations_and_plain_attention(llama, tmp_path):
    plain, arm = (
        run_mless(llama, tmp_path / str(n), a, tokens=1).attention("starter_none", "starter-01")
        for n, a in enumerate([{}, ARM])
    )
    np.testing.assert_array_equal(arm.received, plain.received)
    np.testing.assert_array_equal(arm.baseline_histogram, plain.histogram)
    assert arm.relative_sparsity < 0.45
    assert arm.l1_ratio > 1


def test_other_tasks_get_arm_or_a_refusal(llama, tmp_path):
    (tmp_path / "qa.jsonl").write_text('{"q": "The kettle began", "a": "x"}\n')
    task = {
        "task": "qa",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "qa.jsonl")}},
    }
    task |= {"test_split": "test", "doc_to_text": "q", "doc_to_target": "a"}
    plain, arm = (
        evaluate("hf-mless", {"pretrained": llama} | a, task=dict(task))["samples"]["qa"][0]["resps"] for a in ({}, ARM)
    )
    assert plain != arm
    model = MlessLM(llama, arm=True)
    for output_type in ("loglikelihood", "loglikelihood_rolling"):
        with pytest.raises(ValueError, match="ARM is defined for generation"):
            evaluate(model, task=task | {"output_type": output_type}, tokens=None)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("Qwen/Qwen2.5-Math-1.5B", (0.13, 99.5, None)),
        ("/models/Qwen2.5-Math-7B/", (0.10, 95, None)),
        ("/hub/models--Qwen--Qwen2.5-7B-Instruct/snapshots/abc", (0.10, 99.5, None)),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", (0.32, 90, None)),
        ("google/gemma-3-27b-it", (None, 85, 0.25)),
        ("Qwen/Qwen2.5-Math-7B-Instruct", (0.13, 99.5, None)),
    ],
)
def test_presets(model, expected, log):
    settings = resolve_arm(model, True, None, None, None)
    assert (settings.c, settings.percentile, settings.fraction) == expected
    assert ("No ARM settings are published" in log.text) == model.endswith("Math-7B-Instruct")


def test_an_override_is_never_outranked_by_a_preset():
    settings = resolve_arm("google/gemma-3-4b-it", True, 0.2, 90, None)
    assert (settings.c, settings.percentile, settings.fraction) == (0.2, 90, None)


@pytest.mark.parametrize(
    "arguments",
    [
        ("yes", None, None, None),
        (False, 0.1, None, None),
        (True, -1, None, None),
        (True, float("nan"), None, None),
        (True, None, 101, None),
        (True, None, None, 1.5),
        (True, None, "high", None),
    ],
)
def test_values_out_of_range_are_refused(arguments):
    with pytest.raises(ValueError, match="`arm"):
        resolve_arm("model", *arguments)


def test_a_model_whose_first_mlp_is_experts_is_refused_at_load(checkpoints):
    with pytest.raises(ValueError, match="ARM needs an MLP"):
        MlessLM(checkpoints("mixtral"), arm=True)
