"""Whatever runs under plain lm-eval runs under ours: each HTTP backend, against a stand-in for its service."""

import contextlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers

from lm_eval_mless import load_runs, run
from lm_eval_mless.harness.backends import internals, vllm
from lm_eval_mless.harness.command_line import argument_that_names
from lm_eval_mless.harness.patches import refuse_an_unfit_lm_eval
from support import services
from support.gates import write_sums
from support.marks import slow_except
from support.running import evaluate
from support.scripted import serving
from support.stock import write_task

BACKENDS = {
    # The service, the model's name, and whether it has a tokenizer here.
    "local-completions": (services.completions, "served", True),
    "openai-completions": (services.completions, "davinci-002", True),
    "gguf": (services.completions, "served", False),
    "sglang-generate": (services.sglang, "served", True),
    "local-chat-completions": (services.chat, "served", False),
    "openai-chat-completions": (services.chat, "gpt-4o", False),
    "openai-chat-completions, reasoning": (services.chat, "gpt-5-mini", False),
    "litellm": (services.chat, "openai/gpt-4o", False),
    "anthropic-chat": (services.anthropic, "claude", False),
}
CHATS = [name for name, (service, _, _) in BACKENDS.items() if service in (services.chat, services.anthropic)]


@pytest.fixture
def served(llama, tmp_path, monkeypatch, quick_commands):
    """Serves a backend's stand-in. Gives lm-eval's flags for it, and the requests that it gets."""
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    write_sums(size=12), write_task(Path("own"), "quiz", 12)
    for name, value in {"OPENAI_API_KEY": "made-up", "ANTHROPIC_API_KEY": "made-up"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or importing it would download its prices.
    decode = transformers.AutoTokenizer.from_pretrained(llama).decode

    @contextlib.contextmanager
    def serve(name, change=lambda request, answer: answer):
        service, model, has_tokenizer = BACKENDS[name]
        with serving(lambda request: change(request, service(request, decode))) as (url, sent):
            monkeypatch.setenv("OPENAI_API_BASE", url)
            arguments = {"model": model} | ({} if name == "litellm" else {"base_url": f"{url}/any"})
            if has_tokenizer:
                arguments |= {"tokenizer": str(llama), "tokenizer_backend": "huggingface"}
            flags = {"model": name.split(",")[0], "model_args": arguments, "include_path": "own"}
            yield flags | {"apply_chat_template": name in CHATS}, sent

    return serve


def plain(flags, task, **options):
    flags = dict(flags)
    return evaluate(
        flags.pop("model"), flags.pop("model_args"), task=task, tokens=None, batch_size=1, **flags | options
    )


def bodies(requests):
    return sorted(json.dumps({name: value for name, value in one.items() if value != [None]}) for one in requests)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["sums", "quiz"])
@pytest.mark.parametrize("name", BACKENDS)
def test_a_gate_sends_lm_evals_requests_and_gets_its_scores(name, task, served):
    with served(name) as (flags, sent):
        if name in CHATS and task == "quiz":
            with pytest.raises(NotImplementedError):
                plain(flags, task)
            with pytest.raises(OSError, match="cannot score choices"):
                run(**flags, tasks=[task], metadata={"filler": "mless"})
            return
        plain(flags, task, output="old", limit=None)
        stock = bodies(sent)
        sent.clear()
        found = run(**flags, baseline="old", require="no_worse")
    (row,) = found.comparisons.itertuples()
    assert bodies(sent) == stock and (row.n, row.gained, row.lost, row.failed) == (12, 0, 0, 0) and row.accuracy > 0
    assert found.gate["passed"] == ("reasoning" not in name), "lm-eval samples those, so twelve answers show little"


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("name", slow_except(BACKENDS, *BACKENDS.keys() - {"litellm"}))
def test_our_own_tasks_run_greedy_and_sampled(name, temperature, served):
    if name == "gguf" and temperature:
        pytest.skip("it cannot sample, and test_failures.py has its refusal")
    with served(name) as (flags, sent):
        generation = {"temperature": temperature, "max_gen_toks": 9, "until": ["END"]}
        run(
            **flags,
            tasks=["starter_mless"],
            limit=2,
            gen_kwargs=generation,
            metadata={"filler": "mless", "wordings": 1},
        )
    (saved,) = load_runs("results")
    assert [row.answer for row in load_runs("results").outcomes().itertuples()] == ["43"] * 4
    assert any("temperature of 1" in one for task in saved.tasks.values() for one in task.cautions) == (
        "reasoning" in name
    )
    if name == "sglang-generate":
        assert len({one["sampling_params"].get("sampling_seed") for one in sent}) == 1 + temperature
        assert set(load_runs("results").outcomes().tokens) == {3}


