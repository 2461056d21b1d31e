"""Runs the engine on its own, without lm-eval."""

import contextlib

from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.caches.rows import RowPath
from lm_eval_mless.model.decoding.checks import Checker
from lm_eval_mless.model.decoding.engine import Engine
from lm_eval_mless.model.decoding.runner import Forward
from lm_eval_mless.model.decoding.sampling import Sampling
from lm_eval_mless.model.decoding.sequence import StopRule
from lm_eval_mless.model.interventions import applied


@contextlib.contextmanager
def _engine(model, sequences, limits, path, sampling=None, intervention=None, **callbacks):
    decoder = Decoder(model)
    for sequence in sequences if intervention else ():
        sequence.shareable = intervention.untouched_prefix(sequence.marked, len(sequence.prompt))
    with applied(intervention, decoder) as hook:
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
