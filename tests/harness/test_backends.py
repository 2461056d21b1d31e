"""The report states what a backend really did, and a guard that cannot run says so."""

import json
from pathlib import Path

import lm_eval
import pytest
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from lm_eval_mless import load_runs
from support.reporting import analysed
from support.running import evaluate
from support.scripted import Scripted

CHAT = {"apply_chat_template": True, "batch_size": 1, "limit": 1}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "none")


def as_format_1(folder):
    (path,) = folder.rglob("results_*")
    results = json.loads(path.read_text())
    for task in results["configs"].values():
        kept = ("problem_set", "problems_id", "condition")
        task["metadata"] = {
            "version": 1,
            "mless": {"format_version": 1} | {key: task["metadata"]["mless"][key] for key in kept},
        }
    path.write_text(json.dumps(results))


@pytest.mark.parametrize(("name", "sampling"), [("Qwen2.5", "sampled, temperature=1"), ("Qwen3", "greedy")])
def test_a_temperature_that_the_backend_forces_is_reported(name, sampling, server, tmp_path, log):
    evaluate("openai-chat-completions", {"model": name, "base_url": server[0]}, output=tmp_path, **CHAT)
    assert {request["temperature"] for request in server[1]} == {int(sampling != "greedy")}
    assert dict(analysed(tmp_path).studies[0].protocol)["sampling"] == sampling
    assert log.text.count("nothing checks that the prompts fit") == 1
    as_format_1(tmp_path)
    assert dict(analysed(tmp_path).studies[0].protocol)["sampling"] == sampling


@pytest.mark.parametrize("chat", [False, True])
def test_a_chat_template_that_the_backend_does_not_log_is_seen(chat, tmp_path):
    model = Scripted()
    model.chat_template = lambda *_: None  # As `sglang` has it.
    evaluate(model, output=tmp_path, apply_chat_template=chat, system_instruction="Hello.")
    assert load_runs(tmp_path)[0].chat_template == chat
    as_format_1(tmp_path)
    assert load_runs(tmp_path)[0].chat_template == chat


@pytest.mark.parametrize("backend", ["anthropic-chat", "local-chat-completions"])
def test_each_sampled_answer_has_a_seed_of_its_own_that_conditions_share(backend, server, log):
    options = {"settings": {"repeats": 2, "wordings": 2, "filler": "mless"}, "gen_kwargs": {"temperature": 0.5}}
    evaluate(backend, {"model": "m", "base_url": server[0]}, **CHAT, **options)
    plain, filled = ([r.get("seed") for r in server[1] if ("/ /" in str(r)) == has] for has in (False, True))
    assert plain == filled
    assert len(set(plain)) == (1 if backend == "anthropic-chat" else 4), "Anthropic's protocol has no seed"
    assert "identical" not in log.text
    assert None not in server[1][0].get("stop_sequences", ())


def test_a_backend_that_sends_messages_cannot_open_the_models_turn(server):
    with pytest.raises(ValueError, match="cannot start the model's turn"):
        evaluate(
            "local-chat-completions",
            {"model": "m", "base_url": server[0]},
            settings={"filler_position": "answer"},
            **CHAT,
        )


def test_any_backend_is_warned_once_of_missing_output(tmp_path, log):
    evaluate(Scripted())
    evaluate(Scripted(), output=tmp_path, log_samples=False)
    assert (log.text.count("No --output_path"), log.text.count("No --log_samples")) == (1, 1)


def test_the_truncation_guard_runs_under_evaluate(llama):
    with pytest.raises(ValueError, match="will not be truncated"):
        lm_eval.evaluate(
            HFLM(llama, device="cpu", max_length=80), TaskManager(include_defaults=False).load("starter_mless"), limit=1
        )


def test_results_that_cannot_be_written_are_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        evaluate(model := Scripted(), output=tmp_path / "file" / "out")
    assert not hasattr(model, "requests"), "it fails before anything is generated"

    write = Path.write_text
    monkeypatch.setattr(Path, "write_text", lambda path, text, **_: write(path, text[:100]) / 0)
    with pytest.raises(OSError, match=r"(?s)could not write the results.*exact_match"):
        evaluate(Scripted(), output=tmp_path / "out")
