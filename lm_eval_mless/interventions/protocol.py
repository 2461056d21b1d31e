"""Defines what an intervention is. Its settings load without torch, so that the report can read them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

if TYPE_CHECKING:
    from lm_eval_mless.models.decoder import Decoder
    from lm_eval_mless.models.passes import Hook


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

    def applied(self, decoder: "Decoder") -> AbstractContextManager["Hook"]:
        """Change the model for the length of a `with` block."""
