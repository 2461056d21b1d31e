"""Keeps the secrets among a run's arguments out of files, pages and the terminal.

`without_secrets` is for what a run saves, and removes what looks like a secret. `redacted` is for what a report shows
of anyone's results, and keeps only what is known to be harmless. `conceal` guards the terminal.
"""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO
from urllib.parse import unquote

from lm_eval_mless.common.digest import digest

HIDDEN = "(not shown)"

_SECRET_NAME = re.compile(
    r"key|secret|pass|auth|header|credential|cookie|bearer|session|(?:^|[_-])token$|[a-z]Token$", re.I
)
_HARMLESS_NAME = re.compile(
    r"pretrained|model|revision|subfolder|gguf_file|peft|delta|lora_local_path|tokenizer|base_url|hide_filler"
    r"|record_layers|decoding|autogptq|quantization|think_end_token|until|stop|bad_words|verbosity|thinking_level"
    r"|(?:\w+_)?(?:dtype|type|effort|backend|mode|format|implementation|side)"
)
_LOOKS_LIKE_A_KEY = re.compile(r"(?:sk-|hf_|Bearer )\S+|(?=.*\d)(?=.*[A-Za-z])[\w-]{20,}", re.ASCII)
_PLAIN_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_URL = re.compile(r"(?P<scheme>\w+://)(?:(?P<user>[^/\s]*)@)?(?P<host>[^/?\s]*)(?P<rest>[^\s'\",]*)")
_USUAL_IN_A_URL = re.compile(r"v\d+|chat|completions|messages|openai|api|deployments|hidden-[0-9a-f]{4}")
_DEEPEST = 6
_SHORTEST_SECRET = 8
"""Shorter text, such as the key `none` for a local server, is too common to be hidden wherever it occurs."""

_concealed: set[str] = set()
_short_secrets: set[str] = set()


def without_credentials(text: str) -> str:
    """Remove the password from each URL, and replace any other part that could be a key by a short hash."""

    def harmless(part: re.Match[str]) -> str:
        return part[0] if _USUAL_IN_A_URL.fullmatch(part[0]) else f"hidden-{digest(part[0], length=4)}"

    return _URL.sub(lambda url: url["scheme"] + url["host"] + re.sub(r"[^/?]+", harmless, url["rest"]), text)


def without_secrets(value: Any, name: str = "", depth: int = 0) -> Any:
    """Copy arguments, with HIDDEN in place of each value that its name or its look gives away as a secret."""
    if depth > _DEEPEST or _is_secret(name, value):
        return HIDDEN
    if isinstance(value, dict):
        named = {key: item for key, item in value.items() if not _is_nameless(str(key), item)}
        return {key: without_secrets(item, str(key), depth + 1) for key, item in named.items()}
    if isinstance(value, list):
        return [without_secrets(item, name, depth + 1) for item in value]
    return without_credentials(value) if isinstance(value, str) else value


def remove_secrets(results: dict[str, Any]) -> None:
    """Remove the secrets from lm-eval's results. Maps are replaced with copies, since they may be the caller's own."""
    config = results["config"]
    arguments = parsed_arguments(config.get("model_args"))
    if (harmless := without_secrets(arguments)) != arguments:
        config["model_args"] = harmless
    generation = parsed_arguments(config.get("gen_kwargs"))
    if without_secrets(generation) != generation:
        config["gen_kwargs"] = without_secrets(generation)
    for task in results["configs"].values():
        for name in task.keys() & {"generation_kwargs", "dataset_kwargs"}:
            task[name] = without_secrets(task[name])
        # lm-eval mixes the model's arguments into the metadata of the tasks that are not ours.
        if mixed_in := arguments.keys() & (task.get("metadata") or {}).keys():
            own = {key: value for key, value in task["metadata"].items() if key not in mixed_in}
            task["metadata"] = own | {key: value for key, value in harmless.items() if key in mixed_in}
    for samples in (results.get("samples") or {}).values():
        for sample in samples:
            sample["arguments"] = [
                tuple(without_secrets(part) if isinstance(part, dict) else part for part in request)
                for request in sample["arguments"]
            ]


