"""Measures an experiment's prompts and saves the recordings. `hf-mless` and `mless-probe` both end here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch

from lm_eval_mless.common.activity import Activity, busy_with
from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment.interventions import stored_intervention
from lm_eval_mless.model.architectures import steady_rotary_length
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.interventions import applied
from lm_eval_mless.model.memory import is_out_of_memory, reclaim_memory
from lm_eval_mless.model.passes import BatchRow, padded_pass
from lm_eval_mless.model.probe.control import shuffled_weights
from lm_eval_mless.model.probe.summary import Baseline
from lm_eval_mless.model.probe.trace import LayerTrace, trace
from lm_eval_mless.model.tokens import Encoder, PlacedPrompt, Tokens, align
from lm_eval_mless.results.record import Record
from lm_eval_mless.results.recording import Recording

_TOKENS_AT_ONCE = {"cuda": 8192, "cpu": 256}  # On a CPU, padding costs more than a larger batch saves.
_TOKENS_AT_ONCE_ELSEWHERE = 1024

_Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class TrialPrompt:
    """Names a prompt that is to be recorded, and holds its text as the model reads it."""

    task: str
    problem_id: str
    prompt_hash: str
    placed: PlacedPrompt
    baseline_task: str
    wording: int | None = None


@dataclass(frozen=True)
class _Problem:
    baseline_ids: list[int]
    missing: dict[str, tuple[TrialPrompt, Tokens]]
    """By task."""
    has_control: bool

    @property
    def longest(self) -> int:
        return max(len(self.baseline_ids), *(len(tokens.ids) for _, tokens in self.missing.values()))


def sequence_seed(run_seed: int | None, problem_id: str, repeat: int, wording: int | None = None) -> int:
    """Return a seed that is the same in every condition, so that a pair differs by its prompt and not by luck."""
    if wording is None:
        return seed_from(run_seed, problem_id, repeat)
    return seed_from(run_seed, problem_id, repeat, wording)


class Recorder:
    """Measures prompts beside their baselines, in batches. It can be given more prompts round after round."""

    def __init__(self, decoder: Decoder, encoder: Encoder, record: Record, control_problems: int) -> None:
        """The first `control_problems` problems of each set are also measured on shuffled weights."""
        self.decoder, self.encoder, self.record, self.control_problems = decoder, encoder, record, control_problems
        self.layers = record.manifest.layers
        self.intervention = stored_intervention(record.manifest.interventions)
        self.tokens_at_once = _TOKENS_AT_ONCE.get(decoder.device.type, _TOKENS_AT_ONCE_ELSEWHERE)
        self.shuffled: _Weights = {}
        self.baselines: dict[tuple[str, str], PlacedPrompt] = {}
        """By baseline task and problem id: the prompt without any condition."""
        self.controlled: defaultdict[str, set[str]] = defaultdict(set)
        """By baseline task: the ids of the problems that have the untrained control."""

    def record_all(
        self,
        prompts: Iterable[TrialPrompt],
        reuse: bool,
        show_progress: bool,
        make_room: Callable[[], bool] = lambda: False,
    ) -> int:
        """Record the prompts, and return how many had to be measured. With `reuse`, recorded ones are skipped.

        If memory runs out, batches shrink. Then `make_room` is called, which tells whether it freed any. A problem
        that still does not fit is left out, so that the evaluation can go on.
        """
        waiting = sorted(self._problems(prompts, reuse), key=lambda problem: (problem.has_control, -problem.longest))
        measured = left_out = 0
        with busy_with(Activity("Recording attention", len(waiting), "problems"), show_progress) as activity:
            while waiting:
                batch = self._next_batch(waiting)
                if self._record_if_it_fits(batch):
                    measured += sum(len(problem.missing) for problem in batch)
                elif len(batch) > 1:
                    self.tokens_at_once = len(batch) // 2 * batch[0].longest
                    continue
                elif make_room():
                    continue
                else:
                    left_out += 1
                del waiting[: len(batch)]
                activity.advance(len(batch))
        if left_out:
            logger.warning(
                f"Out of memory: the attention of {left_out} problems is not recorded. mless-probe can add it."
            )
        return measured

    def _shuffled_weights(self) -> _Weights:
        """Return the control's weights. Between rounds they wait on the CPU, to leave a GPU's memory to the cache."""
        if not self.shuffled:
            self.shuffled = {name: w.cpu() for name, w in shuffled_weights(self.decoder, max(self.layers)).items()}
        return {name: w.to(self.decoder.stack.get_parameter(name).device) for name, w in self.shuffled.items()}

    def _problems(self, prompts: Iterable[TrialPrompt], reuse: bool) -> Iterator[_Problem]:
        """Group the prompts by problem, and yield each problem that has any left to record."""
        groups: dict[str, dict[str, list[TrialPrompt]]] = {}
        for prompt in prompts:
            groups.setdefault(prompt.baseline_task, {}).setdefault(prompt.problem_id, []).append(prompt)
            if prompt.task == prompt.baseline_task:
                self.baselines[prompt.task, prompt.problem_id] = prompt.placed
        for baseline_task, by_problem in groups.items():
            controlled = self.controlled[baseline_task]
            for problem_id, group in by_problem.items():
                if len(controlled) < self.control_problems:
                    controlled.add(problem_id)
                has_control = problem_id in controlled
                if missing := [p for p in group if not (reuse and self._is_recorded(p, has_control))]:
                    plain = self.baselines.get((baseline_task, problem_id)) or group[0].placed.without_filler()
                    yield self._tokenized(plain, missing, has_control)

    def _tokenized(self, plain: PlacedPrompt, prompts: list[TrialPrompt], has_control: bool) -> _Problem:
        baseline, *encodings = self.encoder.encode_all([plain.text, *(prompt.placed.text for prompt in prompts)])
        by_task = {
            prompt.task: (prompt, align(prompt.placed, encoding, plain, baseline))
            for prompt, encoding in zip(prompts, encodings, strict=True)
        }
        return _Problem(baseline.ids, by_task, has_control)

    def _is_recorded(self, prompt: TrialPrompt, needs_control: bool) -> bool:
        recording = self.record.find_recording(prompt.task, prompt.problem_id, prompt.prompt_hash)
        return recording is not None and (recording.untrained is not None or not needs_control)

    def _next_batch(self, waiting: list[_Problem]) -> list[_Problem]:
        first = waiting[0]
        # Only a tested family is known to ignore padding on the right.
        may_share = self.decoder.layout and first.longest <= steady_rotary_length(self.decoder.config)
        size = max(1, self.tokens_at_once // first.longest) if may_share else 1
        return [problem for problem in waiting[:size] if problem.has_control == first.has_control]

    def _record_if_it_fits(self, batch: list[_Problem]) -> bool:
        try:
            self._record_batch(batch, self._shuffled_weights() if batch[0].has_control else None)
            return True
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        reclaim_memory()
        return False

    def _record_batch(self, batch: list[_Problem], shuffled: _Weights | None) -> None:
        trained = self._measure(batch, weights=None)
        untrained = self._measure(batch, shuffled) if shuffled else {}
        for prompt, layers in trained.items():
            if control := untrained.get(prompt):
                layers = {layer: replace(seen, untrained=control[layer]) for layer, seen in layers.items()}
            self.record.save_recording(prompt.task, prompt.problem_id, prompt.prompt_hash, layers)

    def _measure(self, batch: list[_Problem], weights: _Weights | None) -> dict[TrialPrompt, dict[int, Recording]]:
        plain_ids = [problem.baseline_ids for problem in batch]
        plain = trace(self.decoder, plain_ids, [range(0)] * len(batch), self.layers, weights)
        baselines = {layer: Baseline(seen) for layer, seen in plain.items()}
        found: dict[TrialPrompt, dict[int, Recording]] = {}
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
        self, prompts: list[TrialPrompt], tokens: list[Tokens], weights: _Weights | None
    ) -> dict[int, LayerTrace]:
        with applied(self.intervention, self.decoder) as hook:
            if hook:
                seeds = [sequence_seed(self.record.manifest.seed, p.problem_id, 0, p.wording) for p in prompts]
                rows = [BatchRow(seed, t.filler, len(t.ids)) for seed, t in zip(seeds, tokens, strict=True)]
                hook.expect(padded_pass(rows, max(len(t.ids) for t in tokens), self.decoder.device))
            return trace(self.decoder, [t.ids for t in tokens], [t.filler for t in tokens], self.layers, weights)
