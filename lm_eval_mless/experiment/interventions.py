"""The changes that can be made to a model while it runs. These are their settings, which need no torch.

model/interventions.py applies them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import msgspec

from lm_eval_mless.experiment.arm import ArmSettings


class Intervention(Protocol):
    """Changes a model. It is a frozen dataclass, whose fields are stored in results and manifests under `name`."""

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    """For a reader of the report."""
    arguments: ClassVar[tuple[str, ...]]
    """Those of `hf-mless` that configure it."""
    is_random: ClassVar[bool]
    acts_on_filler: ClassVar[bool]
    """If so, it leaves a prompt without filler as it is."""

    @classmethod
    def from_arguments(cls, model: str, given: Mapping[str, Any]) -> Self | None:
        """Read the settings from the model arguments, or return None if they leave it off."""

    @property
    def settings(self) -> str:
        """The settings in words, for a reader."""

    @property
    def identity(self) -> str:
        """The name and the settings, as a part of a task's name."""

    def untouched_prefix(self, filler: range, prompt_length: int) -> int:
        """Return how many of a prompt's first tokens are computed alike in every prompt that begins with them."""


_ANY_DEPTH = 1000


@dataclass(frozen=True)
class Hiding:
    """`hide_filler`: in the named layers, nothing after the filler can attend to it. Positions stay as they are."""

    layers: str
    """As in `1`, `2-`, `all` or `1-3+7`."""

    name: ClassVar[str] = "hide_filler"
    title: ClassVar[str] = "hiding"
    description: ClassVar[str] = "in the named layers, nothing after the filler can attend to it"
    arguments: ClassVar[tuple[str, ...]] = ("hide_filler",)
    is_random: ClassVar[bool] = False
    acts_on_filler: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.layer_numbers(_ANY_DEPTH)

    @classmethod
    def from_arguments(cls, model: str, given: Mapping[str, Any]) -> Self | None:
        layers = given.get("hide_filler")
        if layers is None or layers is False:
            return None
        text = "+".join(map(str, layers)) if isinstance(layers, list | tuple) else str(layers).strip()
        return cls("all" if text == "1-" else text)

    @property
    def settings(self) -> str:
        if self.layers == "all":
            return "all layers"
        return f"layer {self.layers}" if self.layers.isdigit() else f"layers {self.layers}"

    @property
    def identity(self) -> str:
        return f"hide_{self.layers}"

    def untouched_prefix(self, filler: range, prompt_length: int) -> int:
        return filler.stop if filler else prompt_length

    def layer_numbers(self, depth: int) -> list[int]:
        """List the layers, counted from 1, in a model of this many."""
        try:
            return parse_layer_set(self.layers, max(depth, 1), may_be_open=True)
        except ValueError as error:
            raise ValueError(f"`hide_filler`: {error}") from None


_KINDS: list[type[Intervention]] = [ArmSettings, Hiding]
INTERVENTIONS = {kind.name: kind for kind in _KINDS}
ARGUMENTS = [argument for kind in _KINDS for argument in kind.arguments]


def chosen_intervention(model: str, arguments: Mapping[str, Any]) -> Intervention | None:
    """Return the intervention that the model arguments of `hf-mless` turn on, if any."""
    return _only([kind.from_arguments(model, arguments) for kind in _KINDS])


def as_stored(intervention: Intervention | None) -> dict[str, dict[str, Any] | None]:
    """Return each intervention's settings by its name, with None for one that is off."""
    stored = {intervention.name: msgspec.to_builtins(intervention)} if intervention else {}
    return dict.fromkeys(INTERVENTIONS) | stored


def stored_intervention(stored: Mapping[str, Any]) -> Intervention | None:
    """Read back what `as_stored` returned. A wrong field raises a ValueError that names it."""
    try:
        return _only([msgspec.convert(stored[name], kind) for name, kind in INTERVENTIONS.items() if stored.get(name)])
    except msgspec.ValidationError as error:
        raise ValueError(f"the settings of its intervention: {error}") from None


def _only(candidates: list[Intervention | None]) -> Intervention | None:
    active = [candidate for candidate in candidates if candidate]
    if len(active) > 1:
        raise ValueError(f"A run takes one intervention, not both {active[0].name} and {active[1].name}.")
    return active[0] if active else None


def parse_layer_set(given: object, depth: int, may_be_open: bool = False) -> list[int]:
    """From `3`, `2+3`, `1-3` or a list; with `may_be_open` also from `2-` and `all`."""
    parts = given if isinstance(given, list | tuple) else re.split(r"[+,; ]+", str(given).strip("[] "))
    layers = set[int]()
    for part in map(str, parts):
        if may_be_open:
            part = re.sub(r"-\Z", f"-{depth}", "1-" if part == "all" else part)
        span = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= depth:
            examples = "1, 2-, all or 1-3" if may_be_open else "3, 2+3 or 1-3"
            raise ValueError(f"Layers go from 1 to {depth}, as in {examples}; not {given!r}.")
        layers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(layers)
