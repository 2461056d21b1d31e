"""Probes a study's prompts and saves the recordings. `hf-mless` and `mless-probe` both end here."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from tqdm import tqdm

from lm_eval_mless.digest import seed_from
from lm_eval_mless.interventions.registry import stored_intervention
from lm_eval_mless.models.architectures import steady_rotary_length
from lm_eval_mless.models.decoder import Decoder
from lm_eval_mless.models.passes import RowOfPass, padded_pass
from lm_eval_mless.models.tokens import Encoder, PlacedPrompt, Tokens, align
from lm_eval_mless.probe.control import shuffled_weights
from lm_eval_mless.probe.summary import Baseline
from lm_eval_mless.probe.trace import LayerTrace, trace
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.recording import Recording

_TOKENS_AT_ONCE = {"cuda": 8192}
_TOKENS_AT_ONCE_ELSEWHERE = 1024

_Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class StudyPrompt:
    task: str
    problem_id: str
    prompt_hash: str
    placed: PlacedPrompt
    baseline_task: str
    wording: int | None = None


@dataclass(frozen=True)
class _Problem:
    baseline_ids: list[int]
    missing: dict[str, tuple[StudyPrompt, Tokens]]
    """By task."""
    has_control: bool

    @property
    def longest(self) -> int:
        return max(len(self.baseline_ids), *(len(tokens.ids) for _, tokens in self.missing.values()))


def sequence_seed(run_seed: int | None, problem_id: str, repeat: int, wording: int | None = None) -> int:
    """The same in every condition, so that a pair differs by its prompt and not by its luck."""
    return seed_from(run_seed, problem_id, repeat, *([] if wording is None else [wording]))


class Recorder:
    def __init__(self, decoder: Decoder, encoder: Encoder, record: Record, control_problems: int) -> None:
        """The first `control_problems` problems of each set are also measured on shuffled weights."""
        self.decoder, self.encoder, self.record, self.control_problems = decoder, encoder, record, control_problems
        self.layers = record.manifest.layers
        self.intervention = stored_intervention(record.manifest.interventions)

    def record_all(self, prompts: Iterable[StudyPrompt], reuse: bool, show_progress: bool) -> int:
        """Returns how many prompts had to be probed."""
        problems = list(self._problems(prompts, reuse))
        shuffled = shuffled_weights(self.decoder, max(self.layers)) if any(p.has_control for p in problems) else {}
        with tqdm(total=len(problems), desc="Recording attention", unit="problem", disable=not show_progress) as bar:
            for batch in self._batches(problems):
                self._record_batch(batch, shuffled if batch[0].has_control else None)
                bar.update(len(batch))
        return sum(len(problem.missing) for problem in problems)

    def _problems(self, prompts: Iterable[StudyPrompt], reuse: bool) -> Iterator[_Problem]:
        sets: dict[str, dict[str, list[StudyPrompt]]] = {}
        for prompt in prompts:
            sets.setdefault(prompt.baseline_task, {}).setdefault(prompt.problem_id, []).append(prompt)
        for problems in sets.values():
            for number, group in enumerate(problems.values()):
                has_control = number < self.control_problems
                missing = [prompt for prompt in group if not (reuse and self._is_recorded(prompt, has_control))]
                if missing:
                    plain = next(
                        (p.placed for p in group if p.task == p.baseline_task), group[0].placed.without_filler()
                    )
                    baseline, *encoded = self.encoder.encode_all([plain.text, *(p.placed.text for p in missing)])
                    tokens = (align(p.placed, own, plain, baseline) for p, own in zip(missing, encoded, strict=True))
                    by_task = {p.task: (p, t) for p, t in zip(missing, tokens, strict=True)}
                    yield _Problem(baseline.ids, by_task, has_control)

    def _is_recorded(self, prompt: StudyPrompt, needs_control: bool) -> bool:
        recording = self.record.find_recording(prompt.task, prompt.problem_id, prompt.prompt_hash)
        return recording is not None and (recording.untrained is not None or not needs_control)

    def _batches(self, problems: list[_Problem]) -> Iterator[list[_Problem]]:
        room = _TOKENS_AT_ONCE.get(self.decoder.device.type, _TOKENS_AT_ONCE_ELSEWHERE)
        steady = steady_rotary_length(self.decoder.config)
        ordered = sorted(problems, key=lambda problem: (problem.has_control, -problem.longest))
        for _, alike in itertools.groupby(ordered, key=lambda problem: problem.has_control):
            for longest in alike:
                # Only a tested family is known to ignore padding on the right.
                may_share = self.decoder.layout and longest.longest <= steady
                others = max(0, room // longest.longest - 1) if may_share else 0
                yield [longest, *itertools.islice(alike, others)]  # noqa: B031 (it takes from the group on purpose)

    def _record_batch(self, batch: list[_Problem], shuffled: _Weights | None) -> None:
        trained = self._measure(batch, weights=None)
        untrained = self._measure(batch, shuffled) if shuffled else {}
        for prompt, layers in trained.items():
            if control := untrained.get(prompt):
                layers = {layer: replace(seen, untrained=control[layer]) for layer, seen in layers.items()}
            self.record.save_recording(prompt.task, prompt.problem_id, prompt.prompt_hash, layers)

    def _measure(self, batch: list[_Problem], weights: _Weights | None) -> dict[StudyPrompt, dict[int, Recording]]:
        plain_ids = [problem.baseline_ids for problem in batch]
        plain = trace(self.decoder, plain_ids, [range(0)] * len(batch), self.layers, weights)
        baselines = {layer: Baseline(seen) for layer, seen in plain.items()}
        found: dict[StudyPrompt, dict[int, Recording]] = {}
        for task in dict.fromkeys(task for problem in batch for task in problem.missing):
            rows = [row for row, problem in enumerate(batch) if task in problem.missing]
            prompts = [batch[row].missing[task][0] for row in rows]
            tokens = [batch[row].missing[task][1] for row in rows]
            is_plain = not self.intervention and [t.ids for t in tokens] == plain_ids
            traces = plain if is_plain else self._trace(prompts, tokens, weights)
            for layer, baseline in baselines.items():
                for prompt, recording in zip(prompts, baseline.recordings(rows, tokens, traces[layer]), strict=True):
                    found.setdefault(prompt, {})[layer] = recording
        return found

    def _trace(
        self, prompts: list[StudyPrompt], tokens: list[Tokens], weights: _Weights | None
    ) -> dict[int, LayerTrace]:
        with self.intervention.applied(self.decoder) if self.intervention else contextlib.nullcontext() as hook:
            if hook:
                seeds = [sequence_seed(self.record.manifest.seed, p.problem_id, 0, p.wording) for p in prompts]
                rows = [RowOfPass(seed, t.filler, len(t.ids)) for seed, t in zip(seeds, tokens, strict=True)]
                hook.expect(padded_pass(rows, max(len(t.ids) for t in tokens), self.decoder.device))
            return trace(self.decoder, [t.ids for t in tokens], [t.filler for t in tokens], self.layers, weights)
