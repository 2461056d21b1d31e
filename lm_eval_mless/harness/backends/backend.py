"""Gets each request its replies: from the log if an earlier run has them, and otherwise from the model."""

import contextlib
import random
from collections.abc import Iterable, Mapping
from typing import Any

import tenacity
from lm_eval.api.model import LM

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.files import as_the_only_copy
from lm_eval_mless.common.log import logger, notices
from lm_eval_mless.common.redaction import conceal
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends import local, rereading, server, vllm
from lm_eval_mless.harness.backends.identity import identify
from lm_eval_mless.harness.backends.requests import Keep, Query, TrialRequest
from lm_eval_mless.harness.backends.spot_check import has_changed, is_same_model
from lm_eval_mless.harness.backends.store import Store
from lm_eval_mless.harness.backends.watchdog import Watchdog

_MOST_PASSES = 10
_WIDTH_ON_A_GPU = 1024


class Backend:
    """Any lm-eval model, behind one way of asking."""

    def __init__(
        self, lm: LM, name: str, arguments: Mapping[str, Any], seed: int | None, changed_tasks: Iterable[str]
    ) -> None:
        """`changed_tasks` names the task of each condition but the baseline."""
        self.lm = lm
        self.server = server.Server(lm, has_own_timeout="timeout" in arguments) if server.is_usual(lm) else None
        conceal(dict(arguments), {"header": self.server and lm.header})
        self.model = identify(lm, name, arguments, self.server)
        self.seed: int | None = arguments.get("seed", seed)
        self.store: Store | None = None
        self.watchdog = Watchdog(changed_tasks, self.server.ask_patiently if self.server else None)
        self.has_failures = False
        self._sampling_seed = random.SystemRandom().getrandbits(32) if self.seed is None else self.seed
        self._trusts_its_store = self.server is None
        self._answered: dict[Query, Reply] = {}

    @property
    def keeps_its_own_log(self) -> bool:
        """Whether it is `hf-mless`, which must be able to take back the answers of a decoding path that fails."""
        return hasattr(self.lm, "reply_to")

    def width(self, requests: list[TrialRequest]) -> int:
        """Tell how many requests like these it works on at once, or 0 if a narrow batch costs it little."""
        lm = self.lm
        if self.server:
            return self.server.width
        if not requests[0].generates or str(getattr(lm, "device", "")) in ("cpu", "mps"):
            return 0
        if vllm.is_vllm(lm):
            return vllm.batch_size(lm)
        size = str(lm.sequences_at_once(requests) if self.keeps_its_own_log else getattr(lm, "batch_size", 1))
        return (int(size) if size.isdecimal() else _WIDTH_ON_A_GPU) * lm.world_size

    def ask(self, requests: list[TrialRequest], show_progress: bool = True, expected: int | None = None) -> None:
        """Fill in the replies of the requests that have none. With several processes, all must call this together.

        `expected` is the most requests that all calls together may make, where there will be several.
        """
        for kind in sorted({request.request_type for request in requests}):
            alike = [request for request in requests if request.request_type == kind]
            new = [request for request in alike if not request.replies]
            queries = [Query(one, repeat, self._sampling_seed) for one in new for repeat in range(one.repeats)]
            with self._as_the_only_copy(queries):
                replies = self._stored_replies(queries)
                missing = [query for query in queries if query not in replies]
                replies |= self._new_replies(missing, Query(alike[-1], 0, 0), show_progress, expected)
            self._report_failures({query: replies[query] for query in queries})
            for query in queries:
                query.request.replies.append(replies[query])
            self._answered |= {query: replies[query] for query in queries if self.server and not replies[query].failure}

    def refuse_a_changed_server(self, most_requests: float) -> None:
        """Check, after its last round, that one model has given all of a server's answers, the stored ones included."""
        if self.server and has_changed(self._answered, self._ask_again, most_requests):
            if self.store:
                self.store.set_aside("the server's model changed while they were given")
            raise ValueError("The server no longer gives some of its answers, so its model has changed. Run it again.")

    def _as_the_only_copy(self, queries: list[Query]) -> contextlib.AbstractContextManager[None]:
        if not (self.store and queries):
            return contextlib.nullcontext()
        folder = self.store.log.folder
        return as_the_only_copy(folder.parent, digest(folder.name, self.lm.rank, [query.key for query in queries]))

    def _stored_replies(self, queries: list[Query]) -> dict[Query, Reply]:
        if not self.store:
            return {}
        stored = {query: self.store.replies[query.key] for query in queries if query.key in self.store.replies}
        if stored and not self._trusts_its_store:
            self._trusts_its_store = True
            notices.info("Asking a few stored prompts again, to check that the server still runs the same model.")
            if not is_same_model(stored, self._ask_again):
                self.store.set_aside("the server now answers the same prompts differently, so its model has changed")
                return {}
        self.store.notices.tell(len(stored), len(queries))
        for query, reply in stored.items():
            self.watchdog.note(query, reply)
        return stored

    def _ask_again(self, queries: list[Query]) -> list[Reply]:
        """Ask for the spot check. It can vouch for nothing if no reply comes, so that ends the run."""
        assert self.server
        replies: dict[Query, Reply] = {}
        self.server.send(queries, replies.__setitem__, show_progress=False)
        if all(reply.failure for reply in replies.values()):
            replies[queries[0]] = self.server.ask_patiently(queries[0])
            if replies[queries[0]].failure:
                Watchdog([], None).give_up(queries[0], replies[queries[0]])
        return [replies[query] for query in queries]

    def _new_replies(
        self, queries: list[Query], spare: Query, show_progress: bool, expected: int | None
    ) -> dict[Query, Reply]:
        """Ask in passes, each for what has failed so far, for as long as they bring further replies."""
        replies: dict[Query, Reply] = {}
        waiting = list(queries)

        def keep(query: Query, reply: Reply) -> None:
            if query is not spare:
                replies[query] = reply
                if self.store and not (reply.failure or query.request.to_reread):
                    self.store.add(query, reply)
                self.watchdog.note(query, reply)

        for attempt in tenacity.Retrying(wait=server.growing_waits, retry=tenacity.retry_if_result(bool)):
            number = attempt.retry_state.attempt_number
            if padded := self._padded(waiting, spare):
                self._send(padded, keep, show_progress, expected)
            self.watchdog.look_into_failures()
            failed = [query for query in waiting if replies[query].failure]
            is_hopeless = len(failed) == len(waiting) and number >= getattr(self.lm, "max_retries", 3)
            waiting = [] if is_hopeless or number == _MOST_PASSES else failed
            if waiting:
                logger.warning(f"{len(waiting)} replies did not come, and are asked for again.")
            attempt.retry_state.set_result(self._padded(waiting, spare))
        return replies

    def _padded(self, queries: list[Query], spare: Query) -> list[Query]:
        """Give every process as many queries as the busiest, since their models may wait for each other."""
        if self.lm.world_size == 1:
            return queries
        import torch

        most = int(self.lm.all_gather(torch.tensor(len(queries), device=self.lm.device)).max())
        return queries + [spare] * (most - len(queries))

    def _send(self, queries: list[Query], keep: Keep, show_progress: bool, expected: int | None) -> None:
        lm = self.lm
        first = queries[0].request
        if self.server and len(first.args) == 2:  # A third argument holds images.
            self.server.send(queries, keep, show_progress, given_up=self.watchdog.given_up)
        elif first.to_reread:
            with lm.rounding_as_in_generation() if self.keeps_its_own_log else contextlib.nullcontext():
                rereading.send(lm, queries, keep, show_progress)
        elif self.keeps_its_own_log and first.generates:
            replies = lm.reply_to([query.request for query in queries], expected, disable_tqdm=not show_progress)
            for query, reply in zip(queries, replies, strict=True):
                keep(query, reply)
        elif vllm.is_vllm(lm) and first.generates and len(first.args) == 2:
            vllm.send(lm, queries, keep, show_progress)
        else:
            local.send(lm, queries, keep, show_progress, is_resuming=bool(self.store and self.store.replies))

    def _report_failures(self, replies: dict[Query, Reply]) -> None:
        failures = {query: reply for query, reply in replies.items() if reply.failure}
        for query, failure in failures.items():
            if query.request.trial.task not in self.watchdog.answered:
                self.watchdog.give_up(query, failure)
        if failures:
            self.has_failures = True
            again = " The same command asks only these again." if self.store else ""
            logger.warning(
                f"{len(failures)} of {len(replies)} replies never came ({next(iter(failures.values())).failure}). "
                f"They are left out of the comparisons.{again}"
            )
