"""Keeps secrets in a run's arguments out of everything that is shown or exported."""

import re
from typing import Any

from lm_eval_mless.digest import digest

HIDDEN = "(not shown)"

_SECRET_NAME = re.compile(
    r"key|secret|pass|auth|header|credential|cookie|bearer|session|(?:^|[_-])token$|[a-z]Token$", re.I
)
# Secrets go by too many names to list, so text is shown only under a name that is known to be harmless.
_HARMLESS_TEXT = re.compile(
    r"until|stop|type|effort|(?:reasoning|thinking)_(?:effort|level)|verbosity|cache_implementation|bad_words"
)
_DEEPEST = 6


def without_credentials(value: Any) -> str:
    """A name can be a URL, with a password before its host or a key in its query."""
    text = str(redacted(value) if isinstance(value, dict | list) else value)[:2000]
    return re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?\S*=\S*", "", text)


def redacted(value: Any, name: str = "", depth: int = 0) -> Any:
    """At every depth. Text of unknown meaning becomes a short hash, so that runs which differ in it stay apart."""
    if depth > _DEEPEST:
        return HIDDEN
    if isinstance(value, dict):
        kept = {str(key): item for key, item in value.items() if not _is_secret(str(key))}
        shown = {key: redacted(item, key, depth + 1) for key, item in sorted(kept.items())}
        return {key: item for key, item in shown.items() if item != {}}
    if isinstance(value, list):
        return [redacted(item, name, depth + 1) for item in value]
    if isinstance(value, str) and not _HARMLESS_TEXT.fullmatch(name):
        return f"(not shown, {digest(value, length=4)})"
    return value


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