def parsed_arguments(given: str | dict[str, Any] | None) -> dict[str, Any]:
    """Give arguments as a map. lm-eval logs them as one, or as the text `a=1,b=2`."""
    if not isinstance(given, str):
        return dict(given or {})
    pairs = (pair.partition("=") for pair in given.split(",") if pair)
    return {name.strip(): value.strip() for name, _, value in pairs}


def redacted(arguments: dict[str, Any]) -> dict[str, Any]:
    """Copy arguments for showing. Text of unknown meaning becomes a short hash, so that runs stay apart by it."""

    def shown(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            items = {str(key): shown(item, str(key)) for key, item in value.items() if item != HIDDEN}
            return {key: item for key, item in sorted(items.items()) if item != {}}
        if isinstance(value, list):
            return [shown(item, name) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        is_plain = _HARMLESS_NAME.fullmatch(name) or re.fullmatch(r"(?i)true|false|none|[\d.]{1,8}", str(value))
        return str(value)[:2000] if is_plain else f"(not shown, {digest(value, length=4)})"

    return shown(without_secrets(arguments), "")


def conceal(*arguments: object) -> None:
    """From now on, hide the secrets of these arguments and of the environment in all that this process prints."""
    keys = {name: value for name, value in os.environ.items() if name.endswith(("_API_KEY", "HF_TOKEN"))}
    found = {secret for given in (*arguments, keys) for secret in _secrets_in(given)}
    _concealed.update(secret for secret in found if len(secret) >= _SHORTEST_SECRET)
    _short_secrets.update(secret for secret in found if 0 < len(secret) < _SHORTEST_SECRET)
    if _concealed:
        _mask_stream(sys.stdout)
        _mask_stream(sys.stderr)


def masked(text: str) -> str:
    """Replace each secret that `conceal` has found, as where a server's error quotes the key."""
    for secret in sorted(_concealed, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def masked_at_any_length(quoted: str) -> str:
    """Mask what a server has said. There even a short secret is hidden, wherever it stands as a word of its own."""
    for secret in _short_secrets:
        quoted = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w)", HIDDEN, quoted)
    return masked(quoted)


def _mask_stream(stream: TextIO) -> None:
    """Change the stream itself, since logging's handlers already hold it."""
    if "write" not in getattr(stream, "__dict__", ["write"]):
        write = stream.write
        stream.write = lambda text: write(masked(text))  # type: ignore[method-assign]


def _is_secret(name: str, value: object) -> bool:
    if isinstance(value, bool) or value is None or _HARMLESS_NAME.fullmatch(name):
        return False
    if isinstance(value, int | float):  # lm-eval reads a key that has only digits as a number.
        return bool(_SECRET_NAME.search(name)) and len(str(value)) >= _SHORTEST_SECRET
    return bool(_SECRET_NAME.search(name) or (isinstance(value, str) and _LOOKS_LIKE_A_KEY.fullmatch(value)))


def _is_nameless(name: str, value: object) -> bool:
    """A secret that was typed without `name=` is logged as a name with an empty value."""
    return value == "" and not _PLAIN_NAME.fullmatch(name)


def _secrets_in(value: object, name: str = "", is_secret: bool = False) -> Iterator[str]:
    is_secret = is_secret or _is_secret(name, value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [str(key)] if _is_nameless(str(key), item) else _secrets_in(item, str(key), is_secret)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, name, is_secret)
    elif is_secret:
        yield from str(value).split()  # A server may quote the key of `Bearer KEY` alone.
    elif isinstance(value, str) and (url := _URL.search(value)):
        parts = [*(url["user"] or "").split(":"), *re.split(r"[/?&=]", url["rest"])]
        yield from (form for part in parts if not _USUAL_IN_A_URL.fullmatch(part) for form in (part, unquote(part)))
