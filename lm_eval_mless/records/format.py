"""The record's types and file names. docs/record-format.md describes them for readers in other languages."""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

import numpy as np

from lm_eval_mless.digest import digest

FORMAT_VERSION = 1
RECORDS_FOLDER = "mless-records"
MANIFEST_PATTERN = "run-*.json"

_MAGNITUDES = np.logspace(-4, 2, 31)
HISTOGRAM_EDGES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""Five bins a decade on both sides of zero. Values beyond the ends count in the outermost bins."""

Finish = Literal["eos", "stop", "length", "unknown"]
_Type = TypeVar("_Type")


class NewerFormatError(ValueError):
    pass


@dataclass(frozen=True)
class Manifest:
    """One run's claim on a record folder, which runs of the same weights and settings share."""

    format_version: int
    run_id: str
    created: float
    """Seconds since 1970."""
    source: str
    """`hf-mless` or `mless-probe`."""
    layers: list[int]
    """Counted from 1."""
    device: str
    dtype: str
    versions: dict[str, str]
    seed: int | None
    arm: dict[str, Any] | None
    estimated_lengths: bool = False
    """The responses were tokenized again from their text."""
    checkpoint: str = ""
    """What `mless-probe` loaded."""


@dataclass(frozen=True)
class Response:
    task: str
    problem_id: str
    repeat: int
    prompt_hash: str
    tokens: int
    """Generated tokens, the end token included."""
    finish: Finish
    text: str = ""
    key: str = ""
    """A hash of all that decides the text. A restart reuses a response only under the same key."""


@dataclass(frozen=True)
class Recording:
    """What one layer did with one prompt. Comparisons are with the same problem without filler or ARM."""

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


_SHARED_BY_LAYERS = ("token_ids", "aligned", "filler", "question")


def to_tensors(recordings: dict[int, Recording]) -> dict[str, np.ndarray]:
    tensors = {}
    for layer, recording in recordings.items():
        for name, value in vars(recording).items():
            value = [value.start, value.stop] if isinstance(value, range) else value
            dtype = np.int32 if name in _SHARED_BY_LAYERS else np.float32
            tensors[_tensor_name(name, layer)] = np.array(value, dtype, order="C")
    return tensors


def from_tensors(tensors: dict[str, np.ndarray], layer: int) -> Recording:
    values: dict[str, Any] = {}
    for field in fields(Recording):
        value = tensors[_tensor_name(field.name, layer)]
        if field.type is range:
            values[field.name] = range(*value.tolist())
        else:
            values[field.name] = float(value) if field.type is float else value
    return Recording(**values)


def _tensor_name(name: str, layer: int) -> str:
    return name if name in _SHARED_BY_LAYERS else f"layer{layer}.{name}"


def recording_name(task: str, problem_id: str, prompt_hash: str, layers: list[int]) -> str:
    return f"prompts/{digest(task, problem_id, prompt_hash, layers)}.safetensors"


def check_version(found: int) -> None:
    if found > FORMAT_VERSION:
        raise NewerFormatError(
            f"written in format version {found}, and this release reads up to {FORMAT_VERSION}: upgrade lm-eval-mless"
        )


def from_json(kind: type[_Type], values: dict[str, Any]) -> _Type:
    """Ignores unknown fields, so that a later release can add one without a new format version."""
    known = kind.__dataclass_fields__  # type: ignore[attr-defined]
    return kind(**{name: value for name, value in values.items() if name in known})
