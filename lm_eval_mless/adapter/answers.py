"""Gets every job its answer: from an earlier run's record, or by generating it and saving it at once."""

import contextlib
import functools

from lm_eval.models.utils import postprocess_generated_text

from lm_eval_mless.adapter.generation import Generation
from lm_eval_mless.adapter.host import Host
from lm_eval_mless.adapter.jobs import Job
from lm_eval_mless.adapter.progress import Progress
from lm_eval_mless.decoding.runner import Path
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.grading.thought import is_thought_markup
from lm_eval_mless.log import logger
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Response

_COMPILED = "-compiled"
_TOKENS_THAT_REPAY_COMPILING = 2_000_000
"""Of budget, of which a study typically uses a fifth."""


class Answers:
    def __init__(self, lm: Host, jobs: list[Job], record: Record | None) -> None:
        self.lm, self.jobs, self.record = lm, jobs, record
        keys = {job.key for job in jobs}
        earlier = record.responses_of_all_runs() if record and lm.resume else ()
        self.stored = {r.key: r for r in earlier if r.key.removesuffix(_COMPILED) in keys}

    def should_compile(self) -> bool:
        """Compiled code rounds differently, so a study goes on as it began."""
        if self.stored:
            return any(key.endswith(_COMPILED) for key in self.stored)
        return sum(job.sequence.budget for job in self.jobs) * self.lm.world_size >= _TOKENS_THAT_REPAY_COMPILING

    def complete(self, path: Path, show_progress: bool) -> list[Response]:
        lm, record = self.lm, self.record
        suffix = _COMPILED if path.compiles else ""
        wanted = {job.key + suffix: job for job in self.jobs}
        responses = {key: response for key, response in self.stored.items() if key in wanted}
        if record and responses:
            logger.info(f"Resuming: {len(responses)} of {len(wanted)} answers are in {record.folder}.")
            record.save_responses(list(responses.values()), lm.rank)

        missing = {job.sequence: job for key, job in wanted.items() if key not in responses}
        progress = Progress(list(missing), len(responses), disable=not show_progress)

        def keep(sequence: Sequence) -> None:
            job = missing[sequence]
            response = responses[job.key + suffix] = self._response(job, job.key + suffix)
            if record:
                record.append(response, lm.rank)
            progress.count_answer()

        with contextlib.closing(progress):
            for options in {id(job.options): job.options for job in missing.values()}.values():
                sequences = [sequence for sequence, job in missing.items() if job.options is options]
                Generation(lm, path, options, progress.count_tokens, keep).run(sequences)
        return [responses[job.key + suffix] for job in self.jobs]

    def _response(self, job: Job, key: str) -> Response:
        assert job.sequence.finish
        return Response(
            task=job.task,
            problem_id=job.problem_id,
            repeat=job.repeat,
            prompt_hash=job.prompt_hash,
            tokens=len(job.sequence.generated),
            finish=job.sequence.finish,
            text=self._text(job),
            key=key,
            wording=(job.trial and job.trial.wording) or 0,
        )

    def _text(self, job: Job) -> str:
        """As `hf` has it, except that our grader gets to see special tokens that mark thought."""
        lm, tokens, until = self.lm, job.sequence.generated, job.options.until
        think_end = lm.think_end_token
        if isinstance(think_end, int):
            if think_end in tokens:
                tokens = tokens[len(tokens) - tokens[::-1].index(think_end) :]
            return postprocess_generated_text(lm.tok_decode(tokens).lstrip(), until, None)
        marks_thought = self._special_tokens
        if job.trial and job.trial.is_graded_by_us and any(map(marks_thought.get, tokens)):
            text = lm.tok_decode([token for token in tokens if marks_thought.get(token, True)], False)
        else:
            text = lm.tok_decode(tokens)
        return postprocess_generated_text(text, until, think_end)

    @functools.cached_property
    def _special_tokens(self) -> dict[int, bool]:
        """For each, whether it marks thought."""
        added = self.lm.tokenizer.added_tokens_decoder
        return {number: is_thought_markup(token.content) for number, token in added.items() if token.special}
