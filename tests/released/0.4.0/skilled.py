"""Registers `--model skilled`, whose answers are a hash of the question. As a script, it runs the command it is given."""

import sys
import zlib
from importlib.metadata import entry_points

import lm_eval.models  # noqa: F401 (lm-eval lists its own models only while its registry is empty)
from lm_eval.api.model import LM
from lm_eval.api.registry import model_registry


class Skilled(LM):
    """`org/70` knows 70% of the questions, and slashes add 15 points. One answer in five is a guess."""

    def __init__(self, model, **_):
        super().__init__()
        self.name, self.skill = model, int(model.split("/")[1])

    def knows(self, question, prompt):
        luck = zlib.crc32(f"{self.name}{prompt}".encode()) % 10
        return luck == 0 if luck < 2 else zlib.crc32(question.encode()) % 100 < self.skill + 15 * ("/ /" in prompt)

    def loglikelihood(self, requests):
        return [(-1.0 - (self.knows(r.doc["question"], r.args[0]) != (r.idx == r.doc["label"])), False) for r in requests]

    def loglikelihood_rolling(self, requests):
        return [-(200 - self.skill) / 10 - r.doc_id % 3 for r in requests]

    def generate_until(self, requests):
        return [rf"\boxed{{{r.doc['answer'] if self.knows(r.doc['problem'], r.args[0]) else -1}}}" for r in requests]


model_registry.register("skilled", target=Skilled)

if __name__ == "__main__":
    sys.argv.pop(0)
    sys.exit(entry_points(group="console_scripts")[sys.argv[0]].load()())
