"""Hashes that are the same on every machine and in every release: prompts and file names depend on them."""

import hashlib
import json


def text_hash(text: str) -> str:
    """What lm-eval logs as a sample's `prompt_hash`."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def digest(*parts: object, length: int = 16) -> str:
    """A hexadecimal name for JSON-like values."""
    return text_hash(json.dumps(parts, sort_keys=True, default=str))[:length]


def seed_from(*parts: object) -> int:
    """A seed that fits a signed 64-bit integer."""
    return int(digest(*parts, length=15), 16)
