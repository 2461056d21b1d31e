"""No secret reaches a file or the terminal, whichever argument, header or URL carries it."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.common.redaction import HIDDEN, redacted, without_secrets
from support.manual import ROOT
from support.running import evaluate
from support.scripted import completion, serving

SECRETS = {
    name: f"{name}0123456789abcdefmadeup" for name in ("token", "header", "user", "path", "query", "odd", "gen", "env")
}


@pytest.mark.slow
@pytest.mark.parametrize("command", [[], ["mless-run"]], ids=["lm_eval", "mless-run"])
def test_no_secret_is_printed_or_saved(command, tmp_path):
    def answer(_):
        return (401, {"error": f"Wrong: {list(SECRETS.values())}"}) if len(sent) == 3 else completion("43")

    with serving(answer) as (url, sent):
        host = url.removeprefix("http://").removesuffix("/v1")
        address = f"http://me:{SECRETS['user']}@{host}/{SECRETS['path']}/v1/chat/completions?sig={SECRETS['query']}"
        arguments = {"model": "m", "base_url": address, "auth_token": SECRETS["token"], "odd": SECRETS["odd"]}
        config = {
            "model": "local-chat-completions",
            "model_args": arguments | {"header": {"X-Gate": f"Bearer {SECRETS['header']}"}},
            "gen_kwargs": {"extra_body": {"api_key": SECRETS["gen"]}},
            "tasks": ["starter_mless"],
            "metadata": {"filler": "mless", "wordings": 1},
        }
        (tmp_path / "run.yaml").write_text(json.dumps(config))
        flags = f"--config {tmp_path}/run.yaml --apply_chat_template --limit 4 --log_samples --show_config"
        flags += f" --output_path {tmp_path}/out --verbosity INFO"
        environment = os.environ | {"OPENAI_API_KEY": SECRETS["env"]}
        words = [sys.executable, "-m", "support.quick_cli", *command, *flags.split()]
        done = subprocess.run(words, cwd=ROOT / "tests", env=environment, capture_output=True, text=True)
    assert (done.returncode, sent[0]["extra_body"]) == (0, {"api_key": SECRETS["gen"]}), done.stderr
    files = [path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    seen = done.stdout + done.stderr + "".join(files)
    assert ("HTTP 401" in done.stderr, [name for name, secret in SECRETS.items() if secret in seen]) == (True, [])


def test_the_results_in_python_hold_none_and_the_callers_arguments_stay(server):
    arguments = {"model": "m", "base_url": server[0], "auth_token": SECRETS["token"], "think_end_token": "</think>"}
    results = evaluate("local-chat-completions", dict_given := dict(arguments), apply_chat_template=True, batch_size=1)
    assert SECRETS["token"] not in json.dumps(results, default=str)
    assert (results["config"]["model_args"], dict_given) == (arguments | {"auth_token": HIDDEN}, arguments)


@given(st.recursive(st.just({"api_key": "SECRET"}), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_a_secret_is_found_at_any_depth_and_cleaning_twice_changes_nothing(nested):
    saved = without_secrets({"extra": nested, "base_url": "https://me:SECRET@host/SECRET/v1?k=SECRET"})
    assert "SECRET" not in str(saved) + str(redacted({"extra": nested}))
    assert without_secrets(saved) == saved
