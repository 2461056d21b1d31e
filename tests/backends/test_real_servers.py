"""The whole job against real servers, each started here on a loopback port, with SmolLM2."""

import contextlib
import shutil
import subprocess
import time

import numpy as np
import pytest
import requests

from lm_eval_mless import load_runs
from lm_eval_mless.model.probe.cli import main as probe
from support.reporting import report
from support.running import SCRIPTS, answers, evaluate, free_port, recordings, run_mless

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUN = {"settings": {"filler": "mless", "filler_length": 5}, "apply_chat_template": True, "limit": 2, "tokens": 16}
ENDPOINTS = {"local-completions": "completions", "local-chat-completions": "chat/completions"}


@contextlib.contextmanager
def started(command, log):
    port = free_port()
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            for _ in range(360):
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(requests.ConnectionError):
                    if requests.get(f"http://127.0.0.1:{port}/health", timeout=10).ok:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama.cpp's llama-server is not on the PATH")
    from support.gguf_file import write_gguf

    folder = tmp_path_factory.mktemp("llama.cpp")
    write_gguf(MODEL, folder / "model.gguf")
    with started(["llama-server", "--model", folder / "model.gguf", "--threads", 1], folder / "log") as url:
        yield url
    (folder / "model.gguf").unlink()


@pytest.fixture(scope="module")
def transformers_serve(tmp_path_factory):
    command = [SCRIPTS / "transformers", "serve", MODEL, "--dtype", "float32", "--device", "cpu"]
    with started(command, tmp_path_factory.mktemp("serve") / "log") as url:
        yield url


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run_mless(MODEL, tmp_path_factory.mktemp("reference"), **RUN)


@pytest.mark.parametrize("backend", ENDPOINTS)
@pytest.mark.parametrize("name", ["llama_cpp", "transformers_serve"])
def test_a_served_run_is_probed_and_reported_like_a_local_one(name, backend, request, reference, tmp_path):
    arguments = {"model": MODEL, "base_url": f"{request.getfixturevalue(name)}/{ENDPOINTS[backend]}"}
    evaluate(backend, arguments, output=tmp_path, batch_size=1, **RUN)
    assert answers(load_runs(tmp_path)[0]) == answers(reference)
    (row,), (expected,) = report(tmp_path)["comparisons"], report(reference.path.parent)["comparisons"]
    for field in ("cut_off", "baseline_cut_off", "tokens", "baseline_tokens", "failed"):
        assert row[field] == expected[field] is not None, field

    assert probe([str(tmp_path), "--dtype", "float32"]) == 0
    for (*_, seen), (*_, local) in zip(recordings(load_runs(tmp_path)[0]), recordings(reference), strict=True):
        np.testing.assert_allclose(seen.received, local.received, atol=1e-6)
    assert report(tmp_path)["mechanism"][0]["n"] == 2


def test_llama_cpp_applies_a_repetition_penalty_under_its_own_name(llama_cpp, reference, tmp_path):
    arguments = {"model": "any name", "base_url": f"{llama_cpp}/chat/completions"}
    evaluate("local-chat-completions", arguments, output=tmp_path, gen_kwargs={"repetition_penalty": 3.0}, **RUN)
    assert answers(load_runs(tmp_path)[0]) != answers(reference)


def test_llama_cpp_cannot_score_choices_and_is_told_so(llama_cpp, other_tasks):
    with pytest.raises(OSError, match="no log-probabilities for a prompt"):
        evaluate(
            "local-completions",
            {"model": MODEL, "base_url": f"{llama_cpp}/completions"},
            task="any_mless",
            settings={"base_task": "arc"},
            include_path=other_tasks,
            batch_size=1,
        )
