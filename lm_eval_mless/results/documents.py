"""Hashes a task's documents, so that the same one is found in two runs."""

import json
import re
from typing import Any

import xxhash

_LABEL = re.compile(r"\(?[A-Za-z0-9]\)?")


def without_our_fields(doc: dict[str, Any]) -> dict[str, Any]:
    """Give another task's document as it was before `any_mless` added to it."""
    return {key: value for key, value in doc.items() if key != "mless"}


def document_text(doc: dict[str, Any]) -> str:
    return json.dumps(without_our_fields(doc), sort_keys=True)


def document_hash(doc: dict[str, Any], target: Any) -> str:
    """Hash another task's document and target, alike whether `any_mless` or lm-eval alone ran it."""
    return fingerprint(document_text(doc), target)


def word_hashes(doc: dict[str, Any]) -> tuple[str, str]:
    """Hash a document's words in any order and in their own, less the label of the right choice."""
    cells = [cell for _, cell in sorted(without_our_fields(doc).items()) if not _LABEL.fullmatch(str(cell))]
    words = re.findall(r"\w+", str(cells))
    return fingerprint(*sorted(words)), fingerprint(*words)


def fingerprint(*parts: object) -> str:
    """Hash values by their text. It is quicker than `digest`, and is only ever compared, never stored."""
    return xxhash.xxh3_64_hexdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))
