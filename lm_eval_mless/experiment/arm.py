"""The settings of ARM, the paper's replacement for filler: those published for the model, and the user's own."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import msgspec

from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment.model import convert_arguments


@dataclass(frozen=True)
class ArmSettings:
    """Makes ARM an intervention, and says how many activations are redrawn, and from which range."""

    c: float | None
    """None where `fraction` is fixed."""
    percentile: float
    fraction: float | None = None
    min_fraction: float = 0.02
    max_fraction: float = 0.25
    percentile_of_magnitudes: bool = False

    name: ClassVar[str] = "arm"
    title: ClassVar[str] = "ARM"
    description: ClassVar[str] = "the paper's stand-in for filler, which redraws the smallest activations of layer 1"
    arguments: ClassVar[tuple[str, ...]] = ("arm", "arm_c", "arm_percentile", "arm_fraction")
    is_random: ClassVar[bool] = True
    acts_on_filler: ClassVar[bool] = False

    def __post_init__(self) -> None:
        numbers = (self.c if self.fraction is None else self.fraction, self.percentile)
        if not all(number is not None and 0 < number < math.inf for number in numbers):
            raise ValueError("ARM needs a `percentile`, and `c` or `fraction`, above 0")

    @classmethod
    def from_arguments(cls, model: str, given: Mapping[str, Any]) -> "ArmSettings | None":
        named = {name: value for name, value in given.items() if value is not None}
        arguments = convert_arguments(named, _ArmArguments)
        if not arguments.arm:
            if arguments != _ArmArguments():
                raise ValueError("`arm_c`, `arm_percentile` and `arm_fraction` need arm=true.")
            return None
        settings = _overridden(_preset(model), arguments)
        logger.info(f"ARM is on in layer 1: {settings}")
        return settings

    @property
    def strength(self) -> str:
        return f"c={self.c:g}" if self.fraction is None else f"fraction={self.fraction:g}"

    @property
    def settings(self) -> str:
        return f"{self.strength}, p={self.percentile:g}"

    @property
    def identity(self) -> str:
        return f"arm_{self.strength.replace('=', '')}_p{self.percentile:g}"

    def untouched_prefix(self, filler: range, prompt_length: int) -> int:
        return 0  # The statistics span the whole prompt.


_GEMMA = ArmSettings(c=None, percentile=85.0, fraction=0.25, percentile_of_magnitudes=True)
DEFAULT_PRESET = "qwen2.5-math-1.5b"
# For MATH-500, as the code released with Shi et al. 2025 applies them.
PRESETS = {
    DEFAULT_PRESET: ArmSettings(c=0.13, percentile=99.5),
    "qwen2.5-math-7b": ArmSettings(c=0.10, percentile=95.0),
    "qwen2.5-7b-instruct": ArmSettings(c=0.10, percentile=99.5),
    "llama-3.1-8b-instruct": ArmSettings(c=0.32, percentile=90.0, min_fraction=0.2),
    "gemma-3-4b-it": _GEMMA,
    "gemma-3-27b-it": _GEMMA,
}


class _ArmArguments(msgspec.Struct):
    arm: bool = False
    arm_c: Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)] | None = None
    arm_percentile: Annotated[float, msgspec.Meta(gt=0, le=100)] | None = None
    arm_fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None


def _overridden(settings: ArmSettings, given: _ArmArguments) -> ArmSettings:
    if given.arm_percentile:
        settings = replace(settings, percentile=given.arm_percentile)
    if given.arm_fraction:
        if given.arm_c:
            logger.warning("`arm_fraction` fixes the fraction, so `arm_c` has no effect.")
        return replace(settings, c=None, fraction=given.arm_fraction)
    return replace(settings, c=given.arm_c, fraction=None) if given.arm_c else settings


def _preset(model: str) -> ArmSettings:
    """Look the model up by the last part of its Hub id or path, or by the id inside a path to the Hub's cache."""
    parts = model.lower().replace("\\", "/").rstrip("/").split("/")
    name = next((part.split("--")[-1] for part in parts if part.startswith("models--")), parts[-1])
    if preset := PRESETS.get(name.removeprefix("meta-")):
        return preset
    logger.warning(f"No ARM settings are published for {model}: the defaults are those of Qwen2.5-Math-1.5B.")
    return PRESETS[DEFAULT_PRESET]
