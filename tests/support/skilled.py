"""Scripted models whose names say how good they are, and which count their loads and their answers."""

import gc
import weakref
from collections import Counter

from lm_eval_mless.common.digest import seed_from
from support.scripted import Scripted


class Skilled(Scripted):
    """A model named like `org/70` is right on 70% of the questions. In `org/70-quiz=40`, one task differs."""

    def __init__(self, pretrained, **_):
        super().__init__()
        gc.collect()
        assert not world.alive, "Another model is still in memory."
        world.loads[pretrained] += 1
        if "missing" in pretrained:
            raise OSError(f"{pretrained} is not a checkpoint")
        world.alive.add(self)
        self.name = pretrained

    def _knows(self, request, question):
        world.asked[self.name] += request.request_type == "generate_until" or request.idx == 0
        if world.asked.total() == world.interrupt_at:
            raise KeyboardInterrupt
        skill, *others = self.name.split("/")[1].split("-")
        by_task = dict(other.split("=") for other in others if "=" in other)
        skill = next((own for task, own in by_task.items() if request.task_name.startswith(task)), skill)
        is_fresh_luck = "noisy" in others and seed_from(question, "noise") % 5 == 0
        return seed_from(question, *[self.name] * is_fresh_luck) % 100 < int(skill) + 15 * ("/ / /" in request.args[0])

    def loglikelihood(self, requests):
        return [(-1.0 - (self._knows(r, r.doc["question"]) != (r.idx == r.doc["label"])), False) for r in requests]

    def loglikelihood_rolling(self, requests):
        return [-(200 - int(self.name.split("/")[1].split("-")[0])) / 10 - r.doc_id % 3 for r in requests]

    def generate_until(self, requests):
        return [rf"\boxed{{{r.doc['answer'] if self._knows(r, r.doc['problem']) else -1}}}" for r in requests]


class World:
    def reset(self):
        self.alive, self.loads, self.asked, self.interrupt_at = weakref.WeakSet(), Counter(), Counter(), None


world = World()


def gate(model):
    return "--model_args", f"pretrained={model}", "--baseline", "old", "--require", "no_worse"
