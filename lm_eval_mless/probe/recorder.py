"""Probes a study's prompts and saves the recordings. `hf-mless` and `mless-probe` both end here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from lm_eval_mless.digest import seed_from
from lm_eval_mless.interventions.arm.hook import applying_arm
from lm_eval_mless.interventions.arm.settings import ArmSettings
from lm_eval_mless.models.architectures import Decoder
from lm_eval_mless.models.tokens import Encoder, PlacedPrompt, Tokens, tokenize
from lm_eval_mless.probe.mechanism import Activations, activation_shift, affine_fit
from lm_eval_mless.probe.trace import LayerTrace, trace
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Recording


@dataclass(frozen=True)
class StudyPrompt:
    task: str
    problem_id: str
    prompt_hash: str
    placed: PlacedPrompt
    baseline_task: str


def sequence_seed(run_seed: int | None, problem_id: str, repeat: int) -> int:
    """The same in every condition, so that a pair differs by its prompt and not by its luck."""
    return seed_from(run_seed, problem_id, repeat)


def parse_layers(given: Any, depth: int) -> list[int]:
    """From `3`, `2+3`, `1-3` or a list. Layer 1 is always recorded."""
    parts = given if isinstance(given, list | tuple) else re.split(r"[+,; ]+", str(given).strip("[] "))
    layers = {1}
    for part in parts:
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", str(part))
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= depth:
            raise ValueError(f"Layers to record go from 1 to {depth}, as in 3, 2+3 or 1-3; not {given!r}.")
        layers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(layers)


class Recorder:
    def __init__(self, decoder: Decoder, encoder: Encoder, record: Record) -> None:
        self.decoder, self.encoder, self.record = decoder, encoder, record
        self.layers = record.manifest.layers
        self.arm = ArmSettings(**record.manifest.arm) if record.manifest.arm else None

    def record_all(self, prompts: Iterable[StudyPrompt], reuse: bool, show_progress: bool) -> int:
        """Returns how many prompts had to be probed."""
        problems: dict[tuple[str, str], list[StudyPrompt]] = {}
        for prompt in prompts:
            problems.setdefault((prompt.baseline_task, prompt.problem_id), []).append(prompt)
        probed = 0
        for group in tqdm(problems.values(), "Recording attention", unit="problem", disable=not show_progress):
            missing = [
                p for p in group if not (reuse and self.record.has_recording(p.task, p.problem_id, p.prompt_hash))
            ]
            if missing:
                baseline = next((p for p in group if p.task == p.baseline_task), group[0])
                self._record_problem(missing, baseline.placed.without_filler())
                probed += len(missing)
        return probed

    def _record_problem(self, prompts: list[StudyPrompt], baseline_text: str) -> None:
        baseline_ids = self.encoder.encode(baseline_text)[0]
        baseline = trace(self.decoder, baseline_ids, range(0), self.layers)
        for prompt in prompts:
            tokens = tokenize(self.encoder, prompt.placed, baseline_text)
            traces = baseline
            if self.arm or tokens.ids != baseline_ids:
                with applying_arm(self.decoder, self.arm) as arm:
                    if arm:
                        arm.follow(sequence_seed(self.record.manifest.seed, prompt.problem_id, 0), len(tokens.ids))
                    traces = trace(self.decoder, tokens.ids, tokens.filler, self.layers)
            recordings = {layer: _summarize(tokens, baseline[layer], traces[layer]) for layer in self.layers}
            self.record.save_recording(prompt.task, prompt.problem_id, prompt.prompt_hash, recordings)


def _summarize(tokens: Tokens, baseline: LayerTrace, seen: LayerTrace) -> Recording:
    here = tokens.asking[tokens.aligned[tokens.asking] >= 0]
    there = tokens.aligned[here]
    measures = {
        "received": seen.received,
        "filler_share": seen.to_filler[:, tokens.asking].mean(1),
        "uniform_share": seen.evenly_to_filler[tokens.asking].mean(),
        **affine_fit(baseline.output[there], seen.output[here]),
        **activation_shift(Activations(baseline.activations[there]), Activations(seen.activations[here])),
    }
    values: dict[str, Any] = {name: value.cpu().numpy() for name, value in measures.items()}
    return Recording(np.array(tokens.ids), tokens.aligned, tokens.filler, tokens.question, **values)
