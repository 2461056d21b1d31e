"""One answer in progress."""

from typing import Literal

Finish = Literal["eos", "stop", "length"]


class Sequence:
    def __init__(self, prompt: list[int], budget: int, seed: int = 0) -> None:
        self.prompt = prompt
        self.budget = budget
        self.seed = seed
        self.generated: list[int] = []
        self.finish: Finish | None = None

    def __len__(self) -> int:
        return len(self.prompt) + len(self.generated)

    @property
    def remaining(self) -> int:
        return self.budget - len(self.generated)
