"""`hide_filler`: in the named layers, nothing after the filler can attend to it. Positions stay as they are."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from lm_eval_mless.experiment.layers import parse_layer_set

if TYPE_CHECKING:
    from lm_eval_mless.models.decoder import Decoder
    from lm_eval_mless.models.passes import Hook

_ANY_DEPTH = 1000


@dataclass(frozen=True)
class Hiding:
    """Holds the layers in which the filler is hidden, and hides it."""

    layers: str
    """As in `1`, `2-`, `all` or `1-3+7`."""

    name: ClassVar[str] = "hide_filler"
    title: ClassVar[str] = "hiding"
    description: ClassVar[str] = "in the named layers, nothing after the filler can attend to it"
    arguments: ClassVar[tuple[str, ...]] = ("hide_filler",)
    is_random: ClassVar[bool] = False
    acts_on_filler: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._numbers(_ANY_DEPTH)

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

    @contextlib.contextmanager
    def applied(self, decoder: "Decoder") -> Iterator["Hook"]:
        indices = [number - 1 for number in self._numbers(len(decoder.blocks))]
        if not indices or not set(indices) <= set(decoder.attention):
            raise ValueError(
                f"hide_filler={self.layers} needs softmax attention that can be replaced in each of those layers. "
                f"This model has it in: {[index + 1 for index in decoder.attention] or 'none'}."
            )
        with decoder.hiding_marked_tokens(indices) as hook:
            yield hook

    def _numbers(self, depth: int) -> list[int]:
        try:
            return parse_layer_set(self.layers, max(depth, 1), may_be_open=True)
        except ValueError as error:
            raise ValueError(f"`hide_filler`: {error}") from None
