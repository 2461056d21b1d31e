"""Gets every job its answer: from an earlier run's record, or by generating it and saving it at once."""

import contextlib

from lm_eval_mless.adapter.generation import Generator, why_stock
from lm_eval_mless.adapter.jobs import Job
from lm_eval_mless.adapter.loading import LoadedLM
from lm_eval_mless.adapter.progress import Progress
from lm_eval_mless.adapter.text import ResponseWriter
from lm_eval_mless.decoding import paths
from lm_eval_mless.decoding.runner import DecodingPath
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.log import logger
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Response

_COMPILED = "-compiled"
_BUDGET_THAT_REPAYS_COMPILING = 2_000_000
"""The sum of all token budgets. An experiment typically uses a fifth of it."""


class Answers:
    """Holds the answers of one run, over all of its rounds."""

    def __init__(self, lm: LoadedLM, path: DecodingPath, record: Record | None) -> None:
        self.lm, self.record, self.writer = lm, record, ResponseWriter(lm)
        self.generator = Generator(lm, path)
        earlier = record.responses_of_all_runs() if record and lm.arguments.resume else ()
        self.earlier = {response.key: response for response in earlier}
        self.responses: dict[str, Response] = {}
        """This run's, by the key of their job."""
        self.ways: set[str] = set()

    @property
    def description(self) -> str:
        """Say in which ways the answers were generated."""
        return " and ".join(sorted(self.ways))

    def complete(self, jobs: list[Job], expected_requests: int | None, is_quiet: bool) -> list[Response]:
        """Return the response to each job."""
        lm, generator = self.lm, self.generator
        if not self.ways and self._should_compile(jobs, expected_requests):
            generator.path = paths.compiled_if_fit(lm.decoder, generator.path)
        self.ways |= {"stock" if why_stock(lm, o) else generator.path.description for o in {j.options for j in jobs}}
        suffix = _COMPILED if generator.path.compiles else ""

        wanted = {job.key: job for job in jobs if job.key not in self.responses}
        resumed = {key: self.earlier[key + suffix] for key in wanted if key + suffix in self.earlier}
        if self.record and resumed and not is_quiet:
            logger.info(f"Resuming: {len(resumed)} of {len(wanted)} answers are in {self.record.folder}.")
        for key, response in resumed.items():
            self._keep(key, response)

        missing = {job.sequence: job for key, job in wanted.items() if key not in resumed}
        progress = Progress(list(missing), len(resumed), disable=is_quiet or lm.rank != 0)

        def on_finish(sequence: Sequence) -> None:
            job = missing[sequence]
            self._keep(job.key, self.writer.response(job, job.key + suffix))
            progress.count_answer()

        with contextlib.closing(progress):
            for options in dict.fromkeys(job.options for job in missing.values()):
                sequences = [sequence for sequence, job in missing.items() if job.options is options]
                generator.generate(sequences, options, progress.count_tokens, on_finish, is_quiet)
        return [self.responses[job.key] for job in jobs]

    def _should_compile(self, jobs: list[Job], expected_requests: int | None) -> bool:
        """Decide whether to compile. Compiled code rounds differently, so an experiment goes on as it began."""
        if self.lm.arguments.compile_blocks is not None:
            return self.lm.arguments.compile_blocks
        for suffix in (_COMPILED, ""):
            if any(job.key + suffix in self.earlier for job in jobs):
                return suffix == _COMPILED
        mean_budget = sum(job.sequence.budget for job in jobs) / max(len(jobs), 1)
        return mean_budget * (expected_requests or len(jobs) * self.lm.world_size) >= _BUDGET_THAT_REPAYS_COMPILING

    def _keep(self, key: str, response: Response) -> None:
        self.responses[key] = response
        if self.record:
            self.record.append(response, self.lm.rank)
