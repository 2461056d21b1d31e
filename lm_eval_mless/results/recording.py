"""What one layer did with one prompt, and its form as tensors."""

import json
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import xxhash

from lm_eval_mless.results.format import UnusableFile
from lm_eval_mless.results.parsing import parse_json, typed

_MAGNITUDES = np.logspace(-4, 2, 31)
HISTOGRAM_EDGES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""Five bins a decade on both sides of zero. Values beyond the ends count in the outermost bins."""

_SHARED_BY_LAYERS = ("token_ids", "aligned", "filler", "question")
_PER_HEAD = ("filler_share", "scale", "residual", "change")
_MOST_HEADS = 1024
_MOST_DROPPED_TOKENS = 10_000


@dataclass(frozen=True)
class Recording:
    """What one layer did with one prompt, beside the same problem without condition or intervention.

    A measure that is undefined is NaN. docs/method.md defines them.
    """

    token_ids: np.ndarray
    """[tokens]"""
    aligned: np.ndarray
    """[tokens]: the same token's position in the baseline prompt, or -1."""
    filler: range
    question: range
    """At position `inside`, this surrounds the filler."""
    received: np.ndarray
    """[heads, tokens]; NaN for the last token."""
    filler_share: np.ndarray
    """[heads]"""
    uniform_share: float
    scale: np.ndarray
    """[heads]"""
    residual: np.ndarray
    """[heads]: the affine fit's sum of squared residuals."""
    change: np.ndarray
    """[heads]: the sum of squared differences from the baseline's attention output."""
    histogram: np.ndarray
    """[bins]: the share of the question's activations between HISTOGRAM_EDGES."""
    baseline_histogram: np.ndarray
    relative_sparsity: float
    l1_ratio: float
    l2_ratio: float
    gini: float
    baseline_gini: float
    token_text: list[str] | None = None
    untrained: "Recording | None" = None
    """The same, less `received`, with the weights shuffled. Only some problems have it, and format 1 none."""

    @property
    def tokens(self) -> list[str]:
        """The tokens as text; in a record of format 1, their ids."""
        return self.token_text or [str(token) for token in self.token_ids.tolist()]


TENSOR_FIELDS = [field.name for field in fields(Recording) if field.name not in ("token_text", "untrained")]


def to_tensors(recordings: dict[int, Recording]) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for layer, recording in recordings.items():
        tensors |= _tensors_of(recording, f"layer{layer}.")
        if recording.untrained:
            tensors |= _tensors_of(recording.untrained, f"layer{layer}.untrained.")
            del tensors[f"layer{layer}.untrained.received"]
    if text := next(iter(recordings.values())).token_text:
        tensors["token_text"] = np.frombuffer(json.dumps(text, separators=(",", ":")).encode(), np.uint8)
    return tensors | {"checksum": _checksum(tensors)}


def from_tensors(tensors: dict[str, np.ndarray], layer: int, has_checksum: bool) -> Recording:
    if has_checksum and not np.array_equal(tensors.pop("checksum", ()), _checksum(tensors)):
        raise UnusableFile("its checksum does not match")
    recording = _recording_in(tensors, f"layer{layer}.")
    text = typed(parse_json(tensors["token_text"].tobytes()), list[str]) if "token_text" in tensors else None
    if text and len(text) != len(recording.token_ids):
        raise UnusableFile("`token_text` does not match `token_ids`")
    control = f"layer{layer}.untrained."
    no_curves = {f"{control}received": np.broadcast_to(np.float32("nan"), recording.received.shape)}
    untrained = _recording_in(tensors | no_curves, control) if f"{control}scale" in tensors else None
    return replace(recording, token_text=text, untrained=untrained)


def _tensors_of(recording: Recording, prefix: str) -> dict[str, np.ndarray]:
    tensors = {}
    for name in TENSOR_FIELDS:
        value = getattr(recording, name)
        value = [value.start, value.stop] if isinstance(value, range) else value
        is_shared = name in _SHARED_BY_LAYERS
        tensors[name if is_shared else prefix + name] = np.array(
            value, np.int32 if is_shared else np.float32, order="C"
        )
    return tensors


def _recording_in(tensors: dict[str, np.ndarray], prefix: str) -> Recording:
    count = np.size(tensors.get("token_ids", ()))
    heads = np.size(tensors.get(f"{prefix}scale", ()))
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("token_ids", "aligned"), (count,)),
        **dict.fromkeys(("filler", "question"), (2,)),
        **dict.fromkeys(_PER_HEAD, (heads,)),
        **dict.fromkeys(("histogram", "baseline_histogram"), (len(HISTOGRAM_EDGES) - 1,)),
        "received": (heads, count),
    }
    values: dict[str, Any] = {}
    for name in TENSOR_FIELDS:
        is_shared = name in _SHARED_BY_LAYERS
        value = tensors.get(name if is_shared else prefix + name)
        if value is None or value.shape != shapes.get(name, ()) or value.dtype != ("int32" if is_shared else "float32"):
            raise UnusableFile(f"`{name}` is missing or has the wrong shape or type")
        values[name] = value if name in shapes else float(value)
    for name in ("filler", "question"):
        start, stop = values[name].tolist()
        if not 0 <= start <= stop <= count:
            raise UnusableFile(f"`{name}` lies outside the prompt")
        values[name] = range(start, stop)
    if not count or not 0 < heads <= _MOST_HEADS or values["aligned"].max() > count + _MOST_DROPPED_TOKENS:
        raise UnusableFile("its sizes are impossible")
    return Recording(**values)


def _checksum(tensors: dict[str, np.ndarray]) -> np.ndarray:
    hasher = xxhash.xxh3_64()
    for name, tensor in sorted(tensors.items()):
        hasher.update(name.encode() + tensor.tobytes())
    return np.frombuffer(hasher.digest(), np.uint8)
