"""Finds the log that holds a model's earlier answers, and keeps its new ones."""

import contextlib
import datetime
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lm_eval_mless.common.digest import digest, text_hash
from lm_eval_mless.common.files import write_whole
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends.requests import Query
from lm_eval_mless.results.answers import AnswerLog, ReuseNotices, tell_of_unused
from lm_eval_mless.results.format import Likelihood, Response
from lm_eval_mless.results.upgrade.answers import earlier_replies

_OWNER_FILE = "owner.json"
_NOT_KNOWN = "nothing shows that they are this model's"


@dataclass(frozen=True)
class Owner:
    """Whose answers a log holds."""

    model: Model
    seed: int | None
    experiment: str = ""
    """Set where the log serves only to finish one plain run, and is deleted afterwards."""
    setup: str = ""
    """A hash of the model's config and tokenizer, where they are known."""
    command: str = ""
    """Set where the log serves only one gate, since nothing would show a later command that the model is the same."""

    def differences_from(self, other: "Owner") -> list[str]:
        differences = self.model.differences_from(other.model)
        if self.setup and other.setup and self.setup != other.setup:
            differences.append("config or tokenizer")
        if self.seed != other.seed:
            differences.append("seed")
        if self.experiment != other.experiment:
            differences.append("settings of the experiment")
        return differences


class Store:
    """The stored replies of one model, by their queries' keys."""

    def __init__(self, root: Path, owner: Owner, rank: int, earlier_folder: Path, is_gate: bool = False) -> None:
        """`root` holds a folder for each owner. `earlier_folder` is where an earlier release kept its replies."""
        self.owner, self.rank = owner, rank
        self.log = AnswerLog(_folder_of(root, owner, earlier_folder, is_gate), uuid.uuid4().hex[:16])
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


def _folder_of(root: Path, owner: Owner, earlier_folder: Path, is_gate: bool) -> Path:
    """Find the owner's folder. If it has none yet, say why no other will do. A gate takes nothing on trust."""
    reasons = {}
    for folder in sorted(root.glob("replies-*")):
        try:
            other = msgspec.json.decode((folder / _OWNER_FILE).read_bytes(), type=Owner)
        except (OSError, msgspec.DecodeError):
            reasons[folder] = _NOT_KNOWN
            continue
        if other.command != owner.command:
            continue
        if differences := owner.differences_from(other):
            reasons[folder] = f"this run differs from theirs in: {', '.join(differences)}"
        elif is_gate and other != owner and not owner.command:
            reasons[folder] = _NOT_KNOWN
        else:
            return folder
    if earlier_folder.is_dir() and not (earlier_folder / _OWNER_FILE).exists() and not (owner.experiment or is_gate):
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
