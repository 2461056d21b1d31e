"""Validates model arguments against the types that a msgspec Struct declares for them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


def convert_arguments(given: Mapping[str, Any], kind: type[_Struct]) -> _Struct:
    """Build `kind` from the arguments that it names, and raise a ValueError that names a wrong one."""
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).removesuffix("`").rpartition(" - at `$.")
        raise ValueError(f"The model argument `{name}` cannot be {given[name]!r}: {problem}.") from None
