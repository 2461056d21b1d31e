"""The plugin's loggers. They are children of lm-eval's, so that `LMEVAL_LOG_LEVEL` governs `logger` too."""

import logging

logger = logging.getLogger("lm_eval.mless")

notices = logger.getChild("notices")
"""For what a user must be told of a healthy run, such as that stored answers were reused. It is never silenced."""
notices.setLevel(logging.INFO)
