"""Lets `accelerate launch -m lm_eval_mless.run` start `mless-run`."""

import sys

from lm_eval_mless.run.cli import main

if __name__ == "__main__":
    sys.exit(main())
