"""Times a generation under `mless-run` against one in a plain run of the same size, with `hf-mless`.

python benchmarks/rounds.py --problems math500.jsonl                                   # a few minutes on a CPU
python benchmarks/rounds.py --model Qwen/Qwen2.5-Math-1.5B --device cuda --pairs 8000 --tokens 2048
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import lm_eval.evaluator
from lm_eval.__main__ import cli_evaluate

from lm_eval_mless import load_runs
from lm_eval_mless.harness.loaded_model import LoadedModel
from lm_eval_mless.run import cli


def seconds_per_generation(
    steps: list[tuple[Any, str]], run: Callable[[list[str]], Any], words: list[str]
) -> tuple[float, int]:
    """Time these functions, which build the prompts, record, generate and grade. Loading is left out."""
    spent = []

    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            start = time.perf_counter()
            results = step(*args, **options)
            spent.append(time.perf_counter() - start)
            return results

        return call

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for owner, name in steps:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        with contextlib.redirect_stdout(io.StringIO()):
            run([*words, "--output_path", folder])
        generations = len(load_runs(folder).outcomes())
    return sum(spent) / generations, generations


def plain_run(words: list[str]) -> None:
    with mock.patch("sys.argv", ["lm_eval", *words, "--log_samples"]):
        cli_evaluate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--problems", help="a local copy of MATH-500 (default: the Hub's)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pairs", type=int, default=250)
    parser.add_argument("--tokens", type=int, default=16)
    given = parser.parse_args()

    problems = min(given.pairs // 2, 500)
    settings = {"filler": "mless", "filler_length": 5, "wordings": given.pairs // problems, "problems": given.problems}
    words = ["--model", "hf-mless", "--model_args", f"pretrained={given.model}", "--device", given.device]
    words += ["--tasks", "math500_mless", "--limit", str(problems), "--metadata", json.dumps(settings)]
    words += ["--batch_size", "auto", "--gen_kwargs", f"max_gen_toks={given.tokens}"]
    saving = lm_eval.evaluator, "evaluate"
    # No look may end the run, or the two would not ask the same.
    with mock.patch("lm_eval_mless.run.schedule.ending", return_value=None):
        rounds = seconds_per_generation([(LoadedModel, "__init__"), (LoadedModel, "ask"), saving], cli.main, words)
    plain = seconds_per_generation([saving], plain_run, words)
    print("| Command | Generations | ms each | Ratio |\n|---|---|---|---|")
    for name, (seconds, generations) in {"lm_eval": plain, "mless-run": rounds}.items():
        print(f"| {name} | {generations} | {1000 * seconds:.1f} | {seconds / plain[0]:.2f} |")


if __name__ == "__main__":
    main()
