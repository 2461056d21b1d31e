"""A condition: one way of putting filler into a prompt, with its task name and its label."""

from dataclasses import dataclass

from lm_eval_mless.digest import digest

FILLERS = ("mless", "mful", "random", "newline")
POSITIONS = ("between", "start", "end", "inside")
STYLES = ("lines", "paper")
DEFAULT_LENGTH = 55
UNITS = {"mless": "/", "mful": "he"}

_LABELS = {
    "none": "w/o",
    "mless": "w/ Mless",
    "mful": "w/ Mful",
    "random": "Random sentence",
    "newline": "Separator only",
}


@dataclass(frozen=True)
class Condition:
    """Fields that cannot change the prompt keep their defaults, so equal prompts mean equal conditions."""

    kind: str = "none"
    """`none`, one of FILLERS, or `text` for the user's own unit."""
    length: int = 0
    position: str = "between"
    seed: int = 0
    style: str = "lines"
    text: str = ""
    """The unit of kind `text`."""

    @classmethod
    def of(cls, kind: str, length: int, position: str, seed: int, style: str, text: str = "") -> "Condition":
        """The one condition that stands for all settings with these prompts."""
        kind = next((name for name, unit in UNITS.items() if unit == text), kind)
        adds_nothing = style == "paper" and position != "inside" if kind == "newline" else length == 0
        if kind == "none" or adds_nothing:
            return cls(style=style)
        return cls(
            kind=kind,
            length=0 if kind == "newline" else length,
            position=position,
            seed=seed if kind == "random" or position == "inside" else 0,
            style=style,
            text=text if kind == "text" else "",
        )

    @property
    def is_baseline(self) -> bool:
        return self.kind == "none"

    def task_name(self, problem_set: str) -> str:
        """As in `math500_mless70_end`: every setting that changes the prompt is in the name."""
        parts = [
            problem_set,
            f"{self.kind}{self.length or ''}",
            digest(self.text, length=8) if self.text else "",
            self.position if self.position != "between" else "",
            f"seed{self.seed}" if self.seed else "",
            self.style if self.style != "lines" else "",
        ]
        return "_".join(filter(None, parts))

    @property
    def filler_label(self) -> str:
        """The label of the filler itself, whatever its length and position."""
        return _LABELS.get(self.kind, f'w/ "{self.text}"')

    @property
    def label(self) -> str:
        details = [
            f"×{self.length}" if self.length not in (0, DEFAULT_LENGTH) else "",
            self.position if self.position != "between" else "",
            f"seed {self.seed}" if self.seed else "",
        ]
        detail = ", ".join(filter(None, details))
        return f"{self.filler_label} ({detail})" if detail else self.filler_label
