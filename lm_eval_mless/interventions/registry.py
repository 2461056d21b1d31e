"""The interventions. A new one is a module that follows protocol.py, and an entry in INTERVENTIONS."""

from collections.abc import Mapping
from typing import Any

import msgspec

from lm_eval_mless.interventions.arm.settings import ArmSettings
from lm_eval_mless.interventions.hiding import Hiding
from lm_eval_mless.interventions.protocol import Intervention

_KINDS: list[type[Intervention]] = [ArmSettings, Hiding]
INTERVENTIONS = {kind.name: kind for kind in _KINDS}
ARGUMENTS = [argument for kind in _KINDS for argument in kind.arguments]


def chosen_intervention(model: str, arguments: Mapping[str, Any]) -> Intervention | None:
    """From the model arguments of `hf-mless`."""
    return _only([kind.from_arguments(model, arguments) for kind in _KINDS])


def as_stored(intervention: Intervention | None) -> dict[str, dict[str, Any] | None]:
    stored = {intervention.name: msgspec.to_builtins(intervention)} if intervention else {}
    return dict.fromkeys(INTERVENTIONS) | stored


def stored_intervention(stored: Mapping[str, Any]) -> Intervention | None:
    """The reverse of `as_stored`. Raises ValueError, naming the field."""
    try:
        return _only([msgspec.convert(stored[name], kind) for name, kind in INTERVENTIONS.items() if stored.get(name)])
    except msgspec.ValidationError as error:
        raise ValueError(f"the settings of its intervention: {error}") from None


def _only(candidates: list[Intervention | None]) -> Intervention | None:
    active = [candidate for candidate in candidates if candidate]
    if len(active) > 1:
        raise ValueError(f"A run takes one intervention, not both {active[0].name} and {active[1].name}.")
    return active[0] if active else None
