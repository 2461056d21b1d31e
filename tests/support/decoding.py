"""Runs the engine on its own, without lm-eval."""

import contextlib

from lm_eval_mless.decoding.caches.rows import RowPath
from lm_eval_mless.decoding.checks import Checker
from lm_eval_mless.decoding.engine import Engine
from lm_eval_mless.decoding.runner import Forward
from lm_eval_mless.decoding.sampling import Sampling
from lm_eval_mless.decoding.stopping import StopRule
from lm_eval_mless.models.decoder import Decoder


@contextlib.contextmanager
def _engine(model, sequences, limits, path, sampling=None, intervention=None, **callbacks):
    decoder = Decoder(model)
    for sequence in sequences if intervention else ():
        sequence.shareable = intervention.untouched_prefix(sequence.marked, len(sequence.prompt))
    with intervention.applied(decoder) if intervention else contextlib.nullcontext() as hook:
        yield Engine(Forward(decoder, sampling or Sampling(), hook), path, StopRule(None, [], []), limits, **callbacks)


def generate(model, sequences, limits, path=None, on_finish=lambda sequence: None, **options):
    """Return the tokens of each sequence."""
    with _engine(model, sequences, limits, path or RowPath(), **options) as engine:
        for sequence in engine.generate(sequences):
            on_finish(sequence)
    return [sequence.generated for sequence in sequences]


def generate_checked(model, sequences, limits, path, **options):
    """Return what the checks of a paged path found."""
    intervention = options.get("intervention")
    checker = Checker(path, intervention.untouched_prefix if intervention else lambda marked, length: length)
    with _engine(model, sequences, limits, path, **options) as engine:
        assert len(list(checker.generate(engine, sequences))) == len(sequences)
    return checker.findings
