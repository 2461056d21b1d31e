"""A scripted model whose accuracy depends on words in its prompt. It is registered as `--model prompted`."""

import lm_eval.models  # noqa: F401 (lm-eval lists its own models only while its registry is empty)
from lm_eval.api.registry import model_registry

from lm_eval_mless.common.digest import seed_from
from support.reporting import report
from support.scripted import Scripted


class Prompted(Scripted):
    """Right on half of the problems. A template with `good` in it wins a fifth more, and one with `bad` loses them."""

    asked, dies_after = [], None

    def __init__(self, level=50, **_):
        super().__init__()
        self.level = level

    def generate_until(self, requests):
        texts = []
        for request in requests:
            if len(Prompted.asked) == Prompted.dies_after:
                raise KeyboardInterrupt
            prompt = request.args[0]
            Prompted.asked.append(prompt)
            level = self.level + 20 * ("good" in prompt) - 20 * ("bad" in prompt) + 10 * ("fair" in prompt)
            is_right = (seed_from(request.doc["problem"]) % 100 < level) ^ (
                "noisy" in prompt and seed_from(prompt) % 3 == 0
            )
            texts.append(rf"\boxed{{{request.doc['answer'] if is_right else -1}}}")
            self.cache_hook.add_partial("generate_until", request.args, texts[-1])
        return texts

    def chat_template(self, *_):
        return ""


model_registry.register("prompted", target=Prompted)


def rows(folder):
    """Each comparison of the report, by the name of its template."""
    return {row["task"].split("_")[1]: row for row in report(folder)["comparisons"]}
