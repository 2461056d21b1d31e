"""Makes text from a results file safe to show."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without the characters that steer a terminal, reorder a line, or cannot stand in XML or UTF-8."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))
