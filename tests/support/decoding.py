"""Runs the engine on its own, without lm-eval."""

import contextlib

from lm_eval_mless.decoding.caches.rows import RowPath
from lm_eval_mless.decoding.engine import Engine
from lm_eval_mless.decoding.runner import Forward
from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.models.decoder import Decoder


def generate(model, sequences, limits, path=None, sampling=None, intervention=None, **callbacks):
    decoder = Decoder(model)
    for sequence in sequences if intervention else ():
        sequence.shareable = intervention.untouched_prefix(sequence.marked, len(sequence.prompt))
    with intervention.applied(decoder) if intervention else contextlib.nullcontext() as hook:
        forward = Forward(decoder, sampling or Sampling(), hook)
        Engine(forward, path or RowPath(), StopRule(None, [], []), limits, **callbacks).generate(sequences)
    return [sequence.generated for sequence in sequences]
