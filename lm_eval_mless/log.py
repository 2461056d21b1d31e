"""The plugin's logger: a child of lm-eval's, so that `LMEVAL_LOG_LEVEL` governs both."""

import contextlib
import logging
from collections.abc import Iterator

logger = logging.getLogger("lm_eval.mless")


@contextlib.contextmanager
def muted(is_muted: bool) -> Iterator[None]:
    """For checks that run many times and would say the same each time."""

    def drop(record: logging.LogRecord) -> bool:
        return not is_muted

    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)
