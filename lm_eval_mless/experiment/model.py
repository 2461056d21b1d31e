"""The identity of a model. It decides whose stored answers a run may reuse, and which results are one model's."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.redaction import redacted, without_credentials

_NAMING_ARGUMENTS = ("pretrained", "model", "path", "engine")
_BACKENDS_BY_CLASS = {"HFLM": "hf", "MlessLM": "hf-mless", "VLLM": "vllm"}
_SAME_AS_HF = ("hf-auto", "huggingface", "hf-mless")
# Matches the arguments that decide how fast answers come, what is recorded of them, or which draw they are. The
# arguments of an intervention are here too, since it is a change that is tested on a model.
_NOT_OF_THE_MODEL = re.compile(
    r"(?:max_)?batch_size|device|num_concurrent|max_retries|timeout|gpu_memory_utilization|max_num_seqs|cache_dir"
    r"|trust_remote_code|(?:random_)?seed|resume|record_\w+|draft_tokens|decoding|compile_blocks|arm(?:_\w+)?|hide_filler"
)
_DEFAULTS = {"revision": "main", "dtype": "auto"}
_FACTS_OF_THE_WEIGHTS = ("weights", "commit", "checkpoint files")


@dataclass(frozen=True)
class Model:
    """A model with its settings. It holds no secret."""

    backend: str
    name: str
    settings: dict[str, str] = field(default_factory=dict)
    """The arguments that may change its answers. One that is missing has its default."""
    observed: dict[str, str] = field(default_factory=dict)
    """What the run found out, such as the dtype and a hash of the weights. A fact that is missing is unknown."""

    @classmethod
    def of(
        cls, backend: str, arguments: Mapping[str, Any], observed: Mapping[str, str | None], name: str = ""
    ) -> "Model":
        """Identify a model from its `--model` and `--model_args`. `name` counts if the arguments give none."""
        known = {fact: value for fact, value in observed.items() if value}
        name = next((str(arguments[key]) for key in _NAMING_ARGUMENTS if arguments.get(key)), name)
        settings = {
            key: _as_text(value)
            for key, value in redacted(dict(arguments)).items()
            if key not in (*_NAMING_ARGUMENTS, *known) and not _NOT_OF_THE_MODEL.fullmatch(key)
            if value not in (None, "", _DEFAULTS.get(key))
        }
        backend = "hf" if backend_name(backend) in _SAME_AS_HF else backend_name(backend)
        return cls(backend, without_credentials(name).rstrip("/"), settings, known)

    def __hash__(self) -> int:
        return hash(frozenset(self.facts.items()))

    @property
    def id(self) -> str:
        """A hash of all that is known of it."""
        return digest(self.facts)

    @property
    def facts(self) -> dict[str, str]:
        return {"model": self.name, "backend": self.backend} | self.settings | self.observed

    @property
    def has_known_weights(self) -> bool:
        """Whether other weights behind the same name would show. On a server they would not."""
        return any(fact in self.observed for fact in _FACTS_OF_THE_WEIGHTS)

    @property
    def is_overruled_by_lm_eval(self) -> bool:
        """Whether lm-eval takes it for one of OpenAI's reasoning models, and so samples it with no stop strings."""
        return "openai-chat" in self.backend and any(part in self.name for part in ("5", "o1", "o3", "o4"))

    def may_have_been_replaced(self, earlier: "Model") -> bool:
        """Tell whether it lies on a server or in files, and nothing shows that the earlier run found the same there."""
        is_shown = any(fact in self.observed and fact in earlier.observed for fact in _FACTS_OF_THE_WEIGHTS)
        return ("base_url" in self.settings or self.has_known_weights) and not is_shown

    def differences_from(self, other: "Model") -> list[str]:
        """Name the facts that are known to differ. If there are none, the two count as one model."""
        unknown = (self.observed.keys() - other.facts.keys()) | (other.observed.keys() - self.facts.keys())
        ours, theirs = self.facts, other.facts
        return [fact for fact in ours | theirs if fact not in unknown and ours.get(fact) != theirs.get(fact)]

    def observing(self, facts: Mapping[str, str]) -> "Model":
        return replace(self, observed=self.observed | dict(facts))


def backend_name(logged: str) -> str:
    """Give a run's backend as `--model` names it. lm-eval logs a model that was passed as an object under its class."""
    return _BACKENDS_BY_CLASS.get(logged, logged)


def _as_text(value: object) -> str:
    """Write a value alike whether lm-eval logged the arguments as one string or as a map."""
    text = json.dumps(value) if isinstance(value, dict | list) else str(value)
    return text.lower() if text.lower() in ("true", "false") else text


_Struct = TypeVar("_Struct", bound=msgspec.Struct)


def convert_arguments(given: Mapping[str, Any], kind: type[_Struct]) -> _Struct:
    """Build `kind` from the arguments that it names, and raise a ValueError that names a wrong one."""
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).removesuffix("`").rpartition(" - at `$.")
        raise ValueError(f"The model argument `{name}` cannot be {given[name]!r}: {problem}.") from None
