"""Runs real lm-eval, and saves its results as its command line does."""

import contextlib
import json
import socket
import sys
from functools import partialmethod
from pathlib import Path
from unittest import mock

from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from lm_eval_mless import load_runs

SCRIPTS = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def quickly(model):
    """Have any `--model` be this object, and leave out what takes most of a tiny run."""
    builder = mock.Mock(create_from_arg_obj=lambda *_: model, create_from_arg_string=lambda *_: model)
    with (
        mock.patch("lm_eval.api.registry.get_model", lambda _: builder),
        mock.patch("lm_eval.evaluator.get_git_commit_hash", str),
        mock.patch("torch.utils.collect_env.get_pretty_env_info", str),
        mock.patch.object(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False)),
        mock.patch("lm_eval_mless.report.output.page.write_page"),
    ):
        yield


def evaluate(
    model, arguments=None, *, output=None, settings=None, task="starter_mless", tokens=12, include_path=None, **options
):
    """`model` is a backend's name or an instance. Returns the results, with their samples."""
    tracker = EvaluationTracker(output_path=str(output)) if output else None
    options = {"limit": 2, "batch_size": 4, "device": "cpu", "bootstrap_iters": 0} | options
    if tokens:
        options["gen_kwargs"] = {"max_gen_toks": tokens} | options.get("gen_kwargs", {})
    results = simple_evaluate(
        model=model,
        model_args=arguments,
        tasks=task if isinstance(task, list) else [task],
        evaluation_tracker=tracker,
        task_manager=TaskManager(
            include_defaults=False, include_path=include_path, metadata=(arguments or {}) | (settings or {})
        ),
        **options,
    )
    if tracker:
        saved = json.loads(json.dumps(results, default=str))
        samples = saved.pop("samples", None)
        tracker.save_results_aggregated(saved, samples)
        for name, rows in (samples or {}).items():
            tracker.save_results_samples(name, rows)
    return results


def run_mless(checkpoint, output, arguments=None, backend="hf-mless", **options):
    """Returns the run as it is read back."""
    evaluate(backend, {"pretrained": checkpoint, "dtype": "float32"} | (arguments or {}), output=output, **options)
    return load_runs(output)[0]


def answers(run):
    return {
        (task, problem): [outcome.text for outcome in sample.outcomes]
        for task, result in run.tasks.items()
        for problem, sample in result.samples.items()
    }


def recordings(run, layer=None):
    for task, result in run.tasks.items():
        for sample in result.samples.values():
            yield task, sample, run.attention(task, sample.problem_id, layer)


def ask_in_rounds(monkeypatch, problems=1):
    """Have hf-mless answer a few problems at a time, as it does under `mless-run`."""
    from lm_eval_mless.harness.adapter.model import MlessLM

    def in_rounds(lm, requests, *arguments, **options):
        ids, replies = list(dict.fromkeys(request.trial.problem_id for request in requests)), {}
        for start in range(0, len(ids), problems):
            numbers = [n for n, request in enumerate(requests) if request.trial.problem_id in ids[start:][:problems]]
            answered = reply_to(lm, [requests[number] for number in numbers], len(requests), disable_tqdm=True)
            replies.update(zip(numbers, answered, strict=True))
            assert lm.weights
        return [replies[number] for number in range(len(requests))]

    reply_to = MlessLM.reply_to
    monkeypatch.setattr(MlessLM, "reply_to", in_rounds)
