"""The plugin's logger. It is a child of lm-eval's, so that `LMEVAL_LOG_LEVEL` governs both."""

import logging

logger = logging.getLogger("lm_eval.mless")
