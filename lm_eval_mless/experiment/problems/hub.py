"""Loads a data set from the Hugging Face Hub or its local cache, and gives up quickly when offline."""

import contextlib
from collections.abc import Iterator

import datasets
import huggingface_hub

from lm_eval_mless.experiment.problems.problem import ProblemsError, Row, column_name

_TIMEOUT_SECONDS = 10


def hub_rows(repository: str, configuration: str | None, split: str) -> list[Row]:
    """Returns the rows of one split of a data set."""
    try:
        with contextlib.nullcontext() if _is_reachable(repository) else _cache_only():
            dataset = datasets.load_dataset(repository, configuration, split=split)
    except Exception as error:  # The Hub client has no common base class for its errors.
        raise ProblemsError(
            f"Could not load {repository} from the Hugging Face Hub or its cache ({type(error).__name__}). "
            f"""Supply a copy of its {split} split: --metadata '{{"problems": "path/to/copy.jsonl"}}'. """
            "starter_mless needs no download."
        ) from error
    return [
        Row(f"{repository}, row {number}", [(column_name(name), value) for name, value in row.items()])
        for number, row in enumerate(dataset, 1)
    ]


def _is_reachable(repository: str) -> bool:
    """Asks the Hub once, and briefly. `load_dataset` would retry for minutes."""
    try:
        huggingface_hub.dataset_info(repository, timeout=_TIMEOUT_SECONDS)
    except Exception:
        return False
    return True


@contextlib.contextmanager
def _cache_only() -> Iterator[None]:
    before = datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE = before
