"""A whole MATH-500 experiment on one GPU: the paged path beside the row cache, stock `hf` and vLLM.

    python benchmarks/gpu.py DATA --shape 1.5b

DATA is a folder with math500.jsonl and qwen_responses.jsonl. The model has random weights in Qwen2.5-Math's shape.
Such a model loops at once, which would flatter drafts and end no answer, so each contender computes every token
and is then handed the next one of a real response. Each runs in a process of its own.
"""

import argparse
import importlib.util
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from lm_eval_mless.common.digest import text_hash
from lm_eval_mless.experiment.arm import DEFAULT_PRESET, PRESETS
from lm_eval_mless.experiment.problems.sets import load_problems
from lm_eval_mless.experiment.prompts import Question, apply_condition
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.experiment.wordings import STYLES
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.caches.paged import PagedPath
from lm_eval_mless.model.decoding.checks import Checker
from lm_eval_mless.model.decoding.engine import Engine
from lm_eval_mless.model.decoding.paths import possible_paths
from lm_eval_mless.model.decoding.runner import Forward
from lm_eval_mless.model.decoding.sampling import Sampling
from lm_eval_mless.model.decoding.scheduler import Scheduler
from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.interventions import applied
from lm_eval_mless.model.probe.control import CONTROL_PROBLEMS
from lm_eval_mless.model.probe.recorder import Recorder, TrialPrompt
from lm_eval_mless.model.tokens import Encoder, PlacedPrompt
from lm_eval_mless.results.format import FORMAT_VERSION, Manifest
from lm_eval_mless.results.record import Record

BUDGET = 2048
STOCK_BATCH = 250
STOPS = ["\nProblem:", "\nQuestion:"]
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {
    "1.5b": dict(zip(SIZES, (1536, 8960, 28, 12, 2), strict=True), vocab_size=151936, tie_word_embeddings=True),
    "7b": dict(zip(SIZES, (3584, 18944, 28, 28, 4), strict=True), vocab_size=152064),
    "tiny": dict(zip(SIZES, (64, 128, 2, 4, 2), strict=True), vocab_size=49152),  # To try this script on a CPU.
}


class Workload:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.device, self.tokenizer = arguments.device, transformers.AutoTokenizer.from_pretrained(arguments.tokenizer)
        self.config = transformers.Qwen2Config(**SHAPES[arguments.shape], max_position_embeddings=4096, pad_token_id=2)
        self.recorded = []
        for condition in parse_settings({}).conditions:
            style = STYLES[condition.style]
            for problem in load_problems("math500", arguments.data / "math500.jsonl")[: arguments.limit]:
                question = Question(problem.problem_id, problem.problem, style.instruction, style.separator)
                prompt = apply_condition(question, condition)
                placed = PlacedPrompt.find(prompt.text, prompt.text, prompt.spans)
                self.recorded.append(
                    TrialPrompt(condition.name, problem.problem_id, text_hash(prompt.text), placed, "none")
                )
        self.prompts = self.tokenizer([prompt.placed.text for prompt in self.recorded]).input_ids
        lines = (arguments.data / "qwen_responses.jsonl").read_bytes().splitlines()
        responses = self.tokenizer([json.loads(line)["response"] for line in lines]).input_ids
        self.scripts = [responses[7 * number % len(responses)][:BUDGET] for number in range(len(self.prompts))]

    def model(self) -> torch.nn.Module:
        torch.manual_seed(0)
        with torch.device(self.device):
            return transformers.AutoModelForCausalLM.from_config(self.config, dtype=torch.bfloat16).eval()

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def ours(work: Workload, name: str, arm: bool = False) -> dict[str, float]:
    decoder, finish = Decoder(work.model()), Scheduler.finish
    script = np.zeros((len(work.scripts), BUDGET), np.int64)
    for row, tokens in zip(script, work.scripts, strict=True):
        row[: len(tokens)] = tokens

    def finish_as_scripted(scheduler, step, choices):
        feeds = step.feeds[step.outputs]
        tokens = script[step.seeds[feeds], step.positions[step.outputs] + 1 - step.prompt_lengths[feeds]]
        return finish(scheduler, step, choices._replace(tokens=tokens))

    started = work.clock()
    with tempfile.TemporaryDirectory() as folder:
        record = Record(Path(folder), Manifest(FORMAT_VERSION, "run", 0, "benchmark", [1], "", "", {}, 0))
        Recorder(decoder, Encoder(work.tokenizer), record, CONTROL_PROBLEMS).record_all(work.recorded, False, False)
    recorded = work.clock()

    path = {path.name: path for path in possible_paths(decoder, "paged")}[name]
    pairs = enumerate(zip(work.prompts, work.scripts, strict=True))
    sequences = [Sequence(prompt, len(tokens), seed=n, shareable=0 if arm else None) for n, (prompt, tokens) in pairs]
    with applied(PRESETS[DEFAULT_PRESET] if arm else None, decoder) as hook:
        forward = Forward(decoder, Sampling(), hook)
        # A scripted answer would fail the checks during a run, so only the one before it is timed, as set-up.
        if isinstance(path, PagedPath):
            Checker(path, lambda marked, length: 0 if arm else length).check_at_start(forward)
        Scheduler.finish, ready = finish_as_scripted, work.clock()
        limits = path.limits(forward, max(map(len, work.prompts)) + BUDGET, None, 1)
        list(Engine(forward, path, StopRule(work.tokenizer, [2], STOPS), limits).generate(sequences))
    return {"set-up": ready - recorded, "recording": recorded - started, "seconds": work.clock() - ready}


