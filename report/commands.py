"""The `mless-run` commands that the page offers. They hold nothing that may be a secret."""

import json
import re
import shlex
from dataclasses import asdict, dataclass
from typing import Any

from lm_eval_mless.common.redaction import harmless, redacted
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.model import backend_name
from lm_eval_mless.experiment.plan import Plan
from lm_eval_mless.experiment.settings import DEFAULTS
from lm_eval_mless.results.run import Result
from lm_eval_mless.statistics.margin import in_points

_SERVICES = ("completions", "chat", "litellm", "generate", "watsonx")
_DEFAULT_SEEDS = {"random_seed": 0, "numpy_seed": 1234, "torch_seed": 1234, "fewshot_seed": 1234}


@dataclass(frozen=True)
class Command:
    text: str
    """Quoted for a POSIX shell."""
    left_out: list[str]
    """The names of the arguments that the user has to add."""


def settling(result: Result, margin: float) -> Command:
    """Build the command that asks one condition and its baseline until it is settled."""
    experiment = result.experiment
    # mless-run chooses the wordings, and a condition that runs alone needs no `primary`.
    settings = {key: value for key, value in experiment.settings.items() if key not in ("wordings", "primary")}
    settings |= _settings_of(result.condition) | {"margin": margin}
    settings["filler_seed"] = result.condition.seed or experiment.wording_seed
    settings["repeats"] = experiment.repeats if result.is_graded else 1
    return _command(
        result, {key: value for key, value in settings.items() if value != DEFAULTS.get(key)}, _folder(result)
    )


def continuing(result: Result, plan: Plan, budget: int) -> Command:
    """Build the command that carries on a run of `mless-run` that ended at its budget."""
    path = result.run.path if len(result.run.path.parts) > 2 else result.run.path.absolute()
    more = {
        "limit": result.run.config.get("limit"),
        "best": any(task.choosing_pairs for task in plan.tasks.values()),
        "precision": plan.precision and in_points(plan.precision),
    }
    return _command(result, result.experiment.settings, str(path.parent.parent), "mless-run", budget=budget, **more)


def gating(result: Result, baseline: Result, margin: float | None) -> Command:
    """Build the commands that test a model against a baseline on a whole task. The baseline may have to run first."""

    def of(side: Result, folder: str, program: str, **more: Any) -> Command:
        given = side.experiment.settings | _settings_of(side.condition) if side.is_graded else {}
        settings = {key: value for key, value in given.items() if value != DEFAULTS.get(key) and key != "primary"}
        return _command(side, settings, folder, program, **more | ({} if side.is_graded else {"tasks": result.task}))

    is_complete = len(baseline.samples) == baseline.available
    first = [] if is_complete else [of(baseline, _folder(baseline, "baseline"), "lm_eval", log_samples=True)]
    stored = baseline.run.path.parent if is_complete else _folder(baseline, "baseline")
    commands = [*first, of(result, _folder(result), "mless-run", baseline=stored, margin=margin, require="no_worse")]
    left_out = dict.fromkeys(name for command in commands for name in command.left_out)
    return Command("\n".join(command.text for command in commands), list(left_out))


def _folder(result: Result, parent: str = "settled") -> str:
    """Give each command an output folder of its own, so that none is taken to carry on another."""
    name = f"{result.model.rpartition('/')[2]} {result.task_name}"
    return f"{parent}/{re.sub(r'[^A-Za-z0-9._]+', '-', name).strip('-.')}"


def _command(result: Result, settings: dict[str, Any], folder: str, program: str = "mless-run", **more: Any) -> Command:
    run, experiment, prompting = result.run, result.experiment, result.experiment.prompting
    left_out = [] if result.is_graded else ["--include_path, if the task is your own"]
    seeds = {name: run.config.get(name, default) for name, default in _DEFAULT_SEEDS.items()}
    is_a_server = "base_url" in run.model_args or any(word in run.backend for word in _SERVICES)
    flags = {
        "model": backend_name(run.backend),
        "model_args": _harmless(run.model_args, left_out),
        "tasks": f"{experiment.problem_set}_mless" if result.is_graded else "any_mless",
        "metadata": settings,
        "gen_kwargs": _harmless(run.config.get("gen_kwargs"), left_out),
        "apply_chat_template": prompting.chat_template,
        "system_instruction": prompting.system_instruction,
        "num_fewshot": prompting.num_fewshot,
        "fewshot_as_multiturn": "false" if prompting.chat_template and not prompting.fewshot_as_multiturn else None,
        "seed": ",".join(map(str, seeds.values())) if seeds != _DEFAULT_SEEDS else None,
        "batch_size": run.config.get("batch_size"),
        "device": None if is_a_server else run.config.get("device"),  # lm-eval logs its default even there.
        "output_path": folder,
    }
    words = [program]
    for name, value in (flags | more).items():
        if value is True:
            words.append(f"--{name}")
        elif value is not False and value not in (None, {}):  # lm-eval reads each of its maps from JSON.
            words += [f"--{name}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return Command(shlex.join(words), left_out)


def _harmless(arguments: Any, left_out: list[str]) -> dict[str, Any]:
    """Keep the arguments that can be shown whole, and add the names of the others to `left_out`."""
    arguments = arguments if isinstance(arguments, dict) else {}
    kept = {
        name: value
        for name, value in redacted(arguments).items()
        if value == arguments[name] and "hidden-" not in str(value) and "(not shown" not in str(value)
    }
    left_out += [name for name in harmless(arguments) if name not in kept]
    return kept


def _settings_of(condition: Condition) -> dict[str, Any]:
    """Give the task settings that run this condition, and no other."""
    own: dict[str, Any] = asdict(condition) | {"prompt": condition.text or None, "prefill": condition.prefill or None}
    template = {key: own[key] for key in ("prompt", "system", "examples", "prefill") if own[key] is not None}
    template |= {key: json.loads(own[key]) for key in ("gen_kwargs", "chat_template_args") if own[key]}
    return {
        "filler": [] if condition.kind in ("none", "text", "template") else [condition.kind],
        "filler_text": condition.text if condition.kind == "text" else [],
        "templates": {condition.template_name: template} if condition.template_name else {},
        "filler_length": condition.length or DEFAULTS["filler_length"],
        "filler_position": condition.position,
        "prompt_style": condition.style,
    }
