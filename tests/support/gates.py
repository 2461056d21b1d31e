"""Small tasks and scripted models for the tests of a gate. The baseline is always a run of plain lm-eval."""

import contextlib
import json
import re
from pathlib import Path
from unittest import mock

from lm_eval_mless import run
from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.report.cli import main as mless_report
from support.running import evaluate
from support.scripted import Scripted, serving


def write_sums(name="sums", size=120, pattern=r"= (\d+)", **config):
    rows = (json.dumps({"question": f"Add 3 to {n} in {name}.", "sum": str(n + 3)}) for n in range(size))
    Path(f"own/{name}.jsonl").write_text("\n".join(rows))
    files = {"data_files": dict.fromkeys(("train", "test"), str(Path(f"own/{name}.jsonl").resolve()))}
    steps = [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    task |= {"doc_to_text": "question", "doc_to_target": "sum", "generation_kwargs": {"until": ["STOP"]}}
    task |= {"filter_list": [{"name": "strict", "filter": steps}], "metric_list": [{"metric": "exact_match"}]}
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in (task | config).items() if value is not None)
    Path(f"own/{name}.yaml").write_text(re.sub(r'"(!function .*?)"', r"\1", "".join(lines)))


def write_group(name, *members):
    Path(f"own/{name}.yaml").write_text(json.dumps({"group": name, "task": members}))


def adder(skill, marked=100, **by_task):
    """Knows `skill` percent of the sums, and writes `marked` percent of its answers as the strict filter wants."""

    def answer(prompt):
        number, task = re.findall(r"Add 3 to (\d+) in (\w+)", prompt)[-1]
        is_right = seed_from(number, task) % 100 < by_task.get(task, skill)
        return f"{'=' if seed_from(number, 'form') % 100 < marked else 'It is'} {int(number) + 4 - is_right}"

    return answer


class Models:
    """Runs a function of the prompt as a model, under plain lm-eval or in a gate. `asked` has its prompts."""

    def using(self, answer):
        def reply(_, request):
            self.asked.append(request.args[0])
            text = answer(request.args[0])
            return min([text, *(text.split(stop)[0] for stop in request.args[1]["until"])], key=len)

        class Model(Scripted):
            def __init__(self, **_):
                super().__init__(reply)

        self.asked = []
        return mock.patch("lm_eval.api.registry.get_model", lambda _: Model)

    def plain(self, answer, task="sums", folder="old", name=None, **options):
        options = {"limit": None, "tokens": None, "include_path": "own"} | options
        with self.using(answer):
            evaluate("hf", {"pretrained": name or folder}, output=folder, task=task.split(","), **options)

    def gate(self, answer, task="sums", **flags):
        usual = {"baseline": "old", "require": "no_worse", "margin": 10, "output_path": "new", "include_path": "own"}
        with self.using(answer):
            return run(model="hf", model_args="pretrained=new", tasks=task.split(","), **usual | flags)

    def passes(self, *given, **flags):
        return self.gate(*given, **flags).meets("no_worse")


def status(*words):
    return mless_report([*words, "--require", "no_worse", "--margin", "10"])


def served_gate(url, **flags):
    flags = {"model_args": "model=new", "baseline": "old", "require": "no_worse"} | flags
    flags["model_args"] += f",base_url={url}/chat/completions"
    return run(
        model="local-chat-completions", apply_chat_template=True, tasks=["sums"], include_path="own", margin=10, **flags
    )


@contextlib.contextmanager
def stored_from_a_server(answer, task="sums"):
    """Runs the baseline on a server, and gives a function that gates that server. `answer` lists one function."""
    with serving(lambda request: answer[0](request["messages"][-1]["content"])) as (url, _):
        arguments = {"model": "default", "base_url": f"{url}/chat/completions", "max_retries": 1}
        shared = {"apply_chat_template": True, "include_path": "own"}
        evaluate(
            "local-chat-completions",
            arguments,
            output="old",
            task=task,
            limit=None,
            tokens=None,
            batch_size=1,
            **shared,
        )
        shared |= {"tasks": [task], "baseline": "old", "require": "no_worse", "margin": 10}
        yield lambda **flags: run(model="local-chat-completions", model_args=arguments, **shared | flags)
