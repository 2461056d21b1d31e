"""The progress bar: answers done, tokens a second and time left."""

import time

from tqdm import tqdm

from lm_eval_mless.decoding.sequence import Sequence

_REFRESH_SECONDS = 1


class Progress:
    def __init__(self, sequences: list[Sequence], reused: int, disable: bool) -> None:
        self.sequences, self.reused = sequences, reused
        self.started = self.refreshed = time.monotonic()
        layout = "Generating: {percentage:3.0f}%|{bar}| {n}/{total} answers [{elapsed}{postfix}]"
        self.bar = tqdm(total=len(sequences) + reused, initial=reused, disable=disable, bar_format=layout)

    def refresh(self, force: bool = False) -> None:
        now = time.monotonic()
        if not force and now - self.refreshed < _REFRESH_SECONDS:
            return
        self.refreshed = now
        done = sum(1 for sequence in self.sequences if sequence.finish)
        tokens = sum(len(sequence.generated) for sequence in self.sequences)
        rate = tokens / max(now - self.started, 1e-9)
        # Short answers finish first, so their mean length would promise too much; tokens per ending does not.
        typical = tokens / done if done else float("inf")
        left = sum(min(typical, sequence.remaining) for sequence in self.sequences if not sequence.finish)
        time_left = tqdm.format_interval(left / rate) if rate else "?"
        self.bar.n = self.reused + done
        self.bar.set_postfix_str(f"{rate:.0f} tokens/s, {time_left} left")

    def close(self) -> None:
        self.refresh(force=True)
        self.bar.close()
