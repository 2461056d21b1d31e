"""Lists the interventions. A new one is a module that follows protocol.py, and an entry here."""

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
