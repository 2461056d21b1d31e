"""Gets every job its answer: from an earlier run's record, or by generating it and saving it at once."""

import contextlib
from typing import Any

from lm_eval.models.utils import postprocess_generated_text

from lm_eval_mless.adapter.generation import Generation
from lm_eval_mless.adapter.jobs import Job
from lm_eval_mless.adapter.progress import Progress
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.log import logger
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Response


def answer_all(lm: Any, jobs: list[Job], record: Record | None, show_progress: bool) -> list[str]:
    wanted = {job.key: job for job in jobs}
    responses: dict[str, Response] = {}
    if record and lm.resume:
        responses = {r.key: r for r in record.responses_of_all_runs() if r.key in wanted}
    if record and responses:
        logger.info(f"Resuming: {len(responses)} of {len(wanted)} answers are in {record.folder}.")
        record.save_responses(list(responses.values()), lm.rank)

    missing = {job.sequence: job for key, job in wanted.items() if key not in responses}
    progress = Progress(list(missing), len(responses), disable=not show_progress)

    def keep(sequence: Sequence) -> None:
        job = missing[sequence]
        assert sequence.finish
        responses[job.key] = response = Response(
            *(job.task, job.problem_id, job.repeat, job.prompt_hash),
            tokens=len(sequence.generated),
            finish=sequence.finish,
            text=_text(lm, sequence.generated, job.options.until),
            key=job.key,
        )
        if record:
            record.append_response(response, lm.rank)
        progress.refresh()

    with contextlib.closing(progress):
        for options in {id(job.options): job.options for job in missing.values()}.values():
            sequences = [sequence for sequence, job in missing.items() if job.options is options]
            Generation(lm, options, keep).run(sequences, progress.refresh)
    return [responses[job.key].text for job in jobs]


def _text(lm: Any, tokens: list[int], until: list[str]) -> str:
    """As `hf` has it: without the thinking, and cut at the first stop string."""
    think_end = lm.think_end_token
    if not isinstance(think_end, int):
        return postprocess_generated_text(lm.tok_decode(tokens), until, think_end)
    if think_end in tokens:
        tokens = tokens[len(tokens) - tokens[::-1].index(think_end) :]
    return postprocess_generated_text(lm.tok_decode(tokens).lstrip(), until, None)
