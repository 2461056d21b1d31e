"""`mless-probe` writes what `hf-mless` would have."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from lm_eval_mless import load_runs
from lm_eval_mless.model.probe.cli import main
from lm_eval_mless.results.recording import TENSOR_FIELDS
from support import tiny
from support.marks import slow_except
from support.reporting import report
from support.running import evaluate, recordings, run_mless


def assert_same_recordings(ours, theirs, layer=None):
    for (_, _, a), (_, _, b) in zip(recordings(ours, layer), recordings(theirs, layer), strict=True):
        assert a.tokens == b.tokens
        for name in TENSOR_FIELDS:
            for one, other in ((a, b), (a.untrained, b.untrained)):
                np.testing.assert_allclose(getattr(one, name), getattr(other, name), atol=1e-5, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("family", slow_except(tiny.FAMILIES, "llama", "gemma2", "gpt2"))
def test_equals_the_adapters_record(family, checkpoints, tmp_path):
    options = {"tokens": 2, "limit": 1, "apply_chat_template": True}
    run_mless(checkpoints(family), tmp_path / "stock", backend="hf", **options)
    assert main([str(tmp_path / "stock"), "--layers", "2"]) == 0
    adapter = run_mless(checkpoints(family), tmp_path / "ours", {"record_layers": 2}, **options)
    for layer in (1, 2):
        assert_same_recordings(load_runs(tmp_path / "stock")[0], adapter, layer)


@pytest.mark.slow
def test_needs_only_the_first_shards_and_leaves_lm_evals_files_alone(tmp_path, capsys):
    checkpoint = tiny.save(tmp_path / "model", shard_size="8KB")
    run_mless(checkpoint, tmp_path / "out", backend="hf")
    adapter = run_mless(checkpoint, tmp_path / "ours")
    shards = json.loads((tmp_path / "model" / "model.safetensors.index.json").read_text())["weight_map"]
    needed = {file for name, file in shards.items() if "embed_tokens" in name or "layers.0." in name}
    assert len(needed) < len(set(shards.values())) / 2
    for file in set(shards.values()) - needed:
        (tmp_path / "model" / file).unlink()
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.json*")}

    assert main([str(tmp_path / "out")]) == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert_same_recordings(load_runs(tmp_path / "out")[0], adapter)
    next((tmp_path / "out").rglob("*.safetensors")).unlink()
    assert main([str(tmp_path / "out")]) == 0
    (tmp_path / "model").rename(tmp_path / "gone")
    assert main([str(tmp_path / "out")]) == 0
    reported = [line.split(": ")[-1] for line in capsys.readouterr().out.splitlines()]
    assert reported == ["recorded 8 prompts", "recorded 1 prompts", "already recorded"]


def test_a_limit_records_the_first_problems_and_a_later_run_adds_the_rest(llama, tmp_path, capsys):
    run_mless(llama, tmp_path, backend="hf")
    assert main([str(tmp_path), "--limit", "1"]) == 0
    content = report(tmp_path)
    assert ({row["n"] for row in content["mechanism"]}, content["skipped"]) == ({1}, [])
    assert main([str(tmp_path)]) == 0
    assert {row["n"] for row in report(tmp_path)["mechanism"]} == {2}
    assert [line.split(": ")[-1] for line in capsys.readouterr().out.splitlines()] == ["recorded 4 prompts"] * 2


def test_a_moved_checkpoint_in_pickled_form(tmp_path, capsys):
    checkpoint = tiny.save(tmp_path / "model")
    run_mless(checkpoint, tmp_path / "out", backend="hf")
    adapter = run_mless(checkpoint, tmp_path / "ours")
    moved = Path(checkpoint).rename(tmp_path / "moved")
    (moved / "model.safetensors").unlink()
    torch.save(tiny.model().state_dict(), moved / "pytorch_model.bin")
    assert main([str(tmp_path / "out")]) == 1
    assert "--pretrained" in capsys.readouterr().err
    assert main([str(tmp_path / "out"), "--pretrained", str(moved)]) == 0
    (note,) = report(tmp_path / "out")["notes"]
    assert f"those of {moved}," in note["note"]
    assert_same_recordings(load_runs(tmp_path / "out")[0], adapter)


@pytest.mark.slow
def test_more_layers_for_an_arm_run_keep_its_draws_and_lengths(llama, tmp_path):
    first = run_mless(llama, tmp_path / "a", {"arm": True})
    assert main([str(tmp_path / "a"), "--layers", "2"]) == 0
    (probed,) = load_runs(tmp_path / "a")
    assert_same_recordings(probed, run_mless(llama, tmp_path / "b", {"arm": True, "record_layers": 2}), layer=2)
    assert [(r.tokens, r.finish) for r in probed.record.log.responses()] == [
        (r.tokens, r.finish) for r in first.record.log.responses()
    ]


@pytest.mark.slow
def test_prompts_logged_as_chat_messages(server, llama, tmp_path):
    options = {"apply_chat_template": True, "system_instruction": "Be brief.", "batch_size": 1}
    evaluate("local-chat-completions", {"model": llama, "base_url": server[0]}, output=tmp_path / "api", **options)
    assert "repetition_penalty" not in server[1][0]
    assert main([str(tmp_path / "api")]) == 0
    (run,) = load_runs(tmp_path / "api")
    assert run.tasks["starter_none"].experiment.prompting.chat_template
    assert run.tasks["starter_none"].scores["exact_match"] == 0.5
    assert_same_recordings(run, run_mless(llama, tmp_path / "ours", **options))


@pytest.mark.parametrize("add_bos_token", [False, True])
@pytest.mark.parametrize("chat", [False, True])
def test_the_tokens_are_those_that_the_server_was_sent(chat, add_bos_token, server, llama, tmp_path):
    arguments = {
        "model": llama,
        "base_url": server[0],
        "tokenizer_backend": "huggingface",
        "add_bos_token": add_bos_token,
    }
    evaluate("local-completions", arguments, output=tmp_path, apply_chat_template=chat, batch_size=1)
    assert main([str(tmp_path)]) == 0
    recorded = sorted(seen.token_ids.tolist() for *_, seen in recordings(load_runs(tmp_path)[0]))
    assert recorded == sorted(np.ravel(request["prompt"]).tolist() for request in server[1])


def test_the_api_backends_default_context_would_cut_the_prompt_and_is_refused(server, llama):
    with pytest.raises(ValueError, match="raise max_length"):
        evaluate(
            "local-completions",
            {"model": llama, "base_url": server[0], "tokenizer_backend": "huggingface"},
            tokens=None,
        )
    assert not server[1]


@pytest.mark.parametrize(
    ("change", "message"), [({"peft": "lora"}, "`peft`"), ({"trust_remote_code": True}, "trust_remote_code")]
)
def test_what_cannot_be_trusted_is_refused(change, message, tmp_path, capsys):
    checkpoint = tiny.save(tmp_path / "model")
    path = run_mless(checkpoint, tmp_path / "out", backend="hf").path
    results = json.loads(path.read_text())
    results["config"]["model_args"] |= change
    path.write_text(json.dumps(results))
    (tmp_path / "model" / "config.json").write_text(
        json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}})
    )
    (tmp_path / "model" / "mine.py").write_text("raise SystemExit('remote code ran')")
    assert main([str(path)]) == 1
    assert message in capsys.readouterr().err


def test_nothing_to_probe(llama, tmp_path, capsys):
    assert main([str(tmp_path)]) == 1
    run_mless(llama, tmp_path, backend="hf", log_samples=False)
    assert main([str(tmp_path)]) == 1
    assert "--log_samples" in capsys.readouterr().err
