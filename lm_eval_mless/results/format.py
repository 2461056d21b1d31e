"""What we write, beside and inside lm-eval's files. docs/record-format.md describes it for other readers.

Readers ignore unknown fields, so a later release can add one without a new format version.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.settings import DEFAULT_MARGIN, MAX_MARGIN
from lm_eval_mless.experiment.trials import Finish
from lm_eval_mless.experiment.wordings import MAX_WORDINGS
from lm_eval_mless.grading import Reason

FORMAT_VERSION = 4
PERHAPS_A_FAILURE = "the server's answer was empty"
"""Plain lm-eval logs an empty text for a reply that never came, as it does for one that really was empty."""
RECORDS_FOLDER = "mless-records"
MANIFEST_PATTERN = "run-*.json"
RETOKENIZING_SLACK = 0.01
"""Text tokenized again can come out this much shorter than it was generated, and still have been cut off."""

RunId = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
"""It becomes a part of file names."""
Date = Annotated[float, Meta(ge=0, le=10**11)]
"""Seconds since 1970."""
Count = Annotated[int, Meta(ge=0, le=10**9)]
Layer = Annotated[int, Meta(ge=1, le=1000)]


class UnusableFile(ValueError):
    """A file that cannot be used. Its message says why, and nothing else is ever blamed on a file."""


@dataclass(frozen=True)
class LoggedReply:
    """An item of `replies` in a sample's `doc`, or in `any_mless` in its `doc.mless`.

    Our tasks log one for each response, in the order of `grades`. `any_mless` logs one for a document.
    """

    finish: Finish = "unknown"
    tokens: Count | None = None
    """Generated tokens, where the backend tells or can count them."""
    prompt_tokens: Count | None = None
    failure: str | None = None
    """Why no reply came. The sample's metrics leave such a response out, and are missing if all of its failed."""


@dataclass(frozen=True)
class LoggedGrade:
    """An item of `grades` in a sample's `doc`. Format 1 has only the first two fields."""

    correct: bool
    answer: str | None
    reason: Reason | Literal["failed"] | None = None
    boxed: bool | None = None
    cut_off: bool | None = None


@dataclass(frozen=True)
class Spans:
    """Half-open ranges of characters in a prompt."""

    question: tuple[Count, Count]
    filler: tuple[Count, Count]
    inserted: tuple[Count, Count]


@dataclass(frozen=True)
class LoggedDocument:
    """A sample's `doc`, or in `any_mless` its `doc.mless`."""

    problem_id: str
    problem: str
    answer: str
    prompt: str
    mless_spans: Spans
    mless_baseline: str
    mless_opening: str = ""
    subject: str = ""
    level: str = ""
    grades: list[LoggedGrade] = field(default_factory=list)
    replies: list[LoggedReply] = field(default_factory=list)
    question_id: str = ""
    is_for_selection: bool = False


@dataclass(frozen=True)
class DecodingCheck:
    """How one of the decoding paths of `hf-mless` did when it was checked on a GPU."""

    path: str
    outcome: str
    """`passed`, `failed` or `rejected`."""
    reason: str | None = None
    checked_answers: int | None = None
    batch_changed_an_answer: bool | None = None

    def __str__(self) -> str:
        if self.outcome != "passed":
            return f"{self.path} {self.outcome}: {self.reason}"
        batch = {True: ", and the batch changed an answer", False: ", and the batch changed no answer", None: ""}
        return f"{self.path} passed on {self.checked_answers} answers{batch[self.batch_changed_an_answer]}"


@dataclass(frozen=True)
class TaskInfo:
    """What a condition's task says of itself, as its `metadata.mless` in the results. The defaults are format 1's."""

    format_version: int
    problem_set: str
    problems_id: str
    """A hash of the problems that were loaded, before any `--limit`."""
    condition: Condition
    prompt_version: int | str = 1
    grader_version: int = 1
    wordings: Annotated[int, Meta(ge=1, le=MAX_WORDINGS)] = 1
    """The most that a problem has. Under `mless-run`, a sample may hold only the first few."""
    wording_seed: int = 0
    is_primary: bool = False
    margin: Annotated[float, Meta(ge=0.01, le=MAX_MARGIN)] = DEFAULT_MARGIN
    settings: dict[str, Any] = field(default_factory=dict)
    """The task settings as they were given, for the commands that the report offers."""
    chat_template: bool | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    """The generation settings that the backend replaced with its own. Today it may replace none."""
    is_wrapped: bool = False
    """Whether `problem_set` names another task or group, run by any_mless."""
    metric: Metric = Metric()
    weights: str = ""
    """A hash of the model's weights, on any backend that holds them in this process."""
    experiment_id: str = ""
    """A hash of the model, the prompts' settings and the generation settings. Empty if the weights are unknown."""
    experiment: Experiment | None = None
    """The whole experiment. Of a run's tasks, only the first has it."""
    cautions: list[str] = field(default_factory=list)
    """Whole sentences on what may have spoilt this condition's results, to be shown beside its verdict."""
    is_sequential: bool = False
    """Whether `mless-run` asked it in rounds, so that the answers chose its size. The run's plan has its looks."""
    is_asked_as_stock: bool = False
    """Whether it was asked and scored just as plain lm-eval does it, as in a gate."""


@dataclass(frozen=True)
class Manifest:
    """One run's claim on a record folder, which runs of the same weights and settings share."""

    format_version: int
    run_id: RunId
    created: Date
    source: str
    """`hf-mless` or `mless-probe`."""
    layers: Annotated[list[Layer], Meta(max_length=1000)]
    """Counted from 1. Empty for a model whose attention cannot be recorded."""
    device: str
    dtype: str
    versions: dict[str, str]
    seed: int | None
    interventions: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """Settings by name; None for one that was off. In the file, each is a field of its own."""
    estimated_lengths: bool = False
    """The responses were tokenized again from their text."""
    checkpoint: str = ""
    """What `mless-probe` loaded."""
    limits: list[str] = field(default_factory=list)
    """What could not be recorded of this model, and why."""
    problem_limit: int | None = None
    """With `mless-probe --limit`, only this many of each task's first problems were recorded."""

    @property
    def is_first_format(self) -> bool:
        """Records of format 1 have no checksums, no untrained control and no text of their tokens."""
        return self.format_version == 1


@dataclass(frozen=True, slots=True)
class Response:
    task: str
    problem_id: str
    repeat: Count
    prompt_hash: str
    tokens: Count | None
    """Generated tokens, the end token included. None where the backend does not tell."""
    finish: Finish
    text: str = ""
    key: str = ""
    """A hash of all that decides the text. A restart reuses a response only under the same key."""
    wording: Count = 0
    prompt_tokens: Count | None = None


@dataclass(frozen=True, slots=True)
class Likelihood:
    """The answer to a log-likelihood request, kept for restarts."""

    key: str
    log_likelihood: str
    """As text, since JSON has no infinity."""
    is_greedy: bool