def stock(work: Workload) -> dict[str, float]:
    """The middle one of its batches, each of which runs until its longest answer ends, times their number."""
    model, count = work.model(), len(work.prompts)
    order = sorted(range(count), key=lambda number: -len(work.prompts[number]))
    chosen = order[max(0, count - STOCK_BATCH) // 2 :][:STOCK_BATCH]
    batch = work.tokenizer.pad(
        {"input_ids": [work.prompts[n] for n in chosen]}, padding_side="left", return_tensors="pt"
    )
    longest, started = max(len(work.scripts[number]) for number in chosen), work.clock()
    model.generate(**batch.to(work.device), max_new_tokens=longest, min_new_tokens=longest, do_sample=False)
    return {"seconds": (work.clock() - started) * count / len(chosen)}


def vllm(work: Workload) -> dict[str, float]:
    from vllm import LLM, SamplingParams

    with tempfile.TemporaryDirectory() as folder:
        work.config.architectures = ["Qwen2ForCausalLM"]
        work.config.save_pretrained(folder)
        started = time.perf_counter()
        engine = LLM(folder, tokenizer=work.tokenizer.name_or_path, load_format="dummy", dtype="bfloat16")
        ready = time.perf_counter()
        settings = [SamplingParams(temperature=0, max_tokens=len(s), ignore_eos=True, stop=STOPS) for s in work.scripts]
        engine.generate([{"prompt_token_ids": prompt} for prompt in work.prompts], settings, use_tqdm=False)
        return {"set-up": ready - started, "seconds": time.perf_counter() - ready}


CONTENDERS = {
    "hf": stock,
    "vllm": vllm,
    "rows": partial(ours, name="rows"),
    "paged": partial(ours, name="paged"),
    "paged-compiled": partial(ours, name="compiled"),
    "paged-compiled-arm": partial(ours, name="compiled", arm=True),
}


def measure(arguments: argparse.Namespace, name: str) -> dict[str, float]:
    return CONTENDERS[name](Workload(arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="1.5b")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--limit", type=int, default=500)
    parser.add_argument("--device", default="cuda")
    available = [name for name in CONTENDERS if name != "vllm" or importlib.util.find_spec("vllm")]
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=available)
    arguments = parser.parse_args()
    print("| Contender | Set-up | Seconds | Against the first | Recording |\n|---|---|---|---|---|")
    first = None
    for name in arguments.contenders:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(measure, arguments, name).result()
        seconds = result["seconds"]
        first = first or seconds
        recording = f"{result['recording'] / seconds:.1%}" if "recording" in result else ""
        print(
            f"| {name} | {result.get('set-up', 0):.1f} | {seconds:.1f} | {first / seconds:.2f}x | {recording} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