def test_a_temperature_that_a_reasoning_model_would_drop_stops_the_run(served):
    with served("openai-chat-completions, reasoning") as (flags, _), pytest.raises(OSError, match="temperature=1"):
        run(**flags, tasks=["starter_mless"], limit=2, gen_kwargs="temperature=0.6")


@pytest.mark.slow
def test_litellm_outlasts_a_busy_service(served):
    def busy_at_first(_, answer):
        return (*services.refusal("Slow down.", 429), {"Retry-After": "0"}) if len(sent) < 5 else answer

    with served("litellm", busy_at_first) as (flags, sent):
        found = run(**flags, tasks=["sums"], metadata={"filler": "mless"}, gen_kwargs="max_retries=0")
    assert (found.comparisons.n[0], found.comparisons.failed[0]) == (12, 0)


def test_a_refused_prefill_leaves_its_condition_untested_and_the_others_go_on(served):
    settings = {"filler": "mless", "templates": {"begun": {"prefill": "It is"}}, "wordings": 1}
    with served("anthropic-chat") as (flags, _):
        found = run(**flags, tasks=["starter_mless"], limit=4, metadata=settings)
    assert len(found.comparisons) == len(found.untested) == 1 and "begun" in found.untested.task[0]


@pytest.mark.parametrize(("read", "is_refused"), [(6, True), (99, False)])
def test_examples_that_ollama_drops_stop_the_run(read, is_refused, served):
    def as_ollama(_, answer):
        return answer | {"system_fingerprint": "fp_ollama", "usage": {"prompt_tokens": read}}

    ending = pytest.raises(OSError, match="OLLAMA_CONTEXT_LENGTH") if is_refused else contextlib.nullcontext()
    with served("local-chat-completions", as_ollama) as (flags, _), ending:
        assert len(run(**flags, tasks=["sums"], num_fewshot=3, metadata={"filler": "mless"}).comparisons) == 1


@pytest.mark.parametrize(
    ("backend", "argument"),
    [
        *((name, "pretrained") for name in ("hf", "hf-mless", "steered", "winml", "sglang")),
        ("local-completions", "model"),
    ],
)
def test_a_model_is_named_by_the_argument_that_its_backend_takes(backend, argument):
    assert argument_that_names(backend) == argument


def test_sglangs_engine_is_shut_down():
    from lm_eval.models.sglang_causallms import SGLangLM

    lm, calls = object.__new__(SGLangLM), []
    lm.model = SimpleNamespace(shutdown=lambda: calls.append("shutdown"))
    internals.shut_down(lm)
    assert calls == ["shutdown"]


def test_vllm_gets_no_two_requests_at_once_that_differ_only_in_their_settings():
    def query(prompt, budget):
        return SimpleNamespace(
            request=vllm.TrialRequest("generate_until", {}, (prompt, {"max": budget}), 0, trial=None)
        )

    short, long, again, other = query("a", 1), query("a", 2), query("a", 1), query("b", 2)
    assert vllm._without_namesakes([short, long, again, other]) == [[short, again, other], [long]]


def test_an_lm_eval_that_lacks_what_we_reach_into_is_refused(monkeypatch):
    refuse_an_unfit_lm_eval()
    monkeypatch.delattr(sys.modules["lm_eval.evaluator"], "add_tokenizer_info")
    with pytest.raises(ImportError, match=r"has no lm_eval\.evaluator\.add_tokenizer_info"):
        refuse_an_unfit_lm_eval()
