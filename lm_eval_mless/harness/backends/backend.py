"""Gets each request its replies: from the journal if an earlier run has them, and otherwise from the model."""

import time
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends import http, local
from lm_eval_mless.harness.backends.identity import identify
from lm_eval_mless.harness.backends.journal import Journal
from lm_eval_mless.harness.backends.queries import Keep, Query
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.log import logger
from lm_eval_mless.printing import printable
from lm_eval_mless.records.format import RECORDS_FOLDER

FIRST_WAIT = 1.0
"""In seconds, before failed queries are sent again. Each further wait is twice as long, up to half a minute."""
_MOST_TRIES = 10


class Backend:
    """Any lm-eval model, behind one way of asking."""

    def __init__(self, model: LM, call: LmEvalCall) -> None:
        self.model, self.call = model, call
        self.server = http.Server(model) if http.is_asked_directly(model) else None
        self.identity = identify(model, call, self.server)
        self.journal = Journal()
        self.has_replied = False

    def open_journal(self, experiment: Experiment) -> Journal:
        """Read what earlier runs of this model have left, in the `--use_cache` folder or beside the results."""
        call, fingerprint = self.call, self.identity.fingerprint
        if hasattr(self.model, "reply_to"):  # hf-mless resumes from its record.
            return self.journal
        if fingerprint is None:
            if call.use_cache:
                logger.warning("Nothing tells this model object from another, so its trials do not use --use_cache.")
        elif call.use_cache:
            self.journal = Journal(Path(f"{call.use_cache}_mless", digest(fingerprint, call.seed)), is_permanent=True)
        elif call.results_folder:
            is_permanent = experiment.design.is_sequential
            name = digest(fingerprint, call.seed) if is_permanent else digest(experiment)
            self.journal = Journal(call.results_folder / RECORDS_FOLDER / f"replies-{name}", is_permanent)
        return self.journal

    def ask(self, requests: list[TrialRequest], show_progress: bool = True, expected: int | None = None) -> None:
        """Fill in the replies of the requests that have none. With several processes, all must call this together.

        `expected` is the most requests that all calls together may make, where there will be several.
        """
        for kind in sorted({request.request_type for request in requests}):
            alike = [request for request in requests if request.request_type == kind]
            queries = [
                Query(request, repeat) for request in alike if not request.replies for repeat in range(request.repeats)
            ]
            replies = {query: self.journal.replies[query.key] for query in queries if query.key in self.journal.replies}
            if replies and show_progress:
                logger.info(f"Resuming: {len(replies)} of {len(queries)} answers are in {self.journal.folder}.")
            missing = [query for query in queries if query not in replies]
            replies |= self._ask_with_retries(missing, alike[-1], show_progress, expected)
            self._report_failures([replies[query] for query in queries])
            for query in queries:
                query.request.replies.append(replies[query])

    def _ask_with_retries(
        self, queries: list[Query], spare: TrialRequest, show_progress: bool, expected: int | None
    ) -> dict[Query, Reply]:
        replies: dict[Query, Reply] = {}
        wanted = set(queries)

        def keep(query: Query, reply: Reply) -> None:
            if query in wanted:
                replies[query] = reply
                if not reply.failure:
                    self.journal.add(query.key, reply)

        for attempt in range(1, _MOST_TRIES + 1):
            if not (padded := self._padded(queries, spare)):
                break
            if attempt > 1:
                logger.warning(f"{len(queries)} replies did not come, and are asked for again.")
                time.sleep(min(FIRST_WAIT * 2 ** (attempt - 2), 30))
            self._send(padded, keep, show_progress, expected)
            failed = [query for query in queries if replies[query].failure]
            is_hopeless = len(failed) == len(queries) and attempt >= getattr(self.model, "max_retries", 3)
            queries = [] if is_hopeless else failed
        return replies

    def _padded(self, queries: list[Query], spare: TrialRequest) -> list[Query]:
        """Give every process as many queries as the busiest, since their models may wait for each other."""
        if self.model.world_size == 1:
            return queries
        import torch

        most = int(self.model.all_gather(torch.tensor(len(queries), device=self.model.device)).max())
        return queries + [Query(spare, 0)] * (most - len(queries))

    def _send(self, queries: list[Query], keep: Keep, show_progress: bool, expected: int | None) -> None:
        model: Any = self.model
        if self.server and len(queries[0].request.args) == 2:  # A third argument holds images.
            self.server.send(queries, keep, show_progress)
        elif hasattr(model, "reply_to") and queries[0].request.generates:
            replies = model.reply_to([query.request for query in queries], expected, disable_tqdm=not show_progress)
            for query, reply in zip(queries, replies, strict=True):
                keep(query, reply)
        else:
            local.send(model, queries, keep, show_progress)

    def _report_failures(self, replies: list[Reply]) -> None:
        failures = [reply for reply in replies if reply.failure]
        self.has_replied |= len(failures) < len(replies)
        if not failures:
            return
        self.journal.has_failures = True
        if not self.has_replied:
            cause = self.server.explained(failures[0]) if self.server else f"The cause is that {failures[0].failure}."
            raise http.ServerError(printable(f"No reply came at all. {cause}"))
        again = " The same command asks only these again." if self.journal.folder else ""
        logger.warning(
            printable(
                f"{len(failures)} of {len(replies)} replies never came ({failures[0].failure}). They are left out of "
                f"the comparisons.{again}"
            )
        )
