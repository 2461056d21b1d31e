"""Prepares lm-eval's command line for our tasks, under `lm_eval` and `mless-run` alike. Other runs are left alone."""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from lm_eval_mless.common.redaction import conceal
from lm_eval_mless.experiment.templates import check_escapes

_SIZE_THEIR_OWN_BATCHES = ("hf-mless", "vllm", "sglang")


def prepare(flags: argparse.Namespace) -> None:
    """Check the config file, keep secrets off the terminal, and choose the defaults that lm-eval gets wrong for us."""
    typed = {name: value for name, value in vars(flags).items() if value is not None}
    if not _is_ours(typed):
        return
    given = read_config(Path(typed["config"])) | typed if "config" in typed else typed
    vars(flags).update(_our_defaults(given))


def parse_flags(words: list[str], ours: argparse.ArgumentParser) -> dict[str, Any]:
    """Parse lm-eval's flags with its own parser, whose messages then show the name and the usage of `ours`."""
    from lm_eval._cli.run import Run

    commands = argparse.ArgumentParser().add_subparsers()
    Run.create(commands)
    parser = commands.choices["run"]
    parser.prog, parser.usage = ours.prog, ours.usage
    flags = vars(parser.parse_args(words[1:] if words[0] == "run" else words))
    return {name: value for name, value in flags.items() if name != "func"}


def unknown_flags(names: Iterable[str]) -> set[str]:
    from lm_eval.config.evaluate_config import EvaluatorConfig

    return set(names) - EvaluatorConfig.__dataclass_fields__.keys()


def with_our_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Add our defaults to lm-eval's settings."""
    return settings | _our_defaults(settings)


def _our_defaults(given: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    arguments = as_map(given.get("model_args"))
    conceal(arguments, *(as_map(given.get(name)) for name in ("gen_kwargs", "hf_hub_log_args", "wandb_args")))
    if given.get("model") in _SIZE_THEIR_OWN_BATCHES and "batch_size" not in given | arguments:
        defaults["batch_size"] = "auto"  # Only here can lm-eval's default of 1 be told from a choice.
    if given.get("model") == "sglang" and isinstance(seeds := given.get("seed"), list):
        defaults["model_args"] = {"random_seed": seeds[2]} | arguments
    if given.get("model") == "local-completions" and given.get("apply_chat_template"):
        # lm-eval would take a server's own tokenizer if it offers one, and cannot apply a chat template with that.
        defaults["model_args"] = {"tokenizer_backend": "huggingface"} | arguments
    return defaults


def read_config(path: Path) -> dict[str, Any]:
    """Read a `--config` file, and refuse what YAML would silently change or drop."""
    try:
        document = yaml.compose(content := path.read_bytes(), yaml.SafeLoader)
        if not isinstance(document, yaml.MappingNode):
            raise ValueError(f"{path}, line 1: expected lm-eval's flags, as in `tasks: [math500_mless]`.")
        _check(document, path)
        return yaml.safe_load(content)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Put LaTeX in single quotes." if "escape" in str(error.problem) else ""
        raise ValueError(f"{path}, line {line}: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} cannot be read. Save it as UTF-8. ({error})") from None


def _check(node: yaml.Node, path: Path) -> None:
    if isinstance(node, yaml.ScalarNode):
        try:
            check_escapes(node.value)
        except ValueError as error:
            raise ValueError(f"{path}, line {node.start_mark.line + 1}: this text {error}.") from None
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check(item, path)
    else:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ValueError(f"{path}, line {key.start_mark.line + 1}: `{key.value}` is given a second time.")
            seen.add(str(key.value))
            _check(value, path)


def _is_ours(typed: dict[str, Any]) -> bool:
    text = f"{typed.get('tasks')} {typed.get('model')}"
    with contextlib.suppress(KeyError, OSError):
        text += Path(typed["config"]).read_text("utf-8", errors="replace")
    return "_mless" in text or "hf-mless" in text


def as_map(arguments: Any) -> dict[str, Any]:
    from lm_eval.utils import simple_parse_args_string

    return simple_parse_args_string(arguments) if isinstance(arguments, str) else dict(arguments or {})
