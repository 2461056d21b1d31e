"""`mless-run` against a scripted chat server, on problems whose answers the server knows."""

import json
import re

from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.run.cli import main
from support.scripted import completion


def has_filler(request):
    return "/ / /" in str(request)


def number_in(request):
    return int(re.search(r"has (\d+) pens", str(request))[1])


def model(effect=0):
    """Right on 60% of the problems, and with slashes on `effect` points more."""

    def answer(request):
        number = number_in(request)
        is_right = seed_from(number) % 100 < 60 + effect * has_filler(request)
        return completion(rf"So \boxed{{{number + 3 + (not is_right)}}}.") | {"usage": {"completion_tokens": 9}}

    return answer


def words(url, folder, *flags, arguments="", problems=150, **settings):
    rows = (
        json.dumps({"problem": f"A jar has {n} pens and gets 3. How many?", "answer": n + 3}) for n in range(problems)
    )
    (folder / "sums.jsonl").write_text("\n".join(rows))
    settings = {"problems": str(folder / "sums.jsonl"), "filler": "mless", "margin": 10, "wordings": 1} | settings
    return [
        *("--model", "local-chat-completions", "--model_args", f"model=m,base_url={url}/chat/completions{arguments}"),
        *("--tasks", "custom_mless", "--apply_chat_template", "--metadata", json.dumps(settings)),
        *("--output_path", str(folder / "out"), *flags),
    ]


def run(*arguments, **options):
    return main(words(*arguments, **options))
