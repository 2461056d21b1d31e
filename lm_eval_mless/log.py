"""The plugin's logger: a child of lm-eval's, so that `LMEVAL_LOG_LEVEL` governs both."""

import logging

logger = logging.getLogger("lm_eval.mless")
