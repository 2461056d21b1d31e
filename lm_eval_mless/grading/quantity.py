"""Splits a cleaned answer into its value and its unit or base."""

import re
from dataclasses import dataclass

from lm_eval_mless.grading.normalize import NUMBER_NAMES, unwrap_text

_SPELLINGS = """
    % percent pct; degree deg; radian rad; dollar usd buck; cent; euro
    mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre
    in inch inche; ft foot feet; yd yard; mi mile; mg milligram; g gram; kg kilogram; lb pound; oz ounce
    ml milliliter millilitre; l liter litre; gal gallon; s sec second; min minute; h hr hour
    day; week; month; yr year; am; pm
"""
_UNITS = {name: unit.split()[0] for unit in re.split(r"[;\n]", _SPELLINGS) for name in unit.split()}
_POWERS = {"square": 2, "sq": 2, "squared": 2, "cubic": 3, "cu": 3, "cubed": 3}
_MULTIPLIERS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_MULTIPLIERS["trillion"] = 10**12
# After a number these change or hedge its value, so they are never dropped as a unit.
_NOT_UNITS = re.compile(
    r"\b(?:or|and|not|no|least|most|plus|minus|maybe|perhaps|possibly|factorial|half|halves|root|is|was|wrong"
    r"|incorrect|third|thirds|(?:four|fif|six|seven|eigh|nin|ten|twelf|\w+teen|\w+tie|hundred|thousand|million)ths?"
    r"|i|e|x|y|z|sin|cos|tan|cot|sec x|log|ln)\b|^(?:squared|cubed|over|(?:more|less) than)\b"
)
_WORDS = r"[A-Za-z][A-Za-z ./'-]*+"
_POWER = r"(?:\^\s*\{?(?P<power>[23])\}?)?"
_BARE_UNIT = r"(?:[A-Za-z]{3,}|[cmk]m|[mk]g|ft|in|yd|mi|lb|oz|ml|sq|[ap]\.?m|(?<=\d )m)\b"
_TRAILING_WORDS = re.compile(
    rf"(?P<value>.*?[\d}})a-z%°])(?P<words>(?:[\s/]*+\\text\{{\s*+{_WORDS}(?:\^\{{?[23]\}}?)?\s*+\}})++"
    rf"|(?: |(?<=\d)(?=[cmk]m\b|kg\b)){_BARE_UNIT}[A-Za-z ./'-]*){_POWER}"
)
_BASE_NAME = re.compile(rf"(?:(?<=base )|(?<=_ )|(?<=_\{{ )|(?<=_\{{))(?:{NUMBER_NAMES.replace(' ', '|')})\b")
_BASE = re.compile(
    r"\(?([0-9][0-9A-F.]*|[A-F][0-9A-F]+)\)?\s*(?:_\s*\{?\s*(?:base )?|\(?(?:in )?base )\s*(\d+)\s*[})]?"
)


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str | None = None
    """None also for a word that measures nothing, such as `apples`."""
    base: int | None = None

    def conflicts_with(self, other: "Quantity") -> bool:
        pairs = ((self.unit, other.unit), (self.base, other.base))
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def leading_unit(prose: str) -> str:
    """The unit of measure with which the words after a value begin, if any."""
    words = re.match(r"(?: square| cubic)? ([a-z]+)\b(?! per\b|/)", prose)
    is_unit = words and words[1] not in ("in", "am") and words[1].removesuffix("s") in _UNITS
    return words[0] if words and is_unit else ""


def to_quantity(text: str) -> Quantity:
    if whole_text := re.fullmatch(r"\\text\{([^{}]*\d[^{}]*)\}", text):
        text = whole_text[1].strip()
    plain = _BASE_NAME.sub(lambda name: str(NUMBER_NAMES.split().index(name[0])), " ".join(unwrap_text(text).split()))
    if based := _BASE.fullmatch(plain):
        return Quantity(based[1], base=int(based[2]))

    unit = None
    text = re.sub(r"°\s*(?:\\text\{\s*[CF]\s*\}|[CF]\b)", "°", text)
    trailing = _TRAILING_WORDS.fullmatch(text)
    if trailing and re.search(r"\d|\\pi", trailing["value"]):
        words = unwrap_text(trailing["words"]).lower().replace(".", "")
        if not _NOT_UNITS.search(words):
            text, unit = _apply_words(trailing["value"].strip(), words, trailing["power"])
    for sign, name in (
        (r"\\?\$", "dollar"),
        ("€", "euro"),
        ("£", "£"),
        ("¢", "cent"),
        ("%", "%"),
        ("°", "degree"),
    ):
        # In sin 30° the sign is part of the value.
        if re.search(sign, text) and not (sign == "°" and re.search("sin|cos|tan|cot|sec|csc", text)):
            text, unit = re.sub(sign, "", text), unit or name
    return Quantity(text.replace("°", r"\cdot\pi/180").strip(), unit)


def _apply_words(value: str, words: str, power: str | None) -> tuple[str, str | None]:
    measures = []
    words = words.replace("per cent", "percent").replace("mph", "mile hour").replace("kph", "km hour")
    for word in re.findall(r"[a-z]+|\d", words):
        singular = word.removesuffix("s") if len(word) > 2 else word
        if singular in _MULTIPLIERS:
            value = rf"({value})\cdot {_MULTIPLIERS[singular]}"
        elif word in _POWERS or word.isdigit():
            power = str(_POWERS.get(word, word))
        elif singular in _UNITS and (word != "in" or words.split()[-1].startswith("in")):
            measures.append(_UNITS[singular])
    return value, "/".join(measures) + (f"^{power}" if power else "") if measures else None
