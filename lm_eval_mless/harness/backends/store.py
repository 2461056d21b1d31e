"""Finds the log that holds a model's earlier answers, checks that they are still its own, and keeps its new ones."""

import contextlib
import datetime
import itertools
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lm_eval_mless.common.digest import digest, text_hash
from lm_eval_mless.common.files import write_whole
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.experiment.prompts import common_length
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends.requests import Query
from lm_eval_mless.results.answers import AnswerLog, ReuseNotices, tell_of_unused
from lm_eval_mless.results.format import Likelihood, Response
from lm_eval_mless.results.upgrade.answers import earlier_replies

_OWNER_FILE = "owner.json"


@dataclass(frozen=True)
class Owner:
    """Whose answers a log holds."""

    model: Model
    seed: int | None
    experiment: str = ""
    """Set where the log serves only to finish one plain run, and is deleted afterwards."""

    def differences_from(self, other: "Owner") -> list[str]:
        differences = self.model.differences_from(other.model)
        if self.seed != other.seed:
            differences.append("seed")
        if self.experiment != other.experiment:
            differences.append("settings of the experiment")
        return differences


class Store:
    """The stored replies of one model, by their queries' keys."""

    def __init__(self, root: Path, owner: Owner, rank: int, earlier_folder: Path) -> None:
        """`root` holds a folder for each owner. `earlier_folder` is where an earlier release kept its replies."""
        self.owner, self.rank = owner, rank
        self.log = AnswerLog(_folder_of(root, owner, earlier_folder), uuid.uuid4().hex[:16])
        self.notices = ReuseNotices(self.log.folder)
        self.replies = earlier_replies(self.log.folder)
        for key, line in self.log.responses_of_all_runs().items():
            self.replies[key] = Reply(line.text, line.finish, line.tokens, line.prompt_tokens)
        for key, scored in self.log.likelihoods_of_all_runs().items():
            self.replies[key] = Reply.of((float(scored.log_likelihood), scored.is_greedy))
        self._has_named_its_owner = False

    def add(self, query: Query, reply: Reply) -> None:
        if not self._has_named_its_owner:
            write_whole(self.log.folder / _OWNER_FILE, msgspec.json.encode(self.owner))
            self._has_named_its_owner = True
        self.log.append(_line_of(query, reply), self.rank)

    def set_aside(self, reason: str) -> None:
        """Move the stored replies out of the way, and begin an empty log."""
        folder = self.log.folder
        aside = folder.rename(folder.with_name(f"set-aside-{datetime.datetime.now():%Y%m%dT%H%M%S%f}"))
        tell_of_unused(aside, reason)
        self.replies, self.notices, self._has_named_its_owner = {}, ReuseNotices(folder), False

    def delete_if_temporary(self) -> None:
        """Delete a plain run's log once the results hold all its replies, so that the next run asks afresh."""
        if self.owner.experiment:
            shutil.rmtree(self.log.folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # It may hold other runs' files.
                self.log.folder.parent.rmdir()


def _folder_of(root: Path, owner: Owner, earlier_folder: Path) -> Path:
    """Find the owner's folder. If it has none yet, say why no other will do."""
    reasons = {}
    for folder in sorted(root.glob("replies-*")):
        try:
            differences = owner.differences_from(msgspec.json.decode((folder / _OWNER_FILE).read_bytes(), type=Owner))
        except (OSError, msgspec.DecodeError):
            reasons[folder] = "nothing shows that they are this model's"
            continue
        if not differences:
            return folder
        reasons[folder] = f"this run differs from theirs in: {', '.join(differences)}"
    if earlier_folder.is_dir() and not (earlier_folder / _OWNER_FILE).exists() and not owner.experiment:
        return earlier_folder.rename(root / f"replies-{digest(owner)}")
    for folder, reason in reasons.items():
        tell_of_unused(folder, reason)
    return root / f"replies-{digest(owner)}"


def _line_of(query: Query, reply: Reply) -> Response | Likelihood:
    if reply.likelihood:
        return Likelihood(query.key, repr(reply.likelihood[0]), reply.likelihood[1])
    trial, prompt_hash = query.request.trial, text_hash(str(query.request.args[0]))
    place = trial.task, trial.problem_id, query.repeat, prompt_hash
    return Response(*place, reply.tokens, reply.finish, reply.text, query.key, trial.wording or 0, reply.prompt_tokens)


CHECKED_REPLIES = 12
_TIMES_THE_NOISE = 3
_ROUNDING_OF_A_LOG_LIKELIHOOD = 1e-3

Ask = Callable[[list[Query]], list[Reply]]


def is_same_model(stored: Mapping[Query, Reply], ask: Ask) -> bool:
    """Compare stored replies with new ones.

    Many servers do not repeat themselves exactly, because batching changes their rounding. So if any reply differs, the
    same prompts are asked once more, one at a time, to learn how far the server differs from itself.
    """
    queries = _spread_over_conditions(stored)
    fresh = ask(queries)
    if not (distance := _distance([stored[query] for query in queries], fresh)):
        return True
    return distance <= _TIMES_THE_NOISE * _distance(fresh, [ask([query])[0] for query in queries])


def _spread_over_conditions(stored: Mapping[Query, Reply]) -> list[Query]:
    by_task = defaultdict[str, list[Query]](list)
    for query in sorted(stored, key=lambda query: query.key):
        by_task[query.request.trial.task].append(query)
    in_turn = itertools.chain(*itertools.zip_longest(*by_task.values()))
    return list(filter(None, in_turn))[:CHECKED_REPLIES]


def _distance(first: list[Reply], second: list[Reply]) -> float:
    """For texts, give how often two replies part, for each character that they share until then."""
    pairs = [(one, other) for one, other in zip(first, second, strict=True) if not (one.failure or other.failure)]
    gaps = [abs(one.likelihood[0] - other.likelihood[0]) for one, other in pairs if one.likelihood and other.likelihood]
    if gaps:
        return sum(gap for gap in gaps if gap > _ROUNDING_OF_A_LOG_LIKELIHOOD) / len(gaps)
    shared = sum(common_length(one.text, other.text) + 1 for one, other in pairs)
    return sum(one.text != other.text for one, other in pairs) / max(shared, 1)
